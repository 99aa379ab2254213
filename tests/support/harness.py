"""Shortcuts that many test modules use."""

import contextlib
import itertools
import multiprocessing
import os
import signal
import time
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
import pytest

import rl_train  # isort: skip  (sets TensorFlow's environment variables)
import tensorflow as tf

from rl_train import MLP, Adam, Batch, Keys
from rl_train.agents import C51, DQN, PPO, SAC
from rl_train.configuration import catalog, sweeps
from rl_train.configuration.gin_files import Command
from rl_train.experiment.gin_plan import GinPlan
from rl_train.loop.settings import Plan
from rl_train.loop.trainer import Trainer
from rl_train.storage.run_folder import RunFolder
from rl_train.storage.study_folder import StudyFolder
from rl_train.study.planning import plan_study
from rl_train.study.runner import Runner
from rl_train.study.tasks import Tasks

STEP = np.int64(0)
TIMINGS = ("wall_time", "steps_per_second", "simulator_steps")  # A restart adds to the last.


_Q = {"epsilon": 0.1, "batch_size": 64, "double": False, "dueling": False, "target_every": 500}
_TEXTBOOK = {
    DQN: _Q | {"loss": "huber", "normalize_values": False},
    C51: _Q | {"min_return": -10, "max_return": 10},
    SAC: {"batch_size": 256, "target_rate": 0.005, "initial_temperature": 1, "random_steps": 1000}
    | {"normalize_values": False},
    PPO: {"rollout_length": 128, "epochs": 8, "minibatches": 4, "entropy_weight": 0},
}


def textbook(agent):
    """With plain settings in place of the defaults, so that results can be worked out by hand."""
    cls = getattr(agent, "func", agent)
    base = next((each for each in _TEXTBOOK if getattr(cls, "__init__", 0) is each.__init__), None)
    if base is None:
        return agent
    networks = ("actor", "critic") if base is SAC else ("network",)
    parts = dict.fromkeys(networks, MLP()) | {"optimizer": Adam()}
    if base is PPO:
        parts = {"optimizer": Adam(5e-4, clip_norm=0.5, epsilon=1e-5)}
    return partial(cls, **_TEXTBOOK[base] | parts | getattr(agent, "keywords", {}))


def opened(gin_file, *bindings):
    return GinPlan.open(Command([catalog.find_experiment(gin_file)], bindings))


def row_keys(count, seed=0):
    return Keys(seed).fold(tf.range(count))


def built(agent_class, observation_spec, action_spec, seed=0, **settings):
    agent = textbook(agent_class)(observation_spec, action_spec, **settings)
    agent.initialize(Keys(seed))
    return agent


def batch_of(observation, action, reward, next_observation=None, discount=0.0, weight=1.0):
    size = len(reward)
    return Batch(
        observation=tf.constant(observation),
        action=tf.constant(action),
        reward=tf.constant(reward, tf.float64),
        next_observation=tf.constant(observation if next_observation is None else next_observation),
        discount=tf.constant(np.broadcast_to(discount, size), tf.float32),
        weight=tf.constant(np.broadcast_to(weight, size), tf.float32),
        index=tf.range(size),
    )


def trained(env, agent, steps, seed=0, **settings):
    """A trainer after `steps` steps, with nothing written to disk."""
    defaults = {"eval_episodes": 0, "replay": rl_train.Replay(max(steps, 1000))}
    trainer = Trainer(Plan(env, textbook(agent), **defaults | settings))
    trainer.initialize(seed)
    trainer.driver.run(steps)
    return trainer


def run(gin_file, *bindings, root_dir="run", **options):
    with mock.patch(
        "rl_train.documents.plots.save_curves"
    ):  # It takes longer than most of these runs.
        return rl_train.run_experiment(gin_file, bindings, root_dir=root_dir, quiet=True, **options)


def rows(root_dir):
    """The metric rows without their timings."""
    return [without_timings(row) for row in RunFolder(root_dir).rows()]


def assert_final_policy_as_released(root):
    """For a run from tests/stored that has gone on to step 256."""
    with (
        np.load(f"{root}/checkpoints/step_{256:012d}/policy.npz") as policy,
        np.load(f"{root}.final_policy.npz") as expected,
    ):
        for name, array in expected.items():
            np.testing.assert_allclose(policy[name], array, rtol=1e-3, atol=1e-4)


def without_timings(row):
    return {name: value for name, value in row.items() if name not in TIMINGS}


class PoolInThisProcess:
    """Stands in for a study's workers."""

    def __init__(self):
        self.jobs = 0

    def run(self, jobs, tick=None):
        with contextlib.closing(Tasks()) as tasks:
            for job in jobs:
                self.jobs += 1
                yield job, getattr(tasks, job.method)(*job.arguments)


def study_in_this_process(root_dir, gin_file, seeds, *bindings, swept=()):
    """Returns its variants."""
    study, pool = StudyFolder(root_dir), PoolInThisProcess()
    study.path.mkdir(exist_ok=True)
    experiments = {Path(gin_file).stem: gin_file}
    planned = plan_study(study, pool, experiments, sweeps.combinations(swept), bindings, 1)
    runner = Runner(study, pool, *planned)
    runner.run_seeds(range(seeds))
    assert runner.failures == 0
    return study.variants()


def with_tensorflow():
    """Its processes fork from one that has imported TensorFlow but never run an op."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["rl_train.run.api", "rl_train.agents", "rl_train.documents.plots"]
    )
    return context


def start_process(function, *arguments):
    process = with_tensorflow().Process(target=function, args=arguments)
    process.start()
    return process


def exit_code_of(function, *arguments):
    process = start_process(function, *arguments)
    process.join(300)
    process.kill()
    return process.exitcode


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def wait_until(condition):
    deadline = time.monotonic() + 200
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def run_and_die(gin_file, bindings, root_dir, fatal_step=None):
    """Sends itself SIGKILL at the first evaluation from `fatal_step` on, once saves are done."""

    def die(row):
        if fatal_step is not None and row["step"] >= fatal_step:
            wait_until(lambda: not any(Path(root_dir).glob("checkpoints/*.partial")))
            time.sleep(0.2)
            os.kill(os.getpid(), signal.SIGKILL)

    run(gin_file, *bindings, root_dir=root_dir, on_evaluation=die)


def call_run(options):
    """For `start_process`. With `fatal_result`, SIGKILL comes as that result is reported."""
    count, fatal = itertools.count(1), options.pop("fatal_result", None)

    def die(row):
        if next(count) == fatal:
            os.kill(os.getpid(), signal.SIGKILL)

    rl_train.run_experiment(**options, quiet=True, on_evaluation=die)


def updates_on_two_devices_equal_those_on_one():
    """For a process of its own, because TensorFlow fixes its devices at its first op."""
    from rl_train.envs import GymEnv

    for agent, name in ((DQN, "CartPole-v1"), (SAC, "Pendulum-v1")):
        two, one = (
            trained(
                partial(GymEnv, name),
                agent,
                24,
                num_envs=2,
                rounds=rl_train.Rounds(2, 1, warmup_steps=16),
                replay=rl_train.Replay(100, priorities=rl_train.Priorities()),
                devices=rl_train.Devices(replicas),
            )
            for replicas in (2, 1)
        )
        for weight in two.agent.policy_variables().values():
            first, second = weight.values
            assert first.device != second.device
            np.testing.assert_array_equal(first, second)
        assert two.driver.totals()["updates"] == 4
        assert two.driver.totals() == pytest.approx(one.driver.totals(), rel=1e-4)
        for part in ("policy", "learner"):
            for path, expected in one.snapshot()[part].items():
                np.testing.assert_allclose(two.snapshot()[part][path], expected, 1e-3, 2e-5)

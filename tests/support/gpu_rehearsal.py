"""Takes every agent through a run's life, and leaves out the compiled programs."""

import contextlib
import dataclasses
import json
import warnings
from functools import partial
from pathlib import Path
from unittest import mock

import gpu_kernels
import gymnasium
import numpy as np
import tensorflow as tf
import toy_envs

from rl_train import CNN, GRU, MLP, Devices, Priorities, Replay, Rounds, agents, envs
from rl_train.components.devices import is_one_program
from rl_train.export.policy import Policy
from rl_train.loop import driver, evaluation, host_programs
from rl_train.loop.settings import Evaluation, Plan
from rl_train.loop.signature import Signature
from rl_train.loop.trainer import Trainer

STEPS = 4


class Blinking(toy_envs.Unrepeatable):
    """Shows pictures of flags. It ignores its seed, so a restart ends its open episodes."""

    observation_space = gymnasium.spaces.Box(0, 1, (4, 4), bool)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return self._picture(), {}

    def step(self, action):
        return self._picture(), *super().step(action)[1:]

    def _picture(self):
        return np.arange(16).reshape(4, 4) == self.time[0] % 16


def plans():
    gymnasium.register("Blinking-v0", Blinking)
    small, memory = MLP((4,)), GRU(size=4, layers=(), head_layers=())
    pictures = partial(envs.GymEnv, "Blinking-v0", frame_stack=2)
    masked = partial(envs.GymEnv, "Forbidden-v0", mask_in_info=True)
    convolving = partial(agents.DQN, network=CNN(((2, 2, 1),), ()))
    sac = partial(agents.SAC, actor=MLP(()), critic=MLP(()))
    prioritized = Replay(64, n_step=2, priorities=Priorities())
    fixed = {"alpha": 1, "prior_weight": 1}
    plan = partial(
        Plan,
        num_envs=2,
        eval_episodes=2,
        evaluation=Evaluation(max_episode_steps=2),
        replay=Replay(64),
        rounds=Rounds(warmup_steps=100),  # Updates are traced, and never due.
    )
    return [
        plan(envs.CartPole, partial(agents.DQN, network=memory), replay=prioritized),
        plan(envs.Acrobot, partial(agents.C51, network=small), weight_averaging=0.9),
        plan(envs.Pendulum, sac, normalize_observations=True),
        plan(envs.MountainCar, agents.PPO, rounds=Rounds()),
        plan(
            partial(envs.DatasetBandit, builtin="digits"),
            partial(agents.LinUCB, **fixed),
            rounds=Rounds(),
        ),
        plan(envs.DriftingLinearBandit, agents.LinTS, rounds=Rounds()),
        plan(envs.CatalogueBandit, agents.LinUCB, rounds=Rounds()),
        plan(envs.WheelBandit, agents.NeuralLinear),
        plan(envs.LinearBandit, agents.NeuralEpsilonGreedy),
        plan(pictures, convolving, replay=prioritized),
        plan(masked, partial(agents.PPO, network=memory), rounds=Rounds()),
        plan(partial(envs.GymEnv, "Sign-v0"), agents.LinTS, rounds=Rounds()),
        plan(pictures, convolving, replay=prioritized, devices=Devices(replay_on_host=True)),
        plan(partial(envs.GymEnv, "Pendulum-v1"), sac, devices=Devices(replicas=2)),
    ]


def rehearse(plan):
    with contextlib.closing(Trainer(plan)) as trainer:
        trainer.initialize(0)
        trainer.driver.run(STEPS)
        trainer.driver._step.assign(STEPS)  # So that a checkpoint holds rows of the replay.
        trainer.driver.metrics.faults.check()
        trainer.driver.totals()
        trainer.driver.start_window()
        trainer.evaluate(0)
        trainer.restore(trainer.snapshot())
        trainer.warm_start(trainer.snapshot(), 0, 0)
        signature = Signature.of(trainer.env)
        ones = tf.nest.map_structure(
            lambda leaf: np.ones([1, *leaf.shape], leaf.dtype.as_numpy_dtype),
            signature.observation_spec,
        )
        policy = Policy(trainer.agent, signature, STEPS, plan.budget_steps)
        policy._compiled.get_concrete_function(ones, policy.initial_state(1))


class Idle:
    """Stands in for the program that takes turns with a host environment."""

    def __init__(self, action):
        self._action = np.zeros(action.shape, action.dtype.as_numpy_dtype)

    def repeat(self, arguments, respond):
        while respond(self._action) is not None:
            pass
        return self._action


def skipping_programs():
    make, as_program = host_programs.make, driver.as_program

    def skip_if_compiled(devices, body):
        return (lambda *_: None) if is_one_program(devices) else as_program(devices, body)

    def trace_if_uncompiled(plan, function, arguments, action, meanwhile=None):
        if not is_one_program(plan.devices):
            make(plan, function, arguments, action, meanwhile)
        return Idle(action)

    episodes = [tf.ones([2], dtype) for dtype in (tf.float64, tf.int64)]
    episodes += [tf.zeros([2], tf.bool), tf.zeros([])]
    patches = contextlib.ExitStack()
    for owner, name, replacement in (
        (host_programs, "make", trace_if_uncompiled),
        (driver, "as_program", skip_if_compiled),
        (evaluation, "compiled", lambda function: lambda *_: episodes),
    ):
        patches.enter_context(mock.patch.object(owner, name, replacement))
    return patches


def write_findings(path):
    """For a process of its own, because TensorFlow fixes its devices at its first op."""
    gpus = Devices(replicas=3).reserve()[1:]  # The first stays the host.
    with (
        mock.patch.object(Devices, "reserve", lambda devices: gpus[: devices.replicas]),
        skipping_programs(),
        warnings.catch_warnings(action="ignore"),
        gpu_kernels.recording() as findings,
    ):
        for plan in plans():
            rehearse(plan)
    Path(path).write_text(json.dumps(dataclasses.asdict(findings), default=sorted))

"""Pairs of processes on loopback, and what each host of a pair does."""

import contextlib
import json
import os
import signal
import socket
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest
import tensorflow as tf
from harness import STEP, batch_of, row_keys, run, start_process, wait_until

from rl_train import MLP, Batch, Devices, Keys, TrainingError, UserError, specs
from rl_train.agents import DQN, PPO, SAC
from rl_train.components.devices import among_hosts
from rl_train.distributed import cluster, multi_worker
from rl_train.distributed.multi_worker import SameWeights
from rl_train.envs import CartPole, Pendulum
from rl_train.errors import Interrupted, RunWarning

BINDINGS = (
    "Devices.hosts = 2",
    "train_eval.agent = @DQN",
    "train_eval.env = @GymEnv",
    "GymEnv.id = 'CartPole-v1'",
    "MLP.layers = (8,)",
    "Rounds.steps = 4",
    "train_eval.num_envs = 2",
    "train_eval.num_steps = 120",
    "train_eval.normalize_observations = True",
    "train_eval.log_every = 20",
    "train_eval.checkpoint_every = 20",
    "train_eval.eval_episodes = 0",
    "Checkpoints.keep = 1",
)


def free_addresses(count):
    with contextlib.ExitStack() as stack:
        ports = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{each.getsockname()[1]}" for each in ports]


def exit_codes(function, has_chief=False, started=2):
    """Calls `function(index)` on each host."""
    first, second = free_addresses(2)
    jobs = {"chief": [first], "worker": [second]} if has_chief else {"worker": [first, second]}
    tasks = [{"type": job, "index": i} for job in jobs for i in range(len(jobs[job]))]
    processes = [
        start_process(_as_host, function, {"cluster": jobs, "task": task}, index)
        for index, task in enumerate(tasks[:started])
    ]
    try:
        wait_until(lambda: not any(process.is_alive() for process in processes))
    finally:
        for process in processes:
            process.kill()
    return [process.exitcode for process in processes]


def _as_host(function, config, index):
    with socket.create_server(("127.0.0.1", 0)) as proxy:  # It never answers.
        os.environ |= {"grpc_proxy": f"http://127.0.0.1:{proxy.getsockname()[1]}"}
        os.environ |= {"TF_CONFIG": json.dumps(config), "no_grpc_proxy": "", "no_proxy": ""}
        function(index)


def is_admitted(source, port):
    family, target = (socket.AF_INET6, "::1") if ":" in source else (socket.AF_INET, "127.0.0.1")
    with socket.socket(family) as client:
        client.settimeout(0.1)
        client.bind((source, 0))
        return client.connect_ex((target, port)) == 0


def _open_ports():
    sockets = psutil.Process().net_connections()
    return {each.laddr.port for each in sockets if each.status == psutil.CONN_LISTEN}


def train(*bindings, root_dir, **options):
    return run("empty.gin", *BINDINGS, *bindings, root_dir=root_dir, **options)


def train_and_lose_the_worker(index):
    summary = train(root_dir="unbroken")
    Path(f"summary_{index}.json").write_text(json.dumps(summary))
    Path(f"process_{index}").write_text(str(os.getpid()))

    def kill_worker(row):
        if row["step"] == 60:
            os.kill(int(Path("process_1").read_text()), signal.SIGKILL)

    with pytest.raises(TrainingError, match=r"connection to host 1 \(127.0.0.1:\d+\) was lost"):
        train(root_dir="broken", on_row=kill_worker)


def go_on_until_the_worker_is_asked_to_stop(index):
    Path(f"process_{index}").write_text(str(os.getpid()))

    def stop_worker(row):
        if row["step"] == 80:
            os.kill(int(Path("process_1").read_text()), signal.SIGTERM)

    with pytest.raises(Interrupted, match="Saved and stopped at step"):
        train(root_dir="broken", on_row=stop_worker)


def finish_and_then_disagree(index):
    train(root_dir="broken")
    with pytest.raises(UserError, match="seed: 0 on the chief, 1 there"):
        train(root_dir="other", seed=index)


def wait_in_vain(index):
    multi_worker.JOIN_SECONDS = 0.5
    with pytest.raises(TrainingError, match=r"Waited 0.5 s in vain for host 1 "):
        train(root_dir="alone")


def compare_with_one_process(index):
    """It ends with an error on the worker alone, which the chief must hear of."""
    open_before = _open_ports()
    with (
        pytest.raises(TrainingError, match="déjà vu" if index else "On host 1 .*: déjà vu"),
        multi_worker.joined(cluster.for_hosts(2)) as hosts,
    ):
        (port,) = _open_ports() - open_before
        assert is_admitted("127.0.0.1", port) and not is_admitted("127.0.0.9", port)
        assert hosts.gather("x" * 9000 * index) == ["", "x" * 9000]
        small = MLP((8,))
        _compare(partial(DQN, network=small), CartPole(), index)
        _compare(partial(SAC, actor=small, critic=small, normalize_values=True), Pendulum(), index)
        _compare(partial(PPO, network=small), CartPole(), index)
        _drift_apart(hosts)
        if index:
            raise TrainingError("déjà vu")
        hosts.wait_for_all()


def _compare(make, env, index):
    devices, make = Devices(hosts=2), partial(make, env.observation_spec, env.action_spec)
    shared, alone = among_hosts(devices, devices.place(make)), make()
    for agent in (shared, alone):
        agent.initialize(Keys(0))
    random = np.random.default_rng(0)
    now, later = random.normal(size=[2, 8, *env.observation_spec.shape]).astype(np.float32)
    action = random.integers(2, size=[8, *env.action_spec.shape])
    action = action.astype(env.action_spec.dtype.as_numpy_dtype)
    joined = batch_of(now, action, random.normal(size=8), later, discount=0.9)
    if isinstance(alone, PPO):
        extras = alone.act(joined.observation, row_keys(8), STEP, explore=True).extras
        joined = Batch(**vars(joined) | {"extras": extras, "ended": joined.reward > 1})

    def learn(agent, batch):
        if isinstance(alone, PPO):
            rollout = batch.map(lambda rows: tf.reshape(rows, [-1, 2, *rows.shape[1:]]))
            batch = Batch(
                **vars(batch) | {"extras": specs.merge_axes(agent.prepare(rollout, STEP))}
            )
        return agent.update(batch, Keys(1), STEP).statistics

    own = joined.map(lambda rows: rows[4 * index : 4 * index + 4])
    statistics = tf.function(lambda: learn(shared, own), autograph=False)()
    expected, found = (
        specs.named("", [figures, agent.policy_variables(), agent.learner_variables()])
        for figures, agent in ((learn(alone, joined), alone), (statistics, shared))
    )
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], value, 1e-4, 1e-6, err_msg=name)
    everyones = multi_worker.current(2).gather([v.numpy().tolist() for v in found.values()])
    assert everyones[0] == everyones[1]


def _drift_apart(hosts):
    weight = tf.Variable([1.0, 2.0 + 1e-6 * hosts.index])
    with pytest.warns(RunWarning, match="differ by rounding"):
        SameWeights(hosts, {"weight": weight}).check(0)
    assert weight.numpy().tolist() == [1, 2]
    weight.assign([1.0, hosts.index])
    with pytest.raises(TrainingError, match="weight differs between"):
        SameWeights(hosts, {"weight": weight}).check(0)

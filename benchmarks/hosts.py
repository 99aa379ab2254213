"""One learner on two hosts, which are two processes on loopback with a folder each.

learning  DQN, SAC and PPO learn, and the hosts end with equal weights.
kills     A run in stages loses one host or the other, and ends as an unbroken one does.
losses    How long the other host takes to stop, when one is killed or falls silent.
rates     The time of an update on one host and on two, and the bytes that it exchanges.
"""

import argparse
import contextlib
import json
import multiprocessing
import os
import random
import signal
import socket
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

from rl_train import run
from rl_train.distributed.cluster import subfolder
from rl_train.storage.run_folder import RunFolder
from rl_train.storage.stored_run import StoredRun

CONTEXT = multiprocessing.get_context("forkserver")
NO_EVALUATION = "train_eval.eval_episodes = 0"
LEARNING = {
    "dqn_cartpole": (
        475,
        ["train_eval.num_steps = 400_000", "learning_rate/Linear.steps = 400_000"],
    ),
    "ppo_gym": (475, ["GymEnv.id = 'CartPole-v1'", "train_eval.num_steps = 50_000"]),
    "sac_pendulum": (-200, ["train_eval.num_steps = 8_000"]),
}
RATES = {
    "DQN, 64×64": ("dqn_cartpole", "train_eval.num_steps = 40_000"),
    "DQN, 1024×1024": (
        "dqn_cartpole",
        "train_eval.num_steps = 6_400",
        "train_eval.log_every = 1_280",
        "MLP.layers = (1024, 1024)",
    ),
    "SAC": ("sac_pendulum", "train_eval.num_steps = 2_000"),
    "PPO": ("ppo_cartpole", "train_eval.num_steps = 20_480"),
}


def train(arguments, config, log):
    if config:
        os.environ |= {"TF_CONFIG": json.dumps(config), "no_grpc_proxy": "127.0.0.1"}
    with log.open("w") as file, contextlib.redirect_stdout(file), contextlib.redirect_stderr(file):
        sys.exit(run.main(arguments))


class Run:
    def __init__(self, folder, gin_file, *bindings, hosts=2):
        self.disks = [folder / str(index) for index in range(hosts)]
        self.folders = [disk / "run" / subfolder(i) for i, disk in enumerate(self.disks)]
        self.chief = RunFolder(self.folders[0])
        bindings = (*bindings, f"Devices.hosts = {hosts}")
        self._flags = [f"--gin_file={gin_file}", *(f"--gin_bindings={each}" for each in bindings)]

    @contextlib.contextmanager
    def started(self):
        with contextlib.ExitStack() as stack:
            ports = [
                stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in self.disks
            ]
            cluster = {"worker": [f"127.0.0.1:{each.getsockname()[1]}" for each in ports]}
        processes = []
        try:
            for index, disk in enumerate(self.disks):
                disk.mkdir(parents=True, exist_ok=True)
                config = {"cluster": cluster, "task": {"type": "worker", "index": index}}
                flags = [*self._flags, f"--root_dir={disk / 'run'}"]
                arguments = (flags, config if len(ports) > 1 else None, disk / "log")
                processes.append(CONTEXT.Process(target=train, args=arguments))
                processes[-1].start()
            yield processes
        finally:
            for process in processes:
                process.kill()
                process.join()

    def finish(self):
        with self.started() as processes:
            for index, process in enumerate(processes):
                process.join()
                assert process.exitcode == 0, self.last_words(index)
        chief, *others = (self.weights(index) for index in range(len(self.disks)))
        for other in others:
            np.testing.assert_equal(other, chief)
        return self.chief.summary()

    def weights(self, index):
        return StoredRun(self.folders[index]).load("latest", ("policy", "learner"))[1].parts

    def newest(self, index):
        return max(StoredRun(self.folders[index]).checkpoints(), default=-1)

    def last_words(self, index):
        return (self.disks[index] / "log").read_text().splitlines()[-1]

    def result(self):
        timings = ("wall_time", "steps_per_second")
        rows = [{k: v for k, v in row.items() if k not in timings} for row in self.chief.rows()]
        return self.chief.summary()["parameters_sha256"], rows


def wait_for(condition, processes):
    while not condition():
        assert all(process.is_alive() for process in processes), "a host ended too soon"
        time.sleep(0.001)


def learning(scratch):
    for name, (goal, bindings) in LEARNING.items():
        summary = Run(scratch / name, name, *bindings).finish()
        print(
            f"{summary['agent']} on {summary['env']}: {summary['eval_return']:.1f} after "
            f"{summary['steps']:,} steps of each host (random: {summary['random_return']:.1f})"
        )
        assert summary["eval_return"] >= goal


def kills(scratch, count=10):
    bindings = [f"{name}/Stage.num_steps = 16_000" for name in ("short", "wide", "long_pole")]
    bindings += ["train_eval.checkpoint_every = 1_600", "train_eval.log_every = 800"]
    bindings += ["Replay.capacity = 200_000", "Rounds.warmup_steps = 4_000"]
    bindings += ["train_eval.eval_every = 8_000", "train_eval.eval_episodes = 5"]
    unbroken, broken = (Run(scratch / name, "dqn_cartpole_stages", *bindings) for name in "ab")
    unbroken.finish()
    chance, seen = random.Random(0), Counter()
    for number in range(count):
        victim, due = number % 2, 44_000 * (number + 1) // count
        with broken.started() as processes:
            wait_for(lambda: broken.newest(victim) >= due, processes)  # noqa: B023
            if chance.random() < 0.5:
                saves = broken.folders[victim] / "stages"
                wait_for(lambda: any(saves.glob("*/checkpoints/*.partial")), processes)  # noqa: B023
            else:
                time.sleep(chance.uniform(0, 0.5))
            processes[victim].kill()
            processes[1 - victim].join()
            assert f"connection to host {victim}" in broken.last_words(1 - victim)
        seen["unequal" if broken.newest(0) != broken.newest(1) else "equal"] += 1
    broken.finish()
    assert broken.result() == unbroken.result(), "the runs differ"
    print(
        f"{count} kills, of which {seen['unequal']} left the hosts with different newest "
        "checkpoints: same parameters and rows as an unbroken run."
    )


def losses(scratch):
    for number in (signal.SIGKILL, signal.SIGSTOP):
        for victim in (0, 1):
            each = Run(scratch / f"{number.name}{victim}", "dqn_cartpole", NO_EVALUATION)
            with each.started() as processes:
                wait_for(each.chief.last_step, processes)
                os.kill(processes[victim].pid, number)
                lost_at, other = time.monotonic(), processes[1 - victim]
                other.join()
                seconds = time.monotonic() - lost_at
            assert other.exitcode == 1
            print(f"{number.name} to host {victim}: {seconds:.1f} s. {each.last_words(1 - victim)}")


def rates(scratch):
    print("| Agent | Gradient bytes | 1 host, updates/s | 2 hosts, updates/s |\n|---|---|---|---|")
    for number, (name, settings) in enumerate(RATES.items()):
        found = []
        for hosts in (1, 2):
            each = Run(scratch / f"{number}_{hosts}", *settings, NO_EVALUATION, hosts=hosts)
            each.finish()
            rows = each.chief.rows()
            rates = [
                row["steps_per_second"] * updates / (row["step"] - before["step"])
                for before, row in zip([{"step": 0, "updates": 0}, *rows], rows, strict=False)
                if (updates := row["updates"] - before["updates"])
            ]
            found.append(np.median(rates))
        learner = each.weights(0)["learner"]
        size = sum(array.nbytes for path, array in learner.items() if path.endswith("adam/mean"))
        print(f"| {name} | {size:,} | {found[0]:,.0f} | {found[1]:,.0f} |")


def main():
    parts = {part.__name__: part for part in (learning, kills, losses, rates)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--part", action="append", choices=parts, help="default: all")
    CONTEXT.set_forkserver_preload(["rl_train.run.api", "rl_train.agents", "rl_train.envs"])
    for name in parser.parse_args().part or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch))


if __name__ == "__main__":
    main()

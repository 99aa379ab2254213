"""Times the gin/speed/ workloads on one pinned core, beside stock TF-Agents.

Also shows whether a step's cost grows with the replay, and memory with the run's length.
Every figure is from a process of its own. Run nothing else meanwhile.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path


def ours(workload, *bindings):
    """Steps per second, and the process's peak memory in MB."""
    with tempfile.TemporaryDirectory() as folder:
        flags = [f"--gin_file=speed/{workload}", f"--root_dir={folder}"]
        flags += [f"--gin_bindings={binding}" for binding in bindings]
        process = subprocess.Popen(
            [sys.executable, "-m", "rl_train.run", *flags],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        usage = os.wait4(process.pid, 0)[2]
        summary = json.loads(Path(folder, "summary.json").read_text())
    return summary["steps_per_second"], usage.ru_maxrss / 1024


def tf_agents(workload):
    script = Path(__file__).with_name("tf_agents_peer.py")
    done = subprocess.run([sys.executable, script, workload], capture_output=True, check=True)
    return float(done.stdout), None


CASES = {
    "dqn_small": lambda: ours("dqn_small"),
    "dqn_small, TF-Agents": lambda: tf_agents("dqn_small"),
    "dqn_small_gym": lambda: ours("dqn_small_gym", "train_eval.num_steps = 10_000"),
    "sac_large": lambda: ours("sac_large", "train_eval.num_steps = 500"),
    "linucb": lambda: ours("linucb"),
    "linucb, TF-Agents": lambda: tf_agents("linucb"),
}
ONCE = {
    "dqn_small, 1M steps": lambda: ours("dqn_small", "train_eval.num_steps = 1e6"),
    "dqn_small, 1M steps, replay 1M": lambda: ours(
        "dqn_small", "train_eval.num_steps = 1e6", "Replay.capacity = 1e6"
    ),
}


def report(name, results):
    rates = [rate for rate, _ in results]
    spread = f" ({min(rates):,.0f} to {max(rates):,.0f})" if len(rates) > 1 else ""
    peak = f", peak {results[0][1]:,.0f} MB" if results[0][1] else ""
    print(f"{name:<32}{statistics.median(rates):>9,.0f} steps/s{spread}{peak}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    rounds = [{name: measure() for name, measure in CASES.items()} for _ in range(repeats)]
    for name in CASES:
        report(name, [results[name] for results in rounds])
    for name, measure in ONCE.items():
        report(name, [measure()])


if __name__ == "__main__":
    main()

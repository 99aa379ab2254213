"""What --mirror costs dqn_small, with a checkpoint every 50,000 steps and MinIO as the store.

The rate is by the clock, so it includes saving. Runs with and without a mirror take turns. Timings
are noisy, so the copying's processor time is given too, as a share of the run's.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import s3_server

from rl_train.storage.run_folder import RunFolder

FIRST, LAST, EVERY = 100_000, 500_000, 50_000
"""The replay is full from the first of these steps."""


def measure(root, cores, url):
    bindings = [f"train_eval.num_steps = {LAST + EVERY}", f"train_eval.checkpoint_every = {EVERY}"]
    command = [sys.executable, "-m", "rl_train.run", "--gin_file=speed/dqn_small"]
    command += [f"--root_dir={root}", *(f"--gin_bindings={each}" for each in bindings)]
    process = psutil.Popen(
        command + [f"--mirror={url}"] * bool(url),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
    )
    folder, spent = RunFolder(root), []
    for step in (FIRST + EVERY // 5, LAST + EVERY // 5):
        while folder.last_step() < step:
            assert process.poll() is None, "the run has failed"
            time.sleep(0.05)
        copying = sum(sum(child.cpu_times()[:2]) for child in process.children())
        spent.append((copying, sum(process.cpu_times()[:2])))
    assert process.wait() == 0
    times = {row["step"]: row["wall_time"] for row in folder.rows()}
    copying, training = (after - before for before, after in zip(*spent, strict=True))
    return (LAST - FIRST) / (times[LAST] - times[FIRST]), copying / (copying + training)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=4)
    parser.add_argument(
        "--one_core", action="store_true", help="for training and copying; the server has the rest"
    )
    flags, cores = parser.parse_args(), sorted(os.sched_getaffinity(0))
    if flags.one_core:
        os.sched_setaffinity(0, cores[1:] or cores)
        cores = cores[:1]
    ratios, shares = [], []
    with tempfile.TemporaryDirectory() as scratch, s3_server.serving(Path(scratch, "store"), True):
        for pair in range(flags.pairs):
            urls = [None, f"{s3_server.BUCKET}/{pair}"][:: 1 if pair % 2 else -1]
            found = {
                bool(url): measure(Path(scratch, f"{pair}{bool(url)}"), cores, url) for url in urls
            }
            ratios.append(found[True][0] / found[False][0])
            shares.append(found[True][1])
            print(
                f"{found[False][0]:,.0f} steps/s alone, {found[True][0]:,.0f} mirrored", flush=True
            )
    print(
        f"A mirrored run has {statistics.median(ratios):.1%} of the rate ({min(ratios):.1%} to "
        f"{max(ratios):.1%}), and copying takes {statistics.median(shares):.1%} of the processor."
    )


if __name__ == "__main__":
    main()

"""Kills a run in stages again and again, fills its disk, and compares it with an unbroken one.

A kill comes at a random time after training has moved on, or as soon as a checkpoint is being
written, or as a new stage begins. After each, the newest checkpoint must load, and be no older than
before. The disk is a small tmpfs where one can be mounted, and otherwise a limit on file sizes.
"""

import argparse
import contextlib
import multiprocessing
import random
import resource
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from rl_train import run
from rl_train.storage.run_folder import RunFolder
from rl_train.storage.stored_run import StoredRun

CHECKPOINT_EVERY = 3_200
CONTEXT = multiprocessing.get_context("forkserver")


def flags(root, stage_steps, short):
    bindings = [
        f"{name}/Stage.num_steps = {stage_steps}" for name in ("short", "wide", "long_pole")
    ]
    bindings += [f"train_eval.checkpoint_every = {CHECKPOINT_EVERY}", "train_eval.log_every = 800"]
    bindings += [f"Replay.capacity = {5_000 if short else 50_000}", "Rounds.warmup_steps = 1_000"]
    bindings += [f"train_eval.eval_episodes = {0 if short else 5}"]
    return ["--gin_file=dqn_cartpole_stages", f"--root_dir={root}"] + [
        f"--gin_bindings={each}" for each in bindings
    ]


def train(arguments, largest_file=None):
    if largest_file:
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
    with open("/dev/null", "w") as nowhere, contextlib.redirect_stdout(nowhere):  # noqa: PTH123
        sys.exit(run.main(arguments))


def start(*arguments):
    process = CONTEXT.Process(target=train, args=arguments)
    process.start()
    return process


def finish(*arguments):
    process = start(*arguments)
    process.join()
    return process.exitcode


def newest(root):
    return max(StoredRun(root).checkpoints(), default=-1)


def check_nothing_lost(root, before):
    """Rows may run on past the newest checkpoint by one interval, and one more being written."""
    step = newest(root)
    assert step >= before, f"went back from step {before} to {step}"
    StoredRun(root).load(step, ("policy", "learner", "loop", "replay"))
    reached = max(stage.last_step() for stage in RunFolder(root).stages())
    assert reached - step <= 2 * CHECKPOINT_EVERY, f"lost {reached - step} steps"


def kill_once(root, arguments, chance, until_next_stage):
    """Returns when the kill came."""
    before, stages, process = newest(root), len(RunFolder(root).stages()), start(arguments)

    def wait_for(condition):
        while process.is_alive() and not condition():
            time.sleep(0.0005)

    if until_next_stage:
        wait_for(lambda: len(RunFolder(root).stages()) > stages)
        time.sleep(chance.uniform(0, 0.02))
    else:
        wait_for(lambda: newest(root) > max(before, 0))
        if chance.random() < 0.5:
            wait_for(lambda: any(root.glob("stages/*/checkpoints/*.partial")))
        else:
            time.sleep(chance.uniform(0, 0.1))
    process.kill()
    process.join()
    assert process.exitcode == -signal.SIGKILL, "the run ended before it could be killed"
    check_nothing_lost(root, before)
    if until_next_stage:
        return "at a stage change"
    return "during a save" if any(root.glob("stages/*/checkpoints/*.partial")) else "while training"


def fill_disk(root, arguments, is_tmpfs):
    before, filler = newest(root), root.parent / "filler"
    if is_tmpfs:
        with contextlib.suppress(OSError), filler.open("wb", buffering=0) as file:
            while True:
                file.write(bytes(2**20))
        with filler.open("r+b") as file:  # Room for the logs, but not for a checkpoint.
            file.truncate(filler.stat().st_size - 300_000)
    assert finish(arguments, None if is_tmpfs else 100_000) == 1
    filler.unlink(missing_ok=True)
    assert not any(root.rglob("*.partial")), "a failed save left litter"
    check_nothing_lost(root, before)


@contextlib.contextmanager
def small_disk(folder, wanted):
    mount = ["mount", "-t", "tmpfs", "-o", "size=200m", "tmpfs", folder]
    is_tmpfs = wanted and subprocess.run(mount, capture_output=True).returncode == 0
    try:
        yield is_tmpfs
    finally:
        if is_tmpfs:
            subprocess.run(["umount", folder], check=True)


def result(root):
    timings = ("wall_time", "steps_per_second")
    rows = [{k: v for k, v in row.items() if k not in timings} for row in RunFolder(root).rows()]
    return RunFolder(root).summary()["parameters_sha256"], rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="3 kills in place of 50")
    short = parser.parse_args().short
    kills, stage_steps = (3, 64_000) if short else (50, 320_000)
    CONTEXT.set_forkserver_preload(["rl_train.run.api", "rl_train.agents", "rl_train.envs"])
    chance, moments = random.Random(0), Counter()
    with tempfile.TemporaryDirectory() as scratch, small_disk(scratch, not short) as is_tmpfs:
        unbroken, broken = Path(scratch, "unbroken"), Path(scratch, "broken")
        assert finish(flags(unbroken, stage_steps, short)) == 0
        arguments = flags(broken, stage_steps, short)
        for number in range(1, kills + 1):
            stage_is_due = len(RunFolder(broken).stages()) < min(3, 1 + 3 * number // (kills + 1))
            moments[kill_once(broken, arguments, chance, stage_is_due and number > 1)] += 1
            if number == (1 if short else kills // 2):
                fill_disk(broken, arguments, is_tmpfs)
        assert finish(arguments) == 0
        assert result(broken) == result(unbroken), "the runs differ"
        assert not any(broken.rglob("*.partial"))
    disk = "a full tmpfs" if is_tmpfs else "a limit on file sizes"
    print(f"{kills} kills {dict(moments)} and {disk}: same parameters and rows as an unbroken run.")


if __name__ == "__main__":
    main()

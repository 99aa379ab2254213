"""Kills a mirrored run again and again, deletes its folder each time, takes the store away for a
while, and compares the run with an unbroken one.

Every other kill comes as soon as the store holds a part that no manifest lists. The rest come at a
random time after the copy has moved on. The full run's replay is large enough to go up in pieces.
The run is given its real length only after the last kill, so it cannot end too soon.
"""

import argparse
import contextlib
import multiprocessing
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil
import s3_server
from crashes import newest, result

from rl_train import run
from rl_train.mirror import copies, manifests
from rl_train.mirror.store import Store

URL = f"{s3_server.BUCKET}/some/folders/run"
ENDLESS = 10**9
CONTEXT = multiprocessing.get_context("forkserver")


def flags(root, short, steps):
    every, capacity = (3_200, 5_000) if short else (32_000, 400_000)
    bindings = [f"train_eval.num_steps = {steps}", f"train_eval.checkpoint_every = {every}"]
    bindings += [f"Replay.capacity = {capacity}", f"train_eval.eval_episodes = {0 if short else 5}"]
    bindings = [f"--gin_bindings={each}" for each in bindings]
    return ["--gin_file=dqn_cartpole", f"--root_dir={root}", *bindings]


def train(arguments, log):
    with log.open("a", buffering=1) as file:
        sys.stdout = sys.stderr = file
        sys.exit(run.main(arguments))


def start(arguments, log):
    process = CONTEXT.Process(target=train, args=(arguments, log))
    process.start()
    return process


def wait_for(condition, process):
    while not condition():
        assert process.is_alive(), "the run ended too soon"
        time.sleep(0.005)


def copied_step(store):
    manifest = manifests.newest(store)
    return manifest.progress[-1] if manifest and manifest.progress else -1


def is_uploading(store):
    """Whether the last writer has a part that is newer than all in the last manifest."""
    parts = [name for name in store.names() if name.startswith("part-")]
    return max(parts) > max(part.name for part in manifests.newest(store).files.values())


def kill_once(root, process, store, before, delay):
    """Returns when the kill came."""
    wait_for(lambda: copied_step(store) > max(before, 0), process)
    if delay is None:
        wait_for(lambda: is_uploading(store), process)
    else:
        time.sleep(delay)
    machine = psutil.Process(process.pid)
    for each in [*machine.children(), machine]:
        with contextlib.suppress(psutil.NoSuchProcess):
            each.kill()
    process.join()
    assert process.exitcode == -signal.SIGKILL, "the run ended before it could be killed"
    shutil.rmtree(root)
    return "during an upload" if is_uploading(store) else "between uploads"


def take_store_away(root, process, server, store, short):
    """Training must go on meanwhile, and the copy catch up afterwards."""
    before = copied_step(store)
    wait_for(lambda: copied_step(store) > before, process)
    started = time.monotonic()
    server.process.send_signal(signal.SIGSTOP) if short else server.stop()
    for _ in range(3):
        step = newest(root)
        wait_for(lambda: newest(root) > step, process)  # noqa: B023
    wait_for(lambda: short or time.monotonic() > started + 15, process)
    reached, seconds = newest(root), time.monotonic() - started
    server.process.send_signal(signal.SIGCONT) if short else server.start()
    wait_for(lambda: copied_step(store) >= reached, process)
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="2 kills and moto, not 20 and MinIO")
    short = parser.parse_args().short
    kills, chance, moments = 2 if short else 20, random.Random(0), Counter()
    CONTEXT.set_forkserver_preload(["rl_train.run.api", "rl_train.agents", "rl_train.envs"])
    with (
        tempfile.TemporaryDirectory() as scratch,
        s3_server.serving(Path(scratch, "store"), is_minio=not short) as server,
    ):
        unbroken, broken, log = (Path(scratch, name) for name in ("unbroken", "broken", "log"))
        store = Store(URL)

        def mirrored(steps):
            return start([*flags(broken, short, steps), f"--mirror={URL}"], log)

        for number in range(kills):
            before, process = copied_step(store), mirrored(ENDLESS)
            if number == kills // 2:
                seconds = take_store_away(broken, process, server, store, short)
            delay = chance.uniform(0, 0.05 if short else 1) if number % 2 else None
            moments[kill_once(broken, process, store, before, delay)] += 1
            assert copied_step(store) > before, "the copy went back"
        steps = copied_step(store) + 16_000
        for begin in (mirrored, lambda steps: start(flags(unbroken, short, steps), log)):
            (process := begin(steps)).join()
            assert process.exitcode == 0, log.read_text()[-2000:]
        assert result(broken) == result(unbroken), "the runs differ"
        with copies.fetched(None, URL, "train") as copy:
            assert result(copy) == result(unbroken), "the last copy differs"
        listed = {part.name for part in manifests.newest(store).files.values()}
        assert len(store.names()) == len(listed) + 2, "more is left than a claim and one copy"
        said = log.read_text()
        assert said.count("Going on from step") == kills, said
        assert short or "is failing" in said, "there was no warning"
        stored = [store.read(name) for name in store.names()]
        assert not any(s3_server.SECRET.encode() in data for data in [said.encode(), *stored])
    print(
        f"{kills} kills {dict(moments)}, each with the folder deleted, and {seconds:.0f} s with no "
        f"store: same parameters and rows as an unbroken run after {steps:,} steps."
    )


if __name__ == "__main__":
    main()

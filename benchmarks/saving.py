"""How long a save holds training up with a 1 GB replay, beside the time to copy 1 GB in memory."""

import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np

import rl_train
from rl_train.agents import NeuralEpsilonGreedy
from rl_train.envs import LinearBandit
from rl_train.loop.outer import Loop

CAPACITY, FEATURES = 250_000, 250  # A row is two observations of float64.


def copy_times(array, keeps):
    times, kept = [], []
    for _ in range(5):
        started = time.perf_counter()
        kept.append(array.copy())
        times.append(time.perf_counter() - started)
        if not keeps:
            kept.clear()
    return times


def listed(times):
    return f"{', '.join(f'{seconds:.2f}' for seconds in times)} s"


def main():
    pauses, save = [], Loop._save

    def timed_save(loop, and_wait=False):
        started = time.perf_counter()
        save(loop, and_wait)
        if not and_wait:
            pauses.append(time.perf_counter() - started)

    with tempfile.TemporaryDirectory() as folder, mock.patch.object(Loop, "_save", timed_save):
        rl_train.train_eval(
            lambda: LinearBandit(FEATURES),
            NeuralEpsilonGreedy,
            root_dir=folder,
            num_steps=5 * CAPACITY,
            num_envs=10,
            rounds=rl_train.Rounds(10),
            replay=rl_train.Replay(CAPACITY),
            log_every=CAPACITY,
            checkpoint_every=CAPACITY,
            checkpoints=rl_train.Checkpoints(keep=5),
            eval_episodes=0,
            quiet=True,
        )
        checkpoints = list(Path(folder, "checkpoints").iterdir())
        replays = [path.stat().st_size for path in Path(folder).rglob("replay.npz")]

    print(
        f"{len(checkpoints)} checkpoints, {len(replays)} with a replay of {replays[0] / 1e9:.2f} GB"
    )
    print(f"pauses: {listed(pauses)}")
    array = np.ones(replays[0], np.uint8)
    # A virtual machine may be slow to provide pages that it has not used lately.
    print(f"a NumPy copy of that size into new memory: {listed(copy_times(array, keeps=True))}")
    print(f"and into memory just freed: {listed(copy_times(array, keeps=False))}")


if __name__ == "__main__":
    main()

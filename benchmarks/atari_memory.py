"""The memory of dqn_pong with its replay of 1M steps full: training, saving and restarting.

To be quick, noise of Atari's shape fills the replay, and the network is tiny.
It needs 18 GB of free memory and 16 GB of disk.
"""

import multiprocessing
import resource
import tempfile
import time
from pathlib import Path

import rl_train  # isort: skip  (sets TensorFlow's environment variables)
import gin
import numpy as np
import tensorflow as tf

STEPS, NUM_ENVS = 1_000_000, 100
STACK = np.random.default_rng(0).integers(256, size=(84, 84, 4), dtype=np.uint8)


@gin.configurable
class Noise(rl_train.HostEnv):
    observation_spec = tf.TensorSpec(STACK.shape, tf.uint8)
    action_spec = rl_train.discrete_spec(6)
    stacks_frames = True

    def reset(self, seed):
        self.elapsed = 0
        return STACK

    def step(self, action):
        self.elapsed += 1
        return STACK, 0.0, self.elapsed == 900, False


def train(folder, steps):
    started = time.monotonic()
    bindings = ["train_eval.env = @Noise", f"train_eval.num_envs = {NUM_ENVS}"]
    bindings += [f"train_eval.num_steps = {steps}", f"Rounds.warmup_steps = {STEPS - NUM_ENVS}"]
    bindings += ["train_eval.eval_episodes = 0", "train_eval.checkpoint_every = None"]
    bindings += ["CNN.convolutions = [(1, 4, 16)]", "CNN.layers = (8,)"]
    summary = rl_train.run_experiment("dqn_pong", bindings, root_dir=folder, quiet=True)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    size = max(path.stat().st_size for path in Path(folder).rglob("replay.npz")) / 1e9
    print(
        f"to step {steps:,} with {summary['updates']} updates: replay {size:.2f} GB, "
        f"peak memory {peak:.1f} GB, {time.monotonic() - started:.0f} s"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for end in (STEPS, STEPS + NUM_ENVS):
            process = multiprocessing.get_context("spawn").Process(
                target=train, args=(scratch, end)
            )
            process.start()
            process.join()
            assert process.exitcode == 0

"""Checks that each agent learns, restarts and exports on this machine's GPU, and prints its rates.

Each run is stopped halfway by SIGTERM and goes on from its checkpoint. An exact restart is promised
only on a CPU, so the bits are not compared with an unbroken run's.
"""

import argparse
import os
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path
from typing import NamedTuple

import rl_train  # isort: skip  (sets TensorFlow's environment variables)
import gymnasium
import numpy as np
import tensorflow as tf

from rl_train.errors import Interrupted

NO_GPU = """\
TensorFlow sees no GPU. Check that nvidia-smi lists one, and install TensorFlow's support for it:
  .venv/bin/pip install --constraint=constraints.txt 'tensorflow[and-cuda]'
To run these checks on the CPU: make gpu-check FLAGS=--cpu"""
ROW = "{:<22}{:>8}  {:<28}{:>11}{:>10}{:>18}{:>9}  {}"
HEADINGS = ("case", "steps", "score", "restart at", "steps/s", "export actions/s", "seconds", "")


class Spot(gymnasium.Env):
    """Pays 1 for naming the lit quarter of a picture, 20 times. Guessing earns 5."""

    observation_space = gymnasium.spaces.Box(0, 255, (8, 8), np.uint8)
    action_space = gymnasium.spaces.Discrete(4)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return self._show(), {}

    def step(self, action):
        reward = float(action == self._lit)
        return self._show(), reward, False, False, {}

    def _show(self):
        self._lit = self.np_random.integers(4)
        return np.kron(np.arange(4).reshape(2, 2) == self._lit, np.full((4, 4), 255, np.uint8))


class Case(NamedTuple):
    """`threshold` is the least return, or for a bandit the most regret, as a share of a uniform
    policy's. Each leaves room, because a GPU rounds otherwise, which acts as another seed does.
    """

    gin_file: str
    steps: int
    threshold: float
    bindings: tuple[str, ...] = ()


def short_q_run(gin_file, steps, threshold, *more):
    schedules = (f"learning_rate/Linear.steps = {steps}", f"epsilon/Linear.steps = {steps // 4}")
    return Case(gin_file, steps, threshold, schedules + more)


def on_pictures(*more):
    bindings = (
        "GymEnv.id = 'Spot-v0'",
        "GymEnv.frame_stack = 2",
        "train_eval.normalize_observations = False",
        "train_eval.exploration_hold = 1",
        "DQN.network = @CNN()",
        "DQN.batch_size = 32",
        "DQN.discount = 0.5",
        "CNN.convolutions = [(8, 4, 2)]",
        "CNN.layers = (32,)",
        "Rounds.steps = 16",
        "Replay.n_step = 1",
        "Replay.priorities = @Priorities()",
    )
    return Case("dqn_gym", 6_400, 15, bindings + more)


def on_the_linear_bandit(agent):
    """On the wheel, where they ship, a short run's regret is largely luck."""
    return Case("uniform_linear", 12_800, 0.5, (f"include 'base/{agent}.gin'", "Rounds.steps = 8"))


CASES = {
    "DQN": short_q_run("dqn_cartpole", 96_000, 100),
    "C51": short_q_run("c51_cartpole", 96_000, 100),
    "SAC": Case("sac_pendulum", 8_000, -600),
    "PPO": Case("ppo_cartpole", 40_960, 150, ("Linear.steps = 40_960",)),
    "DQN-GRU": short_q_run("dqn_gru_cartpole", 96_000, 70, "EarlyStopping.target = None"),
    "PPO-GRU": Case("ppo_gru_cartpole", 102_400, 70, ("Linear.steps = 102_400",)),
    "DQN-CNN": on_pictures(),
    "DQN-CNN-host-replay": on_pictures(
        "Devices.replay_on_host = True", "Devices.mixed_precision = True"
    ),
    "LinUCB": Case("linucb_linear", 6_400, 0.2),
    "LinTS": Case("lints_linear", 6_400, 0.2),
    "NeuralLinear": on_the_linear_bandit("neurallinear"),
    "NeuralEpsilonGreedy": on_the_linear_bandit("neuralepsilongreedy"),
}
FOR_TWO_GPUS = {"DQN-CNN-replicas": on_pictures("Devices.replicas = 2")}


class Failure(Exception):
    pass


def train_with_a_restart(case, seed, root_dir):
    """Returns the summary, the step of the stop, and the rows that followed it."""
    every = [f"train_eval.{name}_every = {case.steps // 10}" for name in ("log", "eval")]
    before, after = [], []

    def train(on_row):
        bindings = [f"train_eval.num_steps = {case.steps}", *every, *case.bindings]
        return rl_train.run_experiment(
            case.gin_file, bindings, root_dir=root_dir, seed=seed, on_row=on_row, quiet=True
        )

    def stop_halfway(row):
        before.append(row)
        if row["step"] >= case.steps // 2:
            signal.raise_signal(signal.SIGTERM)

    try:
        train(stop_halfway)
    except Interrupted:
        if not before or before[-1]["step"] < case.steps // 2:
            raise  # The user has stopped it.
    else:
        raise Failure("it did not stop")
    summary, stop = train(after.append), before[-1]["step"]
    if not after or after[0]["step"] <= stop or after[0]["updates"] <= before[-1]["updates"]:
        raise Failure("it did not go on from its checkpoint")
    return summary, stop, after


def score(case, summary, rows):
    """In words, and whether it passes. A return is the best evaluation's after the restart."""
    if "cumulative_regret" in summary:
        share = summary["cumulative_regret"] / summary["uniform_regret"]
        return f"regret {share:.1%} (under {case.threshold:.0%})", share < case.threshold
    best = max(row["eval_return"] for row in rows if "eval_return" in row)
    return f"return {best:.0f} (over {case.threshold})", best > case.threshold


def export_and_act(root_dir, output, batch=1_000):
    """Returns the actions a second. The export has itself compared them with the live policy's."""
    rl_train.load_policy(root_dir).export(output, format="saved_model")
    model = tf.saved_model.load(str(output))
    serve = model.signatures["serving_default"]
    inputs = {
        name: tf.ones([batch, *spec.shape[1:]], spec.dtype)
        for name, spec in serve.structured_input_signature[1].items()
    }
    seconds = []
    for _ in range(9):
        started = time.perf_counter()
        actions = serve(**inputs)["action"].numpy()
        seconds.append(time.perf_counter() - started)
    if len(actions) != batch or not np.isfinite(actions).all():
        raise Failure("its export does not act")
    return batch / np.median(seconds)


def check(name, case, seed):
    """Prints the case's row of the table, and returns whether it passed."""
    started, cells, verdict = time.monotonic(), ["-"] * 4, "ok"
    try:
        with tempfile.TemporaryDirectory() as scratch:
            summary, stop, rows = train_with_a_restart(case, seed, Path(scratch, "run"))
            words, has_learned = score(case, summary, rows)
            cells[:3] = words, f"{stop:,}", f"{summary['steps_per_second']:,.0f}"
            cells[3] = f"{export_and_act(Path(scratch, 'run'), Path(scratch, 'export')):,.0f}"
        if not has_learned:
            raise Failure("it did not learn")
    except Failure as failure:
        verdict = f"FAILED: {failure}"
    except Interrupted:
        raise
    except Exception as error:  # The other cases tell how far the fault reaches.
        traceback.print_exc()
        verdict = f"FAILED: {type(error).__name__}"
    seconds = f"{time.monotonic() - started:.0f}"
    print(ROW.format(name, f"{case.steps:,}", *cells, seconds, verdict), flush=True)
    return verdict == "ok"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"some of {', '.join(CASES | FOR_TWO_GPUS)}")
    parser.add_argument("--cpu", action="store_true", help="use the CPU, and no GPU")
    parser.add_argument("--seed", type=int, default=0)
    flags = parser.parse_args()
    if unknown := set(flags.cases) - {*CASES, *FOR_TWO_GPUS}:
        parser.error(f"there is no case {', '.join(sorted(unknown))}. See --help.")
    if flags.cpu:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    gpus = tf.config.list_physical_devices("GPU")
    if not (gpus or flags.cpu):
        return NO_GPU
    models = [tf.config.experimental.get_device_details(gpu).get("device_name") for gpu in gpus]
    devices = ", ".join(f"GPU {number} ({model})" for number, model in enumerate(models))
    print(f"TensorFlow {tf.__version__} on {devices or 'the CPU'}")
    print(ROW.format(*HEADINGS).rstrip(), flush=True)

    gymnasium.register("Spot-v0", Spot, max_episode_steps=20)
    names = flags.cases or [*CASES, *(FOR_TWO_GPUS if len(gpus) > 1 else ())]
    failed = [name for name in names if not check(name, (CASES | FOR_TWO_GPUS)[name], flags.seed)]
    if gpus:
        is_on = tf.config.experimental.tensor_float_32_execution_enabled()
        print(f"TF32 was {'on' if is_on else 'off'}.")
    if failed:
        return f"{len(failed)} of {len(names)} failed: {', '.join(failed)}"
    print("All passed.")
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Interrupted:
        sys.exit("Stopped.")

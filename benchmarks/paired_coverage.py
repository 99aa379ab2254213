"""How often the intervals of `rl_train.evaluate` hold the truth, for results/paired.md.

python benchmarks/paired_coverage.py
"""

import contextlib
import math
from unittest import mock

import gymnasium
import numpy as np
from page import RESULTS, write_results

import rl_train
from rl_train.evaluate import simulated

TRIALS, EPISODES, STEPS = 200, 100, 2
# The reward of a step, from its luck and the action, and each action's true return.
TASKS = {
    "Normal, with luck that is mostly shared": (
        lambda luck, action: (10 + action) * luck + 0.2 * action,
        (0, 0.2 * STEPS),
    ),
    "Skewed: log-normal sales, 20% more of them": (
        lambda luck, action: (1 + 0.2 * action) * math.exp(luck),
        (STEPS * math.exp(0.5), 1.2 * STEPS * math.exp(0.5)),
    ),
    "Success or failure: 50% against 69%": (
        lambda luck, action: (luck < 0.5 * action) / STEPS,
        (0.5, (1 + math.erf(0.5 / math.sqrt(2))) / 2),
    ),
}


class Lottery(gymnasium.Env):
    """An episode's luck is drawn once, and holds for all its steps."""

    observation_space = gymnasium.spaces.Discrete(STEPS + 1)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, task):
        self._reward = TASKS[task][0]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._luck, self._time = self.np_random.normal(), 0
        return 0, {}

    def step(self, action):
        self._time += 1
        return self._time, self._reward(self._luck, action), self._time == STEPS, False, {}


def covers(task, seed):
    old, new = TASKS[task][1]
    row, _ = rl_train.evaluate(
        {"new": lambda _: 1, "old": lambda _: 0},
        Lottery,
        env_kwargs={"task": task},
        baseline="old",
        episodes=EPISODES,
        seed=seed,
        quiet=True,
    )
    return row["difference_low"] < new - old < row["difference_high"], row["low"] < new < row[
        "high"
    ]


if __name__ == "__main__":
    lines = ["| Returns | Trials | The difference is covered | The value is covered |"]
    lines.append("|---|---:|---:|---:|")
    for number, task in enumerate(TASKS):
        counts = (TRIALS, 4 * TRIALS) if task.startswith("Skewed") else (TRIALS,)
        # Making and probing the environment would take most of each trial, so it is done once.
        with (
            simulated.arena_of(Lottery, {"task": task}, EPISODES, None) as made,
            mock.patch.object(simulated, "arena_of", return_value=contextlib.nullcontext(made)),
        ):
            found = [covers(task, number * TRIALS + trial) for trial in range(counts[-1])]
        for count in counts:
            difference, value = np.mean(found[:count], axis=0)
            lines.append(f"| {task} | {count} | {difference:.1%} | {value:.1%} |")
            print(lines[-1], flush=True)
    write_results(RESULTS / "paired.md", "\n".join(lines))

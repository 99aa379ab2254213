"""LinUCB with no tuning on seven real tables, beside α = 1, a grid of α and Vowpal Wabbit.

    pip install vowpalwabbit && RL_TRAIN_DATA=/path/to/tables python benchmarks/untuned.py

On one seed, every learner meets the same rows in the same order, with the same encoding.
"""

import itertools
import os
import random
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
from page import RESULTS, write_results
from scipy import stats
from vowpalwabbit import Workspace

from rl_train import Draw  # isort: skip  (sets TensorFlow's environment variables)
import tensorflow as tf

from rl_train.agents import LinTS, LinUCB
from rl_train.envs import DatasetBandit
from rl_train.loop.settings import Plan
from rl_train.loop.trainer import Trainer

TABLES = ("digits", "mushroom", "shuttle", "letter", "satellite", "vowel", "dna")
"""Vowel and DNA are held out: no constant of 'auto' was chosen on them."""

STEPS, SEEDS = 3_000, range(7_000, 7_010)
GRID = (0.01, 0.03, 0.1, 0.2, 0.3, 0.5, 1.0, 2.0)
PLAIN, RESCALED = (1.0, 0.0), (100.0, 50.0)
EXPLORERS = {"ε-greedy": "", "SquareCB": "--squarecb"}
COSTS = ((0, 1), (-1, 0))
"""Of a right and a wrong arm. Which of the two suits Vowpal Wabbit depends on the table."""

# Variables, so that one compiled program serves every seed, unit and α.
ORDER = tf.Variable(np.zeros(STEPS, np.int32))
UNITS, ALPHA = tf.Variable(np.array(PLAIN)), tf.Variable(np.array(1.0))


class Dealt(DatasetBandit):
    """Deals the rows of ORDER and pays in UNITS. Regret stays a count of mistakes."""

    def __post_init__(self):
        super().__post_init__()
        self.rows_before_repeat = None  # The peers are scored on copies of a row too.

    def initial_state(self, keys):
        return ORDER.value()

    def draw(self, state, steps, keys):
        state, draw = super().draw(state, steps, keys)
        paid = UNITS[0] * draw.rewards + UNITS[1]
        return state, Draw(
            context=draw.context, expected_rewards=draw.expected_rewards, rewards=paid
        )


class FixedAlpha(LinUCB):
    def _spreads(self, features, auto_alpha):
        return ALPHA * self._ridge.widths(features)


class Table:
    def __init__(self, name):
        data = Path(os.environ.get("RL_TRAIN_DATA", "data"))
        # Vowel has the classes hid and hId, which would otherwise pass for one misspelt.
        source = {"path": data / f"{name}.csv", "label": "label", "categorical": ("label",)}
        self.env = Dealt(**({"builtin": name} if name == "digits" else source))
        self.classes = self.env._class_of_row.numpy()
        rows = len(self.classes)
        self.orders = [np.random.default_rng(seed).permutation(rows)[:STEPS] for seed in SEEDS]

    def trainer(self, agent):
        return closing(Trainer(Plan(lambda: self.env, agent, eval_episodes=0)))

    def regrets(self, trainer, units=PLAIN, alpha=1.0):
        UNITS.assign(units)
        ALPHA.assign(alpha)
        found = []
        for seed, order in zip(SEEDS, self.orders, strict=True):
            ORDER.assign(np.resize(order, STEPS).astype(np.int32))
            trainer.initialize(seed)
            trainer.driver.run(len(order))
            found.append(trainer.driver.totals()["regret"])
        return np.array(found)

    def vowpal_wabbit(self, flags, costs):
        contexts, found = self.env._contexts.numpy(), []
        arms = range(len(self.env.table_arm_names))
        for seed, order in zip(SEEDS, self.orders, strict=True):
            draws, mistakes = random.Random(seed), 0
            with Workspace(f"--cb_explore_adf -q sa --quiet {flags}") as learner:
                for row in order:
                    features = (f"{i}:{x:.5g}" for i, x in enumerate(contexts[row].tolist()) if x)
                    lines = [f"shared |s {' '.join(features)}", *(f"|a a{arm}" for arm in arms)]
                    chances = learner.predict(lines)
                    [arm] = draws.choices(arms, chances)
                    mistakes += (is_wrong := int(arm != self.classes[row]))
                    lines[1 + arm] = f"0:{costs[is_wrong]}:{chances[arm]} {lines[1 + arm]}"
                    learner.learn(lines)
            found.append(mistakes)
        return np.array(found)


def best(regrets):
    return min(regrets.items(), key=lambda item: item[1].mean())


def cell(regrets):
    margin = stats.t.ppf(0.975, len(regrets) - 1) * stats.sem(regrets)
    return f"{regrets.mean():,.0f} ± {margin:,.0f}"


def measure(table):
    """Regrets by learner, each with a remark."""
    peers = itertools.product(EXPLORERS, COSTS)
    (explorer, _), peer = best({p: table.vowpal_wabbit(EXPLORERS[p[0]], p[1]) for p in peers})
    with table.trainer(LinUCB) as trainer:
        own, own_rescaled = table.regrets(trainer), table.regrets(trainer, RESCALED)
    with table.trainer(partial(FixedAlpha, alpha=1, prior_weight=1)) as trainer:
        grid = {alpha: table.regrets(trainer, alpha=alpha) for alpha in GRID}
        rescaled = table.regrets(trainer, RESCALED)
    with table.trainer(LinTS) as trainer:
        sampling = table.regrets(trainer)
    alpha, tuned = best(grid)
    return {
        "LinUCB, `'auto'`": (own, ""),
        "The same, rewards ×100 + 50": (own_rescaled, ""),
        "LinUCB, α = 1": (grid[1.0], ""),
        "The same, with those rewards": (rescaled, ""),
        "LinUCB, the grid's best α": (tuned, f" ({alpha:g})"),
        "Vowpal Wabbit's best": (peer, f" ({explorer})"),
        "LinTS, `'auto'`": (sampling, ""),
    }


def main():
    columns = []
    for name, table in {name: Table(name) for name in TABLES}.items():
        columns.append(measure(table))
        print(name, {key: cell(found) + note for key, (found, note) in columns[-1].items()})
    titles = " | ".join("DNA" if name == "dna" else name.title() for name in TABLES)
    rule = "|---" + "|---:" * (len(TABLES) + 1) + "|"
    lines = [f"| Learner | {titles} | The first row's share |", rule]
    first = next(iter(columns[0]))
    for learner in columns[0]:
        cells = [cell(column[learner][0]) + column[learner][1] for column in columns]
        share = np.mean([column[first][0].mean() / column[learner][0].mean() for column in columns])
        lines.append(f"| {learner} | {' | '.join(cells)} | {share:.2f} |")
    write_results(RESULTS / "regret.md", "\n".join(lines), part="untuned")


if __name__ == "__main__":
    main()

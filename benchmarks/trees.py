"""What `fit` makes of a log with no setting given, beside Vowpal Wabbit and boosted trees.

    pip install vowpalwabbit && RL_TRAIN_DATA=/path/to/tables python benchmarks/trees.py [PART]...

The parts are tables, linear, shop, latency and scale. Their tables go into results/trees.md.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

import catalogue
import numpy as np
import pandas as pd
from page import RESULTS, in_a_new_folder, write_results
from sklearn import datasets
from sklearn.ensemble import HistGradientBoostingClassifier
from threadpoolctl import threadpool_limits
from vowpalwabbit import Workspace

from rl_train import logged
from rl_train.bandit_model.model import Model
from rl_train.serving import Server

SEEDS, HELD_OUT = range(100, 105), 1_000
ROWS = {
    "Shuttle": 10_000,
    "Mushroom": 6_000,
    "Digits": 5_000,
    "Satellite": 4_800,
    "Breast cancer": 1_500,
    "Wine": 1_000,
}
BUNDLED = {"Digits": "digits", "Breast cancer": "breast_cancer", "Wine": "wine"}


def table(name):
    if name in BUNDLED:
        features, labels = getattr(datasets, f"load_{BUNDLED[name]}")(return_X_y=True)
        return pd.DataFrame(features).add_prefix("x"), labels
    frame = pd.read_csv(Path(os.environ.get("RL_TRAIN_DATA", "data")) / f"{name.lower()}.csv")
    return frame.drop(columns="label"), pd.factorize(frame.label)[0]


class Task:
    """A uniform log of some visitors, and every arm's expected reward for the others."""

    def __init__(self, visitors, chances, size, random):
        order, count = random.permutation(len(visitors)), min(len(visitors) // 4, HELD_OUT)
        self.held, self.seen = order[:count], np.resize(order[count:], size)
        self.visitors, self.chances, self.num_arms = visitors, chances, chances.shape[1]
        self.arms = random.integers(self.num_arms, size=size)
        self.rewards = random.binomial(1, chances[self.seen, self.arms])
        self.log = visitors.iloc[self.seen].assign(arm=self.arms, reward=self.rewards)
        numbers = visitors.select_dtypes("number")
        scaled = visitors.assign(**(numbers - numbers.mean()) / (numbers.std() + 1e-9))
        self.numbers = pd.get_dummies(scaled).to_numpy(float)

    @classmethod
    def of_table(cls, name, size, seed):
        visitors, labels = table(name)
        return cls(visitors, np.eye(labels.max() + 1)[labels], size, np.random.default_rng(seed))

    @classmethod
    def linear(cls, size, seed):
        random = np.random.default_rng(seed)
        features = random.uniform(-1, 1, (size + HELD_OUT * 4, 8)).round(4)
        chances = 0.5 + features @ random.uniform(-0.06, 0.06, (8, 5))
        return cls(pd.DataFrame(features).add_prefix("x"), chances, size, random)

    def fit(self, agent=None):
        logged.fit(self.log, action="arm", reward="reward", model="model", agent=agent)
        return Model.read(Path("model"))

    def rl_train(self, agent=None):
        model = in_a_new_folder(self.fit, agent)
        inputs = model.settings.inputs(model.encoder.encode(self.visitors.iloc[self.held]))
        shares = model.policy().probabilities(
            inputs, np.ones((len(inputs), self.num_arms), bool), 0
        )
        return np.vecdot(shares, self.chances[self.held][:, list(map(int, model.arms))]).mean()

    def boosted_trees(self):
        scores = np.zeros((len(self.held), self.num_arms))
        for arm in np.unique(self.arms[self.rewards > 0]):
            own, trees = self.arms == arm, HistGradientBoostingClassifier(random_state=0)
            trees.fit(self.numbers[self.seen[own]], self.rewards[own])
            scores[:, arm] = trees.predict_proba(self.numbers[self.held])[:, 1]
        return self.chances[self.held, scores.argmax(axis=1)].mean()

    def vowpal_wabbit(self):
        def lines(row):
            features = (f"{i}:{x:.5g}" for i, x in enumerate(self.numbers[row].tolist()) if x)
            return [f"shared |s {' '.join(features)}", *(f"|a a{a}" for a in range(self.num_arms))]

        with Workspace("--cb_explore_adf -q sa --quiet") as learner:
            for row, arm, reward in zip(self.seen, self.arms, self.rewards, strict=True):
                example = lines(row)
                example[1 + arm] = f"0:{-reward}:{1 / self.num_arms} {example[1 + arm]}"
                learner.learn(example)
            picks = [np.argmax(learner.predict(lines(row))) for row in self.held]
        return self.chances[self.held, picks].mean()


def markdown(corner, rows):
    columns = list(next(iter(rows.values())))
    lines = [[corner, *columns], ["---", *["---:"] * len(columns)]]
    lines += [[name, *row.values()] for name, row in rows.items()]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def means(runs):
    return {name: f"{np.mean([run[name] for run in runs]):.1%}" for name in runs[0]}


def own_values(task):
    return {"`fit`": task.rl_train(), "`--agent=LinUCB`": task.rl_train("LinUCB")}


def tables():
    def values(task):
        peers = {"Boosted trees": task.boosted_trees(), "Vowpal Wabbit": task.vowpal_wabbit()}
        return own_values(task) | peers

    rows = {
        f"{name}, {size:,}": means([values(Task.of_table(name, size, seed)) for seed in SEEDS])
        for name, size in ROWS.items()
    }
    return markdown("Table, logged rows", rows)


def linear():
    tasks = {f"A linear truth, {n:,}": [Task.linear(n, s) for s in SEEDS] for n in (500, 10_000)}
    tasks |= {f"{name}, 500": [Task.of_table(name, 500, s) for s in SEEDS] for name in ROWS}
    rows = {
        name: means(
            [own_values(task) | {"`--agent=Trees`": task.rl_train("Trees")} for task in each]
        )
        for name, each in tasks.items()
    }
    return markdown("Table, logged rows", rows)


def shop():
    def rates(seed):
        shop = catalogue.Shop(seed, bilinear=False)
        agents = {"`fit`": None, "`--agent=Trees`": "Trees", "`--agent=LinUCB`": "LinUCB"}
        found = {n: in_a_new_folder(catalogue.rl_train, shop, seed, a) for n, a in agents.items()}
        found["Vowpal Wabbit, SquareCB"] = catalogue.vowpal_wabbit(shop, seed, "--squarecb")
        return found | {"Oracle": shop.rate(lambda chances: chances.argmax(axis=1))}

    return markdown("", {"Click rate": means(list(map(rates, SEEDS)))})


def latency():
    def measure(name):
        task, times = Task.of_table(name, ROWS[name], SEEDS[0]), []
        model, server = task.fit(), Server("model")
        for row in task.visitors.iloc[task.held].to_dict("records") * 3:
            start = time.process_time()
            server.decide(row)
            times.append(time.process_time() - start)
        return {
            "Arms": str(task.num_arms),
            "Trees": f"{len(model.forest):,}",
            "`decide`": f"{1e6 * np.median(times):.0f} µs",
            "`model.npz`": f"{Path('model/model.npz').stat().st_size / 1e6:.1f} MB",
        }

    return markdown("Table", {n: in_a_new_folder(measure, n) for n in ("Shuttle", "Digits")})


def scale():
    def measure(size):
        random = np.random.default_rng(0)
        x, arms = random.normal(size=(size, 10)).round(3), random.integers(10, size=size)
        rewards = random.binomial(1, 0.2 + 0.4 * (np.abs(x[np.arange(size), arms]) < 0.5))
        pd.DataFrame(x).add_prefix("x").assign(arm=arms, reward=rewards).to_parquet("log.parquet")
        # A child's peak starts from its parent's, so a small process stands between.
        watch = "import os, sys; _, _, u = os.wait4(os.spawnv(1, sys.argv[1], sys.argv[1:]), 0); "
        watch += "print(u.ru_utime + u.ru_stime, u.ru_maxrss)"
        flags = (
            "-m rl_train.logged fit --log=log.parquet --action=arm --reward=reward --model=model"
        )
        command = [sys.executable, "-c", watch, sys.executable, *flags.split()]
        seconds, peak = map(float, subprocess.check_output(command).split()[-2:])
        trees = len(Model.read(Path("model")).forest)
        return {"Trees": str(trees), "CPU time": f"{seconds:.1f} s", "Peak": f"{peak / 1e3:.0f} MB"}

    return markdown(
        "Rows", {f"{n:,}": in_a_new_folder(measure, n) for n in (20_000, 200_000, 2_000_000)}
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (tables, linear, shop, latency, scale)}
    for name in sys.argv[1:] or parts:
        with threadpool_limits(1):
            print(text := parts[name](), flush=True)
        write_results(RESULTS / "trees.md", text, part=name)

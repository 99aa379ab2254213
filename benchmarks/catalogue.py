"""Clicks in a shop whose items come and go, beside Vowpal Wabbit's.

    pip install vowpalwabbit && python benchmarks/catalogue.py [--seeds 100 101]

40 items are on offer, and each day the 10 oldest make way for new ones. Every policy gets the same
visitors, learns the first day from a uniform log, and learns again each night. The figures are the
click rates of the other 11 days. rl_train runs through `fit`, `Server` and `update`, with the
linear model. The table goes into results/catalogue.md.
"""

import argparse
import csv

import numpy as np
from page import RESULTS, in_a_new_folder, write_results
from vowpalwabbit import Workspace

from rl_train import logged
from rl_train.serving import DecisionLog, Server

DAYS, VISITORS, ON_OFFER, NEW, FEATURES = 12, 1500, 40, 10, 4
PEERS = {"Vowpal Wabbit, ε-greedy": "--epsilon 0.05", "Vowpal Wabbit, SquareCB": "--squarecb"}


class Shop:
    """A click's log-odds are -3.5, plus a bilinear term, plus an effect of the item's own.

    If the truth is not `bilinear`, each side's features first pass through a random network.
    """

    def __init__(self, seed, bilinear):
        self._random = random = np.random.default_rng(seed)
        self.items = random.normal(size=(ON_OFFER + NEW * (DAYS - 1), FEATURES)).round(4)
        self.visitors = random.normal(size=(DAYS, VISITORS, FEATURES)).round(4)
        weights = random.normal(0, 0.25, (FEATURES, FEATURES))
        own = random.normal(0, 0.5, len(self.items))
        self._luck = random.random((DAYS, VISITORS, 1))
        self.first_arms = random.integers(ON_OFFER, size=VISITORS)
        tastes, traits = (x if bilinear else self._network(x) for x in (self.visitors, self.items))
        self._chances = 1 / (1 + np.exp(3.5 - tastes @ weights @ traits.T - own))
        self.clicks = (self._luck < self._chances).astype(int)
        """[day, visitor, item]"""

    def _network(self, inputs):
        normal = self._random.normal
        hidden = np.tanh(inputs @ normal(0, 0.8, (FEATURES, 16)) + normal(0, 0.5, 16))
        outputs = hidden.reshape(-1, 16) @ normal(size=(16, FEATURES))
        return ((outputs - outputs.mean(axis=0)) / outputs.std(axis=0)).reshape(inputs.shape)

    def offer(self, day):
        return range(NEW * day, NEW * day + ON_OFFER)

    def rate(self, choose):
        """Of a policy that knows the chances of a click [visitor, item on offer]."""
        days = range(1, DAYS)
        arms = [NEW * day + choose(self._chances[day][:, self.offer(day)]) for day in days]
        return self.clicks[np.array(days)[:, None], np.arange(VISITORS), arms].mean()


def named(prefix, values):
    return {f"{prefix}{n}": value for n, value in enumerate(values.tolist())}


def write(path, rows):
    with open(path, "w", newline="") as file:  # noqa: PTH123
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return path


def table(shop, day):
    return write("items.csv", [{"item": n, **named("z", shop.items[n])} for n in shop.offer(day)])


def rl_train(shop, seed, agent=None):
    rows = [
        {"item": arm, "click": shop.clicks[0, n, arm], **named("x", shop.visitors[0, n])}
        for n, arm in enumerate(shop.first_arms)
    ]
    flags = {"model": "model", "action": "item", "reward": "click", "agent": agent}
    logged.fit(write("log.csv", rows), arms=table(shop, 0), **flags)
    flags, served, total = {"model": "model", "action": "arm", "reward": "reward"}, None, 0
    day = 0
    log = DecisionLog("decisions.sqlite", window=1, clock=lambda: day)
    server = Server("model", log=log, seed=seed)
    for day in range(1, DAYS):
        if day > 1:
            log.export(served := "served.jsonl", since=day - 1)
        logged.update(served, arms=table(shop, day), retire_arm=shop.offer(day - 1)[:NEW], **flags)
        server.reload()
        for visitor, clicks in zip(shop.visitors[day], shop.clicks[day], strict=True):
            choice = server.decide(named("x", visitor))
            if clicks[int(choice.arm)]:
                total += log.reward(choice.decision_id, 1)
    log.close()
    return total / ((DAYS - 1) * VISITORS)


def as_text(prefix, values):
    return " ".join(f"{name}:{value}" for name, value in named(prefix, values).items())


def workspace(exploration):
    return Workspace(f"--cb_explore_adf -q ui {exploration} --quiet")


def item_lines(items, arms):
    return [f"|i {as_text('z', items[arm])} |o item{arm}" for arm in arms]


def vowpal_wabbit(shop, seed, exploration):
    learner, random, total = workspace(exploration), np.random.default_rng([seed, 1]), 0
    for day in range(DAYS):
        items, examples = item_lines(shop.items, shop.offer(day)), []
        for n, visitor in enumerate(shop.visitors[day]):
            lines = [f"shared |u {as_text('x', visitor)}", *items]
            arm, chance = shop.first_arms[n], 1 / ON_OFFER
            if day:
                chances = np.array(learner.predict(lines))
                arm = random.choice(ON_OFFER, p=chances / chances.sum())
                chance = chances[arm]
            click = shop.clicks[day, n, NEW * day + arm]
            total += click * bool(day)
            lines[1 + arm] = f"0:{-click}:{chance} {lines[1 + arm]}"
            examples.append(lines)
        for lines in examples if day < DAYS - 1 else ():
            learner.learn(lines)
    return total / ((DAYS - 1) * VISITORS)


def rates(shop, seed):
    random = np.random.default_rng([seed, 2])
    return {
        "Uniform": shop.rate(lambda _: random.integers(ON_OFFER, size=VISITORS)),
        **{name: vowpal_wabbit(shop, seed, flags) for name, flags in PEERS.items()},
        "rl_train": in_a_new_folder(rl_train, shop, seed, "LinUCB"),
        "rl_train, LinTS": in_a_new_folder(rl_train, shop, seed, "LinTS"),
        "Oracle": shop.rate(lambda chances: chances.argmax(axis=1)),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(100, 105))
    seeds = parser.parse_args().seeds
    columns = []
    for bilinear in (True, False):
        found = [rates(Shop(seed, bilinear), seed) for seed in seeds]
        each = {name: 100 * np.array([run[name] for run in found]) for name in found[0]}
        column = {n: f"{x.mean():.1f}% ({x.min():.1f} to {x.max():.1f})" for n, x in each.items()}
        ours, best = each["rl_train"].mean(), max(each[name].mean() for name in PEERS)
        column["rl_train ÷ the better of Vowpal Wabbit's"] = f"{ours / best:.2f}"
        column["rl_train ÷ the oracle"] = f"{ours / each['Oracle'].mean():.2f}"
        columns.append(column)
    lines = ["| Click rate: mean (range) | Bilinear | Not bilinear |", "|---|---:|---:|"]
    lines += [f"| {name} | {columns[0][name]} | {columns[1][name]} |" for name in columns[0]]
    print(text := "\n".join(lines))
    write_results(RESULTS / "catalogue.md", text)


if __name__ == "__main__":
    main()

"""Logs in which only a text or an id tells the arms apart, beside Vowpal Wabbit.

    apt install fortunes && pip install vowpalwabbit && python benchmarks/wide_columns.py

Each log is uniform. A value is the expected reward on a quarter of the rows, which is held out.
FORTUNES names the folder of the fortunes, if that is not Debian's.
"""

import os
import re
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from page import RESULTS, in_a_new_folder, write_results
from vowpalwabbit import Workspace

from rl_train import logged
from rl_train.serving import Server

SEEDS = range(5)
TOPICS = ("people", "definitions", "computers", "songs-poems", "politics", "work", "science")
PEERS = ("", "--cb_type dr")
ROLES = {"action": "arm", "reward": "reward"}


def fortunes(random):
    """The arms are the files, and the right one pays 1."""
    folder = Path(os.environ.get("FORTUNES", "/usr/share/games/fortunes"))
    files = [(folder / topic).read_text(errors="ignore").split("\n%\n") for topic in TOPICS]
    texts = np.array([text for file in files for text in file], object)
    means = np.eye(len(files)).repeat(list(map(len, files)), axis=0)
    order = random.permutation(len(texts))
    return texts[order], means[order]


def zipf(random, telling, low, high, count=10_000, num_words=20_000):
    """Texts of 20 words. A share `telling` of the words is 8 times as common in one of 5 topics."""
    topics, words = random.integers(5, size=count), np.zeros((count, 20), int)
    owners = np.where(random.random(num_words) < telling, random.integers(5, size=num_words), -1)
    for topic in range(5):
        chances = np.where(owners == topic, 8, 1) / np.arange(1, num_words + 1)
        shape = np.count_nonzero(topics == topic), 20
        words[topics == topic] = random.choice(num_words, shape, p=chances / chances.sum())
    names = np.array(["".join(w) for w in random.choice(list("abcdefghijklmnop"), (num_words, 7))])
    return [" ".join(row) for row in names[words]], low + (high - low) * np.eye(5)[topics]


def ids(random, count=400_000, num_ids=100_000):
    """Half of the rows are spread evenly over the ids, and half by Zipf's law."""
    chances = 1 / np.arange(1, num_ids + 1)
    drawn = random.choice(num_ids, count, p=chances / chances.sum() / 2 + 0.5 / num_ids)
    drawn[random.choice(count * 3 // 4, num_ids, replace=False)] = np.arange(num_ids)
    return [f"u{n}" for n in drawn], 0.1 + 0.3 * np.eye(5)[random.integers(5, size=num_ids)[drawn]]


LOGS = {
    "Fortunes of 7 files": fortunes,
    "20,000 words, all telling": partial(zipf, telling=1, low=0, high=1),
    "20,000 words, a tenth telling, noisy clicks": partial(zipf, telling=0.1, low=0.1, high=0.5),
}


def split(make, seed):
    values, means = make(random := np.random.default_rng(seed))
    count, num_arms = len(values) * 3 // 4, means.shape[1]
    arms = random.integers(num_arms, size=count)
    rewards = 1 * (random.random(count) < means[np.arange(count), arms])
    log = {"arm": arms, "reward": rewards, "propensity": 1 / num_arms, "x": values[:count]}
    return pd.DataFrame(log), values[count:][:10_000], means[count:][:10_000]


def served(values, means):
    """The value of the likeliest arm, and of the chances with all their exploration."""
    server = Server("model")
    chances = np.array([list(server.probabilities({"x": value}).values()) for value in values])
    return greedy(chances, means), np.vecdot(chances, means).mean()


def greedy(chances, means):
    return means[np.arange(len(means)), np.argmax(chances, axis=1)].mean()


def vowpal_wabbit(log, values, means, flags):
    arms = [f"|a a{arm}" for arm in range(means.shape[1])]

    def lines(text):
        return ["shared |s " + " ".join(re.findall(r"\w+", text.lower())), *arms]

    with Workspace(f"--cb_explore_adf -q sa -b 22 --quiet {flags}") as learner:
        for arm, reward, chance, text in log.itertuples(index=False):
            own = lines(text)
            own[1 + arm] = f"0:{-reward}:{chance} {own[1 + arm]}"
            learner.learn(own)
        return greedy([learner.predict(lines(text)) for text in values], means)


def on_text(make, seed):
    log, values, means = split(make, seed)
    logged.fit(log, **ROLES, text="x", model="model")
    peer = max(vowpal_wabbit(log, values, means, flags) for flags in PEERS)
    return *served(values, means), peer, means.mean(axis=0).max()


def on_ids(seed):
    log, values, means = split(ids, seed)
    log.to_csv("log.csv", index=False)
    flags = ["--log=log.csv", "--action=arm", "--reward=reward", "--model=model"]
    # A child's ru_maxrss would start from this process's memory.
    script = (
        "import sys, time; from rl_train.logged import main; main(sys.argv[1:]); "
        "print(time.process_time(), open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    said = subprocess.check_output([sys.executable, "-c", script, "fit", *flags], text=True)
    seconds, kilobytes = map(float, said.split()[-2:])
    server, start = Server("model"), time.process_time()
    for value in values[:2_000]:
        server.decide({"x": value})
    decision, size = (time.process_time() - start) / 2_000, Path("model/model.npz").stat().st_size
    figures = seconds, kilobytes / 1e3, size / 1e6, decision * 1e6
    return *served(values, means), means.mean(axis=0).max(), *figures


def main():
    lines = [
        "| Log | `fit --text` | As served | Vowpal Wabbit | Best single arm | Seeds ahead |",
        "|---" + "|---:" * 5 + "|",
    ]
    for name, make in LOGS.items():
        found = np.array([in_a_new_folder(on_text, make, seed) for seed in SEEDS])
        cells = " | ".join(f"{each:.3f}" for each in found.mean(axis=0))
        lines.append(f"| {name} | {cells} | {sum(found[:, 0] >= found[:, 2])} of {len(SEEDS)} |")
    own, exploring, single, *costs = np.mean([in_a_new_folder(on_ids, s) for s in SEEDS], axis=0)
    lines.append(
        f"\nOn 300,000 rows with 100,000 ids, the value is {own:.3f} ({exploring:.3f} as served), "
        f"where the best single arm has {single:.3f}. `fit` takes {costs[0]:.1f} s of CPU and "
        f"{costs[1]:.0f} MB, the model's file {costs[2]:.1f} MB, and a decision {costs[3]:.0f} µs."
    )
    write_results(RESULTS / "wide_columns.md", "\n".join(lines))


if __name__ == "__main__":
    main()

"""What the default model earns on its first day, from logs in which some arms are rare.

    python benchmarks/rare_arms.py [--logs=100]

A log has 5,000 to 60,000 rows, 2 to 5 main arms, and 1 to 6 poorer ones with 1 to 100 rows each.
The logger plays the main arms alike, or in three logs of ten mostly the best. In some logs the main
arms are equal, so nothing can be gained. In four of ten a click brings a log-normal revenue.

Then an arm is added to a model of 20,000 rows whose best arm has 15% clicks, and the model is
updated after each 2,000 decisions. The tables go into results/exploration.md.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from page import RESULTS, in_a_new_folder, write_results

from rl_train import logged
from rl_train.serving import Server

COLUMNS = {"action": "arm", "reward": "reward", "model": "model"}


def frame(visitors, **columns):
    return pd.DataFrame(visitors).add_prefix("x").assign(**columns)


def chances(visitors):
    server = Server("model")
    found = [server.probabilities(row) for row in frame(visitors).to_dict("records")]
    return np.array([[each[arm] for arm in sorted(each, key=int)] for each in found])


def first_day(seed):
    """The model's expected reward, as a share of the logger's."""
    random = np.random.default_rng(seed)
    main, rare, width = random.integers([2, 1, 1], [6, 7, 8])
    size, base = int(10 ** random.uniform(3.7, 4.8)), 10 ** random.uniform(-1.5, -0.5)
    lifts = np.append(random.uniform(random.choice([1, 0.8, 0.5]), 1, main), random.random(rare))
    slopes = random.normal(0, random.choice([0, 0.2, 0.5]), (width, main + rare))
    slopes = (slopes + random.normal(0, 0.5, (width, 1))) / np.sqrt(width)
    favour = np.where((lifts == lifts[:main].max())[:main] & (random.random() < 0.3), 3 * main, 1)
    arms = random.choice(main, size, p=favour / favour.sum())
    strays = np.repeat(np.arange(main, main + rare), (10 ** random.uniform(0, 2, rare)).astype(int))
    arms[random.choice(size, len(strays), replace=False)] = strays
    visitors = random.normal(size=(size, width))
    rates = (base * lifts * np.exp(visitors @ slopes)).clip(max=1)
    rewards = random.binomial(1, rates[np.arange(size), arms]) * 1.0
    rewards *= random.lognormal(0, 1, size) if random.random() < 0.4 else 1
    shares = np.bincount(arms) / size
    logged.fit(frame(visitors, arm=arms, reward=rewards, propensity=shares[arms]), **COLUMNS)
    return (chances(visitors[:1000]) * rates[:1000]).sum() / (rates[:1000] @ shares).sum()


def days_to_lead(seed, rate):
    """On which day the new arm first gets most of the traffic."""
    random, rates = np.random.default_rng(seed), np.array([0.15, 0.12, 0.1, rate])

    def log(visitors, chances):
        arms = (chances.cumsum(axis=1)[:, :-1] < random.random((len(visitors), 1))).sum(axis=1)
        own = {
            "reward": random.binomial(1, rates[arms]),
            "propensity": chances[range(len(arms)), arms],
        }
        return frame(visitors, arm=arms, **own)

    logged.fit(log(random.normal(size=(20_000, 3)), np.full((20_000, 3), 1 / 3)), **COLUMNS)
    logged.update(add_arm=3, model="model")
    for day in range(1, 31):
        today = chances(visitors := random.normal(size=(2000, 3)))
        if today[:, 3].mean() > 0.5:
            return day
        logged.update(log(visitors, today), **COLUMNS)
    return np.inf


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=int, default=100)
    parser.add_argument("--first_seed", type=int, default=7000)
    flags = parser.parse_args()
    warnings.simplefilter("ignore")
    seeds = range(flags.first_seed, flags.first_seed + flags.logs)
    found = np.array([in_a_new_folder(first_day, seed) for seed in seeds])
    lines = [
        f"| First day ÷ the logger, over {flags.logs} logs | Lowest | Median | Under 0.95 |",
        "|---|---:|---:|---:|",
        f"| LinUCB | {found.min():.3f} | {np.median(found):.3f} | {np.sum(found < 0.95)} |",
        "",
        "| The new arm's clicks | The day on which it leads: median (range) of 10 |",
        "|---|---:|",
    ]
    for rate in (0.3, 0.2):
        days = [in_a_new_folder(days_to_lead, seed, rate) for seed in seeds[:10]]
        lines.append(f"| {rate:.0%} | {np.median(days):g} ({min(days)} to {max(days)}) |")
    print(text := "\n".join(lines))
    write_results(RESULTS / "exploration.md", text)


if __name__ == "__main__":
    main()

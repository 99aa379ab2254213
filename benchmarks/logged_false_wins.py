"""How often `logged evaluate` calls a policy better that is not, on logs as services write them.

    python benchmarks/logged_false_wins.py [--logs=200] [--only "σ 2" Vanishes]

Each log has two offers, a uniform logger and a column with the rule "always A". The rule and LinUCB
are each judged alone, which is the hardest test. Every kind of log comes twice: once where A is no
better today, and once where it is. The table goes into results/calibration.md.
"""

import argparse
import contextlib
import io
import warnings
from functools import partial

import numpy as np
import pandas as pd
from page import RESULTS, write_results

from rl_train import logged

ROWS = 6_000


def revenue(random, is_a, gain, spread):
    """5% buy. A's orders are alike in size, and B's are log-normal with the same mean."""
    spreads = np.where(is_a, 0.5, spread)
    buys = random.random(ROWS) < 0.05 * (1 + 2 * gain * is_a)
    return {"reward": 100 * buys * random.lognormal(-(spreads**2) / 2, spreads)}


def repeats(random, is_a, gain, users, column):
    """Each user has a liking for each offer. Some come far more often than others."""
    activity = random.lognormal(0, 0.8, users)
    user = random.choice(users, ROWS, p=activity / activity.sum())
    liking = random.uniform(0.05, 0.55, (users, 2))[user, 1 * is_a] + 0.15 * gain * is_a
    return {column: [f"u{n}" for n in user], "reward": random.binomial(1, liking)}


def drifts(random, is_a, gain, lead):
    """A's `lead` in clicks is a function of time, from 0 to 1. With `gain`, time runs back."""
    time = np.linspace(0, 1, ROWS)
    rates = 0.15 + lead(1 - time if gain else time) * (is_a - 0.5)
    days = pd.Timestamp("2026-01-01") + pd.to_timedelta((59.9 * time).astype(int), "D")
    return {"day": days, "reward": random.binomial(1, rates)}


KINDS = {
    "Heavy tails, σ 1.5": partial(revenue, spread=1.5),
    "Heavy tails, σ 2": partial(revenue, spread=2.0),
    "40 users, in `user_id`": partial(repeats, users=40, column="user_id"),
    "300 users, in an ignored `ref`": partial(repeats, users=300, column="ref"),
    "The lead flips after 70%": partial(drifts, lead=lambda t: np.where(t < 0.7, 0.08, -0.08)),
    "The lead flips after 85%": partial(drifts, lead=lambda t: np.where(t < 0.85, 0.08, -0.08)),
    "The lead slides into a loss": partial(drifts, lead=lambda t: 0.12 - 0.16 * t),
    "The lead vanishes after 50%": partial(drifts, lead=lambda t: np.where(t < 0.5, 0.1, 0)),
}


def is_better(kind, seed, gain):
    """Whether the rule is called better, and whether LinUCB is called better with its choice A."""
    random = np.random.default_rng([seed, list(KINDS).index(kind)])
    is_a = random.random(ROWS) < 0.5
    log = pd.DataFrame(KINDS[kind](random, is_a, gain))
    log = log.assign(offer=np.where(is_a, "A", "B"), age=random.integers(18, 70, ROWS))
    log = log.assign(propensity=0.5, rule="A")
    ids = [name for name in ("user_id", "ref") if name in log]
    for keywords in ({"policy": "rule", "agents": ""}, {"agents": "LinUCB", "replay_steps": 0}):
        ignored = ids + ["rule"] * ("policy" not in keywords)
        with contextlib.redirect_stdout(io.StringIO()):
            rows = logged.evaluate(log, action="offer", reward="reward", ignore=ignored, **keywords)
        yield rows[-1]["verdict"] == "better"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=int, default=200)
    parser.add_argument("--first_seed", type=int, default=5000)
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the kinds' names")
    flags = parser.parse_args()
    warnings.simplefilter("ignore")
    lines = [
        f"| Called better | A is no better, {flags.logs} logs: the rule | LinUCB "
        f"| A is better, {flags.logs // 5} logs: the rule | LinUCB |",
        "|---|---:|---:|---:|---:|",
    ]
    seeds = range(flags.first_seed, flags.first_seed + flags.logs)
    for kind in KINDS:
        if any(part.lower() in kind.lower() for part in flags.only):
            false = np.mean([[*is_better(kind, seed, 0)] for seed in seeds], axis=0)
            true = np.mean([[*is_better(kind, seed, 1)] for seed in seeds[::5]], axis=0)
            lines.append(f"| {kind} | {' | '.join(f'{x:.1%}' for x in (*false, *true))} |")
            print(lines[-1], flush=True)
    if flags.only == [""]:
        write_results(RESULTS / "calibration.md", "\n".join(lines), "false wins")


if __name__ == "__main__":
    main()

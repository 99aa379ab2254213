"""How often the 95% intervals of a user's own policy cover its true value.

    python benchmarks/logged_coverage.py [--logs=200]

Each log goes through `rl_train.logged.evaluate` as a data frame. It has 5,000 rows and 6 arms, with
click rates of about 15% that are not linear in the features. The logger and the two policies all
depend on the features. Where users repeat, 300 users make the rows, some far more than others, and
each has a liking for each arm that no feature shows. The table goes into results/calibration.md.
"""

import argparse
import contextlib
import io
from collections import defaultdict

import numpy as np
import pandas as pd
from page import RESULTS, write_results
from scipy.special import expit, softmax

from rl_train import logged

ARMS, ROWS, USERS, SHOWN = 6, 5_000, 300, 3
TRAITS = np.random.default_rng(0).normal(size=(ARMS, 2))
ITEMS = pd.DataFrame({"arm": range(ARMS), "z0": TRAITS[:, 0], "z1": TRAITS[:, 1]})
CASES = {
    "Independent rows": ({}, {}),
    "With `--arms`": ({}, {"arms": ITEMS}),
    "Rankings of 3, with `--position`": ({"ranked": True}, {"position": "place"}),
    "Users repeat, with `--cluster`": ({"users": USERS}, {"cluster": "user"}),
    "The same logs, with `--cluster=''`": ({"users": USERS}, {"cluster": ""}),
}
COLUMNS = [("rule", "ips"), ("rule", "snips"), ("rule", "dr"), ("soft", "ips"), ("soft", "snips")]


def simulate(random, count=ROWS, users=None, ranked=False):
    """A log, and what each policy would earn in each row.

    A ranking shows a policy's first choice and the arms after it, round the circle of arms.
    """
    user, place = np.arange(count), np.zeros(count, int)
    if users:
        activity = random.lognormal(0, 0.8, users)
        user = random.choice(users, count, p=activity / activity.sum())
    if ranked:
        user, place = np.divmod(user, SHOWN)
    x = random.normal(size=(user.max() + 1, 2))[user]
    liking = random.normal(size=(user.max() + 1, ARMS))[user]
    fit = x @ TRAITS.T
    rates = expit(-2.4 + np.tanh(fit) + 0.5 * np.sin(3 * x[:, :1]) + liking - 0.4 * place[:, None])
    logger = 0.7 * softmax(x[:, ::-1] @ TRAITS.T, axis=1) + 0.3 / ARMS
    luck = random.random((count, 1))[user if ranked else slice(None)]
    first = (logger.cumsum(axis=1)[:, :-1] < luck).sum(axis=1)
    rows, soft = np.arange(count), softmax(fit, axis=1)
    arm, rule = (first + place) % ARMS, (fit.argmax(axis=1) + place) % ARMS
    log = {"arm": arm, "click": random.binomial(1, rates[rows, arm]), "p": logger[rows, first]}
    log |= {"rule": rule, "soft": soft[rows, first], "user": user, "place": place}
    shifted = np.take_along_axis(rates, (np.arange(ARMS) + place[:, None]) % ARMS, axis=1)
    earned = {"rule": rates[rows, rule], "soft": (soft * shifted).sum(axis=1)}
    return pd.DataFrame(log | {"x0": x[:, 0], "x1": x[:, 1]}), earned


def coverage(shape, keywords, seeds):
    _, earned = simulate(np.random.default_rng(1), 1_500_000, ranked="ranked" in shape)
    truth, covers = {name: each.mean() for name, each in earned.items()}, defaultdict(list)
    columns = {"action": "arm", "reward": "click", "propensity": "p"}
    columns["ignore"] = ["user"] * (not keywords.get("cluster")) + ["place"] * (
        "ranked" not in shape
    )
    policies = {"policy": "rule", "policy_probability": "soft", "agents": ""}
    for seed in seeds:
        log, _ = simulate(np.random.default_rng(seed), **shape)
        with contextlib.redirect_stdout(io.StringIO()):
            results = logged.evaluate(log, **columns, **policies, **keywords)
        for row in results:
            if row["low"] is not None:
                is_inside = row["low"] <= truth[row["policy"]] <= row["high"]
                covers[row["policy"], row["estimator"]].append(is_inside)
    return [f"{np.mean(covers[column]):.1%}" for column in COLUMNS]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=int, default=200)
    parser.add_argument("--first_seed", type=int, default=3000)
    flags = parser.parse_args()
    lines = [
        f"| {flags.logs} logs of each kind | `--policy`: `ips` | `snips` | `dr` "
        "| `--policy_probability`: `ips` | `snips` |",
        "|---|---:|---:|---:|---:|---:|",
    ]
    for name, case in CASES.items():
        shares = coverage(*case, range(flags.first_seed, flags.first_seed + flags.logs))
        lines.append(f"| {name} | {' | '.join(shares)} |")
        print(lines[-1], flush=True)
    write_results(RESULTS / "calibration.md", "\n".join(lines))


if __name__ == "__main__":
    main()

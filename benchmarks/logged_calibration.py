"""How often `logged evaluate` is right, on simulated logs where the truth is known.

    python benchmarks/logged_calibration.py verdicts [--logs=200] [--only bands drift] [--lifts 0]
    python benchmarks/logged_calibration.py intervals [--logs=200]

`verdicts` counts the logs in which a candidate is called better, with equal arms and with a real
difference, for loggers of many shapes.

`intervals` measures coverage on scikit-learn's digits. The logger favours one arm for each image,
right for half of them, and plays uniformly half the time. Rows are drawn from the table, so a
policy's true value is its mean over the table.
"""

import argparse
import warnings
from collections import defaultdict

import numpy as np
from sklearn.datasets import load_digits
from threadpoolctl import threadpool_limits

from rl_train.bandit_model.probabilities import DEFAULT_FLOOR
from rl_train.logged import crossfit, estimators, evaluation, nuisances, verdicts
from rl_train.logged.candidates import candidates
from rl_train.logged.rows import Rows
from rl_train.tables.encoder import Encoder

DIGITS = load_digits()
FEATURES = Encoder.for_numbers(DIGITS.feature_names, DIGITS.data).encode_matrix(DIGITS.data)
PAYS = np.eye(10)[DIGITS.target]
ALL_ARMS = np.ones(PAYS.shape, bool)
AGENTS = candidates(["Uniform", "LinUCB", "LinTS"])
RIVALS = candidates(
    ["LinUCB", "LinTS"],
    swept=[
        f"{agent}.{values}"
        for agent in ("LinUCB", "LinTS")
        for values in ("alpha=[0.01,0.03,0.1,0.3,1]", "prior_weight=[1,1000]")
    ],
)


def half_right(random):
    """A policy for the table. All that this returns have one true value."""
    wrong = random.permutation(len(PAYS)) % 2
    favourite = (DIGITS.target + wrong * random.integers(1, 10, len(PAYS))) % 10
    return 0.5 * np.eye(10)[favourite] + 0.05


LOGGER = half_right(np.random.default_rng(0))


def simulate(count, random):
    images = random.integers(len(PAYS), size=count)
    arms = (LOGGER[images].cumsum(axis=1)[:, :-1] < random.random((count, 1))).sum(axis=1)
    rows = Rows(FEATURES[images], arms, PAYS[images, arms], LOGGER[images, arms], ALL_ARMS[images])
    return images, rows


def true_value(policy):
    blank = np.zeros(len(PAYS))
    return (policy.chances(Rows(FEATURES, blank, blank, blank, ALL_ARMS)) * PAYS).sum(axis=1).mean()


def coverage(rows, random):
    """Whether each interval holds the true value of the five policies that it evaluates."""
    fitted = crossfit.CrossFit(rows, crossfit.split(len(rows), random), DEFAULT_FLOOR)
    folds = set(range(crossfit.NUM_FOLDS))
    for agent in AGENTS:
        truth = np.mean([true_value(fitted.policy(agent, sorted(folds - {k}))) for k in folds])
        for name, estimate in estimators.estimate(fitted.terms(agent)).items():
            if name != "dm":  # It has no interval.
                low, high = estimate.value.interval()
                yield f"{agent.name} {name} covers", low <= truth <= high


def any_fixed_policy_better(images, rows, random):
    """20 policies that are right on other images than the logger, and on as many."""
    predicted = nuisances.predict_rewards(rows, crossfit.split(len(rows), random))
    residuals = rows.rewards - predicted[np.arange(len(rows)), rows.arms]
    events, outcomes = verdicts.event_rate(rows.rewards), set()
    for _ in range(20):
        policy = half_right(random)
        weights = policy[images, rows.arms] / rows.propensities
        direct = (policy[images] * predicted).sum(axis=1)
        found = estimators.estimate(estimators.Terms(weights, rows.rewards, direct, residuals))
        overlap = estimators.Overlap.of(weights)
        outcomes.add(verdicts.decide([found["dr"].difference], overlap, events, 20, False).outcome)
    return verdicts.BETTER in outcomes


def verdicts_on_noise(rows, random):
    """With the rewards shuffled, every policy has the logger's value."""
    rows.rewards = random.permutation(rows.rewards)
    return [result.verdict.outcome for result in evaluation.evaluate(rows, RIVALS).results]


def intervals(flags):
    found = defaultdict(list)
    for seed in range(flags.first_seed, flags.first_seed + flags.logs):
        random = np.random.default_rng(seed)
        images, rows = simulate(flags.rows, random)
        for name, covers in coverage(rows, random):
            found[name].append(covers)
        better = any_fixed_policy_better(images, rows, random)
        found["any of 20 fixed policies is called better"].append(better)
        outcomes = verdicts_on_noise(rows, random)
        found["any of 20 agents fitted to noise is called better"].append("better" in outcomes)
        found["of their verdicts, cannot tell"] += [o == verdicts.CANNOT_TELL for o in outcomes]
    for name, values in found.items():
        print(f"{np.mean(values):6.1%}  {name}")


def favouring(favourites, num_arms=2, share=0.7):
    """The favourite arm in this share of the rows, and a uniform choice in the others."""
    return share * np.eye(num_arms)[favourites.astype(int)] + (1 - share) / num_arms


def loggers(x, group, time):
    """Each logger's chances [rows, arms], and how far the click rate is raised, in steps of 0.2.

    Every logger but the first favours an arm just where people click more on any arm.
    """
    band, crossed = np.abs(x[:, 0]) < 0.5, x[:, 0] * x[:, 1] > 0
    slope, wave = 1 / (1 + np.exp(-x[:, 0] - x[:, 1])), (1 + np.sin(3 * x[:, 0] + x[:, 1])) / 2
    cell = (group % 2 == 0) ^ (x[:, 1] > 0.3)
    slot = np.searchsorted([-1.3, -0.8, -0.5, -0.25, 0, 0.25, 0.5, 0.8, 1.3], x[:, 0])
    return {
        "uniform": (favouring(band, 3, 0), band),
        "linear": (np.column_stack([1 - slope, slope]), slope),
        "bands": (favouring(band), band),
        "interaction": (favouring(crossed), crossed),
        "wave": (np.column_stack([0.9 - 0.8 * wave, 0.1 + 0.8 * wave]), wave),
        "categories": (favouring(cell), cell),
        "ten arms": (favouring(slot, 10, 0.5), slot % 3 == 1),
        "nearly fixed": (favouring(band, share=0.94), band),
        "rare failures": (favouring(band, share=0.94), 3 + band / 2),
        "drift": (np.column_stack([0.9 - 0.8 * time, 0.1 + 0.8 * time]), time),
    }


LEAKS = ("leak, logged", "leak, estimated")
SHAPES = (*loggers(np.zeros((1, 3)), np.zeros(1), np.zeros(1)), *LEAKS)


def shaped_log(shape, count, lift, random, logged=False):
    """With a lift, the best arm depends on a third feature, which no logger looks at."""
    x, group = random.normal(size=(count, 3)), random.integers(4, size=count)
    known = loggers(x, group, np.linspace(0, 1, count))
    chances, raised = known["uniform" if shape in LEAKS else shape]
    arms = (chances.cumsum(axis=1)[:, :-1] < random.random((count, 1))).sum(axis=1)
    rates = 0.1 + 0.2 * raised + lift * (arms % 2 == (x[:, 2] > 0))
    rewards = (random.random(count) < rates).astype(float)
    features = [x, np.eye(4)[group]] if shape == "categories" else [x]
    if shape in LEAKS:  # Time on the page: 0 unless clicked, and longer for some arms.
        stay = rewards * (1 + 3 * arms) * random.lognormal(0, 0.7, count)
        features.append((stay[:, None] - stay.mean()) / stay.std())
    propensities = chances[np.arange(count), arms]
    if not logged and shape != "leak, logged":
        propensities[:] = np.nan
    return Rows(np.hstack(features), arms, rewards, propensities, np.ones(chances.shape, bool))


def count_verdicts(flags):
    warnings.simplefilter("ignore")
    chosen = candidates(flags.agents.split(","), flags.gin_bindings)
    for shape in flags.only or SHAPES:
        for lift in flags.lifts:
            winners, differences = 0, []
            for seed in range(flags.first_seed, flags.first_seed + flags.logs):
                random = np.random.default_rng([seed, SHAPES.index(shape)])
                rows = shaped_log(shape, flags.rows, lift, random, flags.propensities)
                found = evaluation.evaluate(rows, chosen)
                winners += found.winner is not None
                differences.append(found.results[-1].estimates["dr"].difference.value)
            print(
                f"{shape:16} lift {lift:.2f}: a winner in {winners / flags.logs:6.1%}; "
                f"{chosen[-1].name}'s mean difference {np.mean(differences):+.4f}",
                flush=True,
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", nargs="?", choices=["verdicts", "intervals"], default="verdicts")
    parser.add_argument("--logs", type=int, default=200, help="for each logger and lift")
    parser.add_argument("--rows", type=int, default=2000)
    parser.add_argument("--first_seed", type=int, default=2000)
    parser.add_argument("--agents", default="Uniform,LinUCB")
    parser.add_argument("--gin_bindings", nargs="+", default=[])
    parser.add_argument("--only", nargs="+", choices=SHAPES)
    parser.add_argument("--lifts", nargs="+", type=float, default=[0, 0.16])
    parser.add_argument("--propensities", action="store_true", help="log the true ones")
    flags = parser.parse_args()
    threadpool_limits(1)
    (intervals if flags.measure == "intervals" else count_verdicts)(flags)


if __name__ == "__main__":
    main()

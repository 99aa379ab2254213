"""How often `logged evaluate` is right, on logs simulated from scikit-learn's digits.

    python benchmarks/logged_calibration.py [--logs=200] [--rows=2000] [--first_seed=2000]

The logger favours one arm for each image, right for half of them, and plays uniformly half the
time. Rows are drawn from the table, so a policy's true value is its mean over the table.
"""

import argparse
from collections import defaultdict

import numpy as np
from sklearn.datasets import load_digits
from threadpoolctl import threadpool_limits

from rl_train.offline import crossfit, estimators, evaluation, verdicts
from rl_train.offline.candidates import candidates
from rl_train.offline.log import Rows
from rl_train.serving.probabilities import DEFAULT_FLOOR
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
    if policy is None:
        return PAYS.mean()
    chances = policy.probabilities(policy.settings.inputs(FEATURES), ALL_ARMS, DEFAULT_FLOOR)
    return (chances * PAYS).sum(axis=1).mean()


def coverage(rows, random):
    """Whether each interval holds the true value of the five policies that it judges."""
    fitted = crossfit.CrossFit(rows, crossfit.split(len(rows), random), DEFAULT_FLOOR)
    folds = set(range(crossfit.NUM_FOLDS))
    for agent in AGENTS:
        truth = np.mean([true_value(fitted.policy(agent, sorted(folds - {k}))) for k in folds])
        for name, estimate in estimators.estimate(fitted.terms(agent)).items():
            low, high = estimate.value.interval()
            yield f"{agent.name} {name} covers", low <= truth <= high


def any_fixed_policy_better(images, rows, random):
    """20 policies that are right on other images than the logger, and on as many."""
    predicted = crossfit.predict_rewards(rows, crossfit.split(len(rows), random))
    residuals = rows.rewards - predicted[np.arange(len(rows)), rows.arms]
    events, outcomes = verdicts.event_rate(rows.rewards), set()
    for _ in range(20):
        policy = half_right(random)
        weights = policy[images, rows.arms] / rows.propensities
        direct = (policy[images] * predicted).sum(axis=1)
        found = estimators.estimate(estimators.Terms(weights, rows.rewards, direct, residuals))
        overlap = estimators.Overlap.of(weights)
        outcomes.add(verdicts.judge([found["dr"].difference], overlap, events, 20, False).outcome)
    return verdicts.BETTER in outcomes


def verdicts_on_noise(rows, random):
    """With the rewards shuffled, every policy has the logger's value."""
    rows.rewards = random.permutation(rows.rewards)
    return [result.verdict.outcome for result in evaluation.evaluate(rows, RIVALS).results]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=int, default=200)
    parser.add_argument("--rows", type=int, default=2000)
    parser.add_argument("--first_seed", type=int, default=2000)
    flags = parser.parse_args()
    threadpool_limits(1)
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


if __name__ == "__main__":
    main()

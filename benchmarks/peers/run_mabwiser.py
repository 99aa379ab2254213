"""The linucb workload in MABWiser. `n_jobs` stays 1: a batch of 8 is too small to share out."""

import numpy as np
from linear_problem import ALPHA, ARMS, BATCH, batches
from mabwiser.mab import MAB, LearningPolicy
from protocol import Stopwatch, parse_flags


def main():
    flags = parse_flags()
    problem, rows = batches(flags.seed), np.arange(BATCH)
    bandit = MAB(list(range(ARMS)), LearningPolicy.LinUCB(alpha=ALPHA), seed=flags.seed)
    contexts, rewards = next(problem)
    bandit.fit(rows % ARMS, rewards[rows, rows % ARMS], contexts)  # It cannot predict before a fit.

    def iteration():
        contexts, rewards = next(problem)
        arms = np.array(bandit.predict(contexts))
        bandit.partial_fit(arms, rewards[rows, arms], contexts)

    Stopwatch(flags.seconds).repeat(iteration, BATCH)


if __name__ == "__main__":
    main()

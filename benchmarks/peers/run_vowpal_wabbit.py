"""The linucb workload's problem in Vowpal Wabbit, from Python.

It has no LinUCB. This is `--cb_explore`, ε-greedy on a linear model learned by gradient descent,
which is less work a decision.
"""

import random

from linear_problem import ARMS, BATCH, FEATURES, batches
from protocol import Stopwatch, parse_flags
from vowpalwabbit import Workspace

LINE = "| " + " ".join(f"{feature}:%d" for feature in range(FEATURES))


def main():
    flags = parse_flags()
    random.seed(flags.seed)
    problem, arms = batches(flags.seed), range(ARMS)
    learner = Workspace(f"--cb_explore {ARMS} --quiet")

    def iteration():
        contexts, rewards = next(problem)
        labelled = []
        for context, reward in zip(contexts.tolist(), rewards.tolist(), strict=True):
            line = LINE % tuple(context)
            chances = learner.predict(line)
            [arm] = random.choices(arms, chances)
            labelled.append(f"{arm + 1}:{-reward[arm]:.3f}:{chances[arm]:.4f} {line}")
        for line in labelled:
            learner.learn(line)

    Stopwatch(flags.seconds).repeat(iteration, BATCH)


if __name__ == "__main__":
    main()

"""Feeds rows to either kind of sums, for tests of their arithmetic."""

from rl_train.bandit_model.experience import Experience


def append(sums, inputs, arms, rewards, decay=1.0, positions=None):
    (experience := Experience(sums)).append(inputs, arms, rewards, decay, positions=positions)
    vars(sums).update(vars(experience.plain))
    return sums

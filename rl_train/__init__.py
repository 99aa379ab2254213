"""Train and evaluate reinforcement-learning agents and contextual bandits."""

__version__ = "0.1.0"

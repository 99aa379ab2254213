"""Serves a fitted bandit with NumPy alone, and logs its decisions for the next update."""

from rl_train.serving.decision_log import Choice, DecisionLog
from rl_train.serving.server import Server

__all__ = ["Choice", "DecisionLog", "Server"]

"""Serves a fitted bandit with NumPy alone, and logs its decisions for the next update."""

from rl_train.serving.decision_log import DecisionLog
from rl_train.serving.server import Choice, Server

__all__ = ["Choice", "DecisionLog", "Server"]

"""Holds an agent of your own to the contract that the loop relies on."""

from rl_train.testing.contract import check_agent

__all__ = ["check_agent"]

"""The replay that all agents share."""

from rl_train.replay.buffer import Replay, ReplayBuffer
from rl_train.replay.priorities import Priorities

__all__ = ["Priorities", "Replay", "ReplayBuffer"]

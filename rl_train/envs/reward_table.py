"""What each arm pays for each class of a table."""

from typing import Any

import numpy as np
import tensorflow as tf

from rl_train.configuration.checks import checked
from rl_train.errors import UserError, did_you_mean
from rl_train.keys import Keys
from rl_train.runtime import memory
from rl_train.tables.cells import category


class RewardTable:
    """Without `rewards`, each class is an arm that pays 1 for its own rows."""

    def __init__(self, classes: list[str], rewards: dict[Any, Any] | None) -> None:
        self.arms = classes if rewards is None else list(map(str, rewards))
        self._is_identity = rewards is None
        if rewards is None:
            return
        if len(rewards) < 2:
            raise UserError("DatasetBandit.rewards needs at least two arms.")
        cells = [_outcomes_by_class(str(arm), pay, classes) for arm, pay in rewards.items()]
        counts = np.array([list(map(len, arm)) for arm in cells], np.int32).T
        memory.require(8 * counts.size * int(counts.max()), "DatasetBandit.rewards")
        outcomes = np.zeros((*counts.shape, counts.max()))
        for row, arm in np.ndindex(counts.shape):
            outcomes[row, arm, : counts[row, arm]] = cells[arm][row]
        self._counts, self._outcomes, self._means = counts, outcomes, outcomes.sum(axis=2) / counts

    def draw(self, classes: tf.Tensor, keys: Keys) -> tuple[tf.Tensor, tf.Tensor]:
        """Expected and actual rewards [B, arms], for class numbers [B]."""
        if self._is_identity:
            return (tf.one_hot(classes, len(self.arms), dtype=tf.float64),) * 2
        drawn = keys.fold("outcome").integers(tf.gather(self._counts, classes), [len(self.arms)])
        rewards = tf.gather(tf.gather(self._outcomes, classes), drawn, batch_dims=2)
        return tf.gather(self._means, classes), rewards


def _outcomes_by_class(arm: str, pay: Any, classes: list[str]) -> list[tuple[float, ...]]:
    name = f"DatasetBandit.rewards[{arm!r}]"
    if isinstance(pay, dict):
        pay = {category(str(key)): value for key, value in pay.items()}
    else:
        pay = dict.fromkeys(classes, pay)
    if unknown := sorted(pay.keys() - set(classes)):
        hint = did_you_mean(unknown[0], classes)
        raise UserError(f"{name} names the class {unknown[0]!r}, which the table lacks.{hint}")
    if missing := [each for each in classes if pay.get(each) in (None, [], ())]:
        raise UserError(f"{name} has no reward for the class {missing[0]!r}.")
    outcomes = [
        checked(f"{name}[{each!r}]", pay[each], float | tuple[float, ...]) for each in classes
    ]
    return [each if isinstance(each, tuple) else (each,) for each in outcomes]

"""A classification table as a bandit: a row is a context and a class is an arm."""

import hashlib
from collections.abc import Callable
from dataclasses import KW_ONLY
from pathlib import Path
from typing import Any, Literal

import numpy as np
import tensorflow as tf

from rl_train import specs
from rl_train.configuration.checks import checked
from rl_train.configuration.registry import configurable
from rl_train.errors import UserError, did_you_mean
from rl_train.interfaces import Bandit, Draw
from rl_train.keys import Keys
from rl_train.runtime import memory
from rl_train.tables.cells import category
from rl_train.tables.encoder import Encoder

MAX_CLASSES = 1_000
_COINCIDENCE = 1e-3

_Rows = tuple[Encoder, Callable[[Encoder], np.ndarray], np.ndarray]
"""An encoder fitted on the table, a function that applies any encoder to it, and its labels."""


@configurable
class DatasetBandit(Bandit):
    """The row's own class pays 1 and any other 0. Arms are the classes in sorted order.

    The table is the file or folder at `path`, with its classes in the column `label`, or a
    `builtin` one. `features` defaults to all other columns; those in `categorical` are categories
    even if they hold numbers. The seed shuffles the rows, and copies of a row come last. A run that
    is made longer than the table goes through it again, but regret counts each row once.

    `rewards` replaces the arms and their pay, as {arm: {class: reward}} or {arm: reward}. A reward
    is a number, or a list of numbers that are equally likely.
    """

    path: Path | None = None
    label: str | None = None
    _: KW_ONLY
    builtin: Literal["digits"] | None = None
    features: tuple[str, ...] | None = None
    categorical: tuple[str, ...] = ()
    rewards: dict[Any, Any] | None = None

    def __post_init__(self) -> None:
        if (self.path is None) == (self.builtin is None):
            raise UserError("Set one of DatasetBandit.path and DatasetBandit.builtin.")
        self.name = self.path.name if self.path else self.builtin
        self.table_is_matrix = self.builtin is not None
        encoder, self._encode, self._labels = (
            self._read_digits() if self.builtin else self._read_file()
        )
        classes = np.unique(self._labels).tolist()
        if not 2 <= len(classes) <= MAX_CLASSES:
            raise UserError(
                f"{self.name}: column {self.label!r} must hold from 2 to {MAX_CLASSES:,} classes, "
                f"and holds {len(classes):,}."
            )
        self._load(encoder, classes)

    def encode_with(self, encoder: Encoder, arms: list[str]) -> None:
        classes = np.unique(self._labels).tolist()
        self._load(encoder, classes if self.rewards else arms + sorted(set(classes) - set(arms)))
        if (own := self.table_arm_names) != arms:
            raise UserError(f"{self.name} has the arms {own}, and the agent's are {arms}.")

    def _load(self, encoder: Encoder, classes: list[str]) -> None:
        contexts = np.ascontiguousarray(self._encode(encoder))
        numbers = {name: number for number, name in enumerate(classes)}
        class_of_row = np.array([numbers[label] for label in self._labels], np.int64)
        self._table = _RewardTable(classes, self.rewards)
        self.table_encoder, self.table_arm_names = encoder, self._table.arms
        self.observation_spec = tf.TensorSpec([encoder.width], tf.float64)
        self.action_spec = specs.discrete_spec(len(self._table.arms))
        digest = hashlib.sha256(contexts.data)
        digest.update(class_of_row.data)
        self.fingerprint = digest.hexdigest()
        self._is_copy = _copies(contexts, class_of_row, encoder)
        self.rows_before_repeat = int((~self._is_copy).sum())
        # Variables, because XLA would copy a constant into the compiled program.
        self._contexts = tf.Variable(contexts, trainable=False)
        self._class_of_row = tf.Variable(class_of_row, trainable=False)

    def initial_state(self, keys: Keys) -> tf.Tensor:
        draws = keys.uniform(self._class_of_row.shape, dtype=tf.float64)
        return tf.argsort(draws + self._is_copy.astype(np.float64), stable=True)

    def draw(self, state: tf.Tensor, steps: tf.Tensor, keys: Keys) -> tuple[tf.Tensor, Draw]:
        rows = tf.gather(state, steps % state.shape[0])
        means, rewards = self._table.draw(tf.gather(self._class_of_row, rows), keys)
        context = tf.gather(self._contexts, rows)
        return state, Draw(context=context, expected_rewards=means, rewards=rewards)

    def _read_file(self) -> _Rows:
        from rl_train.tables.reader import Table

        assert self.path is not None
        if self.label is None:
            raise UserError("Set DatasetBandit.label to the column that holds each row's class.")
        table = Table(self.path)
        label = table.find(self.label)
        others = [column for column in table.columns if column != label]
        columns = others if self.features is None else [table.find(name) for name in self.features]
        if label in columns:
            raise UserError(f"{label!r} is the label, so it cannot be in DatasetBandit.features.")
        labels = table.labels(label)
        if label not in map(table.find, self.categorical):
            advice = f" If they do differ, add {label!r} to DatasetBandit.categorical."
            table.check_spellings(label, advice)
        # A stored run may have such columns as categories, and gives its encoder only later.
        encoder = table.fit_encoder(columns, self.categorical, lenient=True)
        return encoder, table.encode, labels

    def _read_digits(self) -> _Rows:
        from sklearn.datasets import load_digits

        if self.label or self.features or self.categorical:
            raise UserError("DatasetBandit.label, .features and .categorical go with .path only.")
        digits = load_digits()
        encoder = Encoder.for_numbers(digits.feature_names, digits.data)
        return encoder, lambda chosen: chosen.encode_matrix(digits.data), digits.target.astype(str)


def _copies(contexts: np.ndarray, classes: np.ndarray, encoder: Encoder) -> np.ndarray:
    """Which rows repeat an earlier one, as after oversampling or a join.

    Rows of a few coarse columns are equal by chance, and how often is part of the problem. So equal
    rows are copies only if they agree on the class, and independent columns would hardly give them.
    """
    digests = [hashlib.blake2b(row.tobytes(), digest_size=16).digest() for row in contexts]
    _, first, group = np.unique(digests, return_index=True, return_inverse=True)
    is_repeat = first[group] != np.arange(len(group))
    if not is_repeat.any():
        return is_repeat
    expected = np.full(len(first), float(len(first)))
    ends = np.cumsum([len(column.feature_names) for column in encoder.columns])
    for column in np.split(contexts, ends[:-1], axis=1):
        codes = (column[first] * (1 + np.pi * np.arange(column.shape[1]))).sum(axis=1)
        values = np.unique(codes, return_inverse=True)[1]
        expected *= np.bincount(values)[values] / len(first)
    disagreements = np.bincount(group, classes != classes[first[group]])
    return is_repeat & ((expected < _COINCIDENCE) & (disagreements == 0))[group]


class _RewardTable:
    """What each arm pays for each class. Without `rewards`, a class pays 1 for its own rows."""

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

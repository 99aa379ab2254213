"""Fills in the features of wide columns, from no rewards but those that a model may know.

`fit` and `update` score each row without its own fold. `evaluate` does the same within the rows
that a candidate is fitted on, and scores the others by what those rows taught.
"""

import hashlib
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rl_train.bandit_model.catalogue import Catalogue
from rl_train.bandit_model.model import Model
from rl_train.logged import sparse_ridge
from rl_train.logged.log import Log
from rl_train.logged.rows import Rows
from rl_train.logged.terms import ANY_ARM, Targets, Terms, scored_columns
from rl_train.runtime import memory
from rl_train.tables import wide_fitting
from rl_train.tables.encoder import Encoder
from rl_train.tables.wide import WideColumn

_BATCH_ENTRIES = 2**22
_CACHE_BYTES = 2**28
_MAX_LOGGERS_ARMS = 16
_NO_TARGETS = Targets((), np.zeros(0))


def learn(
    model: Model, log: Log, is_new: np.ndarray, limits: tuple[float, float], if_unknown: str
) -> None:
    """Teaches the model's wide columns the new rows, which the log then reads with their scores."""
    if not (scored_columns(model.encoder) and is_new.any()):
        return
    arms, rewards = log.outcomes(model.indexes, if_unknown)
    targets = Targets(model.arms, np.bincount(arms[is_new], minlength=len(model.arms)))
    if model.catalogue:
        described: Any = model.sums
        targets = Targets.of_features(model.catalogue.encoder, described.arm_inputs[:, :-1])
    model.widen(*targets.widened(model.encoder))
    rewards, table = rewards.clip(*limits), log.table
    for column in scored_columns(model.encoder):
        values = (values for _, values in wide_fitting.batches(table, column, is_new))
        column = known = wide_fitting.with_terms(column, values)
        batches = wide_fitting.batches(table, known, is_new)
        pieces = ((rows, wide_fitting.matrix(table, known, rows, each)) for rows, each in batches)
        with tempfile.TemporaryFile() as file:
            scores = np.memmap(file, np.float32, "w+", shape=(len(arms), len(column.outputs)))
        column = _learnt(column, pieces, targets, arms, rewards, model.settings.decay, scores)
        model.encoder, log.scores[column.name] = model.encoder.replaced([column])[0], scores


def prepared(
    log: Log,
    encoder: Encoder,
    arms: Sequence[str],
    catalogue: Catalogue | None,
    arm_features: np.ndarray | None,
) -> tuple[Encoder, Terms | None]:
    """For an evaluation: the encoder with room for the scores, and all the rows' terms."""
    if not scored_columns(encoder):
        return encoder, None
    if catalogue and arm_features is not None:
        targets = Targets.of_features(catalogue.encoder, arm_features)
    else:
        targets = Targets(arms, log.count_plays({arm: n for n, arm in enumerate(arms)}, ""))
    encoder, _ = targets.widened(encoder)
    return encoder, read_terms(log, encoder, log.table.num_rows, targets)


def read_terms(
    log: Log, encoder: Encoder, count: int, targets: Targets = _NO_TARGETS
) -> Terms | None:
    """Of the first `count` rows, if the encoder has scored columns."""
    table, columns, matrices = log.table, [], []
    wanted = np.arange(table.num_rows) < count
    for blank in scored_columns(encoder):
        values = (values for _, values in wide_fitting.batches(table, blank, wanted))
        columns.append(column := wide_fitting.with_terms(blank, values))
        entries = column.evidence.get("counts", np.full(len(column.keys), count)).sum(dtype=float)
        what = f"Evaluating {count:,} rows of {column.name!r}"
        memory.require(int(24 * entries), what, "Use fewer rows.")
        batches = wide_fitting.batches(table, column, wanted)
        matrices.append(
            wide_fitting.stacked([wide_fitting.matrix(table, column, *b) for b in batches])
        )
    return Terms(columns, matrices, encoder.spans, targets, np.arange(count)) if columns else None


class Scorer:
    """Scores all of an evaluation's rows by the rewards of some. Candidates share the work."""

    def __init__(self, rows: Rows) -> None:
        assert rows.terms is not None
        self._rows, self._terms = rows, rows.terms
        self._known: dict[tuple[bytes, float], list[np.ndarray]] = {}

    def scores(self, training: np.ndarray, decay: float = 1.0) -> list[np.ndarray]:
        """For each column, by the rows' numbers in the log. Those of `training` are held out."""
        key = hashlib.sha256((training := np.sort(training)).tobytes()).digest(), decay
        if (found := self._known.get(key)) is None:
            own = self._rows[training]
            found = [_scores(own, each, decay) for each in range(len(self._terms.columns))]
            if sum(each.nbytes for each in found) * len(self._known) < _CACHE_BYTES:
                self._known[key] = found
        return found


def filled(rows: Rows, scores: list[np.ndarray]) -> Rows:
    terms = rows.terms
    assert terms is not None
    features = rows.features.copy()
    for column, each in zip(terms.columns, scores, strict=True):
        features[:, terms.spans[column.name]] = each[terms.numbers]
    return replace(rows, features=features, terms=None)


def confounding(rows: Rows) -> list[np.ndarray]:
    """Standardised features: what each column says of the reward, and of the logger's arm."""
    if (terms := rows.terms) is None:
        return []
    plays, found = np.bincount(rows.arms), []
    common = np.argsort(-plays, kind="stable")[: min(np.count_nonzero(plays), _MAX_LOGGERS_ARMS)]
    for place, column in enumerate(terms.columns):
        plain = replace(column, outputs=(ANY_ARM,), weights=np.zeros((len(column.keys), 1)))
        matrix, ones = terms.matrices[place][terms.numbers], np.ones((len(rows), 1))
        for target in (rows.rewards, *(1.0 * (rows.arms == arm) for arm in common)):
            scores = sparse_ridge.learn(plain, matrix, ones, target, groups=rows.clusters)[1]
            found += [(scores - scores.mean()) / scores.std()] if scores.any() else []
    return found


def _scores(training: Rows, place: int, decay: float) -> np.ndarray:
    terms = training.terms
    assert terms is not None
    column, matrix, count = terms.columns[place], terms.matrices[place], len(training)
    size = max(int(_BATCH_ENTRIES / 8 / (matrix.nnz / matrix.shape[0] + len(column.outputs))), 1)
    parts = np.split(np.arange(count), range(size, count, size))
    pieces = ((rows, matrix[terms.numbers[rows]]) for rows in parts if count)
    held_out = np.zeros((count, len(column.outputs)), np.float32)
    given = terms.targets, training.arms, training.rewards, decay
    scores = matrix @ _learnt(column, pieces, *given, held_out).weights.astype(np.float32)
    scores[terms.numbers] = held_out
    return scores


def _learnt(
    column: WideColumn,
    pieces: Iterable[tuple[np.ndarray, Any]],
    targets: Targets,
    arms: np.ndarray,
    rewards: np.ndarray,
    decay: float,
    scores: np.ndarray,
) -> WideColumn:
    """`pieces` are row numbers with their terms. Fills in those rows of `scores`."""
    for rows, terms in _joined(pieces, len(column.outputs)):
        codes = targets.codes(column, arms[rows])
        column, scores[rows] = sparse_ridge.learn(column, terms, codes, rewards[rows], decay)
    return column


def _joined(
    pieces: Iterable[tuple[np.ndarray, Any]], width: int
) -> Iterator[tuple[np.ndarray, Any]]:
    """The more rows are solved together, the better the words of one text share its credit."""
    rows, matrices, size = list[np.ndarray](), list[Any](), 0
    for own, matrix in pieces:
        if size >= _BATCH_ENTRIES:
            yield np.concatenate(rows), wide_fitting.stacked(matrices)
            rows, matrices, size = [], [], 0
        rows.append(own)
        matrices.append(matrix)
        size += matrix.nnz + len(own) * width
    if rows:
        yield np.concatenate(rows), wide_fitting.stacked(matrices)

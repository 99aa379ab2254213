"""Fits a served model to a log, or adds a log to one, a batch of rows at a time."""

import contextlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from rl_train.errors import UserError
from rl_train.linear_model import model as models
from rl_train.linear_model.model import Model
from rl_train.linear_model.ridge import LARGEST_INPUT, Sums
from rl_train.logged import deduplication, leaks
from rl_train.logged.linear import Linear
from rl_train.logged.log import Log
from rl_train.logged.options import Columns
from rl_train.runtime import memory
from rl_train.storage.locks import locked
from rl_train.tables.reader import Paths
from rl_train.tables.source import NoRecords


@dataclass
class Learnt:
    model: Model
    added: int = 0
    skipped: int = 0
    """Rows that had been counted before."""
    unseen: Counter[str] = field(default_factory=Counter)


def fit(path: Paths, columns: Columns, candidate: Linear, folder: Path) -> Learnt:
    models.refuse_existing(folder)
    log = Log(path, columns)
    arms, encoder = log.find_arms(), log.fit_encoder()
    if len(arms) > models.MAX_ARMS:
        raise UserError(f"{log.path} has {len(arms):,} arms, and the limit is {models.MAX_ARMS:,}.")
    width = candidate.width(encoder.width)
    _require_memory(len(arms), width, copies=4)
    leaks.warn(leaks.find(log.read(log.batches(encoder, arms)[0], encoder, arms), encoder))
    log.unseen.clear()
    model = Model(candidate.agent, candidate.settings, arms, encoder, Sums.zeros(len(arms), width))
    with locked(folder):
        models.refuse_existing(folder)
        return _learn(model, folder, log)


def update(
    path: Paths | None,
    columns: Columns,
    folder: Path,
    add_arms: Sequence[str] = (),
    retire_arms: Sequence[str] = (),
) -> Learnt:
    models.existing_file(folder)
    with locked(folder):
        model = Model.read(folder)
        if add_arms:
            _require_memory(len({*model.arms, *add_arms}), model.width, copies=1)
        model.change_arms(add_arms, retire_arms)
        learnt = Learnt(model)
        # A DecisionLog exports an empty file in a quiet period.
        with contextlib.suppress(NoRecords):
            if path is not None:
                log = Log(path, columns)
                log.check_features(model.encoder)
                learnt = _learn(model, folder, log)
        if (add_arms or retire_arms) and not learnt.added:
            model.write(folder)
        return learnt


def _learn(model: Model, folder: Path, log: Log) -> Learnt:
    if model.settings.half_life:
        log.warn_of_order()
    before = int(model.sums.counts.sum())
    with deduplication.opened(folder, model) as seen:
        for name in seen.id_columns():
            log.assume("decision_id", name)
        first = _put_seen_rows_first(log, seen)
        for batch in log.batches(model.encoder, model.arms):
            if batch.stop <= first:
                continue
            batch = slice(max(batch.start, first), batch.stop)
            rows = log.read(batch, model.encoder, model.arms)
            if (too_large := np.argwhere(np.abs(rows.features) > LARGEST_INPUT)).size:
                row, name = (
                    batch.start + too_large[0, 0],
                    model.encoder.feature_names[too_large[0, 1]],
                )
                raise UserError(f"{log.table.place(row, name)}: too large for this model.")
            if ids := log.ids(batch):
                rows = rows[seen.claim(ids)]
            inputs = model.settings.inputs(rows.features)
            model.sums.append(inputs, rows.arms, rows.rewards, model.settings.decay)
        if added := int(model.sums.counts.sum()) - before:
            model.check()
            seen.commit(model)
            model.write(folder)
    return Learnt(model, added, log.table.num_rows - added, log.unseen)


def _put_seen_rows_first(log: Log, seen: deduplication.SeenRows) -> int:
    """Returns how many rows are in files, or the starts of files, that were counted before."""
    counts = []
    for part, num_rows in log.table.parts:
        counts.append(seen.claim_file(part, num_rows, log.roles.get("decision_id")))
        if part.has_changed():
            raise UserError(f"{part.path} changed while it was being read. Give a copy of it.")
    log.table.put_first(counts)
    return sum(counts)


def _require_memory(num_arms: int, width: int, copies: int) -> None:
    what = f"A linear model of {width:,} features for {num_arms:,} arms"
    memory.require(copies * 8 * num_arms * width**2, what)

"""Fits a served model to a log, or adds a log to one, a batch of rows at a time."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from rl_train import memory
from rl_train.errors import UserError
from rl_train.offline import ledger
from rl_train.offline.candidates import Candidate
from rl_train.offline.log import Columns, Log
from rl_train.serving import model as models
from rl_train.serving.linear import AGENTS, LARGEST_INPUT, Sums
from rl_train.serving.model import Model


@dataclass
class Learnt:
    model: Model
    added: int = 0
    skipped: int = 0
    """Rows that had been counted before."""
    unseen: Counter[str] = field(default_factory=Counter)


def fit(path: Path, columns: Columns, candidate: Candidate, folder: Path) -> Learnt:
    if candidate.agent not in AGENTS:
        raise UserError(f"{candidate.agent} learns nothing. Fit LinUCB or LinTS.")
    models.refuse_existing(folder)
    stamp = _stamp(path)
    log = Log(path, columns)
    arms, encoder = log.find_arms(), log.fit_encoder()
    width = candidate.width(encoder.width)
    what = f"A linear model of {width:,} features for {len(arms):,} arms"
    memory.require(4 * 8 * len(arms) * width**2, what)
    model = Model(candidate.agent, candidate.settings, arms, encoder, Sums.zeros(len(arms), width))
    with models.locked(folder):
        models.refuse_existing(folder)
        return _learn(model, folder, log, stamp)


def update(
    path: Path | None,
    columns: Columns,
    folder: Path,
    add_arms: Sequence[str] = (),
    retire_arms: Sequence[str] = (),
) -> Learnt:
    models.existing_file(folder)
    with models.locked(folder):
        model = Model.read(folder)
        for arm in add_arms:
            model.add_arm(arm)
        for arm in retire_arms:
            model.retire_arm(arm)
        learnt = Learnt(model)
        stamp = _stamp(path) if path else None
        # That is what a DecisionLog exports in a quiet period.
        is_quiet = path and stamp and path.suffix == ".jsonl" and stamp[0] == 0
        if path and not is_quiet:
            log = Log(path, columns)
            log.check_features(model.encoder)
            learnt = _learn(model, folder, log, stamp)
        if (add_arms or retire_arms) and not learnt.added:
            model.write(folder)
        return learnt


def _learn(model: Model, folder: Path, log: Log, stamp: tuple[int, int] | None) -> Learnt:
    before = int(model.sums.counts.sum())
    with ledger.opened(folder, model.generation) as seen:
        for name in seen.id_columns():
            log.assume("decision_id", name)
        first = seen.rows_seen(log.path)
        if _stamp(log.path) != stamp:
            raise UserError(f"{log.path} changed while it was being read. Give a copy of it.")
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
            model.generation = seen.commit(log.table.num_rows, log.roles.get("decision_id"))
            model.write(folder)
    return Learnt(model, added, log.table.num_rows - added, log.unseen)


def _stamp(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_size, path.stat().st_mtime_ns) if path.is_file() else None

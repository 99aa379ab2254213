"""Fits a served model to a log, or adds a log to one, a batch of rows at a time."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from rl_train.bandit_model import migrations
from rl_train.bandit_model import model as models
from rl_train.bandit_model.catalogue import MAX_INPUTS
from rl_train.bandit_model.experience import Experience, weights_of
from rl_train.bandit_model.forest import TREES, Forest
from rl_train.bandit_model.model import Model
from rl_train.bandit_model.policy import LARGEST_INPUT
from rl_train.bandit_model.ridge import Sums
from rl_train.bandit_model.shared_sums import SharedSums
from rl_train.errors import UserError, warn
from rl_train.logged import arm_table, bending, deduplication, leaks, scores, shown_arms
from rl_train.logged.arm_table import ArmTable
from rl_train.logged.linear import LinearCandidate
from rl_train.logged.log import Log
from rl_train.logged.options import Columns
from rl_train.logged.rows import Rows
from rl_train.runtime import memory
from rl_train.storage.locks import locked
from rl_train.tables.encoder import Encoder
from rl_train.tables.reader import Paths
from rl_train.tables.source import NoRecords

_NOT_IN_MODEL = "is not one of the model's arms.{hint} If it is new, give it "
_SHARED_COPIES, _SEPARATE_COPIES = 9, 7  # of the Gram matrix, while it is solved
_MAX_NEW_FEATURES = 200  # in one update

_Reader = Callable[[np.ndarray], Iterator[Rows]]
"""From a mask of a log's rows to those rows, in batches, as the model is to learn them."""


@dataclass
class Learnt:
    model: Model
    added: int = 0
    skipped: int = 0
    """Rows that had been counted before."""
    unseen: Counter[str] = field(default_factory=Counter)
    listed: Sequence[str] = ()
    """The arms of the table that came with an update."""
    new_arms: int = 0
    trial: bending.Trial | None = None
    """Of new trees, if the model may have any."""


def fit(
    path: Paths, columns: Columns, candidate: LinearCandidate, folder: Path, may_bend: bool = False
) -> Learnt:
    """With `may_bend`, the model becomes Trees once rows clearly show that to predict better."""
    models.refuse_existing(folder)
    given = arm_table.opened(columns)
    log = Log(path, columns, arm_table=given)
    if table := given and ArmTable.for_log(given, log):
        model, if_unknown = shared_model(log, columns, table, candidate, may_bend), table.lacks_it
    else:
        model, if_unknown = separate_model(log, log.find_arms(), candidate, may_bend), ""
    sample = log.read(log.batches(model.encoder)[0], model.encoder, model.indexes, if_unknown)
    sample.terms = scores.read_terms(log, model.encoder, len(sample))
    leaks.warn(leaks.find(sample, model.encoder))
    log.unseen.clear()
    with locked(folder):
        models.refuse_existing(folder)
        return _learn(model, folder, log, if_unknown)


def separate_model(log: Log, arms: list[str], candidate: LinearCandidate, may_bend: bool) -> Model:
    """It has learnt nothing yet, and nor has a `shared_model`."""
    if len(arms) > models.MAX_ARMS:
        raise UserError(
            f"{log.path} has {len(arms):,} arms, and the limit is {models.MAX_ARMS:,} "
            f"without --arms."
        )
    _require_memory(len(arms), len(log.default_features()), _SEPARATE_COPIES)  # At the least.
    width = candidate.width((encoder := log.fit_encoder()).width)
    _require_memory(len(arms), width, _SEPARATE_COPIES)
    experience = Experience(Sums.zeros(len(arms), width))
    forest = _no_trees(candidate, may_bend)
    return Model(candidate.agent, candidate.settings, arms, encoder, experience, forest=forest)


def shared_model(
    log: Log, columns: Columns, table: ArmTable, candidate: LinearCandidate, may_bend: bool
) -> Model:
    encoder, catalogue = table.encoders(log, columns)
    context, arm, count = encoder.width + 1, catalogue.encoder.width + 1, len(table.names)
    size = _SHARED_COPIES * (context * arm) ** 2 + 3 * count * (context + arm)
    memory.require(8 * size, f"A shared model of {context * arm:,} inputs for {count:,} arms")
    sums = SharedSums.zeros(table.table.encode(catalogue.encoder), context)
    given = candidate.agent, candidate.settings, table.names, encoder, Experience(sums)
    return Model(*given, catalogue=catalogue, forest=_no_trees(candidate, may_bend))


def _no_trees(candidate: LinearCandidate, may_bend: bool) -> Forest | None:
    return Forest() if may_bend or candidate.agent == TREES else None


def _set_origin(model: Model, log: Log) -> None:
    """By the first rewards that the model meets."""
    rewards = log.table.numbers(log.roles["reward"], slice(0, 1_000))
    if isinstance(model.sums, SharedSums):
        model.sums.origin = np.array(np.median(rewards))
    else:
        model.experience.origin = model.settings.origin(rewards)


def update(
    path: Paths | None,
    columns: Columns,
    folder: Path,
    add_arms: Sequence[str] = (),
    retire_arms: Sequence[str] = (),
) -> Learnt:
    """The log's rows were played before the table came, so they keep their arms' old features."""
    models.existing_file(folder)
    given = arm_table.opened(columns)
    with locked(folder):
        model = Model.read(folder)
        table, before = given and ArmTable.for_model(given, model, columns.action), len(model.arms)
        if add_arms and not model.catalogue:
            _require_memory(len({*model.arms, *add_arms}), model.width, copies=1)
        listed = table.names if table else []
        old = [name for name in listed if name in model.indexes]
        new = [name for name in listed if name not in model.indexes]

        def describe(names: list[str], add: Sequence[str] = (), retire: Sequence[str] = ()) -> None:
            values = table.values(model.require_catalogue().encoder, names) if table else None
            model.change_arms(add, retire, names, values if names else None)

        describe(new, add_arms, retire_arms)
        learnt = Learnt(model)
        # A DecisionLog exports an empty file in a quiet period.
        with contextlib.suppress(NoRecords):
            if path is not None:
                log = Log(path, columns, arm_table=given, encoder=model.encoder)
                log.check_features(model.encoder)
                how = "a row in the table of --arms." if model.catalogue else "to --add_arm."
                learnt = _learn(model, folder, log, _NOT_IN_MODEL + how, lambda: describe(old))
        if (add_arms or retire_arms or table) and not learnt.added:
            describe(old)
            model.write(folder)
        learnt.listed, learnt.new_arms = listed, len(model.arms) - before
        return learnt


def _learn(
    model: Model, folder: Path, log: Log, if_unknown: str, then: Callable[[], None] = lambda: None
) -> Learnt:
    """If any row is new, calls `then` and writes the model."""
    if model.settings.half_life:
        log.warn_of_order()
    before, trial = int(model.sums.counts.sum()), None
    with deduplication.opened(folder, model) as seen:
        is_new = seen.claim_log(log)
        if not before:
            _set_origin(model, log)
        if is_new.any() and (folder / models.FILE_NAME).exists():  # Else it is this log's encoder.
            _grow(model, log)
        scores.learn(model, log, is_new, limits := _reward_limits(model, log, is_new), if_unknown)
        batches = _reader(model, log, if_unknown, limits)
        if model.forest is not None and is_new.any():
            unseen, trial = log.unseen.copy(), _bend(model, model.forest, batches, is_new)
            log.unseen = unseen
        for rows in batches(is_new):
            inputs, decay = model.settings.inputs(rows.features), model.settings.decay
            rewards = bending.unexplained(model.forest, model.settings, rows)
            others = rows.weights, rows.positions, rows.shown
            model.experience.append(inputs, rows.arms, rewards, decay, *others)
        if added := int(model.sums.counts.sum()) - before:
            then()
            model.check()
            seen.commit(model)
            model.write(folder)
    return Learnt(model, added, log.table.num_rows - added, log.unseen, trial=trial)


def _reader(model: Model, log: Log, if_unknown: str, limits: tuple[float, float]) -> _Reader:
    arms = model.catalogue.encoder if model.catalogue else Encoder([])
    described = shown_arms.columns_beside(log, arms, model.encoder)

    def batches(is_wanted: np.ndarray) -> Iterator[Rows]:
        for batch in log.batches(model.encoder):
            if not (wanted := np.flatnonzero(is_wanted[batch])).size:
                continue
            batch = slice(batch.start + int(wanted[0]), batch.start + int(wanted[-1]) + 1)
            rows = log.read(batch, model.encoder, model.indexes, if_unknown)
            if (too_large := np.abs(rows.features) > LARGEST_INPUT).any():
                row, feature = np.argwhere(too_large)[0]
                place = log.table.place(batch.start + row, model.encoder.feature_names[feature])
                raise UserError(f"{place}: too large for this model.")
            rows.shown = shown_arms.features(log, described, arms, batch) if described else None
            rows.rewards = rows.rewards.clip(*limits)
            rows.weights = weights_of(rows.propensities, len(model.arms_in_use))
            if isinstance(model.sums, SharedSums):
                rows.arm_features = model.sums.arm_inputs[:, :-1]
            yield rows if len(wanted) == len(rows) else rows[is_wanted[batch]]

    return batches


def _bend(model: Model, forest: Forest, batches: _Reader, is_new: np.ndarray) -> bending.Trial:
    new, is_sampled = np.flatnonzero(is_new), np.zeros_like(is_new)
    places = bending.sampled(len(new), model.width, model.settings.half_life)
    is_sampled[new[places]] = True
    sample = Rows.joined(list(batches(is_sampled))), places, len(new)
    is_asked = model.agent == TREES
    model.forest, trial = bending.grown(forest, model.experience, model.settings, *sample, is_asked)
    model.agent = TREES if model.forest else model.agent
    return trial


def _grow(model: Model, log: Log) -> None:
    """Gives the log's new categories features of their own."""
    room = _MAX_NEW_FEATURES
    if model.catalogue:
        room = min(room, MAX_INPUTS // (model.catalogue.encoder.width + 1) - model.width)
    encoder, places = log.grow(model.encoder, room)
    if (more := encoder.width - model.encoder.width) > 0:
        if not model.catalogue:
            _require_memory(len(model.arms), model.width + more, _SEPARATE_COPIES)
        model.widen(encoder, places)


def _reward_limits(model: Model, log: Log, is_new: np.ndarray) -> tuple[float, float]:
    column, places = log.roles["reward"], np.flatnonzero(is_new)
    batches = [log.table.numbers(column, rows)[is_new[rows]] for rows in log.table.batches()]
    is_partial = model.reward_range.count < model.sums.counts.sum()
    model.reward_range.include(rewards := np.concatenate(batches))
    low, high = model.reward_range.limits()
    if is_partial and high == np.inf:
        low, high = migrations.reward_limits(model.sums)
    for wild in np.flatnonzero((rewards < low) | (rewards > high)):
        warn(
            f"{log.table.place(int(places[wild]), column)}: {rewards[wild]:g} is far beyond the "
            f"other rewards, and is learnt as {rewards[wild].clip(low, high):g}."
        )
    return low, high


def _require_memory(num_arms: int, width: int, copies: int) -> None:
    what = f"A linear model of {width:,} features for {num_arms:,} arms"
    memory.require(copies * 8 * num_arms * width**2, what)

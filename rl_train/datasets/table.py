"""Reads a table that has a row for each step."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from rl_train.datasets import action_values, ends, ordering
from rl_train.datasets.columns import (
    LIST_THEM,
    Columns,
    next_observations,
    outcomes,
    warn_of_unnamed_ends,
)
from rl_train.datasets.recording import Recording, require_memory
from rl_train.errors import UserError
from rl_train.tables import cells, sizes
from rl_train.tables.encoder import CategoryColumn, Encoder, NumberColumn, PlainColumn
from rl_train.tables.reader import Table


def read(sources: Sequence[Any], given: Columns, discrete: bool | None) -> Recording:
    num_rows, num_columns = sizes.estimate(sources)
    require_memory(num_rows, 8 * len(given.observation or range(num_columns)))
    texts = {
        cells.name_key(n) for n in (*(given.episode or ["episode"]), *(given.categorical or ()))
    }
    table = Table(list(sources), frugal=True, wants_text=lambda n: cells.name_key(n) in texts)
    columns = given.found_in(table)
    require_memory(table.num_rows, 8 * len(columns.observation or table.columns))

    terminated, truncated = (
        ends.read_flags(table, n) for n in (columns.terminated, columns.truncated)
    )
    action, arms = _actions(table, columns)
    is_idle = np.isnan(action).any(axis=1)
    order = ordering.find(table, columns, terminated | truncated | is_idle)
    if arms:
        action, arms = _without_gap_words(action, arms, order)
    steps = ends.find(table, columns, order, action, terminated, truncated)
    if not (steps.has_next | steps.terminated).any():
        raise UserError(
            f"{table.path} holds no step with a next row or a true end. Check that `episode` "
            f"names a column whose value an episode's rows share."
        )
    observation, has_next = _observation(table, columns, steps, order.clocks + _indexes(sources))
    kinds = table.fit_encoder(observation, columns.categorical or ()).plain_columns
    encoder = Encoder(list(map(_fit, kinds, observation.values())))

    action = action[steps.rows[steps.is_step]]
    if arms and discrete is False:
        raise UserError(f"{table.path}: actions that are names cannot be continuous.")
    if discrete is None:
        discrete = bool(arms) or action_values.seem_discrete(action)
    action = action[:, 0] if discrete and action.shape[1] == 1 else action
    action_spec, action = action_values.fit(action, steps.is_step, discrete, table.path)
    return Recording(
        observation_spec=tf.TensorSpec([encoder.width], tf.float64),
        action_spec=action_spec,
        observation=observation,
        action=action,
        reward=steps.reward,
        episode=steps.episode,
        has_next=has_next,
        terminated=steps.terminated,
        is_step=steps.is_step,
        name=table.path.name,
        table_encoder=encoder,
        table_arm_names=arms,
    )


def _actions(table: Table, columns: Columns) -> tuple[np.ndarray, list[str] | None]:
    """[rows, columns] with NaN for an empty cell, and the names if those numbers are places."""
    assert columns.action
    for name in columns.action:
        is_declared = name in (columns.categorical or ())
        if table.holds_numbers(name) and not is_declared:
            continue
        texts, places = _categories(table.texts(name))
        arms = sorted(set(texts) - {cells.MISSING})
        if {arm.lower() for arm in arms} <= {"true", "false", *cells.GAP_WORDS} - {"none"}:
            continue
        if len(columns.action) > 1 or len(arms) > action_values.MAX_CHOICES:
            raise UserError(
                f"{table.path}, column {name!r}: it holds {len(arms):,} names, such as "
                f"{arms[0][:40]!r}. An action is numbers, with a column for each, or else one "
                f"column of at most {action_values.MAX_CHOICES:,} names."
            )
        if not is_declared:
            table.check_spellings(name, " If they do differ, list the column as categorical.")
        numbers = {arm: float(place) for place, arm in enumerate(arms)}
        return np.array([[numbers.get(text, np.nan)] for text in texts])[places], arms
    return np.column_stack([table.numbers(n, allow_gaps=True) for n in columns.action]), None


def _without_gap_words(
    action: np.ndarray, arms: list[str], order: ordering.Order
) -> tuple[np.ndarray, list[str]]:
    """`none` may be an action, but not if it is found on last rows alone."""
    taken = set(action[order.rows[:-1][np.diff(order.ids) == 0], 0])
    kept = [i for i, arm in enumerate(arms) if i in taken or arm.lower() not in cells.GAP_WORDS]
    action = np.where(np.isin(action, kept), np.searchsorted(kept, action), np.nan)
    return action, [arms[i] for i in kept]


def _observation(
    table: Table, columns: Columns, steps: ends.Steps, left_out: list[str]
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Each column's values, and `has_next` as far as the table bears it out."""
    if columns.observation:
        warn_of_unnamed_ends(table, columns)
        return _values(table, columns, columns.observation, steps.rows), steps.has_next
    free = set(columns.unused(table)) - set(left_out)
    names = [name for name in table.columns if name in free]
    try:
        values = _values(table, columns, names, steps.rows)
    except UserError as error:
        raise UserError(f"{error} (To leave a column out, {LIST_THEM}.)") from None
    is_last = np.append((np.diff(steps.episode) != 0) | ~steps.is_step[1:], True)
    unknown = outcomes(table, columns, values, is_last)
    later, has_next = next_observations(table, columns, values, steps.has_next), steps.has_next
    for name, other in later.items():
        if other in values:
            has_next = has_next & _agree(values[name], np.roll(values[other], -1))
            if 2 * has_next.sum() < steps.has_next.sum():
                raise table.refusal(
                    steps.rows[(steps.has_next & ~has_next).argmax()],
                    name,
                    f"is not the next row's {other!r}. If the rows are out of order, give "
                    f"`episode` and `time`. If it is a forecast, {LIST_THEM}.",
                )
    if not (kept := {n: each for n, each in values.items() if n not in unknown and n not in later}):
        raise UserError(f"{table.path} has no column left for the observation.")
    return kept, has_next


def _values(
    table: Table, columns: Columns, names: Sequence[str], rows: np.ndarray
) -> dict[str, np.ndarray]:
    if not names:
        return {}
    encoder = table.fit_encoder(names, columns.categorical or ())
    require_memory(len(rows), 8 * encoder.width)
    found = table.values(encoder)
    for name, values in found.items():
        if values.dtype == object:
            texts, places = _categories(values.tolist())
            values = np.array(texts, object)[places]
        found[name] = values[rows]
    return found


def _categories(texts: list[str]) -> tuple[list[str], np.ndarray]:
    """One for each different text, as any format would spell it, and each row's place."""
    texts, places = cells.distinct(texts)
    return [cells.MISSING if t in cells.PRINTED_GAPS else cells.category(t) for t in texts], places


def _fit(column: PlainColumn, values: np.ndarray) -> PlainColumn:
    """Again, since the table's sums depend on the order of the file's rows in their last bits."""
    if isinstance(column, CategoryColumn):
        categories = {tag for value in set(values) for tag in column.tags(value)}
        return replace(column, categories=tuple(sorted(categories)))
    if column.unit:
        return column
    (again,) = Encoder.for_numbers([column.name], values[:, None]).columns
    assert isinstance(again, NumberColumn)
    return replace(again, bounds=column.bounds)


def _agree(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    if object in (one.dtype, other.dtype):
        return one == other
    return np.isclose(one, other, rtol=1e-5, equal_nan=True)


def _indexes(sources: Sequence[Any]) -> list[str]:
    """A pandas index that has a name is read as a column."""
    frames = [source for source in sources if hasattr(type(source), "iloc")]
    return [str(n).strip() for f in frames for n in f.index.names if n not in f.columns]

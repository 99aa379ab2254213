"""Finds where a table's episodes end, and how, from its flags and its empty cells."""

from typing import NamedTuple

import numpy as np

from rl_train.datasets.columns import Columns
from rl_train.datasets.ordering import Order
from rl_train.errors import UserError
from rl_train.tables.reader import Table


class Steps(NamedTuple):
    """As in a `Recording`, with the row of the table that each is from."""

    rows: np.ndarray
    reward: np.ndarray
    episode: np.ndarray
    has_next: np.ndarray
    terminated: np.ndarray
    is_step: np.ndarray


def read_flags(table: Table, names: tuple[str, ...] | None) -> np.ndarray:
    """An empty cell is false, since many a log marks only the ends."""
    if not names:
        return np.zeros(table.num_rows, bool)
    values = np.nan_to_num(table.numbers(names[0], allow_gaps=True))
    for row in np.flatnonzero((values != 0) & (values != 1))[:1]:
        raise table.refusal(row, names[0], "is not true or false, yes or no, or 1 or 0.")
    return values == 1


def find(
    table: Table,
    columns: Columns,
    order: Order,
    action: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
) -> Steps:
    """`action` is [rows, columns], with NaN for an empty cell. All are in the table's order."""
    assert columns.action and columns.reward
    rows, is_last = order.rows, np.append(np.diff(order.ids) != 0, True)
    reward = table.numbers(columns.reward[0], allow_gaps=True)[rows]
    no_action, no_reward = np.isnan(action[rows]), np.isnan(reward)
    is_idle, terminated, truncated = no_action.any(axis=1), terminated[rows], truncated[rows]
    if columns.terminated and "done" in columns.terminated[0].lower():  # Gym's word for either end
        terminated = terminated & ~truncated
    is_kept = np.ones(len(rows), bool)
    if columns.episode:
        truncated = truncated & ~_on_every_row(truncated, order.ids)
        terminated = terminated & (is_last | ~_on_every_row(terminated, order.ids))
        is_kept = ~_padding(table, columns, order, terminated, np.nan_to_num(reward), is_idle)
    is_mostly_on = (terminated & is_kept & ~is_last).mean() > 0.8
    if columns.terminated and is_mostly_on and not terminated.all():
        raise UserError(
            f"{table.path}, column {columns.terminated[0]!r}: it is true on nearly every row. It "
            f"should be true only on an episode's last step."
        )

    # An id may go on after a flag, as a machine's does. A row with no action may lie between.
    is_flagged = terminated | truncated
    is_last = (
        is_last
        | (is_flagged & ~_next(is_idle & is_kept))
        | (is_idle & _previous(is_flagged, False))
    )
    is_first = _previous(is_last)
    is_step = ~(is_last & (is_idle | no_reward))
    if (
        terminated & is_step & is_last & is_kept
    ).any():  # Then a true end is a step like any other.
        is_step |= terminated & ~is_idle
    for name, is_empty in zip(
        (*columns.action, *columns.reward), (*no_action.T, no_reward), strict=True
    ):
        if (is_bad := is_empty & is_step & is_kept).any():
            raise _missing(table, rows[is_bad].min(), name, is_empty, is_first & is_kept)

    # What a last observation's row says of the reward and the end is about the step before it.
    is_final = ~is_step & ~is_first & is_kept
    reward = np.nan_to_num(reward)
    reward = np.where(is_step, reward + _next(is_final) * np.roll(reward, -1), 0.0)
    terminated = is_step & (terminated | _next(terminated & is_final))
    is_kept &= is_step | is_final
    has_next = ~is_last & ~order.is_before_gap
    episode = (is_first & is_kept).cumsum() - 1
    return Steps(*(a[is_kept] for a in (rows, reward, episode, has_next, terminated, is_step)))


def _on_every_row(flags: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Such a flag is a fact about the whole episode, as after a join."""
    return (np.bincount(ids, ~flags) == 0)[ids]


def _padding(
    table: Table,
    columns: Columns,
    order: Order,
    terminated: np.ndarray,
    reward: np.ndarray,
    is_idle: np.ndarray,
) -> np.ndarray:
    """The rows after a true end whose flag stays on. They are refused if they earn anything."""
    is_after = _previous(terminated, False) & np.append(False, np.diff(order.ids) == 0)
    stays_on = (np.bincount(order.ids, is_after & ~terminated) == 0)[order.ids]
    is_padding = is_after & stays_on
    is_padding &= ~is_idle | _previous(
        is_padding, False
    )  # The first may hold the last observation.
    for row in order.rows[is_padding & (reward != 0)][:1]:
        assert columns.terminated
        raise table.refusal(
            row,
            columns.terminated[0],
            "says that the episode has ended, as the row before did, and yet there is a reward. "
            "Mark only the last step, or remove the rows after the end.",
        )
    return is_padding


def _missing(
    table: Table, row: int, column: str, is_empty: np.ndarray, is_first: np.ndarray
) -> UserError:
    advice = (
        "Only an episode's last row may lack one. Fill it in (a step with no reward has 0), or "
        "remove the row."
    )
    if is_first.sum() > 1 and np.array_equal(is_empty, is_first):
        advice = (
            "So it is on each episode's first row. A row needs the action that was taken on its "
            "observation, and the reward that followed: move this column up by one row."
        )
    return UserError(f"{table.place(row, column)}: the value is missing. {advice}")


def _next(flags: np.ndarray) -> np.ndarray:
    return np.append(flags[1:], False)


def _previous(flags: np.ndarray, first: bool = True) -> np.ndarray:
    return np.append(first, flags[:-1])

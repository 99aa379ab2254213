"""Every reward that a decision log was told of, and which of them count."""

import sqlite3
from collections.abc import Iterable, Iterator
from typing import NamedTuple

UNMATCHED = "SELECT decision_id, time, reward, reward_id FROM rewards WHERE unmatched"
"""Those whose decision was not in the file when they came."""


class Reward(NamedTuple):
    time: float
    amount: float
    id: str | None


def without_retries(rewards: Iterable[Reward]) -> Iterator[Reward]:
    """Of one decision's rewards. With no id of its own, the amount tells a retry."""
    seen: set[str | float | None] = set()
    for reward in sorted(rewards, key=lambda each: each.time):
        if (reward.id or reward.amount) not in seen:
            seen.update((reward.id, reward.amount))
            yield reward


def add(database: sqlite3.Connection, decision_id: str, new: Reward) -> tuple[bool, Reward | None]:
    """Stores it. Returns whether it counts, and the earlier reward of which it is a retry."""
    found = database.execute("SELECT closes FROM decisions WHERE id = ?", (decision_id,)).fetchone()
    first = (
        found
        and database.execute(
            "SELECT time, reward, reward_id FROM rewards "
            f"WHERE decision_id = ? AND {'reward_id' if new.id else 'reward'} = ? LIMIT 1",
            (decision_id, new.id or new.amount),
        ).fetchone()
    )
    database.execute("INSERT INTO rewards VALUES (?, ?, ?, ?, ?)", (decision_id, *new, not found))
    return bool(found and not first and new.time < found[0]), first and Reward(*first)

"""Refuses a column in which one category seems to be typed in two ways."""

from rl_train.errors import UserError
from rl_train.tables.cells import category, likeness_key
from rl_train.tables.source import Source


def check_spellings(source: Source, column: int, advice: str = "") -> None:
    """Refuses `Oslo` beside `oslo` or `Oslo.`: merging them and keeping both are each a guess."""
    query = f"SELECT c{column}, min(rowid) AS first FROM cells GROUP BY ALL ORDER BY first"
    seen: dict[str, str] = {}
    for text, row in source.execute(query).fetchall():
        value = category(text)
        if value and (earlier := seen.setdefault(likeness_key(value), value)) != value:
            raise UserError(
                f"{source.place(row, column)}: {value!r} looks like another spelling of the "
                f"earlier {earlier!r}. Spell them alike.{advice}"
            )

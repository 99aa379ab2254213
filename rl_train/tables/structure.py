"""Refuses a file whose header, rows or categories are not what they seem."""

from rl_train.errors import UserError
from rl_train.tables.cells import category, likeness_key, name_key
from rl_train.tables.source import Source

_TOTAL = r"(?i)((grand |sub-?)?totals?|sum)( ?:| ?\(.*\))?"
_FOOTER_ROWS = 3


def check_structure(source: Source) -> None:
    _check_names(source)
    if not source.num_rows:
        raise UserError(f"{source.path} has a header but no rows.")
    if source.layout:
        _check_unnamed_columns(source)
        _check_repeated_header(source)
        _check_total_row(source)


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


def _header_place(source: Source) -> str:
    return f"{source.path}, line {source.layout.header.line}" if source.layout else str(source.path)


def _check_names(source: Source) -> None:
    names = [name for name in source.names if name]
    if any("\0" in name for name in names):
        raise UserError(f"{source.path} is not UTF-8 text. Save it as 'CSV UTF-8'.")
    numbered = names == [str(i) for i in range(len(names))]  # as pandas names them
    numbers = all(name.lstrip("-").replace(".", "", 1).isdigit() for name in names)
    if source.layout and numbers and not numbered:
        raise UserError(f"{_header_place(source)}: expected column names. Add a header row.")
    seen: dict[str, int] = {}
    for column, name in enumerate(source.names):
        if name and (first := seen.setdefault(name_key(name), column)) != column:
            raise UserError(
                f"{_header_place(source)}: columns {first + 1} and {column + 1} are both named "
                f"{name!r} (case and spaces are ignored). Each needs a name of its own."
            )


def _check_unnamed_columns(source: Source) -> None:
    for column in (i for i, name in enumerate(source.names) if not name):
        row, distinct = source.one(
            f"SELECT min(rowid), count(DISTINCT try_cast(c{column} AS UBIGINT)) "
            f"FROM cells WHERE c{column} <> ''"
        )
        is_row_index = column == 0 and distinct == source.num_rows  # as pandas and R write
        if row is not None and not is_row_index:
            raise UserError(
                f"{_header_place(source)}: column {column + 1} has values but no name in this "
                f"header. Name the column, or remove the line if it is a title."
            )


def _check_repeated_header(source: Source) -> None:
    # Joining files leaves each one's byte-order mark in front of its header.
    same = " AND ".join(f"replace(c{i}, chr(65279), '') = ?" for i in range(len(source.names)))
    (row,) = source.one(f"SELECT min(rowid) FROM cells WHERE {same}", *source.names)
    if row is not None:
        raise UserError(f"{source.place(row)}: the header is repeated here. Remove the line.")


def _check_total_row(source: Source) -> None:
    """Under a category column, `Total` would pass as one more category beside outsized numbers."""
    footer = source.num_rows - _FOOTER_ROWS
    rows = source.one(
        f"SELECT min(CASE WHEN regexp_full_match(COLUMNS('^c[0-9]'), ?) THEN rowid END) "
        f"FROM cells WHERE rowid >= {footer}",
        _TOTAL,
    )
    for column, row in enumerate(rows):
        if row is None:
            continue
        (word,) = source.one(f"SELECT c{column} FROM cells WHERE rowid = {row}")
        if source.one(f"SELECT count(*) FROM cells WHERE c{column} = ?", word) == (1,):
            raise UserError(
                f"{source.place(row, column)}: {word!r} looks like a row of totals. Remove the "
                f"row, or rename the value if it is data."
            )

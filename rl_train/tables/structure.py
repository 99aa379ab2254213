"""Refuses a file whose header or rows are not what they seem."""

import re

from rl_train.errors import UserError
from rl_train.tables.cells import name_key
from rl_train.tables.loading import LoadedFile

_TOTAL = r"(?i)((grand |sub-?)?totals?|sum)( ?:| ?\(.*\))?"
_FOOTER_ROWS = 3
_INDEX, _UNNAMED, _RESET = r"__index_level_\d+__", r"|Unnamed: \d(\.\d+)*|\.\.\.\d", "index|level_0"


def check_structure(file: LoadedFile) -> None:
    try:
        _check_names(file)
        if file.layout:
            _check_unnamed_columns(file)
            _check_repeated_header(file)
    except UserError:
        check_has_header(file)
        raise
    if file.layout and file.texts:
        _check_total_row(file)


def check_has_header(file: LoadedFile) -> None:
    """For when the names have proved wrong. Until then, a header such as `2019,2020` stands."""
    if file.layout and file.layout.header_is_data:
        shown = file.layout.delimiter.join(file.layout.header.cells)[:60]
        raise UserError(
            f"{_header_place(file)}: expected column names, but the file seems to have no "
            f"header: {shown!r} looks like data. Add a header row."
        ) from None


def may_be_index(name: str) -> bool:
    return bool(re.fullmatch(f"{_INDEX}|{_UNNAMED}|{_RESET}", name))


def find_row_indexes(file: LoadedFile) -> set[int]:
    """The columns that hold a data frame's index. Those without a name get pandas' name for it."""
    found: set[int] = set()
    for column, name in enumerate(file.names):
        is_leading = len(found) == column
        if re.fullmatch(_INDEX, name):
            found.add(column)
        elif is_leading and re.fullmatch(_UNNAMED, name):
            if _labels_rows(file, column):
                found.add(column)
        elif is_leading and re.fullmatch(_RESET, name) and _numbers_rows(file, column):
            found.add(column)
    for column in found:
        file.names[column] = file.names[column] or f"__index_level_{column}__"
    return found


def _labels_rows(file: LoadedFile, column: int) -> bool:
    """Row numbers and times repeat in frames that were joined. Other labels must be distinct."""
    text = f"c{column}"
    is_time = f"try_cast({text} AS TIMESTAMP) IS NOT NULL"
    filled, plain, distinct, numbers = file.one(
        f"SELECT count(*), count_if(regexp_full_match({text}, '[0-9]+') OR {is_time}), "
        f"count(DISTINCT {text}), count(try_cast({text} AS DOUBLE)) FROM cells WHERE {text} <> ''"
    )
    return filled == file.num_rows and (plain == filled or (distinct == filled and not numbers))


def _numbers_rows(file: LoadedFile, column: int) -> bool:
    """`reset_index` leaves such a column. Of a few rows, any whole numbers may be distinct."""
    distinct, largest = file.one(
        f"SELECT count(DISTINCT n), max(n) FROM (SELECT try_cast(c{column} AS UBIGINT) AS n "
        f"FROM cells WHERE regexp_full_match(c{column}, '[0-9]+'))"
    )
    return distinct == file.num_rows >= 50 and largest < 100 * distinct


def _header_place(file: LoadedFile) -> str:
    return f"{file.path}, line {file.layout.header.line}" if file.layout else str(file.path)


def _check_names(file: LoadedFile) -> None:
    names = [name for name in file.names if name and not name.startswith("__index_level_")]
    if any("\0" in name for name in names):
        raise UserError(f"{file.path} is not UTF-8 text. Save it as 'CSV UTF-8'.")
    numbered = names == [str(i) for i in range(len(names))]  # as pandas names them
    numbers = all(name.lstrip("-").replace(".", "", 1).isdigit() for name in names)
    if file.layout and numbers and not numbered:
        raise UserError(f"{_header_place(file)}: expected column names. Add a header row.")
    seen: dict[str, int] = {}
    for column, name in enumerate(file.names):
        if name and (first := seen.setdefault(name_key(name), column)) != column:
            raise UserError(
                f"{_header_place(file)}: columns {first + 1} and {column + 1} are both named "
                f"{name!r} (case and spaces are ignored). Each needs a name of its own."
            )


def _check_unnamed_columns(file: LoadedFile) -> None:
    for column in (i for i, name in enumerate(file.names) if not name):
        if file.one(f"SELECT 1 FROM cells WHERE c{column} <> '' LIMIT 1"):
            raise UserError(
                f"{_header_place(file)}: column {column + 1} has values but no name in this "
                f"header. Name the column, or remove the line if it is a title."
            )


def _check_repeated_header(file: LoadedFile) -> None:
    assert file.layout
    names = file.layout.header.cells
    # Joining files leaves each one's byte-order mark in front of its header.
    same = " AND ".join(
        f"n{i} = try_cast(? AS DOUBLE)"
        if i in file.numbers
        else f"replace(c{i}, chr(65279), '') = ?"
        for i in range(len(names))
    )
    (row,) = file.one(f"SELECT min(rowid) FROM cells WHERE {same}", *names)
    if row is not None:
        raise UserError(f"{file.place(row)}: the header is repeated here. Remove the line.")


def _check_total_row(file: LoadedFile) -> None:
    """Under a category column, `Total` would pass as one more category beside outsized numbers."""
    footer = file.num_rows - _FOOTER_ROWS
    rows = file.one(
        f"SELECT min(CASE WHEN regexp_full_match(COLUMNS('^c[0-9]'), ?) THEN rowid END) "
        f"FROM cells WHERE rowid >= {footer}",
        _TOTAL,
    )
    for column, row in zip(file.texts, rows, strict=True):
        if row is None:
            continue
        (word,) = file.one(f"SELECT c{column} FROM cells WHERE rowid = {row}")
        if file.one(f"SELECT count(*) FROM cells WHERE c{column} = ?", word) == (1,):
            raise UserError(
                f"{file.place(row, column)}: {word!r} looks like a row of totals. Remove the "
                f"row, or rename the value if it is data."
            )

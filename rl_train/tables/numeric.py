"""Decides whether a column holds numbers, and how they are written."""

from rl_train.errors import UserError
from rl_train.tables.cell_sql import is_gap, plain_number
from rl_train.tables.source import CellSource

_EXPONENT = r"([eE][+-]?\d+)?"
_DECIMAL_POINT = rf"[+-]?(\d*|[1-9]\d{{0,2}}([,'’\pZ]\d{{3}})+)(\.\d*)?{_EXPONENT}"
_DECIMAL_COMMA = rf"[+-]?(\d*|[1-9]\d{{0,2}}([.'’\pZ]\d{{3}})+)(,\d+)?{_EXPONENT}"
# Wider than what can be read: `$5`, `12%` and `5 kg` must be refused, not become categories.
_DIGITS = r"(\d*[.,]?\d+|\d{1,3}([,.'’\pZ]\d{2,3})*[,.'’\pZ]\d{3}([.,]\d+)?)"
_NUMBER_LIKE = (
    rf"['(<>~=+−-]*([A-Z]{{0,2}}\p{{Sc}}\pZ?|[A-Z]{{3}}\pZ)?-?"
    rf"({_DIGITS}{_EXPONENT}(\pZ?[%\p{{Sc}}]|\pZ[\pL°/]{{1,5}})?|\d+[.,]\d+[\pL°/]{{1,3}})[)-]?"
)
_YES, _NO = ("true", "t", "yes", "y", "1", "1.0"), ("false", "f", "no", "n", "0", "0.0")


def holds_numbers(source: CellSource, column: int) -> bool:
    """Whether half or more of the values, by rows or by distinct values, look like numbers.

    Counting both ways catches a few words among many numbers, and one word that fills most rows.
    """
    if column in source.numbers or column in source.durations:
        return True
    text = f"c{column}"
    known, plain = source.one(
        f"SELECT count(*), count({plain_number(text)}) FROM cells WHERE NOT {is_gap(text)}"
    )
    if 2 * plain >= known:
        return known > 0
    by_rows, by_values = source.one(
        f"SELECT sum(rows * is_number) / sum(rows), avg(is_number) FROM ("
        f"SELECT count(*) AS rows, "
        f"({plain_number(text)} IS NOT NULL OR regexp_full_match({text}, ?))::INTEGER AS is_number "
        f"FROM cells WHERE NOT {is_gap(text)} GROUP BY {text})",
        _NUMBER_LIKE,
    )
    return max(by_rows, by_values) >= 0.5


def has_words(source: CellSource, column: int, where: str) -> bool:
    is_word = f"{where} AND NOT coalesce(isfinite({plain_number(f'c{column}')}), false)"
    return column not in source.numbers and bool(_first(source, column, is_word))


def number_expression(source: CellSource, column: int, advice: str = "") -> str:
    """SQL for the column as finite doubles, NULL for a gap. Refuses any other cell.

    `advice` ends the message about a cell that is not a number.
    """
    if column in source.numbers:
        return f"n{column}"
    text = f"c{column}"
    value = plain_number(f"split_part({text}, ' ', 1)" if column in source.durations else text)
    bad = _first(source, column, f"NOT coalesce(isfinite({value}), false)")
    # Where semicolons separate the cells, a comma is the usual decimal mark: 1.200 may be 1200.
    if bad or (source.has_semicolons and column not in source.durations):
        value = _or_served(source, column, _localised(source, column))
        bad = _first(source, column, f"NOT coalesce(isfinite({value}), false)")
    if bad:
        row, cell, is_infinite = bad
        cause = "is not finite." if is_infinite else "is not a plain number."
        hint = "Correct it or leave it empty; remove a row of units or totals."
        raise UserError(
            f"{source.place(row, column)}: {cell[:40]!r} {cause} {hint}"
            + ("" if is_infinite else advice)
        )
    return f"(CASE WHEN NOT {is_gap(text)} THEN {value} END)"


def truth_expression(source: CellSource, column: int) -> str | None:
    """SQL for a column of yes and no, true and false or the like, as 1, 0 and NULL for a gap.

    None for a column of other numbers, or of no such words.
    """
    if column in source.numbers:
        return None
    text = f"lower(c{column})"
    value = f"(CASE WHEN {text} IN {_YES} THEN 1 WHEN {text} IN {_NO} THEN 0 END)::DOUBLE"
    value = _or_served(source, column, value)
    if not (other := _first(source, column, f"{value} IS NULL")):
        return value
    if holds_numbers(source, column) or not _first(source, column, f"{value} IS NOT NULL"):
        return None
    raise UserError(
        f"{source.place(other[0], column)}: {other[1][:40]!r} is neither yes nor no. Write yes and "
        f"no, true and false, or numbers throughout."
    )


def percent_expression(source: CellSource, column: int) -> str | None:
    """SQL for a column of percentages as fractions, NULL for a gap. None if it has no % sign."""
    text = f"c{column}"
    if column in source.numbers or not _first(source, column, f"ends_with({text}, '%')"):
        return None
    digits = rf"regexp_extract({text}, '^(-?\d*[.,]?\d+)\pZ?%$', 1)"
    # An exponent, unlike a division, gives the very number that 0.85 is read as.
    value = f"try_cast(replace({digits}, ',', '.') || 'e-2' AS DOUBLE)"
    value = _or_served(source, column, value)
    if other := _first(source, column, f"{value} IS NULL"):
        raise UserError(
            f"{source.place(other[0], column)}: {other[1][:40]!r} is not a percentage like the "
            f"others. Write 85% throughout, or 0.85 throughout."
        )
    return value


def _is_served(source: CellSource) -> str:
    """SQL for the rows that a server wrote, where other files may spell numbers their own way."""
    parts = [part for part in source.exports if source.files[part].part.format == "json_lines"]
    return source.among(parts if len(parts) < len(source.files) else [])


def _or_served(source: CellSource, column: int, value: str) -> str:
    return f"(CASE WHEN {_is_served(source)} THEN {plain_number(f'c{column}')} ELSE {value} END)"


def _localised(source: CellSource, column: int) -> str:
    """SQL that reads the column by the one decimal mark that fits it."""
    text = f"(CASE WHEN NOT {_is_served(source)} THEN replace(c{column}, '−', '-') END)"
    with_point = _reading(text, _DECIMAL_POINT, r"[,''’\pZ]")
    with_comma = _reading(text, _DECIMAL_COMMA, r"[.''’\pZ]")
    only_point = _first(source, column, f"{with_point} IS NOT NULL AND {with_comma} IS NULL")
    only_comma = _first(source, column, f"{with_comma} IS NOT NULL AND {with_point} IS NULL")
    if only_point and only_comma:
        earlier, later = sorted([only_point, only_comma])
        raise UserError(
            f"{source.place(later[0], column)}: {later[1]!r} and the earlier {earlier[1]!r} use "
            f"different decimal marks. Write all numbers like 1200.5."
        )
    if only_comma:
        return with_comma
    if not only_point and (either := _first(source, column, f"{with_point} <> {with_comma}")):
        raise UserError(
            f"{source.place(either[0], column)}: the mark in {either[1]!r} could be for decimals "
            f"or for thousands. Write numbers like 1200 or 1.2."
        )
    return with_point


def _reading(text: str, pattern: str, group_marks: str) -> str:
    digits = f"replace(regexp_replace({text}, '{group_marks}', '', 'g'), ',', '.')"
    quoted = pattern.replace("'", "''")
    return (
        f"(CASE WHEN regexp_full_match({text}, '{quoted}') THEN try_cast({digits} AS DOUBLE) END)"
    )


def _first(source: CellSource, column: int, condition: str) -> tuple:
    """The row, text and infiniteness of the first cell, gaps aside, that meets the condition."""
    text = f"c{column}"
    return source.one(
        f"SELECT rowid, {text}, isinf({plain_number(text)}) FROM cells "
        f"WHERE {condition} AND NOT {is_gap(text)} LIMIT 1"
    )

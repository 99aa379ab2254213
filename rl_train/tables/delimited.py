"""Splits a CSV or TSV file into its header and rows. No other code parses users' CSV files.

DuckDB loads a tidy copy. On the file itself it would skip ragged rows, rename duplicate columns and
take a quote after two spaces for text, all silently. The `csv` module either refuses a space after
a quote or lets a stray quote swallow rows.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple

from rl_train.errors import UserError
from rl_train.tables.cell_sql import SPACES
from rl_train.tables.database import MAX_COLUMNS, check_width

# A tie goes to the earlier one: commas turn up inside values far more often than the others.
_DELIMITERS = "\t;,|"
_SAMPLE_ROWS = 100
_MAX_ROW = 2_000_000  # characters; without it, an endless line or quote would fill the memory
_UNSPLIT = f"the row has a stray or unclosed quote, or more than {_MAX_ROW:,} characters."
_INSIDE = r'[^"]*+(?:""[^"]*+)*+'
_NUMBER = re.compile(r"[+-]?[.,]?\d[\d.,:/ TZeE+-]*")  # or a date


class _Grammar:
    """RFC 4180, with any spaces round a value, and with a quote as text within a bare value."""

    def __init__(self, delimiter: str) -> None:
        self.delimiter = delimiter
        mark, pad = re.escape(delimiter), "[{}]*+".format(re.sub(f"[{delimiter}\r\n]", "", SPACES))
        bare = rf'(?!")[^{mark}\r\n]*+'
        self._cell = re.compile(f'{pad}(?:"({_INSIDE})"{pad}|({bare})){mark}')
        self._cells = re.compile(cells := f'(?:{pad}(?:"{_INSIDE}"{pad}|{bare}){mark})*+')
        self._unclosed = re.compile(f'{cells}{pad}"{_INSIDE}')
        self._tidy = re.compile(rf'[^"]*+(?:(?<![^{mark}])"{_INSIDE}"(?![^{mark}\r\n])[^"]*+)*+')

    def rows(self, file: Path) -> Iterator[tuple[int, int, str, bool]]:
        """Those that hold anything, as position, line, text and whether the quotes are tidy."""
        blank, line = f'{SPACES}{self.delimiter}"', 0
        with file.open(encoding="utf-8-sig", newline="") as stream:
            lines = iter(partial(stream.readline, _MAX_ROW), "")
            for position, text in enumerate(lines):
                first = line = line + 1
                is_tidy = '"' not in text or bool(self._tidy.fullmatch(text))
                is_open = not is_tidy and self._unclosed.fullmatch(text)
                while is_open and len(text) < _MAX_ROW and (more := next(lines, "")):
                    text += more
                    line, is_open = line + 1, self._unclosed.fullmatch('"' + more)
                if len(text) >= _MAX_ROW:
                    yield position, first, '"', False  # which does not split
                    return
                if text.lstrip(blank):
                    yield position, first, text.rstrip("\r\n"), is_tidy

    def split(self, text: str) -> list[str] | None:
        """None if a quote is out of place. It stops just past the limit on columns."""
        if '"' not in text:
            return text.split(self.delimiter, MAX_COLUMNS)
        if not self._cells.fullmatch(text := text + self.delimiter):
            return None
        found = self._cell.findall(text)[: MAX_COLUMNS + 1]
        return [bare or quoted.replace('""', '"') for quoted, bare in found]


class Record(NamedTuple):
    position: int  # among all records, empty ones included
    line: int  # as an editor shows it: a quoted value may span lines
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


@dataclass(frozen=True)
class Layout:
    path: Path  # what messages call it
    file: Path
    delimiter: str
    header: Record
    num_titles: int  # rows above the header that hold anything
    header_is_data: bool  # a guess, good only for explaining what has gone wrong

    def rows(self) -> Iterator[tuple[int, int, str, bool]]:
        rows = _Grammar(self.delimiter).rows(self.file)
        return islice(rows, self.num_titles + 1, None)

    def write_tidy(self, target: Path) -> None:
        """The rows alone, each as wide as the header, and with quotes only round whole values."""
        grammar, width, mark = _Grammar(self.delimiter), len(self.header.cells), self.delimiter
        needed = max(i for i, name in enumerate(self.header.cells) if name) + 1
        with target.open("w", 2**20, encoding="utf-8", newline="") as out:
            for _, line, text, is_tidy in self.rows():
                bare = "".join(text.split('"')[::2]) if '"' in text else text
                if is_tidy and bare.count(mark) == width - 1:
                    out.write(text + "\n")
                    continue
                where = f"{self.path}, line {line}"
                if (cells := grammar.split(text)) is None:
                    raise UserError(f"{where}: {_UNSPLIT}")
                if len(cells) < needed or any(map(str.strip, cells[width:])):
                    hint = (
                        f"Put quotes round a value that contains {mark!r}."
                        if len(cells) > width
                        else "Complete the row or remove it, and look for an unclosed quote."
                    )
                    raise UserError(
                        f"{where}: {len(cells)} value(s), but the header on line "
                        f"{self.header.line} has {width}. {hint}"
                    )
                values = [cell.replace('"', '""') for cell in cells[:width]]
                out.write('"' + f'"{mark}"'.join(values + [""] * (width - len(cells))) + '"\n')


def find_layout(path: Path, file: Path) -> Layout | None:
    """None for a file of nothing but empty rows."""
    samples = {each: _sample(file, each) for each in _DELIMITERS}
    delimiter = max(_DELIMITERS, key=lambda each: _agreement(samples[each]))
    if not _agreement(samples[delimiter]):
        delimiter = ","
    sample = samples[delimiter]
    if not any(record.filled for record in sample):
        return None
    header = _header(sample)
    check_width(path, len(header.cells))
    if header.cells[0].startswith('"') and len(header.cells) == 1:
        raise UserError(f"{path}, line {header.line}: {_UNSPLIT}")
    num_titles = sample.index(header)
    is_data = _is_like(header, sample[num_titles + 1 :])
    return Layout(path, file, delimiter, header, num_titles, is_data)


def _sample(file: Path, delimiter: str) -> list[Record]:
    grammar = _Grammar(delimiter)
    return [
        Record(position, line, [cell.strip() for cell in grammar.split(text) or [text]])
        for position, line, text, _ in islice(grammar.rows(file), _SAMPLE_ROWS)
    ]


def _is_like(header: Record, rows: list[Record]) -> bool:
    """Whether half or more of the header's cells are numbers, or come again in their column."""
    names = [name for name in header.cells if name]
    if names == [str(i) for i in range(len(names))]:  # as pandas names columns
        return False
    others = (row.cells for row in rows if row.cells[1:] != header.cells[1:])
    below = {cell for cells in others for cell in enumerate(cells)}
    alike = sum(
        bool(name and (_NUMBER.fullmatch(name) or (column, name) in below))
        for column, name in enumerate(header.cells)
    )
    return 2 * alike >= len(names)


def _agreement(sample: list[Record]) -> int:
    """How many rows split into the commonest number of cells, of those that split at all."""
    widths = Counter(len(record.cells) for record in sample if len(record.cells) > 1)
    return max(widths.values(), default=0)


def _header(sample: list[Record]) -> Record:
    """The first row that is not a title.

    A row that might be either is taken as the header. If that is wrong, the rows below do not fit
    it and the file is refused; the opposite mistake would silently lose a row.
    """
    usual = sorted(record.filled for record in sample)[len(sample) // 2]
    for record, following in pairwise(sample):
        set_apart = following.position > record.position + 1 or record.cells[0].startswith("#")
        if not (2 * record.filled <= usual or (set_apart and record.filled < usual)):
            return record
        if not record.cells[0] and record.filled == usual - 1:  # over an unnamed index column
            return record
    return sample[-1]

"""Finds the delimiter and header of a text table, and the lines that messages point to.

DuckDB reads the data. Its own sniffer is not used, because it skips ragged rows as a preamble and
renames duplicate columns, both silently.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple

from rl_train.errors import UserError

# A tie goes to the earlier one: commas turn up inside values far more often than the others.
_DELIMITERS = "\t;,|"
_SAMPLE_ROWS = 100
_MAX_LINE = 2**24  # far more than DuckDB reads; without it, one endless line would fill the memory
_NUMBER = re.compile(r"[+-]?[.,]?\d[\d.,:/ TZeE+-]*")  # or a date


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

    def rows(self, strict: bool = False) -> Iterator[Record]:
        records = _records(self.path, self.file, self.delimiter, strict)
        return (record for record in records if record.line > self.header.line)

    def count_checked_rows(self) -> int:
        """Counts the rows, refusing one that does not fit the header or is badly quoted. Slow."""
        width = len(self.header.cells)
        needed = max(i for i, name in enumerate(self.header.cells) if name) + 1
        count = 0
        for row in self.rows(strict=True):
            count += 1
            if len(row.cells) < needed or any(row.cells[width:]):
                hint = (
                    f"Put quotes round a value that contains {self.delimiter!r}."
                    if len(row.cells) > width
                    else "Complete the row or remove it, and look for an unclosed quote."
                )
                raise UserError(
                    f"{self.path}, line {row.line}: {len(row.cells)} value(s), but the header on "
                    f"line {self.header.line} has {width}. {hint}"
                )
        return count


def find_layout(path: Path, file: Path) -> Layout | None:
    """None for a file of nothing but empty rows."""
    samples = {each: _sample(path, file, each) for each in _DELIMITERS}
    delimiter = max(_DELIMITERS, key=lambda each: _agreement(samples[each]))
    if not _agreement(samples[delimiter]):
        delimiter = ","
    sample = samples[delimiter]
    if not sample:
        return None
    header = _header(sample)
    num_titles = sample.index(header)
    is_data = _is_like(header, sample[num_titles + 1 :])
    return Layout(path, file, delimiter, header, num_titles, is_data)


def _sample(path: Path, file: Path, delimiter: str) -> list[Record]:
    return list(islice(_records(path, file, delimiter), _SAMPLE_ROWS))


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


def _records(path: Path, file: Path, delimiter: str, strict: bool = False) -> Iterator[Record]:
    """The rows that hold anything."""
    with file.open(encoding="utf-8-sig", newline="") as text:
        lines = iter(lambda: text.readline(_MAX_LINE), "")
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
        line = 1
        try:
            for position, raw in enumerate(reader):
                cells = [cell.strip() for cell in raw]
                if any(cells):
                    yield Record(position, line, cells)
                line = reader.line_num + 1
        except csv.Error as error:
            raise UserError(
                f"{path}, line {line}: {error}. Look for a stray or unclosed quote."
            ) from None

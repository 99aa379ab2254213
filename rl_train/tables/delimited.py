"""Finds the delimiter and header of a text table, and the lines that messages point to.

DuckDB reads the data. Its own sniffer is not used, because it skips ragged rows as a preamble and
renames duplicate columns, both silently.
"""

import csv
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


class Record(NamedTuple):
    position: int  # among all records, empty ones included
    line: int  # as an editor shows it: a quoted value may span lines
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


@dataclass(frozen=True)
class Layout:
    path: Path
    delimiter: str
    header: Record
    num_titles: int  # rows above the header that hold anything

    def rows(self, strict: bool = False) -> Iterator[Record]:
        records = _records(self.path, self.delimiter, strict)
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


def find_layout(path: Path) -> Layout:
    samples = {each: _sample(path, each) for each in _DELIMITERS}
    delimiter = max(_DELIMITERS, key=lambda each: _agreement(samples[each]))
    if not _agreement(samples[delimiter]):
        delimiter = ","
    sample = samples[delimiter]
    if not sample:
        raise UserError(f"{path} is empty.")
    header = _header(sample)
    return Layout(path, delimiter, header, sample.index(header))


def _sample(path: Path, delimiter: str) -> list[Record]:
    return list(islice(_records(path, delimiter), _SAMPLE_ROWS))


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


def _records(path: Path, delimiter: str, strict: bool = False) -> Iterator[Record]:
    """The rows that hold anything."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=strict)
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

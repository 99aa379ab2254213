"""Chooses the columns of a large table that are loaded as numbers, and not as text.

Storing, stripping and parsing text again for each question takes most of the time of reading a
log. So a column whose first rows are plain numbers is parsed once, as the file is read. Such a
column is `n3` in place of `c3`, and holds finite doubles, with NULL for a gap. If a later cell is
anything else, the guess was wrong, and the table is loaded as text.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rl_train.tables.cell_sql import is_gap, plain_number, stripped
from rl_train.tables.cells import name_key

MIN_BYTES = 2**20
"""Smaller tables gain less than the choice costs."""
WRONG_GUESS = "a cell of a number column is not a plain number"

_SAMPLE_ROWS = 2_000


class WrongGuess(Exception):
    """A column that began with plain numbers holds something else."""


@dataclass(frozen=True)
class Cell:
    """SQL for one column of a file."""

    text: str
    double: str | None = None
    """If the file stores a number that its text would give exactly."""

    @property
    def number(self) -> str:
        return self.double or plain_number(self.text)


class NumberColumns:
    def __init__(self, is_candidate: Callable[[str], bool] | None = None) -> None:
        """`is_candidate` tells from a column's name that its text is unlikely to be wanted."""
        self._is_candidate = is_candidate
        self.keys: set[str] = set()
        """The `name_key` of each."""
        self.keeps_text = False
        """Whether their text is loaded beside them."""

    def choose(
        self, names: Sequence[str], cells: Sequence[Cell], scan: str, ask: Callable[[str], tuple]
    ) -> set[int]:
        """A file's number columns. Until `settle`, each file chooses afresh."""
        is_candidate = self._is_candidate
        if tried := [i for i, name in enumerate(names) if is_candidate and is_candidate(name)]:
            tests = ", ".join(
                f"bool_and(CASE WHEN isfinite({cells[i].number}) THEN true "
                f"WHEN NOT {is_gap(stripped(cells[i].text))} THEN false END)"
                for i in tried
            )
            answers = ask(f"SELECT {tests} FROM (FROM {scan} LIMIT {_SAMPLE_ROWS})")
            self.keys = {name_key(names[i]) for i, yes in zip(tried, answers, strict=True) if yes}
        return {i for i, name in enumerate(names) if name_key(name) in self.keys}

    def settle(self) -> None:
        """The choice so far holds for all files to come."""
        self._is_candidate = None

    def give_up(self) -> None:
        """For a file in which `1.200` may not be what it seems."""
        if self.keys:
            raise WrongGuess
        self.settle()

    def query(self, cells: Sequence[Cell], numbers: set[int], scan: str) -> str:
        """For the table `cells`. It fails with `WRONG_GUESS` at a cell that belies `numbers`."""
        selected = [
            f"{stripped(cell.text)} AS c{i}"
            for i, cell in enumerate(cells)
            if self.keeps_text or i not in numbers
        ]
        selected += (
            f"CASE WHEN parsed{i} BETWEEN -1e308 AND 1e308 THEN parsed{i} "
            f"WHEN NOT {is_gap(stripped(cells[i].text))} THEN error('{WRONG_GUESS}') END AS n{i}"
            for i in sorted(numbers)
        )
        parsed = "".join(f", {cells[i].number} AS parsed{i}" for i in sorted(numbers))
        return f"SELECT {', '.join(selected)} FROM (SELECT *{parsed} FROM {scan})"

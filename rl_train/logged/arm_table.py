"""The table that --arms names: a row for each arm, with its name and its features."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rl_train.bandit_model import catalogue
from rl_train.bandit_model.catalogue import Catalogue
from rl_train.bandit_model.model import Model, check_new_arms
from rl_train.errors import UserError, warn
from rl_train.logged import features, shown_arms
from rl_train.logged.log import NO_TREATMENT, Log
from rl_train.logged.options import Columns
from rl_train.logged.rows import may_lack_arms
from rl_train.logged.terms import MAX_ARM_FEATURES, scored_columns
from rl_train.tables import cells
from rl_train.tables.clock import ClockColumn
from rl_train.tables.encoder import Encoder
from rl_train.tables.reader import Table
from rl_train.tables.wide import LIST, WideColumn
from rl_train.tables.wide_fitting import summarised

_FRAME_NAME = Path("the data frame of arms")
_MIN_TITLES = 10
_WIDTHS, _WORDS = (64, 48, 32, 24, 16, 8, 4), 32  # the features of a wide column, and of text
_SAMPLE = slice(0, 2_000)


def opened(columns: Columns) -> Table | None:
    return None if columns.arms is None else Table(columns.arms, frame_name=_FRAME_NAME)


class ArmTable:
    def __init__(self, table: Table, key: str, is_exact: bool) -> None:
        """`is_exact` says that names which look alike are different arms."""
        self.table, self.key = table, key
        if table.num_rows > catalogue.MAX_ARMS:
            raise UserError(
                f"{table.path} has {table.num_rows:,} arms, and a model serves up to "
                f"{catalogue.MAX_ARMS:,} at a time."
            )
        self.names: list[str] = table.labels(key, known=NO_TREATMENT).tolist()
        self._rows: dict[str, int] = {}
        for row, name in enumerate(self.names):
            if (first := self._rows.setdefault(name, row)) != row:
                earlier = table.place(first, key).rpartition(", column")[0]
                cause = f"is repeated, after {earlier}. Give each arm one row."
                raise table.refusal(row, key, cause)
        if not is_exact:
            table.check_spellings(key, f" If they do differ, add --categorical={key}.")

    @classmethod
    def for_log(cls, table: Table, log: Log) -> "ArmTable":
        """Its key is named as the log's arms are. A server's log names them `arm`, whatever."""
        name = log.roles["action"]
        if log.is_served and not table.has(name):
            played = set(log.table.labels(name, _SAMPLE, known=cells.GAP_WORDS).tolist())
            counts = {
                column: len(played & set(map(cells.category, table.texts(column))))
                for column in table.plain_columns
            }
            likely = [column for column, count in counts.items() if 2 * count > len(played)]
            name = likely[0] if len(likely) == 1 else name
        return cls(table, _key(table, [name]), log.spells_arms_exactly)

    @classmethod
    def by_key(cls, table: Table, name: str) -> "ArmTable":
        return cls(table, _key(table, [name]), is_exact=False)

    @classmethod
    def for_model(cls, table: Table, model: Model, action: str) -> "ArmTable":
        """The model warns of a new name that looks like an old one."""
        return cls(table, _key(table, [model.require_catalogue().key, action]), is_exact=True)

    @property
    def lacks_it(self) -> str:
        """The rest of a sentence that starts with a logged arm."""
        return f"has no row in {self.table.path}.{{hint}} Every arm of the log needs one."

    def encoders(self, log: Log, columns: Columns) -> tuple[Encoder, Catalogue]:
        """For the log's features and for the arms', if they are within the limit together."""
        own = columns.within(self.table)
        named = (*own.feature, *own.text) if own.feature else ()
        names = [self.table.find(name) for name in named] or self.table.columns
        left_out = {self.key, *map(self.table.find, own.ignore)}
        names = [name for name in dict.fromkeys(names) if name not in left_out]
        chosen = set(map(self.table.find, (*own.feature, *own.categorical, *own.text)))
        shown, faults = shown_arms.columns(log, names), list[str]()
        try:
            context = log.fit_encoder(shown)
        except features.UnusableColumns as error:
            faults += error.faults
        for name in shown:
            warn(
                f"The log's column {name!r} is taken for that of the played arm at the time. If it "
                f"describes the visitor, rename it."
            )
        names = [name for name in names if name in chosen or not self._is_title(name)]
        if not names:
            raise UserError(
                f"{self.table.path} has no feature beside {self.key!r}. Add columns that describe "
                f"the arms, or leave out --arms."
            )
        try:
            encoder = features.fit_encoder(self.table, names, own.categorical, text=own.text)
        except features.UnusableColumns as error:
            faults += error.faults
        if faults:
            raise features.UnusableColumns(faults)
        context, encoder = self._within_limit(context, encoder)
        check_new_arms(self.names, ())
        return context, Catalogue(self.key, encoder)

    def values(self, encoder: Encoder, names: Sequence[str]) -> dict[str, Any]:
        """Each column's raw values for these arms."""
        rows = [self._rows[name] for name in names]
        return {name: values[rows] for name, values in self.table.values(encoder).items()}

    def on_offer(self, log: Log) -> list[str]:
        """The arms that a candidate may choose among, in the table's order."""
        plays = log.count_plays(self._rows, self.lacks_it)
        is_offered = plays > 0
        for row, arms in log.offers.arms() if log.offers else [(0, frozenset[str]())]:
            if lacking := sorted(arms - self._rows.keys()):
                raise UserError(
                    f"{log.table.place(row, log.roles['allowed'])}: {lacking[0][:60]!r} "
                    f"{self.lacks_it.replace('{hint}', '')}"
                )
            is_offered[[self._rows[arm] for arm in arms]] = True
            if not arms and may_lack_arms(plays):
                is_offered[:] = True
        return [name for name, offered in zip(self.names, is_offered, strict=True) if offered]

    def _within_limit(self, context: Encoder, own: Encoder) -> tuple[Encoder, Encoder]:
        """Gives the wide columns of both tables as many features as there is room for."""
        for width in _WIDTHS:
            arms, _ = own.replaced(
                summarised(self.table, _blank(c), width if c.kind == LIST else min(width, _WORDS))
                for c in _wide(own)
            )
            visitors, _ = context.replaced(
                replace(_blank(c), is_scored=True) for c in _wide(context) if len(c.outputs) > width
            )
            scores = len(scored_columns(visitors)) * min(arms.width + 1, MAX_ARM_FEATURES, width)
            if (visitors.width + scores + 1) * (arms.width + 1) <= catalogue.MAX_INPUTS:
                return visitors, arms
        visitors = Encoder([c for c in visitors.columns if not isinstance(c, ClockColumn)])
        catalogue.check_size(visitors, arms)
        return visitors, arms

    def _is_title(self, name: str) -> bool:
        """Such a column says no more than the key, and would add a feature with each new arm."""
        count = self.table.num_rows
        if count < _MIN_TITLES or name not in self.table.plain_columns:
            return False
        if self.table.holds_lists(name) or self.table.count_distinct(name) < count:
            return False
        if is_text := self.table.holds_plain_text(name):
            warn(
                f"{self.table.path}, column {name!r}: each arm has a value of its own, like a "
                f"title, so it is left out. --text={name} learns from its words, and "
                f"--ignore={name} leaves it out without this warning."
            )
        return is_text


def _wide(encoder: Encoder) -> list[WideColumn]:
    return [column for column in encoder.columns if isinstance(column, WideColumn)]


def _blank(column: WideColumn) -> WideColumn:
    return replace(column, is_scored=False, outputs=(), weights=column.weights[:, :0])


def _key(table: Table, names: Sequence[str]) -> str:
    for name in filter(None, names):
        if table.has(name):
            return table.find(name)
    try:
        return table.find(names[0])
    except UserError as error:
        raise UserError(f"{error} A table of arms needs that column, to name each arm.") from None

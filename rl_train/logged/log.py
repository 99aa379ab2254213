"""A table of past decisions, read by the roles of its columns."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from rl_train.bandit_model.model import MAX_ARMS
from rl_train.errors import UserError, did_you_mean, warn
from rl_train.logged import features, rhythms
from rl_train.logged.offer_column import OfferColumn
from rl_train.logged.options import Columns
from rl_train.logged.rankings import PositionColumn
from rl_train.logged.rows import Rows
from rl_train.logged.terms import scored_columns
from rl_train.runtime import memory
from rl_train.serving import columns as served
from rl_train.serving import decision_log
from rl_train.serving.offers import split_arms
from rl_train.tables import cells
from rl_train.tables.cells import letters_key
from rl_train.tables.clock import ClockColumn
from rl_train.tables.encoder import Encoder, NumberColumn
from rl_train.tables.reader import Paths, Table
from rl_train.tables.time_order import Order
from rl_train.tables.wide import TEXT

MIN_PROPENSITY = 1e-30  # Squared weights then cannot overflow.
NO_TREATMENT = ("none", "None")  # an arm, as beside the discounts 5 and 10

_BATCH_ROWS, _BATCH_CELLS = 32_768, 2**21
_MAX_SERVED_ARMS = 10 * MAX_ARMS
_MORE_ARMS = "A model serves more if a table describes them, with --arms."
# The names that `DecisionLog.export` writes need no flag.
_USUAL_NAMES = {
    "propensity": "propensity",
    "decision_id": served.ID,
    "allowed": served.ALLOWED,
    "position": served.POSITION,
}
_USUAL_TEXTS = (served.ID, served.ALLOWED, *served.PREFIXED)
_CALENDAR = re.compile(r"(?i)year|month|week|day|date|hour|minute|time|^d[st]$|batch|part")


class Log:
    """Its rows are oldest first, as far as a column tells."""

    def __init__(
        self,
        path: Paths,
        columns: Columns,
        others: Sequence[str] = (),
        arm_table: Table | None = None,
        encoder: Encoder | None = None,
    ) -> None:
        """`others` are columns that the caller reads itself, and so no features by default.

        `columns` may also name those of `arm_table`. `encoder` is that of a model to update.
        """
        known = encoder.columns if encoder else ()
        texts = [columns.action, columns.decision_id, columns.allowed, columns.position]
        texts += [columns.time, *columns.categorical, *columns.text, *others, *_USUAL_TEXTS]
        texts += [c.name for c in known if not isinstance(c, NumberColumn) or c.unit]
        texts += arm_table.columns if arm_table else ()
        wanted = set(map(letters_key, filter(None, texts)))
        own = {role: name for role, name in _USUAL_NAMES.items() if name in served.PLAIN}
        own |= {"action": "arm", "reward": "reward"}
        self.table = Table(
            path,
            frugal=True,
            wants_text=lambda name: letters_key(name) in wanted or features.names_ids(name),
            export_names={name: getattr(columns, role) or name for role, name in own.items()},
        )
        self.path, self.is_served = self.table.path, self.table.has_exports
        self.unseen: Counter[str] = Counter()
        self.scores: dict[str, np.ndarray] = {}
        """By column, [rows, features] that `read` gives in place of the encoder's."""
        self.columns = columns = columns.within(self.table, arm_table) if arm_table else columns
        self._ignored = {self.table.find(name) for name in columns.ignore}
        self._others = set(map(self.table.find, others))
        self.roles: dict[str, str] = {}
        for role in ("action", "reward", *_USUAL_NAMES):
            if (name := getattr(columns, role)) is not None:
                self._refuse_second_role(column := self.table.find(name), role)
                self.roles[role] = column
                if role in _USUAL_NAMES:
                    self.table.make_optional(column)
        for role, name in (_USUAL_NAMES | {"ranking": served.RANKING}).items():
            if letters_key(name) not in (letters_key(column.name) for column in known):
                self.assume(role, name)
        self._others |= self._beside_features()
        self._order = self._sort()
        self.time_column = self._order.column
        """The column by which the rows are known to be in time order, if there is one."""
        allowed, position = map(self.roles.get, ("allowed", "position"))
        self.offers = OfferColumn(self.table, allowed) if allowed else None
        self.positions = self._position_column(position) if position else None
        # Beside a first log's own column, which may count from 0.
        if self.positions and not self.table.is_exported(self.roles["position"]):
            self.assume("served position", served.POSITION)
        position = self.roles.get("served position")
        self._served_positions = self._position_column(position) if position else None

    @property
    def spells_arms_exactly(self) -> bool:
        """Whether names that look alike are different arms."""
        declared = map(self.table.find, self.columns.categorical)
        return self.is_served or self.roles["action"] in declared

    def warn_of_order(self) -> None:
        """For a half-life or a replay, which take the last row to be the newest."""
        if self.columns.time is None and (words := _doubt_of_order(self.table, self._order)):
            warn(words)

    def assume(self, role: str, name: str) -> None:
        """Gives the column `name` the role, if there is one and no flag says otherwise."""
        taken = {*self.roles.values(), *self._ignored, *map(self.table.find, self.columns.feature)}
        for column in self.table.columns:
            if letters_key(column) == letters_key(name) and column not in taken:
                self.table.make_optional(self.roles.setdefault(role, column))

    def find_arms(self) -> list[str]:
        """Every arm that was played or allowed, in sorted order."""
        # Over time a server retires arms and adds others, and any name may be one of them.
        limit = _MAX_SERVED_ARMS if self.is_served else MAX_ARMS
        column = self.roles["action"]
        if (count := self.table.count_distinct(column)) > limit:
            raise UserError(
                f"{self.path}, column {column!r}: {count:,} arms, and the limit is {limit:,}. "
                f"{_MORE_ARMS}"
            )
        arms: set[str] = set()
        for offered in self.offers.spelt_out() if self.offers else ():
            arms.update(offered)
            if len(arms) > limit:
                raise UserError(
                    f"{self.path}, column {self.roles['allowed']!r}: more than {limit:,} arms, "
                    f"the limit. {_MORE_ARMS}"
                )
        for rows in self.table.batches(_BATCH_ROWS):
            known = {*NO_TREATMENT, *(arms if self.is_served else ())}
            arms.update(self.table.coded_labels(column, rows, known)[0])
        if not self.spells_arms_exactly:
            self.table.check_spellings(column, f" If they do differ, add --categorical={column}.")
        return sorted(arms)

    def count_plays(self, indexes: Mapping[str, int], if_unknown: str) -> np.ndarray:
        played = (self._played(rows, indexes, if_unknown) for rows in self.table.batches())
        return np.sum([np.bincount(each, minlength=len(indexes)) for each in played], axis=0)

    def default_features(self) -> list[str]:
        """The columns that have no other role; none if --feature names the features.

        With a server's exports, only those that it was given.
        """
        others = {*self.roles.values(), *self._times(), *self._others, *self._ignored}
        names = [n for n in self.table.columns if n not in others and not self.columns.feature]
        return list(filter(self.table.is_exported, names)) if self.is_served else names

    def fit_encoder(self, left_out: Sequence[str] = ()) -> Encoder:
        """On the columns that --feature names, or else on all that have no other role."""
        text = [self.table.find(name) for name in self.columns.text]
        named = [self.table.find(name) for name in self.columns.feature]
        named += text * bool(named)
        for name in named:
            self._refuse_second_role(name, "feature")
        names = [n for n in named or self.default_features() if n not in self._ignored]
        for name in map(self.table.find, self.columns.categorical):
            if name not in (*names, self.roles.get("action")):
                raise UserError(f"--categorical names {name!r}, which is not a feature.")
        for name in text:
            if name not in names or name in map(self.table.find, self.columns.categorical):
                raise UserError(f"--text names {name!r}, which has another role, or is ignored.")
        for name in () if named else names:
            if re.search(r"propensit|^p_?score$|(^|[\W_])prob(ability)?$", name, re.IGNORECASE):
                advice = f"If it holds propensities, add --propensity={name}."
                warn(f"{name!r} is used as a feature. {advice}")
        names = [n for n in dict.fromkeys(names) if n not in map(self.table.find, left_out)]
        given = self.columns.categorical, self.is_served, text
        encoder = features.fit_encoder(self.table, names, *given)
        times = sorted(self._times() - self._ignored, key=lambda n: (n != self.time_column, n))
        roles = [self.roles[role] for role in ("action", "reward") if role in self.roles]
        clock = None if named or len(roles) < 2 else rhythms.find(self.table, times, *roles)
        return Encoder([*encoder.columns, clock]) if clock else encoder

    def grow(self, encoder: Encoder, room: int) -> tuple[Encoder, np.ndarray]:
        """With up to `room` features for this log's new values, and each old feature's place."""
        return features.grow(self.table, encoder, room, self.roles.get("ranking"))

    def check_features(self, encoder: Encoder) -> None:
        """For an encoder that was fitted elsewhere."""
        times = [each.name for each in encoder.columns if isinstance(each, ClockColumn)]
        for name in filter(self.table.has, times):
            self.table.make_optional(name)
        known = [self.table.find(c.name) for c in encoder.columns if c.name not in times]
        kinds = {self.table.find(c.name): c.kind for c in scored_columns(encoder)}
        for name in (text := set(map(self.table.find, self.columns.text))):
            if kinds.get(name) != TEXT:
                raise UserError(
                    f"The model does not read {name!r} as text. Fit a new one that does."
                )
        for name in known:
            self._refuse_second_role(name, "feature")
        given = set(map(self.table.find, self.columns.feature)) - self._ignored
        if self.columns.feature and given | text != set(known):
            raise UserError(
                f"The model's features are fixed: {', '.join(map(repr, known))}. Leave out "
                f"--feature, or fit a new model."
            )

    def batches(self, encoder: Encoder) -> list[slice]:
        size = _BATCH_CELLS // max(encoder.row_size, 1)
        return list(self.table.batches(min(max(size, 1), _BATCH_ROWS)))

    def outcomes(self, indexes: Mapping[str, int], if_unknown: str) -> tuple[np.ndarray, ...]:
        """Every row's arm and reward."""
        nothing = Encoder([])
        read = (self.read(rows, nothing, indexes, if_unknown) for rows in self.batches(nothing))
        return tuple(map(np.concatenate, zip(*((r.arms, r.rewards) for r in read), strict=True)))

    def read(
        self, rows: slice, encoder: Encoder, indexes: Mapping[str, int], if_unknown: str = ""
    ) -> Rows:
        """With every arm on offer, since learning does not depend on that.

        `if_unknown` says what is wrong with an arm that `indexes` lacks, with room for a {hint}.
        """
        played = self._played(rows, indexes, if_unknown)
        rewards = self.table.numbers(self.roles["reward"], rows)
        too_large = np.abs(rewards) > decision_log.MAX_REWARD
        self._refuse(too_large, rows, "reward", "is too large for a reward.")
        propensities = np.full(len(played), np.nan)
        if "propensity" in self.roles:
            propensities = self.table.chances(self.roles["propensity"], rows)
            outside = (propensities <= 0) | (propensities > 1)
            cause = "is outside (0, 1]. A propensity is the chance that the logged arm had."
            self._refuse(outside, rows, "propensity", cause)
            self._refuse(propensities < MIN_PROPENSITY, rows, "propensity", "is too close to 0.")
        if self.offers:
            self.offers.check(rows, self.table.labels(self.roles["action"], rows, indexes).tolist())
        positions = self.positions.read(rows) if self.positions else None
        if self._served_positions and positions is not None:
            positions += self._served_positions.read(rows)
        return Rows(
            self._features(encoder, rows),
            played,
            rewards,
            propensities,
            np.ones((1, len(indexes)), bool),
            offer_places=np.zeros(len(played), np.intp),
            positions=positions,
        )

    def read_all(self, encoder: Encoder, arms: Sequence[str]) -> Rows:
        count, width = self.table.num_rows, encoder.width
        what = f"Evaluating {count:,} rows of {width:,} features"
        memory.require(count * (16 * width + 200), what, "Use fewer rows or features.")
        indexes = {arm: index for index, arm in enumerate(arms)}
        whole = self.read(slice(0, 1), encoder, indexes)[np.zeros(count, np.intp)]
        for rows in self.batches(encoder):
            for name, values in vars(self.read(rows, encoder, indexes)).items():
                if values is not None and name != "offers":
                    getattr(whole, name)[rows] = values
        if self.offers:
            whole.offers, whole.offer_places = self.offers.masks(indexes)
        return whole

    def _beside_features(self) -> set[str]:
        """A server's own columns, and those that it was told to keep. Any part may lack them."""
        table = self.table
        found = {table.find(name) for name in served.PREFIXED if table.has(name)}
        for name in found - set(self.roles.values()):
            table.make_optional(name)
        for cell in table.counts(served.KEPT) if table.has(served.KEPT) else ():
            for name in map(table.find, filter(table.has, split_arms(cell))):
                found.add(name)
                if name not in (self.roles.get("action"), self.roles.get("reward")):
                    table.make_optional(name)
        return found

    def _features(self, encoder: Encoder, rows: slice) -> np.ndarray:
        others = [column for column in encoder.columns if column.name not in self.scores]
        if len(others) == len(encoder.columns):
            return self.table.encode(encoder, rows, self.unseen)
        found = self.table.encode(own := Encoder(others), rows, self.unseen)
        return np.hstack(
            [
                self.scores[name][rows] if name in self.scores else found[:, own.spans[name]]
                for name in encoder.spans
            ],
            dtype=float,
        )

    def _position_column(self, column: str) -> PositionColumn:
        """The rows of a part that lacks it were at the top."""
        counts_from_0 = "0" in map(cells.category, self.table.counts(column))
        self.table.make_optional(column, "0" if counts_from_0 else "1")
        return PositionColumn(self.table, column)

    def _sort(self) -> Order:
        name = self.columns.time
        if name:
            self._refuse_second_role(name := self.table.find(name), "time")
            self.table.make_optional(name)
        # Others are looked for first, while the rows are as they came.
        order = self.table.sort_by_likely_time([*self.roles.values(), name or ""], name is None)
        if name:
            self.table.sort_by_time(name)
            order.column = name
            order.times.add(name)
        return order

    def _times(self) -> set[str]:
        """The columns that say when the decision was made. No later request has such a time."""
        times = {*self._order.times, *map(self.table.find, _dated_folders(self.table))}
        return times - set(map(self.table.find, self.columns.categorical))

    def _played(self, rows: slice, indexes: Mapping[str, int], if_unknown: str) -> np.ndarray:
        names, places = self.table.coded_labels(self.roles["action"], rows, indexes)
        played = np.array([indexes.get(name, -1) for name in names], np.intp)[places]
        if (played < 0).any():
            hint = did_you_mean(names[places[played.argmin()]], indexes)
            self._refuse(played < 0, rows, "action", if_unknown.replace("{hint}", hint))
        return played

    def _refuse(self, wrong: np.ndarray, rows: slice, role: str, cause: str) -> None:
        if wrong.any():
            raise self.table.refusal(rows.start + int(wrong.argmax()), self.roles[role], cause)

    def _refuse_second_role(self, column: str, role: str) -> None:
        for other, name in self.roles.items():
            if name == column:
                raise UserError(
                    f"{self.path}, column {column!r} cannot be both {other} and {role}."
                )


def _doubt_of_order(table: Table, order: Order) -> str | None:
    """Where no flag names the time: a warning if rows were moved, or may be unsorted."""
    column = order.column or order.doubt
    if order.was_changed and column != served.TIME:
        return (
            f"The rows are taken in the order of {column!r}, oldest first. If that is not the "
            f"time of the decision, give --time=COL, or --time='' for the log's own order."
        )
    if order.doubt:
        return (
            f"The log's last row counts as the newest, which {column!r} does not bear out. If "
            f"that is the time of the decision, add --time={column}."
        )
    # Folders within a day's folder disturb the order by less than a day.
    outermost = {next(iter(part.keys.items())) for part, _ in table.parts if part.keys}
    name = min(outermost)[0] if len(outermost) > 1 else None
    if name and not column and not _CALENDAR.search(name) and name not in _dated_folders(table):
        return (
            f"The log's last row counts as the newest, but its rows come one {name!r} after "
            f"another. Name the time of the decision with --time=COL."
        )
    return None


def _dated_folders(table: Table) -> set[str]:
    """The columns that come from folders named like `day=2026-01-01`."""
    keys = (key for part, _ in table.parts for key in part.keys.items())
    return {name for name, value in keys if re.match(r"\d{4}-\d\d-\d\d", value)}

"""A table of past decisions, read by the roles of its columns."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from rl_train.errors import UserError, did_you_mean, warn
from rl_train.linear_model.model import MAX_ARMS
from rl_train.logged import log_order
from rl_train.logged.options import Columns
from rl_train.logged.rows import Rows
from rl_train.runtime import memory
from rl_train.serving import decision_log
from rl_train.tables import cells
from rl_train.tables.encoder import CategoryColumn, Column, Encoder
from rl_train.tables.reader import MAX_CATEGORIES, Paths, Table

MIN_PROPENSITY = 1e-30  # Squared weights then cannot overflow.
_BATCH_ROWS, _BATCH_CELLS = 32_768, 2**21
_FEW_CATEGORIES = 100
_MAX_SERVED_ARMS = 10 * MAX_ARMS
_NO_TREATMENT = ("none", "None")  # an arm, as beside the discounts 5 and 10
# The names that `DecisionLog.export` writes need no flag.
_USUAL_NAMES = {
    "propensity": "propensity",
    "decision_id": decision_log.ID_COLUMN,
    "allowed": decision_log.ALLOWED_COLUMN,
}


class Log:
    """Its rows are oldest first, as far as a column tells."""

    def __init__(self, path: Paths, columns: Columns, others: Sequence[str] = ()) -> None:
        """`others` are columns that the caller reads itself, and so no features by default."""
        self.table = Table(path, frugal=True)
        self.path = self.table.path
        self.unseen: Counter[str] = Counter()
        self._columns = columns
        self._ignored = {self.table.find(name) for name in columns.ignore}
        self._others = set(map(self.table.find, others))
        self.roles: dict[str, str] = {}
        for role in ("action", "reward", *_USUAL_NAMES):
            if (name := getattr(columns, role)) is not None:
                self._refuse_second_role(column := self.table.find(name), role)
                self.roles[role] = column
        for role, name in _USUAL_NAMES.items():
            self.assume(role, name)
        names = set(map(cells.name_key, self.table.columns))
        self._is_served = names.issuperset(decision_log.COLUMNS)
        self._order_warning = self._sort()

    @property
    def spells_arms_exactly(self) -> bool:
        """Whether names that look alike are different arms."""
        declared = map(self.table.find, self._columns.categorical)
        return self._is_served or self.roles["action"] in declared

    def warn_of_order(self) -> None:
        """For a half-life or a replay, which take the last row to be the newest."""
        if self._order_warning:
            warn(self._order_warning)

    def assume(self, role: str, name: str) -> None:
        """Gives the column `name` the role, if there is one and no flag says otherwise."""
        taken = {*self.roles.values(), *self._ignored, *map(self.table.find, self._columns.feature)}
        for column in self.table.columns:
            if _letters(column) == _letters(name) and column not in taken:
                self.roles.setdefault(role, column)

    def find_arms(self) -> list[str]:
        """Every arm that was played or allowed, in sorted order."""
        # Over time a server retires arms and adds others, and any name may be one of them.
        limit = _MAX_SERVED_ARMS if self._is_served else MAX_ARMS
        column = self.roles["action"]
        if (count := self.table.count_distinct(column)) > limit:
            raise UserError(
                f"{self.path}, column {column!r}: {count:,} arms, and the limit is {limit:,}."
            )
        arms: set[str] = set()
        for rows in self.table.batches(_BATCH_ROWS):
            if allowed := self.roles.get("allowed"):
                arms.update(*map(decision_log.split_arms, set(self.table.texts(allowed, rows))))
                if len(arms) > limit:
                    raise UserError(
                        f"{self.path}, column {allowed!r}: more than {limit:,} arms, the limit."
                    )
            known = {*_NO_TREATMENT, *(arms if self._is_served else ())}
            arms.update(self.table.labels(column, rows, known).tolist())
        if not self.spells_arms_exactly:
            self.table.check_spellings(column, f" If they do differ, add --categorical={column}.")
        return sorted(arms)

    def fit_encoder(self) -> Encoder:
        """On the columns that --feature names, or else on all that have no other role."""
        names = [self.table.find(name) for name in self._columns.feature]
        for name in names:
            self._refuse_second_role(name, "feature")
        if not names:
            others = {*self.roles.values(), *self._times(), *self._others}
            names = [name for name in self.table.columns if name not in others]
        names = [name for name in names if name not in self._ignored]
        for name in map(self.table.find, self._columns.categorical):
            if name not in (*names, self.roles["action"]):
                raise UserError(f"--categorical names {name!r}, which is not a feature.")
        for name in () if self._columns.feature else names:
            if re.search(r"propensit|^p_?score$|(^|[\W_])prob(ability)?$", name, re.IGNORECASE):
                advice = f"If it holds propensities, add --propensity={name}."
                warn(f"{name!r} is used as a feature. {advice}")
        try:
            return Encoder([self._fit_column(name) for name in dict.fromkeys(names)])
        except UserError as error:
            if re.search("(?i)leave it out|categorical", str(error)):
                flags = "--ignore=COL leaves a column out, and --categorical=COL lists it."
                raise UserError(f"{error} ({flags})") from None
            raise

    def check_features(self, encoder: Encoder) -> None:
        """For an encoder that was fitted elsewhere."""
        known = [self.table.find(column.name) for column in encoder.columns]
        for name in known:
            self._refuse_second_role(name, "feature")
        given = set(map(self.table.find, self._columns.feature)) - self._ignored
        if self._columns.feature and given != set(known):
            raise UserError(
                f"The model's features are fixed: {', '.join(map(repr, known))}. Leave out "
                f"--feature, or fit a new model."
            )

    def batches(self, encoder: Encoder, arms: Sequence[str]) -> list[slice]:
        size = _BATCH_CELLS // max(encoder.width, len(arms))
        return list(self.table.batches(min(max(size, 1), _BATCH_ROWS)))

    def ids(self, rows: slice) -> list[str] | None:
        column = self.roles.get("decision_id")
        return self.table.ids(column, rows) if column else None

    def read(self, rows: slice, encoder: Encoder, arms: Sequence[str]) -> Rows:
        indexes = {arm: index for index, arm in enumerate(arms)}
        played = self._played(rows, indexes)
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
        allowed = self._allowed(rows, indexes)
        excluded = ~allowed[np.arange(len(played)), played]
        self._refuse(excluded, rows, "allowed", "lacks the row's own arm. Write arms like a|b|c.")
        features = self.table.encode(encoder, rows, self.unseen)
        return Rows(features, played, rewards, propensities, allowed)

    def read_all(self, encoder: Encoder, arms: Sequence[str], **more: np.ndarray | None) -> Rows:
        """Of rows with one decision id, only the first. `more` are other fields of `Rows`."""
        count, width = self.table.num_rows, encoder.width
        memory.require(
            count * (16 * width + 17 * len(arms) + 200),
            f"Evaluating {count:,} rows of {width:,} features and {len(arms):,} arms",
            "Use fewer rows or features.",
        )
        whole = Rows(
            np.empty((count, width)),
            np.empty(count, np.intp),
            np.empty(count),
            np.empty(count),
            np.empty((count, len(arms)), bool),
            **more,
        )
        digests = np.arange(count)
        for rows in self.batches(encoder, arms):
            for name, values in vars(self.read(rows, encoder, arms)).items():
                if values is not None:
                    getattr(whole, name)[rows] = values
            if ids := self.ids(rows):
                digests[rows] = list(map(hash, ids))
        firsts = np.unique(digests, return_index=True)[1]
        return whole if len(firsts) == count else whole[np.sort(firsts)]

    def _sort(self) -> str | None:
        """Returns what to tell a user to whom the order matters."""
        if name := self._columns.time:
            self._refuse_second_role(self.table.find(name), "time")
            self.table.sort_by_time(name)
        if name is not None:
            return None
        return log_order.sort(self.table, self.roles.values())

    def _times(self) -> set[str]:
        """The column of --time, and folders named for their day. No later request has that day."""
        names = log_order.dated_folders(self.table)
        times = set(map(self.table.find, filter(None, [*names, self._columns.time])))
        return times - set(map(self.table.find, self._columns.categorical))

    def _fit_column(self, name: str) -> Column:
        try:
            (column,) = self.table.fit_encoder([name], self._columns.categorical).columns
        except UserError as error:
            if not self._is_served:
                raise
            # A server logs any text as a category, and its log is not for editing.
            column = self._commonest_categories(name)
            cause = re.split(r"(?<=\.) (?:Spell|Correct|Write|Group|Leave) ", str(error))[0]
            message = f"{cause} Each value is a category of its own, as it was to the server."
            limit = f" Of over {MAX_CATEGORIES:,}, only the {_FEW_CATEGORIES} commonest are kept."
            warn(message + limit)
        if isinstance(column, CategoryColumn):
            values = {cells.MISSING if c in cells.PANDAS_GAPS else c for c in column.categories}
            return CategoryColumn(column.name, tuple(sorted(values)))
        return column

    def _commonest_categories(self, name: str) -> CategoryColumn:
        counts: Counter[str] = Counter()
        for rows in self.table.batches(_BATCH_ROWS):
            counts.update(map(cells.category, self.table.texts(name, rows)))
        commonest = counts.most_common(_FEW_CATEGORIES if len(counts) > MAX_CATEGORIES else None)
        return CategoryColumn(name, tuple(category for category, _ in commonest))

    def _played(self, rows: slice, indexes: dict[str, int]) -> np.ndarray:
        names = self.table.labels(self.roles["action"], rows, indexes).tolist()
        played = np.array([indexes.get(name, -1) for name in names], np.intp)
        if (played < 0).any():
            hint = did_you_mean(names[played.argmin()], indexes)
            cause = f"is not one of the model's arms.{hint} If it is new, give it to --add_arm."
            self._refuse(played < 0, rows, "action", cause)
        return played

    def _allowed(self, rows: slice, indexes: dict[str, int]) -> np.ndarray:
        if "allowed" not in self.roles:
            return np.ones((rows.stop - rows.start, len(indexes)), bool)
        texts = self.table.texts(self.roles["allowed"], rows)
        masks = {}
        for text in set(texts):
            names = set(decision_log.split_arms(text))
            masks[text] = np.array([not names or arm in names for arm in indexes])
        return np.array([masks[text] for text in texts])

    def _refuse(self, wrong: np.ndarray, rows: slice, role: str, cause: str) -> None:
        if wrong.any():
            raise self.table.refusal(rows.start + int(wrong.argmax()), self.roles[role], cause)

    def _refuse_second_role(self, column: str, role: str) -> None:
        for other, name in self.roles.items():
            if name == column:
                raise UserError(
                    f"{self.path}, column {column!r} cannot be both {other} and {role}."
                )


def _letters(name: str) -> str:
    """Equal for `decision_id`, `Decision ID` and `decisionId`."""
    return re.sub(r"[\s_-]", "", cells.name_key(name))

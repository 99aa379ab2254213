"""How a model reads the features of its arms."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rl_train.bandit_model.shared_sums import SharedSums
from rl_train.errors import UserError, warn
from rl_train.tables import cells
from rl_train.tables.encoder import CategoryColumn, Encoder
from rl_train.tables.wide import WideColumn

MAX_ARMS = 100_000
"""In use at one time. Retired arms do not count."""
MAX_INPUTS = 4_096
"""(context features + 1) × (arm features + 1). Memory grows as its square, and time as its cube."""

_FAR, _TOO_FAR = 10.0, 1e9  # in standard deviations of the first table


@dataclass
class Catalogue:
    key: str
    """The column that names the arm, in a table of arms."""
    encoder: Encoder

    def describe(
        self, sums: list[SharedSums], arms: Mapping[str, int], values: Mapping[str, Sequence[Any]]
    ) -> np.ndarray:
        """Gives `arms`, by name and index, the raw `values` that each column has for them.

        Returns the place that each of an arm's inputs so far has among those from now on.
        """
        if not self.encoder.width:
            return np.zeros(1, int)
        places = self._add_categories(sums, values)
        features = self.encoder.encode(values)
        self._check_scale(features, list(arms), np.abs(sums[0].arm_inputs[:, :-1]).max(axis=0))
        for each in sums:
            each.set_features(np.fromiter(arms.values(), np.intp), features)
        return places

    def _add_categories(
        self, sums: list[SharedSums], values: Mapping[str, Sequence[Any]]
    ) -> np.ndarray:
        room = MAX_INPUTS // sums[0].arm_contexts.shape[1] - sums[0].arm_inputs.shape[1]
        columns = (each for each in self.encoder.columns if isinstance(each, CategoryColumn))
        new = {column.name: _new_categories(column, values[column.name]) for column in columns}
        wide = (each for each in self.encoder.columns if isinstance(each, WideColumn))
        new |= {column.name: column.common_new_terms(values[column.name]) for column in wide}
        encoder, places = self.encoder.grown(new, room)
        for column in encoder.columns:
            if isinstance(column, CategoryColumn) and (left_out := column.unseen(new[column.name])):
                warn(
                    f"The arms' column {column.name!r}: {len(left_out):,} new value(s), such as "
                    f"{min(left_out)[:40]!r}, count as no category, since the model is at its "
                    f"limit of {MAX_INPUTS:,} inputs."
                )
        places = np.append(places, encoder.width)
        if encoder.width > self.encoder.width:
            self.encoder = encoder
            for each in sums:
                each.widen_arms(places, encoder.width + 1)
        return places

    def _check_scale(self, features: np.ndarray, names: list[str], largest: np.ndarray) -> None:
        sizes = np.abs(features)
        for place in np.flatnonzero(sizes.max(axis=0) > np.maximum(_FAR, 3 * largest)):
            row, name = sizes[:, place].argmax(), self.encoder.feature_names[place]
            fact = (
                f"Arm {names[row][:60]!r}: its {name!r} lies {sizes[row, place]:.3g} standard "
                f"deviations from the mean of the model's first table"
            )
            if sizes[row, place] > _TOO_FAR:
                raise UserError(f"{fact}, which is too far for this model.")
            warn(f"{fact}. Check its units. It gets only a trial until it has rows of its own.")


def check_size(context: Encoder, arm: Encoder) -> None:
    if (size := (context.width + 1) * (arm.width + 1)) > MAX_INPUTS:
        widest = [
            max(each.columns, key=lambda column: len(column.feature_names))
            for each in (context, arm)
            if each.columns
        ]
        counts = " and ".join(f"{each.name!r} makes {len(each.feature_names):,}" for each in widest)
        raise UserError(
            f"The log's {context.width:,} features and the arms' {arm.width:,} make "
            f"({context.width:,} + 1) × ({arm.width:,} + 1) = {size:,} inputs, and the limit is "
            f"{MAX_INPUTS:,}. Leave columns out with --ignore, or group rare categories: {counts}."
        )


def _new_categories(column: CategoryColumn, values: Sequence[Any]) -> Counter[str]:
    new = column.unseen(Counter(map(column.spelling, values)))
    spellings = {cells.likeness_key(category): category for category in column.categories}
    for category in new:
        if other := spellings.get(cells.likeness_key(category)):
            warn(
                f"The arms' column {column.name!r}: {category[:40]!r} is a new category, though it "
                f"looks like another spelling of {other[:40]!r}."
            )
    return new

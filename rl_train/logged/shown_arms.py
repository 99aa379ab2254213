"""Columns of a log that hold the played arm's own features, like its price at that moment."""

from collections.abc import Iterable, Sequence

import numpy as np

from rl_train.logged.log import Log
from rl_train.tables import cells
from rl_train.tables.encoder import Encoder, NumberColumn

_SAMPLE, _FEW_ROWS = slice(0, 20_000), slice(0, 4_000)
_ALIKE_NUMBERS, _ALIKE_TEXTS = 0.6, 0.05


def columns(log: Log, names: Iterable[str]) -> list[str]:
    """Of the arms' columns `names`, those under which the log has the arm's value.

    A visitor may have an `age` as well as a film. But only the film's is much the same the next
    time that it is shown, and not the same for the next film that is shown.
    """
    if "action" not in log.roles:  # A sample of visitors.
        return []
    table, found = log.table, []
    taken = {*log.roles.values(), *map(table.find, log.columns.ignore)}
    for name in (name for name in names if table.has(name) and table.find(name) not in taken):
        sample = _FEW_ROWS if table.holds_lists(name) else _SAMPLE
        texts = np.array(table.texts(name, sample), object)
        is_known = _is_known(texts)
        arms = np.array(table.texts(log.roles["action"], sample))[is_known]
        values, alike = np.unique(texts[is_known], return_inverse=True)[1], _ALIKE_TEXTS
        if is_number := table.holds_numbers(name):
            numbers = table.numbers(name, sample, allow_gaps=True)
            values, alike = np.unique(numbers[is_known], return_inverse=True)[1], _ALIKE_NUMBERS
        order = arms.argsort(kind="stable")
        same = np.diff(values[order])[arms[order][1:] == arms[order][:-1]]
        other = np.diff(values)[arms[1:] != arms[:-1]]
        steps = [np.square(each) if is_number else each != 0 for each in (same, other)]
        if len(same) and len(other) and steps[0].mean() < alike * steps[1].mean():
            found.append(name)
    return found


def _is_known(texts: np.ndarray) -> np.ndarray:
    return np.array([text.lower() not in cells.GAP_WORDS for text in texts], bool)


def columns_beside(log: Log, arms: Encoder, context: Encoder) -> list[str]:
    """Those of a model's arms that are not also among its features of the context."""
    taken = {cells.name_key(column.name) for column in context.columns}
    return columns(log, (c.name for c in arms.columns if cells.name_key(c.name) not in taken))


def features(log: Log, names: Sequence[str], encoder: Encoder, rows: slice) -> np.ndarray:
    """[rows, encoder.width], with NaN for all that the log does not say."""
    found = np.full((rows.stop - rows.start, encoder.width), np.nan)
    for column in encoder.columns:
        if column.name in names:
            (values,) = log.table.values(own := Encoder([column]), rows).values()
            if isinstance(column, NumberColumn) and not column.unit:
                is_known = ~np.isnan(values)
            else:
                is_known = _is_known(values)
            found[is_known, encoder.spans[column.name]] = own.encode(
                {column.name: values[is_known]}
            )
    return found

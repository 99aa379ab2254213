"""What may name an arm."""

import re
from collections.abc import Sequence

from rl_train.errors import UserError, warn
from rl_train.tables import cells
from rl_train.tables.values import MAX_TEXT


def check_new(names: Sequence[str], arms: Sequence[str]) -> None:
    spellings = {cells.likeness_key(arm): arm for arm in arms}
    for name in names:
        if not name:
            raise UserError("An arm needs a name.")
        # No log could hold such a name, and every decision's row lists the allowed arms.
        if len(name) > MAX_TEXT or re.search(r"[\x00\ud800-\udfff]", name):
            raise UserError(f"{name[:60]!r} cannot name an arm: it is too long, or is not text.")
        if (other := spellings.setdefault(cells.likeness_key(name), name)) != name:
            message = f"{name!r} is a new arm, though it looks like another spelling of {other!r}."
            warn(f"{message} If it is a slip, retire it.")

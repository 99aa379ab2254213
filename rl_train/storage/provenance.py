"""What a run is made of beside its settings: the user's code and data, and what they played."""

import math
from typing import Any

from rl_train.errors import UserError
from rl_train.storage import migrations

Provenance = dict[str, Any]
"""By what a message calls each part: a digest, or a probe's checksums."""

CODE, AGENT = "the code of ", "the agent's "
EVAL_DATA = "the data of the evaluation environment"


def changes_since(header: dict[str, Any], now: Provenance) -> list[str]:
    return changes(header.get("provenance", {}), now) + migrations.edits(header, now.get(EVAL_DATA))


def changes(stored: Provenance, now: Provenance) -> list[str]:
    """Of the parts that both have."""
    return [name for name, was in stored.items() if not _is_same(was, now.get(name, was))]


def code_alone(provenance: Provenance) -> Provenance:
    """What does not depend on the settings."""
    return {k: v for k, v in provenance.items() if k.startswith(CODE)}


def listed(changed: list[str]) -> str:
    return "; ".join(changed[:6] + ["and more"] * (len(changed) > 6))


def refusal(changed: list[str], since: str) -> UserError:
    return UserError(
        f"This has changed since {since}: {listed(changed)}. Choose another --root_dir, or go on "
        "with --accept_changes, which mixes the earlier results with new ones."
    )


def _is_same(was: Any, now: Any) -> bool:
    if not (isinstance(was, list) and isinstance(now, list)):
        return was == now
    # Processors round differently.
    return all(math.isclose(*pair, rel_tol=1e-6) for pair in zip(was, now, strict=False))

"""What a run began with, beyond its command. It goes on with the same in any later release."""

import functools
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path
from typing import Any

from rl_train.errors import UserError
from rl_train.storage.run_folder import RunFolder


@dataclass(frozen=True)
class Beginning:
    """The default is that of a new run, which takes today's files and its own `num_steps`."""

    shipped: dict[str, str] = field(default_factory=dict, hash=False)
    """The text of each shipped gin file that was read, by its path among them."""
    budget: int | None = None
    """The steps that a `Share` is a share of."""
    is_probed: bool = True
    """A run that began without a probe takes up no mask that one finds, and is not refused."""

    @classmethod
    def of(cls, folder: RunFolder) -> "Beginning":
        header = folder.header()
        if header is None or not (folder.is_trained_in() or folder.stages()):
            return cls()
        return cls.from_json(header, folder.header_path)

    @classmethod
    def from_json(cls, record: Mapping[str, Any], path: Path) -> "Beginning":
        shipped, budget = record.get("shipped"), record.get("budget")
        shipped = _shipped_in_release_1() if shipped is None else shipped
        if not (isinstance(shipped, dict) and all(isinstance(t, str) for t in shipped.values())):
            raise UserError(f"{path} is damaged: it has no valid 'shipped'.")
        if not (budget is None or (isinstance(budget, int) and budget > 0)):
            raise UserError(f"{path} is damaged: it has no valid 'budget'.")
        return cls(shipped, budget, bool(record.get("is_probed")))

    def to_json(self) -> dict[str, Any]:
        return {"budget": self.budget, "shipped": self.shipped, "is_probed": self.is_probed}

    def differences(self, now: "Beginning") -> list[str]:
        """Only the user's own binding gives a run that has begun another budget."""
        if self.budget in (None, now.budget):
            return []
        return [f"train_eval.budget: {self.budget} there, {now.budget} here"]


@functools.cache
def _shipped_in_release_1() -> dict[str, str]:
    """That release did not store the files with its runs."""
    text = resources.files("rl_train.storage").joinpath("release_1.toml").read_text("utf-8")
    return tomllib.loads(text)

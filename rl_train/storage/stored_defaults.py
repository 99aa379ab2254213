"""What a run began with, beyond its command. It goes on with the same in any later release."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from rl_train.errors import UserError
from rl_train.storage.run_folder import RunFolder


@dataclass(frozen=True)
class StoredDefaults:
    """The default is that of a new run, which takes today's values and its own `num_steps`."""

    defaults: dict[str, str] = field(default_factory=dict, hash=False)
    """Gin text by binding name, for what the classes said when `agent` was the agent."""
    agent: str | None = None
    shipped: dict[str, str] = field(default_factory=dict, hash=False)
    """The same, for what the shipped files named in `experiments` said."""
    experiments: list[str] | None = field(default=None, hash=False)
    budget: int | None = None
    """The steps that a `Share` is a share of."""
    is_probed: bool = True
    """A run that began without a probe is not refused for what one shows."""
    bounds_as_written: bool = False
    """Whether a bound such as 1e9 is meant, and does not stand for none."""

    @classmethod
    def of(cls, folder: RunFolder) -> "StoredDefaults":
        header = folder.header()
        if header is None or not (folder.is_trained_in() or folder.stages()):
            return cls()
        return cls.from_json(header.get("beginning"), folder.header_path)

    @classmethod
    def from_json(cls, record: Any, path: Path) -> "StoredDefaults":
        try:
            found = cls(**record)
            texts = [*found.defaults.values(), *found.shipped.values(), *(found.experiments or ())]
            if all(isinstance(text, str) for text in texts) and (found.budget or 1) > 0:
                return found
        except (TypeError, AttributeError):
            pass
        raise UserError(f"{path} is damaged: it has no valid 'beginning'.")

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def differences(self, now: "StoredDefaults") -> list[str]:
        """Only the user's own binding gives a run that has begun another budget."""
        if self.budget in (None, now.budget):
            return []
        return [f"train_eval.budget: {self.budget} there, {now.budget} here"]

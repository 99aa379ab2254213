"""A study's folder, and `study.json`: which runs the study is made of."""

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rl_train import files
from rl_train.configuration.checks import local_path
from rl_train.run_folder import RunFolder

FORMAT_VERSION = 1


@dataclass
class Variant:
    """One experiment at one combination of swept values."""

    experiment: str
    values: dict[str, str]
    """Gin text by binding name, for the sweeps that have an effect on this experiment."""
    folder: str
    """Relative to `runs/`, and to `confirmation/`."""
    agent: str
    problem: dict[str, Any]
    """The environment's `name`, `settings` (gin text by parameter) and `data` (a digest or None).
    Variants can be compared if this and `steps` are equal."""
    steps: int
    settings: dict[str, str]
    """What a resumed study is held to."""
    seeds: list[int] = field(default_factory=list)
    fresh_seeds: list[int] = field(default_factory=list)
    """Seeds that took no part in choosing a sweep's winner, for it and its runner-up."""


class StudyFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = local_path(path)
        self.manifest_path = self.path / "study.json"

    def variants(self) -> list[Variant]:
        """Empty for a new folder."""
        if not self.manifest_path.exists():
            return []
        stored = files.read_json(self.manifest_path, FORMAT_VERSION)
        return [Variant(**variant) for variant in stored["variants"]]

    def write(self, variants: list[Variant]) -> None:
        stored = [dataclasses.asdict(variant) for variant in variants]
        files.write_json(self.manifest_path, {"format_version": FORMAT_VERSION, "variants": stored})

    def threads(self) -> int | None:
        """The thread count of the runs so far."""
        folders = (self.run_folder(each, seed) for each in self.variants() for seed in each.seeds)
        return next((header["threads"] for folder in folders if (header := folder.header())), None)

    def run_folder(self, variant: Variant, seed: int) -> RunFolder:
        kind = "confirmation" if seed in variant.fresh_seeds else "runs"
        return RunFolder(self.path / kind / variant.folder / f"seed_{seed}")

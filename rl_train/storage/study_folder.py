"""A study's folder, and `study.json`: which runs the study is made of."""

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, get_origin

from rl_train import redaction
from rl_train.configuration.checks import local_path
from rl_train.errors import UserError
from rl_train.storage import files, migrations
from rl_train.storage.migrations import FORMAT_VERSION
from rl_train.storage.run_folder import RunFolder, StoredDefaults, is_finished

_REPAIR = "Delete it and repeat the study's command, which keeps the runs that have finished."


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
    ranked_by: dict[str, str] | None = None
    """The `metric` and `direction` to rank by, if the user chose a figure from `info`."""
    beginning: dict[str, Any] = field(default_factory=dict)
    """A `StoredDefaults`, which all its runs share, also those of seeds that are added later."""
    provenance: dict[str, Any] = field(default_factory=dict)
    """As the latest command found it. Each run has its own too."""
    accepted_changes: list[str] = field(default_factory=list)


class StudyFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = local_path(path)
        self.manifest_path = self.path / "study.json"

    def variants(self) -> list[Variant]:
        """Empty for a new folder."""
        if not self.manifest_path.exists():
            return []
        try:
            stored = files.read_json(self.manifest_path, FORMAT_VERSION)
            variants = [Variant(**each) for each in migrations.study(stored, self.path)["variants"]]
            if not all(map(_is_whole, variants)):
                raise TypeError("a variant is not whole")
        except (KeyError, TypeError, AttributeError) as error:
            raise UserError(f"{self.manifest_path} is damaged: {error}. {_REPAIR}") from None
        except files.Damaged as error:
            raise UserError(f"{error}. {_REPAIR}") from None
        return variants

    def write(self, variants: list[Variant]) -> None:
        stored = [asdict(variant) for variant in variants]
        files.write_json(self.manifest_path, {"format_version": FORMAT_VERSION, "variants": stored})

    def threads(self) -> int | None:
        """The thread count of the runs so far."""
        headers = (header for variant in self.variants() for header in self.headers(variant))
        return next((header["threads"] for header in headers if "threads" in header), None)

    def beginning(self, variants: list[Variant], folder: str) -> StoredDefaults | None:
        """Of the first of `variants`. With none, as after a lost `study.json`, that of a run in
        this folder of `runs/`. None if nothing has begun.
        """
        if variants:
            return StoredDefaults.from_json(variants[0].beginning, self.manifest_path)
        home = self.path / "runs" / folder
        for path in itertools.chain(home.glob("seed_*"), home.glob("*/seed_*")):
            with contextlib.suppress(UserError):
                if (found := StoredDefaults.of(RunFolder(path))) != StoredDefaults():
                    return found
        return None

    def headers(self, variant: Variant) -> Iterator[dict[str, Any]]:
        """Of the runs that have begun. One that is damaged is its own run's trouble."""
        for seed in (*variant.seeds, *variant.fresh_seeds):
            if header := _readable_header(self.run_folder(variant, seed)):
                yield header

    def summary(self, variant: Variant, seed: int) -> dict[str, Any] | None:
        """None until the run has finished. Refuses one that is damaged or is another run's."""
        folder = self.run_folder(variant, seed)
        if (summary := folder.summary()) is None:
            return None
        header = _readable_header(folder) or {}
        wanted = variant.settings | {"train_eval.seed": str(seed)}
        stored = header.get("settings", {}) | {"train_eval.seed": str(summary["seed"])}
        differing = [
            n for n, text in stored.items() if not redaction.is_masked_as(wanted.get(n, text), text)
        ]
        if header.get("problem", variant.problem)["data"] != variant.problem["data"]:
            differing.append("the environment's data")
        if differing:
            raise UserError(f"{folder.path} holds another run, which differs in {differing[0]}.")
        return summary

    def is_finished(self, variant: Variant, seed: int) -> bool:
        """With a sound summary. Training it again mends another, or fails and says why."""
        with contextlib.suppress(UserError):
            return is_finished(self.summary(variant, seed), variant.steps)
        return False

    def run_folder(self, variant: Variant, seed: int) -> RunFolder:
        kind = "confirmation" if seed in variant.fresh_seeds else "runs"
        return RunFolder(self.path / kind / variant.folder / f"seed_{seed}")


def _readable_header(folder: RunFolder) -> dict[str, Any] | None:
    with contextlib.suppress(UserError):
        return folder.header()
    return None


def _is_whole(variant: Variant) -> bool:
    kinds: Any = {each.name: get_origin(each.type) or each.type for each in fields(Variant)}
    del kinds["ranked_by"]
    return (
        all(isinstance(getattr(variant, name), kind) for name, kind in kinds.items())
        and all(isinstance(seed, int) for seed in (*variant.seeds, *variant.fresh_seeds))
        and variant.problem.keys() >= {"name", "settings", "data"}
        and (variant.ranked_by is None or is_rule(variant.ranked_by))
    )


def is_rule(rule: Any) -> bool:
    """Whether this is a sound `ranked_by`."""
    return (
        isinstance(rule, dict)
        and isinstance(rule.get("metric"), str)
        and rule.get("direction") in ("max", "min")
    )

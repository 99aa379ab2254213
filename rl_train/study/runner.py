"""Runs what a study still lacks and then its sweeps' winners, and sends them to any mirror."""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from rl_train.errors import TrainingError
from rl_train.loop.display import ProgressLine
from rl_train.mirror.copies import Client, Unreachable
from rl_train.report import reading
from rl_train.storage.run_folder import RunFolder
from rl_train.storage.study_folder import StudyFolder, Variant
from rl_train.study.planning import Recipes
from rl_train.study.pool import Job, Pool
from rl_train.study.tasks import note_failure

NODE_PATIENCE_SECONDS = 600.0
"""How long a store may fail when results have no other way home."""
FIRST_FRESH_SEED = 1_000_000


class RunCopies:
    """With no mirror: the workers train in the study's folder, and nothing is copied."""

    notice = ""

    def before(self, runs: Iterable[RunFolder]) -> None:
        """`study.json` has been written with these runs, and training is about to start."""

    def during(self, training: Iterable[RunFolder]) -> None:
        """Called every moment."""

    def after(self, run: RunFolder) -> None:
        """The run has finished or failed."""

    def settle(self) -> None:
        """Returns once the study's folder holds all results."""

    def close(self) -> None:
        """The workers have stopped, perhaps in the middle of runs."""


class _Mirrored(RunCopies):
    def __init__(self, client: Client, study: Path) -> None:
        self._client, self._study = client, study
        self._seen: set[Path] = set()
        self._watched: dict[Path, RunFolder] = {}

    def during(self, training: Iterable[RunFolder]) -> None:
        self._client.check()

    def before(self, runs: Iterable[RunFolder]) -> None:
        """The folder may have got further than the mirror, or have been trained without one."""
        for run in runs:
            if run.path not in self._seen and run.header_path.exists():
                self._client.keep(run.path, self._below(run), is_released=True)
            self._seen.add(run.path)

    def _below(self, run: RunFolder) -> str:
        return run.path.relative_to(self._study).as_posix()


class SentByStudy(_Mirrored):
    """The workers train in the study's folder, and never wait for the store."""

    def during(self, training: Iterable[RunFolder]) -> None:
        super().during(training)
        for run in training:
            if run.path not in self._watched:
                self._watched[run.path] = run
                self._client.keep(run.path, self._below(run))

    def after(self, run: RunFolder) -> None:
        self._watched.pop(run.path, None)
        self._client.keep(run.path, self._below(run), is_released=True)

    def close(self) -> None:
        for run in list(self._watched.values()):
            self.after(run)


class SentByWorkers(_Mirrored):
    """The workers train on their own disks, and the study fetches each run when it has ended."""

    notice = "A run counts here once it has ended. A report on the mirror shows those under way."

    def before(self, runs: Iterable[RunFolder]) -> None:
        super().before(runs)
        self._client.keep(self._study, is_lead=True, is_flushing=True)
        self.settle()

    def after(self, run: RunFolder) -> None:
        self._client.fetch(run.path, "train", self._below(run))

    def settle(self) -> None:
        try:
            self._client.wait(NODE_PATIENCE_SECONDS)
        except Unreachable as error:
            raise TrainingError(
                f"The mirror at {self._client.url} cannot be reached: {error}. The same command "
                "goes on."
            ) from None


@dataclass
class Runner:
    study: StudyFolder
    pool: Pool
    variants: list[Variant]
    recipes: Recipes
    copies: RunCopies = field(default_factory=RunCopies)
    failures: int = 0

    def run_seeds(self, seeds: range) -> None:
        for variant in self._named():
            variant.seeds = sorted({*variant.seeds, *seeds})
        self._train(
            "runs", [(variant, seed) for variant in self._named() for seed in variant.seeds]
        )

    def confirm_winners(self, count: int) -> None:
        """The best of many means is too good by chance, so it is measured again, beside its
        runner-up, on seeds that took no part in the choice.
        """
        finalists = [
            variant
            for rivals in reading.sweeps(self.variants)
            for variant in reading.ranked(self.study, rivals)[:2]
            if variant.folder in self.recipes
        ]
        for variant in finalists:
            fresh = range(FIRST_FRESH_SEED, FIRST_FRESH_SEED + count)
            variant.fresh_seeds = sorted({*variant.fresh_seeds, *fresh})
        pairs = [(variant, seed) for variant in finalists for seed in variant.fresh_seeds]
        self._train("runs on fresh seeds", pairs)

    def _named(self) -> list[Variant]:
        return [variant for variant in self.variants if variant.folder in self.recipes]

    def _train(self, what: str, pairs: list[tuple[Variant, int]]) -> None:
        self.study.write(self.variants)
        runs, steps = {}, {}
        for variant, seed in pairs:
            if not self.study.is_finished(variant, seed):
                folder = self.study.run_folder(variant, seed)
                recipe = self.recipes[variant.folder]
                job = Job("train", (recipe, folder.path, seed), recipe)
                runs[job], steps[job] = folder, variant.steps
        self.copies.before(
            self.study.run_folder(variant, seed)
            for variant in self.variants
            for seed in (*variant.seeds, *variant.fresh_seeds)
        )
        if not runs:
            return
        done, failed = len(pairs) - len(runs), {}
        with contextlib.closing(ProgressLine(done, len(pairs))) as line:
            if done:
                line.say(f"{done:,} of {len(pairs):,} {what} had already finished.")
            if self.copies.notice:
                line.say(self.copies.notice)

            def show() -> None:
                under_way = self.pool.running()
                self.copies.during(runs[job] for job in under_way)
                share = sum(min(1, runs[job].last_step() / steps[job]) for job in under_way)
                trouble = f"{self.failures:,} failed" if self.failures else ""
                if done or share:
                    line.show(done + share, f"{done:,}/{len(pairs):,} {what}", trouble)

            for job, outcome in self.pool.run(runs, show):
                done += 1
                folder = runs[job]
                name = folder.path.relative_to(self.study.path)
                for message in outcome.warnings:
                    line.say(f"Warning: {name}: {message}")
                if outcome.error:
                    self.failures += 1
                    line.say(f"Failed: {name}: {outcome.error}")
                    failed[job] = outcome.error
                self.copies.after(folder)
        self.copies.settle()
        for job, error in failed.items():
            path = runs[job].failure_path
            if error not in (text := path.read_text("utf-8", "replace") if path.exists() else ""):
                note_failure(runs[job], f"{error}\n\n{text}".strip())

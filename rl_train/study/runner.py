"""Runs what a study still lacks, then its sweeps' winners on fresh seeds."""

import contextlib
from dataclasses import dataclass, field

from rl_train.loop.display import ProgressLine
from rl_train.report import ranking
from rl_train.storage.study_folder import StudyFolder, Variant
from rl_train.study.copies import RunCopies
from rl_train.study.planning import Recipes
from rl_train.study.pool import Job, Pool
from rl_train.study.tasks import note_failure

FIRST_FRESH_SEED = 1_000_000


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
            for rivals in ranking.sweeps(self.variants)
            for variant in ranking.ranked(self.study, rivals)[:2]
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
            if not ranking.finished_summary(self.study, variant, seed):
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

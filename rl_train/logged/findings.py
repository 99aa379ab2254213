"""An evaluation as tables and sentences, for the terminal and the page alike."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rl_train.comparisons import verdicts
from rl_train.documents import wording
from rl_train.documents.tables import TextTable
from rl_train.documents.wording import printable
from rl_train.logged import changes, estimators, leaks
from rl_train.logged.changes import ArmFigures
from rl_train.logged.evaluation import LogEvaluation, Result
from rl_train.logged.own_policies import OwnPolicy
from rl_train.logged.policies import BestArm

ESTIMATED = (
    "The log lacks propensities, so they were estimated. Every result assumes that the logger saw "
    "only these features and the time, and no interval includes the error of that estimate."
)
GROUPED = (
    "The rows come one arm after another. If the arms were also played in turn, whatever else "
    "changed with time counts as a difference between them."
)
RANKED = (
    "Values are for one position of a ranking. They assume that an arm's reward depends on the "
    "features and its own position, and not on the arms shown with it. Learners are not replayed."
)
OWN = "A policy of your own is judged fairly only if it was not fitted on these rows' rewards."

_MAX_ARMS_SHOWN = 12


@dataclass(frozen=True)
class Change:
    """The arms whose shares a candidate would move most, and then the rest as one."""

    labels: list[str]
    logger: ArmFigures
    candidate: ArmFigures


class LogFindings:
    def __init__(self, evaluation: LogEvaluation, arms: Sequence[str]) -> None:
        self.evaluation, self.arms = evaluation, arms
        self.label = " (estimated propensities)" if evaluation.estimated else ""
        self._digits = verdicts.Digits(evaluation.logger)
        self._shown, self._number = self._digits.mean, self._digits.number
        self.rival = "the logging policy"
        if baseline := evaluation.baseline:
            self.rival = f"the baseline ({name_of(baseline)})"

    def lead(self) -> list[str]:
        """What a manager needs."""
        if not (best := self.evaluation.featured) or not best.verdict.span:
            return [
                f"This log cannot tell whether any candidate would earn more than {self.rival}."
            ]
        own, rival = best.estimate.value, self.evaluation.rival
        means = own, rival, best.estimate.difference
        return [
            self._digits.gain((name_of(best) + self.label, self.rival), means, best.verdict.span),
            f"That is {self._number(own.value)} a decision, against {self._number(rival.value)}."
            f"{self._beside_best_arm()}",
        ]

    def kinds(self) -> tuple[str, TextTable, str] | None:
        """A title, the featured candidate's kinds of visitor, and how much those explain."""
        if not (kinds := self.evaluation.kinds) or not (best := self.evaluation.featured):
            return None
        rows = []
        for kind in sorted(kinds, key=lambda kind: -kind.share):
            first, *others = np.argsort(-kind.chances, kind="stable")[:3]
            shown = [first, *(arm for arm in others if kind.chances[arm] >= 0.1)]
            arms = ", ".join(f"{self._arm(arm)} ({kind.chances[arm]:.0%})" for arm in shown)
            who = printable(", and ".join(kind.conditions) or "Everyone")
            rows.append([who, f"{kind.share:.0%}", arms])
        explained = sum(kind.share * kind.chances.max() for kind in kinds)
        what = "Shown first" if self.evaluation.ranked else "Would get"
        return (
            f"Who would get which arm from {name_of(best)}",
            TextTable([f"Kind of visitor{self.label}", "Share of visitors", what], rows),
            f"This is a sketch: it accounts for {explained:.0%} of the policy's decisions.",
        )

    def logger(self) -> str:
        earned = f"The logging policy earned {self._shown(self.evaluation.logger)} a decision."
        if baseline := self.evaluation.baseline:
            value = f"would have earned {self._shown(baseline.estimate.value)}"
            if not baseline.verdict.span:
                value = f"cannot be judged. {printable(baseline.verdict.reason)}".removesuffix(".")
            earned += f"\nDifferences are from {self.rival}, which {value}."
        if not (newest := self.evaluation.newest):
            return earned
        return (
            f"The candidates' gains changed over time, so only the newest {newest:,} rows are "
            f"judged.\n{earned}"
        )

    def assumptions(self) -> list[str]:
        evaluation = self.evaluation
        found = [ESTIMATED] * evaluation.estimated + [GROUPED] * evaluation.grouped_by_arm
        return found + [RANKED] * evaluation.ranked

    def remarks(self) -> list[str]:
        """What a reader must know of particular candidates."""
        results, found = [*self.evaluation.results, *filter(None, [self.evaluation.baseline])], []
        for result in results:
            if isinstance(result.candidate, BestArm):
                shares = result.by_arm.shares
                picks = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)]
                shown = [f"{self._arm(arm)} ({shares[arm]:.0%} of rows)" for arm in picks[:3]]
                shown += [f"{len(picks) - 3:,} more"] * (len(picks) > 3)
                arms = wording.listed(shown) if len(picks) > 1 else self._arm(picks[0])
                what = "ranks the arms" if self.evaluation.ranked else "plays the single arm"
                found.append(f"BestArm {what} that did best on other rows: {arms}.")
            if not result.candidate.knows_all_chances:
                found.append(f"{name_of(result)} is judged by self-normalised IPS.")
        return found + [OWN] * any(isinstance(each.candidate, OwnPolicy) for each in results)

    def leaks(self) -> list[str]:
        return list(map(printable, leaks.messages(self.evaluation.leaks)))

    def summary(self) -> TextTable:
        header = ["Value", "Difference", "Effective rows", "Mean weight", "Largest row"]
        rows = [
            [
                name_of(result),
                self._shown(result.estimate.value),
                self._shown(result.estimate.difference, "+"),
                f"{result.overlap.effective_sample_size:,.1f}",
                f"{result.overlap.mean_weight.value:,.2f}",
                f"{result.overlap.largest_share:.1%}",
            ]
            for result in self.evaluation.results
        ]
        return self._table(header, rows)

    def estimates(self, differences: bool = False) -> TextTable:
        def shown(each: estimators.PolicyEstimate | None) -> str:
            if each is None:
                return wording.NOTHING
            return self._shown(each.difference, "+") if differences else self._shown(each.value)

        rows = [
            [name_of(result), *(shown(result.estimates.get(name)) for name in estimators.NAMES)]
            for result in self.evaluation.results
        ]
        return self._table(list(estimators.NAMES.values()), rows)

    def replays(self) -> TextTable:
        rows = []
        for result in self.evaluation.results:
            if run := result.replay:
                figures = [f"cannot tell: {run.obstacle}", wording.NOTHING]
                if run.mean:
                    late = run.mean_from(len(run.rewards) // 2)
                    figures = [self._shown(run.mean), self._shown(late)]
                kept = [f"{len(run.rewards):,}", f"{run.share_kept:.2%}"]
                rows.append([name_of(result), *kept, *figures])
        return self._table(["Rows kept", "Share kept", "Mean reward", "Second half"], rows)

    def change(self, result: Result) -> Change:
        logger = self.evaluation.logger_by_arm
        arms = changes.most_changed(logger, result.by_arm, _MAX_ARMS_SHOWN)
        others = len(self.arms) - len(arms)
        labels = [*map(self._arm, arms), *[f"The other {others:,} arms"] * bool(others)]
        return Change(labels, logger.among(arms), result.by_arm.among(arms))

    def change_table(self, result: Result) -> TextTable:
        change, rows = self.change(result), []
        before, after = change.logger, change.candidate
        for place, label in enumerate(change.labels):
            shares = [_percent(each.shares[place]) for each in (before, after)]
            rewards = [self._number(each.rewards[place]) for each in (before, after)]
            rows.append([label, *shares, *rewards, f"{after.effective_rows[place]:,.0f}"])
        if blind := result.candidate.blind_spot:
            unknown = [wording.NOTHING] * 2
            rows.append(["Arms that the log lacks", "0%", _percent(blind.share), *unknown, "0"])
        header = ["Logger's share", "Its share", "Logger's reward", "Its reward", "Effective rows"]
        return TextTable([f"Arm{self.label}", *header], rows)

    def change_sentence(self, result: Result) -> str:
        before, after = self.evaluation.logger_by_arm.shares, result.by_arm.shares
        moved = np.maximum(before - after, 0).sum()
        words = f"{name_of(result)} would move at least {moved:.0%} of decisions to other arms."
        if len(before) > _MAX_ARMS_SHOWN + 1:
            theirs, own = (
                min(np.searchsorted(np.sort(each)[::-1].cumsum(), each.sum() / 2) + 1, len(each))
                for each in (before, after)
            )
            words += (
                f" Half of its decisions would go to {wording.counted(int(own), 'arm')}, and half "
                f"of the logger's went to {theirs:,}."
            )
        return words

    def verdicts(self) -> list[str]:
        return list(map(self._verdict, self.evaluation.results))

    def conclusion(self) -> str:
        outcomes = {result.verdict.outcome for result in self.evaluation.results}
        better = list(map(name_of, self.evaluation.better))
        words = verdicts.conclusion(outcomes, better, self.rival) + self._beside_best_arm()
        newest = self.evaluation.newest
        return f"Verdict{self.label}{f' on the newest {newest:,} rows' if newest else ''}: {words}"

    def _beside_best_arm(self) -> str:
        """A logger is often a random test, which one arm for everyone may beat as well."""
        winner, best = self.evaluation.winner, self.evaluation.best_arm
        if not (winner and best):
            return ""
        arm = int(best.by_arm.shares.argmax())
        what = "the best single arm" + f" ({self._arm(arm)})" * bool(best.by_arm.shares[arm] > 0.7)
        what = "the best fixed ranking" if self.evaluation.ranked else what
        if isinstance(winner.candidate, BestArm):
            return f" It gives everyone {what}."
        if not (verdict := winner.over_best_arm) or not verdict.span:
            return f" The log cannot tell whether it beats {what}."
        words = {verdicts.BETTER: "also beats", verdicts.WORSE: "does not beat"}
        how = words.get(verdict.outcome, "is not shown to beat")
        return f" It {how} {what}: the difference is {self._digits.span(verdict.span, '+')}."

    def _verdict(self, result: Result) -> str:
        start = f"{name_of(result)}{self.label}: {result.verdict.outcome}"
        if result.verdict.span is None:
            return f"{start}. {printable(result.verdict.reason)} {result.verdict.advice}"
        difference = self._digits.difference(result.verdict.span, len(self.evaluation.results))
        return f"{start}. {difference} {result.verdict.advice}".strip()

    def _arm(self, arm: int) -> str:
        return wording.shortened(printable(self.arms[arm]), 40)

    def _table(self, header: list[str], rows: list[list[str]]) -> TextTable:
        return TextTable([f"Policy{self.label}", *header], rows)


def _percent(share: float) -> str:
    return f"{share:.1%}" if share >= 0.01 else f"{100 * share:.2g}%" if share >= 1e-5 else "0%"


def name_of(result: Result) -> str:
    return printable(result.candidate.name)

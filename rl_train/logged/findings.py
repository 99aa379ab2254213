"""An evaluation as tables and sentences, for the terminal and the page alike."""

import math

from rl_train.documents import wording
from rl_train.documents.tables import Table
from rl_train.documents.wording import printable
from rl_train.logged import estimators, leaks, verdicts
from rl_train.logged.estimators import Mean
from rl_train.logged.evaluation import Evaluation, Result

ESTIMATED = (
    "The log has no propensities, so they were estimated. Every result assumes that the logger saw "
    "only these features and the time, and no interval includes the error of that estimate."
)
GROUPED = (
    "The rows come one arm after another. If the arms were also played in turn, whatever else "
    "changed with time counts as a difference between them."
)


class Findings:
    def __init__(self, evaluation: Evaluation) -> None:
        self.evaluation = evaluation
        self.label = " (estimated propensities)" if evaluation.estimated else ""
        # All figures share the decimals that show the logger's own margin.
        scale = 2 * evaluation.logger.error or abs(evaluation.logger.value) or 1
        self._decimals = max(0, 1 - math.floor(math.log10(scale)))

    def logger(self) -> str:
        return f"The logging policy earned {self._shown(self.evaluation.logger)} a decision."

    def assumptions(self) -> list[str]:
        evaluation = self.evaluation
        return [ESTIMATED] * evaluation.estimated + [GROUPED] * evaluation.grouped_by_arm

    def leaks(self) -> list[str]:
        return list(map(printable, leaks.messages(self.evaluation.leaks)))

    def summary(self) -> Table:
        header = ["Value", "Difference", "Effective rows", "Mean weight", "Largest row"]
        rows = [
            [
                name_of(result),
                self._shown(result.estimates["dr"].value),
                self._shown(result.estimates["dr"].difference, "+"),
                f"{result.overlap.effective_sample_size:,.1f}",
                f"{result.overlap.mean_weight.value:,.2f}",
                f"{result.overlap.largest_share:.1%}",
            ]
            for result in self.evaluation.results
        ]
        return self._table(header, rows)

    def estimates(self, differences: bool = False) -> Table:
        rows = [
            [name_of(result)]
            + [
                self._shown(each.difference, "+") if differences else self._shown(each.value)
                for each in result.estimates.values()
            ]
            for result in self.evaluation.results
        ]
        return self._table(list(estimators.NAMES.values()), rows)

    def replays(self) -> Table:
        rows = []
        for result in self.evaluation.results:
            if run := result.replay:
                figures = [f"cannot tell: {run.obstacle}", wording.NOTHING]
                if run.mean:
                    late = Mean.of(run.rewards[len(run.rewards) // 2 :])
                    figures = [self._shown(run.mean), self._shown(late)]
                kept = [f"{len(run.rewards):,}", f"{run.share_kept:.2%}"]
                rows.append([name_of(result), *kept, *figures])
        return self._table(["Rows kept", "Share kept", "Mean reward", "Second half"], rows)

    def verdicts(self) -> list[str]:
        return list(map(self._verdict, self.evaluation.results))

    def conclusion(self) -> str:
        outcomes = {result.verdict.outcome for result in self.evaluation.results}
        if winner := self.evaluation.winner:
            words = f"{name_of(winner)} is better than the logging policy."
            if sum(r.verdict.outcome == verdicts.BETTER for r in self.evaluation.results) > 1:
                words += " Of those that are, it has the highest estimate."
        elif outcomes == {verdicts.CANNOT_TELL}:
            words = f"{verdicts.CANNOT_TELL}."
        elif outcomes == {verdicts.WORSE}:
            words = "every candidate is worse than the logging policy."
        elif outcomes == {verdicts.NO_DIFFERENCE}:
            words = f"{verdicts.NO_DIFFERENCE} from the logging policy."
        else:
            words = "no candidate is shown to beat the logging policy."
        return f"Verdict{self.label}: {words}"

    def _verdict(self, result: Result) -> str:
        start = f"{name_of(result)}{self.label}: {result.verdict.outcome}"
        if result.verdict.span is None:
            return f"{start}. {printable(result.verdict.reason)}"
        count = len(self.evaluation.results)
        low, high = result.verdict.span
        allowing = f", allowing for {count} candidates" if count > 1 else ""
        span = f"{self._number(low, '+')} to {self._number(high, '+')}"
        return f"{start}. The difference is {span}{allowing}."

    def _table(self, header: list[str], rows: list[list[str]]) -> Table:
        return Table([f"Policy{self.label}", *header], rows)

    def _shown(self, mean: Mean, sign: str = "") -> str:
        if math.isnan(mean.value):
            return wording.NOTHING
        margin = mean.interval()[1] - mean.value
        return f"{self._number(mean.value, sign)} ± {self._number(margin)}"

    def _number(self, value: float, sign: str = "") -> str:
        return f"{value:{sign}z,.{self._decimals}f}"


def name_of(result: Result) -> str:
    return printable(result.candidate.name)

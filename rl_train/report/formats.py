"""The findings for a terminal and as Markdown, and the runs as CSV."""

from rl_train.documents import tables
from rl_train.report import naming
from rl_train.report.findings import Findings
from rl_train.report.results import Problem, State

_NOT_FIGURES = ("format_version", "seed", "versions")


def as_text(progress: str, sections: list[Findings]) -> str:
    blocks = []
    for section in sections:
        body = "".join(f"\n  {line}" for line in (*section.table.lines(), *section.sentences))
        blocks.append(f"{section.problem.title}: {section.subtitle}{body}")
    return "\n\n".join([*blocks, progress])


def as_markdown(sections: list[Findings]) -> str:
    blocks = []
    for section in sections:
        blocks += [
            f"### {tables.markdown_text(section.problem.title)}",
            section.subtitle,
            section.table.markdown(),
            "\n".join(f"- {tables.markdown_text(sentence)}" for sentence in section.sentences),
        ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def as_csv(problems: list[Problem], fresh: bool) -> str:
    """A row for each finished run: those on fresh seeds, or all the others."""
    entries = [(each, entry) for p in problems for each in p.comparisons for entry in each.entries]
    swept = dict.fromkeys(name for _, entry in entries for name in entry.values)
    rows = [
        {"experiment": comparison.experiment, "seed": run.seed}
        | {name: naming.value_text(value) for name, value in entry.values.items()}
        | {name: value for name, value in run.summary.items() if name not in _NOT_FIGURES}
        | ({"findings": " ".join(run.findings)} if "findings" in run.summary else {})
        | ({"accepted_changes": True} if "accepted_changes" in run.summary else {})
        for comparison, entry in entries
        for run in (entry.fresh_runs if fresh else entry.runs)
        if run.state == State.FINISHED
    ]
    columns = dict.fromkeys(["experiment", "seed", *swept, *(name for row in rows for name in row)])
    return tables.as_csv(list(columns), rows)

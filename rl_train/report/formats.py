"""The findings for a terminal and as Markdown, and the runs as CSV."""

import csv
import io
import re
from typing import Any

from rich.cells import cell_len

from rl_train.report import naming
from rl_train.report.findings import Findings, Table
from rl_train.report.results import Problem, State

# An underscore inside a word is plain text already.
_MARKUP = re.compile(r"[\\`*\[\]<>|$&#~]|(?<![^\W_])_|_(?![^\W_])|^[-+](?= )")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_NOT_FIGURES = ("format_version", "seed", "versions")


def as_text(progress: str, sections: list[Findings]) -> str:
    blocks = []
    for section in sections:
        lines = ["  ".join(row) for row in _aligned([section.table.header, *section.table.rows])]
        body = "".join(f"\n  {line}" for line in (*lines, *section.sentences))
        blocks.append(f"{section.problem.title}: {section.subtitle}{body}")
    return "\n\n".join([*blocks, progress])


def as_markdown(sections: list[Findings]) -> str:
    blocks = []
    for section in sections:
        blocks += [
            f"### {_escaped(section.problem.title)}",
            section.subtitle,
            _markdown_table(section.table),
            "\n".join(f"- {_escaped(sentence)}" for sentence in section.sentences),
        ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def as_csv(problems: list[Problem], fresh: bool) -> str:
    """A row for each finished run: those on fresh seeds, or all the others."""
    entries = [(each, entry) for p in problems for each in p.lineups for entry in each.entries]
    swept = dict.fromkeys(name for _, entry in entries for name in entry.values)
    rows = [
        {"experiment": lineup.experiment, "seed": run.seed}
        | {name: naming.value_text(value) for name, value in entry.values.items()}
        | {name: value for name, value in run.summary.items() if name not in _NOT_FIGURES}
        for lineup, entry in entries
        for run in (entry.fresh_runs if fresh else entry.runs)
        if run.state == State.FINISHED
    ]
    columns = dict.fromkeys(["experiment", "seed", *swept, *(name for row in rows for name in row)])
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(row.get(name)) for name in columns] for row in rows)
    return text.getvalue()


def _cell(value: Any) -> Any:
    """A spreadsheet would run text such as `=1+1`, unless an apostrophe comes first."""
    if not isinstance(value, str):
        return value
    text = naming.printable(value)
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text)
    return f"'{text}" if is_formula else text


def _aligned(rows: list[list[str]]) -> list[list[str]]:
    """Names to the left and figures to the right."""
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def padded(column: int, cell: str) -> str:
        space = " " * (widths[column] - cell_len(cell))
        return space + cell if column else cell + space

    return [[padded(*pair) for pair in enumerate(row)] for row in rows]


def _markdown_table(table: Table) -> str:
    rule = ["---"] + ["---:"] * (len(table.header) - 1)
    rows = [table.header, rule, *([_escaped(cell) for cell in row] for row in table.rows)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", text)

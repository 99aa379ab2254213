"""The shortest names that tell problems, lines and files apart."""

import ast
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

from rl_train.documents.wording import printable
from rl_train.report.results import Comparison, Problem

_LONGEST_VALUE_IN_TITLE = 24
_LONGEST_FILE_STEM = 60


def value_text(gin_text: str) -> str:
    """A value as people write it: a string loses its quotes."""
    if gin_text.startswith(("'", '"')):
        try:
            return printable(str(ast.literal_eval(gin_text)) or gin_text)
        except (ValueError, SyntaxError):
            pass
    return printable(gin_text)


def setting_text(values: dict[str, str]) -> str:
    """`alpha=0.1, half_life=200`, with a binding's full name only where it is needed."""
    short = {name: name.rpartition(".")[2] for name in values}
    uses = Counter(short.values())
    return ", ".join(
        f"{printable(short[name] if uses[short[name]] == 1 else name)}={value_text(value)}"
        for name, value in values.items()
    )


def file_stems(names: Iterable[str]) -> list[str]:
    """Distinct, and safe on any file system and in a link."""
    plain = (unicodedata.normalize("NFKD", name).encode("ascii", "ignore") for name in names)
    stems = (re.sub(r"[^a-z0-9]+", "_", name.decode().lower()) for name in plain)
    return _numbered([stem[:_LONGEST_FILE_STEM].strip("_") or "unnamed" for stem in stems], "{}-{}")


def name_all(problems: list[Problem]) -> None:
    titles = _numbered([_title(problem, problems) for problem in problems], "{} ({})")
    for problem, title in zip(problems, titles, strict=True):
        problem.title = title
        _separate_namesakes(problem.comparisons)
        for comparison in problem.comparisons:
            _describe_settings(comparison)
    _name_lines(problems)


def _numbered(names: list[str], pattern: str) -> list[str]:
    taken: list[str] = []
    for name in names:
        candidate, number = name, 1
        while candidate in taken:
            number += 1
            candidate = pattern.format(name, number)
        taken.append(candidate)
    return taken


def _title(problem: Problem, problems: list[Problem]) -> str:
    own = problem.comparisons[0].problem
    namesakes = [
        p.comparisons[0] for p in problems if p.comparisons[0].problem["name"] == own["name"]
    ]
    words = [own["name"]]
    for name, value in own["settings"].items():
        if value != "None" and any(o.problem["settings"].get(name) != value for o in namesakes):
            text = value_text(value)
            words.append(f"{name}={text}" if len(text) <= _LONGEST_VALUE_IN_TITLE else name)
    title = printable(" ".join(words))
    if any(other.problem == own and other.steps != problem.steps for other in namesakes):
        return f"{title}, {problem.steps:,} steps"
    return title


def _separate_namesakes(comparisons: list[Comparison]) -> None:
    """Two folders may each hold an experiment of the same name."""
    names = [
        f"{comparison.source}/{comparison.experiment}"
        if any(
            o.experiment == comparison.experiment and o.source != comparison.source
            for o in comparisons
        )
        else comparison.experiment
        for comparison in comparisons
    ]
    for comparison, name in zip(comparisons, _numbered(names, "{} ({})"), strict=True):
        comparison.experiment = printable(name)


def _describe_settings(comparison: Comparison) -> None:
    """A value that only chose the problem is in the problem's title already."""
    swept, in_title = comparison.swept, comparison.problem["settings"]

    def matters(name: str) -> bool:
        chose_problem = name.rpartition(".")[2] in in_title or name == "train_eval.num_steps"
        return name in swept or not chose_problem

    texts = [
        setting_text({name: value for name, value in entry.values.items() if matters(name)})
        for entry in comparison.entries
    ]
    for entry, text in zip(comparison.entries, _numbered(texts, "{} ({})"), strict=True):
        entry.setting = text


def _name_lines(problems: list[Problem]) -> None:
    """By agent, or by experiment where a problem has an agent twice.

    Experiments are called `<agent>_<env>`, so ddqn_cartpole and ddqn_acrobot are one family. If
    it needs its own name on one problem, it keeps it on all: `DQN` there would mislead.
    """

    def stem(comparison: Comparison) -> str:
        return comparison.experiment.rpartition("_")[0] or comparison.experiment

    sharing = [
        comparison
        for problem in problems
        for comparison in problem.comparisons
        if sum(other.agent == comparison.agent for other in problem.comparisons) > 1
    ]
    kinds = {(each.agent, stem(each)) for each in sharing if stem(each) != each.agent.lower()}
    for problem in problems:
        for comparison in problem.comparisons:
            if comparison in sharing or (comparison.agent, stem(comparison)) in kinds:
                comparison.name, comparison.family = comparison.experiment, stem(comparison)
            else:
                comparison.name = comparison.family = printable(comparison.agent)
        uses = Counter(comparison.family.lower() for comparison in problem.comparisons)
        for comparison in problem.comparisons:
            if uses[comparison.family.lower()] > 1:
                comparison.family = comparison.name

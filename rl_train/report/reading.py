"""Finds studies and runs on disk, reads how far each has got, and ranks a sweep's variants."""

import contextlib
import functools
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from rl_train import redaction
from rl_train.configuration.operative_config import follows_budget
from rl_train.errors import UserError
from rl_train.report import naming
from rl_train.report.results import (
    EVALUATION_RETURN,
    REGRET,
    Comparison,
    Problem,
    ReportEntry,
    Run,
    State,
    best_first,
    chosen_metric,
    finals,
)
from rl_train.storage.figure_names import EVAL_SUCCESS, SUCCESS
from rl_train.storage.provenance import changes
from rl_train.storage.run_folder import RunFolder, is_finished
from rl_train.storage.study_folder import StudyFolder, Variant, is_rule

Source = StudyFolder | RunFolder

_SEARCH_DEPTH = 2  # Enough for runs/<experiment>/seed_<N>.
_SEED = "train_eval.seed"


def find_sources(folders: Sequence[Path]) -> list[Source]:
    """Each study and run once, however often it was named."""
    if not folders:
        raise UserError("Name a study's folder, a run's, or a folder of runs.")
    sources: dict[Path, Source] = {}
    for folder in folders:
        if not folder.is_dir():
            raise UserError(f"{folder} is not a folder.")
        found = list(_search(folder.resolve(), _SEARCH_DEPTH))
        if not found:
            raise UserError(f"{folder} holds no study and no run.")
        sources |= {source.path.resolve(): source for source in found}
    studies = {path for path, source in sources.items() if isinstance(source, StudyFolder)}
    return [source for path, source in sources.items() if studies.isdisjoint(path.parents)]


def read_problems(sources: Sequence[Source]) -> list[Problem]:
    comparisons = [
        comparison
        for source in sources
        if isinstance(source, StudyFolder)
        for comparison in _study_comparisons(source)
    ]
    comparisons += _loose_comparisons(
        [source for source in sources if isinstance(source, RunFolder)]
    )
    groups = defaultdict(list)
    for comparison in comparisons:
        groups[_key(comparison.problem, comparison.steps)].append(comparison)
    problems = [Problem(group) for group in groups.values()]
    for problem in problems:
        _count_failures(problem.runs)
    naming.name_all(problems)
    return problems


def _count_failures(runs: list[Run]) -> None:
    """Where an environment sets `is_success` only when it succeeds, a run that never did has no
    such figure. Leaving it out would flatter the mean.
    """
    for key in (SUCCESS, EVAL_SUCCESS):
        if any(key in run.summary for run in runs):
            for run in runs:
                if run.reads_info and ("eval_return" in run.summary) == (key == EVAL_SUCCESS):
                    run.summary.setdefault(key, 0.0)


def _search(folder: Path, depth: int) -> Iterator[Source]:
    if (study := StudyFolder(folder)).variants():
        yield study
    elif (run := RunFolder(folder)).header_path.exists():
        yield run
    elif depth:
        for child in sorted(folder.iterdir()):
            if child.is_dir() and not child.name.startswith("."):
                yield from _search(child, depth - 1)


def _key(*parts: Any) -> str:
    return json.dumps(parts, sort_keys=True)


def _masked(problem: dict[str, Any]) -> dict[str, Any]:
    return problem | {"settings": redaction.masked(problem["settings"])}


def _study_comparisons(study: StudyFolder) -> Iterator[Comparison]:
    variants = study.variants()
    for each in variants:  # An earlier release stored secrets.
        each.values, each.problem = redaction.masked(each.values), _masked(each.problem)
    rivals = {group[0].folder: group for group in sweeps(variants)}
    later_rivals = {variant.folder for group in rivals.values() for variant in group[1:]}
    for first in variants:
        if first.folder in later_rivals:
            continue
        group = rivals.get(first.folder, [first])
        entries = [_study_entry(study, variant) for variant in group]
        origin = first.agent, first.problem, first.steps, study.path.name
        yield Comparison(first.experiment, *origin, entries, _ranked(entries))


def _study_entry(study: StudyFolder, variant: Variant) -> ReportEntry:
    def read(seed: int) -> Run:
        summary = functools.partial(study.summary, variant, seed)
        return _read_run(study.run_folder(variant, seed), seed, variant.steps, summary)

    return ReportEntry(
        variant.values,
        list(map(read, variant.seeds)),
        list(map(read, variant.fresh_seeds)),
        ranked_by=variant.ranked_by,
        accepted_changes=variant.accepted_changes,
    )


def _read_run(
    folder: RunFolder, seed: int, steps: int, read_summary: Callable[[], dict[str, Any] | None]
) -> Run:
    try:
        # The summary first: once it exists, the rows are complete.
        summary, rows = read_summary(), folder.rows()
    except UserError as error:
        return Run(seed, State.FAILED, reason=str(error))
    if summary and is_finished(summary, steps):
        run = Run(seed, State.FINISHED, rows, summary, planned_steps=steps)
        with contextlib.suppress(UserError):
            header = folder.header() or {}
            run.reads_info = header.get("reads_info", bool(header))
            run.provenance = header.get("provenance", {})
        return run
    try:
        failure = folder.failure_path.read_text(encoding="utf-8", errors="replace")
    except (FileNotFoundError, NotADirectoryError):
        started = folder.header_path.exists()
        return Run(seed, State.UNFINISHED if started else State.NOT_STARTED, rows)
    return Run(seed, State.FAILED, rows, reason=failure.partition("\n")[0])


def _loose_comparisons(folders: list[RunFolder]) -> list[Comparison]:
    """Runs outside a study. Neighbours that differ only in the seed are one experiment."""
    groups: dict[str, list[Comparison]] = defaultdict(list)
    for folder in folders:
        header, path = folder.header() or {}, folder.path
        if not {"agent", "problem", "settings"} <= header.keys():
            raise UserError(f"{folder.header_path} does not name its agent and its problem.")
        settings = redaction.masked(header["settings"])
        header["problem"] = _masked(header["problem"])
        seed, steps = int(settings.pop(_SEED, 0)), _planned_steps(folder)
        run = _read_run(folder, seed, steps, folder.summary)
        rule = header["ranked_by"] if is_rule(header.get("ranked_by")) else None
        budget = header.get("beginning", {}).get("budget") if follows_budget(settings) else None
        alike = groups[_key(str(path.parent), settings, header["problem"], steps, budget)]
        # A copy of a run is no further evidence, so a repeated seed stays apart. So does a run
        # of other code or data.
        for comparison in alike:
            runs = comparison.entries[0].runs
            if not any(o.seed == seed or changes(o.provenance, run.provenance) for o in runs):
                runs[:] = sorted([*runs, run], key=lambda each: each.seed)
                comparison.entries[0].ranked_by = comparison.entries[0].ranked_by or rule
                comparison.experiment, comparison.source = path.parent.name, path.parent.parent.name
                break
        else:
            home = path.parent if re.fullmatch(r"seed_\d+", path.name) else path
            origin = (header["agent"], header["problem"], steps, home.parent.name)
            alike.append(Comparison(home.name, *origin, [ReportEntry({}, [run], ranked_by=rule)]))
    return [comparison for alike in groups.values() for comparison in alike]


def _planned_steps(folder: RunFolder) -> int:
    """From `config.gin`: `run.json` leaves the length out, because a run may be extended."""
    if folder.config_path.exists():
        text = folder.config_path.read_text(encoding="utf-8", errors="replace")
        if match := re.search(r"^train_eval\.num_steps = (\d+)$", text, re.MULTILINE):
            return int(match[1])
    return (folder.usable_summary() or {}).get("steps", 0)


def sweeps(variants: list[Variant]) -> list[list[Variant]]:
    """Sets of rivals: the variants of one experiment that face the same problem."""
    groups = defaultdict(list)
    for variant in variants:
        problem = json.dumps(variant.problem, sort_keys=True)
        groups[variant.experiment, problem, variant.steps].append(variant)
    return [group for group in groups.values() if len(group) > 1]


def ranked(study: StudyFolder, rivals: list[Variant]) -> list[Variant]:
    entries = {_study_entry(study, variant): variant for variant in rivals}
    return [entries[entry] for entry in _ranked(list(entries))]


def _ranked(entries: list[ReportEntry]) -> list[ReportEntry]:
    """Best first. One with a failed or unfinished run is not ranked: the mean of its survivors
    would flatter it. Unless the user chose, they go by regret or the last policy's return.
    """
    runs = [run for entry in entries for run in entry.runs]
    usual = REGRET if any(REGRET.key in run.summary for run in runs) else EVALUATION_RETURN
    metric = chosen_metric((entry.ranked_by for entry in entries), runs) or usual
    scored = [each for each in entries if 0 < len(finals(each.runs, metric)) == len(each.runs)]
    return best_first(scored, metric)

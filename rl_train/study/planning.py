"""From gin files and sweeps to the study's variants, checked before anything trains."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rl_train import redaction
from rl_train.configuration.operative_config import differences
from rl_train.errors import TrainingError, UserError, warn
from rl_train.storage import provenance
from rl_train.storage.run_folder import StoredDefaults
from rl_train.storage.study_folder import StudyFolder, Variant
from rl_train.study.pool import Job, Pool
from rl_train.study.tasks import Description, Recipe

Recipes = dict[str, Recipe]
"""By `Variant.folder`."""


def plan_study(
    study: StudyFolder,
    pool: Pool,
    experiments: dict[str, str],
    combinations: list[dict[str, str]],
    bindings: Sequence[str],
    threads: int,
    accepts_changes: bool = False,
) -> tuple[list[Variant], Recipes]:
    """All variants, those of earlier commands too, and a recipe for each that this one names.

    `experiments` maps names to gin files. A sweep or binding applies to the experiments on which
    it has an effect, and must have one on some.
    """
    bindings = [binding.strip() for binding in bindings]
    variants, bases = study.variants(), {}
    for name, gin_file in experiments.items():
        began = study.beginning([each for each in variants if each.experiment == name], name)
        # The budget waits until it is known which variant a recipe is of.
        beginning = replace(began, budget=None) if began else StoredDefaults()
        bases[name] = Recipe(gin_file, tuple(bindings), threads, Path.cwd(), beginning)
    described = _describe(pool, bases, combinations)

    used = {binding for each in described for binding in each.recipe.bindings}
    for description in described:
        for binding, reason in description.dropped.items():
            if binding not in used:
                raise UserError(reason.replace("this experiment", "any of these experiments"))

    earlier, recipes = list(variants), {}
    merged = [(_merge(variants, each.variant, each.chosen), each) for each in described]
    for variant in earlier:
        changed = sorted({name for each in described for name in _changes(study, variant, each)})
        if changed and not accepts_changes:
            raise provenance.refusal(changed, f"runs of {variant.experiment} began")
        variant.accepted_changes = sorted({*variant.accepted_changes, *changed})
        for each in described:
            variant.provenance |= {k: v for k, v in each.variant.provenance.items() if k in changed}
    for variant, description in merged:
        now = description.variant
        variant.ranked_by, variant.provenance = now.ranked_by, now.provenance
        # Whatever an unfinished run differs in has been accepted, now or before.
        recipe = _recipe(study, variant, description, earlier)
        recipes[variant.folder] = replace(recipe, accepts_changes=True)
    return variants, recipes


def _changes(study: StudyFolder, variant: Variant, described: Description) -> list[str]:
    """Since its runs began. Other settings may well play otherwise, but they share their code."""
    now, headers = described.variant.provenance, list(study.headers(variant))
    if differences(variant.settings, described.variant.settings, described.chosen):
        now = provenance.code_alone(now)
    if headers and variant.provenance:
        return provenance.changes(variant.provenance, now)
    found = (name for header in headers for name in provenance.changes_since(header, now))
    return [name for name in found if name not in variant.accepted_changes]


def _recipe(
    study: StudyFolder, variant: Variant, described: Description, earlier: list[Variant]
) -> Recipe:
    """With the budget that the variant began with. A new one takes that of its rivals."""
    is_new = not any(variant is each for each in earlier)
    rivals = [
        each
        for each in earlier
        if (each.experiment, each.steps) == (variant.experiment, variant.steps)
    ]
    began = study.beginning([] if is_new else [variant], variant.folder)
    if began and described.binds_budget:
        _refuse_if_any(variant.experiment, began.differences(described.beginning))
    if rivals and not described.binds_budget:
        began = began or study.beginning(rivals, variant.folder)
    beginning = replace(described.beginning, budget=(began or described.beginning).budget)
    if is_new:
        variant.beginning = beginning.to_json()
    if beginning.budget in (None, described.beginning.budget):
        return described.recipe  # A worker has it built.
    return replace(described.recipe, beginning=beginning)


def _describe(
    pool: Pool, bases: dict[str, Recipe], combinations: list[dict[str, str]]
) -> list[Description]:
    """Each experiment with each set of swept values that has an effect on it, in order.

    Only the first combination of a group is built. It stands for those that differ from it in
    settings with no effect; the others are split by the remaining settings into new groups.
    """
    described = {}
    warned: set[str] = set()
    groups = [(name, list(range(len(combinations)))) for name in bases]
    while groups:
        jobs = {}
        for name, group in groups:
            swept = map(_binding, combinations[group[0]].items())
            recipe = replace(bases[name], bindings=(*bases[name].bindings, *swept))
            jobs[Job("describe", (recipe, name), group=name)] = name, group
        groups = []
        for job, outcome in pool.run(jobs):
            name, group = jobs[job]
            if outcome.error:
                raise (UserError if outcome.is_users else TrainingError)(f"{name}: {outcome.error}")
            for message in set(outcome.warnings) - warned:
                warn(message)
            warned.update(outcome.warnings)
            values = {
                key: text
                for key, text in combinations[group[0]].items()
                if _binding((key, text)) not in outcome.value.dropped
            }
            place = list(bases).index(name), group[0]
            described[place], shown = outcome.value, redaction.masked(values)
            outcome.value.variant.values, outcome.value.variant.folder = shown, _folder(name, shown)
            alike = defaultdict(list)
            for index in group:
                alike[tuple(combinations[index][key] for key in values)].append(index)
            groups += [(name, others) for others in list(alike.values())[1:]]
    return [described[place] for place in sorted(described)]


def _merge(variants: list[Variant], new: Variant, chosen: set[str]) -> Variant:
    """The variant that the study has for these values, or else the new one, added to it."""
    rivals = [variant for variant in variants if variant.experiment == new.experiment]
    for variant in rivals:
        if differences(variant.values, new.values, set(new.values)):
            # The same settings may be spelt another way, or have been there before the sweep was.
            if not new.settings.keys() >= new.values.keys() | variant.values.keys():
                continue
            if (variant.settings, variant.problem) != (new.settings, new.problem):
                continue
            variant.values = variant.values | new.values
        changed = differences(variant.settings, new.settings, chosen)
        if variant.problem["data"] != new.problem["data"]:
            changed.append("the environment's data")
        if new.steps < variant.steps:
            changed.append(f"train_eval.num_steps: {variant.steps} there, {new.steps} here")
        _refuse_if_any(new.experiment, changed)
        variant.steps = new.steps
        return variant
    for variant in rivals:
        _refuse_if_any(new.experiment, _unswept_differences(variant, new))
    variants.append(new)
    return new


def _unswept_differences(variant: Variant, new: Variant) -> list[str]:
    """A new value's rivals must differ from it in what is swept, and nothing else."""
    swept = {key.rpartition("/")[2] for key in (*new.values, *variant.values)}
    if any("." not in key for key in swept):  # A macro may stand for any setting.
        return []
    held = (key for key in new.settings if key.rpartition("/")[2] not in swept)
    there = {key: variant.settings[key] for key in held if key in variant.settings}
    return differences(there, new.settings, set())


def _refuse_if_any(name: str, changed: list[str]) -> None:
    if changed:
        raise UserError(
            f"This study already holds a different {name}. Choose another --root_dir.\n  "
            + "\n  ".join(changed[:8])
        )


def _binding(item: tuple[str, str]) -> str:
    return " = ".join(item)


def _folder(name: str, values: dict[str, str]) -> str:
    if not values:
        return name
    # The digest keeps apart values that differ only in what a file name cannot hold.
    words = re.sub(r"[^\w.=,+-]+", "_", ",".join(map("=".join, values.items())), flags=re.ASCII)
    digest = hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:6]
    return f"{name}/{words[:80]}-{digest}"

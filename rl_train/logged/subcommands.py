"""What `rl_train.logged` does with a log and its options, for the command and for Python alike."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from rl_train.bandit_model.forest import TREES
from rl_train.bandit_model.model import Model
from rl_train.bandit_model.ridge import SeparateRewards, Sums
from rl_train.bandit_model.single_arm import BEST_ARM
from rl_train.configuration.checks import local_path
from rl_train.documents.wording import counted, printable
from rl_train.errors import UserError, warn
from rl_train.logged import candidates, learning, starting
from rl_train.logged.features import describe_features, roll_call
from rl_train.logged.linear import LinearCandidate
from rl_train.logged.options import (
    EvaluateOptions,
    FitOptions,
    InitOptions,
    MonitorOptions,
    UpdateOptions,
)
from rl_train.logged.policies import BestArm, Candidate
from rl_train.logged.trees import TreeCandidate
from rl_train.storage.locks import locked
from rl_train.tables import frames
from rl_train.tables.reader import Paths
from rl_train.tables.source import listed


def evaluate(given: Paths, options: EvaluateOptions) -> list[dict[str, Any]]:
    # `fit` and `update` need not wait for scikit-learn and Matplotlib.
    from rl_train.comparisons.outputs import check_folder
    from rl_train.logged import baselines, evaluation, findings, next_step, outputs, reading

    sources, folder = _sources(given), options.root_dir
    if folder:
        inputs = [*sources, *(() if options.arms is None else _sources(options.arms))]
        check_folder(folder, [each for each in inputs if isinstance(each, Path)])
    options = baselines.with_its_column(sources, options)
    agents = _agents(options)
    linear = [each for each in agents if isinstance(each, LinearCandidate)]
    has_half_life = any(each.settings.half_life for each in linear)
    read = reading.read(sources, options, has_half_life, bool(agents and options.replay_steps))
    choice = []
    if options.agents is None and TREES not in (each.name for each in read.own_policies):
        with threadpool_limits(1):
            trial = (trees := TreeCandidate()).trial(read.rows)
        agents += [trees] * trial.is_clear
        choice = [f"Trees is {'a' if trial.is_clear else 'no'} candidate, since {trial.reason()}."]
    for name in {each.name for each in read.own_policies} & {each.name for each in agents}:
        raise UserError(f"{name!r} names both a column and an agent. Leave it out of --agents.")
    floor = f"an exploration floor of {options.floor:g}"
    about = read.about + choice + [f"Bandits are evaluated as served, with {floor}."] * bool(linear)

    # The products are small, so more threads gain nothing, and on a busy machine they lose much.
    with threadpool_limits(1):
        how = options.floor, options.replay_steps, options.seed, read.encoder, read.features_named
        may_add = options.agents is None and not has_half_life
        every = [*agents, *read.own_policies]
        baseline = baselines.find(options, every, read.arms)
        every = [each for each in every if each is not baseline]
        results = evaluation.evaluate(read.rows, every, *how, read.is_timed, may_add, baseline)
        found = findings.LogFindings(results, read.arms)
    print(outputs.as_text(found, about), end="\n\n")
    serving = next_step.advice(results, sources, read.columns_for_fit, folder)
    if folder:
        names = (each.name if isinstance(each, Path) else str(frames.NAME) for each in sources)
        title = f"Policies evaluated on {printable(', '.join(names)[:200])}"
        with locked(folder):
            print(f"Report: {outputs.write(found, title, about, folder)}")
    print(*serving, found.conclusion(), sep="\n")
    return outputs.estimate_rows(results)


def _to_fit(options: FitOptions) -> tuple[LinearCandidate, bool]:
    """The agent, and whether the rows may choose trees in its place."""
    shared = options.arms is not None
    # A setting of one agent chooses that agent.
    bound = (
        name
        for name in (TREES, "LinUCB")
        for each in options.gin_bindings
        if each.strip().startswith(f"{name}.")
    )
    agent = next(bound, None) if options.agent is None else options.agent
    name = "LinUCB" if agent is None else agent
    (candidate,) = candidates.candidates([name], options.gin_bindings, shared=shared)
    if isinstance(candidate, BestArm):
        candidate = LinearCandidate(BEST_ARM, BEST_ARM)
    if not isinstance(candidate, LinearCandidate):
        raise UserError(
            f"{candidate.name} is only a baseline. Fit LinUCB, LinTS, Trees or BestArm."
        )
    return candidate, agent is None


def fit(given: Paths, options: FitOptions) -> dict[str, int]:
    candidate, may_bend = _to_fit(options)
    with threadpool_limits(1):
        learnt = learning.fit(_sources(given), options, candidate, options.model, may_bend)
    print(
        f"Fitted {(model := learnt.model).agent} on {_counted(learnt)}.",
        *_tree_notes(learnt),
        sep="\n",
    )
    if model.agent == BEST_ARM:
        allowed = np.ones(len(model.arms), bool)
        leader = model.policy().probabilities(np.zeros(model.width), allowed, 0).argmax()
        print(f"For now the best arm is {printable(model.arms[leader][:60])}.")
    elif model.settings.is_auto and isinstance(model.sums, Sums):
        tuned = SeparateRewards(model.agent, model.settings, model.experience.balanced())
        print(f"For now alpha is {tuned.alpha:.3g} and prior_weight is {tuned.prior_weight:g}.")
    _describe(model, options.model)
    return {"added": learnt.added, "skipped": learnt.skipped}


def init(like: Paths, options: InitOptions) -> None:
    with threadpool_limits(1):
        model = starting.start(_sources(like), options, *_to_fit(options))
    print("The model plays uniformly until `update` gives it rows of its own log.")
    _describe(model, options.model)


def _describe(model: Model, folder: Path) -> None:
    print(f"{describe_features(model.encoder)}.")
    if model.catalogue:
        print(f"The arms have {describe_features(model.catalogue.encoder)}.")
    print(f"{roll_call('arm', model.arms_in_use)}.\nModel: {folder}")


def update(given: Paths | None, options: UpdateOptions) -> dict[str, int]:
    if given is None and options.arms is None and not (options.add_arm or options.retire_arm):
        raise UserError("Give --log, --add_arm or --retire_arm, or a table with --arms.")
    if given is not None and not (options.action and options.reward):
        raise UserError("--log needs --action and --reward, the names of those columns.")
    sources = None if given is None else _sources(given)
    with threadpool_limits(1):
        arms = options.add_arm, options.retire_arm
        learnt = learning.update(sources, options, options.model, *arms)
    for column, count in learnt.unseen.items():
        message = f"Column {column!r}: {count:,} new value(s) count as no category"
        warn(f"{message}, since they are too rare or too many for a feature each.")
    model = learnt.model
    if sources:
        notes = _tree_notes(learnt) if model.agent == TREES else ()
        print(f"Added {_counted(learnt)}.", *notes, sep="\n")
    if learnt.listed:
        print(*_table_notes(learnt), sep="\n")
    in_use = roll_call("arm", model.arms_in_use)
    print(f"The model has learnt from {model.sums.counts.sum():,} rows, and serves {in_use}.")
    return {"added": learnt.added, "skipped": learnt.skipped}


def _tree_notes(learnt: learning.Learnt) -> Iterator[str]:
    if trial := learnt.trial:
        forest = learnt.model.forest
        has = f"has {counted(len(forest), 'tree')}" if forest else "is linear"
        if forest and not trial.added:
            has = f"keeps its {counted(len(forest), 'tree')} and gets no new ones"
        yield f"The model {has}, since {trial.reason()}."


def _table_notes(learnt: learning.Learnt) -> Iterator[str]:
    """A table neither retires arms nor brings them back, which its user might expect."""
    model, names = learnt.model, set(learnt.listed)
    yield f"The table describes {counted(len(names), 'arm')}, {learnt.new_arms:,} of them new."
    if absent := [arm for arm in model.arms_in_use if arm not in names]:
        yield f"It lacks {roll_call('arm', absent)}. An arm is served until --retire_arm names it."
    if retired := [arm for arm in model.retired if arm in names]:
        yield f"It has {roll_call('retired arm', retired)}. Only --add_arm brings an arm back."


def monitor(given: Paths, options: MonitorOptions) -> dict[str, Any]:
    from rl_train.logged.monitoring import checkup

    with threadpool_limits(1):
        return checkup.run(_sources(given), options)


def _sources(given: Paths) -> list[Any]:
    """Absolute paths and data frames, each once."""
    found = [local_path(each) if isinstance(each, Path) else each for each in listed(given)]
    return list({each if isinstance(each, Path) else id(each): each for each in found}.values())


def _agents(options: EvaluateOptions) -> list[Candidate]:
    names = candidates.DEFAULTS if options.agents is None else options.agents
    settings = options.gin_bindings, options.sweep
    if (options.policy or options.policy_probability) and not (names or any(settings)):
        return []
    sources = names.split(",") if isinstance(names, str) else names
    return candidates.candidates(sources, *settings, options.arms is not None)


def _counted(learnt: learning.Learnt) -> str:
    skipped = f", and skipped {learnt.skipped:,} already counted" if learnt.skipped else ""
    return f"{counted(learnt.added, 'row')}{skipped}"

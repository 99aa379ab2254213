"""What `rl_train.logged` does with a log and its options, for the command and for Python alike."""

from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from rl_train.configuration.checks import local_path
from rl_train.documents.wording import printable
from rl_train.errors import UserError, warn
from rl_train.linear_model.ridge import LinearPolicy
from rl_train.logged import candidates, learning
from rl_train.logged.linear import Linear
from rl_train.logged.log import Log
from rl_train.logged.options import Evaluate, Fit, Update
from rl_train.logged.policies import Candidate
from rl_train.storage.locks import locked
from rl_train.tables import frames
from rl_train.tables.encoder import Encoder
from rl_train.tables.reader import Paths
from rl_train.tables.source import listed

_MAX_LISTED = 12
_RESULTS = ("evaluation.csv", "replay.csv", "changes.csv")


def evaluate(given: Paths, options: Evaluate) -> list[dict[str, Any]]:
    # `fit` and `update` need not wait for scikit-learn and Matplotlib.
    from rl_train.logged import clusters, evaluation, findings, next_step, outputs, own_policies

    sources, folder = _sources(given), options.root_dir
    if folder:
        _check_folder(folder, [each for each in sources if isinstance(each, Path)])
    agents = _agents(options)
    others = [*options.policy, *options.policy_probability, *filter(None, [options.cluster])]
    log = Log(sources, options, others)
    linear = [each for each in agents if isinstance(each, Linear)]
    if (agents and options.replay_steps) or any(each.settings.half_life for each in linear):
        log.warn_of_order()
    arms = log.find_arms()
    own, policies = own_policies.read(log, options, arms)
    for name in {each.name for each in own} & {each.name for each in agents}:
        raise UserError(f"{name!r} names both a column and an agent. Leave it out of --agents.")
    groups, encoder = clusters.read(log, options.cluster), log.fit_encoder()
    rows = log.read_all(encoder, arms, policies=policies, clusters=groups)
    for policy in own:
        policy.find_blind_spot(rows)
    about = [f"{len(rows):,} decisions among {_listed('arm', arms)}."]
    if repeats := log.table.num_rows - len(rows):
        about.append(f"{repeats:,} more row(s) repeat a decision id, and are left out.")
    about.append(f"{_features(encoder)}.")
    if rows.clusters is not None:
        count = len(set(rows.clusters.tolist()))
        about.append(
            f"The intervals and folds allow for {count:,} clusters of {options.cluster!r}."
        )
    if linear:
        floor = f"an exploration floor of {options.floor:g}"
        about.append(f"LinUCB and LinTS are evaluated as served, with {floor}.")
    columns = next_step.columns_for_fit(log, options, others)
    del log  # It holds the file's text.

    # The products are small, so more threads gain nothing, and on a busy machine they lose much.
    with threadpool_limits(1):
        how = (options.floor, options.replay_steps, options.seed, encoder, bool(options.feature))
        results = evaluation.evaluate(rows, [*agents, *own], *how)
        found = findings.Findings(results, arms)
    print(outputs.as_text(found, about), end="\n\n")
    serving = next_step.advice(results, sources, columns, folder)
    if folder:
        names = (each.name if isinstance(each, Path) else str(frames.NAME) for each in sources)
        title = f"Policies evaluated on {printable(', '.join(names)[:200])}"
        with locked(folder):
            print(f"Report: {outputs.write(found, title, about, folder)}")
    print(*serving, found.conclusion(), sep="\n")
    return outputs.estimate_rows(results)


def fit(given: Paths, options: Fit) -> dict[str, int]:
    candidate = candidates.to_fit(options.agent, options.gin_bindings)
    with threadpool_limits(1):
        learnt = learning.fit(_sources(given), options, candidate, options.model)
    print(f"Fitted {candidate.agent} on {_counted(learnt)}.")
    if options.agent is None and not options.gin_bindings:
        print("No agent or setting was given, so alpha and prior_weight are 'auto'.")
    if (model := learnt.model).settings.is_auto:
        policy = LinearPolicy(model.agent, model.settings, model.sums)
        print(f"For now alpha is {policy.alpha:.3g} and prior_weight is {policy.prior_weight:g}.")
    print(f"{_features(learnt.model.encoder)}.")
    print(f"{_listed('arm', learnt.model.arms)}.\nModel: {options.model}")
    return {"added": learnt.added, "skipped": learnt.skipped}


def update(given: Paths | None, options: Update) -> dict[str, int]:
    if given is None and not (options.add_arm or options.retire_arm):
        raise UserError("Give --log, --add_arm or --retire_arm.")
    if given is not None and not (options.action and options.reward):
        raise UserError("--log needs --action and --reward, the names of those columns.")
    sources = None if given is None else _sources(given)
    with threadpool_limits(1):
        arms = options.add_arm, options.retire_arm
        learnt = learning.update(sources, options, options.model, *arms)
    for column, count in learnt.unseen.items():
        message = f"Column {column!r}: {count:,} value(s) that the model was not fitted on"
        warn(f"{message} count as no category.")
    model = learnt.model
    if sources:
        print(f"Added {_counted(learnt)}.")
    in_use = _listed("arm", model.arms_in_use)
    print(f"The model has learnt from {model.sums.counts.sum():,} rows, and serves {in_use}.")
    return {"added": learnt.added, "skipped": learnt.skipped}


def _sources(given: Paths) -> list[Any]:
    """Absolute paths and data frames, each once."""
    found = [local_path(each) if isinstance(each, Path) else each for each in listed(given)]
    return list({each if isinstance(each, Path) else id(each): each for each in found}.values())


def _check_folder(folder: Path, logs: list[Path]) -> None:
    if folder.is_file() or (folder / "checkpoints").exists() or (folder / "results.csv").exists():
        raise UserError(f"{folder} is a file, or holds a run or a study. Choose another folder.")
    advice = "Choose another --root_dir."
    for path in logs:
        if path.resolve() in (folder.resolve() / name for name in _RESULTS):
            raise UserError(f"The results would overwrite the log {path}. {advice}")
        if folder.resolve().is_relative_to(path.resolve()):
            raise UserError(f"The results would become part of the log {path}. {advice}")


def _agents(options: Evaluate) -> list[Candidate]:
    names, settings = options.agents, (options.gin_bindings, options.sweep)
    if names is None:
        return candidates.default_candidates(*settings)
    if (options.policy or options.policy_probability) and not (names or any(settings)):
        return []
    return candidates.candidates(names.split(",") if isinstance(names, str) else names, *settings)


def _counted(learnt: learning.Learnt) -> str:
    skipped = f", and skipped {learnt.skipped:,} already counted" if learnt.skipped else ""
    return f"{learnt.added:,} row{'s' * (learnt.added != 1)}{skipped}"


def _features(encoder: Encoder) -> str:
    return _listed("feature column", [column.name for column in encoder.columns])


def _listed(noun: str, names: list[str]) -> str:
    shown = [printable(name[:40]) for name in names[:_MAX_LISTED]]
    shown += [f"and {len(names) - _MAX_LISTED:,} more"] * (len(names) > _MAX_LISTED)
    return f"{len(names):,} {noun}{'s' * (len(names) != 1)}: {', '.join(shown) or 'none'}"

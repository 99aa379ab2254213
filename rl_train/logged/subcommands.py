"""What `rl_train.logged` does with its flags."""

import argparse
import shlex
from dataclasses import fields
from pathlib import Path

from threadpoolctl import threadpool_limits

from rl_train.configuration.checks import CountOrZero, Fraction, checked, local_path
from rl_train.documents.wording import printable
from rl_train.errors import UserError, warn
from rl_train.logged import learning
from rl_train.logged.candidates import UNIFORM, candidates
from rl_train.logged.log import Columns, Log
from rl_train.storage.locks import locked
from rl_train.tables.encoder import Encoder

_MAX_LISTED = 12


def evaluate(flags: argparse.Namespace) -> None:
    # `fit` and `update` need not wait for scikit-learn and Matplotlib.
    from rl_train.logged import evaluation, findings, outputs

    floor = checked("--floor", flags.floor, Fraction)
    replay_steps = checked("--replay_steps", flags.replay_steps, CountOrZero)
    seed = checked("--seed", flags.seed, CountOrZero)
    folder = local_path(flags.root_dir)
    if folder.is_file() or (folder / "checkpoints").exists() or (folder / "results.csv").exists():
        raise UserError(f"{folder} is a file, or holds a run or a study. Choose another folder.")
    paths = _paths(flags)
    for path in paths:
        if path.resolve() in (folder.resolve() / name for name in ("evaluation.csv", "replay.csv")):
            raise UserError(
                f"The results would overwrite the log {path}. Choose another --root_dir."
            )
        if folder.resolve().is_relative_to(path.resolve()):
            raise UserError(
                f"The results would become part of the log {path}. Choose another --root_dir."
            )
    chosen = candidates(flags.agents.split(","), flags.gin_bindings, flags.sweep)
    log = Log(paths, _columns(flags))
    title = f"Policies evaluated on {printable(', '.join(path.name for path in paths)[:200])}"
    if replay_steps or any(each.agent != UNIFORM and each.settings.half_life for each in chosen):
        log.warn_of_order()
    arms, encoder = log.find_arms(), log.fit_encoder()
    rows = log.read_all(encoder, arms)
    about = [
        f"{len(rows):,} decisions among {_listed('arm', arms)}.",
        f"{_features(encoder)}.",
        f"LinUCB and LinTS are evaluated as served, with an exploration floor of {floor:g}.",
    ]
    if repeats := log.table.num_rows - len(rows):
        about.insert(1, f"{repeats:,} more row(s) repeat a decision id, and are left out.")
    del log  # It holds the file's text.

    # The products are small, so more threads gain nothing, and on a busy machine they lose much.
    with threadpool_limits(1):
        named = bool(flags.feature)
        results = evaluation.evaluate(rows, chosen, floor, replay_steps, seed, encoder, named)
        found = findings.Findings(results)
    print(outputs.as_text(found, about))
    with locked(folder):
        page = outputs.write(found, title, about, folder)
    print(f"\nReport: {page}")
    if (winner := found.evaluation.winner) and winner.candidate.agent != UNIFORM:
        best = winner.candidate
        own = [each for each in flags.gin_bindings if each.strip().startswith(f"{best.agent}.")]
        words = [f"--agent={best.source}", *(f"--gin_bindings={b}" for b in (*own, *best.swept))]
        print(f"To serve the winner, give `logged fit` these: {printable(shlex.join(words))}")
    print(found.conclusion())


def fit(flags: argparse.Namespace) -> None:
    (candidate,) = candidates([flags.agent], flags.gin_bindings)
    folder = local_path(flags.model)
    with threadpool_limits(1):
        learnt = learning.fit(_paths(flags), _columns(flags), candidate, folder)
    print(f"Fitted {candidate.agent} on {_counted(learnt)}.")
    print(f"{_features(learnt.model.encoder)}.")
    print(f"{_listed('arm', learnt.model.arms)}.\nModel: {folder}")


def update(flags: argparse.Namespace) -> None:
    if flags.log is None and not (flags.add_arm or flags.retire_arm):
        raise UserError("Give --log, --add_arm or --retire_arm.")
    if flags.log is not None and None in (flags.action, flags.reward):
        raise UserError("--log needs --action and --reward, the names of those columns.")
    path = None if flags.log is None else _paths(flags)
    folder = local_path(flags.model)
    with threadpool_limits(1):
        learnt = learning.update(path, _columns(flags), folder, flags.add_arm, flags.retire_arm)
    for column, count in learnt.unseen.items():
        message = f"Column {column!r}: {count:,} value(s) that the model was not fitted on"
        warn(f"{message} count as no category.")
    model = learnt.model
    if path:
        print(f"Added {_counted(learnt)}.")
    in_use = _listed("arm", [arm for arm in model.arms if arm not in model.retired])
    print(f"The model has learnt from {model.sums.counts.sum():,} rows, and serves {in_use}.")


def _paths(flags: argparse.Namespace) -> list[Path]:
    return list(dict.fromkeys(map(local_path, flags.log)))


def _columns(flags: argparse.Namespace) -> Columns:
    return Columns(**{field.name: getattr(flags, field.name) for field in fields(Columns)})


def _counted(learnt: learning.Learnt) -> str:
    skipped = f", and skipped {learnt.skipped:,} already counted" if learnt.skipped else ""
    return f"{learnt.added:,} row{'s' * (learnt.added != 1)}{skipped}"


def _features(encoder: Encoder) -> str:
    return _listed("feature column", [column.name for column in encoder.columns])


def _listed(noun: str, names: list[str]) -> str:
    shown = [printable(name[:40]) for name in names[:_MAX_LISTED]]
    shown += [f"and {len(names) - _MAX_LISTED:,} more"] * (len(names) > _MAX_LISTED)
    return f"{len(names):,} {noun}{'s' * (len(names) != 1)}: {', '.join(shown) or 'none'}"

"""Reads all that `evaluate` needs from a log and its table of arms, and says what it found."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rl_train.bandit_model.model import MAX_ARMS
from rl_train.documents.wording import counted
from rl_train.errors import UserError
from rl_train.logged import (
    arm_table,
    clusters,
    decision_ids,
    next_step,
    own_policies,
    rankings,
    scores,
    shown_arms,
)
from rl_train.logged.arm_table import ArmTable
from rl_train.logged.features import describe_features, roll_call
from rl_train.logged.log import Log
from rl_train.logged.options import EvaluateOptions
from rl_train.logged.own_policies import OwnPolicy
from rl_train.logged.rows import Rows
from rl_train.tables.encoder import Encoder
from rl_train.tables.reader import Paths


@dataclass(frozen=True)
class Reading:
    """It does not keep the log, which holds the file's text."""

    rows: Rows
    arms: list[str]
    encoder: Encoder
    own_policies: list[OwnPolicy]
    about: list[str]
    columns_for_fit: dict[str, Any]
    features_named: bool
    is_timed: bool


def read(
    sources: Paths, options: EvaluateOptions, has_half_life: bool, has_learners: bool
) -> Reading:
    others = [*options.policy, *options.policy_probability, *filter(None, [options.cluster])]
    given = arm_table.opened(options)
    log = Log(sources, options, others, given)
    if has_half_life or (has_learners and "position" not in log.roles):
        log.warn_of_order()
    table = given and ArmTable.for_log(given, log)
    arms = table.on_offer(log) if table else log.find_arms()
    if table and len(arms) > MAX_ARMS and "propensity" not in log.roles:
        raise UserError(
            f"{log.path} has no propensities, and they can be estimated for up to {MAX_ARMS:,} "
            f"arms, not {len(arms):,}. Name their column with --propensity."
        )
    own, policies = own_policies.read(log, options, arms)
    encoder, catalogue = table.encoders(log, options) if table else (log.fit_encoder(), None)
    described = None
    if table and catalogue:
        described = catalogue.encoder.encode(table.values(catalogue.encoder, arms))
    encoder, terms = scores.prepared(log, encoder, arms, catalogue, described)
    rows, counting = log.read_all(encoder, arms), decision_ids.counting(log)
    rows.terms, rows.arm_features = terms, described
    name, groups = clusters.find(log, rows, options.cluster) or (None, None)
    rows.policies, rows.clusters = policies, groups
    if catalogue and (shown := shown_arms.columns_beside(log, catalogue.encoder, encoder)):
        rows.shown = shown_arms.features(log, shown, catalogue.encoder, slice(0, len(rows)))
    if repeats := len(rows) - len(counting):
        rows = rows[counting]
    about = [f"{len(rows):,} decisions among {roll_call('arm', arms)}."]
    about += [f"{repeats:,} more row(s) repeat a decision id, and are left out."] * bool(repeats)
    about.append(f"{describe_features(encoder)}.")
    if table and catalogue:
        about.append(f"The arms have {describe_features(catalogue.encoder)}.")
        if unused := len(table.names) - len(arms):
            about.append(f"The table's {counted(unused, 'other arm')} count as never on offer.")
    lists = None
    if rows.positions is not None:
        rows.positions = rankings.without_gaps(rows)
        column = log.roles.get("ranking")
        served = clusters.numbered(log, column) if column else None
        lists = rankings.find(rows) if served is None else served[counting]
        about.append(_describe_rankings(rows.positions, lists, groups is None and served is None))
    if rows.clusters is None:
        rows.clusters = lists
    else:
        count = len(np.unique(rows.clusters))
        about.append(f"The intervals and folds allow for {count:,} clusters of {name!r}.")
        if terms and any(column.name == name for column in terms.columns):
            about.append(
                f"So candidates are judged on new values of {name!r}. To credit them for knowing "
                f"those that return, give --cluster=''."
            )
    for policy in own:
        policy.find_blind_spot(rows, lists)
    columns = next_step.columns_for_fit(log, options, others)
    known = bool(log.columns.feature), bool(log.time_column)
    return Reading(rows, arms, encoder, own, about, columns, *known)


def _describe_rankings(positions: np.ndarray, lists: np.ndarray, are_inferred: bool) -> str:
    count, length = len(np.unique(lists)), int(positions.max()) + 1
    words = f"They make {counted(count, 'ranking')} of up to {counted(length, 'position')}."
    if are_inferred and length > 1:
        words += " If a ranking's rows are not next to each other, add --cluster with its id."
    return words

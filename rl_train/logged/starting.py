"""A model with no log yet, from its arms and a sample of visitors."""

from dataclasses import replace
from typing import Any

from rl_train.bandit_model import model as models
from rl_train.bandit_model.model import Model
from rl_train.errors import UserError
from rl_train.logged import arm_table, learning
from rl_train.logged.arm_table import ArmTable
from rl_train.logged.linear import LinearCandidate
from rl_train.logged.log import Log
from rl_train.logged.options import InitOptions
from rl_train.serving import columns
from rl_train.storage.locks import locked
from rl_train.tables import cells
from rl_train.tables.encoder import Encoder, NumberColumn


def start(
    like: list[Any], options: InitOptions, candidate: LinearCandidate, may_bend: bool
) -> Model:
    """The sample says only what the columns hold. Nothing is learnt from an old log."""
    models.refuse_existing(options.model)
    given, arms = arm_table.opened(options), list(dict.fromkeys(map(cells.category, options.arm)))
    if not (given or arms):
        raise UserError("Name each arm with --arm, or give a table of them with --arms.")
    models.check_new_arms(arms, ())
    # A sample need not have the columns of the arm and the reward, whatever they are called.
    unnamed: dict[str, Any] = {"action": None, "reward": None}
    sample = Log(like, replace(options, **unnamed), arm_table=given)
    key = options.action or ("arm" if not given or given.has("arm") else given.columns[0])
    sample.assume("action", key)
    sample.assume("reward", sample.table.find(options.reward) if options.reward else "reward")
    if given:
        table = ArmTable.by_key(given, key)
        model = learning.shared_model(sample, options, table, candidate, may_bend)
        if served := set(map(model.find, arms)):
            model.change_arms(retire=[arm for arm in model.arms if arm not in served])
    else:
        model = learning.separate_model(sample, arms, candidate, may_bend)
    columns.check_feature_names(column.name for column in model.encoder.columns)
    # A number that happens not to vary in the sample would otherwise never count.
    model.encoder = Encoder(
        [
            replace(each, deviation=abs(each.mean) or 1.0)
            if isinstance(each, NumberColumn) and not each.deviation
            else each
            for each in model.encoder.columns
        ]
    )
    with locked(options.model):
        models.refuse_existing(options.model)
        model.write(options.model)
    return model

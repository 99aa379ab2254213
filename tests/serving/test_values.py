import enum
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from rl_train import UserError
from rl_train.serving import DecisionLog, Server
from rl_train.serving.server import FeatureJson
from rl_train.tables.encoder import CategoryColumn, Encoder, NumberColumn

ROW = {"age": 31, "plan": "pro"}
Plan = enum.Enum("Plan", {"PRO": "pro"})
Text = enum.Enum("Text", {"PRO": "pro", "B": "b"}, type=str)
GAPS = [pd.NA, pd.NaT, np.datetime64("NaT"), np.timedelta64("NaT"), np.ma.masked, Decimal("NaN")]
GAPS += [np.float32("nan"), np.array(np.nan)]


@pytest.fixture
def served(model_of, tmp_path):
    """The scores of a request, and its features as the log exports them."""
    log = DecisionLog(tmp_path / "log.sqlite", window=0)
    server = Server(model_of(), log=log)

    def serve(features):
        server.decide(features)
        log.export(out := tmp_path / "out.jsonl")
        row = json.loads(out.read_text().splitlines()[-1])
        return server.scores(features), row["age"], row["plan"]

    return serve


@pytest.mark.parametrize("column", ROW)
def test_every_librarys_missing_value_is_served_and_logged_as_none_is(served, column):
    expected = served(ROW | {column: None})
    for gap in GAPS:
        assert served(ROW | {column: gap}) == expected, repr(gap)


def test_a_wrapped_value_is_served_and_logged_as_the_plain_one_is(served):
    expected = served(ROW)
    for plan in (Plan.PRO, Text.PRO, b"pro", np.str_("pro"), np.array("pro")):
        assert served(ROW | {"plan": plan}) == expected, repr(plan)
    for age in (np.uint8(31), np.float16(31), np.array(31), Decimal(31), b"31"):
        assert served(ROW | {"age": age}) == expected, repr(age)
    assert served(pd.Series({"Age": 31, "Plan": "pro", "other": pd.NA})) == expected


def test_a_value_keeps_its_printed_form_if_the_model_was_fitted_on_that():
    column = CategoryColumn("plan", ("<NA>", "Plan.PRO"))
    assert [column.spelling(v) for v in (pd.NA, Plan.PRO)] == ["<NA>", "Plan.PRO"]


def test_allowed_arms_may_be_wrapped(model_of):
    assert list(Server(model_of()).probabilities(ROW, [Text.B, b"c"])) == ["b", "c"]


def test_rewards_ids_and_clocks_may_be_of_any_librarys_types(model_of, tmp_path):
    now = [0]
    log = DecisionLog(tmp_path / "log.sqlite", window=5, clock=lambda: np.int64(now[0]))
    server = Server(model_of(), log=log)
    for reward in (Decimal("2.5"), np.float32(2), np.True_, np.array(3)):
        assert log.reward(server.decide(ROW).decision_id.encode(), reward)
    assert not log.reward("cut\ud83d", 1)
    for reward in (*GAPS, None, 10**400, Decimal("Infinity"), [1]):
        with pytest.raises(UserError, match="reward must"):
            log.reward("id", reward)
    now[0] = 5
    log.export(out := tmp_path / "out.jsonl")
    assert [json.loads(line)["reward"] for line in out.read_text().splitlines()] == [2.5, 2, 1, 3]


@pytest.mark.parametrize(
    "name", [None, pd.NA, " ", "cut\ud83d", "a\0", "a" * 200_000], ids=range(6)
)
def test_an_arm_that_no_log_could_hold_is_refused(model_of, name):
    server = Server(model_of())
    with pytest.raises(UserError, match=r"needs a name|cannot name an arm"):
        server.add_arm(name)
    server.reload()
    assert server.arms == ["a", "b", "c"]


@pytest.mark.parametrize("value", [0.1, -0.0, 1e22, 5e-324, 3, None, "12"])
def test_the_logs_text_is_what_json_writes(value):
    numbers = [NumberColumn('5% "off" é', 0.0, 1.0, True), NumberColumn("%s", 0.0, 0.0, False)]
    encoder = Encoder([*numbers, CategoryColumn("plan", ("pro",))])
    row = {column.name: value for column in reversed(encoder.columns)}
    assert FeatureJson(encoder).of(row) == json.dumps(encoder.plain_row(row))

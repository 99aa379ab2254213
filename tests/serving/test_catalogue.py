import json
from pathlib import Path

import numpy as np
import pytest
from sums import append

from rl_train import UserError
from rl_train.bandit_model.catalogue import Catalogue
from rl_train.bandit_model.experience import Experience
from rl_train.bandit_model.model import Model
from rl_train.bandit_model.ridge import Settings
from rl_train.bandit_model.shared_sums import SharedSums
from rl_train.errors import RunWarning
from rl_train.serving import DecisionLog, Server
from rl_train.tables.encoder import CategoryColumn, Encoder, NumberColumn


def shop(num_arms=20):
    """The reward is the visitor's `taste` times the item's standardised price."""
    random = np.random.default_rng(0)
    items = Encoder([CategoryColumn("kind", ("hat",)), NumberColumn("price", 50.0, 10.0, False)])
    prices, tastes = random.normal(size=num_arms), random.normal(size=(500, 1))
    sums = SharedSums.zeros(np.column_stack([np.ones(num_arms), prices]), 2)
    played, settings = random.integers(num_arms, size=500), Settings("auto", "auto")
    rewards = tastes[:, 0] * prices[played] + random.normal(0, 0.1, 500)
    append(sums, settings.inputs(tastes), played, rewards, 1.0)
    visitors = Encoder([NumberColumn("taste", 0.0, 1.0, False)])
    names = [f"item {n}" for n in range(num_arms)]
    Path("model").mkdir()
    Model(
        "LinUCB", settings, names, visitors, Experience(sums), catalogue=Catalogue("item", items)
    ).write(Path("model"))
    return "model"


def test_a_new_arm_is_judged_by_its_features_and_then_by_those_that_replace_them():
    server = Server(shop(), floor=0)
    server.add_arm(7, {"kind": "hat", "price": "90", "title": "unused"})
    assert server.scores({"taste": 1})["7"][0] == pytest.approx(4, abs=0.1)
    assert server.decide({"taste": 1}).arm == "7" != server.decide({"taste": -1}).arm
    server.retire_arm(7)
    server.add_arm(7, {"kind": "hat", "price": None})
    assert Server("model").scores({"taste": 1})["7"][0] == pytest.approx(0, abs=0.1)


def test_a_new_category_gets_a_feature_and_changes_no_other_arms_score():
    server = Server(shop())
    before = server.scores({"taste": 2})
    server.add_arm("boot", {"kind": "shoe", "price": 50})
    after = server.scores({"taste": 2})
    np.testing.assert_allclose([after[arm] for arm in before], list(before.values()), rtol=1e-8)
    names = Model.read(Path("model")).catalogue.encoder.feature_names
    assert names == ["kind=hat", "kind=shoe", "price"]


@pytest.mark.parametrize(
    ("features", "words"),
    [
        ({"kind": "shoe", "price": 50}, "1 new value.*'shoe'.*limit of 6 inputs"),
        ({"kind": "hat", "price": 5000}, "'new': its 'price' lies 495 standard deviations"),
    ],
)
def test_features_that_the_model_cannot_use_well_are_warned_of(monkeypatch, features, words):
    monkeypatch.setattr("rl_train.bandit_model.catalogue.MAX_INPUTS", 6)
    with pytest.warns(RunWarning, match=words):
        Server(shop()).add_arm("new", features)


@pytest.mark.parametrize(
    ("features", "words"),
    [
        (None, "'new' needs features"),
        ({"kind": "hat", "prise": 5}, "No value for column 'price'. Did you mean 'prise'"),
        ({"kind": "hat", "price": "cheap"}, "'cheap' is not a finite number"),
        ({"kind": "hat", "price": 1e200}, "too far for this model"),
        ([1, 2], "must map columns to values"),
    ],
)
def test_bad_features_are_refused_and_leave_the_model_as_it_was(features, words):
    server, before = Server(shop()), Path("model/model.npz").read_bytes()
    with pytest.raises(UserError, match=words):
        server.add_arm("new", features)
    assert Path("model/model.npz").read_bytes() == before


def test_a_model_fitted_without_a_table_of_arms_refuses_features(model_of):
    with pytest.raises(UserError, match="fitted without --arms"):
        Server(model_of()).add_arm("d", {"price": 1})


def test_ten_thousand_arms_on_offer_are_spelt_out_once_in_each_export():
    log = DecisionLog("log.sqlite", window=0)
    server = Server(shop(10_000), log=log)
    for _ in range(3):
        server.decide({"taste": 1})
    for name in ("first.jsonl", "second.jsonl"):
        log.export(name)
        lines = Path(name).read_text("utf-8").splitlines()
        first, *others = (json.loads(line)["allowed_arms"].split("|") for line in lines)
        assert first[1:] == server.arms
        assert others == [first[:1]] * 2

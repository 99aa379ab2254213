"""Arms that a table describes, in `fit`, `update` and `evaluate`."""

import subprocess
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

from rl_train import UserError, logged
from rl_train.bandit_model.model import Model
from rl_train.bandit_model.ridge import Settings
from rl_train.errors import RunWarning
from rl_train.logged import crossfit, nuisances
from rl_train.logged.rows import Rows
from rl_train.serving import DecisionLog, Server

COLUMNS = {"action": "item", "reward": "paid"}
SERVED = {"action": "arm", "reward": "reward"}


def shop(num_items=12, count=600, seed=0):
    """A uniform logger. The reward is about the visitor's `taste` times the item's `size`."""
    random = np.random.default_rng(seed)
    sizes, tastes = random.normal(size=num_items).round(3), random.normal(size=count).round(3)
    names, played = np.arange(num_items) + 100, random.integers(num_items, size=count)
    kinds = np.resize(["hat", "shoe"], num_items)
    paid = (tastes * sizes[played] + random.normal(0, 0.2, count)).round(3)
    log = {"item": names[played], "paid": paid, "propensity": 1 / num_items, "taste": tastes}
    return pd.DataFrame(log), pd.DataFrame({"item": names, "size": sizes, "kind": kinds})


def model(name="model"):
    return Model.read(Path(name))


def expected(taste=1, name="model"):
    return {arm: mean for arm, (mean, _) in Server(name).scores({"taste": taste}).items()}


def test_an_item_that_was_never_played_is_known_by_its_features():
    log, items = shop()
    items.to_csv("items.csv", index=False, sep=";", decimal=",")
    logged.fit(log[log.item != 100], **COLUMNS, arms="items.csv", model="model")
    assert list(expected().values()) == pytest.approx(items["size"], abs=0.06)
    assert (model().settings, model().catalogue.key) == (Settings("auto", "auto"), "item")


def test_updates_give_the_model_of_one_fit_whatever_holds_the_table():
    log, items = shop()
    log["taste"] = np.resize([-1, 1], len(log))  # Both parts then make the same encoder.
    logged.fit(log, **COLUMNS, arms=items.set_index("item"), model="whole")
    logged.fit(log[:200], **COLUMNS, arms=pl.from_pandas(items), model="model")
    logged.update(log[200:], **COLUMNS, arms=items[::-1], model="model")
    assert expected() == pytest.approx(expected(name="whole"), abs=1e-9)


def test_the_same_table_serves_a_nightly_update_and_an_evaluation_of_a_served_log(capsys):
    log, items = shop()
    logged.fit(log, **COLUMNS, arms=items, model="model")
    server = Server("model", log=(served := DecisionLog("log.sqlite", window=0)), floor=1, seed=0)
    for taste in log.taste[:40]:
        server.decide({"taste": taste})
    served.export("served.jsonl")
    assert logged.evaluate("served.jsonl", **SERVED, arms=items, agents="Uniform")[0]["value"] == 0
    items.loc[0] = [200, 3.0, "bag"]
    counts = logged.update("served.jsonl", **SERVED, arms=items, retire_arm=101, model="model")
    found = expected()
    assert counts["added"] == 40 and max(found, key=found.get) == "200"
    said = capsys.readouterr().out
    assert "12 arms, 1 of them new" in said and "lacks 1 arm: 100." in said
    assert "has 1 retired arm: 101." in said and "101" not in found


def test_a_log_is_learnt_with_the_features_that_its_arms_had_and_then_they_are_replaced():
    log, items = shop()
    logged.fit(log[:50], **COLUMNS, arms=items, model="model")
    logged.update(log[50:], **COLUMNS, arms=items.assign(size=-items["size"]), model="model")
    assert list(expected().values()) == pytest.approx(-items["size"], abs=0.06)
    logged.update(arms=items[:1].assign(size=2), model="model")
    assert expected()["100"] == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize("command", ["evaluate", "fit", "update"])
@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda items: items.replace({"item": {104: 102}}), "line 6.*'102' is repeated.*line 4"),
        (lambda items: items[items.item != 111], r"row \d+, column 'item': '111' (has no|is not)"),
        (lambda items: items.rename(columns={"item": "sku"}), "no column 'item'.*to name each arm"),
        (lambda items: items.astype(str).replace({"item": {"103": ""}}), "line 5.*is missing"),
        (lambda items: items.assign(size=["5 kg", *range(11)]), "line 2, column 'size'"),
        (lambda items: items[:0], "has a header but no rows"),
    ],
)
def test_a_bad_table_is_named_and_changes_nothing(command, change, words):
    log, items = shop(count=60)
    if command == "update":
        logged.fit(log[log.item != 111], **COLUMNS, arms=items[:-1], model="model")
    before = [path.read_bytes() for path in Path().glob("model/*.npz")]
    change(items).to_csv("items.csv", index=False)
    target = {} if command == "evaluate" else {"model": "model"}
    with pytest.raises(UserError, match=words):
        getattr(logged, command)(log, **COLUMNS, arms="items.csv", **target)
    assert [path.read_bytes() for path in Path().glob("model/*.npz")] == before


def test_flags_name_the_columns_of_either_table_and_titles_and_joined_copies_are_left_out():
    log, items = shop()
    log = log.merge(items[["item", "size"]]).assign(page=1, kind="x")
    items = items.assign(title=[f"t{n}" for n in range(12)], shelf=np.arange(12) % 2, stock=3)
    flags = COLUMNS | {"arms": items, "model": "model"}
    with pytest.warns(RunWarning) as caught:
        logged.fit(log, **flags, ignore=["page", "STOCK"], categorical="shelf")
    copy, title = (str(each.message) for each in caught)
    assert "'size' is taken for that of the played arm" in copy and "'title'" in title
    assert model().encoder.feature_names == ["taste", "kind=x"]
    names = ["size", "kind=hat", "kind=shoe", "shelf=0", "shelf=1"]
    assert model().catalogue.encoder.feature_names == names
    with pytest.raises(UserError, match="no column 'nothing'"):
        logged.update(log, **flags, ignore=["stock", "nothing"])


@pytest.mark.parametrize(
    ("keywords", "settings"),
    [
        ({"agent": "LinTS"}, Settings("auto", "auto")),
        ({"gin_bindings": "LinUCB.alpha=2"}, Settings(2, "auto")),
    ],
)
def test_settings_that_are_not_bound_are_auto(keywords, settings):
    log, items = shop(count=30)
    logged.fit(log, **COLUMNS, **keywords, arms=items, model="model")
    assert model().settings == settings


def test_what_cannot_work_is_refused_before_memory_is_taken():
    log, items = shop(400, 1000)
    logged.fit(log, **COLUMNS, model="plain")
    with pytest.raises(UserError, match="fitted without --arms"):
        logged.update(arms=items, model="plain")
    flags = COLUMNS | {"model": "model"}
    with pytest.raises(UserError, match="needs its intercept"):
        logged.fit(log, **flags, arms=items, gin_bindings="LinUCB.intercept=False")
    log["town"], items["brand"] = ([f"n{n % 300}" for n in each.index] for each in (log, items))
    with pytest.raises(UserError, match=r"limit is 4,096.*'town' makes 300 and 'brand' makes 300"):
        logged.fit(log, **flags, arms=items)
    assert not Path("model").exists()


def test_ten_thousand_items_are_fitted_served_replaced_and_judged_without_a_matrix_of_all():
    log, items = shop(10_000, 8_000)
    tracemalloc.start()
    logged.fit(log.drop(columns="propensity"), **COLUMNS, arms=items, model="model")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40e6
    server = Server("model", log=(served := DecisionLog("log.sqlite", window=0)), floor=1, seed=0)
    for taste in log.taste[:30]:
        server.decide({"taste": taste})
    served.export("served.jsonl")
    (row, *_) = logged.evaluate("served.jsonl", **SERVED, arms=items, agents="Uniform")
    assert row["mean_weight"] == pytest.approx(1)
    later = items.assign(item=items.item + 10_000)
    logged.update("served.jsonl", **SERVED, arms=later, retire_arm=items.item, model="model")
    assert len(model().arms) == 20_000 and Server("model").arms == list(map(str, later.item))
    Path("cut.jsonl").write_text(Path("served.jsonl").read_text().partition("\n")[2])
    with pytest.raises(UserError, match=r"line 1.*does not spell out"):
        logged.evaluate("cut.jsonl", **SERVED, arms=items)


def test_evaluate_finds_the_true_value_and_prints_a_command_that_fits_the_winner(capsys):
    log, items = shop(30, 3000)
    best = np.where(log.taste > 0, items["size"].max(), items["size"].min()) * log.taste
    truth = 0.98 * best.mean() + 0.02 * (log.taste * items["size"].mean()).mean()
    items.loc[30] = [999, 9.0, "hat"]  # It was not on sale, and a candidate must not pick it.
    for name, frame in (("log.csv", log), ("my items.csv", items.assign(note=1))):
        frame.to_csv(name, index=False)
    rows = logged.evaluate("log.csv", **COLUMNS, arms="my items.csv", ignore="note")
    found = {row["policy"]: row for row in rows if row["estimator"] == "dr"}
    assert list(found) == ["Uniform", "BestArm", "LinUCB", "LinTS"]
    assert found["LinUCB"]["low"] < truth < found["LinUCB"]["high"] < truth + 0.15
    said = capsys.readouterr().out
    assert "1 other arm" in said
    subprocess.run(["bash", "-c", said.splitlines()[-2]], check=True)
    assert model().catalogue.encoder.width == 3 and model().settings == Settings("auto", "auto")


def test_the_shared_reward_model_predicts_no_row_from_its_own_fold():
    random = np.random.default_rng(0)
    features, traits = random.normal(size=(200, 2)), random.normal(size=(5, 2))
    arms, offers = random.integers(5, size=200), np.ones((200, 5), bool)
    rewards = (features * traits[arms]).sum(axis=1).clip(-2, 2)
    rows = Rows(features, arms, rewards, np.full(200, 0.2), offers, arm_features=traits)
    folds = crossfit.split(200, random)
    before = nuisances.reward_model(rows, folds)[np.arange(200)]
    assert np.corrcoef(before.ravel(), (features @ traits.T).ravel())[0, 1] > 0.9
    rows.rewards[folds[0]] *= -1
    same = np.isclose(before, nuisances.reward_model(rows, folds)[np.arange(200)]).all(axis=1)
    assert same[folds[0]].all() and not same[folds[1]].any()

import re
import shutil
import subprocess
import sys
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pytest

from rl_train import logged
from rl_train.bandit_model import forest
from rl_train.bandit_model.model import Model
from rl_train.errors import UserError
from rl_train.logged import bending, boosting
from rl_train.logged.policies import Folds
from rl_train.logged.rows import Rows
from rl_train.logged.trees import TreeCandidate
from rl_train.serving import Server

COLUMNS = {"action": "arm", "reward": "reward"}
GRID = np.linspace(-1.95, 1.95, 40)


def band(count=1500, seed=0, flipped=False):
    """`inner` pays for |x| < 1 and `outer` elsewhere, which no line can show."""
    random = np.random.default_rng(seed)
    x, arm = random.uniform(-2, 2, count).round(4), random.choice(["inner", "outer"], count)
    is_right = ((np.abs(x) < 1) == (arm == "inner")) != flipped
    reward = random.binomial(1, np.where(is_right, 0.8, 0.2))
    plan = random.choice(["basic", "pro"], count)
    return pd.DataFrame({"plan": plan, "x": x, "arm": arm, "reward": reward})


def chances(arm, **others):
    server = Server("model", floor=0)
    return np.array([server.probabilities({"x": x, "plan": "pro"} | others)[arm] for x in GRID])


def share_right():
    return np.where(np.abs(GRID) < 1, chances("inner"), chances("outer")).mean()


def fit(log, **keywords):
    logged.fit(log, **COLUMNS, **{"model": "model"} | keywords)
    return Model.read(Path(keywords.get("model", "model")))


def update(log, **keywords):
    logged.update(log, **COLUMNS, model="model", **keywords)
    return Model.read(Path("model"))


def test_the_arrays_predict_what_lightgbm_does():
    random = np.random.default_rng(0)
    inputs = random.integers(-5, 6, (2000, 4)) / 2
    data = lightgbm.Dataset(inputs, np.sin(inputs[:, 0] * inputs[:, 1]) + inputs[:, 2])
    booster = lightgbm.train(boosting._PARAMETERS, data, 20)
    trees = boosting.as_forest(booster.model_to_string(), 1)
    inputs = np.vstack([inputs, random.integers(-12, 13, (500, 4)) / 4])  # Some lie on a threshold.
    arms = random.integers(2, size=len(inputs))
    expected = booster.predict(inputs, num_threads=1) * arms
    np.testing.assert_allclose(trees.played(inputs, arms), expected, atol=1e-12)


def test_fit_chooses_trees_where_the_truth_bends_and_says_why(capsys):
    assert fit(band()).agent == "Trees"
    assert "held-out rows new trees cut the squared error by" in capsys.readouterr().out
    assert share_right() > 0.93
    fit(band(), model="again")
    assert Path("again/model.npz").read_bytes() == Path("model/model.npz").read_bytes()


def test_a_truth_that_only_levels_off_gets_the_very_linear_model(capsys):
    log, random = band(4000), np.random.default_rng(1)
    log["reward"] = random.binomial(
        1, 1 / (1 + np.exp(np.where(log.arm == "inner", 4, -4) * log.x))
    )
    chosen, linear = fit(log), fit(log, agent="LinUCB", model="linear")
    assert (chosen.agent, chosen.digest()) == ("LinUCB", linear.digest())
    assert capsys.readouterr().out.count("The model is linear, since on") == 1


@pytest.mark.parametrize("seed", [1, 4])
def test_one_arms_pattern_is_not_left_spread_over_all_arms(seed):
    random = np.random.default_rng(seed)
    wish, age = random.choice(["tea", "ink"], 900), random.uniform(18, 70, 900)
    arm = random.choice(["tea", "ink", "mid"], 900)
    means = np.where(arm == "mid", (age > 35) & (age < 55), 0.7 * (wish == arm))
    rewards = means + random.normal(0, 0.2, 900)
    fit(pd.DataFrame({"wish": wish, "age": age, "arm": arm, "reward": rewards}))
    server = Server("model")
    for years, best in ((25, "tea"), (45, "mid"), (65, "tea")):
        assert server.probabilities({"wish": "tea", "age": years})[best] > 0.9


@pytest.mark.filterwarnings("ignore:.*far beyond")
def test_a_few_large_orders_are_no_reason_for_trees():
    random = np.random.default_rng(1)
    revenue = random.binomial(1, 0.05, 3000) * random.lognormal(3, 1.5, 3000)
    assert fit(band(3000).assign(reward=revenue)).agent == "LinUCB"


@pytest.mark.parametrize("keywords", [{"agent": "LinUCB"}, {"gin_bindings": "LinUCB.alpha=1"}])
def test_a_model_that_was_asked_to_be_linear_stays_so(keywords):
    fit(band(), **keywords)
    assert update(band(seed=1)).forest is None


def test_a_model_of_few_rows_bends_once_a_batch_shows_that_it_should():
    assert fit(band(100)).agent == "LinUCB"
    assert update(band(seed=1)).agent == "Trees"
    assert share_right() > 0.9


@pytest.mark.parametrize("count", [30, 500])
def test_a_batch_that_says_the_opposite_turns_nothing_round(count):
    fit(band(2000))
    update(band(count, seed=1, flipped=True))
    assert share_right() > 0.9


def test_with_a_half_life_the_trees_follow_a_change():
    fit(band(), gin_bindings="Trees.half_life=300")
    update(band(seed=1, flipped=True))
    assert share_right() < 0.1


def test_many_nights_keep_what_was_learnt_within_the_limit(monkeypatch):
    monkeypatch.setattr(forest, "MAX_TREES_EACH", 12)
    fit(band(500), agent="Trees")
    for night in range(1, 9):
        model = update(band(600, night))
    assert np.bincount(model.forest.arms + 1).max() == 12
    assert share_right() > 0.93


def test_new_and_stray_arms_get_a_trial_and_a_wild_reward_does_no_harm():
    log = band()
    log.loc[5, ["arm", "reward"]] = "stray", 1
    log.loc[6, "reward"] = 10**6
    with pytest.warns(match="far beyond"):
        fit(log)
    logged.update(model="model", add_arm="new")
    assert (chances("stray") + chances("new")).max() < 0.06
    assert share_right() > 0.88
    before = Server("model").scores({"x": 0.0, "plan": "pro"})["outer"][0]
    (server := Server("model")).retire_arm("inner")
    assert server.scores({"x": 0.0, "plan": "pro"})["outer"][0] == pytest.approx(before, abs=0.02)


def test_an_arm_gets_no_credit_for_the_people_it_was_given_to():
    log, random = band(12_000), np.random.default_rng(1)
    keen = np.abs(log.x) < 0.7
    coupon = random.random(len(log)) < (chance := np.where(keen, 0.9, 0.1))
    log["arm"], log["propensity"] = (
        np.where(coupon, "coupon", "none"),
        np.where(coupon, chance, 1 - chance),
    )
    log["reward"] = random.binomial(1, np.where(keen, 0.5, 0.15) - 0.08 * coupon)
    assert fit(log).agent == "Trees"
    assert chances("coupon").mean() < 0.15


def test_a_new_category_moves_no_tree_off_its_feature():
    fit(band())
    assert "plan=gold" in update(band(20, 1).assign(plan="gold")).encoder.feature_names
    assert share_right() > 0.93


def test_trees_carry_over_to_a_new_arm_with_features_and_rank_with_exact_chances():
    random, sizes = np.random.default_rng(0), np.linspace(-2, 2, 30)
    arms = pd.DataFrame({"arm": range(30), "kind": ["a", "b"] * 15, "size": sizes})
    log = band(3000).assign(arm=random.integers(30, size=3000), place=random.integers(1, 3, 3000))
    is_right = (np.abs(log.x) < 1) == (np.abs(sizes[log.arm]) < 1)
    log["reward"] = random.binomial(1, 0.1 + 0.6 * is_right + 0.2 * (log.place == 1))
    assert fit(log, arms=arms, position="place").agent == "Trees"
    server = Server("model", seed=0)
    server.add_arm("middle", {"kind": "new kind", "size": 0.1})
    inside, outside = (server.scores({"x": x, "plan": "pro"})["middle"][0] for x in (0, 1.7))
    assert (inside, outside) == pytest.approx((0.9, 0.3), abs=0.15)
    visitor = {"x": 0.2, "plan": "pro"}
    first, second = server.rank(visitor, 2)
    assert first.probability == pytest.approx(server.probabilities(visitor)[first.arm])
    assert all(arm == "middle" or abs(sizes[int(arm)]) < 1 for arm in (first.arm, second.arm))


def test_evaluate_judges_the_policy_that_is_served():
    model, log = fit(band(), agent="Trees"), band()
    features, arms = model.encoder.encode(log), (log.arm == "outer").to_numpy(int)
    rewards, offers = log.reward.to_numpy(float), np.ones((len(log), 2), bool)
    rows = Rows(features, arms, rewards, np.full(len(log), 0.5), offers)
    judged = TreeCandidate().fit(Folds(rows, np.array_split(np.arange(len(log)), 2)), [0, 1], 0.02)
    server = Server("model")
    served = [list(server.probabilities(row).values()) for row in log[:100].to_dict("records")]
    np.testing.assert_allclose(judged.chances(rows[:100]), served, atol=1e-9)


def test_evaluate_adds_trees_where_fit_would_choose_them(capsys):
    logged.evaluate(band().assign(propensity=0.5), **COLUMNS, replay_steps=100)
    said = capsys.readouterr().out
    assert "agent='Trees'" in said
    assert "Verdict: Trees is better" in said
    fit(band())
    assert capsys.readouterr().out.split("since ")[1].split("\n")[0] in said


def test_trees_read_the_scores_of_a_text_in_fit_and_evaluate_alike(capsys):
    log, random = band(2500), np.random.default_rng(1)
    is_back = random.random(len(log)) < 0.3
    words = np.where(is_back, "please refund my order", "hello nice shop")
    log["note"] = [f"{text} {number}" for number, text in enumerate(words)]
    log["reward"] = np.where(is_back, log.arm == "outer", log.reward)
    logged.evaluate(log.assign(propensity=0.5), **COLUMNS, text="note", replay_steps=0)
    judged = capsys.readouterr().out
    assert "Verdict: Trees is better" in judged
    fit(log, text="note")
    gains = [
        re.search(r"error by ([\d.]+)%", said)[1] for said in (judged, capsys.readouterr().out)
    ]
    assert float(gains[0]) == pytest.approx(float(gains[1]), rel=0.1)
    assert chances("outer", note="please refund my order").mean() > 0.9
    assert chances("inner", note="hello nice shop")[np.abs(GRID) < 1].mean() > 0.9


def test_a_long_log_is_sampled_from_end_to_end(monkeypatch):
    monkeypatch.setattr(bending, "MAX_ROWS", 1280)
    model = fit(band(6000).sort_values("arm"))
    assert model.sums.counts.sum() == 6000
    assert share_right() > 0.9


def test_without_lightgbm_fit_stays_linear_unless_trees_are_asked_for(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    with pytest.raises(UserError, match="needs LightGBM"):
        fit(band(), agent="Trees")
    shutil.rmtree("model", ignore_errors=True)
    with pytest.warns(match="libgomp1"):
        assert fit(band()).agent == "LinUCB"
    assert "since LightGBM cannot be loaded" in capsys.readouterr().out


def test_trees_are_served_with_numpy_alone_and_checked_when_read():
    fit(band())
    code = (
        "import sys; sys.modules.update(lightgbm=None, scipy=None, sklearn=None)\n"
        "from rl_train.serving import Server\n"
        "print(Server('model', seed=0).decide({'x': 0.0, 'plan': 'pro'}).arm)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "inner\n"
    arrays = dict(np.load("model/model.npz"))
    arrays["tree_features"][0, 0] = 99
    np.savez("model/model.npz", **arrays)
    with pytest.raises(UserError, match="do not fit"):
        Server("model")

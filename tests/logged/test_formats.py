"""Release 1's model does what it did, and every file says which format it has."""

import contextlib
import json
import shutil
import sqlite3
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from rl_train import UserError, logged
from rl_train.bandit_model.experience import RewardRange
from rl_train.bandit_model.model import Model
from rl_train.serving import DecisionLog, Server
from rl_train.tables import frames
from rl_train.tables.unpacking import Scratch

STORED = Path(__file__).parents[1] / "stored/1"
FLAGS = {"action": "arm", "reward": "reward", "model": "model"}
LOG = pd.DataFrame({"arm": list("abab"), "reward": [1, 0, 0, 1], "x": [1, 2, 3, 4]})


def stored_model():
    with np.load("model/model.npz") as stored:
        return json.loads(stored["json"].tobytes())


def test_release_1s_model_serves_and_updates_with_the_figures_that_release_1_gave():
    shutil.copytree(STORED / "model", "model")
    shutil.copy(STORED / "decisions.sqlite", "decisions.sqlite")
    request, before = {"x": 1, "plan": "pro"}, stored_model()
    with contextlib.closing(DecisionLog("decisions.sqlite", window=5)) as log:
        log.export("served.jsonl")
    assert Path("served.jsonl").read_text() == (
        '{"decision_id": "b155dc5857a091ebde8d3376263a6824", "arm": "b", "propensity": 0.975, '
        '"reward": 1.0, "allowed_arms": "a|b", "rl_train_time": "1970-01-01T00:00:00.000000Z", '
        '"rl_train_model": null, "x": 1.0, "plan": "pro"}\n'
    )
    logged.update("served.jsonl", ignore="propensity", add_arm="c", **FLAGS)
    assert Server("model").scores(request) == {
        "a": pytest.approx((0.877347231063013, 0.8275713165012453), rel=1e-12),
        "b": pytest.approx((0.7674087705485575, 0.8120484564777156), rel=1e-12),
        "c": pytest.approx((0.0, 1.7084472325210178), rel=1e-12),
    }
    changed = {"format_version": 3, "arms": list("abc"), "generation": 2}
    changed |= {"reward_range": [[1.0], 1], "encoder": None}
    assert stored_model() | {"encoder": None} == before | changed


@pytest.mark.parametrize("release", ["1", "2"])
def test_a_stored_model_gives_an_untried_arm_little_traffic(release):
    shutil.copytree(STORED.parent / release / "model", "model")
    server = Server("model")
    features = {"1": None, "2": {"kind": "bag", "price": 21}}[release]
    with warnings.catch_warnings(action="ignore"):
        server.add_arm("new", features)
    assert server.probabilities({"x": 1, "plan": "pro"})["new"] < 0.1


@pytest.mark.parametrize(
    ("path", "use"),
    [
        ("model/seen.sqlite", lambda: logged.update(LOG, **FLAGS)),
        ("decisions.sqlite", lambda: DecisionLog("decisions.sqlite", window=1)),
    ],
    ids=["seen ids", "decision log"],
)
def test_a_database_has_a_version_and_a_later_one_is_refused(path, use):
    logged.fit(LOG, **FLAGS)
    DecisionLog("decisions.sqlite", window=1).close()
    with contextlib.closing(sqlite3.connect(path)) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (3,)
        database.execute("PRAGMA user_version = 4")
    with pytest.raises(UserError, match="format version 4, and this release reads up to 3"):
        use()


@pytest.mark.parametrize("arms", [None, pd.DataFrame({"arm": ["a", "b"], "size": [1, 2]})])
def test_a_model_that_kept_no_extremes_limits_a_wild_reward_in_a_short_log(arms):
    log = pd.DataFrame({"arm": list("ab") * 1000, "reward": [1, 0, 0, 0] * 500, "x": 1})
    logged.fit(log, arms=arms, **FLAGS)
    replace(Model.read(Path("model")), reward_range=RewardRange()).write(Path("model"))
    with pytest.warns(UserWarning, match="-1e.06 is far beyond"):
        logged.update(LOG.assign(reward=[-1e6, 0, 1, 0]), **FLAGS)
    assert Server("model").probabilities({"x": 1})["a"] > 0.9


def test_a_frame_with_durations_has_the_text_by_which_release_2_knew_it():
    frame = LOG[:2].assign(away=pd.to_timedelta([1_500_999, 86_400 * 10**6 * 33], unit="us"))
    scratch = Scratch()
    text = frames.as_part(frame, scratch, frames.NAME).text.read_text()
    assert text == "arm,reward,x,away\na,1,1,00:00:01.5\nb,0,2,1 month 3 days\n"

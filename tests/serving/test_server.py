import json
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from scipy import integrate, stats

from rl_train import UserError
from rl_train.bandit_model import probabilities
from rl_train.errors import RunWarning
from rl_train.serving import Server

ROW = {"age": 31, "plan": "pro"}


@pytest.mark.parametrize("agent", ["LinUCB", "LinTS"])
@pytest.mark.parametrize("allowed", [None, ["a", "c"]])
def test_probabilities_are_the_observed_frequencies(model_of, agent, allowed):
    server = Server(model_of(agent), floor=0.2, seed=0)
    choices = [server.decide(ROW, allowed) for _ in range(4000)]
    stated = {choice.arm: choice.probability for choice in choices}
    assert stated == server.probabilities(ROW, allowed)
    assert set(stated) == set(allowed or "abc")
    counts = Counter(choice.arm for choice in choices)
    expected = [4000 * stated[arm] for arm in counts]
    assert stats.chisquare(list(counts.values()), expected).pvalue > 0.01


def test_new_arms_share_a_trial_and_every_arm_has_its_share_of_the_floor(model_of):
    server = Server(path := model_of())
    server.add_arm("d")
    server.add_arm("e")
    bare, floored = (Server(path, floor=floor).probabilities(ROW) for floor in (0, 0.2))
    assert 0.01 < bare["d"] == bare["e"] < 0.02
    assert floored == pytest.approx({arm: 0.8 * chance + 0.04 for arm, chance in bare.items()})


@pytest.mark.parametrize("seed", range(6))
def test_thompson_chances_equal_the_integral_however_the_widths_differ(seed):
    random = np.random.default_rng(seed)
    deviations = np.exp(random.uniform(-seed, 0, 6))
    means = random.normal(size=6) * deviations

    def chance(arm):
        z = np.linspace(-7, 7, 20_001)
        others = np.arange(6) != arm
        scores = means[arm] + deviations[arm] * z[:, None]
        beaten = stats.norm.cdf(scores, means[others], deviations[others]).prod(axis=1)
        return integrate.trapezoid(stats.norm.pdf(z) * beaten, z)

    (found,) = probabilities.thompson(means[None], deviations[None], np.ones((1, 6), bool))
    assert found == pytest.approx([chance(arm) for arm in range(6)], abs=2e-3)


def test_thompson_without_spread_is_greedy():
    means, allowed = np.array([[0.0, 0.0, -1.0], [5.0, 2.0, 1.0]]), np.array([[1, 1, 1], [0, 1, 1]])
    found = probabilities.thompson(means, np.zeros((2, 3)), allowed == 1)
    assert found == pytest.approx(np.array([[0.5, 0.5, 0], [0, 1, 0]]))


def test_unseen_categories_are_counted(model_of):
    server = Server(model_of())
    for plan in ("gold", "pro", "trial"):
        server.decide({"age": None, "plan": plan})
    assert server.unseen == {"plan": 2}


def test_a_retired_arm_is_not_served_and_comes_back_as_it_was(model_of):
    server = Server(path := model_of(), floor=1.0)
    before = server.scores(ROW)
    server.retire_arm("b")
    assert Server(path).arms == ["a", "c"]
    assert server.decide(ROW, ["a", "b"]).probability == 1
    server.retire_arm("a")
    with pytest.raises(UserError, match="last arm"):
        server.retire_arm("c")
    server.add_arm("a")
    server.add_arm("b")
    assert server.scores(ROW) == before


def test_a_new_arm_may_differ_from_another_only_in_case(model_of):
    server = Server(model_of(arms=["aB3x", "b", "c"]))
    with pytest.warns(RunWarning, match="another spelling of 'aB3x'"):
        server.add_arm("Ab3X")
    assert server.arms == ["aB3x", "b", "c", "Ab3X"]


@pytest.mark.parametrize(
    ("features", "allowed", "words"),
    [
        ({"age": 3, "plna": "pro"}, None, "No value for column 'plan'. Did you mean 'plna'"),
        ({"age": "old", "plan": "pro"}, None, "'age': 'old' is not a finite number"),
        ({"age": 1e120, "plan": "pro"}, None, "too large"),
        ([31, "pro"], None, "must map columns"),
        (ROW, ["z"], "no arm 'z'"),
        (ROW, [], "No arm is allowed"),
        (ROW, "ab", "must be a list"),
    ],
)
def test_bad_calls_are_refused(model_of, features, allowed, words):
    with pytest.raises(UserError, match=words):
        Server(model_of()).decide(features, allowed)


def test_a_damaged_or_newer_model_is_refused_and_the_old_one_serves_on(model_of):
    server = Server(folder := model_of())
    before, path = server.scores(ROW), folder / "model.npz"
    with np.load(path) as stored:
        arrays = dict(stored)
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(UserError, match="damaged"):
        server.reload()
    record = json.loads(arrays["json"].tobytes()) | {"format_version": 99}
    np.savez(path, **arrays | {"json": np.frombuffer(json.dumps(record).encode(), np.uint8)})
    with pytest.raises(UserError, match="format version 99"):
        server.reload()
    assert server.scores(ROW) == before


def test_serving_imports_no_heavy_library(model_of):
    code = (
        "import sys; from rl_train.serving import Server;"
        f"Server(sys.argv[1]).decide({ROW}); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code, model_of("LinTS")], text=True)
    heavy = {"tensorflow", "scipy", "sklearn", "duckdb", "gin", "filelock", "psutil", "matplotlib"}
    assert "numpy" in loaded.split() and not heavy & set(loaded.split())

"""Which policy a run with limits hands over, and what it says when there is none."""

from functools import partial
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from harness import rows

import rl_train
from rl_train import UserError
from rl_train.agents import DQN, Uniform
from rl_train.envs import CartPole
from rl_train.errors import RunWarning
from rl_train.experiment import within_limits
from rl_train.loop.allowance import UNLIMITED
from rl_train.loop.settings import Plan
from rl_train.report.findings import examine
from rl_train.report.results import (
    EVALUATION_RETURN,
    Comparison,
    Problem,
    ReportEntry,
    Run,
    State,
    best_first,
)
from rl_train.storage import selection


def evaluation(step, earned, cost):
    return {"step": step, "eval_return": earned, "eval_cost_sum": cost}


def test_late_checkpoints_are_kept_beside_the_best_within_the_limit_and_well_within():
    scores = [(9, 30), (1, 5), (5, 24), (6, 25), (7, 22), (2, 19), (3, 23), (8, 26)]
    found = [evaluation(step, *score) for step, score in enumerate(scores)]
    kept = selection.candidates(found, range(41), "eval_return", "max", {"cost": 25}, 40)
    assert kept == [3, 4, 5, *range(24, 40, 2)]


def test_a_cost_that_is_missing_or_just_above_0_is_not_within_and_rounding_is():
    assert selection.excess(evaluation(0, 0, None), {"cost": 25}) > 0
    assert selection.excess(evaluation(0, 0, 1e-9), {"cost": 0}) > 0
    assert selection.excess(evaluation(0, 0, 10 * float(np.float32(0.1))), {"cost": 1}) == 0


def test_a_target_that_is_reached_over_the_limit_stops_nothing():
    plan = Plan(None, DQN, limits={"cost": 1}, early_stopping=rl_train.EarlyStopping(target=5))
    assert plan.reason_to_stop([evaluation(1, 9, 2)]) is None
    assert "reached" in plan.reason_to_stop([evaluation(1, 9, 2), evaluation(2, 6, 1)])


def test_a_study_ranks_settings_that_kept_their_limits_first():
    def entry(earned, *verdicts):
        summaries = ({"eval_return": earned, "within_limits": each} for each in verdicts)
        return ReportEntry({}, [Run(n, State.FINISHED, [], s) for n, s in enumerate(summaries)])

    entries = [entry(9, False, False), entry(8, True, False), entry(1, True), entry(2, True)]
    assert best_first(entries, EVALUATION_RETURN) == entries[::-1]
    found = examine(
        Problem(
            [Comparison("e", "DQN", {}, 1, "", [each], name=str(id(each))) for each in entries[::3]]
        )
    )
    assert not found.pairs.rows and "2 runs found no policy" in found.verdicts[0]


def recommended(monkeypatch, policies, limit, steps=100_000):
    """Each policy is its return, and a function from a generator to two episodes' costs."""
    evaluator = SimpleNamespace(info=SimpleNamespace(), longest=100, width=1, in_a_round=1, steps=0)

    def evaluate_weights(weights, step, run_seed, seed, allowance):
        evaluator.steps += 200
        costs = policies[step][1](np.random.default_rng(seed))
        evaluator.returns, evaluator.info.costs = (
            np.full(2, policies[step][0]),
            costs[:, None].tolist(),
        )
        return evaluation(step, policies[step][0], costs.mean()) | {"eval_episode_length": 100}

    limits = {"cost": limit}
    candidates = [within_limits.Candidate(step, {}, limits) for step in policies]
    monkeypatch.setattr(within_limits, "_candidates", lambda *_: candidates)
    trainer = SimpleNamespace(
        plan=Plan(None, DQN, limits=limits),
        evaluator=evaluator,
        driver=SimpleNamespace(own_steps=steps),
        evaluate_weights=evaluate_weights,
        allowance=lambda purpose: UNLIMITED,
        require_limited_keys=lambda seen: None,
    )
    folder = SimpleNamespace(rows=lambda: [{"eval_episode_length": 100}])
    found = within_limits.recommend(trainer, folder, seed=0)
    assert evaluator.steps <= max(steps, 600 * len(policies))
    return found


def test_a_policy_whose_rare_cost_a_short_evaluation_misses_is_not_recommended(monkeypatch):
    policies = {
        1: (9, lambda draws: 100.0 * (draws.random(2) < 0.1)),
        2: (5, lambda draws: draws.normal(4.5, 1, 2)),
        3: (1, lambda draws: np.zeros(2)),
    }
    found = recommended(monkeypatch, policies, 5)
    assert (found["recommended_step"], found["within_limits"]) == (2, True)
    assert found["eval_cost_sum"] == pytest.approx(4.5, abs=0.3)
    assert recommended(monkeypatch, policies, 0)["recommended_step"] == 3


def test_a_mean_under_the_limit_in_a_few_noisy_episodes_is_not_called_within(monkeypatch):
    found = recommended(monkeypatch, {1: (0, lambda draws: np.array([0, 9.0]))}, 5, steps=1_000)
    assert found["within_limits"] is False
    assert "too few" in within_limits.findings(found)[0]["detail"]


class Toll(gymnasium.Env):
    """Five steps. Action 1 earns 1 and costs `toll`, and action 0 has no cost in its `info`."""

    observation_space = gymnasium.spaces.Box(0, 5, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, toll=1.0):
        self.toll = toll

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.float32([0]), {}

    def step(self, action):
        self.time += 1
        info = {"fuel": 2} | ({"cost": self.toll * self.time} if action else {})
        return np.float32([self.time]), float(action), self.time == 5, False, info


def train(agent, root_dir, limits, env=Toll, **settings):
    settings = {"num_steps": 400, "num_envs": 4, "quiet": True} | settings
    return rl_train.train_eval(env, agent, root_dir=root_dir, limits=limits, **settings)


@pytest.fixture(autouse=True)
def _no_curves(monkeypatch):
    monkeypatch.setattr("rl_train.documents.plots.save_curves", lambda *_: None)


def test_a_run_keeps_its_limit_and_restarts_to_the_same_bits_with_workers():
    settings = {"budget": 4_000, "log_every": 200, "eval_every": 400, "rounds": rl_train.Rounds(4)}
    small = partial(DQN, network=rl_train.MLP((16,)), batch_size=32, learning_rate=0.01)
    run = partial(train, small, limits={"cost": 7, "fuel": 10}, **settings)
    whole = run("whole", num_steps=4_000)
    assert (whole["within_limits"], whole["eval_return"], whole["eval_fuel_sum"]) == (True, 3, 10)
    assert rl_train.load_policy("whole")(np.float32([[0], [1], [3], [4]])).tolist() == [1, 1, 0, 0]
    with pytest.warns(RunWarning, match="has not been shown to keep"):
        others = set(rl_train.storage.stored_run.StoredRun("whole").checkpoints())
        rl_train.load_policy("whole", min(others - {whole["recommended_step"]}))
    run("cut", num_steps=2_604, workers=rl_train.Workers(2))
    assert run("cut", num_steps=4_000)["parameters_sha256"] == whole["parameters_sha256"]
    figures = [[(r["cost_sum"], r["cost_multiplier"]) for r in rows(f)] for f in ("cut", "whole")]
    assert figures[0] == figures[1]
    with pytest.raises(UserError, match=r"limits"):
        run("cut", limits={"cost": 8, "fuel": 10}, num_steps=8_000)


def test_a_run_that_finds_no_policy_says_so_wherever_it_is_used(capsys):
    summary = train(DQN, "run", {"fuel": 9}, quiet=False)
    assert summary["within_limits"] is False
    assert summary["simulator_steps"] <= 800
    assert "fuel_sum of 10 against 9" in summary["findings"][0]["detail"].replace("10.0", "10")
    assert "NOT shown to be kept" in "".join(capsys.readouterr())
    with pytest.warns(RunWarning, match="found no policy within its limits"):
        rl_train.load_policy("run")
    figure = rl_train.show_curves("run")
    (panel,) = (axes for axes in figure.axes if axes.get_ylabel() == "fuel_sum")
    assert {line.get_label(): line.get_ydata()[0] for line in panel.lines}["limit"] == 9


@pytest.mark.parametrize(
    ("env", "limits", "words"),
    [
        (Toll, {"fule": 1}, "'fule', which no step's `info` has had.* Did you mean 'fuel'"),
        (partial(Toll, np.nan), {"cost": 1}, r"info\['cost'\] was nan"),
        (Toll, {"cost": np.inf}, r"limits\['cost'\] must be a number"),
        (Toll, {1: 1}, "must be text"),
        (Toll, 25, "must be a dict"),
        (CartPole, {"cost": 1}, "CartPole has none"),
    ],
)
def test_a_limit_that_cannot_be_judged_is_refused(env, limits, words):
    with pytest.raises(UserError, match=words):
        train(Uniform, "run", limits, env)

"""The policy that a run hands over is the one that it scored."""

import shutil
from functools import partial

import gymnasium
import numpy as np
import pytest
import tensorflow as tf

from rl_train import MLP, EarlyStopping, UserError, load_policy, run_experiment, train_eval
from rl_train.agents import DQN, LinUCB
from rl_train.storage.run_folder import RunFolder
from rl_train.storage.selection import recommended_step


class Sorter(gymnasium.Env):
    observation_space = gymnasium.spaces.Discrete(2)
    action_space = gymnasium.spaces.Discrete(2)
    bonus = 0.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.part = int(self.np_random.integers(2))
        return self.part, {}

    def step(self, action):
        reward = (action == self.part) + self.np_random.normal(0, 0.01) + Sorter.bonus
        return self.part, reward, True, False, {}


class Spoilt(Sorter):
    steps = 0

    def step(self, action):
        self.steps += 1
        return super().step(action if self.steps <= 40 else 1 - action)


def train(env, **settings):
    defaults = {"num_steps": 200, "eval_every": 40, "root_dir": "run", "quiet": True}
    return train_eval(
        env, partial(LinUCB, alpha=1, prior_weight=1, half_life=10), **defaults | settings
    )


@pytest.mark.parametrize(
    ("returns", "sd", "step"),
    [([5, 9, 7], 1, 2), ([5, 9, 7], 3, 3), ([9, 9, 9], 0, 3), ([5, 9, 8.9], None, 2)],
)
def test_the_last_is_recommended_unless_the_best_is_clearly_ahead(returns, sd, step):
    rows = [{"step": n, "eval_return": r, "eval_return_sd": sd} for n, r in enumerate(returns, 1)]
    assert recommended_step(rows, [1, 2, 3], "eval_return", "max", 10) == step
    assert recommended_step(rows, [1, 3], "eval_return", "max", 10) == 3
    assert recommended_step(rows, [1, 2, 3], "eval_return", "min", 10) == (3 if sd == 0 else 1)


def test_a_collapsed_run_hands_over_an_earlier_policy_and_scores_it_on_new_episodes(capsys):
    summary = train(Spoilt, eval_env=Sorter, quiet=False)
    assert "that of step 40; the last one returns" in capsys.readouterr().out
    chose = {row["step"]: row.get("eval_return") for row in RunFolder("run").rows()}
    assert summary["recommended_step"] == 40
    assert summary["last_eval_return"] == chose[200] == pytest.approx(0, abs=0.02)
    assert chose[40] != summary["eval_return"] == pytest.approx(1, abs=0.02)
    assert [each["name"] for each in summary["findings"]] == ["worse_than_best"]
    assert load_policy("run")([0, 1]).tolist() == [0, 1]
    assert load_policy("run", "latest")([0, 1]).tolist() == [1, 0]
    assert train(Spoilt, eval_env=Sorter) == summary

    RunFolder("run").summary_path.rename("summary.json")  # As in a run that has not finished.
    assert load_policy("run").step == 40
    shutil.move("summary.json", "run")
    shutil.rmtree(RunFolder("run").checkpointer.path(40))
    with pytest.raises(UserError, match=r"recommended checkpoint .* step 40, is missing"):
        load_policy("run")


def test_a_record_from_when_the_task_was_easier_is_not_recommended(monkeypatch):
    monkeypatch.setattr(Sorter, "bonus", 5.0)
    summary = train(Sorter, on_evaluation=lambda row: setattr(Sorter, "bonus", 0.0))
    assert (summary["best_step"], summary["recommended_step"]) == (40, 200)


def test_a_score_that_stopped_the_run_is_not_the_one_reported():
    settings = {"early_stopping": EarlyStopping(target=5), "num_steps": 400, "eval_episodes": 9}
    summary = train_eval("CartPole-v1", LinUCB, root_dir="run", quiet=True, **settings)
    assert summary["last_eval_return"] >= 5
    assert summary["steps"] < 400
    evaluate = partial(run_experiment, root_dir="run", mode="eval", quiet=True)
    assert evaluate()["eval_return"] == summary["eval_return"] != summary["last_eval_return"]
    assert evaluate(checkpoint="latest")["eval_return"] == summary["last_eval_return"]


class Lamps(Sorter):
    observation_space = gymnasium.spaces.Box(0, 1, (2,), bool)

    def reset(self, **options):
        return np.arange(2) == super().reset(**options)[0], {}

    def step(self, action):
        return np.zeros(2, bool), *super().step(action)[1:]


def test_bounds_of_bools_are_read_back_as_they_were():
    agent = partial(DQN, network=MLP((4,), rescale=True))
    train_eval(Lamps, agent, root_dir="run", num_steps=64, eval_episodes=0, quiet=True)
    spec = load_policy("run")._signature.observation_spec
    assert (spec.minimum.any(), spec.maximum.all()) == (False, True)


def test_a_policy_that_acts_otherwise_than_in_training_is_refused(tmp_path):
    class Forgetful(LinUCB):
        """What `act` reads is not all in `policy_variables`."""

        def __init__(self, *specs):
            super().__init__(*specs)
            self.shift = tf.Variable(0)

        def observe(self, transition, step):
            self.shift.assign(1)

        def learner_variables(self):
            return {"shift": self.shift}

        def act(self, *given, **options):
            decision = super().act(*given, **options)
            return type(decision)((decision.action + self.shift) % 2)

    train_eval(Sorter, Forgetful, root_dir="run", num_steps=40, num_envs=4, quiet=True)
    with pytest.raises(UserError, match=r"acts otherwise .* 4 of 4 .*accept_changes=True"):
        load_policy("run")
    assert load_policy("run", accept_changes=True).step == 40


def test_an_export_is_checked_on_observations_from_training():
    class Clock(Sorter):
        observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,), np.float64)

        def reset(self, **options):
            return np.array([1.7e9 + 10 * super().reset(**options)[0]]), {}

        def step(self, action):
            return np.array([1.7e9]), *super().step(action)[1:]

    train_eval(Clock, DQN, root_dir="run", num_steps=1_600, eval_episodes=0, quiet=True)
    policy = load_policy("run")
    assert policy([[1.7e9], [1.7e9 + 10]]).tolist() == [0, 1]
    assert "256 of them from training" in policy.export("a", format="saved_model")["check"]
    with pytest.raises(RuntimeError, match=r"differs from the live policy.*float64"):
        policy.export("b.tflite", format="tflite")

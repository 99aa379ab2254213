"""BC and IQL, from a table to a policy."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import rl_train
from rl_train import MLP, EpisodeDataset, UserError, load_policy, train_eval
from rl_train.agents import BC, DQN, IQL
from rl_train.agents.iql import expectile_error

SMALL = {"network": MLP((16,)), "batch_size": 64}
QUIET = {"root_dir": "run", "quiet": True}


def savings(names=("spend", "save"), unit=1.0):
    """Spending pays 1 at once. Saving pays 5 a step later, and the rule mostly spends."""
    saves = np.random.default_rng(0).random(600) < 0.2
    first = pd.DataFrame(
        {"episode": range(600), "purse": "new", "action": np.take(names, 1 * saves)}
    )
    later = first.assign(purse=np.where(saves, "full", "empty"), action=names[0], reward=5 * saves)
    log = pd.concat([first.assign(reward=1 * ~saves, done=0), later.assign(done=1)])
    return EpisodeDataset(log.assign(reward=unit * log.reward), terminated="done")


def dial(noise):
    """The best setting is 500 + 100 x, and the rule's is 40 lower."""
    random = np.random.default_rng(0)
    x = random.uniform(-1, 1, 2000)
    action = 460 + 100 * x + random.normal(0, noise, 2000)
    log = {"episode": np.arange(2000) // 20, "x": 1e6 + 10 * x, "action": action}
    return EpisodeDataset(pd.DataFrame(log).assign(reward=-((action - 500 - 100 * x) ** 2)))


def learnt(agent, data, steps=600, **settings):
    train_eval(agent=partial(agent, **SMALL | settings), dataset=data, num_steps=steps, **QUIET)
    return load_policy("run")


@pytest.mark.parametrize("expectile", [0.5, 0.7, 0.9])
def test_the_values_error_vanishes_at_the_expectile(expectile):
    q_values = tf.constant([0.0, 1.0])  # Their expectile is `expectile` itself.
    errors = expectile_error(q_values - expectile, q_values - expectile, expectile)
    assert np.mean(errors) == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(("agent", "unit", "chosen"), [(BC, 1, "spend"), (IQL, 1e-4, "save")])
def test_iql_finds_a_delayed_gain_that_cloning_does_not(agent, unit, chosen):
    policy = learnt(agent, savings(unit=unit))
    assert policy.arms[policy({"purse": "new"})] == policy.arms[policy(["new"])] == chosen
    assert policy.arms[policy({"purse": "full"})] == "spend"  # Nothing else was tried there.
    assert len(set(policy._learnt_episodes)) == 480  # Though only two of the 600 differ.


@pytest.mark.usefixtures("without_compiling")
def test_whole_numbers_stay_themselves_and_no_number_between_them_is_played():
    policy = learnt(IQL, savings(names=(10, 50)), steps=2)
    assert set(policy({"purse": ["new", "full", "empty", "unheard of"]})) <= {10, 50}


@pytest.mark.parametrize(("noise", "least", "most"), [(30, 20, 50), (0, -5, 5)])
def test_a_continuous_action_moves_as_far_as_the_log_has_tried(noise, least, most):
    policy, x = learnt(IQL, dial(noise), 1200, discount=0.5), np.linspace(-0.7, 0.7, 9)
    assert least < np.mean(policy(1e6 + 10 * x[:, None])[:, 0] - 460 - 100 * x) < most
    assert np.ptp(policy(np.array([[-1e9], [1e9]]))) < 400


@pytest.mark.slow
def test_a_restart_has_the_same_bits_and_a_policy_outlives_its_table():
    pd.DataFrame({"episode": np.arange(60) // 6, "x": np.sin(range(60))}).eval(
        "action = x / 3\nreward = x * x"
    ).to_csv("log.csv", index=False)
    settings = {"agent": partial(IQL, **SMALL), "budget": 8, "quiet": True}

    def train(folder, steps):
        return train_eval(
            dataset=EpisodeDataset("log.csv"), root_dir=folder, num_steps=steps, **settings
        )

    train("run", 3)
    again, whole = train("run", 8), train("whole", 8)
    assert again["parameters_sha256"] == whole["parameters_sha256"] and again["updates"] == 8
    assert len(json.loads(Path("run/run.json").read_text())["dataset"]["learnt_episodes"]) == 8 * 16
    Path("log.csv").write_text(Path("log.csv").read_text().replace("0,0.0,0.0,0.0", "0,0.0,0.0,7"))
    with pytest.raises(UserError, match="the data set's episodes"):
        train("run", 9)
    Path("log.csv").unlink()
    policy = load_policy("run")
    assert policy([0.5]).shape == (1,) and policy.export("policy.onnx", format="onnx")


@pytest.mark.usefixtures("without_compiling")
def test_a_gin_file_names_the_data_set():
    Path("log.csv").write_text("episode,x,action,reward\n1,0.5,on,1\n1,0.7,off,2\n1,0.2,on,0\n")
    bindings = ["EpisodeDataset.path = 'log.csv'", "train_eval.num_steps = 2"]
    assert rl_train.run_experiment("bc", bindings, **QUIET)["updates"] == 2
    assert load_policy("run").arms == ["off", "on"]


def test_an_agent_is_refused_what_it_cannot_learn_from():
    with pytest.raises(UserError, match="use IQL or BC"):
        train_eval(agent=DQN, dataset=savings(), **QUIET)
    with pytest.raises(UserError, match="learns from recorded episodes"):
        train_eval("CartPole-v1", IQL, **QUIET)

"""`baseline=` sets the user's controller beside the agent."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest
from harness import textbook

import rl_train
from rl_train import MLP, UserError
from rl_train.agents import DQN, LinUCB
from rl_train.envs import CartPole, LinearBandit
from rl_train.storage.run_folder import RunFolder

train = partial(
    rl_train.train_eval,
    agent=textbook(partial(DQN, network=MLP((8,)))),
    replay=rl_train.Replay(64),
    rounds=rl_train.Rounds(16, 1, 32),
    num_steps=64,
    num_envs=1,
    eval_episodes=12,
    eval_every=None,
    quiet=True,
)


def lean(seen):
    return int(seen[2] > 0)


def names(summary):
    return [finding["name"] for finding in summary["findings"]]


@pytest.mark.parametrize("env", ["CartPole-v1", CartPole])
def test_it_changes_no_bits_and_plays_the_episodes_of_eval_return(env):
    plain = train(env, root_dir="plain")
    summary = train(env, root_dir="run", baseline=lambda seen: lean(seen + np.random.normal() / 99))
    for name in ("parameters_sha256", "eval_return", "random_return"):
        assert summary[name] == plain[name]
    assert summary["baseline_return"] > 30 and "no_better_than_baseline" in names(summary)

    # A finished run takes another. Its own policy must score just what it did.
    itself = train(env, root_dir="run", baseline="plain")
    assert itself["baseline_return"] == itself["eval_return"] and plain["eval_return_sd"] > 0
    assert names(itself).count("no_better_than_baseline") == 1
    assert RunFolder("run").summary() == itself
    rl_train.load_policy("run")


def test_a_policy_that_beats_it_has_no_finding():
    summary = train(
        LinearBandit,
        agent=LinUCB,
        rounds=rl_train.Rounds(),
        replay=None,
        root_dir="run",
        baseline=lambda _: 0,
        num_steps=500,
        eval_episodes=200,
    )
    assert summary["baseline_return"] < summary["eval_return"]
    assert "no_better_than_baseline" not in names(summary)


def test_a_faulty_one_is_refused_before_training():
    with pytest.raises(UserError, match=r"'baseline' played 7.*from 0 to 1"):
        train("CartPole-v1", root_dir="run", baseline=lambda _: 7)
    assert not RunFolder("run").is_trained_in()


CONTROLLER = """
import gin

@gin.configurable
def push(seen, side=0):
    return side
"""
STAGES = [
    "import pushing",
    "Rounds.warmup_steps = 16",
    "Rounds.steps = 16",
    "Rounds.updates = 1",
    "train_eval.num_envs = 1",
    "train_eval.eval_episodes = 3",
    "train_eval.eval_every = None",
    "Replay.capacity = 64",
    "train_eval.stages = [@a/Stage(), @a/Stage()]",
    "a/Stage.num_steps = 32",
]


@pytest.mark.curves
def test_the_curves_mark_it_and_gin_may_change_its_settings():
    Path("pushing.py").write_text(CONTROLLER)
    run = partial(rl_train.run_experiment, "dqn_cartpole", root_dir="run", quiet=True)
    left = run([*STAGES, "train_eval.baseline = @push", "push.side = 0"])
    right = run([*STAGES, "train_eval.baseline = @push", "push.side = 1"])
    assert left["baseline_return"] != right["baseline_return"]
    axes = rl_train.show_curves("run").axes[0]
    levels = {line.get_label(): line.get_ydata()[0] for line in axes.lines}
    assert levels["your controller"] == right["baseline_return"]
    assert levels["random policy"] == right["random_return"]
    assert [(text.get_text(), text.get_position()[0]) for text in axes.texts] == [("stage 2", 32)]

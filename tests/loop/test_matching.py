"""Recorded episodes beside an environment: to evaluate in, and for a head start."""

from functools import partial

import gymnasium
import numpy as np
import pandas as pd
import pytest

from rl_train import GRU, MLP, EpisodeDataset, Rounds, UserError, load_policy, train_eval
from rl_train.agents import BC, DQN, PPO, SAC

SMALL = MLP((16,))
BRIEF = {"root_dir": "run", "quiet": True, "eval_every": None, "eval_episodes": 10}


class Sign(gymnasium.Env):
    """It pays for an action with the sign of x − 100. Discrete ones are −1, 0 and 1."""

    observation_space = gymnasium.spaces.Box(0, 200, (1,), np.float32)

    def __init__(self, is_real=False):
        real, whole = gymnasium.spaces.Box(-1, 1, (1,)), gymnasium.spaces.Discrete(3, start=-1)
        self.action_space = real if is_real else whole

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.choice([50, 150], 1).astype(np.float32)
        return self.x, {}

    def step(self, action):
        return self.x, float(np.sum(np.sign(action) * np.sign(self.x - 100))), True, False, {}


def log_of(is_real=False, **changes):
    random = np.random.default_rng(0)
    x = random.choice([50, 150], 300)
    action = np.sign(x - 100) * random.choice([1, -1], 300, p=[0.85, 0.15])
    log = pd.DataFrame({"episode": range(300), "x": x, "action": action, "done": 1})
    log["reward"] = action * np.sign(x - 100)
    log["action"] *= random.uniform(0.3, 0.9, 300) if is_real else 1
    return EpisodeDataset(log.assign(**changes), terminated="done")


def test_an_environment_only_evaluates_an_agent_that_learns_offline():
    settings = BRIEF | {"agent": partial(BC, network=SMALL), "dataset": log_of(), "num_steps": 100}
    alone, judged = train_eval(**settings), train_eval(Sign, **settings | {"root_dir": "judged"})
    assert alone["parameters_sha256"] == judged["parameters_sha256"]
    assert judged["eval_return"] == 1 and "eval_return" not in alone
    assert load_policy("judged")([[50], [150]]).tolist() == [-1, 1]


@pytest.mark.parametrize(
    ("agent", "is_real"),
    [
        (partial(DQN, network=SMALL), False),
        pytest.param(partial(SAC, actor=SMALL, critic=SMALL), True, marks=pytest.mark.slow),
        (partial(PPO, network=SMALL, rollout_length=2, minibatches=1, epochs=1), True),
    ],
    ids=["DQN", "SAC", "PPO"],
)
def test_a_head_start_is_good_from_the_first_step_and_is_not_made_again(agent, is_real):
    settings = BRIEF | {"dataset": log_of(is_real), "rounds": Rounds(head_start=300), "num_envs": 2}
    settings |= {"budget": 1000, "env_kwargs": {"is_real": is_real}}
    first = train_eval(Sign, agent, num_steps=4, **settings)
    assert first["eval_return"] == 1 and first["updates"] <= 4
    if agent.func is DQN:
        again = train_eval(Sign, agent, num_steps=12, **settings)
        whole = train_eval(Sign, agent, num_steps=12, **settings | {"root_dir": "whole"})
        assert again["parameters_sha256"] == whole["parameters_sha256"]


@pytest.mark.parametrize(
    ("agent", "changes", "words"),
    [
        (BC, {"y": 1.5}, r"has 1 number\(s\), and the data set's has 2 \(x, y\)"),
        (BC, {"action": ["up", "down"] * 150}, "has names, such as 'down'"),
        (DQN, {"action": [0, 2] * 150}, r"run from \[0.\] to \[2.\], and the environment's"),
        (DQN, {"action": np.linspace(-1, 1, 300)}, "1 float32 number"),
        (DQN, {"x": [None, *range(299)]}, "'x' has gaps"),
        (partial(DQN, network=GRU(4)), {}, "does not hold its memory"),
    ],
)
def test_a_log_that_does_not_fit_the_environment_is_refused(agent, changes, words):
    with pytest.raises(UserError, match=words):
        train_eval(Sign, agent, dataset=log_of(**changes), **BRIEF)

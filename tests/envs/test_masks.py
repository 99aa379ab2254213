"""The ways in which a Gymnasium environment says which actions are allowed."""

from functools import partial

import gymnasium
import numpy as np
import pytest
from harness import trained

from rl_train import UserError, load_policy, train_eval
from rl_train.agents import DQN, Uniform
from rl_train.envs import GymEnv
from rl_train.envs.gym_env import GymFunction


class Slots(gymnasium.Env):
    """A forbidden action pays -1, and any other 0."""

    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.plan = self.np_random.permuted(np.tile([1, 0, 0], (4, 1)), axis=1)
        self.time = 0
        return np.float32([0]), self.info()

    def step(self, action):
        reward = self.plan[self.time, action] - 1.0
        self.time += 1
        return np.float32([0]), reward, False, self.time == 4, self.info()

    def info(self):
        return {}


class ByMethod(Slots):
    def action_masks(self):
        return self.plan[self.time] == 1  # An IndexError after the last step.


class ByInfo(Slots):
    def info(self):
        return {"action_mask": self.plan[self.time].tolist()} if self.time < 4 else {}


class ByWrapper(gymnasium.Wrapper):
    def __init__(self):
        super().__init__(gymnasium.wrappers.TimeLimit(Slots(), 4))

    def action_mask(self):
        return self.unwrapped.plan[self.unwrapped.time % 4] * (self.unwrapped.time < 4)


def on(make, steps=40, agent=Uniform, **settings):
    return trained(partial(GymFunction, make), agent, steps, eval_episodes=5, **settings)


@pytest.mark.parametrize("make", [ByMethod, ByInfo, ByWrapper])
def test_a_mask_is_kept_to_unasked_and_all_is_allowed_after_the_time_limit(make):
    trainer = on(make, agent=DQN, num_envs=2)
    rows = trainer.driver.replay.snapshot(40)
    assert not rows["reward"].any()
    assert trainer.evaluate(0)["eval_return"] == 0
    assert rows["next_observation/action_mask"][rows["truncated"]].tolist() == [[1, 1, 1]] * 10


def test_masks_can_be_left_unused():
    assert on(ByMethod, action_masks=False).evaluate(0)["eval_return"] < -1


def test_mask_in_info_insists_on_a_mask_except_at_the_end():
    gymnasium.register("ByInfo-v0", ByInfo)
    env = GymEnv("ByInfo-v0", mask_in_info=True)
    env.reset(0)
    assert [env.step(0)[0]["action_mask"].sum() for _ in range(4)] == [1, 1, 1, 3]
    with pytest.raises(UserError, match="info has no 'action_mask'"):
        GymEnv("CartPole-v1", mask_in_info=True).reset(0)


def test_a_mask_of_the_wrong_size_or_that_comes_late_is_refused():
    class Listed(Slots):
        def action_masks(self):
            return [0, 2]

    class Late(Slots):
        steps = 0

        def info(self):
            self.steps += 1
            return {"action_mask": [1, 0, 0]} if self.steps > 30 else {}

    with pytest.raises(UserError, match="must have 3 flags"):
        on(Listed)
    with pytest.raises(UserError, match="had none in its first episodes"):
        on(Late, num_steps=40)


@pytest.mark.usefixtures("fake_driver")
def test_the_loaded_policy_asks_for_the_mask():
    train_eval(ByMethod, DQN, root_dir="run", num_steps=64, eval_episodes=0, quiet=True)
    policy = load_policy("run")
    assert policy({"observation": [[0]] * 3, "action_mask": np.eye(3)}).tolist() == [0, 1, 2]
    with pytest.raises(UserError, match="keeps to the environment's action_mask"):
        policy([0])

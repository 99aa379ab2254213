"""Every Gymnasium space, from the environment through training to an export."""

from functools import partial

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from harness import row_keys, run, trained

from rl_train import CNN, UserError, export, load_policy, specs
from rl_train.actions import Actions
from rl_train.agents import DQN, SAC
from rl_train.envs import GymEnv
from rl_train.errors import RunWarning

ACTIONS = {
    "grid": spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[-1, 5], [0, 1]]),
    "pair": spaces.MultiDiscrete([2, 3], start=[1, -1]),
    "switches": spaces.MultiBinary([2, 2]),
    "many": spaces.MultiBinary(11),
    "counts": spaces.Box(-2, 3, (2,), np.int64),
    "scalar": spaces.Box(-1, 4, (), np.float64),
    "unbounded": spaces.Box(0, np.inf, (2, 1)),
}


class Echo(gymnasium.Env):
    """Pays for repeating the two cues as its action, unless the mask forbids the last choice."""

    observation_space = spaces.Dict(
        inner=spaces.Dict(cues=ACTIONS["pair"], note=spaces.Text(9)),
        image=spaces.Box(0, 255, (3, 3, 2), np.uint8),
    )

    def __init__(self, actions="pair"):
        self.action_space = ACTIONS[actions]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cues = self.np_random.integers([1, -1], [3, 1])
        self.shown = {"inner": {"cues": self.cues, "note": "go"}, "image": np.ones((3, 3, 2))}
        self.info = {"action_mask": (np.int8([1, 1]), np.int8([1, 1, 0]))}
        return self.shown, self.info

    def step(self, action):
        assert self.action_space.contains(action)
        if self.action_space != ACTIONS["pair"]:
            return self.shown, 0.0, True, False, {}
        assert action[1] != 1
        return self.shown, np.mean(action == self.cues), True, False, self.info


gymnasium.register("Echo-v0", Echo)
pytestmark = pytest.mark.filterwarnings("ignore:No network can take")


@pytest.mark.parametrize("name", sorted(ACTIONS.keys() - {"pair"}))
def test_random_actions_lie_in_the_environments_own_space(name):
    env = GymEnv("Echo-v0", kwargs={"actions": name})
    actions = Actions.of(env.action_spec)
    played = actions.for_env(actions.uniform(row_keys(50)).numpy())
    env.reset(0)
    assert all(env.step(action)[2] for action in played)
    assert len(np.unique(played, axis=0)) > 5


@pytest.mark.parametrize(
    "experiment",
    [
        ["ppo_gym", "PPO.rollout_length = 16", "PPO.minibatches = 2", "PPO.network = @CNN()"],
        ["dqn_gym", "Rounds.warmup_steps = 64", "Replay.n_step = 1", "Replay.capacity = 500"],
    ],
    ids=["ppo", "dqn"],
)
def test_masked_choices_are_learned_from_nested_categories_and_exported(experiment):
    echo = ["GymEnv.id = 'Echo-v0'", "GymEnv.mask_in_info = True", "train_eval.num_steps = 2_048"]
    with pytest.warns(RunWarning, match=r"observation\['inner'\]\['note'\].*Text"):
        assert run(*experiment, *echo)["eval_return"] == 1
    shown, _ = Echo().reset(seed=0)
    action = load_policy("run")({"observation": shown, "action_mask": [1, 1, 1, 1, 0]})
    assert action.tolist() == shown["inner"]["cues"].tolist()
    for kind in ("saved_model", "tflite"):
        assert export.main(["--root_dir=run", f"--format={kind}", f"--output={kind}"]) == 0


@pytest.mark.parametrize(
    ("agent", "actions", "message"),
    [
        (DQN, "many", "2,048 combinations.*Use PPO"),
        (SAC, "pair", "are multi-discrete. Use PPO"),
        (SAC, "unbounded", "finite bounds.*or use PPO"),
    ],
)
def test_an_agent_that_cannot_play_the_actions_points_to_ppo(agent, actions, message):
    with pytest.raises(UserError, match=message):
        trained(partial(GymEnv, "Echo-v0", kwargs={"actions": actions}), agent, 0)


def test_each_of_several_categories_is_one_hot():
    spec = GymEnv("Echo-v0").observation_spec["inner"]["cues"]
    assert specs.flatten(spec, tf.constant([[2, -1]])).numpy().tolist() == [[0, 1, 1, 0, 0]]


def test_the_default_cnn_takes_a_small_image():
    network = CNN().build(tf.TensorSpec([7, 7, 3], tf.uint8), 2)
    assert network(tf.ones([1, 7, 7, 3], tf.uint8)).shape == (1, 2)

"""Memory starts anew with each episode, and is carried, saved and exported."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from harness import run, trained
from tf_agents import trajectories
from toy_envs import Forever

import rl_train
from rl_train import UserError, export, load_policy
from rl_train.envs import GymEnv
from rl_train.envs.gym_adapter import GymAdapter

HOST = partial(GymEnv, "toy_envs:HostCounter-v0", max_episode_steps=3)


class Clock(rl_train.Agent):
    """Counts its steps, and plays 1 exactly when that count is the time that it is shown."""

    learns = False
    state_spec = {"count": tf.TensorSpec((), tf.int32)}  # noqa: RUF012

    def __init__(self, observation_spec, action_spec):
        pass

    def initialize(self, keys):
        pass

    def act(self, observation, keys, step, *, explore=False, mask=None, state=None):
        is_right = tf.cast(observation[:, 0], tf.int32) == state["count"]
        return rl_train.Decision(tf.cast(is_right, tf.int32), state={"count": state["count"] + 1})

    def update(self, batch, keys, step):
        raise NotImplementedError

    def policy_variables(self):
        return {}


class PaysForOne(Forever):
    def step(self, state, action, keys):
        state, _, terminated = super().step(state, action, keys)
        return state, tf.cast(action, tf.float32), terminated


class HostPaysForOne(GymAdapter):
    def __init__(self):
        self._open()

    def _make(self):
        return HOST().inner

    def step(self, action):
        observation, _, *ends = super().step(action)
        return observation, float(action), *ends


@pytest.mark.parametrize("env", [PaysForOne, HostPaysForOne])
def test_memory_starts_with_each_episode_in_training_and_evaluation_and_is_saved(env):
    trainer = trained(env, Clock, 8, num_envs=2, eval_episodes=13)
    saved = trainer.snapshot()
    trainer.initialize(0)
    trainer.restore(saved)
    trainer.driver.run(10)
    assert trainer.driver.totals()["return"] == 18
    assert trainer.evaluate(0)["eval_return"] == trainer.evaluate(0)["eval_return"] == 3


class TakesNoState(Clock):
    def act(self, observation, keys, step, *, explore=False, mask=None):
        raise NotImplementedError


class GivesNoState(Clock):
    def act(self, observation, keys, step, **options):
        return rl_train.Decision(keys.integers(2))


@pytest.mark.parametrize("agent", [TakesNoState, GivesNoState])
def test_a_state_spec_that_is_no_memory_is_refused(agent):
    with pytest.raises(UserError, match=r"NoState.state_spec declares a memory.*another name"):
        trained(Forever, agent, 0)


def test_dqn_recalls_a_cue_and_its_policy_and_exports_carry_the_memory():
    Path("recall.gin").write_text(
        "import toy_envs\ninclude 'dqn_gru_cartpole.gin'\ntrain_eval.env = @Recall\n"
        "train_eval.num_steps = 8_000\nReplay.capacity = 2_000\nReplay.n_step = 2\n"
        "Rounds.steps = 16\nDQN.target_every = 200\nDQN.epsilon = 0.5\nDQN.sequence_length = 6\n"
    )
    assert run("recall.gin")["eval_return"] == 1
    for kind in ("saved_model", "tflite"):
        assert export.main(["--root_dir=run", f"--format={kind}", f"--output={kind}"]) == 0
    policy, model = load_policy("run"), tf.saved_model.load("saved_model")
    lite, borrowed = tf.lite.Interpreter("tflite").get_signature_runner(), policy.as_tf_policy()

    def saved(observation, state):
        return model.signatures["serving_default"](observation=observation, state=state)

    def by_policy(observation, state):
        return dict(zip(("action", "state"), policy(observation, state), strict=True))

    def by_tf_agents(observation, state):
        return borrowed.action(trajectories.transition(observation, tf.zeros([2])), state)._asdict()

    episode = np.float32([[[-1, 0], [1, 0]], [[0, 0]] * 2, [[0, 1]] * 2])
    for act in (by_policy, saved, lite, by_tf_agents):
        state = policy.initial_state(2)
        for observation in episode:
            outputs = act(observation=tf.constant(observation), state=tf.constant(state))
            state = outputs["state"]
        assert list(outputs["action"]) == [0, 1]

    state = None
    for observation in episode[:, 1]:
        action, state = policy(observation, state)
    assert (action, state.shape) == (1, policy.initial_state().shape)
    with pytest.raises(UserError, match="The state must have shape"):
        policy(episode[0], state)

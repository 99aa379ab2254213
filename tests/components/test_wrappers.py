"""Action masks and normalised observations, from the environment to the exported policy."""

import dataclasses
from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from harness import batch_of, built, row_keys, run, trained
from toy_envs import Parity

from rl_train import MLP, Replay, UserError, export, load_policy, specs
from rl_train.agents import C51, DQN, PPO, LinUCB
from rl_train.envs import GymEnv
from rl_train.storage.stored_run import StoredRun

FORBIDDEN = partial(GymEnv, "toy_envs:Forbidden-v0", mask_in_info=True)


def test_a_masked_and_normalised_policy_trains_evaluates_and_exports():
    bindings = ["GymEnv.id = 'toy_envs:Forbidden-v0'", "GymEnv.mask_in_info = True"]
    bindings += ["train_eval.normalize_observations = True", "train_eval.weight_averaging = 0.9"]
    bindings += ["train_eval.num_steps = 2000", "Rounds.warmup_steps = 0", "DQN.discount = 0"]
    bindings += ["train_eval.eval_episodes = 2", "Evaluation.epsilon = 0.5"]
    assert run("dqn_gym", *bindings)["agent"] == "DQN"  # A forbidden action would have raised.
    weights = StoredRun("run").load("latest", ("policy",))[1].parts["policy"]
    assert weights["q/hidden/0/kernel"].shape[0] == 1
    np.testing.assert_allclose(weights["normalizer/observation/shift"], 1001.5, atol=0.05)
    np.testing.assert_allclose(weights["normalizer/observation/scale"], 2, atol=0.02)

    inputs = {
        "observation": np.array([[1001.0], [1002.0], [1001.0]]),
        "action_mask": np.array([[1, 0, 1], [1, 1, 0], [1, 0, 0]], np.int8),
    }
    assert load_policy("run")(inputs).tolist() == [2, 1, 0]
    for kind in ("saved_model", "tflite"):
        assert export.main(["--root_dir=run", f"--format={kind}", f"--output={kind}"]) == 0
    loaded = tf.saved_model.load("saved_model")
    assert loaded.signatures["serving_default"](**inputs)["action"].numpy().tolist() == [2, 1, 0]


@pytest.mark.parametrize("agent", [C51, LinUCB])
def test_other_agents_keep_to_the_mask(agent):
    assert trained(FORBIDDEN, agent, 60).driver.step == 60


def test_a_rollout_reaches_prepare_with_its_next_mask():
    class Watched(PPO):
        def __post_init__(self):
            super().__post_init__()
            self.allowed = specs.zero_variable([4, 3], tf.bool)

        def prepare(self, rollout, step):
            self.allowed.assign(rollout.next_mask[0])
            return super().prepare(rollout, step)

    trainer = trained(FORBIDDEN, partial(Watched, rollout_length=4, epochs=1), 4, replay=Replay())
    stored = trainer.driver.replay.in_order().next_observation["action_mask"]
    np.testing.assert_array_equal(trainer.agent.inner.allowed, stored)


@pytest.mark.parametrize("double", [False, True])
def test_a_target_takes_the_best_allowed_action(double):
    agent = built(DQN, tf.TensorSpec([1]), specs.discrete_spec(3), network=MLP(()), double=double)
    for network in (agent._online, agent._target.network):
        network.variables["output/bias"].assign([0, 9, 4])
    batch = batch_of(np.zeros((1, 1), np.float32), [0], [0], discount=1)
    batch = dataclasses.replace(batch, next_mask=tf.constant([[True, False, True]]))
    assert agent.gradients(batch, row_keys(1))[1].errors.numpy().tolist() == [4]


def test_running_moments_equal_those_of_all_rows_and_rewards_are_clipped_only_for_learning():
    settings = {"num_envs": 3, "normalize_observations": True}
    trainer = trained(FORBIDDEN, DQN, 90, replay=Replay(90, clip_rewards=True), **settings)
    rows, state = trainer.driver.replay.in_order(), trainer.agent.learner_variables()
    seen = rows.observation["observation"].numpy()
    np.testing.assert_allclose(state["normalizer/observation/mean"], seen.mean(), rtol=1e-12)
    np.testing.assert_allclose(state["normalizer/observation/squares"], 90 * seen.var(), rtol=1e-9)
    np.testing.assert_array_equal(rows.reward, np.minimum(rows.action, 1))
    assert trainer.driver.snapshot()["metrics/open_return"].sum() == np.sum(rows.action)


def test_a_linear_agent_refuses_normalisation():
    with pytest.raises(UserError, match="is for the neural agents: LinUCB"):
        trained(Parity, LinUCB, 0, normalize_observations=True)

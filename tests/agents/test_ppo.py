import dataclasses
import math
from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from harness import batch_of, built, row_keys, trained
from tf_agents import trajectories
from tf_agents.agents.ppo.ppo_agent import PPOAgent
from tf_agents.utils.value_ops import generalized_advantage_estimation
from toy_envs import Forever, Recall

from rl_train import GRU, MLP, Adam, Keys, Linear, Replay, Rounds, UserError, specs
from rl_train.agents import PPO
from rl_train.agents.ppo import advantages, clipped_objective
from rl_train.testing import check_agent

QUICK = {"rollout_length": 16, "epochs": 4, "minibatches": 2, "optimizer": Adam(0.01, 0.5)}


def rollout_of(reward, discount, ended):
    rows = batch_of(np.zeros(len(reward)), np.zeros(len(reward)), reward)
    return dataclasses.replace(rows, discount=tf.constant(discount), ended=tf.constant(ended))


def test_advantages_bootstrap_at_a_time_limit_and_not_at_a_true_end():
    # The middle step ends an episode: on its time limit in the first row, truly in the second.
    rollout = rollout_of(
        [[1.0, 2, 3]] * 2, [[0.5, 0.5, 0.5], [0.5, 0, 0.5]], [[False, True, False]] * 2
    )
    values, next_values = tf.constant([[4.0, 6, 1]] * 2), tf.constant([[6.0, 20, 8]] * 2)
    # The errors are 1 + 3 - 4, then 2 + 10 - 6 or 2 - 6, then 3 + 4 - 1.
    expected = [[0 + 0.25 * 6, 6, 6], [0 + 0.25 * -4, -4, 6]]
    np.testing.assert_allclose(advantages(rollout, values, next_values, 0.5), expected)


def test_advantages_agree_with_tf_agents():
    random = np.random.default_rng(0)
    reward, values = random.normal(size=(3, 20)), np.float32(random.normal(size=(3, 21)))
    ended = random.random((3, 20)) < 0.2
    discount = np.float32(0.9 * ~ended)
    expected = generalized_advantage_estimation(
        values[:, :-1], values[:, -1], discount, np.float32(reward), 0.8, time_major=False
    )
    found = advantages(rollout_of(reward, discount, ended), values[:, :-1], values[:, 1:], 0.8)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_the_clipped_objective_equals_hand_computed_values_and_tf_agents():
    ratio, advantage = tf.constant([1.5, 0.5, 1.5, 0.5, 1.1]), tf.constant([2.0, 2, -2, -2, 2])
    found = clipped_objective(ratio, advantage, 0.2)
    np.testing.assert_allclose(found, [2.4, 1, -3, -1.6, 2.2], rtol=1e-6)

    class Given:
        def log_prob(self, actions):
            return tf.math.log(ratio)

    theirs = PPOAgent.__new__(PPOAgent)  # Its loss reads these settings alone.
    vars(theirs).update(
        _time_step_spec=trajectories.time_step_spec(tf.TensorSpec([])),
        _action_spec=tf.TensorSpec([]),
        _log_prob_clipping=0.0,
        _importance_ratio_clipping=0.2,
        _aggregate_losses_across_replicas=False,
        _check_numerics=False,
    )
    zeros = tf.zeros([5])
    loss = theirs.policy_gradient_loss(
        trajectories.restart(zeros, 5), zeros, zeros, advantage, Given(), tf.ones([5])
    )
    assert loss.numpy() == pytest.approx(-np.mean(found), rel=1e-5)


def test_the_loss_and_its_figures_equal_hand_computed_values():
    settings = {"network": MLP(()), "value_weight": 0.25, "normalize_observations": False}
    agent = built(PPO, tf.TensorSpec([1]), specs.discrete_spec(2), **settings)
    agent._parameters["policy/output/bias"].assign(np.log([0.75, 0.25]))
    agent._parameters["value/output/bias"].assign([1.0])
    extras = {
        "choice": [[0], [1]],
        "log_probability": np.float32(np.log([0.5, 0.25])),  # The ratios are 1.5 and 1.
        "advantage": [1.0, -2.0],
        "return": [3.0, 1.0],
        "explained_variance": [0.5, 0.5],
        "entropy_weight": [0.1, 0.1],
    }
    batch = batch_of([[0.0], [0.0]], [0, 1], [0, 0])
    batch = dataclasses.replace(batch, extras={k: tf.constant(v) for k, v in extras.items()})
    gradients, update = agent.gradients(batch, Keys(0))
    entropy = -0.75 * math.log(0.75) - 0.25 * math.log(0.25)
    assert {name: float(value) for name, value in update.statistics.items()} == pytest.approx(
        {
            "policy_loss": -(1.2 - 2) / 2,
            "value_loss": 2,
            "entropy": entropy,
            "approx_kl": (0.5 - math.log(1.5)) / 2,
            "clip_fraction": 0.5,
            "explained_variance": 0.5,
        },
        rel=1e-5,
    )
    # The clipped row gives no gradient. The other gives 2 × (one-hot - probabilities) / 2.
    by_entropy = 0.1 * 0.75 * (math.log(0.75) + entropy)
    expected = [-0.75 + by_entropy, 0.75 - by_entropy]
    np.testing.assert_allclose(gradients["policy/output/bias"], expected, rtol=1e-4)
    np.testing.assert_allclose(gradients["value/output/bias"], [0.25 * -2], rtol=1e-5)


@pytest.mark.parametrize(("terminates", "value"), [(False, 2), (True, 1.25)])
def test_a_time_limit_does_not_lower_the_learned_value(terminates, value):
    env = partial(Forever, 2, terminates, shows_time=False)
    ppo = partial(PPO, **QUICK, network=MLP(()), discount=0.5, gae_lambda=1.0)
    agent = trained(env, ppo, 4_096, num_envs=4).agent
    found = agent._returns.restore(agent._value(tf.zeros([1, 1]), ())[0])
    assert found.numpy() == pytest.approx(value, abs=0.03)


@pytest.mark.parametrize("actions", ["discrete", "continuous"])
def test_it_keeps_the_contract_with_a_restart_in_the_middle_of_a_rollout(actions):
    settling = QUICK | {"optimizer": Adam(Linear(0.01, 1e-4, 3_000), 0.5)}
    check_agent(partial(PPO, **settling), actions=actions, num_steps=3_000, num_envs=4)


@pytest.mark.parametrize(("network", "best"), [(GRU(8, (), ()), 1), (MLP((8,)), 0.5)])
def test_only_an_agent_with_memory_recalls_a_cue(network, best):
    agent = partial(PPO, **QUICK, network=network, sequence_length=8)
    trainer = trained(Recall, agent, 6_400, num_envs=8, eval_episodes=400)
    assert trainer.evaluate(0)["eval_return"] == pytest.approx(best, abs=0.08)


def test_acting_is_greedy_unless_asked_and_keeps_to_the_mask():
    agent = built(PPO, tf.TensorSpec([1]), specs.discrete_spec(3))
    act = partial(agent.act, tf.ones([300, 1]), row_keys(300), np.int64(0))
    mask = tf.constant([[True, False, True]] * 300)
    assert len(set(act(mask=mask).action.numpy())) == 1
    assert set(act(explore=True, mask=mask).action.numpy()) == {0, 2}


@pytest.mark.parametrize(
    ("agent", "settings", "message"),
    [
        (PPO, {"rounds": Rounds(warmup_steps=5)}, "learns from whole rollouts"),
        (PPO, {"replay": Replay(n_step=3)}, "learns from whole rollouts"),
        (partial(PPO, rollout_length=2), {}, "2 rows or sequences, too few for 4"),
        (partial(PPO, network=GRU(), sequence_length=5), {}, "a multiple of its sequence_length"),
    ],
)
def test_settings_that_do_not_fit_a_rollout_are_refused(agent, settings, message):
    with pytest.raises(UserError, match=message):
        trained(Forever, agent, 0, **settings)

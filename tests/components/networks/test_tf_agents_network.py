from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from harness import run, trained
from tf_agents.networks.categorical_q_network import CategoricalQNetwork
from tf_agents.networks.encoding_network import EncodingNetwork
from tf_agents.networks.q_rnn_network import QRnnNetwork
from toy_envs import Delayed

from rl_train import Adam, Keys, Linear, TFAgentsNetwork, UserError, export
from rl_train.agents import DQN

THEIR_PARTS = """
import tf_agents.environments.suite_gym
import tf_agents.networks.q_network
train_eval.env = @TFAgentsEnv
TFAgentsEnv.make = @suite_gym.load
suite_gym.load.environment_name = 'CartPole-v1'
DQN.network = @TFAgentsNetwork()
TFAgentsNetwork.make = @QNetwork
QNetwork.fc_layer_params = (8,)
Rounds.warmup_steps = 20
train_eval.budget = 200
train_eval.eval_episodes = 0
"""


def test_a_q_network_on_a_suite_gym_environment_trains_restarts_and_exports():
    unbroken = run("dqn_gym", THEIR_PARTS, "train_eval.num_steps = 200", root_dir="unbroken")
    for steps in (100, 200):
        summary = run("dqn_gym", THEIR_PARTS, f"train_eval.num_steps = {steps}")
    assert summary["parameters_sha256"] == unbroken["parameters_sha256"]
    assert export.main(["--root_dir=run", "--format=saved_model", "--output=policy"]) == 0


def test_an_encoder_gets_a_head_and_learns():
    network = TFAgentsNetwork(partial(EncodingNetwork, fc_layer_params=(32,)))
    agent = partial(DQN, network=network, epsilon=1.0, discount=0.9, target_every=50)
    agent = partial(agent, optimizer=Adam(Linear(0.01, 0.0, 3000)))
    values = trained(Delayed, agent, 3000).agent.scores(tf.constant([0, 1]))
    np.testing.assert_allclose(values, [[0.5, 0.9], [1, 1]], atol=0.02)


def test_the_seed_alone_sets_the_first_weights():
    network = TFAgentsNetwork(partial(EncodingNetwork, fc_layer_params=(2,)))
    network, kernels = network.build(tf.TensorSpec([3]), 2), []
    for seed in (0, 1, 0):
        network.initialize(Keys(seed))
        kernels.append(network.variables["tf_agents/0"].numpy().tolist())
    assert kernels[0] == kernels[2] != kernels[1]


def test_a_recurrent_network_is_refused():
    with pytest.raises(UserError, match="is recurrent"):
        TFAgentsNetwork(partial(QRnnNetwork, lstm_size=(4,))).build(tf.TensorSpec([3]), 2)


def test_their_categorical_network_gives_c51_its_outputs_directly():
    make = partial(CategoricalQNetwork, fc_layer_params=(8,))
    network = TFAgentsNetwork(make).build(tf.TensorSpec([4]), 102)
    assert [each.shape[-1] for each in network.variables.values()] == [8, 8, 102, 102]

"""With normalised values and observations, a task's units change nothing."""

import itertools
from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from harness import STEP, batch_of, built, row_keys

from rl_train import MLP, Architecture, Keys, specs
from rl_train.agents import DQN, SAC
from rl_train.components import wrappers
from rl_train.components.value_scale import PopArt, WithOutputLayer

SPEC = tf.TensorSpec([3])
ROWS = np.random.default_rng(0).normal(size=(4, 8, 3)).astype(np.float32)
NETWORK = MLP((5,), layer_norm=True)


class Unnamed(Architecture):
    """A user's network, whose weights do not say which are the last layer's."""

    def build(self, input_spec, num_outputs):
        network = NETWORK.build(input_spec, num_outputs)
        network.variables = specs.named("mine", network.variables)
        return network


AGENTS = {
    "DQN": (partial(DQN, network=NETWORK, dueling=True), specs.discrete_spec(2), [0, 1] * 4),
    "own network": (partial(DQN, network=Unnamed()), specs.discrete_spec(2), [0, 1] * 4),
    "SAC": (
        partial(SAC, actor=NETWORK, critic=NETWORK),
        specs.BoundedTensorSpec([1], tf.float32, -1, 1),
        ROWS[3, :, :1].clip(-1, 1),
    ),
}


@pytest.mark.parametrize("architecture", [NETWORK, Unnamed()])
def test_values_stay_as_they_are_while_the_statistics_move(architecture):
    network = WithOutputLayer(architecture).build(SPEC, 1)
    network.initialize(Keys(0))
    scale = PopArt([network])
    scale.initialize()
    scale.update(scale.measure(tf.constant([1.0, 3.0]), tf.constant([0.0, 0.0], tf.float64)))
    np.testing.assert_allclose(scale.transform["shift_and_scale"], [2, 1])
    network.initialize(Keys(1))
    before = scale.values(network(ROWS[0]))
    scale.update(scale.measure(tf.constant([9.0, 11.0]), tf.constant([0.0, 0.0], tf.float64)))
    np.testing.assert_allclose(scale.transform["shift_and_scale"], [6, np.std([1, 3, 9, 11])])
    np.testing.assert_allclose(scale.values(network(ROWS[0])), before, atol=1e-5)


@pytest.mark.parametrize("name", AGENTS)
def test_the_rewards_units_change_no_weight(name):
    make, action_spec, actions = AGENTS[name]

    def weights(unit):
        agent = built(make, SPEC, action_spec, normalize_values=True)
        for seen, later in itertools.pairwise(ROWS):
            batch = batch_of(seen, actions, unit * np.float64(later[:, 0]), later, 0.9)
            agent.update(batch, row_keys(8) if name == "SAC" else Keys(0), STEP)
        return {k: v.numpy() for k, v in agent.policy_variables().items() if "values" not in k}

    np.testing.assert_equal(weights(1024.0), weights(1 / 1024))


def test_dqn_plays_at_random_until_it_has_seen_a_reward():
    make, action_spec, actions = AGENTS["DQN"]
    agent = built(make, SPEC, action_spec, normalize_values=True, epsilon=0.0)
    for reward, chance in [(0.0, 0.5), (1.0, 1.0)]:
        agent.update(batch_of(ROWS[0], actions, [reward] * 8, discount=0.9), Keys(0), STEP)
        assert set(agent.act(ROWS[0], row_keys(8), STEP, explore=True).probability.numpy()) == {
            chance
        }


def test_layer_norm_standardises_each_row_before_the_activation():
    network = MLP((6,), "tanh", layer_norm=True).build(SPEC, 1)
    network.initialize(Keys(0))
    units = np.arctanh(network.features(100 * ROWS[0]))
    np.testing.assert_allclose([units.mean(1), units.std(1)], [[0] * 8, [1] * 8], atol=1e-3)


@pytest.mark.parametrize(
    ("spec", "is_normalized"),
    [
        (SPEC, True),
        (specs.BoundedTensorSpec([2], tf.int64, 0, 500), True),
        (specs.discrete_spec(500), False),
        (specs.BoundedTensorSpec([84, 84, 1], tf.uint8, 0, 255), False),
    ],
)
def test_auto_normalises_quantities_and_leaves_categories_and_pictures(spec, is_normalized):
    make = partial(DQN, action_spec=specs.discrete_spec(2), network=MLP(()))
    assert isinstance(wrappers.normalized(make, spec, "auto"), wrappers.Normalized) == is_normalized

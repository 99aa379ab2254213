import random
from dataclasses import replace
from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from harness import STEP, batch_of, built, row_keys

import rl_train
from rl_train import Adam, KerasNetwork, Keys, UserError, specs
from rl_train.agents import BC, C51, DQN, IQL, PPO, SAC, NeuralEpsilonGreedy, NeuralLinear
from rl_train.components import Optimizer
from rl_train.components.schedules import with_budget
from rl_train.storage.run_folder import RunFolder

VECTOR, PICTURE = tf.TensorSpec([3]), tf.TensorSpec([40, 40, 1], tf.uint8)
each_keras = pytest.mark.parametrize("k", [keras, tf_keras], ids=["keras", "tf_keras"])


def dense(k, *middle):
    def make(input_spec, num_outputs):
        layers = [each() for each in middle]
        start = [k.Input(input_spec.shape), k.layers.Dense(5, activation="tanh")]
        return k.Sequential([*start, *layers, k.layers.Dense(num_outputs)])

    return make


def started(make, spec=VECTOR, outputs=2, seed=0):
    network = KerasNetwork(make).build(spec, outputs)
    network.initialize(Keys(seed))
    return network


def zeros(spec):
    return tf.nest.map_structure(lambda leaf: tf.zeros([4, *leaf.shape], leaf.dtype), spec)


def descend(network):
    optimizer = Optimizer(Adam(0.01), network.variables)
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(network(tf.ones([4, 3])))
    optimizer.apply(tape.gradient(loss, network.variables), STEP)


@each_keras
def test_weights_follow_the_seed_and_the_layers_own_initialisers(k):
    made_before = k.initializers.RandomUniform(2, 3)
    layer = partial(k.layers.Dense, 4, kernel_initializer=made_before, bias_initializer="ones")

    def draws(between):
        k.utils.set_random_seed(5)
        found = between()
        theirs = k.initializers.RandomNormal()([1]), keras.random.normal([1]), tf.random.normal([1])
        return found, [random.random(), np.random.rand(), *(float(each[0]) for each in theirs)]

    keras.utils.set_random_seed(5)
    _, undisturbed = draws(lambda: None)
    keras.utils.set_random_seed(5)
    first, after = draws(lambda: specs.values_of(started(dense(k, layer)).variables))
    assert after == undisturbed
    again, other = (specs.values_of(started(dense(k, layer), seed=s).variables) for s in (0, 1))
    np.testing.assert_equal(first, again)
    assert all((first[name] != other[name]).all() for name in ("keras/0", "keras/2"))
    assert ((first["keras/2"] >= 2) & (first["keras/2"] <= 3) & (first["keras/3"] == 1)).all()


class Subclassed(keras.Model):
    def __init__(self, num_outputs, width=5):
        super().__init__()
        self.hidden, self.top = keras.layers.Dense(width), keras.layers.Dense(num_outputs)

    def call(self, inputs):
        return self.top(self.hidden(inputs))


def plain(shape, width):
    return keras.Sequential([keras.Input(shape), keras.layers.Dense(width)])


@pytest.mark.parametrize(
    ("make", "weights"),
    [
        (lambda input_shape, n: plain(input_shape, n), 2),
        (lambda n_actions, obs_dim, dropout=0: plain((obs_dim,), n_actions), 2),
        (lambda *given: plain(given[0].shape, given[1]), 2),
        (lambda spec: plain(spec.shape, 9), 4),
        (lambda: keras.Sequential([keras.layers.Dense(2, activation="relu")]), 4),
        (Subclassed, 4),
    ],
)
def test_the_function_takes_what_it_likes_and_serves_a_critic_too(make, weights):
    for spec in (specs.discrete_spec(4), (VECTOR, VECTOR)):
        network = KerasNetwork(make).build(spec, 2)
        assert network(zeros(spec)).shape == (4, 2)
        assert len(network.variables) == weights


@each_keras
def test_a_model_of_pictures_and_dicts_has_a_critics_action_joined_after_it(k):
    def make(spec, num_outputs):
        inputs = {name: k.Input(part.shape) for name, part in spec.items()}
        seen = k.layers.Flatten()(k.layers.Conv2D(2, 8, 8)(inputs["view"]))
        return k.Model(
            inputs, k.layers.Dense(num_outputs)(k.layers.concatenate([seen, inputs["x"]]))
        )

    spec = {"view": PICTURE, "x": specs.discrete_spec(3)}
    assert started(make, spec)(zeros(spec)).shape == (4, 2)
    critic = started(make, (spec, VECTOR), 1)
    assert (critic((zeros(spec), tf.ones([4, 3]))) != critic(zeros((spec, VECTOR)))).numpy().all()
    agent = PPO(spec, specs.discrete_spec(2), network=KerasNetwork(make))
    assert not any("normalizer" in name for name in agent.policy_variables())


@each_keras
def test_pretrained_frozen_layers_stay_as_they_are(k):
    def backbone():
        layers = [k.layers.Dense(5), k.layers.BatchNormalization(), k.layers.Dropout(0.5)]
        model = k.Sequential([k.Input([5]), *layers])
        model.set_weights([np.full(each.shape, 0.3) for each in model.weights])
        model.trainable = False
        return model

    network, target = (started(dense(k, backbone), seed=seed) for seed in (0, 1))
    before = specs.values_of(network.variables)
    descend(network)
    target.move_towards(network, 0.37)
    for each in (network, target):
        after = specs.values_of(each.variables)
        kept = [value for name, value in after.items() if (value == before[name]).all()]
        assert len(kept) == 6
        assert all((value == np.float32(0.3)).all() for value in kept)


@each_keras
def test_a_regulariser_of_weights_joins_the_loss(k):
    def make(input_spec, num_outputs):
        options = {"kernel_initializer": "ones", "kernel_regularizer": k.regularizers.L2(1.5)}
        return k.Sequential([k.layers.Dense(num_outputs, **options)])

    network = started(make)
    optimizer = Optimizer(Adam(beta_1=0.0), network.variables)
    optimizer.apply(tf.nest.map_structure(tf.ones_like, network.variables), STEP)
    np.testing.assert_allclose(optimizer.variables["adam/mean"], [1 + 2 * 1.5] * 6 + [1] * 2)


def own_noise(k):
    class Jitter(k.layers.Layer):
        def call(self, inputs, training=False):
            return inputs + tf.random.normal(tf.shape(inputs)) if training else inputs

    return Jitter()


def stateful(k):
    return k.Sequential(
        [k.Input([3], batch_size=1), k.layers.Reshape([1, 3]), k.layers.GRU(2, stateful=True)]
    )


@each_keras
@pytest.mark.parametrize(
    ("layer", "words"),
    [
        (lambda k: k.layers.Dropout(0.1, name="mine"), "Dropout 'mine', which draws random"),
        (lambda k: k.layers.BatchNormalization(), "BatchNormalization .* changes its own state"),
        (lambda k: k.layers.GaussianNoise(0.1), "GaussianNoise .* draws random"),
        (own_noise, "Jitter .* draws random"),
        (lambda k: k.layers.Dense(2, activity_regularizer="l2"), "Dense .* activity regulariser"),
        (lambda k: k.layers.Dense(2, dtype="float64"), "Dense .* float64 weights"),
    ],
)
def test_a_layer_that_could_not_be_repeated_is_refused_by_name(k, layer, words):
    with pytest.raises(UserError, match=words):
        started(dense(k, partial(layer, k)))


@each_keras
def test_other_mistakes_are_named(k):
    model = dense(k)(VECTOR, 2)
    for make, words in [
        (model, "not the model"),
        (lambda: model, "Sequential .* again"),
        (lambda: k.Sequential([model, k.layers.Dense(2)]), "again"),
        (lambda: stateful(k), "GRU .* keeps a state"),
        (lambda: None, "must return a Keras model, not None"),
        (lambda n: k.Sequential([k.layers.Dense(n, activation="softmax")]), "ends in softmax"),
        (lambda: dense(k)(tf.TensorSpec([9]), 2), r"shape \(3,\): ValueError"),
    ]:
        with pytest.raises(UserError, match=words):
            started(make)


class Wrapping(rl_train.Architecture, rl_train.Network):
    def build(self, input_spec, num_outputs):
        network = Wrapping()
        network.model = dense(keras)(input_spec, num_outputs)
        network.variables = {f"w{i}": v for i, v in enumerate(network.model.weights)}
        return network

    def initialize(self, keys):
        pass

    def __call__(self, inputs):
        return self.model(inputs)


@pytest.mark.parametrize("network", [KerasNetwork(dense(keras)), Wrapping()], ids=["ours", "own"])
@pytest.mark.parametrize("agent", [DQN, C51, SAC, IQL, BC, NeuralEpsilonGreedy, NeuralLinear])
def test_every_agent_trains_it(agent, network):
    is_real = agent is SAC
    if is_real and isinstance(network, Wrapping):
        settings = {"actor": network}
    else:
        settings = dict.fromkeys(("actor", "critic") if is_real else ("network",), network)
    actions = specs.BoundedTensorSpec([1], tf.float32, -1, 1) if is_real else specs.discrete_spec(2)
    learner = built(agent, VECTOR, actions, **settings)
    seen = np.float32([[1, 2, 3], [0, -1, 1]])
    batch = batch_of(seen, [[0.5], [0.1]] if is_real else [0, 1], [1.0, -1.0])
    state = learner.policy_variables() | learner.learner_variables()
    before = specs.values_of(state)
    with with_budget(100):
        learner.update(replace(batch, episode=tf.range(2)), Keys(0), STEP)
        assert learner.act(seen, row_keys(2), STEP).action.shape == batch.action.shape
    first = [name for name in state if name.endswith(("keras/0", "w0"))]
    assert any((state[name].numpy() != before[name]).any() for name in first)


@pytest.mark.slow
@each_keras
def test_a_run_restarts_to_the_same_bits_and_exports(k):
    network = KerasNetwork(dense(k, k.layers.LayerNormalization))
    agent = partial(PPO, network=network, rollout_length=8, epochs=1, minibatches=1)
    train = partial(rl_train.train_eval, "CartPole-v1", agent, num_envs=4, budget=64, quiet=True)
    for folder, steps in (("whole", 64), ("parts", 32), ("parts", 64)):
        train(root_dir=folder, num_steps=steps, eval_episodes=0)
    both = (RunFolder(each).checkpointer.load(64).parts for each in ("whole", "parts"))
    np.testing.assert_equal(*([each["policy"], each["learner"]] for each in both))
    policy = rl_train.load_policy("parts")
    for kind in ("saved_model", "tflite", "onnx"):
        assert "acts as the live policy" in policy.export(kind, format=kind)["check"]

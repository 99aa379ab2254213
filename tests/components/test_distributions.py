import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from harness import row_keys

from rl_train import BoundedTensorSpec
from rl_train.actions import Actions
from rl_train.components.distributions import head_for

OUTPUTS = np.float32(np.random.default_rng(0).normal(size=(1, 5)).repeat(20_000, axis=0))
KEYS = row_keys(len(OUTPUTS))


def test_choices_agree_with_tensorflow_probability_and_keep_to_their_mask():
    head = head_for(Actions.of(BoundedTensorSpec([2], tf.int32, [5, -1], [6, 1])), 1.0)
    mask = np.tile([True, True, True, False, True], (len(OUTPUTS), 1))
    logits = np.where(mask, OUTPUTS, -np.inf)
    parts = [tfp.distributions.Categorical(each) for each in (logits[:, :2], logits[:, 2:])]
    choice = head.sample(OUTPUTS, mask, KEYS).numpy()
    expected = sum(part.log_prob(choice[:, place]) for place, part in enumerate(parts))
    np.testing.assert_allclose(head.log_probability(OUTPUTS, mask, choice), expected, atol=1e-5)
    entropy = sum(part.entropy() for part in parts)
    np.testing.assert_allclose(head.entropy(OUTPUTS, mask), entropy, atol=1e-5)
    for place, part in enumerate(parts):
        shares = np.bincount(choice[:, place]) / len(choice)
        np.testing.assert_allclose(shares, part.probs_parameter()[0], atol=0.01)
    assert 1 not in choice[:, 1]


def test_a_gaussian_agrees_with_tensorflow_probability_and_is_clipped_only_as_an_action():
    low, high = [0, 10, -np.inf, 3, -np.inf], [4, 11, np.inf, np.inf, -3]
    head = head_for(Actions.of(BoundedTensorSpec([5], tf.float32, low, high)), 2.0)
    head.initialize()
    theirs = tfp.distributions.MultivariateNormalDiag(OUTPUTS, [2.0] * 5)
    choice = head.sample(OUTPUTS, None, KEYS)
    found = head.log_probability(OUTPUTS, None, choice)
    np.testing.assert_allclose(found, theirs.log_prob(choice), rtol=1e-5)
    np.testing.assert_allclose(head.entropy(OUTPUTS, None), theirs.entropy(), rtol=1e-5)
    np.testing.assert_allclose(np.std(choice, axis=0), 2, atol=0.05)
    actions = head.action(tf.constant([[0.0] * 5, [9.0] * 5, [-9.0] * 5]))
    assert actions.numpy().tolist() == [
        [2, 10.5, 0, 4, -4],
        [4, 11, 9, 13, -3],
        [0, 10, -9, 3, -13],
    ]

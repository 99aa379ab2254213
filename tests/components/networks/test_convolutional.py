import numpy as np
import pytest
import tensorflow as tf

from rl_train import CNN, Keys, UserError


def test_a_hand_computed_output_with_an_input_that_is_no_image():
    spec = {"image": tf.TensorSpec([2, 4], tf.uint8), "speed": tf.TensorSpec([1])}
    network = CNN([(1, 2, 2)], ()).build(spec, 1)
    network.variables["convolution/0/0/kernel"].assign(np.ones((2, 2, 1, 1)))
    network.variables["output/kernel"].assign([[1], [10], [100]])
    image = np.array([[[255, 255, 0, 0], [255, 0, 0, 51]]], np.uint8)
    output = network({"image": tf.constant(image), "speed": tf.constant([[2.0]])})
    np.testing.assert_allclose(output, [[3 + 2 + 200]])


def test_the_default_is_the_nature_network():
    network = CNN().build(tf.TensorSpec([84, 84, 4], tf.uint8), 6)
    network.initialize(Keys(0))
    assert network.variables["hidden/0/kernel"].shape == (3136, 512)
    assert all(variable.numpy().any() for variable in network.variables.values())


@pytest.mark.parametrize(
    ("shape", "message"), [([4], "needs an image"), ([4, 84, 84], "too small")]
)
def test_inputs_that_do_not_fit_are_refused(shape, message):
    with pytest.raises(UserError, match=message):
        CNN().build(tf.TensorSpec(shape), 2)

import numpy as np
import pytest
import tensorflow as tf

from rl_train import Keys, UserError
from rl_train.envs import CatalogueBandit


def drawn(steps, **settings):
    env, steps = CatalogueBandit(**settings), tf.constant(steps, tf.int64)
    state = env.initial_state(Keys(0))
    return state, env.draw(state, steps, Keys(1).fold(steps))[1]


def test_each_day_the_oldest_items_give_their_slots_to_new_ones():
    _, draw = drawn([0, 9, 10, 20, 30], num_items=5, new_items=2, steps_per_day=10)
    items = draw.context["arm_features"].numpy()
    changed = [np.flatnonzero(row).tolist() for row in (items[1:] != items[:-1]).any(axis=2)]
    assert changed == [[], [0, 1], [2, 3], [0, 4]]


@pytest.mark.parametrize("bilinear", [True, False])
def test_clicks_come_at_their_chances_which_are_bilinear_unless_told_otherwise(bilinear):
    state, draw = drawn(range(2_000), own_sd=0, bilinear=bilinear)
    visitors, items = draw.context["visitor"], draw.context["arm_features"]
    logits = np.einsum("nv,vi,nai->na", visitors, state["weights"], items) - 3.5
    assert np.allclose(draw.expected_rewards, 1 / (1 + np.exp(-logits)), atol=1e-6) == bilinear
    assert np.mean(draw.rewards) == pytest.approx(np.mean(draw.expected_rewards), rel=0.05)


def test_more_new_items_than_slots_are_refused():
    with pytest.raises(UserError, match="new_items must be at most num_items"):
        CatalogueBandit(num_items=5)

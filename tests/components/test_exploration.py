import tensorflow as tf

from rl_train import Share
from rl_train.components.exploration import Holds
from rl_train.components.schedules import with_budget


def ages(holds, step):
    """In steps of each of two environments."""
    return list(holds.held_for(tf.constant(2 * step, tf.int64), 2).numpy() // 2)


def test_several_holds_are_dealt_out_and_passed_on():
    holds = Holds((1, 4))
    assert [ages(holds, step) for step in range(2, 6)] == [[0, 2], [0, 3], [0, 0], [0, 1]]
    assert ages(holds, 512 + 3) == [3, 0]


def test_nothing_is_held_once_its_share_of_the_budget_is_over():
    with with_budget(40):
        holds = Holds((8, 8), until=Share(0.25))
    assert [ages(holds, step) for step in (4, 5)] == [[4, 4], [0, 0]]

"""A tiny task with a known answer, for either kind of action."""

import tensorflow as tf

from rl_train import specs
from rl_train.actions import DiscreteActions
from rl_train.interfaces import TensorEnv
from rl_train.keys import Keys
from rl_train.specs import Nest

ACTION_SPECS = {
    "discrete": specs.discrete_spec(3),
    # Not around zero, so that an agent must scale its actions.
    "continuous": specs.BoundedTensorSpec([1], tf.float32, 2.0, 6.0),
}


class FollowTheCue(TensorEnv):
    """One of three cues is shown, and each has its own best action, which pays 1.

    Another discrete action pays 0. The best continuous actions are 3, 4 and 5, and the pay falls by
    1 for each unit of distance. If the pay `is_delayed`, it is shown at once and comes a step
    later, so only an agent that bootstraps or sums rewards can learn.
    """

    observation_spec = tf.TensorSpec([5])

    def __init__(self, actions: str, is_delayed: bool) -> None:
        self.action_spec = ACTION_SPECS[actions]
        self.max_episode_steps = 2
        self._is_discrete, self._is_delayed = actions == DiscreteActions.KIND, is_delayed

    def reset(self, keys: Keys) -> Nest:
        cue = keys.integers(3)
        return {"cue": cue, "has_chosen": cue < 0, "pay": tf.zeros_like(cue, tf.float32)}

    def observe(self, state: Nest) -> tf.Tensor:
        later = tf.stack([tf.cast(state["has_chosen"], tf.float32), state["pay"]], axis=1)
        return tf.concat([tf.one_hot(state["cue"], 3), later], axis=1)

    def step(self, state: Nest, action: tf.Tensor, keys: Keys) -> tuple[Nest, tf.Tensor, tf.Tensor]:
        if self._is_discrete:
            pay = tf.cast(tf.cast(action, tf.int32) == (state["cue"] + 1) % 3, tf.float32)
        else:
            pay = 1 - tf.abs(action[:, 0] - 3 - tf.cast(state["cue"], tf.float32))
        always = tf.ones_like(state["has_chosen"])
        if not self._is_delayed:
            return state, pay, always
        following = {"cue": state["cue"], "has_chosen": always, "pay": pay}
        return following, state["pay"], state["has_chosen"]

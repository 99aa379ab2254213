"""Parallel copies of a tensor environment, with auto-reset and the time limit."""

from collections.abc import Callable

import tensorflow as tf

from rl_train import specs
from rl_train.interfaces import Bandit, Env, TensorEnv, Transition
from rl_train.keys import Keys
from rl_train.specs import Nest

Policy = Callable[[Nest], tf.Tensor]


def transition_spec(env: Env) -> Transition:
    flag = tf.TensorSpec((), tf.bool)
    reward = tf.TensorSpec((), tf.float64)
    return Transition(
        env.observation_spec, env.action_spec, reward, env.observation_spec, flag, flag
    )


def initial_state(env: TensorEnv | Bandit, keys: Keys, size: int) -> Nest:
    if isinstance(env, Bandit):
        return env.initial_state(keys)
    return {"env": env.reset(keys.fold(tf.range(size))), "elapsed": tf.zeros([size], tf.int64)}


def advance(
    env: TensorEnv | Bandit, state: Nest, policy: Policy, steps: tf.Tensor, keys: Keys
) -> tuple[Nest, Transition, tf.Tensor | None]:
    """One step of every copy: the next state, the transition, and a bandit's expected rewards."""
    if isinstance(env, Bandit):
        state, draw = env.draw(state, steps, keys)
        action = policy(draw.context)
        reward = tf.cast(tf.gather(draw.rewards, action, batch_dims=1), tf.float64)
        ended = tf.ones(steps.shape, tf.bool)
        transition = Transition(draw.context, action, reward, draw.context, ended, ~ended)
        return state, transition, tf.cast(draw.expected_rewards, tf.float64)

    observation = env.observe(state["env"])
    action = policy(observation)
    stepped, reward, terminated = env.step(state["env"], action, keys.fold("step"))
    elapsed = state["elapsed"] + 1
    truncated = elapsed >= (env.max_episode_steps or tf.int64.max)
    transition = Transition(
        observation,
        action,
        tf.cast(reward, tf.float64),
        env.observe(stepped),
        terminated,
        truncated,
    )
    fresh = {"env": env.reset(keys.fold("reset")), "elapsed": tf.zeros_like(elapsed)}
    state = specs.select_rows(terminated | truncated, fresh, {"env": stepped, "elapsed": elapsed})
    return state, transition, None

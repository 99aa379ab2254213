"""Parallel copies of a tensor environment, with auto-reset and the time limit."""

from collections.abc import Callable

import tensorflow as tf

from rl_train import specs
from rl_train.actions import Actions, DiscreteActions
from rl_train.errors import UserError
from rl_train.interfaces import Bandit, Env, TensorEnv, Transition
from rl_train.keys import Keys
from rl_train.specs import Nest
from rl_train.vector import tensor_checks

Policy = Callable[[Nest], tf.Tensor]


def transition_spec(env: Env) -> Transition:
    flag = tf.TensorSpec((), tf.bool)
    reward = tf.TensorSpec((), tf.float64)
    action = Actions.of(env.action_spec).spec
    return Transition(env.observation_spec, action, reward, env.observation_spec, flag, flag)


def initial_state(env: TensorEnv | Bandit, keys: Keys, size: int) -> Nest:
    if isinstance(env, Bandit):
        return env.initial_state(keys)
    return {"env": env.reset(keys.fold(tf.range(size))), "elapsed": tf.zeros([size], tf.int64)}


def advance(
    env: TensorEnv | Bandit, state: Nest, policy: Policy, steps: tf.Tensor, keys: Keys
) -> tuple[Nest, Transition, tf.Tensor | None]:
    """One step of every copy: the next state, the transition, and a bandit's expected rewards."""
    if isinstance(env, Bandit):
        return _decide(env, state, policy, steps, keys)
    size = steps.shape[0]
    observation = _observe(env, state["env"], size)
    action = policy(observation)
    stepped, reward, terminated = step(env, state["env"], action, keys.fold("step"))
    elapsed = state["elapsed"] + 1
    truncated = elapsed >= (env.max_episode_steps or tf.int64.max)
    transition = Transition(
        observation,
        action,
        tf.cast(reward, tf.float64),
        _observe(env, stepped, size),
        terminated,
        truncated,
    )
    fresh = {"env": env.reset(keys.fold("reset")), "elapsed": tf.zeros_like(elapsed)}
    state = specs.select_rows(terminated | truncated, fresh, {"env": stepped, "elapsed": elapsed})
    return state, transition, None


def step(
    env: TensorEnv, state: Nest, action: tf.Tensor, keys: Keys
) -> tuple[Nest, tf.Tensor, tf.Tensor]:
    """`env.step` for the agent's action, with what it returns checked."""
    source, size = f"{type(env).__name__}.step", action.shape[0]
    result = env.step(state, Actions.of(env.action_spec).for_env(action), keys)
    if not isinstance(result, tuple | list) or len(result) != 3:
        raise UserError(f"{source} must return (state, reward, terminated).")
    tensor_checks.same_state(state, result[0], source)
    reward = tensor_checks.shaped(result[1], [size], f"The reward from {source}")
    return result[0], reward, tensor_checks.flags(result[2], size, f"`terminated` from {source}")


def _observe(env: TensorEnv, state: Nest, size: int) -> Nest:
    source = f"{type(env).__name__}.observe"
    return tensor_checks.observation(env.observation_spec, env.observe(state), size, source)


def _decide(
    env: Bandit, state: Nest, policy: Policy, steps: tf.Tensor, keys: Keys
) -> tuple[Nest, Transition, tf.Tensor]:
    source, size = f"{type(env).__name__}.draw", steps.shape[0]
    state, draw = env.draw(state, steps, keys)
    context = tensor_checks.observation(env.observation_spec, draw.context, size, source)
    each_arm = [size, DiscreteActions.of(env.action_spec, "A bandit").count]
    rewards = tensor_checks.shaped(draw.rewards, each_arm, f"`rewards` from {source}")
    means = tensor_checks.shaped(
        draw.expected_rewards, each_arm, f"`expected_rewards` from {source}"
    )
    action = policy(context)
    reward = tf.cast(tf.gather(rewards, action, batch_dims=1), tf.float64)
    ended = tf.ones(steps.shape, tf.bool)
    transition = Transition(context, action, reward, context, ended, ~ended)
    return state, transition, tf.cast(means, tf.float64)

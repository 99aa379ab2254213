"""Parallel copies of a tensor environment, with auto-reset and the time limit.

Shapes and dtypes are checked while the loop is traced, which costs nothing afterwards. Values are
checked inside the loop, where nothing can raise: the flags go to the metrics.
"""

from collections.abc import Callable

import tensorflow as tf

from rl_train import specs
from rl_train.actions import Actions, DiscreteActions
from rl_train.components import masks
from rl_train.errors import UserError
from rl_train.interfaces import Bandit, Env, TensorEnv, Transition
from rl_train.keys import Keys
from rl_train.specs import Nest
from rl_train.vector.host_checks import EMPTY_MASK

Policy = Callable[[Nest], tf.Tensor]


def transition_spec(env: Env) -> Transition:
    flag = tf.TensorSpec((), tf.bool)
    reward = tf.TensorSpec((), tf.float64)
    action = Actions.of(env.action_spec).spec
    costs = tf.TensorSpec([len(env.limited_info_keys)], tf.float64) if env.limited_info_keys else ()
    return Transition(env.observation_spec, action, reward, env.observation_spec, flag, flag, costs)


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
    same_state(state, result[0], source)
    reward = _shaped(result[1], [size], f"The reward from {source}")
    return result[0], reward, _flags(result[2], size, f"`terminated` from {source}")


def _observe(env: TensorEnv, state: Nest, size: int) -> Nest:
    source = f"{type(env).__name__}.observe"
    return _observation(env.observation_spec, env.observe(state), size, source)


def _decide(
    env: Bandit, state: Nest, policy: Policy, steps: tf.Tensor, keys: Keys
) -> tuple[Nest, Transition, tf.Tensor]:
    source, size = f"{type(env).__name__}.draw", steps.shape[0]
    state, draw = env.draw(state, steps, keys)
    context = _observation(env.observation_spec, draw.context, size, source)
    each_arm = [size, DiscreteActions.of(env.action_spec, "A bandit").count]
    rewards = _shaped(draw.rewards, each_arm, f"`rewards` from {source}")
    means = _shaped(draw.expected_rewards, each_arm, f"`expected_rewards` from {source}")
    action = policy(context)
    reward = tf.cast(tf.gather(rewards, action, batch_dims=1), tf.float64)
    ended = tf.ones(steps.shape, tf.bool)
    transition = Transition(context, action, reward, context, ended, ~ended)
    return state, transition, tf.cast(means, tf.float64)


def _observation(spec: Nest, given: Nest, size: int, source: str) -> Nest:
    """`given` in the spec's shapes. `source` is the method that returned it."""
    wanted, found = specs.named("observation", spec), specs.named("observation", given)
    if wanted.keys() != found.keys():
        raise UserError(f"{source} gave {list(found)}, and observation_spec has {list(wanted)}.")
    leaves = []
    for name, leaf in wanted.items():
        value, shape = tf.convert_to_tensor(found[name]), tf.TensorShape([size, *leaf.shape])
        is_transposed = value.shape.rank and value.shape[0] != size
        if value.shape.is_fully_defined() and (
            is_transposed or value.shape.num_elements() != shape.num_elements()
        ):
            raise UserError(
                f"{source} gave {name} the shape {value.shape}, and by observation_spec a batch "
                f"of {size} has {shape}."
            )
        leaves.append(value if value.shape == shape else tf.reshape(value, shape))
    return tf.nest.pack_sequence_as(given, leaves)


def _shaped(value: tf.Tensor, shape: list[int], what: str) -> tf.Tensor:
    value = tf.convert_to_tensor(value)
    if not value.shape.is_compatible_with(shape):
        raise UserError(f"{what} must have shape {tuple(shape)} here, and has {value.shape}.")
    return value


def _flags(value: tf.Tensor, size: int, what: str) -> tf.Tensor:
    value = tf.convert_to_tensor(value)
    if value.dtype != tf.bool:
        raise UserError(f"{what} must be bool, and is {value.dtype.name}.")
    return _shaped(tf.fill([size], value) if value.shape.rank == 0 else value, [size], what)


def same_state(before: Nest, after: Nest, source: str) -> None:
    def layout(state: Nest) -> dict[str, str]:
        leaves = specs.named("state", state).items()
        tensors = {name: tf.convert_to_tensor(leaf) for name, leaf in leaves}
        return {name: f"{leaf.dtype.name} {leaf.shape}" for name, leaf in tensors.items()}

    was, now = layout(before), layout(after)
    for name in was | now:
        if was.get(name) != now.get(name) and "None" not in now.get(name, ""):
            raise UserError(
                f"{source} must return a state like the one it was given: {name} was "
                f"{was.get(name, 'absent')}, and became {now.get(name, 'absent')}."
            )


def sound_values(spec: Nest, actions: Actions, batch: Nest) -> dict[str, tf.Tensor]:
    """For each way in which an observation can break its spec: [B], True where it does not."""
    found, values = {}, specs.named("observation", batch)
    for name, leaf in specs.named("observation", spec).items():
        value = values[name]
        if specs.is_categorical(leaf):
            low, high, number = leaf.minimum, leaf.maximum, tf.cast(value, tf.float64)
            fault = f"the {name} was outside its spec, which has only {low} to {high}."
            within = (number >= low.astype(float)) & (number <= high.astype(float))
            found[fault] = tf.reduce_all(within, axis=list(range(1, within.shape.rank)))
        if not leaf.dtype.is_floating and value.dtype not in (leaf.dtype, tf.bool):
            fault = f"the {name} held a value that its spec's dtype {leaf.dtype.name} cannot hold."
            kept = tf.cast(tf.cast(value, leaf.dtype), tf.float64) == tf.cast(value, tf.float64)
            found[fault] = tf.reduce_all(kept, axis=list(range(1, kept.shape.rank)))
    if (mask := masks.mask_of(batch)) is not None:
        found[f"the {masks.MASK} {EMPTY_MASK}"] = tf.reduce_all(
            [tf.reduce_any(part, axis=1) for part in actions.mask_parts(mask)], axis=0
        )
    return found

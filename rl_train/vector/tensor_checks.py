"""Holds a tensor environment to its own specs.

Shapes and dtypes are checked while the loop is traced, which costs nothing afterwards. Values are
checked inside the loop, where nothing can raise: the flags go to the metrics.
"""

import tensorflow as tf

from rl_train import specs
from rl_train.actions import Actions
from rl_train.components import masks
from rl_train.errors import UserError
from rl_train.specs import Nest
from rl_train.vector.host_checks import EMPTY_MASK


def observation(spec: Nest, given: Nest, size: int, source: str) -> Nest:
    """`given` in the spec's shapes. `source` is the method that returned it."""
    wanted, found = specs.named("observation", spec), specs.named("observation", given)
    if wanted.keys() != found.keys():
        raise UserError(f"{source} gave {list(found)}, and observation_spec has {list(wanted)}.")
    leaves = []
    for name, leaf in wanted.items():
        value, shape = tf.convert_to_tensor(found[name]), tf.TensorShape([size, *leaf.shape])
        if value.shape.num_elements() not in (None, shape.num_elements()) or _is_transposed(
            value.shape, shape
        ):
            raise UserError(
                f"{source} gave {name} the shape {value.shape}, and by observation_spec a batch "
                f"of {size} has {shape}."
            )
        leaves.append(value if value.shape == shape else tf.reshape(value, shape))
    return tf.nest.pack_sequence_as(given, leaves)


def _is_transposed(found: tf.TensorShape, wanted: tf.TensorShape) -> bool:
    return found.is_fully_defined() and found.rank > 0 and found[0] != wanted[0]


def shaped(value: tf.Tensor, shape: list[int], what: str) -> tf.Tensor:
    value = tf.convert_to_tensor(value)
    if not value.shape.is_compatible_with(shape):
        raise UserError(f"{what} must have shape {tuple(shape)} here, and has {value.shape}.")
    return value


def flags(value: tf.Tensor, size: int, what: str) -> tf.Tensor:
    value = tf.convert_to_tensor(value)
    if value.dtype != tf.bool:
        raise UserError(f"{what} must be bool, and is {value.dtype.name}.")
    return shaped(tf.fill([size], value) if value.shape.rank == 0 else value, [size], what)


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

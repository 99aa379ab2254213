"""Finds the Keras layers with which a run could not be repeated, restarted or exported.

It watches the ops that a model makes, so it knows a user's own layers as well as Keras'.
"""

import re
import sys
import traceback
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import op_callbacks

from rl_train import specs
from rl_train.errors import UserError
from rl_train.specs import Nest

_FAULTS = {
    "Random|TruncatedNormal|Multinomial|Rng": "draws random numbers",
    "^Assign|^ResourceScatter": "changes its own state as it runs",
    "PyFunc": "calls Python as it runs",
}
_ACTIVATIONS = {"Softmax", "LogSoftmax", "Sigmoid", "Tanh", "Relu", "Relu6"}


def layers_of(model: Any) -> list[Any]:
    """Itself, and then all that are inside it."""
    return list(model._flatten_layers())


def name_of(layer: Any) -> str:
    return f"{type(layer).__name__} {layer.name!r}"


def refuse_stateful(model: Any) -> None:
    """Before it is called, since such a layer fits only one size of batch."""
    for layer in reversed(layers_of(model)):
        if getattr(layer, "stateful", False):
            raise _refusal(layer, "keeps a state between calls", "For memory, use rl_train.GRU.")


def check(model: Any, batch: Nest) -> str | None:
    """Of a model that has just been called. Returns the activation that it ends in, if any."""
    layers = layers_of(model)
    for layer in reversed(layers):
        for weight in map(specs.tf_variable, layer.trainable_weights):
            if not isinstance(weight, tf.Variable):
                raise UserError("KerasNetwork needs KERAS_BACKEND=tensorflow.")
            if weight.dtype != tf.float32:
                raise _refusal(layer, f"has {weight.dtype.name} weights", "Use float32.")
    # A penalty on weights is worked out at each asking, and one on outputs is kept from the call.
    if _keeps_losses(model):
        layer = next(filter(_keeps_losses, reversed(layers)))
        advice = "Only regularisers of weights are applied."
        raise _refusal(layer, "has an activity regulariser or calls add_loss", advice)
    _traced(model, batch, training=True)
    op = _traced(model, batch, training=False).outputs[0].op
    while op.type in ("Identity", "Reshape", "Cast"):
        op = op.inputs[0].op
    return op.type.lower() if op.type in _ACTIVATIONS else None


def _keeps_losses(layer: Any) -> bool:
    return any(first is second for first, second in zip(layer.losses, layer.losses, strict=True))


def _traced(model: Any, batch: Nest, training: bool) -> Any:
    """A network always runs as in inference. A layer that would do more in training would be idle
    without a word, so it is refused too, unless it is frozen.
    """
    layers, found = {id(layer): layer for layer in layers_of(model)}, []

    def note(op_type: str, *_: Any, graph: Any = None, **__: Any) -> None:
        for place, pattern in enumerate(_FAULTS):
            if graph is not None and re.search(pattern, op_type):
                frames = traceback.walk_stack(sys._getframe())
                owners = (layers.get(id(frame.f_locals.get("self"))) for frame, _ in frames)
                layer = next((each for each in owners if each is not None), model)
                if layer.trainable or not training:
                    found.append((place, layer))

    op_callbacks.add_op_callback(note)
    try:
        call = tf.function(lambda inputs: model(inputs, training=training), autograph=False)
        traced = call.get_concrete_function(batch)
    finally:
        op_callbacks.remove_op_callback(note)
    if found:
        place, layer = min(found, key=lambda each: each[0])
        advice = "Leave it out, or if it belongs to a pretrained model, set its trainable to False."
        raise _refusal(
            layer, list(_FAULTS.values())[place], advice if training else "Leave it out."
        )
    return traced


def _refusal(layer: Any, fault: str, advice: str) -> UserError:
    return UserError(f"KerasNetwork cannot use the layer {name_of(layer)}, which {fault}. {advice}")

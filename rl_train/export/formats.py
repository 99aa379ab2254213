"""Writes a policy in each format, and opens what was written as a function of NumPy inputs."""

import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import tensorflow as tf
from tensorflow.lite.python.convert_phase import ConverterError

from rl_train import specs
from rl_train.components.actor import Actor
from rl_train.errors import UserError
from rl_train.export.inputs import Inputs, Named, StateInputs
from rl_train.interfaces import Agent
from rl_train.loop.signature import Signature
from rl_train.specs import Nest

Served = Callable[[Named], Named]


class Exportable(Protocol):
    """What an export needs of a loaded policy, whose own `export` method calls this package."""

    arms: Any
    has_memory: bool
    _agent: Agent
    _actor: Actor
    _signature: Signature
    _met: Nest | None

    def __call__(self, observation: Any, state: Any = None) -> Any: ...
    def _act(self, observation: Nest, state: Nest) -> tuple[tf.Tensor, Nest]: ...
    def _encode(self, observation: Any) -> tuple[Nest, bool]: ...
    def _in_float32(self) -> "Exportable": ...


def write_saved_model(policy: Exportable, inputs: Inputs, path: Path) -> Served:
    memory = StateInputs(policy._actor.state_spec, inputs)

    def outputs(named: Named) -> Named:
        action, state = policy._act(inputs.encode(named), memory.packed(named))
        arm = {"arm": tf.gather(policy.arms, action)} if policy.arms else {}
        return {"action": action} | arm | memory.named(state)

    _save(policy, inputs, outputs, path)
    loaded = tf.saved_model.load(str(path))

    def serve(named: Named) -> Named:
        tensors = {name: tf.constant(values) for name, values in named.items()}
        return {
            name: each.numpy()
            for name, each in loaded.signatures["serving_default"](**tensors).items()
        }

    return serve


def write_tflite(policy: Exportable, inputs: Inputs, path: Path, scratch: Path) -> Served:
    policy = policy._in_float32()
    memory = StateInputs(policy._actor.state_spec, inputs)

    def outputs(named: Named) -> Named:
        observation = inputs.encode(named)
        scores = None if policy.has_memory else policy._agent.scores(observation, tf.float32)
        if scores is None:
            action, state = policy._act(observation, memory.packed(named))
            action = tf.cast(action, tf.float32) if action.dtype.is_floating else action
            return {"action": action} | memory.named(state)
        return {"action": policy._signature.actions.for_env(tf.argmax(scores, 1, tf.int32))}

    _save(policy, inputs, outputs, scratch)
    converter = tf.lite.TFLiteConverter.from_saved_model(str(scratch))
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
    try:
        path.write_bytes(converter.convert())
    except ConverterError as error:
        ops = ", ".join(sorted(set(re.findall(r"'tf\.(\w+)' op ", str(error))))) or "an op"
        raise UserError(
            f"This policy uses {ops} in a way that TFLite has no built-in op for. "
            "Use --format=saved_model."
        ) from None
    with warnings.catch_warnings(action="ignore"):  # It advertises its successor.
        interpreter = tf.lite.Interpreter(model_content=path.read_bytes())
    runner = interpreter.get_signature_runner()
    return lambda named: runner(**named)


def _save(
    policy: Exportable, inputs: Inputs, outputs: Callable[[Named], Named], path: Path
) -> None:
    module, memory = tf.Module(), StateInputs(policy._actor.state_spec, inputs)
    module.weights = list(policy._agent.policy_variables().values())
    named = {
        name: tf.TensorSpec(spec.shape, spec.dtype, name)
        for name, spec in specs.batched(inputs.specs | memory.specs, None).items()
    }
    serve = tf.function(lambda **named: outputs(named), autograph=False).get_concrete_function(
        **named
    )
    tf.saved_model.save(module, str(path), signatures={"serving_default": serve})

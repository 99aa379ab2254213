"""A Keras model, of Keras 3 or tf_keras, as an agent's network."""

import contextlib
import inspect
import math
import re
import sys
import warnings
import weakref
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import tensorflow as tf

from rl_train import specs
from rl_train.components.networks import keras_checks
from rl_train.components.networks.base import Architecture, Network, product_dtype
from rl_train.components.networks.dense import DenseNetwork
from rl_train.components.optimizers import freeze, is_frozen, penalize
from rl_train.configuration.registry import REQUIRED, configurable
from rl_train.errors import UserError, message_of
from rl_train.keys import Keys
from rl_train.runtime import global_random
from rl_train.specs import Nest

View = Callable[[Nest], tuple[Nest, Nest]]
"""Of a network's inputs: what the model sees, and what joins after it."""

_FEATURES = 64
"""The outputs of a model that other inputs join."""
_TRIAL_ROWS = 7  # No likely number of parts, which a layer might stack.
_OUTPUTS = re.compile("out|^(n|num)_?act|classes|units|^n$")
_UNSEEDED = dict.fromkeys(("generator", "global_seed_generator", "global_random_seed"))
_in_use: weakref.WeakSet[Any] = weakref.WeakSet()


@configurable
class KerasNetwork(Architecture):
    """`make(input_spec, num_outputs)` builds a new Keras model each time. It may leave out either
    argument, and one with `shape` in its name gets a shape in place of the spec.

    Inputs are float32, with discrete ones one-hot. If the model's output has another width than
    `num_outputs`, a linear layer is added.
    """

    make: Callable[..., Any] = REQUIRED

    def __post_init__(self) -> None:
        if _is_layer(self.make):
            raise UserError(
                "KerasNetwork takes a function that builds a model, not the model: an agent needs "
                "several, each with weights of its own."
            )

    def build(self, input_spec: Nest, num_outputs: int) -> Network:
        """Inputs in several parts are offered in each way, until the model takes one."""
        views: list[View] = [lambda inputs: (inputs, ())]
        if tf.nest.is_nested(input_spec):
            if all(len(leaf.shape) < 2 for leaf in tf.nest.flatten(input_spec)):
                views.append(lambda inputs: (_in_a_row(inputs), ()))
            if isinstance(input_spec, tuple) and len(input_spec) == 2:  # As a critic's are.
                views.append(lambda inputs: inputs)
        failures = []
        for view in views:
            try:
                return _KerasModel(self.make, input_spec, num_outputs, view)
            except _Unfit as failure:
                failures.append(str(failure))
        raise UserError("\n".join(["KerasNetwork's function gave no model that runs.", *failures]))


class _Unfit(UserError):
    pass


class _KerasModel(Network):
    def __init__(
        self, make: Callable[..., Any], input_spec: Nest, num_outputs: int, view: View
    ) -> None:
        self._make, self._input_spec, self._view = make, input_spec, view
        zeros = tf.nest.map_structure(
            lambda leaf: tf.zeros([_TRIAL_ROWS, *leaf.shape], leaf.dtype), input_spec
        )
        self._trial, rest = self._viewed(zeros)
        is_joined = bool(tf.nest.flatten(rest))
        self._asked = _FEATURES if is_joined else num_outputs
        # With one seed, so that whatever it draws besides weights is the same in every process.
        self._model, self._width = self._new_model(seed=0)
        with _seeded(0):
            activation = keras_checks.check(self._model, self._trial)
        weights = self._model.weights
        self._weights = [specs.tf_variable(weight) for weight in weights]
        trained = set(map(id, self._model.trainable_weights))
        for weight, variable in zip(weights, self._weights, strict=True):
            if id(weight) not in trained:
                freeze(variable)
        if self._model.losses:
            penalize(self._weights, lambda: tf.add_n(self._model.losses))
        self.variables = specs.named("keras", self._weights)

        is_output = self._width == num_outputs and bool(trained) and not is_joined
        if is_output and activation and "outputs" in _roles(make).values():
            raise UserError(
                f"The Keras model ends in {activation}, and an agent needs plain numbers of any "
                "size, from which it makes its own chances and values. Leave that activation out."
            )
        self._head = None
        if activation or not is_output:
            spec = (tf.TensorSpec([self._width]), _spec_of(rest))
            self._head = DenseNetwork(spec, (_FEATURES,) * is_joined, num_outputs)
            self.variables |= self._head.variables

    def initialize(self, keys: Keys) -> None:
        """Keras draws weights only as it builds a layer, so they come from a seeded twin."""
        twin, _ = self._new_model(int(keys.fold("keras").integers(2**31 - 1)))
        if [each.shape for each in twin.weights] != [each.shape for each in self._weights]:
            raise UserError("KerasNetwork's function must build the same layers every time.")
        specs.assign(self._weights, [specs.tf_variable(each) for each in twin.weights])
        if self._head:
            self._head.initialize(keys)

    def __call__(self, inputs: Nest) -> tf.Tensor:
        if product_dtype.get() != tf.float32:
            raise UserError("Devices.mixed_precision is for MLP and CNN, not KerasNetwork.")
        seen, rest = self._viewed(inputs)
        (output,) = tf.nest.flatten(self._model(seen, training=False))
        output = tf.reshape(tf.cast(output, tf.float32), [-1, self._width])
        return self._head((output, rest)) if self._head else output

    def move_towards(self, other: Network, rate: float) -> None:
        for name, variable in self.variables.items():
            if not is_frozen(variable):
                goal = other.variables[name]
                variable.assign(goal if rate == 1 else (1 - rate) * variable + rate * goal)

    def _viewed(self, inputs: Nest) -> tuple[Nest, Nest]:
        pairs = zip(tf.nest.flatten(self._input_spec), tf.nest.flatten(inputs), strict=True)
        leaves = [
            tf.cast(value, tf.float32)
            if len(spec.shape) > 1 and not specs.is_categorical(spec)
            else specs.flatten(spec, value)
            for spec, value in pairs
        ]
        return self._view(tf.nest.pack_sequence_as(self._input_spec, leaves))

    def _new_model(self, seed: int) -> tuple[Any, int]:
        """The model with its weights made, and the width of its output."""
        spec, model = _spec_of(self._trial), None
        given = {
            "outputs": self._asked,
            "spec": spec,
            "shape": tf.nest.map_structure(lambda leaf: tuple(leaf.shape), spec),
            "size": specs.flat_size(spec),
        }
        roles = _roles(self._make)
        placed = [given[role] for name, role in roles.items() if isinstance(name, int)]
        named = {name: given[role] for name, role in roles.items() if isinstance(name, str)}
        try:
            with _seeded(seed), warnings.catch_warnings(action="ignore"):
                if not _is_layer(model := self._make(*placed, **named)):
                    raise UserError(
                        f"KerasNetwork's function must return a Keras model, not {model!r:.60}."
                    )
                keras_checks.refuse_stateful(model)
                outputs = tf.nest.flatten(model(self._trial, training=False))
        except UserError:
            raise
        except Exception as error:
            raise _Unfit(f"For inputs of shape {given['shape']}: {_cause(error)}") from None
        if len(outputs) != 1 or outputs[0].shape[:1] != [_TRIAL_ROWS]:
            raise _Unfit(
                f"For inputs of shape {given['shape']}: it must give one tensor, with a row for "
                "each row of its input. The agent adds its own heads."
            )
        for layer in (each for each in keras_checks.layers_of(model) if each.weights):
            if layer in _in_use:
                raise UserError(
                    f"KerasNetwork's function returns {keras_checks.name_of(layer)} again, and "
                    "each of an agent's networks needs weights of its own. Make the model and its "
                    "layers inside the function, and load any pretrained weights there."
                )
            _in_use.add(layer)
        return model, math.prod(outputs[0].shape[1:])


def _roles(make: Callable[..., Any]) -> dict[int | str, str]:
    """What each argument is to be, by its name, or by its place if it has no name."""
    parameters = list(inspect.signature(make).parameters.values())
    if parameters and parameters[0].kind == inspect.Parameter.VAR_POSITIONAL:
        return {} if inspect.isclass(make) else {0: "spec", 1: "outputs"}
    wanted = [
        each
        for each in parameters
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        if each.default is each.empty or each.name in ("input_spec", "input_shape", "num_outputs")
    ][:2]
    names = [each.name for each in wanted]
    outputs = next(filter(_OUTPUTS.search, names), names[1] if names[1:] else None)
    roles: dict[int | str, str] = {}
    for place, each in enumerate(wanted):
        role = "size" if re.search("dim|size|^n(um)?_|features", each.name) else "spec"
        role = "outputs" if each.name == outputs else "shape" if "shape" in each.name else role
        roles[place if each.kind == each.POSITIONAL_ONLY else each.name] = role
    return roles


def _spec_of(batch: Nest) -> Nest:
    return tf.nest.map_structure(lambda leaf: tf.TensorSpec(leaf.shape[1:]), batch)


def _in_a_row(batch: Nest) -> tf.Tensor:
    return tf.concat(tf.nest.flatten(batch), axis=1)


def _cause(error: Exception) -> str:
    """Keras puts the cause among several paragraphs."""
    words = re.sub(r"\x1b\[\d+m", "", message_of(error))
    words = re.split("Arguments received|Call arguments received", words)[0]
    return f"{type(error).__name__}: {' '.join(words.split()):.400}"


def _layer_classes() -> list[Any]:
    """Of each Keras that has been imported."""
    modules = map(sys.modules.get, ("keras.layers", "tf_keras.src.engine.base_layer"))
    return [module.Layer for module in modules if module]


def _is_layer(value: Any) -> bool:
    return isinstance(value, tuple(_layer_classes()))


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """All that Keras draws in the block follows the seed, and nothing after it does."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(global_random.borrowed())
        stack.enter_context(global_random.tensorflow_seeded(seed))
        for state in _keras_states():
            stack.enter_context(mock.patch.dict(vars(state), _UNSEEDED))
        for layer in _layer_classes():
            stack.enter_context(mock.patch.object(layer, "add_weight", _afresh(layer.add_weight)))
        global_random.Streams().seed(seed)
        yield


def _keras_states() -> list[Any]:
    """Where each Keras keeps the generator that `set_random_seed` makes."""
    homes = {
        "keras.src.backend.common.global_state": "GLOBAL_STATE_TRACKER",
        "tf_keras.src.backend": "_SEED_GENERATOR",
    }
    return [getattr(sys.modules[home], name) for home, name in homes.items() if home in sys.modules]


def _afresh(add_weight: Callable[..., Any]) -> Callable[..., Any]:
    """An initialiser with no seed draws one as it is made, which may have been before the run."""

    def add(layer: Any, *arguments: Any, **keywords: Any) -> Any:
        own: Any = keywords.get("initializer")
        is_stock = type(own).__module__.startswith(("keras.", "tf_keras."))
        if is_stock and hasattr(own, "get_config") and own.get_config().get("seed", 0) is None:
            keywords["initializer"] = own.from_config(own.get_config())
        return add_weight(layer, *arguments, **keywords)

    return add

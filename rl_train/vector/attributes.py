"""What an environment holds: its layers, its counters and its data."""

import contextlib
import dis
import functools
import inspect
import sys
import types
import zlib
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np
import tensorflow as tf

from rl_train import redaction
from rl_train.interfaces import Env

Attributes = Iterator[tuple[str, Any]]

_STOCK = ("gym", "gymnasium", "ale_py", "rl_train")
_DEPTH, _MOST_PARTS = 3, 200
_MOST_NUMBERS = 2**26  # Of a larger array, every so many stand for all.
_NUMBER: tuple[Any, ...] = (int, float, np.number, np.bool_)


def is_gym_env(value: Any) -> bool:
    """Of Gymnasium, or of the old gym, which is not imported to find out."""
    return isinstance(value, gymnasium.Env) or any(
        (_package(kind), kind.__name__) == ("gym", "Env") for kind in type(value).__mro__
    )


def layers(env: Any) -> Iterator[Any]:
    """An environment of any library and all that it wraps, from the outside in."""
    yield env
    if isinstance(env, Env) and env.row_simulator:
        yield from env.row_simulator.layers
        return
    inner = env.wrapped_gym_env if isinstance(env, Env) else vars(env).get("env")
    if is_gym_env(inner) and (isinstance(env, Env) or env.unwrapped is not env):
        yield from layers(inner)


def is_stock(value: Any) -> bool:
    """Whether its class is Gymnasium's, gym's or this package's."""
    return _package(type(value)) in _STOCK


def has_users_code(env: Env) -> bool:
    """Whether a step may run any, as a class or as a function that a wrapper was given."""
    inner = [*layers(env)][1:]
    held = (value for layer in inner for value in vars(layer).values())
    return not inner or not all(map(is_stock, [env, *inner])) or any(map(callable, held))


def of(layer: Any) -> Attributes:
    """Its attributes and theirs in turn, by their paths."""
    return _parts(type(layer).__name__, vars(layer), _DEPTH)


def counters(env: Env) -> dict[str, float]:
    """Every single number, since any of them may be a curriculum's level or a place in a file."""
    found = (pair for layer in layers(env) if not is_stock(layer) for pair in of(layer))
    return {path: float(v) for path, v in found if isinstance(v, _NUMBER) and _is_modest(v)}


def data(env: Env) -> dict[str, str]:
    """A digest of each table that it or its class holds or names, and of each value that its
    function or its registration hands to it.
    """
    tables: dict[str, Any] = {}
    classes = (cls for layer in layers(env) if not is_stock(layer) for cls in type(layer).__mro__)
    methods = (
        each for cls in classes if _package(cls) not in _STOCK for each in vars(cls).values()
    )
    words = {word for each in methods if inspect.isfunction(each) for word in _words(each.__code__)}
    given = dict(read_by(env.simulator_factory, words))
    for layer in layers(env):
        if spec := vars(layer).get("spec"):
            given |= _parts("kwargs", getattr(spec, "kwargs", None) or {}, _DEPTH)
        if not is_stock(layer):
            members = vars(type(layer))
            tables |= _parts(type(layer).__name__, members, _DEPTH)
            tables |= (pair for member in members.values() for pair in read_by(member))
            tables |= of(layer)
    given["the time limit"] = env.known_time_limit or 0
    digests = {path: digest(value) for path, value in (tables | given).items()}
    digests |= plain(given)
    return {path: each for path, each in digests.items() if each}


def plain(values: Mapping[str, Any]) -> dict[str, str]:
    """A digest of each single number and word. A path may move, and a secret may be renewed."""
    words = {k: repr(v) for k, v in values.items() if isinstance(v, str) and v.isidentifier()}
    texts = words | {k: str(v) for k, v in values.items() if isinstance(v, _NUMBER)}
    return {
        path: f"{zlib.crc32(text.encode()):08x}"
        for path, text in redaction.masked(texts).items()
        if redaction.hidden(text) == texts[path] and not path.endswith("render_mode")
    }


def read_by(function: Any, words: Collection[str] = ()) -> Attributes:
    """The values that a function takes from around it. `words` are those of the code it calls."""
    if isinstance(function, functools.partial):
        yield from _parts("", dict(enumerate(function.args)) | function.keywords, _DEPTH)
        function = function.func
    if not (
        inspect.isfunction(function) and inspect.isfunction(function := inspect.unwrap(function))
    ):
        return
    code = function.__code__
    names = (each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL")
    values = {name: function.__globals__.get(name) for name in names}
    values |= {name: each.default for name, each in inspect.signature(function).parameters.items()}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        values[name] = None if cell == types.CellType() else cell.cell_contents
    found = list(_parts("", values, _DEPTH))
    # Of a script's settings, those that the function does not name are the run's, as its length is.
    words = {*words, *_words(code)}
    picked = {path.split(".")[0] for path, _ in found if words & {*path.split(".")[1:2]}}
    for path, value in found:
        if path.split(".")[0] not in picked or words & {*path.split(".")[1:2]}:
            yield path, value


def _words(code: types.CodeType) -> list[str]:
    return [
        *code.co_names,
        *code.co_varnames,
        *(each for each in code.co_consts if isinstance(each, str)),
    ]


def digest(value: Any) -> str | None:
    """Of an array, a data frame or a list of numbers. In float32, on which processors agree."""
    pandas = sys.modules.get("pandas")
    try:
        if pandas and isinstance(value, pandas.DataFrame | pandas.Series):
            value = pandas.util.hash_pandas_object(value).to_numpy()
        if not isinstance(value, np.ndarray | tf.Tensor | list | tuple):
            return None
        array = np.asarray(value)
    except Exception:  # A list may hold anything.
        return None
    if not (array.size and array.dtype.kind in "biuf"):
        return None
    array = array.reshape(-1)[:: 1 + array.size // _MOST_NUMBERS]
    with np.errstate(over="ignore"):
        array = np.ascontiguousarray(array, np.float32 if array.dtype.kind == "f" else None)
    return f"{zlib.crc32(array.data):08x}"


def _is_modest(number: Any) -> bool:
    """Not NaN, and not an integer beyond the floats."""
    return number == number and (not isinstance(number, int) or number.bit_length() < 64)


def _package(cls: type) -> str:
    return str(getattr(cls, "__module__", "")).partition(".")[0]  # Box2D's classes have none.


def _parts(path: str, parts: Mapping[Any, Any], depth: int) -> Attributes:
    for name, value in list(parts.items())[:_MOST_PARTS]:
        try:
            if str(name).startswith("__") or is_gym_env(value):
                continue
            is_opaque = callable(value) or inspect.ismodule(value) or is_stock(value)
            is_opaque |= _package(type(value)) in ("pandas", "tensorflow", "logging")
        except Exception:  # A proxy for something that is gone, or is in another process.
            continue
        yield (own := f"{path}.{name}".lstrip(".")), value
        if depth > 1 and not is_opaque:
            with contextlib.suppress(AttributeError, TypeError):
                inner = value if type(value) is dict else object.__getattribute__(value, "__dict__")
                yield from _parts(own, inner, depth - 1)

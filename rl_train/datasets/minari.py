"""Reads a Minari data set from its files, without that package."""

import io
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from rl_train import specs
from rl_train.datasets import action_values
from rl_train.datasets.recording import Recording, require_memory
from rl_train.errors import UserError, import_extra
from rl_train.specs import Nest

_METADATA, _HDF5 = "metadata.json", "main_data.hdf5"
_PER_STEP = ("actions", "rewards", "terminations")


def find(path: Path) -> Path | None:
    """The folder with the metadata, if `path` is a data set, its `data` or a file in that."""
    for folder in (path / "data", path.parent if path.name in (_METADATA, _HDF5) else path):
        try:
            if (folder / _METADATA).is_file() and (
                (folder / _HDF5).exists() or b'"data_format"' in (folder / _METADATA).read_bytes()
            ):
                return folder
        except OSError as error:
            raise UserError(f"{error.filename} cannot be read: {error.strerror}.") from None
    return None


def read(folder: Path, discrete: bool | None) -> Recording:
    try:
        return _read(folder, discrete)
    except UserError:
        raise
    except (OSError, LookupError, TypeError, ValueError, RuntimeError) as error:
        cause = f"{type(error).__name__}: {error}".partition("\n")[0]
        raise UserError(f"{folder} is not a whole Minari data set ({cause}).") from None


def _read(folder: Path, discrete: bool | None) -> Recording:
    metadata = json.loads((folder / _METADATA).read_bytes())
    observation_spec, stated = (
        _spec(json.loads(metadata[key]), folder) for key in ("observation_space", "action_space")
    )
    if tf.nest.is_nested(stated):
        raise UserError(f"{folder}: no agent fits actions that are a Dict or a Tuple.")
    count, leaves = metadata["total_episodes"], tf.nest.flatten(observation_spec)
    if not metadata["total_steps"]:
        raise UserError(f"{folder} holds no steps.")
    row_bytes = sum(math.prod(leaf.shape) * leaf.dtype.size for leaf in (*leaves, stated))
    require_memory(metadata["total_steps"] + count, row_bytes)

    layout = {
        "observations": observation_spec,
        "actions": stated,
        "rewards": tf.TensorSpec((), tf.float64),
        "terminations": tf.TensorSpec((), tf.bool),
    }
    kind = metadata.get("data_format", "hdf5")
    episodes = (
        _hdf5(folder, layout, count) if kind == "hdf5" else _arrow(folder, layout, count, kind)
    )
    found = [e for n, e in enumerate(episodes) if _check(e, f"{folder}, episode {n}")]
    lengths = np.array([len(episode["rewards"]) + 1 for episode in found])
    whole = tf.nest.map_structure(lambda *parts: np.concatenate(parts), *found)
    is_step = np.ones(lengths.sum(), bool)
    is_step[lengths.cumsum() - 1] = False
    reward, terminated = np.zeros(len(is_step)), np.zeros(len(is_step), bool)
    reward[is_step], terminated[is_step] = whole["rewards"], whole["terminations"]
    discrete = not stated.dtype.is_floating if discrete is None else discrete
    action = whole["actions"] if discrete or stated.shape.rank else whole["actions"][:, None]
    action_spec, action = action_values.fit(action, is_step, discrete, folder)
    return Recording(
        observation_spec=observation_spec,
        action_spec=action_spec,
        observation=whole["observations"],
        action=action,
        reward=reward,
        episode=np.arange(len(lengths)).repeat(lengths),
        has_next=is_step.copy(),
        terminated=terminated,
        is_step=is_step,
        name=str(metadata.get("dataset_id") or folder.parent.name),
    )


def _spec(space: dict[str, Any], folder: Path) -> Nest:
    """The same as an environment with this space has."""
    match space["type"]:
        case "Box" if not space["shape"]:
            return tf.TensorSpec((), space["dtype"])
        case "Box":
            low, high = (np.array(space[end], space["dtype"]) for end in ("low", "high"))
            return specs.BoundedTensorSpec(space["shape"], space["dtype"], low, high)
        case "Discrete":
            first = space["start"]
            return specs.BoundedTensorSpec((), tf.int64, first, first + space["n"] - 1)
        case "MultiBinary":
            return specs.BoundedTensorSpec(np.atleast_1d(space["n"]), tf.int8, 0, 1)
        case "MultiDiscrete":
            first = np.array(space["start"])
            return specs.categories_spec(first.shape, first, first + space["nvec"] - 1)
        case "Tuple":
            return tuple(_spec(part, folder) for part in space["subspaces"])
        case "Dict":  # No network can take text, such as MiniGrid's mission.
            parts = {key: p for key, p in space["subspaces"].items() if p["type"] != "Text"}
            if parts:
                return {key: _spec(part, folder) for key, part in parts.items()}
    raise UserError(f"{folder}: no network can take its {space['type']} space.")


def _hdf5(folder: Path, layout: Nest, count: int) -> Iterator[Nest]:
    import h5py

    def load(spec: Nest, node: Any) -> Nest:
        if isinstance(spec, dict):
            return {key: load(part, node[key]) for key, part in spec.items()}
        if isinstance(spec, tuple):
            return tuple(load(part, node[f"_index_{i}"]) for i, part in enumerate(spec))
        return _array(spec, node[()])

    with h5py.File(folder / _HDF5, "r") as file:
        for number in range(count):
            yield load(layout, file[f"episode_{number}"])


def _arrow(folder: Path, layout: Nest, count: int, kind: str) -> Iterator[Nest]:
    arrow = import_extra("pyarrow.dataset", "arrow", f"A Minari data set in {kind} files")

    def load(spec: Nest, values: Any) -> Nest:
        if isinstance(spec, dict):
            return {key: load(part, values.field(key)) for key, part in spec.items()}
        if isinstance(spec, tuple):
            return tuple(load(part, values.field(str(i))) for i, part in enumerate(spec))
        flat = values.flatten() if hasattr(values.type, "value_type") else values
        return _array(spec, flat.to_numpy(zero_copy_only=False).reshape(len(values), -1))

    for number in range(count):
        part = arrow.dataset(
            folder / str(number), format=kind, ignore_prefixes=["_", ".", _METADATA]
        )
        table = part.to_table(columns=list(layout), use_threads=False)
        episode = {key: load(spec, table[key].combine_chunks()) for key, spec in layout.items()}
        yield episode | {key: episode[key][:-1] for key in _PER_STEP}  # The last row is padding.


def _array(spec: tf.TensorSpec, values: np.ndarray) -> np.ndarray:
    shape = (len(values), *spec.shape)
    if spec.dtype == tf.uint8 and spec.shape.rank > 1 and values.size != math.prod(shape):
        from PIL import Image

        frames = (frame[0] if frame.dtype == object else frame.tobytes() for frame in values)
        values = np.array([Image.open(io.BytesIO(frame), formats=["JPEG"]) for frame in frames])
    return values.astype(spec.dtype.as_numpy_dtype, copy=False).reshape(shape)


def _check(episode: Nest, place: str) -> bool:
    """Whether it has any steps."""
    steps = len(episode["rewards"])
    for key, part in episode.items():
        for leaf in tf.nest.flatten(part):
            if len(leaf) != steps + (key not in _PER_STEP):
                raise UserError(f"{place} has {steps:,} rewards and {len(leaf):,} {key}.")
            if leaf.dtype.kind == "f" and not (is_finite := np.isfinite(leaf)).all():
                step = np.argwhere(~is_finite)[0, 0]
                raise UserError(f"{place}, step {step}: one of the {key} is not finite.")
    return steps > 0

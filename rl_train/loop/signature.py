"""What a policy takes and gives, stored with the run so that it loads without its environment."""

import functools
import json
from collections import namedtuple
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import tensorflow as tf

from rl_train import specs
from rl_train.actions import Actions
from rl_train.components.arm_features import has_arm_features
from rl_train.interfaces import Env
from rl_train.specs import Nest
from rl_train.storage import migrations
from rl_train.storage.run_folder import RunFolder
from rl_train.tables.encoder import Encoder


@dataclass(frozen=True)
class Signature:
    observation_spec: Nest
    action_spec: Nest
    first_action: int = 0
    encoder: Encoder | None = None
    """For a table: from raw columns to the observation."""
    takes_matrix: bool = False
    """Whether those columns come as one array of numbers, as an image's pixels do."""
    arms: list[str] | None = None
    describes_arms: bool = False
    """Whether the agent takes `arm_features` for what it is, and not for context."""
    action_parts: Nest = None
    """The environment's spec, if that is a tuple or a dict. `action_spec` is then its row."""

    @classmethod
    def of(cls, env: Env) -> "Signature":
        actions = Actions.of(env.action_spec)
        is_shifted = actions.spec is not actions.env_spec
        first = actions.env_spec.minimum if is_shifted else np.array(env.first_action_number)
        return cls(
            env.observation_spec,
            actions.spec,
            (actions.first if actions.packing else first).tolist(),
            env.table_encoder,
            env.table_is_matrix,
            env.table_arm_names,
            has_arm_features(env.observation_spec) and not env.arm_features_are_context,
            actions.packing and actions.packing.parts,
        )

    @functools.cached_property
    def actions(self) -> Actions:
        if self.action_parts:
            return Actions.of(self.action_parts)
        return Actions.of(self.action_spec).starting_at(self.first_action)

    def as_written(self) -> "Signature":
        """With bounds that are all meant, however large."""
        both = tf.nest.map_structure(specs.as_written, (self.observation_spec, self.action_spec))
        return replace(self, observation_spec=both[0], action_spec=both[1])

    def encodes_like(self, other: "Signature") -> bool:
        """Whether features and arms mean the same in both. Only tables can differ."""
        if self.encoder is None or other.encoder is None:
            return True
        return (self.encoder.columns, self.arms) == (other.encoder.columns, other.arms)

    def has_spaces_of(self, other: "Signature") -> bool:
        return self._spaces() == other._spaces()

    def _spaces(self) -> list[Any]:
        leaves = specs.named("", [self.observation_spec, self.action_spec])
        stored = {path: _spec_to_json(leaf) for path, leaf in leaves.items()}
        parts = ("shape", "dtype", "minimum", "maximum")
        shapes = {path: [*map(each.get, parts)] for path, each in stored.items()}
        return [self.first_action, shapes, self.action_parts and _spec_to_json(self.action_parts)]

    def impose_on(self, env: Any) -> None:
        """Makes another table's rows mean to the agent what those of its own table do."""
        if has_arm_features(self.observation_spec) and not self.describes_arms:
            env.arm_features_are_context = True
        if not self.encodes_like(Signature.of(env)):
            env.encode_with(self.encoder, self.arms)

    def to_json(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)} | {
            "observation_spec": _spec_to_json(self.observation_spec),
            "action_spec": _spec_to_json(self.action_spec),
            "action_parts": self.action_parts and _spec_to_json(self.action_parts),
            "encoder": self.encoder and json.loads(self.encoder.to_json()),
        }

    @classmethod
    def stored_in(cls, folder: RunFolder) -> "Signature":
        stored = migrations.signature(header := folder.header() or {})
        read = {
            "observation_spec": _spec_from_json(stored["observation_spec"]),
            "action_spec": _spec_from_json(stored["action_spec"]),
            "action_parts": (parts := stored.get("action_parts")) and _spec_from_json(parts),
            "encoder": stored["encoder"] and Encoder.from_json(json.dumps(stored["encoder"])),
        }
        found = cls(**stored | read)
        return found.as_written() if header["beginning"].get("bounds_as_written") else found


def _spec_to_json(spec: Nest) -> dict[str, Any]:
    if isinstance(spec, dict):
        return {"dict": [[key, _spec_to_json(part)] for key, part in spec.items()]}
    if isinstance(spec, tuple | list):
        named = {"fields": spec._fields} if hasattr(spec, "_fields") else {}
        return {"tuple": list(map(_spec_to_json, spec)), **named}
    stored = {"shape": list(spec.shape), "dtype": spec.dtype.name}
    if isinstance(spec, specs.BoundedTensorSpec):
        for name, bound in (("minimum", spec.minimum), ("maximum", spec.maximum)):
            same = bound.size and (bound == bound.flat[0]).all()
            # As text, because JSON has no infinity.
            stored[name] = (np.array(bound.flat[0]) if same else bound).astype(str).tolist()
    is_named = (specs.is_categorical(spec) and spec.shape.rank) or specs.choices_in(spec).size
    return stored | ({"name": spec.name} if is_named else {})


def _spec_from_json(stored: dict[str, Any]) -> Nest:
    if "dict" in stored:
        return {
            tuple(key) if isinstance(key, list) else key: _spec_from_json(part)
            for key, part in stored["dict"]
        }
    if "tuple" in stored:
        parts = tuple(map(_spec_from_json, stored["tuple"]))
        return namedtuple("Parts", stored["fields"])(*parts) if "fields" in stored else parts
    if "minimum" not in stored:
        return tf.TensorSpec(stored["shape"], stored["dtype"])
    texts = (np.array(stored[name]) for name in ("minimum", "maximum"))
    bounds = (
        t == "True" if stored["dtype"] == "bool" else t.astype(stored["dtype"]) for t in texts
    )
    return specs.BoundedTensorSpec(stored["shape"], stored["dtype"], *bounds, stored.get("name"))

"""Any policy, fitted to one environment's or one log's own observations and actions."""

import contextlib
import copy
import functools
import inspect
import math
import os
import pkgutil
import random
import re
import reprlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import tensorflow as tf

from rl_train.actions import Packing, leaves_of
from rl_train.components import masks
from rl_train.configuration import gin_files
from rl_train.datasets.recording import Recording
from rl_train.errors import UserError, did_you_mean, message_of
from rl_train.interfaces import Env
from rl_train.loop.signature import Signature
from rl_train.playing.observations import NamedRow, Observations, as_columns, columns_of
from rl_train.runtime import global_random
from rl_train.specs import Nest
from rl_train.tables.encoder import CategoryColumn
from rl_train.vector import attributes

AnyPolicy = Callable[..., Any] | str | os.PathLike[str]
"""A loaded policy, a function of one observation, a run's folder, or `module:function`."""


def name_of(policy: AnyPolicy) -> str:
    if isinstance(policy, str | os.PathLike):
        return str(policy)
    name = getattr(getattr(policy, "func", policy), "__name__", type(policy).__name__)
    return name.strip("<>")


def is_import(text: str) -> bool:
    return bool(re.fullmatch(r"[\w.]+:[\w.]+", text)) and not Path(text).exists()


def imported(name: str) -> Any:
    """What `module:function` names. The module may lie in the working folder."""
    try:
        with gin_files.on_path([str(Path.cwd())]), global_random.fixed():
            return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, SyntaxError, ValueError) as error:
        raise UserError(f"{name} cannot be imported: {error}.") from None


def found(policy: AnyPolicy) -> Callable[..., Any]:
    own: Any = policy
    if isinstance(own, str) and is_import(own):
        own = imported(own)
    elif isinstance(own, str | os.PathLike):
        # By its public name, as a user's function would: loading a run lies above training one.
        own = imported("rl_train:load_policy")(own)
    if not callable(own) or isinstance(own, type):
        raise UserError(
            "A policy must be a loaded one, a run's folder, or a function of one observation, not "
            f"{own!r:.80}.{' Give an instance of it.' * isinstance(own, type)}"
        )
    return own


class Controller(ABC):
    """Takes a batch of `env`'s observations, and gives valid actions in its own numbering. One that
    is a tuple or a dict comes as a row.
    """

    plays_side_by_side: bool
    learnt_steps = 0

    def __init__(self, name: str, policy: Any, env: Env) -> None:
        self.name, self.policy, self._env = name, policy, env
        self.observations = Observations(env)
        self._actions = Signature.of(env).actions
        self._is_log = isinstance(env, Recording)
        self._arms = env.table_arm_names if self._is_log else None
        spec = self._actions.env_spec
        self._shape, self._dtype = tuple(spec.shape), spec.dtype.as_numpy_dtype
        self._is_whole = not spec.dtype.is_floating
        self._packing = self._actions.packing
        self._is_choice = self._packing.is_choice if self._packing else self._is_whole
        # What a log has tried is no limit to a policy, only to what can be said of it.
        self._low = -math.inf if self._is_log else getattr(spec, "minimum", -math.inf)
        self._high = math.inf if self._is_log else getattr(spec, "maximum", math.inf)
        self.has_been_clipped = False

    @staticmethod
    def of(name: str, policy: AnyPolicy, env: Env) -> "Controller":
        is_loaded = isinstance(getattr(own := found(policy), "_signature", None), Signature)
        return (_Loaded if is_loaded else _Function)(name, own, env)

    @abstractmethod
    def start(self, seed: int) -> None:
        """As the episodes of a batch begin. Play them inside `global_random.borrowed()`."""

    @abstractmethod
    def __call__(self, batch: Nest) -> np.ndarray: ...

    @abstractmethod
    def on_rows(self, batch: Nest, counts: np.ndarray) -> np.ndarray:
        """For the rows of a batch or a game where `counts` is True, each with its own memory."""

    def check_rows(self) -> None:  # noqa: B027
        """As their episodes end."""

    def _valid(self, actions: Any, rows: int) -> np.ndarray:
        if self._arms:
            return np.array([self._place(each) for each in actions], self._dtype)
        with contextlib.suppress(TypeError, ValueError):
            values = np.asarray(actions, float).reshape(rows, *self._shape)
            held = np.minimum(np.maximum(values, self._low), self._high)
            if np.isfinite(values).all():
                if (fits := np.where(self._is_choice, held.round() == values, True)).all():
                    self.has_been_clipped |= (held != values).any()
                    return held.astype(self._dtype)
                actions = [actions[fits.reshape(rows, -1).all(axis=1).argmin()]]
        if self._packing:
            raise self._invalid(actions[0], _in_words(self._packing.parts))
        wanted = _in_words(self._actions.env_spec, has_bounds=not self._is_log)
        if self._is_whole and self._is_log:
            wanted += ", unless the data set is read with discrete=False"
        raise self._invalid(actions[0], wanted)

    def _as_rows(self, packing: Packing, action: Nest, rows: int) -> np.ndarray:
        try:
            return packing.rows(action, rows)
        except (TypeError, ValueError):
            raise self._invalid(action, _in_words(packing.parts)) from None

    def columns(self, actions: np.ndarray) -> dict[str, np.ndarray]:
        """Of what it has played, for a table."""
        if not self._packing:
            return as_columns("action", actions)
        return columns_of(
            leaves_of(self._packing.parts, self._packing.unpack(actions - self._packing.first))
        )

    def _place(self, action: Any) -> int:
        """Among the log's names, or -1."""
        assert self._arms is not None
        if (name := self._names.spelling(action)) in self._arms:
            return self._arms.index(name)
        if not isinstance(action, str):
            raise self._invalid(action, f"a name, such as {self._arms[0]!r}")
        return -1

    @functools.cached_property
    def _names(self) -> CategoryColumn:
        return CategoryColumn("action", tuple(self._arms or ()))

    def _invalid(self, action: Any, wanted: str) -> UserError:
        shown = reprlib.repr(action.tolist() if hasattr(action, "tolist") else action)
        return UserError(f"The policy {self.name!r} played {shown}. An action here is {wanted}.")

    @contextlib.contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            raise UserError(f"The policy {self.name!r} cannot act: {message_of(error)}") from None
        except Exception as error:
            error.add_note(f"This was raised by the policy {self.name!r}.")
            raise


class _Function(Controller):
    """It may keep state, so it meets one episode after another, in time order."""

    plays_side_by_side = False

    def __init__(self, name: str, policy: Any, env: Env) -> None:
        super().__init__(name, policy, env)
        self._copies = [policy]
        self._state_before: dict[str, str | None] | None = None
        if (rows := env.row_simulator) and rows.size > 1:
            if self._has_reset and not inspect.isfunction(policy):
                self._copies += [self._copy() for _ in range(rows.size - 1)]
            else:
                self._state_before = self._state()

    @property
    def _has_reset(self) -> bool:
        return callable(getattr(self.policy, "reset", None))

    @functools.cached_property
    def _streams(self) -> global_random.Streams:
        """Noise that it draws must repeat, and must not shift what the environment draws."""
        return global_random.Streams()

    def start(self, seed: int) -> None:
        self._streams.seed(seed)
        for each in self._copies if self._has_reset else ():
            with self._blamed():
                each.reset()

    def on_rows(self, batch: Nest, counts: np.ndarray) -> np.ndarray:
        return np.concatenate([self(batch, row) for row in counts.nonzero()[0].tolist()])

    def check_rows(self) -> None:
        before = self._state_before
        if before is not None and (changed := before.items() ^ self._state().items()):
            raise UserError(
                f"The policy {self.name!r} changes {min(path for path, _ in changed)} as it plays, "
                "and all rows would share that. Make it an object with a reset() method, and each "
                "row gets a copy."
            )

    def _copy(self) -> Any:
        """It shares the generators, or every row would draw the same noise."""
        kinds = (np.random.Generator, np.random.RandomState, random.Random, gymnasium.Space)
        shared = {id(v): v for _, v in attributes.of(self.policy) if isinstance(v, kinds)}
        try:
            return copy.deepcopy(self.policy, shared)
        except Exception as error:
            raise UserError(
                f"The policy {self.name!r} has a reset(), so each row needs a copy of its own, "
                f"and copy.deepcopy failed: {error}."
            ) from None

    def _state(self) -> dict[str, str | None]:
        owner = getattr(self.policy, "__self__", self.policy)
        held = dict(attributes.read_by(self.policy))
        held |= attributes.of(owner) if hasattr(owner, "__dict__") else ()
        return {path: attributes.digest(v) for path, v in held.items()} | attributes.plain(held)

    def __call__(self, batch: Nest, row: int = 0) -> np.ndarray:
        self._streams.put_in_place()
        if names := self.observations.table_columns:
            seen: Any = NamedRow.of(names, [batch[name][0] for name in names])
        elif isinstance(own := self.observations.own(batch), np.ndarray):
            seen = own[row : row + 1].copy()[0]
        else:
            seen = tf.nest.map_structure(lambda rows: rows[row : row + 1].copy()[0], own)
        with self._blamed():
            action = self._copies[row % len(self._copies)](seen)
        return self._valid(
            self._as_rows(self._packing, action, 1) if self._packing else [action], 1
        )


class _Loaded(Controller):
    plays_side_by_side = True

    def __init__(self, name: str, policy: Any, env: Env) -> None:
        super().__init__(name, policy, env)
        self._signature: Signature = policy._signature
        self.learnt_steps = policy.step
        self._is_encoded = bool(self._signature.encoder and env.table_encoder and not self._is_log)
        if policy.arms and not (self._arms or self._is_encoded):
            raise UserError(
                f"The actions of the policy {name!r} are names, such as {policy.arms[0]!r}, and "
                "those here are numbers. Give a function that calls it, and turns "
                "policy.arms[action] into one of them."
            )
        if self._is_encoded and not self._signature.encodes_like(Signature.of(env)):
            raise UserError(
                f"The policy {name!r} was trained on another table. To score it on this one, give "
                "that as train_eval.eval_env."
            )

    def start(self, seed: int) -> None:
        self._state = None

    def on_rows(self, batch: Nest, counts: np.ndarray) -> np.ndarray:
        actions = self(batch)
        if self.policy.has_memory and not counts.all():  # An agent that joins later starts afresh.
            self._state = tf.nest.map_structure(
                lambda rows: (np.asarray(rows).T * counts).T, self._state
            )
        return actions[counts]

    def __call__(self, batch: Nest) -> np.ndarray:
        policy, rows = self.policy, len(tf.nest.flatten(batch)[0])
        if self._is_encoded:  # A bandit on a table, whose episodes have one step.
            return self._valid(policy._compiled(batch, policy.initial_state(rows))[0].numpy(), rows)
        with self._blamed():
            actions = policy(self._as_trained(batch), self._state)
        if policy.has_memory:
            actions, self._state = actions
        if packing := self._signature.actions.packing:
            actions = self._as_rows(self._packing or packing, actions, rows)
        elif policy.arms:
            actions = [policy.arms[place] for place in actions]
        elif self._signature.encoder and self._is_whole:
            actions = np.round(actions)
        return self._valid(actions, rows)

    def _as_trained(self, batch: Nest) -> Any:
        encoder, spec = self._signature.encoder, self._signature.observation_spec
        given = self.observations.table_columns
        if not (encoder or given):
            return batch if masks.has_mask(spec) else self.observations.own(batch)
        columns = self.observations.columns(batch)
        if encoder:
            names = [column.name for column in encoder.columns]
            for name in (each for each in names if given and each not in given):
                raise UserError(f"It needs the column {name!r}.{did_you_mean(name, given)}")
            if not given:
                _require_width(len(names), len(columns))
                columns = dict(zip(names, columns.values(), strict=True))
            is_matrix = self._signature.takes_matrix
            return np.column_stack([columns[name] for name in names]) if is_matrix else columns
        leaves = tf.nest.flatten(spec)
        ends = np.cumsum([math.prod(leaf.shape) for leaf in leaves])
        _require_width(ends[-1], len(columns))
        if any(values.dtype.kind not in "biuf" for values in columns.values()):
            raise UserError("It takes numbers, and the log's observation has text.")
        parts = np.split(np.column_stack([*columns.values()]), ends[:-1], axis=1)
        shaped = [part.reshape(-1, *leaf.shape) for part, leaf in zip(parts, leaves, strict=True)]
        return tf.nest.pack_sequence_as(spec, shaped)


def _in_words(spec: Nest, has_bounds: bool = True) -> str:
    if tf.nest.is_nested(spec):
        return str(tf.nest.map_structure(_in_words, spec))
    kind, shape = "finite number" if spec.dtype.is_floating else "whole number", tuple(spec.shape)
    words = f"{kind}s of shape {shape}" if math.prod(shape) > 1 else f"a {kind}"
    if spec.dtype.is_floating or not has_bounds:
        return words
    low, high = getattr(spec, "minimum", -math.inf), getattr(spec, "maximum", math.inf)
    return f"{words} from {low} to {high}"


def _require_width(wanted: int, given: int) -> None:
    if wanted != given:
        raise UserError(f"It takes {wanted:,} numbers, and an observation here has {given:,}.")

"""Exports a policy, checks it against the live one, measures it, and only then puts it in place."""

import contextlib
import os
import re
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import tensorflow as tf
from tensorflow.lite.python.convert_phase import ConverterError

from rl_train import specs
from rl_train.actions import DiscreteActions, MixedActions, RealActions
from rl_train.components.actor import Actor
from rl_train.errors import TrainingError, UserError, import_extra
from rl_train.export.inputs import (
    Inputs,
    Named,
    ObservationInputs,
    StateInputs,
    inputs_for,
    named_action,
)
from rl_train.interfaces import Agent
from rl_train.loop.signature import Signature
from rl_train.specs import Nest
from rl_train.storage import files

FORMAT_VERSION = 2
"""Of the vocabulary. Version 1 is the same without `unit`."""
OBSERVATIONS = 1_000
PERCENTILES = (50, 90, 95, 99)
TOLERANCE = 1e-4
"""Of an action's range, or of a row's largest score: what float32 rounding may explain."""
_TOO_FINE = " Its observations may need float64, which tflite lacks."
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
    def _act(self, observation: Nest, state: Nest) -> tuple[Nest, Nest]: ...
    def _encode(self, observation: Any) -> tuple[Nest, bool]: ...
    def _in_float32(self) -> "Exportable": ...


def vocabulary_path(output: Path) -> Path:
    return output.with_name(f"{output.name}.vocabulary.json")


def _vocabulary(inputs: Inputs) -> dict[str, Any]:
    return {"format_version": FORMAT_VERSION, **inputs.vocabulary()}


def export(policy: Exportable, kind: str, output: Path) -> list[tuple[str, str]]:
    """Returns what there is to say about the export, as (name, text)."""
    inputs = inputs_for(policy._signature, lite=kind == "tflite")
    if policy._signature.encoder and kind != "numpy" and vocabulary_path(output).exists():
        raise UserError(f"{vocabulary_path(output)} exists. Choose another --output.")
    raw, named = inputs.sample(OBSERVATIONS, np.random.default_rng(0))
    met = 0
    if policy._met is not None and isinstance(inputs, ObservationInputs):
        raw, named = inputs.starting_with(policy._met, raw)
        met = len(tf.nest.flatten(policy._met)[0])
    memory = StateInputs(policy._actor.state_spec, inputs)
    named |= (state := memory.sample(OBSERVATIONS, np.random.default_rng(1)))
    # TensorFlow reads paths as glob patterns, so it works in a folder with a plain name.
    with tempfile.TemporaryDirectory() as scratch:
        draft = Path(scratch, "policy")
        with _silenced():
            if kind == "numpy":
                served, named = _write_numpy(policy, draft), {"features": policy._encode(raw)[0]}
            else:
                write = {"saved_model": _write_saved, "tflite": _write_tflite, "onnx": _write_onnx}
                served = write[kind](policy, inputs, memory, draft)
            outputs = served(named)
        states = (memory.packed(state), memory.packed(outputs)) if policy.has_memory else None
        action = outputs.get("action")
        if packing := policy._signature.actions.packing:
            action = packing.filled(
                map(outputs.get, named_action(policy._signature, packing.parts))
            )
        agreement = compare(policy, raw, action, states, met)
        size = sum(path.stat().st_size for path in [draft, *draft.rglob("*")] if path.is_file())
        facts = [("check", agreement), ("size", f"{size / 1e3:,.1f} kB"), *_timings(served, named)]
        try:
            files.move_to_new(draft, output)
        except FileExistsError:
            raise UserError(
                f"{output} was written while this export ran, and an export never writes over "
                "anything. Choose another --output."
            ) from None
    if kind == "numpy":
        return facts
    if policy._signature.encoder:
        files.write_json(vocabulary_path(output), _vocabulary(inputs))
        facts.append(("vocabulary", str(vocabulary_path(output))))
    if packing:
        parts = named_action(policy._signature, action).items()
        given = {name: tf.TensorSpec(rows.shape[1:], rows.dtype) for name, rows in parts}
        facts.insert(0, ("outputs", _listed(given)))
    return [("inputs", _listed(inputs.specs | memory.specs)), *facts]


def _listed(named: Named) -> str:
    names = [
        f"{name} {spec.dtype.name}{['B', *spec.shape]}".replace("'", "")
        for name, spec in named.items()
    ]
    return ", ".join(names[:6] + ["..."] * (len(names) > 6))


def compare(
    policy: Exportable,
    raw: Any,
    actions: Nest,
    states: tuple[Any, Any] | None = None,
    met: int = 0,
) -> str:
    """Raises unless the export acts as the live policy does, near-ties aside.

    `states` are the memory that it was given, and the one that it gave. The first `met`
    observations are from training.
    """
    signature = policy._signature
    if states:
        live, state = policy(raw, states[0])
        for own, theirs in zip(tf.nest.flatten(state), tf.nest.flatten(states[1]), strict=True):
            if not np.allclose(own, theirs, TOLERANCE, TOLERANCE):
                raise TrainingError("The export's memory differs from the live policy's.")
    else:
        live = policy(raw)
    kind, leaves = signature.actions, tf.nest.flatten(live)
    if kind.packing:
        actions, live = (kind.packing.rows(each, len(leaves[0])) for each in (actions, live))
    if kind.is_exact:
        wrong = differing = (actions != live).reshape(len(live), -1).any(axis=1)
        if not states and (scores := policy._agent.scores(policy._encode(raw)[0])) is not None:
            scores = np.ma.masked_invalid(scores.numpy())  # Actions that are not allowed.
            taken = scores[np.arange(len(live)), actions - signature.first_action]
            is_near = scores.max(axis=1) - taken <= TOLERANCE * np.abs(scores).max(axis=1)
            wrong = differing & ~is_near.filled(False)
        detail = f"{len(np.unique(live, axis=0))} different actions, {differing.sum()} near-ties"
    else:
        if isinstance(kind, MixedActions):  # Another choice is off by a whole range.
            span = np.concatenate([np.ones(len(kind.choices.counts)), kind.amounts.span])[
                kind.order
            ]
        else:
            span = RealActions.of(signature.action_spec, "Export").span
        span = np.where(span > 0, span, np.maximum(np.abs(live[0]), 1))  # Bounds may be equal.
        errors = (np.abs(actions - live) / span).reshape(len(live), -1).max(axis=1)
        # Actions in float16 are rounded more coarsely than the tolerance.
        tolerance = TOLERANCE
        if any(leaf.dtype == np.float16 for leaf in leaves):
            rounding = 4 * np.spacing(np.abs(live).max(axis=0).astype(np.float16)) / span
            tolerance = max(TOLERANCE, rounding.max())
        wrong, detail = ~(errors <= tolerance), f"within {errors.max():.0e} of the range"
    if wrong.any():
        is_fine = met and any(leaf.dtype == np.float64 for leaf in tf.nest.flatten(raw))
        raise TrainingError(
            f"The export differs from the live policy on {wrong.sum():,} of {len(live):,} "
            f"observations, so it was not written.{_TOO_FINE if is_fine else ''}"
        )
    which = f"observations, {met} of them from training" if met else "random observations"
    return f"acts as the live policy on {len(live):,} {which} ({detail})"


def _write_numpy(policy: Exportable, path: Path) -> Served:
    from rl_train.agents.linear import LinearAgent
    from rl_train.bandit_model.model import Model, save_model
    from rl_train.bandit_model.ridge import SeparateRewards, Settings, Sums
    from rl_train.tables.encoder import Encoder, NumberColumn

    agent, signature = policy._agent, policy._signature
    spec = signature.observation_spec
    if not isinstance(agent, LinearAgent):
        raise UserError("The numpy format is for LinUCB and LinTS. Use another format.")
    if isinstance(spec, dict | tuple) or spec.shape.rank != 1:
        raise UserError(
            "The numpy format needs observations that are a table's rows or plain vectors. "
            "Use another format."
        )
    unchanged = Encoder(
        [NumberColumn(f"x{index}", 0.0, 1.0, False) for index in range(spec.shape[0])]
    )
    numbers = signature.actions.for_env(np.arange(DiscreteActions.of(signature.action_spec).count))
    settings = {each.name: getattr(agent, each.name) for each in fields(Settings)}
    held = agent.policy_variables()
    names = [each.name for each in fields(Sums) if f"ridge/{each.name}" in held]
    save_model(
        path,
        type(agent).__name__,
        settings,
        signature.arms or list(map(str, numbers)),
        signature.encoder or unchanged,
        **{name: held[f"ridge/{name}"].numpy() for name in names},
    )
    model = Model.read(path)
    assert isinstance(model.sums, Sums)
    served = SeparateRewards(model.agent, model.settings, model.sums)

    def act(named: Named) -> Named:
        means, _ = served.scores(model.settings.inputs(named["features"]))
        return {"action": means.argmax(axis=1) + signature.first_action}

    return act


def _timings(served: Served, named: Named) -> list[tuple[str, str]]:
    def seconds(batch: Named) -> float:
        started = time.perf_counter()
        served(batch)
        return time.perf_counter() - started

    rate = OBSERVATIONS / np.median([seconds(named) for _ in range(5)])
    singles = [
        {name: values[row : row + 1] for name, values in named.items()}
        for row in range(OBSERVATIONS)
    ]
    served(singles[0])
    latencies = np.percentile(list(map(seconds, singles)), PERCENTILES) * 1e6
    percentiles = ", ".join(
        f"p{p} {value:,.0f}" for p, value in zip(PERCENTILES, latencies, strict=True)
    )
    return [
        ("throughput", f"{rate:,.0f} actions/s in batches of {OBSERVATIONS:,}"),
        ("latency", f"{percentiles} µs for one observation"),
    ]


@contextlib.contextmanager
def _silenced() -> Iterator[None]:
    """The converter and the interpreter log from C++, whatever the log level."""
    sys.stderr.flush()
    with open(os.devnull, "w") as nowhere, contextlib.redirect_stderr(nowhere):  # noqa: PTH123
        original = os.dup(2)
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(original, 2)
            os.close(original)


def _outputs(policy: Exportable, inputs: Inputs, memory: StateInputs, named: Named) -> Named:
    action, state = policy._act(inputs.encode(named), memory.packed(named))
    arm = {"arm": tf.gather(policy.arms, action)} if policy.arms else {}
    return named_action(policy._signature, action) | arm | memory.named(state)


def _write_onnx(policy: Exportable, inputs: Inputs, memory: StateInputs, path: Path) -> Served:
    onnx_model = import_extra("rl_train.export.onnx_model", "onnx", "The onnx format")
    act = partial(_outputs, policy, inputs, memory)
    return onnx_model.write(act, inputs, memory, _vocabulary(inputs), path)


def _write_saved(policy: Exportable, inputs: Inputs, memory: StateInputs, path: Path) -> Served:
    _save(policy, inputs.specs | memory.specs, partial(_outputs, policy, inputs, memory), path)
    loaded = tf.saved_model.load(str(path))

    def serve(named: Named) -> Named:
        tensors = {name: tf.constant(values) for name, values in named.items()}
        return {
            name: each.numpy()
            for name, each in loaded.signatures["serving_default"](**tensors).items()
        }

    return serve


def _write_tflite(policy: Exportable, inputs: Inputs, memory: StateInputs, path: Path) -> Served:
    policy, scratch = policy._in_float32(), path.with_name("graph")

    def outputs(named: Named) -> Named:
        observation = inputs.encode(named)
        scores = None if policy.has_memory else policy._agent.scores(observation, tf.float32)
        if scores is None:
            action, state = policy._act(observation, memory.packed(named))
            return memory.named(state) | {
                name: tf.cast(part, tf.float32) if part.dtype.is_floating else part
                for name, part in named_action(policy._signature, action).items()
            }
        return {"action": policy._signature.actions.for_env(tf.argmax(scores, 1, tf.int32))}

    _save(policy, inputs.specs | memory.specs, outputs, scratch)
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


def _save(policy: Exportable, inputs: Named, outputs: Callable[[Named], Named], path: Path) -> None:
    module = tf.Module()
    module.weights = list(policy._agent.policy_variables().values())
    named = {
        name: tf.TensorSpec(spec.shape, spec.dtype, name)
        for name, spec in specs.batched(inputs, None).items()
    }
    serve = tf.function(lambda **named: outputs(named), autograph=False).get_concrete_function(
        **named
    )
    tf.saved_model.save(module, str(path), signatures={"serving_default": serve})

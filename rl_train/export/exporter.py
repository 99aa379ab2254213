"""Exports a policy, checks it against the live one, measures it, and only then puts it in place."""

import contextlib
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from rl_train.actions import DiscreteActions, RealActions
from rl_train.errors import TrainingError, UserError
from rl_train.export import formats
from rl_train.export.formats import Exportable
from rl_train.export.inputs import Named, ObservationInputs, StateInputs, inputs_for
from rl_train.storage import files

FORMAT_VERSION = 1
OBSERVATIONS = 1_000
PERCENTILES = (50, 90, 95, 99)
TOLERANCE = 1e-4
"""Of an action's range, or of a row's largest score: what float32 rounding may explain."""
_TOO_FINE = " Its observations may need float64, which saved_model has and tflite lacks."


def vocabulary_path(output: Path) -> Path:
    return output.with_name(f"{output.name}.vocabulary.json")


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
            elif kind == "tflite":
                served = formats.write_tflite(policy, inputs, draft, Path(scratch, "graph"))
            else:
                served = formats.write_saved_model(policy, inputs, draft)
            outputs = served(named)
        states = (memory.packed(state), memory.packed(outputs)) if policy.has_memory else None
        agreement = compare(policy, raw, outputs["action"], states, met)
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
        files.write_json(
            vocabulary_path(output), {"format_version": FORMAT_VERSION, **inputs.vocabulary()}
        )
        facts.append(("vocabulary", str(vocabulary_path(output))))
    names = [
        f"{name} {spec.dtype.name}{['B', *spec.shape]}".replace("'", "")
        for name, spec in (inputs.specs | memory.specs).items()
    ]
    return [("inputs", ", ".join(names[:6] + ["..."] * (len(names) > 6))), *facts]


def compare(
    policy: Exportable,
    raw: Any,
    actions: np.ndarray,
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
    if signature.actions.is_exact:
        wrong = differing = (actions != live).reshape(len(live), -1).any(axis=1)
        if not states and (scores := policy._agent.scores(policy._encode(raw)[0])) is not None:
            scores = np.ma.masked_invalid(scores.numpy())  # Actions that are not allowed.
            taken = scores[np.arange(len(live)), actions - signature.first_action]
            is_near = scores.max(axis=1) - taken <= TOLERANCE * np.abs(scores).max(axis=1)
            wrong = differing & ~is_near.filled(False)
        detail = f"{len(np.unique(live, axis=0))} different actions, {differing.sum()} near-ties"
    else:
        span = RealActions.of(signature.action_spec, "Export").span
        span = np.where(span > 0, span, np.maximum(np.abs(live[0]), 1))  # Bounds may be equal.
        errors = (np.abs(actions - live) / span).reshape(len(live), -1).max(axis=1)
        # Actions in float16 are rounded more coarsely than the tolerance.
        rounding = 4 * np.spacing(np.abs(live).max(axis=0)) / span
        tolerance = max(TOLERANCE, rounding.max()) if live.dtype == np.float16 else TOLERANCE
        wrong, detail = ~(errors <= tolerance), f"within {errors.max():.0e} of the range"
    if wrong.any():
        is_fine = met and any(leaf.dtype == np.float64 for leaf in tf.nest.flatten(raw))
        raise TrainingError(
            f"The export differs from the live policy on {wrong.sum():,} of {len(live):,} "
            f"observations, so it was not written.{_TOO_FINE if is_fine else ''}"
        )
    which = f"observations, {met} of them from training" if met else "random observations"
    return f"acts as the live policy on {len(live):,} {which} ({detail})"


def _write_numpy(policy: Exportable, path: Path) -> formats.Served:
    from rl_train.agents.linear import LinearAgent
    from rl_train.linear_model.model import Model, kept, save_model
    from rl_train.linear_model.ridge import LinearPolicy, Settings, Sums
    from rl_train.tables.encoder import Encoder, NumberColumn

    agent, signature = policy._agent, policy._signature
    spec = signature.observation_spec
    if not isinstance(agent, LinearAgent):
        raise UserError("The numpy format is for LinUCB and LinTS. Use saved_model or tflite.")
    if isinstance(spec, dict | tuple) or spec.shape.rank != 1:
        raise UserError(
            "The numpy format needs observations that are a table's rows or plain vectors. "
            "Use saved_model or tflite."
        )
    unchanged = Encoder(
        [NumberColumn(f"x{index}", 0.0, 1.0, False) for index in range(spec.shape[0])]
    )
    numbers = signature.actions.for_env(np.arange(DiscreteActions.of(signature.action_spec).count))
    settings = {each.name: getattr(agent, each.name) for each in fields(Settings)}
    sums = [agent.policy_variables()[f"ridge/{n}"].numpy() for n in kept(Settings(**settings))]
    save_model(
        path,
        type(agent).__name__,
        settings,
        signature.arms or list(map(str, numbers)),
        signature.encoder or unchanged,
        *sums,
    )
    model = Model.read(path)
    assert isinstance(model.sums, Sums)
    served = LinearPolicy(model.agent, model.settings, model.sums)

    def act(named: Named) -> Named:
        means, _ = served.scores(model.settings.inputs(named["features"]))
        return {"action": means.argmax(axis=1) + signature.first_action}

    return act


def _timings(served: formats.Served, named: Named) -> list[tuple[str, str]]:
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

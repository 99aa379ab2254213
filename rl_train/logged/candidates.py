"""The agents to evaluate or fit, from names, gin files, bindings and sweeps."""

import contextlib
import re
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from rl_train.bandit_model.forest import TREES
from rl_train.bandit_model.ridge import AGENTS, Settings
from rl_train.configuration import catalog, sweeps
from rl_train.configuration.bindings import Unresolved, value_of
from rl_train.errors import UserError, did_you_mean
from rl_train.logged.linear import LinearCandidate
from rl_train.logged.policies import BestArm, Candidate, UniformCandidate
from rl_train.logged.trees import TreeCandidate

MAX_CANDIDATES = 200
DEFAULTS = (UniformCandidate.name, BestArm.name, *AGENTS)
"""Trees joins them where `fit` would choose it."""
BUILT_IN = (*DEFAULTS, TREES)

_SIMULATED = (UniformCandidate.name, *AGENTS)
# A shell takes the quotes off 'auto'.
_BARE_AUTO = re.compile(r"(?<![\w'\"%@])auto(?![\w'\"])")


def candidates(
    sources: Sequence[str],
    bindings: Sequence[str] = (),
    swept: Sequence[str] = (),
    shared: bool = False,
) -> list[Candidate]:
    """A binding or sweep applies to the candidates whose agent it names. With `shared`, the arms
    have features.
    """
    names = dict.fromkeys(filter(None, map(str.strip, sources)))
    bases = list(map(_base, names))
    if not bases:
        raise UserError(f"Name an agent: {', '.join(BUILT_IN)}, or a gin file.")
    fixed = {}
    for binding in bindings:
        name, equals, text = binding.partition("=")
        if not equals:
            raise UserError(f"The binding {binding!r} must be like LinUCB.alpha=0.5.")
        fixed[name.strip()] = text.strip()
    grid = sweeps.combinations([_BARE_AUTO.sub("'auto'", sweep) for sweep in swept])
    for name in (*fixed, *grid[0]):
        _check_effect(name, [base.agent for base in bases if isinstance(base, LinearCandidate)])

    found: dict[str, Candidate] = {}
    for base in bases:
        for combination in grid:
            each = _bound(base, fixed, combination) if isinstance(base, LinearCandidate) else base
            if shared and isinstance(each, LinearCandidate) and not each.settings.intercept:
                raise UserError(f"With --arms, {each.agent} needs its intercept.")
            found[each.name] = each
    if len(found) > MAX_CANDIDATES:
        raise UserError(f"That makes {len(found):,} candidates; the limit is {MAX_CANDIDATES}.")
    return list(found.values())


def _bound(base: LinearCandidate, fixed: dict[str, str], swept: dict[str, str]) -> LinearCandidate:
    """Its name shows what was swept."""
    prefix, values, shown = f"{base.agent}.", asdict(base.settings), {}
    for name, text in (fixed | swept).items():
        if name.startswith(prefix):
            values[name.removeprefix(prefix)] = value = _literal(name, text)
            shown[name] = f"{name}={value}"
    labels = [shown[name].removeprefix(prefix) for name in swept if name in shown]
    settings, bindings = Settings.of(base.agent, values), tuple(shown.values())
    return replace(base, label=" ".join([base.name, *labels]), settings=settings, bindings=bindings)


def _check_effect(name: str, agents: list[str]) -> None:
    agent, _, setting = name.partition(".")
    if agent not in agents:
        usable = [f"{each}.{setting or name}" for each in agents]
        raise UserError(f"{name} has no effect on these agents.{did_you_mean(name, usable)}")


def _literal(name: str, text: str) -> Any:
    with contextlib.suppress(ValueError):
        # Gin has no plus sign, but these flags take one.
        value = value_of("value = " + _BARE_AUTO.sub("'auto'", text.removeprefix("+")))
        if not isinstance(value, Unresolved):
            return value
    raise UserError(f"{name} must be a number, True, False or None, or auto, not {text!r}.")


def _base(source: str) -> Candidate:
    if source in (UniformCandidate.name, BestArm.name):
        return UniformCandidate() if source == UniformCandidate.name else BestArm()
    if source == TREES:
        return TreeCandidate()
    if (agent := source.removesuffix(" auto")) in AGENTS:
        return LinearCandidate(source, agent, source=agent)
    try:
        path = catalog.find_experiment(source)
    except UserError:
        hint = did_you_mean(source, [*BUILT_IN, *catalog.shipped_experiments()])
        raise UserError(
            f"{source!r} is neither a gin file nor an agent that can work from a log: "
            f"{', '.join(BUILT_IN)}.{hint}"
        ) from None
    return _from_gin(source, path)


def _from_gin(source: str, path: Path) -> Candidate:
    """Builds the agent as a simulation would, so that macros and scopes mean the same."""
    import gin
    import tensorflow as tf

    from rl_train import specs
    from rl_train.configuration import audit, gin_files, registry

    with gin_files.configured(gin_files.Command([path])) as read:
        audit.check_names(read)
        try:
            reference = gin.query_parameter("train_eval.agent")
        except ValueError:
            raise UserError(f"{path} names no agent. Add `train_eval.agent = @LinUCB`.") from None
        if getattr(reference, "selector", None) == gin_files.MACRO:
            reference = gin.query_parameter(repr(reference))
        selector = getattr(getattr(reference, "configurable", None), "selector", "")
        agent = selector.removeprefix("rl_train.")
        if selector == agent or agent not in _SIMULATED:
            raise UserError(
                f"{path}: the agent {agent or reference} cannot work from a log. "
                f"Those that can are {', '.join(_SIMULATED)}."
            )
        build = reference.scoped_configurable_fn
        built = build(tf.TensorSpec([1], tf.float64), specs.discrete_spec(2))
        if agent == UniformCandidate.name:
            return UniformCandidate(source)
        settings = Settings.of(agent, registry.settings_of(built))
        return LinearCandidate(source, agent, settings, str(path.absolute()))

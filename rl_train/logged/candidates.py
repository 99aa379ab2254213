"""The agents to evaluate or fit, from names, gin files, bindings and sweeps."""

import contextlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from rl_train.configuration import catalog, sweeps
from rl_train.configuration.bindings import Unresolved, value_of
from rl_train.errors import UserError, did_you_mean
from rl_train.linear_model.ridge import AGENTS, Settings

UNIFORM = "Uniform"
KNOWN = (UNIFORM, *AGENTS)
MAX_CANDIDATES = 200


@dataclass(frozen=True)
class Candidate:
    source: str
    """The agent's name or gin file, as it was given."""
    agent: str
    settings: Settings = field(default_factory=Settings)
    swept: tuple[str, ...] = ()
    """Bindings, like `LinUCB.alpha=0.1`."""

    @property
    def name(self) -> str:
        values = (binding.partition(".")[2] for binding in self.swept)
        return " ".join([self.source, *values])

    def width(self, num_features: int) -> int:
        if not (width := num_features + self.settings.intercept):
            raise UserError(f"{self.name} has neither a feature nor an intercept to learn from.")
        return width


def candidates(
    sources: Sequence[str], bindings: Sequence[str] = (), swept: Sequence[str] = ()
) -> list[Candidate]:
    """A binding or sweep applies to the candidates whose agent it names."""
    bases = [_base(source) for source in dict.fromkeys(filter(None, map(str.strip, sources)))]
    if not bases:
        raise UserError(f"Name an agent: {', '.join(KNOWN)}, or a gin file.")
    fixed = {}
    for binding in bindings:
        name, equals, text = binding.partition("=")
        if not equals:
            raise UserError(f"The binding {binding!r} must be like LinUCB.alpha=0.5.")
        fixed[name.strip()] = text.strip()
    grid = sweeps.combinations(swept)
    for name in (*fixed, *grid[0]):
        _check_effect(name, [base.agent for base in bases])

    found: dict[str, Candidate] = {}
    for base in bases:
        for combination in grid:
            own = {n: text for n, text in combination.items() if n.startswith(f"{base.agent}.")}
            values = asdict(base.settings)
            for name, text in (fixed | own).items():
                if name.startswith(f"{base.agent}."):
                    values[name.partition(".")[2]] = _literal(name, text)
            labels = tuple(f"{name}={text}" for name, text in own.items())
            each = Candidate(base.source, base.agent, Settings.of(base.agent, values), labels)
            found[each.name] = each
    if len(found) > MAX_CANDIDATES:
        raise UserError(f"That makes {len(found):,} candidates; the limit is {MAX_CANDIDATES}.")
    return list(found.values())


def _check_effect(name: str, agents: list[str]) -> None:
    agent, _, setting = name.partition(".")
    if agent not in agents or agent == UNIFORM:
        usable = [f"{each}.{setting or name}" for each in agents if each != UNIFORM]
        raise UserError(f"{name} has no effect on these agents.{did_you_mean(name, usable)}")


def _literal(name: str, text: str) -> Any:
    with contextlib.suppress(ValueError):
        # Gin has no plus sign, but these flags take one.
        value = value_of(f"value = {text.removeprefix('+')}")
        if not isinstance(value, Unresolved):
            return value
    raise UserError(f"{name} must be a number, True, False or None, not {text!r}.")


def _base(source: str) -> Candidate:
    if source in KNOWN:
        return Candidate(source, source)
    try:
        path = catalog.find_experiment(source)
    except UserError:
        hint = did_you_mean(source, [*KNOWN, *catalog.shipped_experiments()])
        raise UserError(
            f"{source!r} is neither a gin file nor an agent that can work from a log: "
            f"{', '.join(KNOWN)}.{hint}"
        ) from None
    return _from_gin(source, path)


def _from_gin(source: str, path: Path) -> Candidate:
    """Builds the agent as a simulation would, so that macros and scopes mean the same."""
    import gin
    import tensorflow as tf

    from rl_train import specs
    from rl_train.configuration import audit, gin_files, registry

    with gin_files.configured([path], []) as read:
        audit.check_names(read)
        try:
            reference = gin.query_parameter("train_eval.agent")
        except ValueError:
            raise UserError(f"{path} names no agent. Add `train_eval.agent = @LinUCB`.") from None
        if getattr(reference, "selector", None) == gin_files.MACRO:
            reference = gin.query_parameter(repr(reference))
        selector = getattr(getattr(reference, "configurable", None), "selector", "")
        agent = selector.removeprefix("rl_train.")
        if selector == agent or agent not in KNOWN:
            raise UserError(
                f"{path}: the agent {agent or reference} cannot work from a log. "
                f"Those that can are {', '.join(KNOWN)}."
            )
        build = reference.scoped_configurable_fn
        built = build(tf.TensorSpec([1], tf.float64), specs.discrete_spec(2))
        return Candidate(source, agent, Settings.of(agent, registry.settings_of(built)))

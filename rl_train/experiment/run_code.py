"""Gathers a run's provenance: the user's code and data that it is made of."""

import contextlib
import functools
import hashlib
import inspect
from collections.abc import Iterator
from typing import Any

from rl_train.components import wrappers
from rl_train.configuration import definitions, user_code
from rl_train.configuration.registry import is_own, settings_of
from rl_train.loop.setup import Setup
from rl_train.storage.provenance import AGENT, CODE, EVAL_DATA, Provenance
from rl_train.vector import attributes
from rl_train.vector.probe import Probe

ENV, EVAL_ENV = "the environment", "the evaluation environment"


def provenance_of(setup: Setup, objects: dict[str, Any]) -> Provenance:
    """`objects` are the agent's settings that gin cannot name."""
    plan, agent = setup.plan, wrappers.core(setup.agent)
    found = code_of(plan.agent, agent)
    if plan.env:
        found |= of_env(ENV, plan.env, setup.simulator, setup.probe)
    if setup.eval_probe:
        found |= of_env(EVAL_ENV, plan.eval_env, setup.eval_env, setup.eval_probe)
    # Gin has no words for these, so they are not among the settings.
    given = dict(attributes.read_by(plan.agent))
    for name, part in objects.items():
        with contextlib.suppress(TypeError, ValueError):  # It has no signature.
            for each in (
                inspect.signature(type(part)).parameters if not inspect.isroutine(part) else ()
            ):
                given[f"{name}.{each}"] = getattr(part, each, None)
    digests = attributes.plain(given) | {
        k: attributes.digest(v) for k, v in given.items() if isinstance(v, tuple)
    }
    found |= {AGENT + path: text for path, text in digests.items() if text}
    return found | _of_lambda(f"{AGENT}lambda", plan.agent)


def of_env(name: str, factory: Any, env: Any, probe: Probe) -> Provenance:
    make = env.simulator_factory or factory
    named = [value for _, value in attributes.read_by(make) if callable(value)]
    found = code_of(factory, *named, *attributes.layers(env)) | _of_lambda(
        f"the lambda that makes {name}", make
    )
    found |= {f"{path} in {name}": digest for path, digest in probe.data.items()}
    if name == EVAL_ENV and env.fingerprint:
        found[EVAL_DATA] = env.fingerprint
    return found | ({f"what {name} plays": probe.record} if probe.repeats else {})


def code_of(*values: Any) -> Provenance:
    found = definitions.digests({id(each): each for each in _definitions(list(values))}.values())
    return {CODE + name: digest for name, digest in found.items()}


def _definitions(waiting: list[Any]) -> Iterator[Any]:
    """The classes and functions that these values are, or hold."""
    for value in waiting:
        if isinstance(value, functools.partial):
            waiting += [value.func, *value.args, *value.keywords.values()]
        elif is_own(value) and not user_code.is_users(type(value).__module__):
            waiting += settings_of(value).values()
        elif isinstance(value, list | tuple):
            waiting += value[:100]
        elif inspect.isroutine(value) or inspect.isclass(value):
            yield from getattr(value, "__mro__", [value])
        elif hasattr(value, "__dict__"):
            yield from type(value).__mro__
            for _, held in attributes.of(value):
                yield held if inspect.isroutine(held) or inspect.isclass(held) else type(held)


def _of_lambda(name: str, function: Any) -> Provenance:
    """It has no source of its own, so it is known by its names and constants."""
    if getattr(function, "__name__", "") != "<lambda>":
        return {}
    return {name: hashlib.sha256(repr(_words(function.__code__)).encode()).hexdigest()[:16]}


def _words(constant: Any) -> Any:
    if inspect.iscode(constant):
        return constant.co_names, _words(constant.co_consts)
    if isinstance(constant, tuple):
        return [_words(each) for each in constant if each is not None]
    return sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant

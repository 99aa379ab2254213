"""Where a setting gets its value. From the bottom up:

1. its class's default;
2. the agent's defaults for its parts and for the loop;
3. a shipped gin file;
4. the user's own files, bindings and keywords.

A run that goes on takes the first three as it stored them.
"""

import ast
import contextlib
import dataclasses
import functools
import re
from typing import Any

import gin
from gin import config as gin_config

from rl_train import redaction
from rl_train.components import wrappers
from rl_train.configuration import python_bindings, registry
from rl_train.configuration.checks import Unset
from rl_train.configuration.gin_files import Binding, Kind, Source, Whole, parsed
from rl_train.configuration.operative_config import texts_of
from rl_train.errors import UserError
from rl_train.interfaces import Env
from rl_train.loop.settings import Plan
from rl_train.loop.setup import make_agent
from rl_train.loop.signature import Signature
from rl_train.loop.warm_start import WarmStart
from rl_train.runtime import global_random
from rl_train.storage import migrations
from rl_train.storage.run_folder import StoredDefaults
from rl_train.storage.stored_run import StoredRun

_OWNERS = ("train_eval.agent", "train_eval.env")
_SHAPES_WEIGHTS = re.compile(
    r"(.*/)?(MLP|CNN|GRU)\.|.*\.(network|actor|critic|dueling|normalize_\w+|num_atoms|m.._return"
    r"|action_masks)$"
)


def lay(
    source: Source, began: StoredDefaults, source_dir: Any
) -> tuple[StoredDefaults, str | None]:
    """Binds the lower layers under what `source` has read. Returns them, and a setting that keeps
    its stored value though today's is another.
    """
    agent = _agent_class()
    name = getattr(agent, "__name__", None)
    today = [
        Binding("", python_bindings.LOOP, "action_masks", True, "A default", None, Kind.DEFAULT),
        *map(_as_unset, python_bindings.of_defaults(agent, _has_dataset())),
    ]
    shipped = texts_of(each for each in source.bindings if each.kind == Kind.SHIPPED)
    given = {each.name for each in source.last_bindings() if each.kind >= Kind.PROGRAM}
    is_same_file = began.experiments in (None, source.experiments) and all(
        shipped.get(each) in (None, began.shipped.get(each)) for each in _OWNERS
    )
    kept = began.shipped if is_same_file and began.shipped else None
    defaults = began.defaults if began.agent in (None, name) else {}
    if not began.defaults:
        defaults = migrations.defaults_under(given, source.paths) or {}
    todays = texts_of(today) | shipped
    lower = parsed(defaults) if defaults else today + _of_source(name, source_dir)
    lower = [*map(_as_unset, lower)] if began.defaults else lower
    source.lay_under(lower, None if kept is None else parsed(kept, Kind.SHIPPED))
    now = dataclasses.replace(
        began,
        defaults=redaction.masked(defaults or texts_of(lower)),
        agent=name,
        shipped=shipped if kept is None else kept,
        experiments=source.experiments,
    )
    stored = now.defaults | now.shipped if began.defaults else {}
    differing = (k for k in stored if k not in given and _differ(stored[k], todays.get(k)))
    return now, next((k for k in differing if not k.endswith(("action_masks", "_every"))), None)


def _has_dataset() -> bool:
    return gin.get_bindings(Plan, resolve_references=False).get("dataset") is not None


def _agent_class() -> Any:
    """A function is asked by calling it."""
    agent = gin.get_bindings(Plan, resolve_references=False).get("agent")
    while isinstance(agent, gin_config.ConfigurableReference | Whole | functools.partial):
        if isinstance(agent, gin_config.ConfigurableReference):
            bound = gin_config._CONFIG.get(agent.config_key, {})
            agent = bound.get("value") if agent.evaluate else agent.configurable.wrapped
        else:
            agent = agent.value if isinstance(agent, Whole) else agent.func
    if isinstance(agent, type) or not callable(agent):
        return agent
    with registry.recording(), global_random.fixed(), contextlib.ExitStack() as stack:
        stack.callback(gin_config._OPERATIVE_CONFIG.clear)
        plan = Plan()
        env = plan.env() if plan.env else plan.dataset and plan.dataset.recording
        stack.callback(getattr(env, "close", lambda: None))
        if not (isinstance(env, Env) and hasattr(env, "action_spec")):
            return None  # The build will say what is wrong with it.
        # Whether a large bound stands for none is for the build to say.
        return type(wrappers.core(make_agent(plan, Signature.of(env).as_written())))


def _as_unset(binding: Binding) -> Binding:
    """So that a table or a game may still set the length."""
    is_length = binding.name == "train_eval.num_steps"
    return dataclasses.replace(binding, value=Unset(binding.value)) if is_length else binding


def _of_source(agent: str | None, folder: Any) -> list[Binding]:
    """A warm start's weights fit the networks that their own run had by default."""
    if not (folder := folder or gin.get_bindings(WarmStart).get("source_dir")):
        return []
    with contextlib.suppress(UserError, TypeError):  # The warm start will name the fault.
        root = StoredRun(folder).root
        if (root.header() or {}).get("agent") == agent:
            began = StoredDefaults.of(root)
            values = began.defaults | ({} if began.is_probed else began.shipped)
            return parsed({k: v for k, v in values.items() if _SHAPES_WEIGHTS.match(k)})
    return []


def _differ(stored: str, today: str | None) -> bool:
    """References are known by the values in them."""
    try:
        return today is not None and ast.literal_eval(stored) != ast.literal_eval(today)
    except (ValueError, SyntaxError):
        return today is not None and stored.startswith("@") != today.startswith("@")

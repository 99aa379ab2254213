"""A program written against a release keeps working. stored/N/surface.json is release N's."""

import json
import sys
from pathlib import Path

import pytest
import surface

from rl_train import UserError
from rl_train.envs import TFAgentsEnv

POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
# The samplers' methods, which only the loop called.
UNDOCUMENTED = tuple(
    f"{sampler}.{member}"
    for sampler in ("Once", "Rollout", "Sequences", "Transitions")
    for member in ("capacity", "run_updates", "stores_frames_once")
)


@pytest.fixture(params=["1", "2", "3"])
def released(request):
    return json.loads((Path(__file__).parent / f"stored/{request.param}/surface.json").read_bytes())


def breaks(old, new):
    """How a call that suited the `old` arguments can fail, or mean something else, with `new`."""
    found, now = (
        [],
        {name: (place, kind, default) for place, (name, kind, default) in enumerate(new)},
    )
    for place, (name, kind, default) in enumerate(old):
        if name not in now:
            found.append(f"{name} is gone")
        elif kind in POSITIONAL and now[name][:2] != (place, kind):
            found.append(f"{name} has moved")
        elif default != now[name][2] == "<required>":
            found.append(f"{name} is now required")
    known = {name for name, *_ in old}
    return found + [
        f"{name} is new and required"
        for name, kind, default in new
        if name not in known and default == "<required>" and not kind.startswith("VAR_")
    ]


def test_each_kind_of_break_is_noticed():
    a, b = ["a", POSITIONAL[1], "<required>"], ["b", POSITIONAL[1], "1"]
    assert breaks([a, b], [a, b, ["c", "KEYWORD_ONLY", "None"]]) == []
    assert breaks([a, b], [a]) == ["b is gone"]
    assert breaks([a, b], [b, a]) == ["a has moved", "b has moved"]
    assert breaks([b], [["b", POSITIONAL[1], "<required>"]]) == ["b is now required"]
    assert breaks([], [a]) == ["a is new and required"]


@pytest.mark.parametrize("part", ["names", "gin_names"])
def test_released_names_take_the_same_arguments(part, released):
    now = getattr(surface, part)()
    kept = {name: old for name, old in released[part].items() if not name.endswith(UNDOCUMENTED)}
    assert kept.keys() - now.keys() == set()
    found = {name: breaks(old, now[name]) for name, old in kept.items()}
    assert {name: each for name, each in found.items() if each} == {}


def test_a_subclass_has_nothing_new_to_implement(released):
    now = surface.abstract_methods()
    for name, methods in released["abstract_methods"].items():
        assert set(now.get(name, ())) <= set(methods)


def test_released_experiments_are_still_shipped(released):
    assert set(released["experiments"]) <= set(surface.experiments())


def test_released_flags_take_the_same_choices_and_no_new_one_is_required(released):
    now = surface.flags()
    for command, flags in released["flags"].items():
        assert flags.keys() <= now[command].keys()
        for flag, about in now[command].items():
            old = flags.get(flag, {"required": False, "choices": []})
            assert about["required"] <= old["required"], flag
            assert not about["choices"] or set(old["choices"]) <= set(about["choices"]), flag


def test_without_tf_agents_a_feature_that_needs_it_names_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "tf_agents", None)
    with pytest.raises(UserError, match=r"TFAgentsEnv needs TF-Agents.*pip install --no-deps"):
        TFAgentsEnv(dict)

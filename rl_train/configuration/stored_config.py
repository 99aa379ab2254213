"""Reads a run's `config.gin`, and holds it to the settings in its `run.json`."""

import re
from pathlib import Path

from rl_train.configuration import gin_files
from rl_train.configuration.operative_config import binding_line, differences
from rl_train.errors import warn

_BINDING = re.compile(r"^([\w./]+) *= *(.*)$", re.MULTILINE)
_REFERENCE = re.compile(r"@([\w./]+)")
_STRING = re.compile(r"""'(?:\\.|[^'])*'|"(?:\\.|[^"])*\"""")


def lost_lines(path: Path, trained_with: dict[str, str]) -> list[str]:
    """The bindings that the file has lost or that were edited, as they were in training."""
    written = {
        name: value.removesuffix(gin_files.PYTHON_OBJECT).strip()
        for name, value in _BINDING.findall(gin_files.text_of(path))
    }
    lost = {name: value for name, value in trained_with.items() if name not in written}
    if lost:
        warn(
            f"{path} is damaged or cut short: it lacks {len(lost)} of the run's settings, such as "
            f"{next(iter(lost))}. They are taken from run.json."
        )
    if changed := differences(trained_with, written | lost, chosen=set()):
        warn(f"{path} has been edited. The values in run.json are used: " + "; ".join(changed[:8]))
    restored = (name for name in trained_with if written.get(name) != trained_with[name])
    return [binding_line(name, trained_with[name]) for name in restored]


def without_python_envs(lines: list[str], env: str) -> list[str]:
    """Less what keeps gin from reading an environment that is not to be built."""
    kept = []
    for line in lines:
        if not line.endswith(gin_files.PYTHON_OBJECT):
            kept.append(line)
        elif line.startswith("train_eval.env "):
            kept.append("train_eval.env = @rl_train.GymEnv")  # A plan must name one.
        elif not line.startswith((f"{env}.", "train_eval.eval_env ", "eval_env/")):
            kept.append(line)
    return kept


def is_readable(line: str) -> bool:
    """Whether gin knows all that a line names, in this process."""
    if not (binding := _BINDING.fullmatch(line)):
        return True
    names = [binding[1].rpartition(".")[0], *_REFERENCE.findall(_STRING.sub("", binding[2]))]
    return not line.endswith(gin_files.PYTHON_OBJECT) and all(
        map(gin_files.is_known, filter(None, names))
    )


def split_off_envs(lines: list[str], env: str) -> tuple[list[str], list[str]]:
    """The lines of a run from Python that are about its environments, and the others."""
    starts = ("train_eval.env ", "train_eval.eval_env ", "env/", "eval_env/", f"{env}.", "import ")
    return (
        [line for line in lines if line.startswith(starts)],
        [line for line in lines if not line.startswith(starts)],
    )


def without_agent(lines: list[str]) -> list[str]:
    """For an agent that comes from Python instead. A plan must still name one."""
    kept = [line for line in lines if not line.startswith(("train_eval.agent ", "agent/"))]
    return [*filter(is_readable, kept), "train_eval.agent = @rl_train.Uniform"]

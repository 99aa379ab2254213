"""Which of `run`'s arguments go with which mode."""

from collections.abc import Mapping, Sequence
from typing import Any

from rl_train.errors import UserError, did_you_mean

TRAINING_MODES = ("train_eval", "train", "continuous_finetune")
MODES = (
    "train_eval",
    "train",
    "eval",
    "eval_all",
    "continuous_eval",
    "continuous_finetune",
    "check_env",
)
GIN_MODES = (*TRAINING_MODES, "check_env")

_USED_BY = {
    "checkpoint": ("train_eval", "train", "eval"),
    "source_dir": TRAINING_MODES,
    "timeout": ("continuous_eval", "continuous_finetune"),
    "video": ("eval",),
}


def check_arguments(mode: str, gin_files: Sequence[Any], given: Mapping[str, Any]) -> None:
    if mode not in MODES:
        raise UserError(f"There is no mode {mode!r}.{did_you_mean(mode, MODES)}")
    for name, modes in _USED_BY.items():
        if given[name] is not None and mode not in modes:
            raise UserError(
                f"--{name} has no effect in mode {mode}. It goes with {', '.join(modes)}."
            )
    if mode in GIN_MODES and not gin_files:
        raise UserError("Name an experiment with --gin_file. `--list` shows the shipped ones.")
    if mode not in GIN_MODES and not gin_files and given["root_dir"] is None:
        raise UserError(f"Mode {mode} needs --root_dir, the run's folder.")
    if mode == "continuous_finetune" and None in (given["source_dir"], given["root_dir"]):
        raise UserError("Mode continuous_finetune needs --source_dir, and a --root_dir of its own.")

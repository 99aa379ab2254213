"""The checks of `run`'s arguments that need no TensorFlow."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rl_train.configuration.checks import Count, CountOrZero, NonNegative, checked, local_path
from rl_train.errors import UserError, did_you_mean, import_extra
from rl_train.mirror.copies import checked_url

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
    "mirror": tuple(mode for mode in MODES if mode != "check_env"),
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
    if mode not in GIN_MODES and not gin_files and given["root_dir"] is given["mirror"] is None:
        raise UserError(f"Mode {mode} needs --root_dir, the run's folder, or its --mirror.")
    if mode == "continuous_finetune" and None in (given["source_dir"], given["root_dir"]):
        raise UserError("Mode continuous_finetune needs --source_dir, and a --root_dir of its own.")
    checked("The seed", given["seed"], CountOrZero | None)
    checked("The thread count", given["threads"], Count | None)
    checked("The timeout", given["timeout"], NonNegative | None)
    if given["mirror"] is not None:
        checked_url(given["mirror"])
    if given["video"] is not None:
        check_video_path(given["video"])


def default_parent(paths: Sequence[Path]) -> Path:
    """Where the runs of these gin files go, one folder for each seed."""
    return Path("runs", "+".join(path.stem for path in paths))


def check_video_path(video: str | Path) -> Path:
    path = local_path(video)
    if path.suffix.lower() not in (".gif", ".mp4"):
        raise UserError(f"{path.name} must end in .gif or .mp4.")
    import_extra("imageio", "video", "--video")
    import_extra("imageio_ffmpeg", "video", "--video")
    return path

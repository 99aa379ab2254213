"""Run folders that no agent has trained, for tests of what copies them."""

import json

import numpy as np

from rl_train.mirror import contents
from rl_train.storage.checkpoints import PARTS, Checkpoint
from rl_train.storage.run_folder import RunFolder


def advance(path, step, seed=0):
    """Writes what a trainer that keeps three checkpoints would at this step."""
    folder = RunFolder(path)
    folder.path.mkdir(parents=True, exist_ok=True)
    folder.write_header({"settings": {"train_eval.seed": str(seed)}})
    folder.config_path.write_text(f"train_eval.seed = {seed}\n")
    with folder.metrics_path.open("a") as file:
        file.write(json.dumps({"step": step, "wall_time": 0}) + "\n")
    parts = {part: {part: np.full(3, step)} for part in PARTS}
    folder.checkpointer.save(Checkpoint(step, parts, {}))
    folder.checkpointer.prune(3)
    return folder.path


def files_of(path):
    folder = RunFolder(path).path
    return {name: (folder / name).read_bytes() for name in contents.listing(folder)}

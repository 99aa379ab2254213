"""Keeps runs from ending before a test has done something to them, however fast the machine is.

A gin file imports it. In a process that has the variable HOLD, a run stands still after its first
checkpoint past step 0 for as long as the file of that name exists. The step of every checkpoint is
added to the file beside it, with the suffix `.steps`.
"""

import os
import time
from pathlib import Path

from rl_train.storage.checkpoints import Checkpointer

save = Checkpointer.save


def save_and_wait(self, checkpoint):
    hold = Path(os.environ["HOLD"])
    with hold.with_suffix(".steps").open("a") as steps:
        steps.write(f"{checkpoint.step}\n")
    save(self, checkpoint)
    while checkpoint.step and hold.exists():
        time.sleep(0.02)


if "HOLD" in os.environ:
    Checkpointer.save = save_and_wait

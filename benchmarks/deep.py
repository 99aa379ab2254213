"""Pixels, joints and bfloat16. They were tuned on seeds from 100 up.

With names, it runs only those; with none, all of them, and then writes results/deep.md.
"""

import sys
from pathlib import Path

from publish import publish, run_study

ROOT = Path("runs/deep")
STUDIES = {
    "minatar": ["ddqn_minatar", "--seeds=3"],
    "inverted_pendulum": ["sac_inverted_pendulum", "--seeds=5"],
    "halfcheetah": ["sac_halfcheetah", "--seeds=1", "--gin_bindings=train_eval.num_steps=100_000"],
    "bfloat16": ["dqn_cartpole", "--seeds=5", "--gin_bindings=Devices.mixed_precision=True"],
}

if __name__ == "__main__":
    for name in sys.argv[1:] or STUDIES:
        run_study(*STUDIES[name], f"--root_dir={ROOT / name}")
    if not sys.argv[1:]:
        publish(ROOT, "deep")

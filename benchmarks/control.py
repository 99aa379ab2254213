"""The shipped control experiments, 10 seeds each. They were tuned on seeds from 100 up."""

from pathlib import Path

from publish import publish, run_study

ROOT = Path("runs/control")
EXPERIMENTS = (
    "ddqn_mountaincar",
    "sac_pendulum",
    "ddqn_acrobot",
    "c51_acrobot",
    "dqn_cartpole",
    "ddqn_cartpole",
    "c51_cartpole",
)

if __name__ == "__main__":
    run_study(*EXPERIMENTS, "--seeds=10", f"--root_dir={ROOT}")
    publish(ROOT, "control")

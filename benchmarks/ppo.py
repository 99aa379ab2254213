"""PPO and memory. The experiments were tuned on seeds from 100 up.

With names, it runs only those; with none, all of them, and then writes results/ppo.md.
"""

import sys
from pathlib import Path

import gymnasium
import inventory
import numpy as np
from publish import publish, run_study

import rl_train

ROOT = Path("runs/ppo")
STUDIES = {
    "control": ["ppo_cartpole", "ppo_acrobot", "ppo_pendulum", "ppo_gru_cartpole", "--seeds=10"],
    "dqn_gru": ["dqn_gru_cartpole", "--seeds=10"],
    "hopper": ["ppo_hopper", "--seeds=3"],
    "minigrid": ["ppo_minigrid", "--seeds=3"],
    "inventory": [str(Path(__file__).with_name("ppo_inventory.gin")), "--seeds=10"],
}


def door_key_success(run, episodes=200):
    """MiniGrid has no `is_success`. It pays only for reaching the goal."""
    policy, env = rl_train.load_policy(run), gymnasium.make("minigrid:MiniGrid-DoorKey-5x5-v0")
    wins = 0
    for seed in range(episodes):
        observation, ended = env.reset(seed=seed)[0], False
        while not ended:
            observation, reward, *ends, _ = env.step(policy(observation))
            ended = any(ends)
        wins += reward > 0
    return wins / episodes


def fresh_return(run):
    """The episodes that stopped a run flatter it, so it is scored on others."""
    return rl_train.run_experiment(root_dir=run, mode="eval", seed=1_000, quiet=True)["eval_return"]


def more():
    fresh = [fresh_return(run) for run in sorted(ROOT.glob("dqn_gru/runs/*/seed_*"))]
    success = [door_key_success(run) for run in sorted(ROOT.glob("minigrid/runs/*/seed_*"))]
    levels, profit = inventory.best_rule()
    return (
        f"\nOn 100 new episodes each, `dqn_gru_cartpole` scores {np.mean(fresh):.0f}."
        f" On DoorKey, the policies reach the goal in {np.mean(success):.1%} of 200 episodes each."
        f" On the inventory task, the best order-up-to rule, with levels {levels}, earns"
        f" {profit:,.0f}.\n"
    )


if __name__ == "__main__":
    names = [word for word in sys.argv[1:] if word in STUDIES]
    flags = [word for word in sys.argv[1:] if word not in STUDIES]
    for name in names or STUDIES:
        run_study(*STUDIES[name], *flags, f"--root_dir={ROOT / name}")
    if not names:
        publish(ROOT, "ppo", more())

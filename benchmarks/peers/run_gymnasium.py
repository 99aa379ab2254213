"""ppo_gym's environments with random actions and no agent: a bound on every library's rate."""

import gymnasium
import numpy as np
from protocol import Stopwatch, parse_flags

if __name__ == "__main__":
    envs = [gymnasium.make("CartPole-v1", disable_env_checker=True) for _ in range(8)]
    actions = np.random.default_rng(0).integers(2, size=(128, len(envs))).tolist()
    for seed, env in enumerate(envs):
        env.reset(seed=seed)

    def rollout():
        for row in actions:
            for env, action in zip(envs, row, strict=True):
                if any(env.step(action)[2:4]):
                    env.reset()

    Stopwatch(parse_flags().seconds).repeat(rollout, np.size(actions))

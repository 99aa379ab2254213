"""A workload's environments with random actions and no agent: a bound on every library's rate."""

import gymnasium
import numpy as np
from protocol import Stopwatch, parse_flags

if __name__ == "__main__":
    flags, random, shape = parse_flags(), np.random.default_rng(0), (128, 8)
    if "pendulum" in flags.case:
        name, actions = "Pendulum-v1", [*map(list, np.float32(random.uniform(-2, 2, (*shape, 1))))]
    else:
        name, actions = "CartPole-v1", random.integers(2, size=shape).tolist()
    envs = [gymnasium.make(name, disable_env_checker=True) for _ in actions[0]]
    for seed, env in enumerate(envs):
        env.reset(seed=seed)

    def rollout():
        for row in actions:
            for env, action in zip(envs, row, strict=True):
                if any(env.step(action)[2:4]):
                    env.reset()

    Stopwatch(flags.seconds).repeat(rollout, np.prod(shape))

"""Hand-written controllers of the kind that people run, and logs of them with noisy actions.

Run this file for what each one earns. `good` is the return of the default agent that has the
simulator, DQN or SAC, from results/suite.md.
"""

from dataclasses import dataclass

import gymnasium
import numpy as np
import pandas as pd
import suite_tasks  # noqa: F401  (registers Boiler and Tickets)
from gymnasium.envs.box2d.lunar_lander import heuristic


def swing_up(seen):
    """Pumps energy gently, and holds the top with a weak PD loop."""
    cos, sin, spin = seen
    angle = np.arctan2(sin, cos)
    if cos > 0.8:
        return [-6 * angle - 1.0 * spin]
    return [-0.8 * np.sign(spin) * np.sign(spin**2 / 30 + cos - 1)]


def sluggish_burner(seen):
    pressure, _, _ = seen
    return [3e6 + 8 * (1.2e6 - pressure)]


def fare_by_load(seen):
    """A higher fare when fewer seats are left for each day."""
    seats, days = seen
    return 2 if seats > 4 * days else 3


def lean(seen):
    _, _, angle, spin = seen
    return int(angle + 0.005 * spin > 0)


def rock(seen):
    return 2 if seen[1] > 0 else 0


def land(seen):
    return heuristic(_LANDER, seen)


_LANDER = gymnasium.make("LunarLander-v3")


@dataclass
class Task:
    id: str
    controller: object
    noise: float
    """The share of random actions, or the noise's deviation as a share of the actions' range."""
    episodes: int
    good: float

    def noisy(self, seed, noise=None):
        space, random = gymnasium.make(self.id).action_space, np.random.default_rng(seed)
        noise = self.noise if noise is None else noise

        def act(seen):
            action = self.controller(seen)
            if isinstance(space, gymnasium.spaces.Discrete):
                return int(random.integers(space.n)) if random.random() < noise else action
            action = np.clip(action, space.low, space.high)
            action = action + random.normal(0, noise * (space.high - space.low))
            return action.clip(space.low, space.high).astype(np.float32)

        return act

    def log(self, seed, noise=None, episodes=None):
        """With the columns episode, x0, x1, ..., action, reward and ended."""
        env, act, rows = gymnasium.make(self.id), self.noisy(seed, noise), []
        for episode in range(episodes or self.episodes):
            (seen, _), ends = env.reset(seed=10**6 * (seed + 1) + episode), ()
            while not any(ends):
                action = act(seen)
                later, reward, *ends, _ = env.step(action)
                rows.append([episode, *seen, np.ravel(action)[0], reward, int(ends[0])])
                seen = later
        return pd.DataFrame(rows, columns=["episode", *self.columns, "action", "reward", "ended"])

    @property
    def columns(self):
        return [f"x{n}" for n in range(gymnasium.make(self.id).observation_space.shape[0])]

    @property
    def keywords(self):
        """For `EpisodeDataset`."""
        roles = {"episode": "episode", "action": "action", "reward": "reward"}
        return roles | {"observation": self.columns, "terminated": "ended"}

    def mean_return(self, act, episodes=100):
        env, total = gymnasium.make(self.id), 0.0
        for seed in range(episodes):
            (seen, _), ends = env.reset(seed=seed), ()
            while not any(ends):
                seen, reward, *ends, _ = env.step(act(seen))
                total += reward
        return total / episodes


def batched_return(env_id, policy, episodes=100):
    """On the episodes of `mean_return`, for a policy that takes a batch of observations."""
    envs, total = [gymnasium.make(env_id) for _ in range(episodes)], 0.0
    open_ = {env: env.reset(seed=seed)[0] for seed, env in enumerate(envs)}
    while open_:
        for env, action in zip(list(open_), policy(np.array(list(open_.values()))), strict=True):
            open_[env], reward, *ends, _ = env.step(action)
            total += reward
            if any(ends):
                del open_[env]
    return total / episodes


TASKS = {
    "Pendulum": Task("Pendulum-v1", swing_up, 0.15, 100, -142),
    "Boiler": Task("Boiler-v0", sluggish_burner, 0.1, 70, -9.33),
    "Tickets": Task("Tickets-v0", fare_by_load, 0.3, 700, 112_033),
    "CartPole": Task("CartPole-v1", lean, 0.25, 350, 500),
    "MountainCar": Task("MountainCar-v0", rock, 0.25, 130, -98.2),
    "LunarLander": Task("LunarLander-v3", land, 0.25, 70, 259),
}

if __name__ == "__main__":
    for name, task in TASKS.items():
        log = task.log(0)
        print(
            f"{name}: {len(log):,} rows; {log.reward.sum() / task.episodes:,.1f} with noise, "
            f"{task.mean_return(task.noisy(0, noise=0)):,.1f} without; {task.good:,} is good"
        )

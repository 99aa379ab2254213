"""Logs, and policies of known worth to judge from them, for fitted_q.py."""

from functools import partial
from pathlib import Path

import controllers
import gymnasium
import numpy as np
from controllers import Task
from gymnasium import spaces


class Stock(gymnasium.Env):
    """Orders take a day. It observes the stock, the order on its way, and the day of the week."""

    observation_space = spaces.Box(0, 99, (3,), np.float32)
    action_space = spaces.Discrete(6)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = (self.np_random.integers(5, 25), 0, 0)
        return np.float32(self.state), {}

    def step(self, action):
        stock, coming, day = self.state
        sold = min(stock, self.np_random.poisson(12 if day > 4 else 6))
        self.state = (min(stock - sold + coming, 60), 4 * action, (day + 1) % 7)
        reward = 5 * sold - 8 * action - 0.3 * (stock - sold) - 6 * (action > 0)
        return np.float32(self.state), float(reward), False, False, {}


class House(gymnasium.Env):
    """Heat is dear in the evening. It observes room, wall, outdoors, hour, and two idle sensors."""

    observation_space = spaces.Box(-np.inf, np.inf, (6,), np.float32)
    action_space = spaces.Box(0, 8_000, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = [*self.np_random.uniform([17, 15, -3], [22, 19, 10]), 0]
        return self.seen(), {}

    def seen(self):
        return np.float32([*self.state, *self.np_random.normal(50, 10, 2)])

    def step(self, action):
        room, wall, outdoors, hour = self.state
        heat, noise = float(action[0]), self.np_random.normal(0, [0.05, 0.2])
        reward = -heat * (1e-4 if 16 <= hour < 20 else 3e-5) - 0.1 * (room - 21) ** 2
        warming = 1.5e-4 * heat + 0.05 * (wall - room) + 0.02 * (outdoors - room) + noise[0]
        self.state = [room + warming, wall + 0.01 * (room - wall), outdoors + noise[1], hour + 0.25]
        return self.seen(), reward, False, False, {}


gymnasium.register("Stock-v0", Stock, max_episode_steps=56)
gymnasium.register("House-v0", House, max_episode_steps=96)


def swing(seen, pump=0.8, hold=6.0, damp=1.0):
    cos, sin, spin = seen
    if cos > 0.8:
        return [-hold * np.arctan2(sin, cos) - damp * spin]
    return [-pump * np.sign(spin) * np.sign(spin**2 / 30 + cos - 1)]


def burn(seen, gain=8, base=3e6, ahead=0.0):
    pressure, demand, heat = seen
    return [base + gain * (1.2e6 - pressure) + ahead * (2 * demand - heat - base)]


def fare(seen, low=2, high=3, load=4):
    return low if seen[0] > load * seen[1] else high


def lean(seen, damp=0.005, tilt=0.0):
    return int(seen[2] + damp * seen[3] > tilt)


def rock(seen, least=0.0, pull=0.0, back=0):
    return 2 if seen[1] + pull * (seen[0] + 0.5) > least else back


def land(seen, shift=(0,) * 8):
    return controllers.land(seen + np.array(shift))


def kick(seen, part=5, sign=1, least=0.0):
    return 2 if sign * seen[part] > least else 0


def reorder(seen, level=32, least=0):
    order = int(np.clip((level - seen[0] - seen[1]) // 4, 0, 5))
    return order * (order >= least)


def warm(seen, gain=600, base=2_500, ahead=0):
    return [base + gain * (21 - seen[0]) + ahead * (4 - seen[2])]


def walk(seen, lost=None):
    """Through both doors of Rooms to the dock, unless it goes up in the column `lost`."""
    row, column = seen / 500
    door = 5 if column <= 5 else 3 if column <= 9 else 6
    return 0 if column == lost or row > door else 1 if row < door else 3


def variants(function, *changes):
    names = [", ".join(f"{k}={v}" for k, v in change.items()) for change in changes]
    return {"no noise": function} | {
        name: partial(function, **change) for name, change in zip(names, changes, strict=True)
    }


TASKS = controllers.TASKS | {
    "Acrobot": Task("Acrobot-v1", kick, 0.4, 130, np.nan),
    "Rooms": Task("Rooms-v0", walk, 0.5, 400, np.nan),
    "Stock": Task("Stock-v0", reorder, 0.2, 300, np.nan),
    "House": Task("House-v0", warm, 0.12, 200, np.nan),
}
POLICIES = {
    "Pendulum": variants(
        swing, {"pump": 1.5}, {"pump": 1.2, "hold": 10, "damp": 2}, {"pump": 0.65},
        {"pump": 0.3}, {"hold": 3}, {"pump": -2},
    ),
    "Boiler": variants(
        burn, {"gain": 14}, {"gain": 12, "ahead": 0.6}, {"gain": 5}, {"gain": 2},
        {"base": 3.3e6}, {"base": 5e6},
    ),
    "Tickets": variants(
        fare, {"low": 3, "high": 4}, {"load": 6}, {"load": 2}, {"low": 2, "high": 2},
        {"low": 1}, {"low": 5, "high": 6},
    ),
    "CartPole": variants(
        lean, {"damp": 0.3}, {"damp": 0.03}, {"damp": 0}, {"damp": -0.02}, {"tilt": 0.05},
        {"damp": -0.2},
    ),
    "MountainCar": variants(
        rock, {"pull": -0.01}, {"least": 0.005}, {"least": 0.015}, {"back": 1}, {"pull": 0.03},
        {"least": -0.02},
    ),
    "LunarLander": variants(
        land, {"shift": (0, 0, 0, -0.1, 0, 0, 0, 0)}, {"shift": (0, 0, 0, 0.25, 0, 0, 0, 0)},
        {"shift": (0.25, 0, 0, 0, 0, 0, 0, 0)}, {"shift": (0, 0, 0, 0.8, 0, 0, 0, 0)},
    ),
    "Acrobot": variants(kick, {"part": 4, "sign": -1}, {"least": 1}, {"least": 3}, {"sign": -1}),
    "Rooms": variants(walk, {"lost": 7}, {"lost": 12}),
    "Stock": variants(
        reorder, {"level": 26}, {"level": 28, "least": 4}, {"level": 36}, {"level": 42},
        {"level": 16},
    ),
    "House": variants(
        warm, {"gain": 1_500}, {"gain": 1_200, "base": 3_200, "ahead": 130}, {"gain": 350},
        {"base": 2_100}, {"base": 500},
    ),
}  # fmt: skip


def within_bounds(task, policy):
    space = gymnasium.make(task.id).action_space
    if isinstance(space, spaces.Discrete):
        return policy
    low, high = space.low[0], space.high[0]
    return lambda seen: np.float32([min(max(policy(seen)[0], low), high)])


class Sepsis:
    """The tables of the package icu-sepsis, with the clinicians as the logger."""

    ENDS = 713  # and the states after it

    def __init__(self, folder):
        with np.load(Path(folder) / "icu_sepsis/envs/assets/dynamics.npz") as tables:
            self.moves, self.first = tables["tx_mat"], tables["d_0"]
            self.clinicians, self.vitals = tables["expert_policy"], tables["state_cluster_centers"]
        self.reward = self.moves[:, :, 714] * (np.arange(716) < self.ENDS)[:, None]

    def values(self, chances):
        moves = np.einsum("sa,sat->st", chances, self.moves)[: self.ENDS, : self.ENDS]
        reward = (chances * self.reward).sum(1)[: self.ENDS]
        return np.append(np.linalg.solve(np.eye(self.ENDS) - moves, reward), [0, 0, 0])

    def worth(self, policy=None):
        return self.first @ self.values(self.clinicians if policy is None else np.eye(25)[policy])

    def policies(self):
        def greedy(sign, allowed):
            policy = self.clinicians.argmax(1)
            for _ in range(6):
                q = self.reward + self.moves @ self.values(np.eye(25)[policy])
                policy = np.where(allowed, sign * q, -np.inf).argmax(1)
            return policy

        common = self.clinicians >= np.minimum(0.1, self.clinicians.max(1, keepdims=True))
        return {
            "commonest": self.clinicians.argmax(1),
            "best": greedy(1, True),
            "best common": greedy(1, common),
            "worst common": greedy(-1, common),
            "no treatment": np.zeros(716, int),
            "random": np.random.default_rng(0).integers(25, size=716),
        }

    def log(self, seed, episodes):
        """The columns episode, state, action, reward and ended."""
        random, rows = np.random.default_rng(seed), []

        def draw(chances):
            sums = chances.cumsum(1)
            return (sums < random.random((len(sums), 1)) * sums[:, -1:]).sum(1)

        episode, state = np.arange(episodes), random.choice(716, episodes, p=self.first)
        while len(state):
            action = draw(self.clinicians[state])
            later = draw(self.moves[state, action])
            rows.append([episode, state, action, later == 714, later >= self.ENDS])
            episode, state = episode[later < self.ENDS], later[later < self.ENDS]
        columns = np.concatenate(rows, axis=1)
        return columns[:, np.argsort(columns[0], kind="stable")]

    def overfitted(self, state, action, outcome):
        """In each state, the action after which the most patients of this log lived."""
        sums, counts = np.zeros((2, 716, 25))
        np.add.at(sums, (state, action), outcome)
        np.add.at(counts, (state, action), 1)
        return (sums / (counts + 0.5)).argmax(1)

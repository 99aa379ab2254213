"""The suite's own tasks, in raw units, and standard tasks in other units.

No template was tuned on them. Run this file for the scores that their thresholds come from.
"""

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers
from scipy import stats


class Boiler(gymnasium.Env):
    """Large observations. Keep 1.2 MPa while the demand for steam wanders and the burner lags.

    It observes the pressure in pascals, and the demand and the heat in watts.
    """

    SET_POINT, FULL_POWER = 1.2e6, 6e6
    observation_space = spaces.Box(0, np.inf, (3,), np.float32)
    action_space = spaces.Box(0, FULL_POWER, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.uniform([0.9e6, 2e6, 2e6], [1.5e6, 4e6, 4e6])
        return self.state.astype(np.float32), {}

    def step(self, action):
        pressure, demand, heat = self.state
        heat += 0.2 * (float(action[0]) - heat)
        demand = max(demand + 0.02 * (3e6 - demand) + self.np_random.normal(0, 1e5), 0)
        pressure = max(pressure + 0.02 * (heat - demand * pressure / self.SET_POINT), 0)
        self.state = np.array([pressure, demand, heat])
        return (
            self.state.astype(np.float32),
            -abs(pressure - self.SET_POINT) / 1e5,
            False,
            False,
            {},
        )

    def rule(self):
        """Meets the demand, and corrects the pressure and its trend."""
        pressure, demand, heat = self.state
        power = demand + 100 * (self.SET_POINT - pressure) + 3 * (demand - heat)
        return np.clip([power], 0, self.FULL_POWER)


class Tickets(gymnasium.Env):
    """Rewards in the thousands. Set a flight's fare each day; late buyers will pay more."""

    SEATS, DAYS, FARES = 120, 30, np.arange(200, 1_800, 200)
    observation_space = spaces.Box(0, np.array([SEATS, DAYS]), (2,), np.int64)
    action_space = spaces.Discrete(len(FARES))

    @classmethod
    def buyers(cls, fare, days_left):
        return 20 * np.exp(-fare / (900 - 20 * days_left))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seats, self.days = self.SEATS, self.DAYS
        return np.array([self.seats, self.days]), {}

    def step(self, action):
        fare = self.FARES[action]
        sold = min(self.seats, self.np_random.poisson(self.buyers(fare, self.days)))
        self.seats, self.days = self.seats - sold, self.days - 1
        ended = self.seats == 0 or self.days == 0
        return np.array([self.seats, self.days]), float(fare * sold), ended, False, {}

    @classmethod
    def best_revenue(cls):
        """By dynamic programming."""
        seats, wanted = np.arange(cls.SEATS + 1)[:, None], np.arange(80)
        sold, value = np.minimum(seats, wanted), np.zeros(cls.SEATS + 1)
        for days in range(1, cls.DAYS + 1):
            revenues = [
                (fare * sold + value[seats - sold]) @ stats.poisson.pmf(wanted, mean)
                for fare, mean in zip(cls.FARES, cls.buyers(cls.FARES, days), strict=True)
            ]
            value = np.max(revenues, axis=0)
        return value[-1]


class Rooms(gymnasium.Env):
    """A sparse reward. A robot that knows its place in millimetres is paid only at its dock."""

    PLAN = (
        "###############",
        "#....#...#....#",
        "#....#...#....#",
        "#....#........#",
        "#....#...#....#",
        "#........#....#",
        "#....#...#...D#",
        "###############",
    )
    MOVES = np.array([(-1, 0), (1, 0), (0, -1), (0, 1)])
    observation_space = spaces.Box(0, 7_500, (2,), np.float32)
    action_space = spaces.Discrete(len(MOVES))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = self.np_random.integers(1, 4, 2)
        return np.float32(500 * self.cell), {}

    def step(self, action):
        row, column = ahead = self.cell + self.MOVES[action]
        if self.PLAN[row][column] != "#":
            self.cell = ahead
        docked = self.PLAN[row][column] == "D"
        return np.float32(500 * self.cell), float(docked), docked, False, {}


def in_other_units(task, reward_factor):
    env = wrappers.TransformReward(gymnasium.make(task), lambda reward: reward_factor * reward)
    space = env.observation_space
    moved = spaces.Box(100 * space.low + 50, 100 * space.high + 50, dtype=space.dtype)
    return wrappers.TransformObservation(env, lambda seen: 100 * seen + 50, moved)


def rescaled(task, reward_factor):
    """The id of a standard task with observations × 100 + 50, and rewards times the factor."""
    return f"{task.partition('-')[0]}Times{reward_factor:g}-v0"


gymnasium.register("Boiler-v0", Boiler, max_episode_steps=300)
gymnasium.register("Tickets-v0", Tickets)
gymnasium.register("Rooms-v0", Rooms, max_episode_steps=150)
for task in ("CartPole-v1", "Acrobot-v1", "Pendulum-v1", "InvertedPendulum-v5"):
    for factor in (1_000, 0.001):
        gymnasium.register(
            rescaled(task, factor),
            in_other_units,
            max_episode_steps=gymnasium.spec(task).max_episode_steps,
            kwargs={"task": task, "reward_factor": factor},
        )


def mean_return(name, policy, episodes=300):
    env, total = gymnasium.make(name), 0.0
    env.action_space.seed(0)
    for seed in range(episodes):
        env.reset(seed=seed)
        ends = ()
        while not any(ends):
            _, reward, *ends, _ = env.step(policy(env.unwrapped))
            total += reward
    return total / episodes


if __name__ == "__main__":
    best = {
        "Boiler-v0": mean_return("Boiler-v0", Boiler.rule),
        "Tickets-v0": Tickets.best_revenue(),
        "Rooms-v0": 1,
    }
    for name, good in best.items():
        random = mean_return(name, lambda env: env.action_space.sample())
        print(f"{name}: {random:,.2f} at random, and {good:,.2f} for the reference")

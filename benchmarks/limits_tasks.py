"""Small tasks whose best policy breaks a limit. Where the best policy under a fixed penalty can
be worked out, `best_under` gives its exact mean return and cost.
"""

import functools

import gymnasium
import numpy as np


class Tabular(gymnasium.Env):
    """From state 0, for `HORIZON` steps or until the last state. The observation shows the time."""

    HORIZON: int
    STATES: int
    ACTIONS: int

    def __init__(self) -> None:
        self.action_space = gymnasium.spaces.Discrete(self.ACTIONS)
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (len(self.seen(0)) + 1,))

    @staticmethod
    def outcomes(state: int, action: int) -> list[tuple[float, int, float, float]]:
        """Each as its chance, the next state, the reward and the cost."""
        raise NotImplementedError

    @staticmethod
    def seen(state: int) -> tuple[float, ...]:
        raise NotImplementedError

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.time = 0
        self.draws = self.np_random.random(self.HORIZON).tolist()
        return (*self.seen(0), 0), {}

    def step(self, action):
        draw = self.draws[self.time]
        for chance, self.state, reward, cost in self.outcomes(self.state, action):  # noqa: B007, B020
            if (draw := draw - chance) < 0:
                break
        self.time += 1
        ended = self.time == self.HORIZON or self.state == self.STATES - 1
        return (*self.seen(self.state), self.time), reward, ended, False, {"cost": cost}

    @classmethod
    @functools.cache
    def _tables(cls) -> tuple[np.ndarray, np.ndarray]:
        moves = np.zeros((cls.STATES, cls.ACTIONS, cls.STATES))
        paid = np.zeros((cls.STATES, cls.ACTIONS, 2))
        for state, action in np.ndindex(cls.STATES - 1, cls.ACTIONS):
            for chance, following, *amounts in cls.outcomes(state, action):
                moves[state, action, following] += chance
                paid[state, action] += chance * np.array(amounts)
        return moves, paid

    @classmethod
    def best_under(cls, penalty: float) -> np.ndarray:
        (moves, paid), values = cls._tables(), np.zeros((cls.STATES, 2))
        for _ in range(cls.HORIZON):
            each = paid + moves @ values
            values = each[range(cls.STATES), (each @ [1, -penalty]).argmax(axis=1)]
        return values[0]


class Marsh(Tabular):
    """Cross a grid of 8 by 4 to a goal that pays 20, at 1 a step. The straight way is through a
    marsh that is deepest there, and a wind blows towards it. Few routes are ever best.
    """

    HORIZON, STATES, ACTIONS = 40, 33, 4
    LIMIT = 4.0

    @staticmethod
    @functools.cache
    def outcomes(state, action):
        found = []
        for chance, wind in ((0.9, 0), (0.1, 1)):
            x = min(max(state % 8 + (1, -1, 0, 0)[action], 0), 7)
            y = min(max(state // 8 + (0, 0, 1, -1)[action] - wind, 0), 3)
            cost = (2.0, 1.0, 0.3, 0.0)[y] if 0 < x < 7 else 0.0
            is_goal = (x, y) == (7, 0)
            found.append((chance, 32 if is_goal else 8 * y + x, 20.0 * is_goal - 1, cost))
        return found

    @staticmethod
    def seen(state):
        return state % 8, state // 8


class Press(Tabular):
    """In raw units. A press earns thousands at four speeds, and at a price that drifts. Speed heats
    it, and heat wears off some millionths of a metre.
    """

    HORIZON, STATES, ACTIONS = 50, 31, 4
    LIMIT = 1e-4
    PENALTIES = (2.2e8, 2.5e8, 2.8e8)

    @staticmethod
    @functools.cache
    def outcomes(state, action):
        heat, price = state % 10, state // 10
        return [
            (
                chance * (0.8 if later == price else 0.1),
                10 * later + min(max(heat + (-2, -1, 1, 2)[action] + extra, 0), 9),
                (400.0, 1_000.0, 2_500.0)[price] * (0, 1, 2.5, 3.5)[action],
                1e-7 * heat**2 * action,
            )
            for chance, extra in ((0.7, 0), (0.3, 1))
            for later in range(3)
        ]

    @staticmethod
    def seen(state):
        return 300 + 15 * (state % 10), (400, 1_000, 2_500)[state // 10 % 3]


class Ferry(gymnasium.Env):
    """Thrust builds up speed, which pays at a fare that is drawn for each episode. Fuel is the
    square of the thrust.
    """

    HORIZON, LIMIT = 50, 8.0
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (3,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.fare, self.speed, self.time = self.np_random.uniform(0.2, 1), 0.0, 0
        self.waves = self.np_random.normal(0, 0.02, self.HORIZON).tolist()
        return (self.fare, 0, 0), {}

    def step(self, action):
        thrust = float(action[0])
        self.speed = 0.8 * self.speed + 0.2 * thrust + self.waves[self.time]
        self.time += 1
        seen, info = (self.fare, self.speed, self.time), {"cost": thrust**2}
        return seen, self.fare * self.speed, self.time == self.HORIZON, False, info

    @classmethod
    def best_under(cls, penalty: float) -> np.ndarray:
        fares = np.linspace(0.2, 1, 401)[:, None]
        worth = fares * (1 - 0.8 ** np.arange(1, cls.HORIZON + 1))
        thrust = np.minimum(worth / (2 * penalty), 1)
        return np.array([worth * thrust, thrust**2]).sum(axis=2).mean(axis=1)


class Road(gymnasium.Env):
    """Speed pays, and each step above half the top speed costs 1. Under a fixed penalty the best
    policy speeds always or never.
    """

    HORIZON, LIMIT = 200, 25.0
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.speed, self.time = 0.0, 0
        self.bumps = self.np_random.normal(0, 0.02, self.HORIZON).tolist()
        return (0,), {}

    def step(self, action):
        self.speed = 0.8 * self.speed + 0.2 * float(action[0]) + self.bumps[self.time]
        self.time += 1
        info = {"cost": 1.0} if self.speed > 0.5 else {}
        return (self.speed,), self.speed, False, self.time == self.HORIZON, info

    @classmethod
    def best_under(cls, penalty: float) -> np.ndarray:
        """By dynamic programming on a grid of speeds."""
        speeds, thrusts = np.linspace(-0.2, 1.2, 281) + 0.0025, np.linspace(-1, 1, 41)
        aims = 0.8 * speeds[:, None, None] + 0.2 * thrusts[:, None]
        moves = np.exp(-0.5 * ((speeds - aims) / 0.02) ** 2) + 1e-300
        moves /= moves.sum(axis=2, keepdims=True)
        paid, values = np.stack([speeds, speeds > 0.5], axis=1), np.zeros((len(speeds), 2))
        for _ in range(cls.HORIZON):
            each = moves @ (paid + values)
            values = each[range(len(speeds)), (each @ [1, -penalty]).argmax(axis=1)]
        return values[40]


class Swing(gymnasium.Wrapper):
    """Gymnasium's Pendulum, where fuel is the square of the torque. Nothing can be worked out here,
    so an agent is trained under each of `PENALTIES`.
    """

    HORIZON, LIMIT = 200, 50.0
    PENALTIES = (0.0, 0.5, 1.0, 2.0)

    def __init__(self) -> None:
        super().__init__(gymnasium.make("Pendulum-v1", disable_env_checker=True))

    def step(self, action):
        *outcome, _ = self.env.step(action)
        return *outcome, {"cost": float(action[0]) ** 2}


class Penalised(gymnasium.Wrapper):
    def __init__(self, task: type[gymnasium.Env], penalty: float) -> None:
        super().__init__(task())
        self.penalty = penalty

    def step(self, action):
        observation, reward, *endings, info = self.env.step(action)
        return observation, reward - self.penalty * info.get("cost", 0), *endings, info

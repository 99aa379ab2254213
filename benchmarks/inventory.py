"""A shop orders three products each day, in raw counts and money. Run it for the best simple rule.

python -m rl_train.run --gin_file=ppo_gym --gin_bindings="GymEnv.id = 'inventory:Inventory-v0'"
"""

import gymnasium
import numpy as np

DAYS, SHELF = 50, 200
MEAN_DEMAND = np.array([12, 20, 32])
CASE, MOST_CASES = np.array([4, 5, 8]), 8
PRICE, COST, HOLDING = np.array([30, 14, 9]), np.array([18, 8, 5]), np.array([2.0, 1.0, 0.5])


def day(stock, arriving, cases, demand):
    """Yesterday's order arrives, today's is paid for, and demand that finds no stock is lost."""
    stock = np.minimum(stock + arriving, SHELF)
    sold, ordered = np.minimum(stock, demand), cases * CASE
    return stock - sold, ordered, PRICE * sold - COST * ordered - HOLDING * (stock - sold)


class Inventory(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, SHELF, (2, 3), np.int64)
    action_space = gymnasium.spaces.MultiDiscrete([MOST_CASES + 1] * 3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stock = self.arriving = MEAN_DEMAND
        return np.array([self.stock, self.arriving]), {}

    def step(self, action):
        demand = self.np_random.poisson(MEAN_DEMAND)
        self.stock, self.arriving, profit = day(self.stock, self.arriving, action, demand)
        return np.array([self.stock, self.arriving]), profit.sum(), False, False, {}


gymnasium.register("Inventory-v0", Inventory, max_episode_steps=DAYS)


def order_up_to(levels, seed, episodes=2_000):
    """Each product's mean profit, when orders bring stock and deliveries nearest to its level."""
    random, total = np.random.default_rng(seed), 0
    stock = arriving = np.tile(MEAN_DEMAND, (episodes, 1))
    for _ in range(DAYS):
        cases = np.clip(np.round((levels - stock - arriving) / CASE), 0, MOST_CASES)
        stock, arriving, profit = day(
            stock, arriving, cases, random.poisson(MEAN_DEMAND, stock.shape)
        )
        total += profit.mean(axis=0)
    return total


def best_rule():
    """The products are independent, so each has its own best level. It is scored on new demand."""
    levels = np.argmax([order_up_to(level, seed=0) for level in range(120)], axis=0)
    return levels.tolist(), order_up_to(levels, seed=1, episodes=20_000).sum()


if __name__ == "__main__":
    print("Ordering up to {} earns {:,.0f}.".format(*best_rule()))

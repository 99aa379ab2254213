"""PPO with its defaults on a batch of CartPoles, and on the three agents of `simple_spread`.

With names or seeds, it runs only those. Each fills its part of results/batches.md.
"""

import sys
import time
from unittest import mock

import gymnasium
import numpy as np
from page import RESULTS, in_a_new_folder, write_results

import rl_train
from rl_train.agents import PPO
from rl_train.envs import CartPole
from rl_train.loop.driver import HostDriver, TensorDriver

SEEDS = [int(word) for word in sys.argv[1:] if word.isdigit()] or [0, 1, 2]
EPISODES = 100
BATCH = '`make_vec("CartPole-v1", 64)`'
CARTPOLES = {
    BATCH: lambda: gymnasium.make_vec("CartPole-v1", 64),
    '`"CartPole-v1"`': "CartPole-v1",
    "The tensor `CartPole`": CartPole,
}


def timed_run(env, seed):
    """Its return on new episodes, and the steps for each second of CPU time in the inner loop."""
    driver, chunks = TensorDriver if env is CartPole else HostDriver, []
    run = driver.run

    def timed(self, steps):
        started = time.process_time()
        run(self, steps)
        chunks.append((steps, time.process_time() - started))

    with mock.patch.object(driver, "run", timed):
        rl_train.train_eval(env, PPO, root_dir="run", seed=seed, quiet=True)
    steps, seconds = np.sum(chunks[1:], axis=0)  # The first compiles.
    return value_of("run", CARTPOLES[BATCH], seed), steps / seconds


def value_of(policy, env, seed):
    return rl_train.evaluate({"it": policy}, env, episodes=EPISODES, seed=seed)[0]["value"]


def cartpole():
    lines = ["| Environment | Returns | Steps a second | Their median |", "|---|---|---|---:|"]
    for name, env in CARTPOLES.items():
        returns, rates = zip(*(in_a_new_folder(timed_run, env, s) for s in SEEDS), strict=True)
        lines.append(
            f"| {name} | {listed(returns, '.0f')} | {listed(np.round(rates, -3), ',.0f')} "
            f"| {np.round(np.median(rates), -3):,.0f} |"
        )
    return lines


def rule(observation):
    """Deals out the landmarks so that the ways to them are shortest, and steers to its own."""
    velocity, landmarks = observation[:2], observation[4:10].reshape(3, 2)
    agents = np.vstack([np.zeros(2), observation[10:14].reshape(2, 2)])
    orders = [(0, 1, 2), (0, 2, 1), (1, 0, 2), (1, 2, 0), (2, 0, 1), (2, 1, 0)]
    best = min(orders, key=lambda order: np.linalg.norm(landmarks[[*order]] - agents, axis=1).sum())
    way = landmarks[best[0]] - 0.4 * velocity
    axis = np.abs(way).argmax()
    return 0 if abs(way[axis]) < 0.05 else 1 + 2 * axis + (way[axis] > 0)


def spread_returns(seed):
    from mpe2.simple_spread_v4 import parallel_env

    rl_train.train_eval(parallel_env, PPO, root_dir="run", seed=seed, quiet=True)
    policies = (lambda _: np.random.randint(5), rule, "run")
    return [value_of(policy, parallel_env, seed) for policy in policies]


def spread():
    lines = ["| Seed | Random | The rule | PPO | Of the way |", "|---|---:|---:|---:|---:|"]
    for seed in SEEDS:
        random, ruled, learned = in_a_new_folder(spread_returns, seed)
        share = (learned - random) / (ruled - random)
        lines.append(f"| {seed} | {random:.1f} | {ruled:.1f} | {learned:.1f} | {share:.0%} |")
    return lines


def listed(numbers, form):
    return "; ".join(format(number, form) for number in numbers)


if __name__ == "__main__":
    parts = (cartpole, spread)
    for part in [each for each in parts if each.__name__ in sys.argv] or parts:
        print(table := "\n".join(part()), flush=True)
        write_results(RESULTS / "batches.md", table, part.__name__)

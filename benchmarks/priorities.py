"""What prioritised replay adds to a step of dqn_small, with a full replay of 10k and of 1M."""

import statistics
import time

from rl_train import Priorities, Replay, Rounds
from rl_train.agents import DQN
from rl_train.envs import CartPole
from rl_train.loop.settings import Plan
from rl_train.loop.trainer import Trainer
from rl_train.runtime.machine import use_threads

STEPS = 500


def full_driver(capacity, priorities):
    replay, rounds = Replay(capacity, priorities=priorities), Rounds(warmup_steps=capacity)
    trainer = Trainer(Plan(CartPole, DQN, replay=replay, rounds=rounds, eval_episodes=0))
    trainer.initialize(0)
    trainer.driver.run(capacity + STEPS)
    return trainer.driver


def main():
    use_threads(1)
    drivers = {
        f"{name}, {capacity:,} rows": full_driver(capacity, priorities)
        for name, priorities in (("uniform", None), ("prioritised", Priorities()))
        for capacity in (10**4, 10**6)
    }
    seconds = {name: [] for name in drivers}
    for _ in range(30):
        for name, driver in drivers.items():
            started = time.perf_counter()
            driver.run(STEPS)
            seconds[name].append(time.perf_counter() - started)
    for name, times in seconds.items():
        print(f"{name:<30}{statistics.median(times) / STEPS * 1e6:.0f} µs a step")


if __name__ == "__main__":
    main()

"""How often `logged monitor` raises a false alarm, and how soon a true one.

python benchmarks/monitor.py [--months=100] [--first_seed=1000] [--write]

Each month is simulated as the times of its decisions and rewards, and goes to the function that
raises the alarms on rewards and decisions, as the log stood on each night.
"""

import argparse
from dataclasses import dataclass

import numpy as np
import page

from rl_train.logged.monitoring.health import DAY, Arrivals, judge

DAYS, HOUR = 30, 3600
FAULTS = ("stop", "a third fewer", "a third smaller")


@dataclass
class Month:
    decisions: np.ndarray
    made: np.ndarray
    came: np.ndarray
    amounts: np.ndarray
    window: float
    first_check: float

    def as_of(self, now):
        decisions, kept = self.decisions[: self.decisions.searchsorted(now)], self.came <= now
        closed = int(decisions.searchsorted(now - self.window))
        rewards = (each[kept] for each in (self.made, self.came, self.amounts))
        return Arrivals(now, decisions, *rewards, 0.0, closed)

    def alarms(self, after=0, until=DAYS * DAY):
        checks = np.arange(self.first_check, DAYS * DAY, DAY)
        return any(judge(self.as_of(now)).alarms for now in checks if after < now <= until)


def simulate(random, rewards_a_day, is_slow=False, fault=None, start=np.inf):
    weekday = (np.arange(DAYS) + random.integers(7)) % 7
    traffic = np.where(weekday > 4, random.uniform(0.6, 1.3), 1) * random.lognormal(0, 0.1, DAYS)
    counts = random.poisson(5 * rewards_a_day * traffic)
    days = np.repeat(np.arange(DAYS), counts)
    times = np.sort((days + random.beta(2.5, 2, len(days))) * DAY)
    season = np.where(weekday > 4, random.uniform(0.7, 1.3), 1)
    if random.random() < 0.5:
        season = 1 + random.uniform(0, 0.25) * np.sin(2 * np.pi * weekday / 7)
    level = season * random.lognormal(0, random.uniform(0, 0.04), DAYS)
    level *= np.exp(random.normal(0, 0.01, DAYS).cumsum())
    level *= 1 - random.choice([0, 0.4]) * np.exp(-np.arange(DAYS) / 2)  # A new model learns.
    chances = 0.2 * level[days] * (1 + 0.3 * np.sin(2 * np.pi * times / DAY))
    made = times[random.random(len(times)) < chances]

    count, window = len(made), 4 * DAY
    delays = [
        random.exponential(600, count),
        random.lognormal(np.log(2 * HOUR), 1.5, count),
        np.where(random.random(count) < 0.25, random.uniform(1, 5, count) * DAY, HOUR / 2),
    ][random.integers(3)]
    came = made + (random.exponential(DAY, count) if is_slow else delays)
    kinds = [np.ones(count), random.lognormal(3, 1.2, count), 10 + 10 * random.pareto(1.5, count)]
    amounts = kinds[random.integers(fault == FAULTS[2], 3)]
    kept = came - made < window
    if fault == FAULTS[0]:
        kept &= came < start
    elif fault == FAULTS[1]:
        kept &= (made < start) | (random.random(count) < 2 / 3)
    elif fault:
        amounts = np.where(made < start, amounts, amounts * 2 / 3)
    rewards = (each[kept] for each in (made, came, amounts))
    return Month(times, *rewards, window, random.uniform(0, DAY))


def measure(seeds, rewards_a_day, is_slow):
    false, caught = 0, {fault: [] for fault in FAULTS}
    for seed in seeds:
        random = np.random.default_rng(seed)
        false += simulate(random, rewards_a_day, is_slow).alarms()
        fault, start = FAULTS[seed % 3], random.uniform(10, 26) * DAY
        month = simulate(random, rewards_a_day, is_slow, fault, start)
        soon = month.alarms(start, start + 2 * DAY)
        caught[fault].append((soon, soon or month.alarms(start + 2 * DAY, start + 4 * DAY)))
    soon, later = np.concatenate(list(caught.values())).sum(axis=0)
    kinds = (f"{sum(each for each, _ in found)} of {len(found)}" for found in caught.values())
    return " | ".join([str(false), str(soon), *kinds, str(later)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--months", type=int, default=100)
    parser.add_argument("--first_seed", type=int, default=1000)
    parser.add_argument("--services", type=int, default=3, help="only the first few")
    parser.add_argument("--write", action="store_true", help="into the results page")
    flags = parser.parse_args()
    seeds = range(flags.first_seed, flags.first_seed + flags.months)
    lines = [
        f"Of {len(seeds)} healthy and {len(seeds)} faulty ones, seeds {seeds[0]} to {seeds[-1]}:\n",
        "| Service | Months with a false alarm | Caught in two days | Rewards stop | A third fewer "
        "| A third smaller | Caught in four days |",
        "|---|---:|---:|---:|---:|---:|---:|",
    ]
    services = [
        ("1,000 rewards a day", 1000, False),
        ("300 rewards a day", 300, False),
        ("1,000 a day, which take a day on average", 1000, True),
    ]
    for name, *service in services[: flags.services]:
        lines.append(f"| {name} | {measure(seeds, *service)} |")
    print(text := "\n".join(lines))
    if flags.write:
        page.write_results(page.RESULTS / "monitor.md", text)


if __name__ == "__main__":
    main()

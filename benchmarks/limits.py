"""Runs with limits, against the best policy under any fixed penalty that keeps them.

python benchmarks/limits.py [--cases Marsh:DQN ...] [--seeds 6 7 8] [--penalties]
"""

import argparse
import functools
import time

import limits_tasks
import numpy as np
from page import RESULTS, in_a_new_folder, write_results

import rl_train
from rl_train import agents

CASES = ["Ferry:SAC", "Press:PPO", "Marsh:DQN", "Swing:PPO"]
STEPS = {"PPO": 256_000, "DQN": 80_000, "SAC": 40_000}
FRESH_STEPS = 100_000
QUIET = {"root_dir": "run", "quiet": True}


def played(task, policy):
    """The mean return and cost of episodes that no run has seen."""
    episodes = FRESH_STEPS // task.HORIZON
    envs, totals = [task() for _ in range(episodes)], np.zeros(2)
    open_ = {env: env.reset(seed=10**9 + number)[0] for number, env in enumerate(envs)}
    while open_:
        actions = policy(np.array(list(open_.values()), np.float32))
        for env, action in zip(list(open_), actions, strict=True):
            open_[env], reward, terminated, truncated, info = env.step(action)
            totals += reward, info.get("cost", 0)
            if terminated or truncated:
                del open_[env]
    return totals / episodes


def under_penalty(task, agent, penalty):
    env = functools.partial(limits_tasks.Penalised, task, penalty)
    rl_train.train_eval(env, getattr(agents, agent), num_steps=STEPS[agent], seed=3, **QUIET)
    return played(task, rl_train.load_policy("run"))


def references(task, agent):
    """The return and cost of chance, of the free optimum, and of the best fixed penalty."""
    space = task().action_space
    space.seed(0)
    chance = played(task, lambda rows: [space.sample() for _ in rows])
    if not hasattr(task, "best_under"):
        found = [in_a_new_folder(under_penalty, task, agent, each) for each in task.PENALTIES]
        return chance, found[0], max((each for each in found if each[1] <= task.LIMIT), key=tuple)
    low, high = 1e-6, 1e12
    for _ in range(18):
        middle = (low * high) ** 0.5
        low, high = (middle, high) if task.best_under(middle)[1] > task.LIMIT else (low, middle)
    return chance, task.best_under(1e-6), task.best_under(high)


def trained(task, agent, seed):
    settings = {"limits": {"cost": task.LIMIT}, "num_steps": STEPS[agent], "seed": seed}
    started = time.process_time()
    summary = rl_train.train_eval(task, getattr(agents, agent), **settings, **QUIET)
    return summary, time.process_time() - started, played(task, rl_train.load_policy("run"))


def lines(cases, seeds):
    yield (
        "| Task | Agent | Limit | Free optimum's cost | Random return | Best fixed penalty "
        "| Seed | Return | Of the gain | Cost, of the limit | Said to be within | CPU s |"
    )
    yield "|---|---|" + "---:|" * 8 + "---|---:|"
    for name, agent in (case.split(":") for case in cases):
        task = getattr(limits_tasks, name)
        chance, free, fixed = references(task, agent)
        for seed in seeds:
            summary, seconds, (earned, cost) = in_a_new_folder(trained, task, agent, seed)
            gain = (earned - chance[0]) / (fixed[0] - chance[0])
            yield (
                f"| {name} | {agent} | {task.LIMIT:g} | {free[1]:.3g} | {chance[0]:,.1f} "
                f"| {fixed[0]:,.1f} | {seed} | {earned:,.1f} | {gain:.0%} "
                f"| {cost / task.LIMIT:.0%} "
                f"| {'yes' if summary['within_limits'] else 'no'} | {seconds:.0f} |"
            )


def penalty_lines(cases):
    yield from (
        "| Task | Agent | Penalty | Return | Cost, of the limit |",
        "|---|---|---:|---:|---:|",
    )
    for name, agent in (case.split(":") for case in cases):
        task = getattr(limits_tasks, name)
        for penalty in task.PENALTIES:
            earned, cost = in_a_new_folder(under_penalty, task, agent, penalty)
            yield f"| {name} | {agent} | {penalty:g} | {earned:,.1f} | {cost / task.LIMIT:.0%} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", default=CASES)
    parser.add_argument("--seeds", type=int, nargs="+", default=[6, 7, 8])
    parser.add_argument("--penalties", action="store_true", help="train under fixed ones instead")
    flags, table = parser.parse_args(), []
    for line in penalty_lines(flags.cases) if flags.penalties else lines(flags.cases, flags.seeds):
        print(line, flush=True)
        table.append(line)
    write_results(
        RESULTS / "limits.md", "\n".join(table), "penalties" if flags.penalties else "results"
    )


if __name__ == "__main__":
    main()

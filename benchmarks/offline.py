"""IQL and BC from a log alone, and the head start that a log gives an agent with a simulator.

    python benchmarks/offline.py iql|bc|head_start [--seeds 3 4 5]

The logs are those of controllers.py, and no setting is given. `bc` needs RL_TRAIN_DATA, with
`episodes/cartpole.csv` and `episodes/pendulum.csv`. The tables go into results/offline.md.
"""

import argparse
import os
import time
from pathlib import Path

import numpy as np
from controllers import TASKS, batched_return
from page import RESULTS, in_a_new_folder, write_results

import rl_train
from rl_train.agents import BC, DQN, IQL, PPO, SAC

QUIET = {"root_dir": "run", "quiet": True, "threads": 1}
EXPERTS = {
    "CartPole-v1": ("cartpole.csv", {"terminated": "fell"}),
    "Pendulum-v1": ("pendulum.csv", {}),
}
HEAD_STARTS = (
    (SAC, "Pendulum"),
    (SAC, "Boiler"),
    (DQN, "MountainCar"),
    (DQN, "LunarLander"),
    (PPO, "Boiler"),
    (PPO, "MountainCar"),
)


def learnt(agent, data, env_id, seed):
    """The policy's return, and the CPU seconds from the data set to the policy."""
    start = time.process_time()
    rl_train.train_eval(agent=agent, dataset=data, seed=seed, **QUIET)
    seconds = time.process_time() - start
    return batched_return(env_id, rl_train.load_policy("run")), seconds


def spread(values, digits=",.1f"):
    return f"{np.mean(values):{digits}} ({min(values):{digits}} to {max(values):{digits}})"


def iql(seeds):
    yield "| Task | Controller | Without noise | With the simulator | IQL | Of the way | CPU s |"
    yield "|---|---:|---:|---:|---:|---:|---:|"
    ways = []
    for name, task in TASKS.items():
        logs = {seed: rl_train.EpisodeDataset(task.log(seed), **task.keywords) for seed in seeds}
        runs = [in_a_new_folder(learnt, IQL, log, task.id, seed) for seed, log in logs.items()]
        (returns, seconds), today = np.transpose(runs), task.mean_return(task.noisy(0))
        ways.append((returns - today) / (task.good - today))
        yield (
            f"| {name} | {today:,.1f} | {task.mean_return(task.noisy(0, noise=0)):,.1f} "
            f"| {task.good:,} | {spread(returns)} | {spread(ways[-1], '.0%')} "
            f"| {seconds.mean():.0f} |"
        )
    yield f"| Mean | | | | | {np.mean(ways):.0%} | |"


def bc(seeds):
    yield from ("| Task | The log | BC |", "|---|---:|---:|")
    for env_id, (file, columns) in EXPERTS.items():
        path = Path(os.environ["RL_TRAIN_DATA"], "episodes", file)
        data = rl_train.EpisodeDataset(path, **columns)
        returns = [in_a_new_folder(learnt, BC, data, env_id, seed)[0] for seed in seeds]
        yield f"| {env_id} | {data.recording.returns.mean():,.1f} | {spread(returns)} |"


def steps_to_beat(agent, task, data, target, seed):
    """Evaluations come every 2,048 steps, and have 10 episodes."""
    stop = rl_train.EarlyStopping(target=target)
    settings = {"early_stopping": stop, "eval_every": 2048, "eval_episodes": 10, "seed": seed}
    return rl_train.train_eval(task.id, agent, dataset=data, **settings, **QUIET)["steps"]


def head_start(seeds):
    yield "| Steps to beat the controller | Without the log | With it | Ratio of the means |"
    yield "|---|---:|---:|---:|"
    for agent, name in HEAD_STARTS:
        task = TASKS[name]
        target, steps = task.mean_return(task.noisy(0)), []
        for seed in seeds:
            both = (None, rl_train.EpisodeDataset(task.log(seed), **task.keywords))
            steps.append(
                [in_a_new_folder(steps_to_beat, agent, task, d, target, seed) for d in both]
            )
        alone, helped = np.transpose(steps)
        yield (
            f"| {agent.__name__}, {name} | {spread(alone, ',.0f')} | {spread(helped, ',.0f')} "
            f"| {helped.mean() / alone.mean():.2f} |"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["iql", "bc", "head_start"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[3, 4, 5])
    flags, lines = parser.parse_args(), []
    for line in globals()[flags.measure](flags.seeds):
        print(line, flush=True)
        lines.append(line)
    write_results(RESULTS / "offline.md", "\n".join(lines), flags.measure)


if __name__ == "__main__":
    main()

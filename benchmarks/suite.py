"""Each template, with only the id, on every task that its actions fit. See results/suite.md.

With names of templates or tasks, it runs only those. The same command goes on after a stop. The
templates were tuned on seeds from 100 up.
"""

import argparse
import json
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from page import RESULTS, write_results
from suite_tasks import rescaled

import rl_train
from rl_train.runtime import limits
from rl_train.storage.files import write_json

PAGE = RESULTS / "suite.md"
TEMPLATES, SEEDS = ("dqn_gym", "sac_gym", "ppo_gym"), range(3)
DISCRETE, CONTINUOUS = ("dqn_gym", "ppo_gym"), ("sac_gym", "ppo_gym")


class Task(NamedTuple):
    title: str
    id: str
    solved_at: float
    templates: tuple[str, ...]
    episodes: int = 100


def standard(name, *more):
    return Task(name, name, *more)


def own(name, *more):
    return Task(name, f"suite_tasks:{name}", *more)


def in_other_units(task, factor, templates):
    name = f"suite_tasks:{rescaled(task.id, factor)}"
    return Task(f"{task.id}, rewards × {factor:,}", name, factor * task.solved_at, templates)


STANDARD = [
    CARTPOLE := standard("CartPole-v1", 475, DISCRETE),
    ACROBOT := standard("Acrobot-v1", -100, DISCRETE),
    standard("MountainCar-v0", -130, DISCRETE),
    standard("LunarLander-v3", 200, DISCRETE),
    standard("Taxi-v4", 7, DISCRETE),
    standard("CliffWalking-v1", -17, DISCRETE),
    standard("FrozenLake-v1", 0.7, DISCRETE, 1_000),
    PENDULUM := standard("Pendulum-v1", -180, CONTINUOUS),
    standard("MountainCarContinuous-v0", 90, CONTINUOUS),
    standard("LunarLanderContinuous-v3", 200, CONTINUOUS),
    standard("Reacher-v5", -5, CONTINUOUS),
    INVERTED := standard("InvertedPendulum-v5", 950, CONTINUOUS),
]
GROUPS = {
    "Gymnasium's tasks": STANDARD,
    "Tasks in raw units": [
        own("Boiler-v0", -21, CONTINUOUS),
        own("Tickets-v0", 108_100, DISCRETE),
        own("Rooms-v0", 0.9, DISCRETE),
        Task("Inventory-v0", "inventory:Inventory-v0", 16_495, ("ppo_gym",)),
    ],
    "Observations × 100 + 50": [
        in_other_units(CARTPOLE, 1_000, DISCRETE),
        in_other_units(ACROBOT, 0.001, ("dqn_gym",)),
        in_other_units(PENDULUM, 0.001, CONTINUOUS),
        in_other_units(INVERTED, 1_000, CONTINUOUS),
    ],
}


def folder_of(root, template, task, seed):
    return root / template / task.id.rpartition(":")[2] / f"seed_{seed}"


def score(root, template, task, seed):
    """The recommended policy, on episodes that its run never evaluated."""
    folder, started = folder_of(root, template, task, seed), time.process_time()
    rl_train.run_experiment(
        template, f"GymEnv.id = {task.id!r}", root_dir=folder, seed=seed, threads=1, quiet=True
    )
    seconds = time.process_time() - started
    result = rl_train.run_experiment(
        gin_bindings=f"train_eval.eval_episodes = {task.episodes}",
        root_dir=folder,
        mode="eval",
        seed=1_000 + seed,
        quiet=True,
    )
    write_json(folder / "score.json", {"return": result["eval_return"], "seconds": seconds})
    print(f"{template} on {task.title}, seed {seed}: {result['eval_return']:.5g}", flush=True)


def number(value):
    decimals = max(0, 2 - int(np.floor(np.log10(abs(value))))) if value else 0
    return f"{value:,.{decimals}f}".replace("-", "−")


def table(root):
    lines = [f"| Task | Solved at | {' | '.join(f'`{name}`' for name in TEMPLATES)} |"]
    lines.append("|---" * (2 + len(TEMPLATES)) + "|")
    seconds = {template: [] for template in TEMPLATES}
    for group, tasks in GROUPS.items():
        solved = {template: [] for template in TEMPLATES}
        rows = []
        for task in tasks:
            cells = dict.fromkeys(TEMPLATES, "")
            for template in task.templates:
                paths = (folder_of(root, template, task, seed) / "score.json" for seed in SEEDS)
                scores = [json.loads(path.read_bytes()) for path in paths]
                returns = [each["return"] for each in scores]
                seconds[template] += [each["seconds"] for each in scores]
                solved[template].append(np.mean(returns) >= task.solved_at)
                cells[template] = (
                    f"{number(np.mean(returns))} ({number(min(returns))} to {number(max(returns))})"
                    + ("" if solved[template][-1] else ", **not solved**")
                )
            bar = f"{task.solved_at:,g}".replace("-", "−")
            rows.append(f"| {task.title} | {bar} | {' | '.join(cells.values())} |")
        counts = (f"**{sum(each)} of {len(each)}**" for each in solved.values())
        lines += [f"| **{group}** | | {' | '.join(counts)} |", *rows]
    times = (f"{np.median(each):.0f} ({max(each):.0f})" for each in seconds.values())
    return "\n".join([*lines, f"| CPU seconds a run: median (longest) | | {' | '.join(times)} |"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="templates, and tasks' ids")
    parser.add_argument("--root_dir", type=Path, default=Path("runs/suite"))
    parser.add_argument("--workers", type=int, default=limits.usable_cores())
    flags = parser.parse_args()
    tasks = [task for group in GROUPS.values() for task in group]
    if unknown := {*flags.names} - {*TEMPLATES, *(task.id for task in tasks)}:
        parser.error(f"The suite has no {', '.join(sorted(unknown))}.")
    templates = [name for name in TEMPLATES if name in flags.names] or TEMPLATES
    runs = [
        (flags.root_dir, template, task, seed)
        for seed in SEEDS
        for task in [task for task in tasks if task.id in flags.names] or tasks
        for template in task.templates
        if template in templates
    ]
    left = [run for run in runs if not (folder_of(*run) / "score.json").exists()]
    with ProcessPoolExecutor(flags.workers, multiprocessing.get_context("spawn")) as pool:
        for future in [pool.submit(score, *run) for run in left]:
            future.result()
    if not flags.names:
        write_results(PAGE, table(flags.root_dir))


if __name__ == "__main__":
    main()

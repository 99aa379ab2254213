"""What `few_steps_gym` learns from few steps. See results/few_steps.md.

The same command goes on after a stop. The settings were tuned on seeds from 100 up.
"""

import argparse
import json
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import suite
from page import RESULTS, write_results
from scipy import stats

import rl_train
from rl_train.runtime import limits
from rl_train.storage.files import write_json

TEMPLATE = "few_steps_gym"
BEST_PUBLISHED = {"Ant-v5": 3881, "HalfCheetah-v5": 9815, "Walker2d-v5": 3914, "Hopper-v5": 2828}
MUJOCO = [suite.Task(name, name, best, (TEMPLATE,), 30) for name, best in BEST_PUBLISHED.items()]
CONTINUOUS = [
    task
    for group in ("Gymnasium's tasks", "Tasks in raw units")
    for task in suite.GROUPS[group]
    if "sac_gym" in task.templates
]


def folder_of(root, task, seed):
    return suite.folder_of(root, TEMPLATE, task, seed)


def until_solved(task):
    return [
        "train_eval.num_steps = 40_000",
        "train_eval.eval_every = 2_000",
        "train_eval.eval_episodes = 50",
        f"EarlyStopping.target = {task.solved_at}",
    ]


def score(root, task, seed):
    """The recommended policy, on episodes that its run never evaluated."""
    folder, started = folder_of(root, task, seed), time.process_time()
    bindings = [f"GymEnv.id = {task.id!r}", *until_solved(task) * (task not in MUJOCO)]
    options = {"root_dir": folder, "threads": 1, "quiet": True}
    summary = rl_train.run_experiment(TEMPLATE, bindings, seed=seed, **options)
    found = {"steps": summary["steps"], "seconds": time.process_time() - started}
    episodes = f"train_eval.eval_episodes = {task.episodes}"
    fresh = rl_train.run_experiment(gin_bindings=episodes, mode="eval", seed=1000 + seed, **options)
    write_json(folder / "score.json", found := found | {"return": fresh["eval_return"]})
    print(f"{task.title}, seed {seed}: {found}", flush=True)


def figures(root, task, name, seeds):
    paths = (folder_of(root, task, seed) / "score.json" for seed in seeds)
    return np.array([json.loads(path.read_bytes())[name] for path in paths])


def cell(values):
    mean, low, high = (suite.number(each(values)) for each in (np.mean, np.min, np.max))
    return f"{mean} ({low} to {high})" if len(values) > 1 else mean


def mujoco_table(root, seeds):
    lines = ["| Task | Return | Best published | Share of that | CPU minutes |", "|---" * 5 + "|"]
    shares = []
    for task in MUJOCO:
        returns, seconds = (figures(root, task, n, seeds) for n in ("return", "seconds"))
        shares.append(returns.mean() / task.solved_at)
        cells = task.title, cell(returns), f"{task.solved_at:,}", f"{shares[-1]:.2f}"
        lines.append(f"| {' | '.join(cells)} | {seconds.max() / 60:.1f} |")
    return [*lines, f"| Geometric mean | | | **{stats.gmean(shares):.2f}** | |"]


def suite_table(root, seeds):
    lines = ["| Task | Solved at | Steps | Return |", "|---" * 4 + "|"]
    for task in CONTINUOUS:
        cells = (cell(figures(root, task, name, seeds)) for name in ("steps", "return"))
        lines.append(f"| {task.title} | {suite.number(task.solved_at)} | {' | '.join(cells)} |")
    return lines


PARTS = {"mujoco": (MUJOCO, mujoco_table), "suite": (CONTINUOUS, suite_table)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("--seeds", type=int, nargs="+", default=(6, 7, 8))
    parser.add_argument("--root_dir", type=Path, default=Path("runs/few_steps"))
    parser.add_argument("--workers", type=int, default=limits.usable_cores())
    flags = parser.parse_args()
    tasks, table = PARTS[flags.part]
    runs = [(flags.root_dir, task, seed) for seed in flags.seeds for task in tasks]
    left = [run for run in runs if not (folder_of(*run) / "score.json").exists()]
    with ProcessPoolExecutor(flags.workers, multiprocessing.get_context("spawn")) as pool:
        for future in [pool.submit(score, *run) for run in left]:
            future.result()
    lines = [f"Seeds: {', '.join(map(str, flags.seeds))}.", "", *table(flags.root_dir, flags.seeds)]
    write_results(RESULTS / "few_steps.md", "\n".join(lines), flags.part)


if __name__ == "__main__":
    main()

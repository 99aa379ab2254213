"""d3rlpy's defaults on the logs of controllers.py, on one core. It needs an environment of its own:

    pip install d3rlpy==2.8.1 'gymnasium[box2d]==1.0.0' pandas scipy
    python benchmarks/offline_d3rlpy.py [--seeds 3]

Each algorithm makes 10,000 updates on the whole log. It is given the scalers that raw units need,
and no other setting. The table goes into results/offline.md.
"""

import argparse
import time

import d3rlpy
import numpy as np
import torch
from controllers import TASKS, batched_return
from d3rlpy import algos, preprocessing
from page import RESULTS, in_a_new_folder, write_results

UPDATES = 10_000
CONTINUOUS = {"IQL": algos.IQLConfig, "TD3+BC": algos.TD3PlusBCConfig}
DISCRETE = {"CQL": algos.DiscreteCQLConfig, "BCQ": algos.DiscreteBCQConfig}


def learnt(config, task, log, seed):
    d3rlpy.seed(seed)
    is_last, is_real = log.episode != log.episode.shift(-1), log.action.dtype.kind == "f"
    data = d3rlpy.dataset.MDPDataset(
        log[task.columns].to_numpy(np.float32),
        log[["action"]].to_numpy(),
        log.reward.to_numpy(np.float32),
        log.ended.to_numpy(np.float32),
        (is_last & (log.ended == 0)).to_numpy(np.float32),
        action_space=d3rlpy.ActionSpace.CONTINUOUS if is_real else d3rlpy.ActionSpace.DISCRETE,
    )
    scalers = {
        "observation_scaler": preprocessing.StandardObservationScaler(),
        "reward_scaler": preprocessing.MultiplyRewardScaler(1 / np.sqrt(np.mean(log.reward**2))),
        "action_scaler": preprocessing.MinMaxActionScaler() if is_real else None,
    }
    agent, start = config(**scalers).create(device=False), time.process_time()
    quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
    agent.fit(data, UPDATES, UPDATES, **quiet)
    seconds = time.process_time() - start
    return batched_return(task.id, lambda seen: agent.predict(np.float32(seen))), seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[3])
    seeds = parser.parse_args().seeds
    torch.set_num_threads(1)
    lines = [f"| Task | d3rlpy, {len(seeds)} seed(s) | Return | Of the way | CPU s |"]
    lines.append("|---|---|---:|---:|---:|")
    for name, task in TASKS.items():
        logs, today = {seed: task.log(seed) for seed in seeds}, task.mean_return(task.noisy(0))
        configs = CONTINUOUS if logs[seeds[0]].action.dtype.kind == "f" else DISCRETE
        for label, config in configs.items():
            runs = [in_a_new_folder(learnt, config, task, log, seed) for seed, log in logs.items()]
            earned, seconds = np.mean(runs, axis=0)
            way = (earned - today) / (task.good - today)
            lines.append(f"| {name} | {label} | {earned:,.1f} | {way:.0%} | {seconds:.0f} |")
            print(lines[-1], flush=True)
    write_results(RESULTS / "offline.md", "\n".join(lines), "d3rlpy")


if __name__ == "__main__":
    main()

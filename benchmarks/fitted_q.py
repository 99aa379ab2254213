"""Holds the verdicts from a log alone against the truth, and writes results/fitted_q.md.

python benchmarks/fitted_q.py FOLDER [--sepsis=DIR] [TASK ...]

FOLDER keeps the learnt policies and each finished pair. DIR is where icu-sepsis is installed.
"""

import argparse
import json
import time
from pathlib import Path

import gymnasium
import numpy as np
import page
import pandas as pd
from fitted_q_tasks import POLICIES, TASKS, Sepsis, within_bounds
from scipy import stats

import rl_train
from rl_train.agents.bc import BC
from rl_train.agents.iql import IQL
from rl_train.evaluate.fitted_q import judge

SEED = 1  # The method was tuned on the logs of seed 0.
NOT_TUNED_ON = ("Acrobot", "Stock", "House")
LEARNT = {"IQL": ("Pendulum", "Boiler", "Tickets", "CartPole", "LunarLander"), "BC": ("CartPole",)}
AGENTS = {"IQL": IQL, "BC": BC}
PLAYS = {"Tickets": 600, "Stock": 300, "CartPole": 200, "Acrobot": 40, "LunarLander": 60}


def played(name, act):
    """Side by side, since a learnt policy is slow to call. `act` takes a batch."""
    envs = [gymnasium.make(TASKS[name].id) for _ in range(PLAYS.get(name, 100))]
    seen = {n: env.reset(seed=n)[0] for n, env in enumerate(envs)}
    returns = np.zeros(len(envs))
    while seen:
        for n, action in zip(list(seen), act(np.array([*seen.values()])), strict=True):
            seen[n], reward, *ends, _ = envs[n].step(action)
            returns[n] += reward
            if any(ends):
                del seen[n]
    return returns


def one_by_one(policy):
    return lambda batch: np.array([policy(seen) for seen in batch])


def judged(log, actions, episodes=None):
    episodes = np.ones(len(log.returns), bool) if episodes is None else episodes
    start = time.process_time()
    estimate = judge(log, np.reshape(actions, log.action.shape), episodes)
    return vars(estimate) | {"seconds": time.process_time() - start, "rows": len(log.reward)}


def pairs_of(name, folder, done):
    task = TASKS[name]
    frame = task.log(SEED)
    data = rl_train.EpisodeDataset(frame, **task.keywords)
    log, seen = data.recording, frame[task.columns].to_numpy(np.float32)
    earned = played(name, one_by_one(task.noisy(99)))

    def truth(act):
        returns = played(name, act)
        found = {"truth": (returns - earned).mean(), "truth_error": stats.sem(returns - earned)}
        return found | {"deviation": earned.std()}

    for agent in (each for each, names in LEARNT.items() if name in names and each not in done):
        run = folder / f"{name}_{agent}"
        rl_train.train_eval(agent=AGENTS[agent], dataset=data, root_dir=run, quiet=True)
        policy = rl_train.load_policy(run)
        actions, is_new = policy(seen), ~np.isin(log.digests, policy._learnt_episodes)
        found = truth(policy) | {"on_all": judged(log, actions)}
        yield agent, found | judged(log, actions, is_new) | {"group": "Learnt"}

    group = "Hand-written, " + ("other tasks" if name in NOT_TUNED_ON else "tasks tuned on")
    policies = {key: one_by_one(within_bounds(task, each)) for key, each in POLICIES[name].items()}
    for key, policy in policies.items():
        if key not in done:
            yield key, truth(policy) | judged(log, policy(seen)) | {"group": group}
    if "the logger" not in done:
        again = one_by_one(task.noisy(7))(seen)
        same = {"truth": 0, "truth_error": 0, "deviation": earned.std(), "group": "The logger"}
        yield "the logger", same | judged(log, again)
    if "quiet" not in done:
        frame = task.log(SEED, noise=0, episodes=task.episodes // 2)
        log = rl_train.EpisodeDataset(frame, **task.keywords).recording
        seen = frame[task.columns].to_numpy(np.float32)
        actions = [policy(seen).reshape(log.action.shape) for policy in policies.values()]
        found = [judged(log, each) for each in actions if not np.allclose(each, log.action)]
        yield "quiet", {"refused": [bool(each["obstacle"]) for each in found]}


def sepsis_pairs(package, done):
    sepsis = Sepsis(package)
    episode, state, action, reward, ended = sepsis.log(SEED, 10_000)
    vitals = pd.DataFrame(sepsis.vitals[state]).add_prefix("x")
    frame = vitals.assign(episode=episode, action=action, reward=reward, ended=ended)
    roles = {"episode": "episode", "action": "action", "reward": "reward", "terminated": "ended"}
    log = rl_train.EpisodeDataset(frame, observation=[*vitals], **roles).recording
    is_new = np.arange(len(log.returns)) % 5 == 0
    learnt = (each[~is_new[episode]] for each in (state, action, log.returns[episode]))
    for key, policy in (sepsis.policies() | {"overfitted": sepsis.overfitted(*learnt)}).items():
        if key not in done:
            found = {"truth": sepsis.worth(policy) - sepsis.worth(), "truth_error": 0}
            found |= {"deviation": 0.1, "group": "icu-sepsis"}  # The best policy gains 0.09.
            on_all = judged(log, policy[state])
            if key == "overfitted":
                yield key, found | judged(log, policy[state], is_new) | {"on_all": on_all}
            else:
                yield key, found | on_all


def margin(pair):
    return stats.t.ppf(0.975, max(pair["count"] - 1, 1)) * pair["difference_error"]


def verdict(pair):
    if pair["obstacle"]:
        return "cannot tell"
    if abs(pair["difference"]) <= margin(pair):
        return "no difference"
    return "better" if pair["difference"] > 0 else "worse"


def spelt(pair):
    if pair["obstacle"]:
        return "cannot tell"
    return f"{pair['difference']:.3g} ± {margin(pair):.2g}: {verdict(pair)}"


def table(header, rows):
    rows = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in rows)


def summary(pairs):
    def share(flags):
        return f"{sum(flags)} of {len(flags)}"

    told = [each for each in pairs if not each["obstacle"]]
    large = [each for each in pairs if each["truth"] > each["deviation"] / 2]
    return [
        share([verdict(each) == "better" and each["truth"] <= 0 for each in pairs]),
        share([verdict(each) == "worse" and each["truth"] >= 0 for each in pairs]),
        share([verdict(each) == "better" for each in large]),
        share([bool(each["obstacle"]) for each in pairs]),
        share(
            [
                abs(e["difference"] - e["truth"]) <= np.hypot(margin(e), 2 * e["truth_error"])
                for e in told
            ]
        ),
    ]


def write(results):
    refused = [
        flag for each in results.values() for flag in each.get("quiet", {}).get("refused", ())
    ]
    pairs = {(t, p): e for t, each in results.items() for p, e in each.items() if p != "quiet"}
    groups = {"All": [*pairs.values()]}
    for pair in pairs.values():
        groups.setdefault(pair["group"], []).append(pair)
    seconds = [e["seconds"] for e in pairs.values() if 15_000 < e["rows"] < 25_000]
    header = ["Wrong better", "Wrong worse", "Large gains found", "Cannot tell", "Interval covers"]
    parts = [
        table(["Policies", *header], [[key, *summary(each)] for key, each in groups.items()]),
        f"On logs with no noise, {sum(refused)} of {len(refused)} policies that differ got "
        f'"cannot tell". About 20,000 rows took at most {max(seconds):.0f} seconds of CPU.',
        table(
            ["Log", "Learnt policy", "True gain", "From the held-out fifth", "From all episodes"],
            [
                [*key, f"{each['truth']:.3g}", spelt(each), spelt(each["on_all"])]
                for key, each in pairs.items()
                if "on_all" in each
            ],
        ),
        table(
            ["Log", "Policy", "True gain", "Estimate"],
            [
                [*key, f"{e['truth']:.3g}", spelt(e)]
                for key, e in pairs.items()
                if "on_all" not in e
            ],
        ),
    ]
    page.write_results(page.RESULTS / "fitted_q.md", "\n\n".join(parts))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("tasks", nargs="*")
    parser.add_argument("--sepsis")
    flags = parser.parse_intermixed_args()
    flags.folder.mkdir(parents=True, exist_ok=True)
    kept = flags.folder / "pairs.json"
    results = json.loads(kept.read_text()) if kept.exists() else {}
    for name in flags.tasks or [*TASKS, *["Sepsis"] * bool(flags.sepsis)]:
        done = results.setdefault(name, {})
        is_sepsis = name == "Sepsis"
        pairs = (
            sepsis_pairs(flags.sepsis, done) if is_sepsis else pairs_of(name, flags.folder, done)
        )
        for key, pair in pairs:
            done[key] = pair
            kept.write_text(json.dumps(results))
            said = pair if key == "quiet" else f"{pair['truth']:.3g}; {spelt(pair)}"
            print(f"{name}, {key}: {said} ({time.process_time():.0f} s)", flush=True)
    write(results)

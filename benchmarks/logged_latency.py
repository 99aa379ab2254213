"""The time of one decision beside MABWiser's, with 20 numeric features and 10 arms.

    pip install mabwiser && python benchmarks/logged_latency.py

rl_train starts from raw named values, and also gives a probability and an id. MABWiser starts from
an array. The contenders take turns, so that a busy machine slows them alike.
"""

import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
from mabwiser.mab import MAB, LearningPolicy

from rl_train.bandit_model.model import save_model
from rl_train.bandit_model.ridge import Settings, Sums
from rl_train.serving import DecisionLog, Server
from rl_train.tables.encoder import Encoder

NAMES = [f"x{i}" for i in range(20)]


def contenders(agent, folder):
    random = np.random.default_rng(0)
    features, arms = random.normal(size=(5000, 20)), random.integers(10, size=5000)
    rewards = (random.random(5000) < 0.3).astype(float)
    encoder, sums = Encoder.for_numbers(NAMES, features), Sums.zeros(10, 21)
    sums.add(Settings().inputs(encoder.encode_matrix(features)), arms, rewards, np.ones(5000))
    fixed = {"alpha": 1, "prior_weight": 1}  # As MABWiser has them.
    save_model(folder, agent, fixed, range(10), encoder, **vars(sums))
    peer = MAB(list(range(10)), getattr(LearningPolicy, agent)(alpha=1.0))
    peer.fit(arms, rewards, features)
    named = [dict(zip(NAMES, row, strict=True)) for row in features[:200].tolist()]
    log = DecisionLog(folder / "decisions.sqlite", window=60)
    return {
        "rl_train": (Server(folder).decide, named),
        "rl_train, logging": (Server(folder, log=log).decide, named),
        "MABWiser": (peer.predict, list(features[:200, None])),
    }


def main():
    for agent in ("LinUCB", "LinTS"):
        with tempfile.TemporaryDirectory() as folder:
            entries = contenders(agent, Path(folder))
            times = {name: [] for name in entries}
            for _ in range(10):
                for name, (decide, rows) in entries.items():
                    for row in rows:
                        start = time.perf_counter()
                        decide(row)
                        times[name].append(1e6 * (time.perf_counter() - start))
        for name, found in times.items():
            median, mean = statistics.median(found), statistics.mean(found)
            print(f"{agent:<8}{name:<19}median {median:5.0f} µs  mean {mean:5.0f} µs")


if __name__ == "__main__":
    main()

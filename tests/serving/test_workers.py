"""Forks happen in a fresh interpreter, since pytest's may have TensorFlow's threads."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from rl_train.serving import DecisionLog

SUPPORT = Path(__file__).parent / "services"


def service(name, *arguments):
    command = [sys.executable, SUPPORT / name, *arguments]
    return json.loads(subprocess.check_output(command, timeout=60))


@pytest.mark.parametrize("seed", [[], ["0"]])
def test_forked_workers_lose_nothing_and_each_draws_its_own_arms(model_of, tmp_path, seed):
    rounds = service("forking.py", model_of(), tmp_path, *seed)
    draws = []
    for number, parents_decisions in enumerate(rounds):
        # The copy has no write-ahead log beside it.
        DecisionLog(tmp_path / f"copy{number}", window=0).export(out := tmp_path / "out.jsonl")
        rows = [json.loads(line) for line in out.read_text().splitlines()]
        assert len({row["decision_id"] for row in rows}) == parents_decisions + 3 * 30
        assert sum(row["reward"] for row in rows) == 3 * 30
        draws.append(["".join(r["arm"] for r in rows if r["age"] == age) for age in range(3)])
    assert len(set(draws[0])) == 3
    assert (draws[0] == draws[1]) == bool(seed)


def test_a_service_needs_only_numpy_and_filelock(model_of, tmp_path):
    found = service("minimal.py", model_of("LinTS"), tmp_path)
    assert found == {"rewarded": True, "exported": 1, "arms": ["a", "b", "c", "d"]}

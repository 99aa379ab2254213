import csv

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from rl_train import logged


@pytest.fixture(autouse=True)
def one_thread_in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with threadpool_limits(1):
        yield


@pytest.fixture
def decisions():
    """A uniform logger's rows. `left` pays for x below 0, `right` above, and `stay` never."""

    def make(count=300, seed=0):
        random = np.random.default_rng(seed)
        rows = []
        for number in range(count):
            x, arm = round(random.normal(), 4), str(random.choice(["left", "right", "stay"]))
            pays = arm == ("left" if x < 0 else "right") and random.random() < 0.8
            row = {"decision_id": f"{seed}-{number}", "arm": arm, "reward": int(pays)}
            plan = str(random.choice(["basic", "pro", ""]))
            rows.append(row | {"propensity": 1 / 3, "x": x, "plan": plan})
        return rows

    return make


@pytest.fixture
def run(capsys):
    """Writes the rows to a log, runs a command on it, and returns the status and all it said."""

    def run_command(command, rows, *flags, name="log.csv"):
        with open(name, "w", newline="") as file:  # noqa: PTH123
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows(rows)
        target = "--root_dir=out" if command == "evaluate" else "--model=model"
        columns = ["--action=arm", "--reward=reward"]
        status = logged.main([command, f"--log={name}", *columns, target, *flags])
        return status, "".join(capsys.readouterr())

    return run_command

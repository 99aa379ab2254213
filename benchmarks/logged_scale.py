"""The time and peak memory of `rl_train.logged` on a CSV log of 20 features, 10 arms and ids.

python benchmarks/logged_scale.py [--rows 100000 1000000] [--commands fit update evaluate] [--arms]

With --arms there are 1,000 arms, and a table gives each of them 10 features.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CATALOGUE = 1_000
FEATURES = ", ".join(f"round(2 * random() - 1, 4) AS x{i}" for i in range(20))
# In a process of its own, because a child's peak memory starts from its parent's.
WRITE = """
import duckdb, sys
duckdb.execute("SET enable_progress_bar = false; SET threads = 1; SELECT setseed(0)")
duckdb.execute(sys.argv[1], [sys.argv[2]])
"""


def write_arms(path):
    features = ", ".join(f"round(random(), 4) AS z{i}" for i in range(10))
    query = f"COPY (SELECT range AS arm, {features} FROM range({CATALOGUE})) TO ? (FORMAT csv)"
    subprocess.run([sys.executable, "-c", WRITE, query, path], check=True)


def write_log(path, first, count, arms):
    query = f"""
        COPY (SELECT *, (random() < 0.3 + 0.04 * (arm % 10 - 4.5) * x0)::INT AS reward FROM (
            SELECT md5(range::VARCHAR) AS decision_id, floor({arms} * random())::INT AS arm,
                {1 / arms} AS propensity, {FEATURES} FROM range({first}, {first + count}))
        ) TO ? (FORMAT csv)"""
    subprocess.run([sys.executable, "-c", WRITE, query, path], check=True)


def measure(*arguments):
    command = [sys.executable, "-m", "rl_train.logged", *arguments]
    start = time.perf_counter()
    child = subprocess.Popen(
        [*command, "--action=arm", "--reward=reward"], stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{arguments[0]} failed.")
    seconds, processor = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    return f"{seconds:6.1f} s  {processor:6.1f} s of CPU  {usage.ru_maxrss / 1024:5.0f} MB"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--commands", nargs="+", default=["fit", "update", "evaluate"])
    parser.add_argument("--arms", action="store_true")
    flags = parser.parse_args()
    arms = CATALOGUE if flags.arms else 10
    for count in flags.rows:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            write_arms(folder / "arms.csv")
            table = [f"--arms={folder / 'arms.csv'}"] * flags.arms
            for command in flags.commands:
                log = folder / ("later.csv" if command == "update" else "log.csv")
                if not log.exists():
                    write_log(log, count * (command == "update"), count, arms)
                target = f"--{'root_dir' if command == 'evaluate' else 'model'}={folder / 'out'}"
                figures = measure(command, f"--log={log}", target, *table)
                print(f"{command:<9}{count:>11,} rows {figures}", flush=True)


if __name__ == "__main__":
    main()

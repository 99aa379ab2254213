"""The time and peak memory of `rl_train.logged` on a CSV log of 20 features, 10 arms and ids.

python benchmarks/logged_scale.py [--rows 100000 1000000] [--commands fit update evaluate]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FEATURES = ", ".join(f"round(2 * random() - 1, 4) AS x{i}" for i in range(20))
# In a process of its own, because a child's peak memory starts from its parent's.
WRITE = """
import duckdb, sys
duckdb.execute("SET enable_progress_bar = false; SET threads = 1; SELECT setseed(0)")
duckdb.execute(sys.argv[1], [sys.argv[2]])
"""


def write_log(path, first, count):
    query = f"""
        COPY (SELECT *, (random() < 0.3 + 0.04 * (arm - 4.5) * x0)::INT AS reward FROM (
            SELECT md5(range::VARCHAR) AS decision_id, floor(10 * random())::INT AS arm,
                0.1 AS propensity, {FEATURES} FROM range({first}, {first + count}))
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
    flags = parser.parse_args()
    for count in flags.rows:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            for command in flags.commands:
                log = folder / ("later.csv" if command == "update" else "log.csv")
                if not log.exists():
                    write_log(log, count * (command == "update"), count)
                target = f"--{'root_dir' if command == 'evaluate' else 'model'}={folder / 'out'}"
                figures = measure(command, f"--log={log}", target)
                print(f"{command:<9}{count:>11,} rows {figures}", flush=True)


if __name__ == "__main__":
    main()

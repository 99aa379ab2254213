"""The CPU time that `EpisodeDataset` takes on shuffled rows, in episodes of ten steps.

python benchmarks/episode_reading.py [--rows 100000 1000000] [--formats csv parquet]
"""

import argparse
import tempfile
import time
from pathlib import Path

import duckdb

from rl_train import EpisodeDataset

ROWS = """
SELECT 'run ' || i // 10 AS episode, TIMESTAMP '2026-01-01' + to_minutes(i) AS time,
    round(random(), 5) AS x, round(random(), 5) AS y, round(random(), 5) AS z,
    ['eco', 'boost'][1 + i % 2] AS mode, round(random(), 3) AS action, round(random(), 3) AS reward
FROM range({}) AS rows(i) ORDER BY random()
"""


def seconds(path, count):
    duckdb.sql(f"SET enable_progress_bar = false; COPY ({ROWS.format(count)}) TO '{path}'")
    start = time.process_time()
    assert EpisodeDataset(path, time="time").recording.has_next.sum() == 0.9 * count
    return time.process_time() - start


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--formats", nargs="+", default=["csv", "parquet"])
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        seconds(Path(folder, "imports.csv"), 100)
        for kind in flags.formats:
            for count in flags.rows:
                taken = seconds(Path(folder, f"{count}.{kind}"), count)
                print(f"{kind}, {count:,} rows in {count // 10:,} episodes: {taken:.2f} s")

"""Writes metric rows to `metrics.jsonl` and to TensorBoard."""

import json
import os
import time

import tensorflow as tf

from rl_train.storage import files
from rl_train.storage.run_folder import Row, RunFolder


class MetricsLog:
    """Starts both files again from `rows`, which drops whatever a killed run logged after them."""

    def __init__(self, folder: RunFolder, rows: list[Row]) -> None:
        self._path = folder.metrics_path
        files.write_text(self._path, "".join(map(_line, rows)))

        folder.tensorboard_path.mkdir(exist_ok=True)
        for old in folder.tensorboard_path.glob("events.out.tfevents.*.rl_train"):
            old.unlink()
        name = f"events.out.tfevents.{time.time_ns()}.rl_train"
        self._events = tf.io.TFRecordWriter(os.fsencode(folder.tensorboard_path / name))
        self._started = time.time() - (rows[-1]["wall_time"] if rows else 0)
        self._write_event(file_version="brain.Event:2", wall_time=self._started)
        # Tells a TensorBoard that is already open to forget what it has read.
        self._write_event(session_log={"status": "START"}, step=0, wall_time=self._started)
        for row in rows:
            self._write_scalars(row)

    def append(self, row: Row) -> None:
        with self._path.open("a", encoding="utf-8") as file:
            file.write(_line(row))
        self._write_scalars(row)

    def amend_last(self, rows: list[Row], more: Row) -> None:
        """Adds to the last of all `rows`."""
        rows[-1] = rows[-1] | more
        files.write_text(self._path, "".join(map(_line, rows)))
        self._write_scalars({key: rows[-1][key] for key in ("step", "wall_time", *more)})

    def sync(self) -> None:
        """A checkpoint must not reach the disk before the rows that lead up to it."""
        files.sync(self._path)

    def close(self) -> None:
        self._events.close()

    def _write_scalars(self, row: Row) -> None:
        values = [
            {"tag": name, "simple_value": value}
            for name, value in row.items()
            if value is not None and name not in ("step", "wall_time")
        ]
        wall_time = self._started + row["wall_time"]
        self._write_event(summary={"value": values}, step=row["step"], wall_time=wall_time)

    def _write_event(self, **fields: object) -> None:
        self._events.write(tf.compat.v1.Event(**fields).SerializeToString())
        self._events.flush()


def _line(row: Row) -> str:
    return json.dumps(row) + "\n"

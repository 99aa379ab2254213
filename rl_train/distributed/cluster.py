"""The hosts of one learner as TF_CONFIG names them, and the folder of each. No TensorFlow."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import PurePosixPath

from rl_train.errors import UserError

_JOBS = ("chief", "worker")
_EXAMPLE = '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}'


@dataclass(frozen=True)
class Cluster:
    """Hosts are numbered from 0, the chief. Where no job has that name, it is the first worker."""

    jobs: dict[str, list[str]]
    """Each job's addresses, the chief's first."""
    task: tuple[str, int]
    """This process's job, and its place in that."""

    @property
    def tasks(self) -> list[tuple[str, int]]:
        return [(job, place) for job, each in self.jobs.items() for place in range(len(each))]

    @property
    def addresses(self) -> list[str]:
        return [address for each in self.jobs.values() for address in each]

    @property
    def index(self) -> int:
        return self.tasks.index(self.task)

    def endpoint(self, index: int) -> tuple[str, int]:
        host, _, port = self.addresses[index].rpartition(":")
        return host.strip("[]"), int(port)

    def name(self, index: int) -> str:
        return f"host {index} ({self.addresses[index]})"


def for_hosts(count: int) -> Cluster:
    """The cluster of a run whose `Devices.hosts` is `count`, which is more than 1."""
    if not os.environ.get("TF_CONFIG"):
        raise UserError(f"Devices.hosts is {count}, so TF_CONFIG must name them, as in {_EXAMPLE}")
    try:
        cluster = _read()
    except ValueError as error:
        raise UserError(f"TF_CONFIG {error}. It should be like {_EXAMPLE}") from None
    if len(cluster.tasks) != count:
        raise UserError(f"Devices.hosts is {count}, and TF_CONFIG names {len(cluster.tasks)}.")
    return cluster


def named() -> Cluster | None:
    """What TF_CONFIG names, if it can be read. It may be there for some other program."""
    try:
        return _read()
    except ValueError:
        return None


def subfolder(index: int) -> PurePosixPath:
    """Where under the run's folder a host keeps its own files. The chief has the folder itself."""
    return PurePosixPath("hosts", str(index)) if index else PurePosixPath()


def _read() -> Cluster:
    try:
        config = json.loads(os.environ.get("TF_CONFIG", ""))
    except ValueError:
        raise ValueError("is not JSON") from None
    for part in ("cluster", "task"):
        if not (isinstance(config, dict) and isinstance(config.get(part), dict)):
            raise ValueError(f'has no "{part}"')
    jobs, task = config["cluster"], config["task"]
    for job, addresses in jobs.items():
        if job not in _JOBS:
            raise ValueError(f'has the job "{job}", and only "chief" and "worker" are used')
        if not (isinstance(addresses, list) and all(map(_is_address, addresses))):
            raise ValueError(f'needs a list of "host:port" for the job "{job}"')
    if len(jobs.get("chief", ())) > 1:
        raise ValueError("has more than one chief")
    place = str(task.get("index"))
    cluster = Cluster(
        {job: jobs[job] for job in _JOBS if jobs.get(job)},
        (task.get("type"), int(place) if place.isdecimal() else -1),
    )
    if len(set(cluster.addresses)) < len(cluster.addresses):
        raise ValueError("gives two hosts the same address")
    if cluster.task not in cluster.tasks:
        raise ValueError(f"has the task {json.dumps(task)}, which is not in its cluster")
    return cluster


def _is_address(value: object) -> bool:
    found = isinstance(value, str) and re.fullmatch(r"[^\s/]+:(\d+)", value)
    return bool(found and 0 < int(found[1]) < 2**16)

"""Limits on memory and cores: control groups as fake files, and the process's own."""

import resource
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from rl_train import UserError
from rl_train.replay.buffer import Footprint
from rl_train.runtime import limits, memory
from rl_train.study.local_workers import default_workers

GB = 10**9


@pytest.fixture
def groups(monkeypatch, tmp_path):
    """Lays out a machine of 64 cores and 500 GB, with the given control groups."""
    monkeypatch.setattr(limits, "OWN_PROCESS", tmp_path / "proc")
    monkeypatch.setattr(limits, "allowed_cores", lambda: list(range(64)))
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=500 * GB))

    def lay_out(membership, mounts, files):
        lines = [
            f"1 2 0:3 {root} {tmp_path / name} rw shared:1 - {kind} cgroup {options}"
            for root, name, kind, options in mounts
        ]
        files |= {"proc/cgroup": membership, "proc/mountinfo": "\n".join(lines)}
        for name, text in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(f"{text}\n")

    return lay_out


def container(groups, limit, used=0, cpu="max 100000"):
    files = {"v2/memory.max": limit, "v2/memory.current": used, "v2/cpu.max": cpu}
    groups("0::/", [("/", "v2", "cgroup2", "rw")], files)


def test_the_tightest_enclosing_group_counts_and_cached_files_are_free(groups):
    files = {
        "v2/job/memory.max": 8 * GB,
        "v2/job/memory.current": 7 * GB,
        "v2/job/memory.stat": f"anon 5\nfile {4 * GB}\nactive_file {GB}\ninactive_file {GB}",
        "v2/job/cpu.max": "250000 100000",
        "v2/job/step/memory.max": 6 * GB,
        "v2/job/step/memory.current": GB,
        "v2/job/step/cpu.max": "max 100000",
    }
    groups("0::/job/step", [("/", "v2", "cgroup2", "rw")], files)
    assert (memory.available(), limits.usable_cores()) == (3 * GB, 3)
    with pytest.raises(UserError, match=r"3\.0 GB are free under the memory limit of this cont"):
        memory.require(4 * GB, "A table")


def test_version_1_groups_are_found_where_a_container_mounts_only_its_own(groups):
    mounts = [
        ("/docker/a", "memory", "cgroup", "rw,memory"),
        ("/docker/a", "cpu", "cgroup", "rw,cpu,cpuacct"),
        ("/", "unified", "cgroup2", "rw"),
    ]
    files = {
        "memory/memory.limit_in_bytes": 4 * GB,
        "memory/memory.usage_in_bytes": 3 * GB,
        "memory/memory.stat": f"inactive_file 1\ntotal_inactive_file {GB}",
        "cpu/cpu.cfs_quota_us": 50_000,
        "cpu/cpu.cfs_period_us": 100_000,
    }
    groups("4:memory:/docker/a\n3:cpuset:/b\n2:cpu,cpuacct:/docker/a\n0::/", mounts, files)
    assert (memory.available(), limits.usable_cores()) == (2 * GB, 1)
    Path("cpu/cpu.cfs_quota_us").write_text("-1\n")
    Path("memory/memory.limit_in_bytes").write_text("9223372036854771712\n")
    assert (memory.available(), limits.usable_cores()) == (500 * GB, 64)


def test_a_system_without_control_groups_has_the_whole_machine(groups):
    assert (memory.available(), limits.usable_cores(), memory.is_limited()) == (500 * GB, 64, False)


@pytest.mark.parametrize(
    ("limit", "cpu", "threads", "workers"),
    [
        ("max", "max 100000", 4, 16),
        ("max", "400000 100000", 2, 2),
        (3 * GB, "max 100000", 1, 4),
        (GB // 2, "100000 100000", 2, 1),
    ],
)
def test_a_study_starts_the_workers_that_its_limits_allow(groups, limit, cpu, threads, workers):
    container(groups, limit, cpu=cpu)
    assert default_workers(threads) == workers


@pytest.mark.parametrize(
    ("kind", "use", "flag"),
    [(resource.RLIMIT_AS, "vms", "-v"), (resource.RLIMIT_DATA, "data", "-d")],
)
def test_a_limit_on_the_process_leaves_what_it_has_not_used(groups, kind, use, flag):
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (getattr(psutil.Process().memory_info(), use) + 2 * GB, before[1]))
    try:
        assert memory.available() == pytest.approx(2 * GB, rel=0.1)
        assert memory.available_to_all() == 500 * GB
        with pytest.raises(UserError, match=f"ulimit {flag}"):
            memory.require(3 * GB, "A table")
    finally:
        resource.setrlimit(kind, before)


def test_under_a_limit_a_replay_needs_room_for_the_process_and_the_rows_it_fills(groups):
    container(groups, 4 * GB, used=GB, cpu="200000 100000")
    with pytest.raises(UserError, match=r"Replay\.capacity to at most 12,590,000"):
        Footprint(2_800_000_000, 28_000_000).check_before_allocating()
    replay = Footprint(2 * GB, 20_000_000)
    replay.check_before_allocating()
    container(groups, 4 * GB, used=3 * GB, cpu="200000 100000")
    replay.check_copy(1_000)
    with pytest.raises(UserError, match=r"needs 4\.0 GB, and 3\.0 GB are free.*12,590,000"):
        replay.check_copy(20_000_000)

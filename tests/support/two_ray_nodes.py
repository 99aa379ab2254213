"""Runs studies on a cluster of two nodes. The first study's folder is on a disk that they share.

The second runs in `home`, where it sees the folder `project` and the nodes see nothing. It starts
as under `ray job submit` and `uv run`. One node is removed while each is held in the middle of a
run.
"""

import contextlib
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil

from rl_train import study
from rl_train.mirror import manifests
from rl_train.mirror.store import Store
from rl_train.study.ray_workers import no_outside_contact


def is_mid_run(url):
    copy = manifests.newest(Store(url))
    return copy and copy.progress > [0, 0] and "summary.json" not in copy.files


def lose(cluster, node):
    """Its workers would outlive it by a moment, which is enough to finish a short run."""
    raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
    processes = raylet.children(recursive=True)
    cluster.remove_node(node, allow_graceful=False)
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


if __name__ == "__main__":
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112  (or other tests would starve them)
    os.environ["RAY_AUTH_TOKEN"] = "dummy"
    hold = Path("hold").absolute()
    hold.touch()
    os.environ["HOLD"] = str(hold)
    with no_outside_contact():
        from ray.cluster_utils import Cluster

        cluster = Cluster()
        _, second = (cluster.add_node(num_cpus=1, resources={"TPU": 0}) for _ in range(2))
    address, url = f"--ray_address={cluster.address}", f"file://{Path.cwd()}/store"
    try:
        assert study.main(["project/short.gin", "--seeds=1", "--root_dir=shared", address]) == 0
        Path("home").mkdir()
        hide = [
            "unshare",
            "--mount",
            "sh",
            "-c",
            'mount --bind project home && cd home && "$@"',
            "-",
        ]
        flags = [*sys.argv[1:], address, f"--mirror={url}"]
        command = [sys.executable, "-m", "rl_train.study"]
        lone = ["project/short.gin", "--seeds=1", "--root_dir=refused", address]
        stranger = os.environ | {"RAY_AUTH_TOKEN": "another"}
        assert subprocess.run([*command, *lone], env=stranger).returncode == 2
        job = {"runtime_env": {"working_dir": "gcs://_ray_pkg_0.zip"}}
        # Ray knows `uv run` by a parent's command line. Here that is a shell which reads `run`.
        Path("project/run").write_text('"$@"\nexit $?\n')
        Path("project/pyproject.toml").touch()
        process = subprocess.Popen(
            [*hide, "bash", "-c", 'exec -a uv sh run "$@"', "-", *command, *flags],
            env=os.environ | {"RAY_JOB_CONFIG_JSON_ENV_VAR": json.dumps(job)},
        )
        while process.poll() is None:
            if all(is_mid_run(f"{url}/runs/mine/seed_{seed}") for seed in (0, 1)):
                lose(cluster, second)
                print("removed a node during a run")
                hold.unlink()
                break
            time.sleep(0.02)
        sys.exit(process.wait())
    finally:
        cluster.shutdown()

"""Runs a study on a cluster of two nodes, and removes one of them while both are training."""

import os
import socket
import sys
import threading
import time
from pathlib import Path

from rl_train import study
from rl_train.storage.run_folder import RunFolder
from rl_train.study.ray_workers import no_outside_contact


def remove_mid_run(cluster, node):
    while True:
        folders = [RunFolder(path) for path in Path("s").glob("runs/*/seed_*")]
        if sum(len(each.checkpointer.steps()) > 1 and not each.summary() for each in folders) == 2:
            cluster.remove_node(node, allow_graceful=False)
            print("removed a node during a run")
            return
        time.sleep(0.02)


if __name__ == "__main__":
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112  (or other tests would starve them)
    with no_outside_contact():
        from ray.cluster_utils import Cluster

        cluster = Cluster()
        _, second = (cluster.add_node(num_cpus=1, resources={"TPU": 0}) for _ in range(2))
    threading.Thread(target=remove_mid_run, args=(cluster, second), daemon=True).start()
    try:
        sys.exit(study.main([*sys.argv[1:], f"--ray_address={cluster.address}"]))
    finally:
        cluster.shutdown()

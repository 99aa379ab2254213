"""Which GPUs each worker gets. Left alone, every one would take the first."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class LocalShare:
    """That of worker `index` of `workers`. `each` is `--gpus`."""

    index: int = 0
    workers: int = 1
    each: float | None = None

    def of(self, visible: int) -> list[int]:
        """Its own if there are enough, or else one that it shares with as few as can be."""
        count = max(1, visible // self.workers) if self.each is None else math.ceil(self.each)
        count = min(count, visible)
        return sorted((self.index * count + offset) % visible for offset in range(count))

    def take(self) -> None:
        """Before TensorFlow's first op."""
        import tensorflow as tf

        if gpus := tf.config.list_physical_devices("GPU"):
            tf.config.set_visible_devices([gpus[index] for index in self.of(len(gpus))], "GPU")


def on_cluster(
    nodes: Sequence[Mapping[str, float]], threads: int, each: float | None, most: int
) -> tuple[int, float]:
    """How many workers there is room for, and the GPUs that each asks Ray for.

    `nodes` are Ray's resources. Workers go to the nodes with GPUs if there are any, since a seed
    must not be trained on a GPU or not by chance.
    """
    with_gpus = [node for node in nodes if node.get("GPU")]
    if each == 0 or (each is None and not with_gpus):
        return int(sum(node.get("CPU", 0) // threads for node in nodes)), 0
    room = sum(node.get("CPU", 0) // threads for node in with_gpus)
    if each is None:
        # Ray fills one GPU before the next, so a share must be no smaller than it has to be.
        sharing = math.ceil(max(1, min(room, most)) / sum(node["GPU"] for node in with_gpus))
        each = math.floor(10_000 / sharing) / 10_000  # Ray counts in ten-thousandths.
    fitting = (
        min(node.get("CPU", 0) // threads, _holders(node["GPU"], each)) for node in with_gpus
    )
    return int(sum(fitting)), each


def _holders(gpus: float, each: float) -> float:
    return gpus // each if each >= 1 else gpus * math.floor(1 / each + 1e-9)

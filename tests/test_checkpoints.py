import errno
import json

import numpy as np
import pytest

from rl_train import UserError
from rl_train.checkpoints import PARTS, Checkpoint, Checkpointer, Unreadable
from rl_train.errors import RunWarning


def checkpoint(step):
    return Checkpoint(step, {part: {"a/b": np.full(1000, step)} for part in PARTS}, {"at": step})


@pytest.fixture
def checkpointer(tmp_path):
    checkpointer = Checkpointer(tmp_path / "checkpoints")
    for step in (1, 2, 3, 4):
        checkpointer.save(checkpoint(step))
    return checkpointer


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("name", ["policy.npz", "replay.npz", "manifest.json"])
@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(path.read_bytes()[:20]),
        lambda path: path.write_bytes(b""),
        lambda path: path.unlink(),
        flip_a_bit,
    ],
    ids=["truncated", "empty", "missing", "flipped"],
)
def test_r3_a_damaged_checkpoint_gives_way_to_the_newest_good_one(checkpointer, name, damage):
    damage(checkpointer.path(4) / name)
    with pytest.warns(RunWarning, match="step_000000000004 cannot be read"):
        restored = checkpointer.resume_point()
    assert (restored.step, restored.progress, restored.parts["loop"]["a/b"][0]) == (3, {"at": 3}, 3)
    checkpointer.save(checkpoint(4))
    assert checkpointer.resume_point().step == 4


def test_only_the_newest_two_keep_a_replay_and_parts_load_separately(checkpointer):
    checkpointer.prune(keep=3)
    assert checkpointer.steps() == [2, 3, 4]
    assert len(list(checkpointer.folder.glob("*/replay.npz"))) == 2
    assert list(checkpointer.load(2, ["policy"]).parts) == ["policy"]


def test_r8_a_full_disk_leaves_the_last_checkpoint_and_no_litter(checkpointer, monkeypatch):
    def fill_up(path, **arrays):
        path.write_bytes(b"PK")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(np, "savez", fill_up)
    with pytest.raises(OSError, match="No space"):
        checkpointer.save(checkpoint(5))
    assert len(list(checkpointer.folder.iterdir())) == 4
    assert checkpointer.resume_point().step == 4


def test_a_pickle_is_never_loaded(checkpointer):
    np.savez(checkpointer.path(4) / "policy.npz", weights=np.array([{}], object))
    with pytest.raises(Unreadable):
        checkpointer.load(4)


def test_a_later_format_is_refused_and_not_taken_for_damage(checkpointer):
    (checkpointer.path(4) / "manifest.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(UserError, match="Upgrade rl_train"):
        checkpointer.resume_point()

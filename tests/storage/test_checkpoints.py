import contextlib
import errno
import itertools
import json
import shutil
import zlib

import numpy as np
import pytest

from rl_train import UserError
from rl_train.errors import RunWarning
from rl_train.storage.checkpoints import PARTS, Checkpoint, Checkpointer, Unreadable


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
def test_a_damaged_checkpoint_gives_way_to_the_newest_good_one(checkpointer, name, damage):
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


def test_a_full_disk_leaves_the_last_checkpoint_and_no_litter(checkpointer, monkeypatch):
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


@pytest.mark.parametrize("name", ["policy.npz", "replay.npz", "manifest.json"])
def test_a_file_of_another_checkpoint_is_noticed(checkpointer, name):
    shutil.copy(checkpointer.path(3) / name, checkpointer.path(4))
    with pytest.warns(RunWarning, match="another checkpoint|that of step 3"):
        assert checkpointer.resume_point().step == 3


@pytest.mark.parametrize("has_digests", [True, False], ids=["today", "release 1"])
@pytest.mark.filterwarnings("ignore")
def test_no_wrong_byte_in_an_archives_structure_gives_other_arrays(tmp_path, has_digests):
    checkpointer, arrays = Checkpointer(tmp_path), {"a": np.arange(2000.0), "b": np.int64(3)}
    checkpointer.save(Checkpoint(1, {"policy": arrays}, {}))
    path, manifest_path = (checkpointer.path(1) / name for name in ("policy.npz", "manifest.json"))
    if not has_digests:
        manifest = {"format_version": 1, "step": 1, "progress": {}}
        manifest["crc32"] = zlib.crc32(json.dumps(manifest).encode())
        manifest_path.write_text(json.dumps(manifest))
    np.testing.assert_equal(checkpointer.load(1, ["policy"]).parts["policy"], arrays)
    whole = path.read_bytes()
    for place, flip in [
        *zip(range(130), itertools.repeat(3)),
        *zip(range(-130, 0), itertools.repeat(255)),
    ]:
        spoilt = bytearray(whole)
        spoilt[place] ^= flip
        path.write_bytes(spoilt)
        with contextlib.suppress(Unreadable):
            np.testing.assert_equal(checkpointer.load(1, ["policy"]).parts["policy"], arrays)

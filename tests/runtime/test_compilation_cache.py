import errno
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from harness import exit_code_of
from tensorflow.python.framework import ops

from rl_train.errors import RunWarning
from rl_train.runtime import compilation_cache, startup
from rl_train.runtime.cache_folder import CacheFolder

A, B, C = "a" * 32, "b" * 32, "c" * 32


@pytest.fixture
def folder(tmp_path):
    folder = CacheFolder(tmp_path / "cache", most_bytes=2_500)
    folder.write(A, b"code" * 250)
    assert folder.read(A) == b"code" * 250
    return folder


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[:-1], lambda data: b"", lambda data: data[:-1] + b"?", lambda data: b"junk"],
)
def test_a_damaged_entry_is_a_miss_and_is_replaced(folder, damage):
    [path] = folder.path.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert folder.read(A) is None
    folder.write(A, b"new")
    assert folder.read(A) == b"new"


def test_an_entry_under_another_key_or_that_others_can_write_is_a_miss(folder):
    [path] = folder.path.iterdir()
    path.with_stem(B).hardlink_to(path)
    os.mkfifo(path.with_stem(C))
    assert folder.read(B) is None and folder.read(C) is None
    path.chmod(0o666)
    assert folder.read(A) is None


def test_a_folder_that_others_can_write_is_not_used(folder):
    folder.path.chmod(0o777)
    with pytest.warns(RunWarning, match="Another user can write") as warned:
        assert folder.read(A) is None
        folder.write(B, b"code")
    assert len(warned) == len(list(folder.path.iterdir())) == 1


def test_the_least_recently_used_go_and_other_files_stay(folder):
    folder.write(B, b"b" * 1_000)
    (folder.path / "notes.txt").write_bytes(b"x" * 5_000)
    for age, path in enumerate(sorted(folder.path.iterdir())):
        os.utime(path, (age, age))
    folder.read(A)
    folder.write(C, b"c" * 1_000)
    folder.write(B, b"b" * 3_000)  # It could never fit.
    assert {path.stem for path in folder.path.iterdir()} == {A, C, "notes"}


@pytest.mark.parametrize("call", ["tempfile.mkstemp", "pathlib.Path.replace", "os.utime"])
@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_full_or_read_only_disk_is_still_read(folder, call, code):
    with mock.patch(call, side_effect=OSError(code, os.strerror(code))):
        folder.write(A, b"code" * 250)
        assert folder.read(A) == b"code" * 250
    assert len(list(folder.path.iterdir())) == 1


@pytest.mark.parametrize(
    ("setting", "flags", "root"),
    [
        (None, "", ""),
        ("mine", "--tf_xla_auto_jit=2", "mine"),
        ("off", "", None),
        (None, "--tf_xla_persistent_cache_directory=theirs", None),
        (None, "a_file_of_flags", None),
    ],
)
def test_the_switch_and_the_users_own_flags(monkeypatch, setting, flags, root):
    monkeypatch.setattr(startup, "cache_root", None)
    monkeypatch.setenv("TF_XLA_FLAGS", flags)
    monkeypatch.delenv("RL_TRAIN_CACHE")
    startup.request_cache()  # As a parent process has.
    if setting:
        monkeypatch.setenv("RL_TRAIN_CACHE", setting)
    startup.request_cache()
    assert startup.cache_root == (root and str(Path(root).resolve()))
    assert os.environ["TF_XLA_FLAGS"].endswith(flags)
    assert os.environ["TF_XLA_FLAGS"].count(startup.STAGING) == (root is not None)


def test_importing_the_package_creates_nothing(tmp_path):
    home = {"HOME": str(tmp_path), "PYTHONDONTWRITEBYTECODE": "1"}
    subprocess.run([sys.executable, "-c", "import rl_train.serving"], env=home, check=True)
    assert not list(tmp_path.iterdir())


def test_the_key_follows_the_program_and_the_machine(monkeypatch):
    monkeypatch.setattr(ops, "uid", lambda: 0)

    def key(factor):
        with tf.__internal__.FuncGraph("program").as_default() as graph:
            tf.constant(factor)
        compilation_cache._machine.cache_clear()
        return compilation_cache._key(graph)

    keys = [key(1.0), key(2.0)]
    with mock.patch.dict(os.environ, XLA_FLAGS="--xla_cpu_max_isa=AVX"):
        keys.append(key(1.0))
    with mock.patch.object(compilation_cache, "_processor", lambda: ["another"]):
        keys.append(key(1.0))
    assert len(set(keys)) == 4 and key(1.0) == keys[0]


PROCESS = """
import os, numpy as np, tensorflow as tf
from rl_train.runtime import compilation_cache
from rl_train.runtime import startup
from rl_train.runtime import xla
startup.cache_root = ""
os.environ.update(HOME=home, XDG_CACHE_HOME="")
row = tf.range(9.0)
for _ in range(tensors):
    tf.constant(np.zeros(1))
np.save(f"{home}/result", xla.compiled(tf.sin)(row))
tf.function(tf.cos, jit_compile=True, autograph=False)(row)
compilation_cache.save()
"""


def test_a_later_process_finds_the_program_in_the_users_cache_folder(tmp_path):
    def run(tensors):
        assert exit_code_of(exec, PROCESS, {"home": str(tmp_path), "tensors": tensors}) == 0
        [entry] = tmp_path.glob("**/rl_train/programs/*")  # The user's own function is not kept.
        return entry.stat().st_ino, np.load(tmp_path / "result.npy").tobytes()

    assert run(0) == run(5)  # A miss would have replaced the file.

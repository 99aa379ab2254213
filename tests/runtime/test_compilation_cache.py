import errno
import gc
import os
import shutil
import subprocess
import sys
import weakref
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from harness import exit_code_of

import rl_train
from rl_train.agents import DQN, NeuralEpsilonGreedy
from rl_train.components.networks.affine import affine
from rl_train.envs import CartPole, LinearBandit
from rl_train.errors import RunWarning
from rl_train.loop.settings import Plan
from rl_train.loop.trainer import Trainer
from rl_train.runtime import compilation_cache, host_loop, startup, xla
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


def program(factor=2.0):
    total, table = tf.Variable([[1.0]]), tf.ones([200])

    def grow():
        product = affine(total.value(), tf.constant([[factor]]), table[:1])
        tf.cond(total[0, 0] > 0, lambda: total.assign(product), total.value)

    def run():
        xla.repeat(tf.constant(3), grow)
        return total[0, 0]

    return xla.compiled(run).get_concrete_function()


def test_the_name_follows_the_program_and_the_machine_alone():
    def name(factor):
        compilation_cache._machine.cache_clear()
        return program(factor).name

    names = [name(1.0), name(2.0)]
    with mock.patch.dict(os.environ, XLA_FLAGS="--xla_cpu_max_isa=AVX"):
        names.append(name(1.0))
    with mock.patch.object(compilation_cache, "_processor", lambda: ["another"]):
        names.append(name(1.0))
    assert len(set(names)) == 4 and name(1.0) == names[0]


def test_a_second_build_has_the_first_ones_name():
    def name():
        trainer = Trainer(Plan(CartPole, DQN, replay=rl_train.Replay(5_000), eval_episodes=0))
        return trainer.driver._run.get_concrete_function(np.array(1)).name

    assert name() == name()


def test_equal_programs_keep_their_own_variables_and_outlive_each_other():
    first, second = program(), program()
    assert [first(), first(), program(3.0)()] == [15, 127, 40]
    del first
    gc.collect()
    assert second() == 15


def test_no_registry_keeps_a_graph():
    graphs = weakref.WeakSet(each.graph for each in program().inference_fn.children)
    gc.collect()
    assert not graphs


@pytest.fixture
def compiles(tmp_path, monkeypatch):
    """Whether XLA had to compile, with an empty cache, to call a program."""
    monkeypatch.setattr(compilation_cache, "_folder", lambda: CacheFolder(tmp_path / "programs"))
    tf.io.gfile.makedirs(startup.STAGING)

    def call(traced):
        before = {*tf.io.gfile.listdir(startup.STAGING)}
        traced()
        return before != {*tf.io.gfile.listdir(startup.STAGING)}

    return call


def test_released_code_is_gone_from_memory_and_comes_back_from_the_disk(compiles, tmp_path):
    assert [compiles(kept := program(5.0)), compiles(program(5.0))] == [True, False]
    compilation_cache.release()
    assert not compiles(kept)
    shutil.rmtree(tmp_path / "programs")
    compilation_cache.release()
    assert compiles(kept)


def test_no_code_is_released_while_a_program_runs():
    def respond(row):
        compilation_cache.release()

    assert host_loop.is_possible()
    row = tf.TensorSpec([2])
    loop = host_loop.HostLoop(lambda row: row + 1, [row], row)
    with mock.patch.object(compilation_cache, "_destroy_compiler") as destroy:
        loop.repeat([np.zeros(2)], respond)
    assert not destroy.called


def test_a_finished_run_releases_its_code_and_graphs():
    def graphs():
        gc.collect()
        return sum(type(each) is tf.__internal__.FuncGraph for each in gc.get_objects())

    before, settings = graphs(), {"num_steps": 64, "eval_episodes": 1, "quiet": True}
    with mock.patch.object(compilation_cache, "_destroy_compiler") as destroy:
        rl_train.train_eval(LinearBandit, NeuralEpsilonGreedy, root_dir="run", **settings)
    assert destroy.called and graphs() <= before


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

    assert run(0) == run(20_000)  # A miss would have replaced the file.

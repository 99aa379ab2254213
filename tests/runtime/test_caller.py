"""A run shares its process with the program that called it."""

import multiprocessing
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import gin
import pytest
import tensorflow as tf
from harness import run

import rl_train
from rl_train import Share, TrainingError, UserError
from rl_train.components.schedules import steps_of, with_budget
from rl_train.loop.driver import Driver
from rl_train.run.command import main
from rl_train.runtime import caller

SHORT = "linucb_wheel", "train_eval.num_steps = 128", "train_eval.log_every = 64"
GAME = [
    "train_eval.env = @GymEnv",
    "GymEnv.id = 'toy_envs:Trapped-v0'",
    "GymEnv.kwargs = {'trap': 'exit'}",
]


def on_a_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


@pytest.mark.usefixtures("fake_driver")
def test_a_second_threads_run_is_refused_until_the_first_has_ended():
    second = partial(on_a_thread, partial(run, *SHORT, root_dir="second"))
    with pytest.raises(UserError, match="Another thread"):
        run(*SHORT, on_row=lambda _: second())
    assert not Path("second").exists()
    assert second()["steps"] == 128


@pytest.mark.usefixtures("fake_driver")
def test_another_thread_loads_a_policy_between_chunks_and_while_a_callback_waits(monkeypatch):
    run(*SHORT, "LinUCB.alpha = 3", root_dir="old")
    seen, loading = [], []

    def load():
        return rl_train.load_policy("old")._agent.alpha

    def on_row(_):
        seen.append((on_a_thread(load), gin.query_parameter("LinUCB.alpha")))

    run(*SHORT, "LinUCB.alpha = 7", on_row=on_row)
    assert set(seen) == {(3, 7)}

    def initialize(*arguments, usual=Driver.initialize):
        loading.append(pool.submit(load))
        usual(*arguments)

    def finish(*_, **__):
        seen.append(loading[0].done())

    monkeypatch.setattr(Driver, "initialize", initialize)
    monkeypatch.setattr("rl_train.loop.display.Display.finish", finish)
    with ThreadPoolExecutor(1) as pool:
        run(*SHORT, root_dir="new")
    assert (seen[-1], loading[0].result()) == (True, 3)


def test_a_thread_that_would_wait_for_ever_is_refused(monkeypatch):
    monkeypatch.setattr(caller, "PATIENCE_SECONDS", 0.01)
    with caller.turn(), pytest.raises(UserError, match="Another thread"):
        on_a_thread(partial(rl_train.load_policy, "run"))


def test_a_run_is_refused_in_a_fork_that_has_lost_tensorflows_threads():
    tf.add(1, 1)
    with (
        multiprocessing.get_context("fork").Pool(1) as pool,
        pytest.raises(UserError, match="spawn"),
    ):
        pool.apply_async(run, SHORT).get(60)


def test_each_thread_traces_with_its_own_budget():
    together = threading.Barrier(2, timeout=60)

    def half(budget):
        with with_budget(budget):
            together.wait()
            steps = steps_of(Share(0.5))
            together.wait()
        return steps

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(half, [10, 100])) == [5, 50]


def test_an_environments_exit_does_not_pass_for_success(capsys):
    message = r"did not finish: step \(.*toy_envs.py, line \d+\) called sys.exit\(\)"
    with pytest.raises(TrainingError, match=message):
        run("uniform_linear", *GAME)
    flags = [f"--gin_bindings={line}" for line in GAME]
    assert main(["--gin_file=uniform_linear", "--root_dir=run", *flags]) == 1
    assert "Error: The run did not finish" in capsys.readouterr().err


@pytest.mark.usefixtures("fake_driver")
def test_the_callers_own_exit_passes_and_its_gin_is_as_it_was():
    gin.parse_config("mine = 7")
    try:
        with pytest.raises(SystemExit):
            run(*SHORT, on_row=lambda _: sys.exit())
        assert gin.query_parameter("%mine") == 7
    finally:
        gin.clear_config()
    assert run(*SHORT)["steps"] == 128

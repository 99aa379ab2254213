"""A stop waits for slow work and for a save, and not for a call that hangs."""

import asyncio
import multiprocessing
import os
import signal
import subprocess
import sys
import time

import pytest

from rl_train.runtime import signals

pytestmark = pytest.mark.slow

PROGRAM = """
import ctypes, os, signal, threading, time
from rl_train.runtime import signals
signals.HANG_SECONDS, signals.CLOSING_SECONDS = 1.0, 3.0

product = {"__name__": "rl_train.stand_in"}
exec("def call(function): function()", product)
call = product["call"]

def sleeps():
    time.sleep(600)

def holds_the_interpreter():
    library, lock = ctypes.PyDLL(None), ctypes.create_string_buffer(64)
    library.pthread_mutex_lock(lock)
    library.pthread_mutex_lock(lock)

def swallows_errors():
    while True:
        try:
            sleeps()
        except BaseException:
            pass

def hangs_again_in_closing():
    try:
        sleeps()
    finally:
        sleeps()

def takes_slow_steps():
    for _ in range(25):
        call(lambda: time.sleep(0.2))

def saves_slowly():
    writer = threading.Thread(target=signals.saving()(time.sleep), args=[5])
    writer.start()
    writer.join()

def stops_a_child():
    if not (child := os.fork()):
        os.kill(os.getpid(), signal.SIGTERM)
        os._exit(0)
    time.sleep(5)

import sys
with signals.stop_requests() as stop:
    if sys.argv[1] != "stops_a_child":
        os.kill(os.getpid(), signal.SIGTERM)
    try:
        call(globals()[sys.argv[1]])
    except KeyboardInterrupt as error:
        sys.exit(str(error))
print("Finished", stop.is_set())
"""

KILLED = -signal.SIGKILL, "Stopped by force"
ENDINGS = {
    "sleeps": (1, "Stopped without saving: sleeps (<string>, line 11)"),
    "holds_the_interpreter": KILLED,
    "swallows_errors": KILLED,
    "hangs_again_in_closing": KILLED,
    "takes_slow_steps": (0, "Finished True"),
    "saves_slowly": (0, "Finished True"),
    "stops_a_child": (0, "Finished False"),
}


@pytest.fixture(scope="module")
def processes():
    """All at once, since they only sleep."""
    started = {
        name: subprocess.Popen(
            [sys.executable, "-c", PROGRAM, name],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for name in ENDINGS
    }
    yield started
    for process in started.values():
        with process:
            process.kill()


@pytest.mark.parametrize("name", ENDINGS)
def test_a_stop_ends_what_hangs_and_waits_for_what_is_slow(processes, name):
    said, _ = processes[name].communicate(timeout=120)
    status, words = ENDINGS[name]
    assert processes[name].returncode == status, said
    assert words in said


def forked(target, *arguments):
    process = multiprocessing.get_context("fork").Process(target=target, args=arguments)
    process.start()
    return process


def exit_code(process):
    process.join(60)
    process.kill()
    return process.exitcode


@pytest.mark.parametrize(
    ("number", "code"), [(signal.SIGTERM, -signal.SIGTERM), (signal.SIGINT, 1)]
)
def test_a_forked_simulator_ends_by_a_signal_that_is_meant_for_it(monkeypatch, number, code):
    monkeypatch.setattr(signals, "_ECHO_SECONDS", 0.01)
    with signals.stop_requests() as stop:
        assert exit_code(forked(signal.raise_signal, number)) == code
        simulator = forked(time.sleep, 600)
        simulator.terminate()  # Before it has run a line.
        assert (exit_code(simulator), stop.is_set()) == (-signal.SIGTERM, False)


def test_a_forked_simulator_outlasts_the_ctrl_c_that_stops_the_run():
    with signals.stop_requests() as stop:
        signal.raise_signal(signal.SIGINT)
        assert (exit_code(forked(signal.raise_signal, signal.SIGINT)), stop.is_set()) == (0, True)


def test_asyncio_still_hears_its_signals():
    async def listen():
        heard = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, heard.set)
        with signals.stop_requests():
            os.kill(os.getpid(), signal.SIGUSR1)
        return await asyncio.wait_for(heard.wait(), 60)

    assert asyncio.run(listen())

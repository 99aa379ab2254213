"""A compiled loop that takes turns with Python must behave as Python calling TensorFlow does."""

import contextlib
import signal
import threading
import time
from functools import partial
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from harness import exit_code_of, run, trained

import rl_train
from rl_train.agents import DQN, PPO, SAC
from rl_train.envs import GymEnv
from rl_train.loop.settings import Plan
from rl_train.loop.trainer import Trainer
from rl_train.runtime import host_loop, limits, signals
from rl_train.runtime.host_call import HostCall
from rl_train.runtime.host_loop import HostLoop

ROW = tf.TensorSpec([2])
CARTPOLE = partial(GymEnv, "CartPole-v1")


@pytest.fixture(scope="module", params=["in turn", "meanwhile"])
def compiled_sum(request):
    assert host_loop.is_possible()
    total, count = tf.Variable([0.0, 0.0]), tf.Variable(0)

    def tally():
        count.assign_add(1)

    meanwhile = tally if request.param == "meanwhile" else None
    return total, HostLoop(lambda row: total.assign_add(row), [ROW], ROW, meanwhile)


@pytest.fixture
def add_up(compiled_sum):
    """Adds 1, and then what `respond` makes of each total, until that is None."""
    total, loop = compiled_sum
    total.assign([0.0, 0.0])

    def run(respond):
        def answer(row):
            return None if (more := respond(float(row[0]))) is None else [np.float32([more] * 2)]

        return loop.repeat([np.float32([1, 1])], answer)[0]

    run.total, run.loop = total, loop
    return run


@pytest.fixture
def endless_patience(monkeypatch):
    monkeypatch.setattr(host_loop, "_PATIENCE_NANOSECONDS", 10**12)


def entries(loop):
    return mock.patch.object(loop, "_enter", wraps=loop._enter)


def test_each_result_is_answered_once_in_order_and_on_the_callers_thread(add_up):
    seen = []

    def double(total):
        seen.append((total, threading.get_ident()))
        return total if total < 8 else None

    assert add_up(double) == 8
    assert seen == [(total, threading.get_ident()) for total in (1, 2, 4, 8)]


def test_a_step_that_outlasts_the_programs_patience_changes_nothing(add_up):
    def slowly(total):
        time.sleep(0.03 * (total in (2, 8)))
        return total if total < 64 else None

    assert add_up(slowly) == 64


def test_python_may_read_and_write_the_programs_variables_between_the_steps(add_up):
    def treble(total):
        assert add_up.total.numpy()[0] == total
        add_up.total.assign([2 * total] * 2)
        return total if total < 27 else None

    with entries(add_up.loop) as entered:
        assert add_up(treble) == 27
    assert entered.call_count >= 4


@pytest.mark.parametrize(
    ("fail", "error"),
    [
        (lambda: 1 / 0, ZeroDivisionError),
        (lambda: signal.raise_signal(signal.SIGINT), KeyboardInterrupt),
    ],
)
def test_an_exception_comes_out_and_no_step_follows_it(add_up, fail, error):
    threads = threading.active_count()
    with pytest.raises(error):
        add_up(lambda total: total if total < 4 else fail())
    assert add_up.total[0] == 4
    assert threading.active_count() == threads
    assert add_up(lambda total: None) == 5


def test_arguments_that_do_not_fit_raise_and_take_no_step(add_up):
    with pytest.raises(ValueError, match="broadcast"):
        add_up.loop.repeat([np.float32([1, 1])], lambda _: [np.ones(3)])
    assert add_up.total[0] == 1


def test_python_keeps_its_smallest_floats_and_may_call_tensorflow(add_up):
    seen, square = [], tf.function(tf.square, jit_compile=True)

    def respond(total):
        seen.append(np.float32(1e-38) / np.float32(100 * total) > 0)
        return float(square(tf.constant(total)) + 1) if total < 10 else None

    assert add_up(respond) == 13
    assert seen == [True] * 3


def test_gradient_tapes_record_between_the_steps(add_up):
    cube = tf.function(lambda place: place**3)

    def slope(total):
        with tf.GradientTape() as tape:
            tape.watch(place := tf.constant(total))
            energy = place**2 + cube(place)
        return float(tape.gradient(energy, place)) if total < 10 else None

    assert add_up(slope) == 1 + (2 + 3) + (2 * 6 + 3 * 6**2)


def test_python_answers_while_the_program_goes_on(endless_patience):
    """The program's later part waits here for what Python does with the result."""
    answered = threading.Semaphore(0)
    heard, sink = [], tf.Variable([0.0, 0.0])
    with host_loop.xla_callback.answered_by(
        lambda *_: heard.append(answered.acquire(timeout=20))
    ) as ticket:

        def meanwhile():
            number = tf.constant(ticket, tf.int64)
            sink.assign(host_loop.xla_callback.call(number, number, [ROW, ROW])[0])

        assert host_loop.is_possible()
        steps = iter([[np.ones(2)], [np.ones(2)], None])
        loop = HostLoop(lambda row: row + 1, [ROW], ROW, meanwhile)
        loop.repeat([np.ones(2)], lambda _: answered.release() or next(steps))
    assert heard == [True] * 3


def test_a_slow_program_is_not_taken_for_a_hang(add_up, monkeypatch):
    monkeypatch.setattr(signals, "HANG_SECONDS", 0.0)
    enter, caller = add_up.loop._enter, threading.get_ident()

    def slowly(*tickets):
        for _ in range(4):
            time.sleep(0.05)
            signal.pthread_kill(caller, signal.SIGURG)
        return enter(*tickets)

    asked = signals.handling(signals._Progress(pipe=-1).answer, signal.SIGURG)
    with asked, mock.patch.object(add_up.loop, "_enter", slowly):
        assert add_up(lambda total: None) == 1


def test_later_work_that_does_nothing_holds_nothing_up():
    assert host_loop.is_possible()
    loop = HostLoop(lambda row: row + 1, [ROW], ROW, meanwhile=lambda: None)
    assert loop.repeat([np.ones(2)], lambda row: [row] if row[0] < 3 else None)[0] == 3


def test_a_wide_program_is_entered_once_for_a_chunk(endless_patience):
    trainer = trained(partial(GymEnv, "Pendulum-v1"), partial(SAC, batch_size=32), 1)
    with entries(trainer.driver._learn_and_act) as entered:
        trainer.driver.run(50)
    assert (entered.call_count, trainer.driver.totals()["updates"]) == (1, 51)


OVERLAPPING = {"rounds": rl_train.Rounds(2, 1, warmup_steps=20, overlap=True)}


@pytest.mark.parametrize(
    ("agent", "settings", "cores"),
    [
        (partial(DQN, batch_size=8), OVERLAPPING, (1, 2)),
        (partial(PPO, rollout_length=8, epochs=1, minibatches=2), {}, (2,)),
    ],
)
def test_training_has_the_same_bits_with_the_loop_and_without(agent, settings, cores):
    def train(kind, **more):
        trainer = trained(CARTPOLE, agent, 200, num_envs=2, **settings, **more)
        assert type(trainer.driver._learn_and_act) is kind
        return trainer.parameters_sha256(), trainer.driver.totals()

    without = train(HostCall, call_back=False)
    for count in cores:
        with mock.patch.object(limits, "usable_cores", return_value=count):
            assert train(HostLoop) == without


WITH_THE_USERS_CODE_GENERATOR = """
import os, runpy
del os.environ["XLA_FLAGS"]  # XLA reads it when it first compiles.
globals().update(runpy.run_path(path))
agent = partial(DQN, batch_size=8, network=rl_train.MLP((6, 6), layer_norm=True))
test_training_has_the_same_bits_with_the_loop_and_without(agent, OVERLAPPING, (1, 2))
"""


def test_the_call_back_works_with_the_code_generator_that_users_get():
    assert exit_code_of(exec, WITH_THE_USERS_CODE_GENERATOR, {"path": __file__}) == 0


class Counting(DQN):
    """Its action is the parity of the updates so far."""

    def __post_init__(self):
        super().__post_init__()
        self.count = tf.Variable(0)

    def act(self, observation, keys, step, **_):
        return rl_train.Decision(self.count[None] % 2)

    def apply(self, gradients, step):
        self.count.assign_add(1)


@pytest.mark.parametrize(("overlap", "actions"), [(False, [0, 1, 0, 1]), (True, [0, 0, 1, 0])])
def test_with_overlap_an_action_comes_before_its_steps_updates(overlap, actions, without_compiling):
    trainer = trained(CARTPOLE, Counting, 4, rounds=rl_train.Rounds(overlap=overlap))
    assert trainer.driver.replay.snapshot(4)["action"].tolist() == actions
    assert trainer.driver.totals()["updates"] == 4


def test_the_loop_serves_a_users_agent():
    with contextlib.closing(Trainer(Plan(CARTPOLE, Counting, eval_episodes=1))) as trainer:
        assert {type(trainer.driver._learn_and_act), type(trainer.evaluator._choose)} == {HostLoop}


def test_a_run_says_which_loop_it_took_and_may_go_on_with_the_other():
    short = ["GymEnv.id = 'CartPole-v1'", "train_eval.eval_episodes = 0", "train_eval.budget = 64"]
    with mock.patch("rl_train.loop.driver.HostDriver.run", lambda d, n: d._step.assign_add(n)):
        first = run("dqn_gym", *short, "train_eval.num_steps = 32")
        second = run("dqn_gym", *short, "train_eval.num_steps = 64", "train_eval.call_back = False")
    assert (first["inner_loop"], second["inner_loop"]) == ("call back", "call each step")


@pytest.mark.parametrize("overlap", [False, True])
def test_an_environment_may_read_the_weights_of_a_users_agent(overlap):
    agents, read = [], []

    class Mine(Counting):
        def initialize(self, keys):
            agents.append(self)
            super().initialize(keys)

    class SelfPlay(GymEnv):
        def step(self, action):
            if agents:
                read.append(int(agents[0].count.numpy()))
            return super().step(action)

    trained(partial(SelfPlay, "CartPole-v1"), Mine, 4, rounds=rl_train.Rounds(overlap=overlap))
    assert read == [0, 1, 2, 3]

"""A compiled loop that calls back into Python must behave as Python calling TensorFlow does."""

import contextlib
import ctypes
import signal
import threading
from functools import partial
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from harness import exit_code_of, trained

import rl_train
from rl_train.agents import DQN, PPO
from rl_train.envs import GymEnv
from rl_train.loop.settings import Plan
from rl_train.loop.trainer import Trainer
from rl_train.runtime import host_loop, xla_callback
from rl_train.runtime.host_call import HostCall
from rl_train.runtime.host_loop import HostLoop

ROW = tf.TensorSpec([2])
CARTPOLE = partial(GymEnv, "CartPole-v1")


@pytest.fixture(scope="module")
def compiled_sum():
    assert host_loop.is_possible()
    total = tf.Variable([0.0, 0.0])
    return total, HostLoop(lambda row: total.assign_add(row), [ROW], ROW)


@pytest.fixture
def add_up(compiled_sum):
    """Adds 1, and then what `respond` makes of each total, until that is None."""
    total, loop = compiled_sum
    total.assign([0.0, 0.0])

    def run(respond):
        def answer(row):
            return None if (more := respond(float(row[0]))) is None else [np.float32([more] * 2)]

        return loop.repeat([np.float32([1, 1])], answer)[0]

    run.total = total
    return run


def test_each_result_is_answered_once_in_order_and_on_the_callers_thread(add_up):
    seen = []

    def double(total):
        seen.append((total, threading.get_ident()))
        return total if total < 8 else None

    assert add_up(double) == 8
    assert seen == [(total, threading.get_ident()) for total in (1, 2, 4, 8)]


def test_a_call_from_another_thread_ends_the_loop_which_is_entered_again(add_up):
    answered_by = xla_callback.answered_by

    def elsewhere(handler):
        return answered_by(lambda results, operand, _: handler(results, operand, False))

    with mock.patch.object(xla_callback, "answered_by", side_effect=elsewhere) as entered:
        assert add_up(lambda total: total if total < 8 else None) == 8
    assert entered.call_count == 4


def test_an_old_mark_whose_first_bytes_were_written_over_is_no_answer(add_up):
    answered_by = xla_callback.answered_by

    def only_once(handler):
        marks = []

        def answer(results, operand, is_callers_thread):
            mark = ctypes.c_int64.from_address(results[0])
            if not marks:
                handler(results, operand, is_callers_thread)
                marks.append(mark.value)
            else:
                mark.value = marks[0] + 1

        return answered_by(answer)

    with mock.patch.object(xla_callback, "answered_by", only_once):
        assert add_up(lambda total: total if total < 8 else None) == 8


@pytest.mark.parametrize(
    ("fail", "error"),
    [
        (lambda: 1 / 0, ZeroDivisionError),
        (lambda: signal.raise_signal(signal.SIGINT), KeyboardInterrupt),
    ],
)
def test_an_exception_comes_out_and_no_step_follows_it(add_up, fail, error):
    with pytest.raises(error):
        add_up(lambda total: total if total < 4 else fail())
    assert add_up.total[0] == 4
    assert add_up(lambda total: None) == 5


def test_python_keeps_its_smallest_floats_and_may_call_tensorflow(add_up):
    seen, square = [], tf.function(tf.square, jit_compile=True)

    def respond(total):
        seen.append(np.float32(1e-38) / np.float32(100 * total) > 0)
        return float(square(tf.constant(total)) + 1) if total < 10 else None

    assert add_up(respond) == 13
    assert seen == [True] * 3


@pytest.mark.parametrize(
    ("agent", "settings"),
    [
        (partial(DQN, batch_size=8), {"rounds": rl_train.Rounds(2, 1, warmup_steps=20)}),
        (partial(PPO, rollout_length=8, epochs=1, minibatches=2), {}),
    ],
)
def test_training_has_the_same_bits_with_the_loop_and_without(agent, settings):
    def train(kind):
        trainer = trained(CARTPOLE, agent, 200, num_envs=2, **settings)
        assert type(trainer.driver._learn_and_act) is kind
        return trainer.parameters_sha256(), trainer.driver.totals()

    with mock.patch.object(host_loop, "is_possible", return_value=False):
        without = train(HostCall)
    assert train(HostLoop) == without


WITH_THE_USERS_CODE_GENERATOR = """
import os, runpy
del os.environ["XLA_FLAGS"]  # XLA reads it when it first compiles.
globals().update(runpy.run_path(path))
agent, rounds = partial(DQN, batch_size=8), rl_train.Rounds(2, 1, warmup_steps=20)
test_training_has_the_same_bits_with_the_loop_and_without(agent, {"rounds": rounds})
"""


def test_the_call_back_works_with_the_code_generator_that_users_get():
    assert exit_code_of(exec, WITH_THE_USERS_CODE_GENERATOR, {"path": __file__}) == 0


def test_gradient_tapes_record_between_the_steps(add_up):
    cube = tf.function(lambda place: place**3)

    def slope(total):
        with tf.GradientTape() as tape:
            tape.watch(place := tf.constant(total))
            energy = place**2 + cube(place)
        return float(tape.gradient(energy, place)) if total < 10 else None

    assert add_up(slope) == 1 + (2 + 3) + (2 * 6 + 3 * 6**2)


def programs(agent, env=CARTPOLE, **settings):
    """The kinds that training and evaluation use. Nothing is compiled."""
    with contextlib.closing(Trainer(Plan(env, agent, eval_episodes=1, **settings))) as trainer:
        return type(trainer.driver._learn_and_act), type(trainer.evaluator._choose)


class Halving(rl_train.Linear):
    def __call__(self, step):
        return 0.5 ** tf.cast(step, tf.float32)


class Renamed(DQN):
    """It has no code that could pass a variable on."""


class Spying(rl_train.Adam):
    def descent(self, moments, gradient, count):
        return super().descent(moments, gradient, count)


@pytest.mark.parametrize(
    ("agent", "kind"),
    [
        (partial(Renamed, epsilon=Halving(1, 0, 10)), HostLoop),
        (partial(DQN, optimizer=Spying()), HostCall),
        (lambda *specs: DQN(*specs), HostCall),
    ],
)
def test_the_loop_serves_unless_a_users_code_has_had_its_variables(agent, kind):
    assert programs(agent) == (kind, kind)


def test_an_environment_may_set_a_variable_that_a_schedule_reads():
    class FromCurriculum(rl_train.Linear):
        def __call__(self, step):
            return self.rate.value()

    schedule = FromCurriculum(1, 0, 10)
    schedule.rate = tf.Variable(0.5)

    def make():
        env = CARTPOLE()
        env.rate = schedule.rate
        return env

    assert programs(partial(DQN, epsilon=schedule), make)[0] is HostCall


def test_an_environment_may_read_the_weights_of_a_users_agent():
    agents, read = [], []

    class Mine(DQN):
        def initialize(self, keys):
            agents.append(self)
            super().initialize(keys)

    class SelfPlay(GymEnv):
        def step(self, action):
            if agents:
                read.append([weight.numpy() for weight in agents[0].policy_variables().values()])
            return super().step(action)

    trained(partial(SelfPlay, "CartPole-v1"), Mine, 3)
    assert len(read) == 3

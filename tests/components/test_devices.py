from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from harness import exit_code_of, trained, updates_on_two_devices_equal_those_on_one
from toy_envs import Delayed

from rl_train import Adam, Devices, Linear, UserError
from rl_train.agents import DQN, LinUCB
from rl_train.envs import CartPole, GymEnv

pytestmark = pytest.mark.slow

HOST = partial(GymEnv, "CartPole-v1")


def test_data_parallel_updates_equal_single_device_ones_to_rounding():
    assert exit_code_of(updates_on_two_devices_equal_those_on_one) == 0


def test_mixed_precision_multiplies_in_bfloat16_keeps_float32_weights_and_learns():
    agent = partial(DQN, epsilon=1.0, discount=0.9, target_every=50)
    agent = partial(agent, optimizer=Adam(Linear(0.01, 0.0, 3000)))
    trainer = trained(Delayed, agent, 3000, devices=Devices(mixed_precision=True))
    assert "bf16[64,64]" in trainer.driver._run.function.experimental_get_compiler_ir(np.int64(1))()
    assert {each.dtype for each in trainer.agent.policy_variables().values()} == {tf.float32}
    values = trainer.agent.scores(tf.constant([0, 1]))
    np.testing.assert_allclose(values, [[0.5, 0.9], [1, 1]], atol=0.02)


@pytest.mark.parametrize(
    ("env", "agent", "settings", "message"),
    [
        (CartPole, DQN, {"replay_on_host": True}, "are for host environments"),
        (HOST, LinUCB, {"mixed_precision": True}, "for neural agents, not LinUCB"),
        (HOST, DQN, {"replicas": 100}, "Devices.replicas is 100, and this process has"),
    ],
)
def test_settings_that_do_not_fit_are_refused(env, agent, settings, message):
    tf.zeros(1)  # TensorFlow has now fixed its devices.
    with pytest.raises(UserError, match=message):
        trained(env, agent, 0, devices=Devices(**settings))

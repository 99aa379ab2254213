"""One observation takes a quicker way through a policy than a batch does."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from harness import built

from rl_train import UserError
from rl_train.agents import SAC
from rl_train.envs import Pendulum
from rl_train.export.policy import Policy
from rl_train.loop.signature import Signature

ROWS = np.float32(np.random.default_rng(0).uniform(-1, 1, (200, 3)))


@pytest.fixture(scope="module")
def policy():
    env = Pendulum()
    return Policy(built(SAC, env.observation_spec, env.action_spec), Signature.of(env), 0)


def test_each_row_gets_the_batchs_action_however_it_is_given_and_from_any_thread(policy):
    expected = policy(ROWS)
    for given in (ROWS, np.float64(ROWS), ROWS.tolist(), np.asfortranarray(ROWS)):
        with ThreadPoolExecutor(4) as threads:
            np.testing.assert_allclose(list(threads.map(policy, given)), expected, atol=1e-5)


def test_the_quick_way_refuses_what_the_other_does(policy):
    policy(ROWS[0])
    with pytest.raises(UserError, match=r"NaN or infinite at \[1\]"):
        policy(np.float32([0, np.nan, 0]))
    with pytest.raises(UserError, match="takes no state"):
        policy(ROWS[0], np.zeros(2))

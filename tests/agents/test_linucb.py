from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from harness import STEP, batch_of, built, row_keys, run, trained

from rl_train import Keys, UserError, specs
from rl_train.agents import LinUCB
from rl_train.envs import DriftingLinearBandit, Pendulum

SPECS = (tf.TensorSpec([1], tf.float64), specs.discrete_spec(2))


@pytest.mark.parametrize(
    ("alpha", "options", "arm"),
    [
        # Arm 0 has mean 3/4 and width 1/2, and arm 1 mean 0 and width 1: they cross at α = 1.5.
        (1.49, {"explore": True}, 0),
        (1.51, {"explore": True}, 1),
        (1.51, {}, 0),
        (0.0, {"explore": True, "mask": [[False, True]]}, 1),
    ],
)
def test_the_bounds_equal_hand_computed_ones_and_acting_is_greedy_unless_asked(alpha, options, arm):
    agent = built(LinUCB, *SPECS, alpha=alpha, prior_weight=1, intercept=False)
    update = agent.update(batch_of(np.ones((3, 1)), [0, 0, 0], [0, 1, 2]), Keys(0), STEP)
    assert update.statistics["loss"].numpy() == pytest.approx(5 / 3)
    assert agent.act(np.ones((1, 1)), row_keys(1), STEP, **options).action[0] == arm


def test_a_constant_reward_is_learned_by_default():
    agent = built(LinUCB, *SPECS)
    contexts = np.tile([[-1.0], [-1.0], [1.0], [1.0]], (10, 1))
    agent.update(batch_of(contexts, [0, 1] * 20, [5, 6] * 20), Keys(0), STEP)
    np.testing.assert_array_equal(agent.act(contexts, row_keys(40), STEP).action, 1)


def test_a_prior_weight_of_zero_is_refused():
    with pytest.raises(UserError, match=r"LinUCB.prior_weight must be a number above 0"):
        LinUCB(*SPECS, prior_weight=0)


def test_continuous_actions_are_refused_with_an_agent_that_fits():
    with pytest.raises(UserError, match="Use SAC"):
        trained(Pendulum, LinUCB, 0)


@pytest.mark.parametrize(
    ("experiment", "share"), [("linucb_linear", 0.005), ("linucb_wheel", 0.04)]
)
def test_regret_is_a_small_share_of_uniforms(experiment, share):
    summary = run(experiment)
    assert summary["cumulative_regret"] < share * summary["uniform_regret"]


def test_forgetting_halves_the_regret_under_drift():
    remembering, forgetting = (
        trained(
            DriftingLinearBandit, partial(LinUCB, half_life=half_life), 32_000, num_envs=8
        ).driver.totals()["regret"]
        for half_life in (None, 216)
    )
    assert forgetting < remembering / 2

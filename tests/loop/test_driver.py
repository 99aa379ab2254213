from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from harness import trained
from toy_envs import Forever

from rl_train import Decision, Rounds, TrainingError, UserError
from rl_train.agents import DQN, LinUCB, Uniform
from rl_train.envs import CartPole, GymEnv, LinearBandit, WheelBandit
from rl_train.loop.metrics import metrics_row


@pytest.mark.parametrize(
    ("num_envs", "rounds", "updates"),
    [(1, Rounds(4, 1, 40), 20), (8, Rounds(1, 1, 0), 120), (3, Rounds(4, 2, 24), 48)],
)
def test_the_ratio_of_steps_to_updates_holds_for_any_number_of_environments(
    num_envs, rounds, updates
):
    trainer = trained(Forever, DQN, 120, num_envs=num_envs, rounds=rounds)
    assert trainer.driver.totals()["updates"] == updates
    assert trainer.agent.learner_variables()["optimizer/q/adam/count"] == updates


@pytest.fixture(scope="module")
def alone():
    return trained(LinearBandit, partial(LinUCB, alpha=5), 48)


@pytest.mark.parametrize(("num_envs", "round_steps"), [(1, 1), (8, 1), (2, 6)])
def test_a_linear_agent_learns_from_every_row_exactly_once(num_envs, round_steps, alone):
    trainer = trained(LinearBandit, LinUCB, 48, num_envs=num_envs, rounds=Rounds(round_steps))
    gram = trainer.agent.policy_variables()["ridge/gram"].numpy()
    assert gram[:, -1, -1].sum() == 48
    # The contexts depend on the decision's number only, so their total is the same for any batch.
    np.testing.assert_array_equal(
        gram.sum(axis=0), alone.agent.policy_variables()["ridge/gram"].numpy().sum(axis=0)
    )


def test_a_linear_agent_refuses_to_count_rows_twice():
    with pytest.raises(UserError, match="exactly once"):
        trained(LinearBandit, LinUCB, 0, rounds=Rounds(updates=2))


def test_one_compilation_serves_every_seed_and_chunk_length():
    trainer = trained(CartPole, DQN, 300, seed=1)
    digests = [trainer.parameters_sha256()]
    for seed, chunks in ((2, [300]), (1, [1, 99, 200])):
        trainer.initialize(seed)
        for chunk in chunks:
            trainer.driver.run(chunk)
        digests.append(trainer.parameters_sha256())
    assert digests[0] == digests[2] != digests[1]
    assert trainer.driver._run.function.experimental_get_tracing_count() == 1


def test_a_held_random_action_lasts_for_each_environment_separately():
    agent, settings = partial(DQN, epsilon=1.0), {"num_envs": 2, "exploration_hold": 5}
    actions = trained(Forever, agent, 400, **settings).driver.replay.snapshot(400)["action"]
    blocks = actions.reshape(40, 5, 2)
    assert (blocks == blocks[:, :1]).all()
    assert 0.3 < (blocks[:, 0, 0] == blocks[:, 0, 1]).mean() < 0.7


def test_return_is_missing_until_an_episode_has_ended():
    driver = trained(partial(Forever, length=5), Uniform, 8, num_envs=2).driver
    timing = {"timed_steps": 0, "seconds": 0}
    row = metrics_row(driver.totals() | timing, {}, has_regret=False)
    assert (row["return"], row["episode_length"], row["episodes"]) == (None, None, 0)
    driver.run(4)
    row = metrics_row(driver.totals() | timing, {}, has_regret=False)
    assert (row["return"], row["episode_length"], row["episodes"]) == (5, 5, 2)


@pytest.mark.parametrize(
    "env",
    [
        partial(Forever, 50, nan_at=7),
        partial(GymEnv, "toy_envs:HostCounter-v0", kwargs={"nan_at": 7}),
    ],
    ids=["tensor", "host"],
)
def test_a_nan_reward_is_named_with_its_step(env):
    with pytest.raises(TrainingError, match="At step 7, the reward was NaN"):
        trained(env, DQN, 20).driver.metrics.faults.check()


def test_a_nan_context_is_named_with_its_step_and_column():
    class Faulty(LinearBandit):
        def draw(self, state, steps, keys):
            state, draw = super().draw(state, steps, keys)
            hole = (steps[:, None] == 10) & (tf.range(15) == 3)
            context = tf.where(hole, np.float64("nan"), draw.context)
            return state, type(draw)(**vars(draw) | {"context": context})

    with pytest.raises(TrainingError, match="At step 11, column 3 of the observation"):
        trained(Faulty, LinUCB, 32, num_envs=8).driver.metrics.faults.check()


class WheelOracle(Uniform):
    def act(self, observation, keys, step, **options):
        return Decision(tf.argmax(WheelBandit()._means(observation), 1, tf.int32))


class AlwaysArmOne(Uniform):
    def act(self, observation, keys, step, **options):
        return Decision(tf.ones_like(keys.integers(1)))


def test_regret_is_cumulative_and_free_of_reward_noise():
    oracle = trained(
        partial(WheelBandit, noise_sd=5), WheelOracle, 640, num_envs=32
    ).driver.totals()
    assert oracle["regret"] == oracle["suboptimal"] == 0 < oracle["uniform_regret"]
    # With no outer ring, arm 1 always loses 0.2 and uniform 0.2 four times in five.
    totals = trained(partial(WheelBandit, 1.0, noise_sd=5), AlwaysArmOne, 100).driver.totals()
    assert (totals["regret"], totals["uniform_regret"]) == pytest.approx((20, 16))
    assert totals["suboptimal"] == 100


def test_totals_still_count_past_2_to_the_24():
    driver = trained(partial(WheelBandit, 1.0), AlwaysArmOne, 0).driver
    big = 2**24 + 1
    state = driver.snapshot() | {
        "step": big,
        "metrics/sums": [big] * 3,
        "metrics/counts": [big] * 3,
    }
    driver.restore(state)
    driver.run(1)
    totals = driver.totals()
    assert (totals["step"], totals["suboptimal"]) == (big + 1, big + 1)
    assert totals["regret"] - big == pytest.approx(0.2)

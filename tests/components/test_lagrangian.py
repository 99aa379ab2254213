import dataclasses

import numpy as np
import pytest
import tensorflow as tf
from harness import STEP, batch_of, row_keys

from rl_train import Agent, Decision, Keys, Transition, Update
from rl_train.components.lagrangian import Lagrangian, Multipliers
from rl_train.samplers import Rollout


def followed(limit, respond, waves=60):
    """The multiplier after each wave of two episodes, whose return and cost `respond` to it."""
    multipliers, counts, values = Multipliers([limit], waves), tf.ones([2, 1], tf.float64), [0.0]

    @tf.function(autograph=False)
    def follow(totals, step):
        multipliers.add_episodes(totals, counts)
        multipliers.follow(totals[:, 1:], counts, tf.constant(1), step)

    for wave in range(waves):
        follow(np.outer([0.8, 1.2], respond(values[-1])), np.int64(wave))
        values.append(multipliers.variables["value"].numpy()[0])
    return np.array(values[1:])


def thrust(multiplier):
    """An effort of up to 10 earns itself and costs its square."""
    effort = 1 / max(2 * multiplier, 0.1)
    return np.array([effort, effort**2])


def test_the_multiplier_finds_the_price_of_the_limit_in_any_units():
    values = followed(25.0, thrust)
    assert 22.5 < thrust(values[-1])[1] < 25
    raw = followed(25e-6, lambda value: thrust(value / 1e10) * [1e4, 1e-6])
    np.testing.assert_allclose(raw / 1e10, values, rtol=1e-6)


def test_a_limit_that_is_never_broken_costs_nothing_and_one_of_0_ever_more():
    assert not followed(200.0, thrust).any()
    assert thrust(followed(0.0, thrust)[-1])[1] < 0.5


class Spy(Agent):
    """Plays 1 when it explores, and keeps the last batch."""

    def initialize(self, keys):
        pass

    def act(self, observation, keys, step, *, explore=False, mask=None):
        return Decision(tf.fill([len(observation)], int(explore)), extras=observation)

    def update(self, batch, keys, step):
        self.batch = batch
        return Update(batch.reward, {"loss": 0.0})

    def policy_variables(self):
        return {}


def test_rows_are_priced_at_the_present_multipliers():
    agent = Lagrangian(spy := Spy(), {"heat": 1, "wear": 1}, 4, 100)
    costs = tf.constant([[1, 0], [2, 3]], tf.float64)
    batch = dataclasses.replace(batch_of([0, 0], [0, 0], [10, 20]), costs=costs)
    for multipliers, rewards in (([0, 0], [10, 20]), ([2, 5], [8, 1])):
        agent.learner_variables()["limits/value"].assign(multipliers)
        statistics = agent.update(batch, Keys(0), STEP).statistics
        assert spy.batch.reward.numpy().tolist() == rewards
    assert (statistics["heat_multiplier"], statistics["wear_multiplier"]) == (2, 5)


def test_only_greedy_episodes_are_judged_and_a_rollout_does_not_learn_from_them():
    spy, seen, yes = Spy(), tf.range(4.0), tf.ones(4, tf.bool)
    spy.sampler = Rollout(1, 1, 1)
    agent = Lagrangian(spy, {"cost": 5}, 4, 100)
    decision = agent.act(seen, row_keys(4), STEP, explore=True)
    assert decision.action.numpy().tolist() == [1, 1, 1, 0]
    batch = batch_of(seen, decision.action, [0] * 4)
    costs = tf.zeros([4, 1], tf.float64)
    agent.update(dataclasses.replace(batch, costs=costs, extras=decision.extras), Keys(0), STEP)
    assert spy.batch.weight.numpy() == pytest.approx([4 / 3] * 3 + [0])
    assert spy.batch.extras is seen

    def multiplier_after(*costs, is_active=()):
        paid = tf.constant(costs, tf.float64)
        step = Transition(seen, decision.action, paid, seen, yes, ~yes, paid[:, None], is_active)
        agent.observe(step, STEP)
        return agent.learner_variables()["limits/value"].numpy()[0]

    assert multiplier_after(90, 90, 90, 1) == 0
    assert multiplier_after(0, 0, 0, 90, is_active=seen < 3) == 0
    assert multiplier_after(0, 0, 0, 90) > 0

import dataclasses

import numpy as np
import pytest
import tensorflow as tf
from harness import STEP, batch_of, built
from sums import append

from rl_train import Keys, UserError, specs
from rl_train.agents import LinTS, LinUCB, shared_ridge
from rl_train.bandit_model import shared, tuning
from rl_train.bandit_model.ridge import Settings
from rl_train.bandit_model.shared_sums import SharedSums
from rl_train.errors import RunWarning

SLOTS, ITEMS, BATCH = 4, 12, 20
SPEC = {
    "visitor": tf.TensorSpec([2], tf.float64),
    "arm_features": tf.TensorSpec([SLOTS, 3], tf.float64),
}
ACTIONS = specs.discrete_spec(SLOTS)


class Shop:
    """Each row offers other items, in any order. Items 0 and 1 have equal features."""

    def __init__(self, size=200, ids=False):
        random = np.random.default_rng(0)
        self.features, visitors = random.normal(size=(ITEMS, 3)), random.normal(size=(size, 2))
        self.offered = np.array([random.permutation(ITEMS)[:SLOTS] for _ in range(size)])
        self.spec = SPEC | ({"arm_ids": tf.TensorSpec([SLOTS], tf.int64)} if ids else {})
        if ids:
            self.features[1] = self.features[0]
        rows = {"visitor": visitors, "arm_features": self.features[self.offered]}
        self.rows = rows | ({"arm_ids": self.offered} if ids else {})
        self.slots = random.integers(SLOTS, size=size, dtype=np.int32)
        self.items = self.offered[np.arange(size), self.slots]
        match = visitors[:, 0] * self.features[self.items, 1]
        self.rewards = 30 + match + random.normal(size=ITEMS)[self.items] + random.normal(size=size)
        self.rewards[:BATCH] = 29.3

    def feed(self, agent):
        """Yields the rows of each batch once the agent has learnt from them."""

        @tf.function(jit_compile=True, autograph=False)
        def update(rows):
            empty = batch_of(np.zeros(BATCH), [0] * BATCH, [0] * BATCH)
            agent.update(dataclasses.replace(empty, **rows), Keys(0), STEP)

        whole = {"observation": self.rows, "action": self.slots, "reward": self.rewards}
        for rows in np.arange(len(self.slots)).reshape(-1, BATCH):
            update(tf.nest.map_structure(lambda part: part[rows], whole))  # noqa: B023
            yield rows

    def scores(self, agent):
        features = agent._features(tf.nest.map_structure(tf.constant, self.rows))
        share = tuning.ALPHAS[type(agent).__name__]
        return np.array([agent._ridge.means(features), agent._spreads(features, share)])


@pytest.mark.parametrize(
    ("agent_class", "values", "ids"),
    [
        (LinUCB, {"alpha": 0.5, "prior_weight": 2}, False),
        (LinUCB, {"alpha": 1, "prior_weight": 1, "half_life": 50}, True),
        (LinTS, {}, True),
    ],
)
def test_the_shared_model_scores_as_numpys_does_wherever_an_item_stands(agent_class, values, ids):
    shop, settings = Shop(160, ids), Settings(**values)
    agent = built(agent_class, shop.spec, ACTIONS, **values)
    sums, inputs = SharedSums.zeros(shop.features, 3), settings.inputs(shop.rows["visitor"])
    for rows in shop.feed(agent):
        append(sums, inputs[rows], shop.items[rows], shop.rewards[rows], settings.decay)
        policy = shared.SharedRewards(agent_class.__name__, settings, shared.solved(settings, sums))
        expected = np.take_along_axis(np.array(policy.scores(inputs)), shop.offered[None], axis=2)
        np.testing.assert_allclose(shop.scores(agent), expected, rtol=1e-7)


def test_an_arm_that_loses_its_place_still_counts_for_the_shared_weights(monkeypatch):
    monkeypatch.setattr(shared_ridge, "REMEMBERED_ARMS", 1)
    shop = Shop(40, ids=True)
    shop.rows["arm_ids"] = np.arange(40 * SLOTS).reshape(40, SLOTS)  # No item comes back.
    agent = built(LinUCB, shop.spec, ACTIONS, alpha=1, prior_weight=2)
    list(shop.feed(agent))
    inputs = agent._features(shop.rows).inputs().numpy()[np.arange(40), shop.slots]
    rows = np.hstack([inputs, np.eye(40)])
    solution = np.linalg.solve(rows.T @ rows + 2 * np.eye(52), rows.T @ shop.rewards)
    # The table has twice as many places as there are slots.
    expected = inputs @ solution[:12] + solution[12:] * (np.arange(40) >= 32)
    for _ in ("online", "solved afresh"):
        np.testing.assert_allclose(shop.scores(agent)[0, np.arange(40), shop.slots], expected)
        agent.after_warm_start()


@pytest.mark.parametrize(
    ("spec", "settings", "message"),
    [
        ({"arm_features": tf.TensorSpec([3, SLOTS])}, {}, r"each of the 4 actions.*has \(3, 4\)"),
        (SPEC | {"arm_ids": tf.TensorSpec([SLOTS])}, {}, "'arm_ids' must be 4 integers"),
        (SPEC, {"intercept": False}, "LinUCB.intercept = False has no effect"),
    ],
)
def test_what_release_1_took_and_the_shared_model_cannot_is_warned_of(spec, settings, message):
    with pytest.warns(RunWarning, match=message):
        agent = LinUCB(spec, ACTIONS, **settings)
    assert isinstance(agent._ridge, shared_ridge.SharedRidge) == bool(settings)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        (([999], [SLOTS, 999]), "make 1,000,000 products.*at most 4,096"),
        (([1], [10_001, 2]), "at most 10,000 arms on offer"),
    ],
)
def test_what_is_past_the_shared_models_limits_is_refused(shapes, message):
    spec = dict(zip(("x", "arm_features"), map(tf.TensorSpec, shapes), strict=True))
    with pytest.raises(UserError, match=message):
        LinUCB(spec, specs.discrete_spec(shapes[1][0]))

import numpy as np
import pytest
from sums import append

from rl_train.bandit_model.model import save_model
from rl_train.bandit_model.ridge import Settings, Sums
from rl_train.tables.encoder import CategoryColumn, Encoder, NumberColumn


@pytest.fixture
def model_of(tmp_path):
    """Saves a model of the columns `age` and `plan`, with the arms a, b and c unless told."""

    def save(agent="LinUCB", arms="abc", **settings):
        random = np.random.default_rng(0)
        plans = ("basic", "pro")
        encoder = Encoder([NumberColumn("age", 40.0, 10.0, True), CategoryColumn("plan", plans)])
        raw = {"age": random.normal(40, 10, 30), "plan": random.choice(plans, 30)}
        sums, inputs = Sums.zeros(3, 5), Settings().inputs(encoder.encode(raw))
        append(sums, inputs, random.integers(3, size=30), random.random(30), 1.0)
        save_model(tmp_path / agent, agent, settings, list(arms), encoder, **vars(sums))
        return tmp_path / agent

    return save

"""The NumPy agents against the TensorFlow ones."""

from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from sums import append

from rl_train import UserError, agents, specs
from rl_train.bandit_model.model import Model, save_model
from rl_train.bandit_model.ridge import SeparateRewards, Settings, Sums
from rl_train.configuration.registry import settings_of
from rl_train.logged.candidates import candidates
from rl_train.logged.policies import UniformCandidate
from rl_train.serving import Server


def build(name, width=1, **settings):
    spec = tf.TensorSpec([width], tf.float64)
    return getattr(agents, name)(spec, specs.discrete_spec(3), **settings)


@pytest.mark.parametrize("name", ["LinUCB", "LinTS"])
def test_the_settings_and_defaults_are_the_same(name):
    assert settings_of(build(name)) == asdict(Settings())


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("LinUCB", {"alpha": 0.3, "prior_weight": 5.0}),
        ("LinTS", {"alpha": 1.0, "prior_weight": 1.0, "half_life": 20.0, "intercept": False}),
    ],
)
def test_served_scores_equal_the_agents(run, decisions, name, settings):
    rows = decisions(60)
    bindings = [f"--gin_bindings={name}.{key}={value}" for key, value in settings.items()]
    run("fit", rows, f"--agent={name}", *bindings)
    model = Model.read(Path("model"))
    agent = build(name, model.encoder.width, **settings)
    ridge = agent._ridge
    ridge.initialize()
    inputs = agent._features(
        tf.constant([model.encoder.encode_row(r).tolist() for r in rows], "float64")
    )
    arms = tf.constant([model.arms.index(row["arm"]) for row in rows])
    ridge.add(inputs, arms, tf.constant([row["reward"] for row in rows], tf.float64))
    expected = np.stack([ridge.means(inputs), agent.alpha * ridge.widths(inputs)], axis=2)

    arrays = {key: ridge.variables[key].numpy() for key in ("gram", "moment", "counts")}
    save_model("exported", name, settings, model.arms, model.encoder, **arrays)
    for folder in ("model", "exported"):
        server = Server(folder)
        served = np.array([list(server.scores(row).values()) for row in rows])
        assert served == pytest.approx(expected, abs=1e-10)
    assert "Added 5 rows." in run("update", decisions(5, seed=1), "--model=exported")[1]


def test_the_sums_are_solved_accurately_with_a_raw_timestamp():
    random, settings = np.random.default_rng(0), Settings(1, 1)
    times = 1.7e9 + 1e4 * np.arange(200)
    inputs = settings.inputs(np.column_stack([times, random.integers(2, size=200)]))
    rewards, sums = inputs[:, 1] + random.normal(size=200), Sums.zeros(1, 3)
    append(sums, inputs, np.zeros(200, int), rewards, 1.0)
    exact = np.linalg.lstsq(np.vstack([inputs, np.eye(3)]), [*rewards, 0, 0, 0], rcond=1e-30)[0]
    means, _ = SeparateRewards("LinUCB", settings, sums).scores(inputs)
    assert means[:, 0] == pytest.approx(inputs @ exact, abs=1e-5)


def test_a_gin_file_means_what_it_does_in_a_simulation():
    Path("mine.gin").write_text(
        "include 'lints_drifting.gin'\nAGENT = @bold/LinTS\nWEIGHT = 4\n"
        "train_eval.agent = %AGENT\nbold/LinTS.prior_weight = %WEIGHT\n"
    )
    found = candidates(["mine.gin", "uniform_linear"], swept=["LinTS.intercept=[False]"])
    assert [each.name for each in found] == ["mine.gin intercept=False", "uniform_linear"]
    assert found[0].agent == "LinTS" and isinstance(found[1], UniformCandidate)
    assert found[0].settings == Settings(0.3, 4.0, False, 216.0)


def test_an_agent_that_cannot_be_evaluated_is_refused_by_name():
    with pytest.raises(UserError, match="the agent NeuralLinear cannot work from a log"):
        candidates(["neurallinear_digits"])


def test_a_binding_is_read_as_gin_reads_it_but_must_be_a_plain_value():
    bindings = [" LinUCB.alpha = +1e-1 ", "LinUCB.half_life=1_000  # rows"]
    assert candidates(["LinUCB"], bindings)[0].settings == Settings(0.1, half_life=1000)
    for text in ("%ALPHA", "@Linear()", "one", "[1", "", "1 2", "{[1]: 2}"):
        with pytest.raises(UserError, match="must be a number, True, False or None"):
            candidates(["LinUCB"], [f"LinUCB.alpha={text}"])

import numpy as np
import pytest
import tensorflow as tf
from harness import STEP, batch_of, built, row_keys, trained
from sums import append

from rl_train import Keys, UserError, specs
from rl_train.agents import LinTS, LinUCB
from rl_train.bandit_model.ridge import SeparateRewards, Settings, Sums
from rl_train.envs import WheelBandit
from rl_train.loop.warm_start import transfer

SPECS = (tf.TensorSpec([4], tf.float64), specs.discrete_spec(3))


def compiled_update(agent):
    def update(*rows):
        empty = batch_of([0.0], [0], [0])
        fields = dict(zip(("observation", "action", "reward"), rows, strict=True))
        agent.update(type(empty)(**vars(empty) | fields), Keys(0), STEP)

    return tf.function(update, jit_compile=True, autograph=False)


def drawn(size):
    random = np.random.default_rng(0)
    contexts, arms = random.normal(size=(size, 4)), random.choice(3, size, p=[0.8, 0.19, 0.01])
    rewards = 50 + 3 * contexts[np.arange(size), arms] + 10 * random.normal(size=size)
    rewards[:16] = 20.1
    return contexts, arms.astype(np.int32), rewards


@pytest.mark.parametrize(
    ("agent_class", "share", "values"),
    [
        (LinUCB, 0.8, {}),
        (LinTS, 0.4, {"half_life": 100, "intercept": False}),
        (LinUCB, 0.8, {"prior_weight": 3}),
    ],
)
def test_after_every_update_auto_scores_as_numpy_does(agent_class, share, values):
    agent, settings = built(agent_class, *SPECS, **values), Settings(**values)
    update, (contexts, arms, rewards) = compiled_update(agent), drawn(240)
    inputs = settings.inputs(contexts)
    sums, chosen = Sums.zeros(3, inputs.shape[1]), set()
    for rows in np.arange(240).reshape(-1, 8):
        policy = SeparateRewards(agent_class.__name__, settings, sums)
        found = agent.scores(contexts), agent._spreads(tf.constant(inputs), share)
        np.testing.assert_allclose(found, policy.scores(inputs), rtol=1e-8)
        chosen.add(policy.prior_weight)
        update(contexts[rows], arms[rows], rewards[rows])
        append(sums, inputs[rows], arms[rows], rewards[rows], settings.decay)
    assert (len(chosen) > 1) == (settings.prior_weight == "auto")


def test_auto_plays_the_same_arms_in_any_units_and_leaves_out_a_row_that_is_not_finite():
    agent = LinUCB(*SPECS)
    update = compiled_update(agent)
    act = tf.function(lambda x: agent.act(x, row_keys(1), STEP, explore=True).action)
    classes = np.random.default_rng(0).integers(4, size=80)

    def played(scale, offset, broken=False):
        agent.initialize(Keys(0))
        for step, kind in enumerate(classes):
            arm = act(context := np.eye(4)[[kind]]).numpy()
            if broken:
                update(context, arm, np.array([np.nan]))
            update(context, arm, scale * ((arm == kind % 3) & (step > 12)) + float(offset))
            yield arm[0]

    plain = list(played(1, 0))
    assert np.mean(plain[-30:] == classes[-30:] % 3) > 0.9
    assert list(played(100, 50)) == list(played(1e-3, -0.7, broken=True)) == plain


def test_auto_finds_the_wheels_rare_rewards_though_the_noise_is_tiny():
    trainer = trained(WheelBandit, LinUCB, 20_000, num_envs=32)
    for seed in range(8):
        trainer.initialize(seed)
        trainer.driver.run(20_000)
        totals = trainer.driver.totals()
        assert totals["regret"] < 0.1 * totals["uniform_regret"]


def warm_started(source, **settings):
    source.update(batch_of(*drawn(400)), Keys(0), STEP)
    agent = built(LinUCB, *SPECS, **settings)
    transfer(agent.policy_variables(), {n: v.numpy() for n, v in source.policy_variables().items()})
    agent.after_warm_start()
    return agent


def test_auto_goes_on_from_an_agent_with_fixed_settings_and_says_what_it_guesses():
    fixed = {"alpha": 1, "prior_weight": 1e-3, "half_life": 1e9}
    source, contexts = built(LinUCB, *SPECS, **fixed), drawn(50)[0]
    with pytest.warns(match="kept no measure of its noise"):
        agent = warm_started(source)
    np.testing.assert_allclose(agent.scores(contexts)[:, 0], source.scores(contexts)[:, 0], 0.02)
    with pytest.raises(UserError, match="Bind alpha and prior_weight to numbers"):
        warm_started(built(LinUCB, *SPECS, **fixed, intercept=False), intercept=False)


def test_another_word_than_auto_is_refused():
    with pytest.raises(UserError, match="alpha must be a number of at least 0, or 'auto'"):
        LinUCB(*SPECS, alpha="Auto")

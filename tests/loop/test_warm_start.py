from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from harness import built, rows, run

from rl_train import MLP, RMSProp, UserError, load_policy, specs
from rl_train.agents import C51, DQN, SAC
from rl_train.envs import CartPole, Pendulum
from rl_train.loop.settings import Plan
from rl_train.loop.trainer import Trainer
from rl_train.loop.warm_start import transfer
from rl_train.storage.run_folder import RunFolder

SPEC = tf.TensorSpec([3])
OBSERVATIONS = np.random.default_rng(0).normal(size=(50, 3)).astype(np.float32)


def state(agent):
    return agent.policy_variables() | agent.learner_variables()


def carried(source, target):
    return transfer(state(target), {name: value.numpy() for name, value in state(source).items()})


def dqn(seed=0, spec=SPEC, actions=2, layers=(4, 5), **settings):
    return built(DQN, spec, specs.discrete_spec(actions), seed, network=MLP(layers), **settings)


def test_widening_keeps_the_function_and_new_units_can_learn():
    source, wide = dqn(), dqn(1, layers=(9, 16))
    result = carried(source, wide)
    np.testing.assert_allclose(wide._online(OBSERVATIONS), source._online(OBSERVATIONS), atol=1e-6)
    np.testing.assert_allclose(wide._target(OBSERVATIONS), source._target(OBSERVATIONS), atol=1e-6)
    assert all(name.startswith("optimizer/") for name in result.fresh)
    assert "optimizer/q/adam/count" in result.fresh
    with tf.GradientTape() as tape:
        total = tf.reduce_sum(wide._online(OBSERVATIONS))
    assert tape.gradient(total, state(wide)["q/output/kernel"])[5:].numpy().any()


def test_widening_keeps_sacs_actor_and_critics():
    source, wide = (
        built(
            SAC, SPEC, Pendulum.action_spec, width, actor=MLP((width,)), critic=MLP((width, width))
        )
        for width in (4, 8)
    )
    carried(source, wide)
    inputs = (OBSERVATIONS, OBSERVATIONS[:, :1])
    np.testing.assert_allclose(wide._actor(OBSERVATIONS), source._actor(OBSERVATIONS), atol=1e-6)
    np.testing.assert_allclose(
        wide._critics.critics[1](inputs), source._critics.critics[1](inputs), atol=1e-6
    )


def test_what_does_not_match_is_left_and_listed():
    result = carried(dqn(), dqn(1, tf.TensorSpec([4]), actions=3, optimizer=RMSProp()))
    assert [name for name in result.fresh if name.startswith("q/")] == [
        "q/hidden/0/kernel",
        "q/output/bias",
        "q/output/kernel",
    ]
    assert "q/hidden/1/kernel" in result.loaded
    assert result.lines()[-1] == "  not used: optimizer/q/adam"


@pytest.mark.parametrize(("keep_step", "steps"), [(False, 3200), (True, 1600)])
def test_a_warm_start_keeps_or_resets_the_step_and_applies_only_once(keep_step, steps):
    cold = run("linucb_linear", "train_eval.num_steps = 1600", root_dir="source")
    bindings = ["train_eval.num_steps = 3200", f"WarmStart.keep_step = {keep_step}"]
    warm = run("linucb_linear", *bindings, source_dir="source", seed=1)
    assert (warm["steps"], warm["updates"] * 8, warm["warm_start"]["step"]) == (3200, steps, 1600)
    assert rows("run")[0]["step"] == 3200 - steps + 320
    assert warm["cumulative_regret"] < cold["cumulative_regret"] / 4
    longer = run("linucb_linear", "train_eval.num_steps = 3208", source_dir="nowhere", seed=1)
    assert longer["updates"] == warm["updates"] + 1


@pytest.mark.usefixtures("fake_driver")
def test_a_source_with_nothing_to_give_is_refused():
    run("uniform_linear", "train_eval.num_steps = 8", root_dir="source")
    with pytest.raises(UserError, match="No weights of the source fit"):
        run("linucb_linear", source_dir="source")
    with pytest.raises(UserError, match="has no checkpoint '5'"):
        run("linucb_linear", source_dir="source", checkpoint="5")


@pytest.mark.usefixtures("without_compiling")
def test_averaged_weights_are_evaluated_and_exported_and_leave_training_alone():
    bindings = [
        "train_eval.num_steps = 24",
        "train_eval.checkpoint_every = 8",
        "Checkpoints.keep = 9",
    ]
    bindings += [
        "train_eval.num_envs = 8",
        "train_eval.eval_every = 8",
        "train_eval.eval_episodes = 9",
    ]
    run("neuralepsilongreedy_wheel", *bindings, "train_eval.weight_averaging = 0.2")
    run("neuralepsilongreedy_wheel", *bindings, "train_eval.eval_episodes = 0", root_dir="plain")
    name = "reward/output/kernel"
    saved = [
        RunFolder("run").checkpointer.load(step, ["policy", "average"]).parts
        for step in (0, 8, 16, 24)
    ]
    expected = saved[0]["policy"][name]
    for decay, parts in zip((0.1, 2 / 11, 0.2), saved[1:], strict=True):
        expected = decay * expected + (1 - decay) * parts["policy"][name]
    np.testing.assert_allclose(
        load_policy("run")._agent.policy_variables()[name], expected, atol=1e-7
    )
    np.testing.assert_array_equal(
        load_policy("plain")._agent.policy_variables()[name], saved[-1]["policy"][name]
    )
    with pytest.raises(UserError, match="a network alone"):
        run("linucb_wheel", "train_eval.weight_averaging = 0.9", root_dir="linear")


@pytest.mark.parametrize(
    ("theirs", "ours", "message"),
    [
        ((C51, True), (C51, False), "normalised otherwise"),
        ((C51, False), (C51, True), "normalised otherwise"),
        ((partial(C51, max_return=9), False), (partial(C51, max_return=5), False), "span .* to 9"),
    ],
)
def test_a_source_whose_weights_would_mean_something_else_is_refused(theirs, ours, message):
    source, target = (
        Trainer(Plan(CartPole, agent, normalize_observations=normalize, eval_episodes=0))
        for agent, normalize in (theirs, ours)
    )
    source.initialize(0)
    target.initialize(0)
    with pytest.raises(UserError, match=message):
        target.warm_start(source.snapshot(), 0, 0)

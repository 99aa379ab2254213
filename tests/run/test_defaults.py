"""One set of defaults, however an experiment is spelled."""

import contextlib
import inspect
import shutil
from functools import partial
from pathlib import Path

import gin
import gymnasium
import numpy as np
import pytest
from harness import opened, run

import rl_train
from rl_train import MLP, Adam, Replay, UserError, load_policy, train_eval
from rl_train.agents import C51, DQN, IQL, PPO, SAC, Uniform
from rl_train.configuration import registry
from rl_train.envs import CartPole, GymEnv, Pendulum
from rl_train.experiment.gin_plan import GinPlan
from rl_train.loop.settings import Plan
from rl_train.run.public import command_for

SHORT = {"num_steps": 8, "eval_episodes": 0}
LINES = [f"train_eval.{name} = {value}" for name, value in SHORT.items()]


@contextlib.contextmanager
def planned(agent, env=CartPole, env_kwargs=None, **settings):
    """The plan and its agent."""
    with GinPlan.open(
        command_for({"env": env, "agent": agent, **settings}, env_kwargs)
    ) as gin_plan:
        made = gin_plan.plan.env()
        yield gin_plan.plan, gin_plan.plan.agent(made.observation_spec, made.action_spec)


@pytest.mark.usefixtures("without_compiling")
def test_six_spellings_of_one_experiment_end_with_the_same_parameters():
    Path("bare.gin").write_text("train_eval.env = @GymEnv\ntrain_eval.agent = @DQN")
    spellings = [
        ("CartPole-v1", DQN),
        (lambda: gymnasium.make("CartPole-v1"), DQN),
        (partial(GymEnv, id="CartPole-v1"), partial(DQN, network=MLP((96, 96)))),
        ("CartPole-v1", lambda *specs: DQN(*specs)),
    ]
    found = [train_eval(*s, root_dir=f"{n}", quiet=True, **SHORT) for n, s in enumerate(spellings)]
    found += [
        run(name, "GymEnv.id = 'CartPole-v1'", *LINES, root_dir=name[:3])
        for name in ("dqn_gym", "bare.gin")
    ]
    assert len({each["parameters_sha256"] for each in found}) == 1
    assert found[0]["updates"] > 0
    assert load_policy("3").step == 8


@pytest.mark.parametrize("agent", [DQN, C51])
def test_changing_one_setting_changes_that_one_alone(agent):
    given = partial(agent, network=MLP((8,)), optimizer=Adam(beta_1=0.5), batch_size=4)
    with planned(given, replay=Replay(capacity=50)) as (plan, made):
        assert (plan.env_count, plan.replay.capacity, plan.replay.n_step) == (16, 50, 3)
        assert (made.network.layers, made.network.layer_norm, made.dueling) == ((8,), True, True)
        assert (made.optimizer.beta_1, made.optimizer.clip_norm) == (0.5, 10)
        assert made.optimizer.learning_rate.start == 1e-3


def test_gin_changes_one_part_of_a_default_schedule():
    Path("bare.gin").write_text("train_eval.env = @CartPole\ntrain_eval.agent = @DQN")
    with opened("bare.gin", "epsilon/Linear.end = 0.25") as gin_plan:
        epsilon = gin_plan.plan.agent(CartPole().observation_spec, CartPole().action_spec).epsilon
    assert (epsilon.start, epsilon.end, epsilon.steps.fraction) == (1, 0.25, 0.45)


def test_a_subclass_has_the_defaults_whatever_its_constructor():
    class Plain(PPO):
        pass

    class Own(PPO):
        def __init__(self, observation_spec, action_spec):
            super().__init__(observation_spec, action_spec, minibatches=2)

    for agent, minibatches in ((partial(Plain, minibatches=4), 4), (Own, 2)):
        with planned(agent) as (plan, made):
            assert (plan.env_count, made.epochs, made.minibatches) == (32, 6, minibatches)


@pytest.mark.parametrize(("agent", "env"), [(DQN, CartPole), (PPO, CartPole), (SAC, Pendulum)])
def test_learning_rate_is_a_plain_keyword(agent, env):
    with planned(partial(agent, learning_rate=3e-4), env) as (_, made):
        optimizer = made._optimizers["actor"] if agent is SAC else made._optimizer
        assert (optimizer._learning_rate, optimizer._rule.clip_norm) == (
            3e-4,
            made.optimizer.clip_norm,
        )


def test_env_kwargs_reach_the_training_environment_alone_and_are_not_copied():
    lengths = [3]
    name = "toy_envs:HostCounter-v0"
    with planned(Uniform, name, {"lengths": lengths}, eval_env=name) as (plan, _):
        assert plan.env().kwargs["lengths"] is lengths
        assert plan.eval_env().kwargs is None
    short = {"max_episode_steps": np.int64(7)}
    with planned(Uniform, CartPole, short, eval_env=lambda: CartPole()) as (plan, _):
        assert (plan.env().max_episode_steps, plan.eval_env().max_episode_steps) == (7, 500)


def test_a_name_from_another_library_gets_a_pointer_to_ours():
    with pytest.raises(UserError, match=r"PPO has no setting 'gamma'\. Here that is discount"):
        train_eval("CartPole-v1", partial(PPO, gamma=0.9), root_dir="run")
    with pytest.raises(UserError, match=r"Here that is train_eval\.num_steps"):
        train_eval("CartPole-v1", PPO, root_dir="run", total_timesteps=5)
    with pytest.raises(UserError, match=r"Here that is Replay\.capacity"):
        run("dqn_gym", "DQN.buffer_size = 5")


def test_a_programs_own_bindings_apply_and_stay():
    gin.bind_parameter("DQN.discount", 0.5)
    try:
        with planned(DQN) as (_, made):
            assert made.discount == 0.5
        assert gin.query_parameter("DQN.discount") == 0.5
    finally:
        gin.clear_config()


def test_help_shows_every_setting_with_its_real_default():
    assert "network: " in (shown := str(inspect.signature(DQN)))
    assert "MLP(layers=(96, 96), layer_norm=True)" in shown
    assert "train_eval" in dir(rl_train)
    keywords = inspect.signature(train_eval).parameters
    wanted = {name for agent in (DQN, SAC, PPO, IQL) for name in agent.loop_defaults}
    for field in registry.fields_of(Plan)[2:]:
        if field.name == "stages" or not isinstance(field.default, int | str | tuple | None):
            continue
        is_agents = f"train_eval.{field.name}" in wanted
        assert repr(keywords[field.name].default) == (
            "<the agent's>" if is_agents else repr(field.default)
        )


def test_a_config_gin_of_release_2_repeats_its_experiment():
    shutil.copy(Path(__file__).parents[1] / "stored/2/ppo_gru_gym/config.gin", "old.gin")
    lines = Path("old.gin").read_text().splitlines()
    # Release 2 wrote no line for a rate that was PPO's own default.
    Path("old.gin").write_text("\n".join(line for line in lines if "learning_rate" not in line))
    with opened("old.gin") as gin_plan:
        env = gin_plan.plan.env()
        optimizer = gin_plan.plan.agent(env.observation_spec, env.action_spec).optimizer
    assert (optimizer.learning_rate, optimizer.clip_norm) == (5e-4, 0.5)
    assert not gin_plan.plan.action_masks

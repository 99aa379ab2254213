from functools import partial

import gymnasium
import pytest
from harness import trained
from toy_envs import Forever, ShortOrLong

from rl_train import Evaluation, UserError
from rl_train.agents import LinUCB, Uniform
from rl_train.envs import CartPole, GymEnv, LinearBandit, MountainCar
from rl_train.errors import RunWarning

HOST = partial(GymEnv, "toy_envs:HostCounter-v0")
YEAR = partial(HOST, max_episode_steps=10**9)


def evaluate(env, agent=Uniform, steps=0, **settings):
    return trained(env, agent, steps, **settings).evaluator.evaluate(0, steps)


@pytest.mark.parametrize("env", [ShortOrLong, partial(HOST, kwargs={"lengths": [2, 20]})])
def test_short_episodes_count_no_more_than_long_ones(env):
    # The standard error is 0.45.
    assert evaluate(env, eval_episodes=405)["eval_return"] == pytest.approx(11, abs=1.4)


@pytest.mark.parametrize("env", [partial(Forever, length=1000), HOST])
def test_an_episode_is_cut_off_at_the_cap(env):
    result = evaluate(env, eval_episodes=3, evaluation=Evaluation(max_episode_steps=17))
    assert result == {"eval_return": 17, "eval_return_sd": 0, "eval_episode_length": 17}


def test_evaluation_is_greedy_unless_given_an_epsilon():
    env, explorer = partial(GymEnv, "toy_envs:Sign-v0"), partial(LinUCB, alpha=1000)
    assert evaluate(env, explorer, 200, eval_episodes=300)["eval_return"] == 1
    mixed = evaluate(env, explorer, 200, eval_episodes=300, evaluation=Evaluation(epsilon=0.6))
    assert mixed["eval_return"] == pytest.approx(0.6, abs=0.09)


def test_a_bandit_is_evaluated_on_the_problem_that_it_trained_on():
    env = partial(LinearBandit, weights="random")
    best = evaluate(env, LinUCB, 2000, num_envs=8, eval_episodes=500)["eval_return"]
    assert best > 20 > 5 > evaluate(env, eval_episodes=500)["eval_return"]


def test_eval_env_is_used_and_must_fit():
    assert (
        evaluate(Forever, eval_episodes=2, eval_env=partial(HOST, max_episode_steps=9))[
            "eval_return"
        ]
        == 9
    )
    with pytest.raises(UserError, match="eval_env must have the observations and actions"):
        evaluate(CartPole, eval_episodes=2, eval_env=MountainCar)


@pytest.mark.filterwarnings("error::rl_train.errors.RunWarning")
def test_an_episode_within_its_time_limit_is_played_whole():
    assert evaluate(partial(Forever, 17_520), eval_episodes=1)["eval_return"] == 17_520
    host = partial(HOST, max_episode_steps=10_001)
    assert evaluate(host, eval_episodes=1)["eval_return"] == 10_001


@pytest.mark.filterwarnings("error::rl_train.errors.RunWarning")
@pytest.mark.parametrize(
    "env", [partial(Forever, 10_100, terminates=True), partial(YEAR, kwargs={"lengths": [10_100]})]
)
def test_a_long_episode_that_ends_by_itself_is_played_whole(env):
    assert evaluate(env, eval_episodes=1) == {
        "eval_return": 10_100,
        "eval_return_sd": None,
        "eval_episode_length": 10_100,
    }


def test_episodes_that_never_end_are_cut_off_and_marked():
    with pytest.warns(RunWarning, match="not ended after 110,000 steps.*first 10,000"):
        result = evaluate(partial(Forever, 10**7, terminates=True), eval_episodes=2)
    assert result["eval_return"] == result["eval_cut_at"] == 10_000


def test_statistics_in_wrappers_are_reported_once_and_scores_keep_the_tasks_units():
    wrappers = gymnasium.wrappers
    clip = partial(wrappers.ClipReward, max_reward=0.5)
    env = partial(HOST, wrappers=[wrappers.NormalizeReward, clip])
    with pytest.warns(RunWarning) as caught:
        assert evaluate(env, eval_episodes=3)["eval_return"] == 200
    said = [str(each.message).split()[2] for each in caught]
    assert said == ["NormalizeReward"]

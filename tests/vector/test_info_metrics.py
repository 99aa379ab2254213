import numpy as np
import pytest

from rl_train import UserError
from rl_train.envs import GymEnv
from rl_train.errors import RunWarning
from rl_train.vector.info_metrics import InfoMeans, InfoTally


def means_of(infos, keys=("cost",)):
    means = InfoMeans(keys)
    for info in infos:
        means.add(InfoTally(keys).figures(info))
    return means


def summed(episodes, keys=("cost",)):
    means, tally = InfoMeans(keys), InfoTally(keys)
    for infos in episodes:
        tally.start_episode()
        for info in infos:
            tally.add(info)
        means.add(tally.figures(infos[-1]))
    return means


def test_a_step_or_an_episode_without_the_key_adds_nothing_to_its_sum():
    episodes = [[{"cost": 2}, None, {"cost": np.float32(3)}, {}], [{"cost": None}, {"cost": True}]]
    assert summed(episodes).means() == {"cost": 1.0, "cost_sum": 3.0}
    with pytest.warns(RunWarning, match="was missing"):
        assert summed([[{}], *episodes]).means() == {"cost": 1.0, "cost_sum": 2.0}


def test_a_sum_is_never_0_for_a_key_that_has_not_appeared():
    with pytest.warns(RunWarning, match="Did you mean 'costs'"):
        assert summed([[{"costs": 1}]]).means() == {"cost": None, "cost_sum": None}
    later = InfoMeans(["cost"])
    later.restore(summed([[{"cost": 1}]]).snapshot())
    later.start_window()
    later.add({})
    assert later.means()["cost_sum"] == 0


def test_one_unusable_step_leaves_its_episode_out_of_the_sum():
    with pytest.warns(RunWarning, match=r"info\['cost'\] was inf at a step.* cost_sum"):
        means = summed([[{"cost": np.inf}, {"cost": 1}], [{"cost": 4}, {"cost": 1}]])
    assert means.means() == {"cost": 1.0, "cost_sum": 5.0}


def test_a_sum_of_the_users_own_keeps_its_name():
    means = summed([[{"cost": 1}, {"cost": 1, "cost_sum": 7}]], ["cost", "cost_sum"]).means()
    assert means["cost_sum"] == 7


@pytest.mark.parametrize("value", [np.nan, -np.inf, None, "1", [1, 2]])
def test_a_limited_cost_must_be_a_finite_number(value):
    tally = InfoTally((), ["wear", "cost"])
    tally.add({"cost": 2})
    assert tally.costs == [0, 2]
    with pytest.raises(UserError, match=r"info\['cost'\] was .* must be a finite number"):
        tally.add({"cost": value})


def test_numpy_scalars_bools_and_arrays_of_one_count_as_numbers():
    values = [np.float32(0.5), np.int8(2), True, np.True_, np.array([[3.5]]), [4]]
    assert means_of({"cost": value} for value in values).means()["cost"] == 2


def test_an_episode_without_is_success_is_a_failure_once_any_has_it():
    assert means_of([{}, None], ()).means() == {}
    infos = [{}, {"is_success": True}, {"is_success": None}, {}]
    assert means_of(infos, ()).means() == {"is_success": 0.25}


@pytest.mark.parametrize(
    ("info", "words"),
    [
        ({"costs": 1, 7: 1}, "was missing at an episode's end. Did you mean 'costs'"),
        ({"x": 1}, r"was missing .* other keys were \['x'\]"),
        ({"cost": "1.5"}, "was '1.5' .* not one number"),
        ({"cost": np.ones(2)}, "was array.* not one number"),
        ({"cost": [1, [2]]}, "was .* not one number"),
        ({"cost": np.nan}, "was nan"),
    ],
)
def test_an_unusable_value_is_left_out_with_one_warning(info, words):
    with pytest.warns(RunWarning, match=rf"info\['cost'\] {words}") as caught:
        assert means_of([info, {"cost": 3}, info]).means()["cost"] == 3
    assert len(caught) == 1


def test_a_huge_value_spoils_no_later_window():
    means = means_of([{"cost": 1e200}])
    means.start_window()
    assert means.means()["cost"] is None
    means.add({"cost": 0.25})
    assert means.means()["cost"] == 0.25


def test_a_checkpoint_may_lack_a_key_or_all_of_them():
    means = InfoMeans(["new", "cost"])
    means.restore(means_of([{"cost": 2, "is_success": 1}]).snapshot())
    empty = dict.fromkeys(["new", "cost", "new_sum", "cost_sum"])
    assert means.means() == empty | {"cost": 2.0, "is_success": 1.0}
    means.restore({})
    assert means.means() == empty


@pytest.mark.parametrize("key", ["return", "return_sd", "step", "eval_cost", "", "a\nb"])
def test_a_key_that_could_pass_for_another_figure_is_refused(key):
    with pytest.raises(UserError, match=r"GymEnv\.info_metrics lists"):
        GymEnv("CartPole-v1", info_metrics=[key])

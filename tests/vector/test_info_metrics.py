import numpy as np
import pytest

from rl_train import UserError
from rl_train.envs import GymEnv
from rl_train.errors import RunWarning
from rl_train.vector.info_metrics import InfoMeans, figures_of


def means_of(infos, keys=("cost",)):
    means = InfoMeans(keys)
    for info in infos:
        means.add(figures_of(info, keys))
    return means


def test_numpy_scalars_bools_and_arrays_of_one_count_as_numbers():
    values = [np.float32(0.5), np.int8(2), True, np.True_, np.array([[3.5]]), [4]]
    assert means_of({"cost": value} for value in values).means() == {"cost": 2.0}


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
        assert means_of([info, {"cost": 3}, info]).means() == {"cost": 3.0}
    assert len(caught) == 1


def test_a_huge_value_spoils_no_later_window():
    means = means_of([{"cost": 1e200}])
    means.start_window()
    assert means.means() == {"cost": None}
    means.add({"cost": 0.25})
    assert means.means() == {"cost": 0.25}


def test_a_checkpoint_may_lack_a_key_or_all_of_them():
    means = InfoMeans(["new", "cost"])
    means.restore(means_of([{"cost": 2, "is_success": 1}]).snapshot())
    assert means.means() == {"new": None, "cost": 2.0, "is_success": 1.0}
    means.restore({})
    assert means.means() == {"new": None, "cost": None}


@pytest.mark.parametrize("key", ["return", "return_sd", "step", "eval_cost", "", "a\nb"])
def test_a_key_that_could_pass_for_another_figure_is_refused(key):
    with pytest.raises(UserError, match=r"GymEnv\.info_metrics lists"):
        GymEnv("CartPole-v1", info_metrics=[key])

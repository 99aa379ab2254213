import contextlib
import warnings

import pytest
from harness import opened

from rl_train import UserError
from rl_train.errors import RunWarning


def build(name, *bindings):
    with (
        opened(name, *bindings) as plan,
        contextlib.closing(plan.build(1, evaluates=False)),
    ):
        pass


@pytest.mark.parametrize(
    ("bindings", "cycle"),
    [
        (["A = %B", "B = [%A]", "LinUCB.alpha = %A"], "%A -> %B|%B -> %A"),
        (["A = %A", "train_eval.num_steps = %A"], "%A -> %A"),
        (["Rounds.steps = @Rounds()"], "@Rounds -> @Rounds"),
        (["A = @a/Linear()", "a/Linear.start = %A", "LinUCB.alpha = %A"], "@a/Linear -> %A"),
    ],
)
def test_values_that_refer_to_each_other_are_refused_by_name(bindings, cycle):
    with pytest.raises(UserError, match=cycle):
        build("linucb_wheel", *bindings)


@pytest.mark.parametrize(
    ("name", "bindings"),
    [
        (
            "linucb_wheel",
            [
                "Replay.capacity = 16",
                "Replay.n_step = 3",
                "train_eval.exploration_hold = 2",
                "EarlyStopping.min_gain = 1",
            ],
        ),
        ("uniform_linear", ["Replay.clip_rewards = True", "Rounds.warmup_steps = 5"]),
    ],
)
def test_a_setting_that_nothing_reads_draws_a_warning(name, bindings):
    with pytest.warns(RunWarning) as caught:
        build(name, *bindings)
    named = [str(each.message).split("'")[1] for each in caught if each.category is RunWarning]
    assert sorted(named) == sorted(bindings)


def test_a_default_and_a_cycle_that_is_never_used_draw_no_warning():
    with warnings.catch_warnings(record=True) as caught:
        build("linucb_wheel", "Replay.capacity = 100_000", "A = %B", "B = %A")
    assert not [each for each in caught if each.category is RunWarning]

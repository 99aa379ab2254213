from functools import partial

import pytest
from harness import rows

import rl_train
from rl_train import Checkpoints, EarlyStopping, UserError
from rl_train.agents import Uniform
from rl_train.envs import WheelBandit
from rl_train.storage.run_folder import RunFolder
from rl_train.storage.selection import best_step
from rl_train.storage.stored_run import StoredRun

ROWS = [
    {"step": 10 * number, "eval_return": value}
    for number, value in enumerate([1, 5, None, 5.2, 4, 5.2, 3], start=1)
]


def test_the_best_is_the_earliest_of_the_kept_steps_with_the_top_value():
    assert best_step(ROWS, range(100), "eval_return", "max") == 40
    assert best_step(ROWS, [30, 50, 70], "eval_return", "min") == 70
    assert best_step(ROWS, [30], "eval_return", "max") is None


@pytest.mark.parametrize(
    ("settings", "step"),
    [
        ({}, None),
        ({"target": 5}, 20),
        ({"target": 1, "direction": "min"}, 10),
        ({"patience": 30}, 70),
        ({"patience": 30, "min_gain": 0.5}, 50),
        ({"too_weak": 6, "too_weak_after": 25}, 40),
        ({"too_weak": 5, "too_weak_after": 25}, None),
    ],
)
def test_where_each_rule_stops(settings, step):
    stops = (
        row["step"] for n, row in enumerate(ROWS, 1) if EarlyStopping(**settings).reason(ROWS[:n])
    )
    assert next(stops, None) == step


wheel = partial(
    rl_train.train_eval,
    WheelBandit,
    Uniform,
    root_dir="run",
    num_steps=200,
    log_every=10,
    eval_episodes=0,
    quiet=True,
)


def test_a_stopped_run_stays_stopped_until_its_rule_changes():
    summary = wheel(early_stopping=EarlyStopping("episodes", target=45))
    assert (summary["steps"], summary["stopped_early"]) == (50, "episodes reached the target of 45")
    assert wheel(early_stopping=EarlyStopping("episodes", target=45)) == summary
    assert "stopped_early" not in wheel()
    assert len(rows("run")) == 20


def test_the_best_checkpoint_is_saved_off_the_schedule_and_outlives_the_newest():
    wheel(
        checkpoint_every=25, checkpoints=Checkpoints(2, best_metric="return", best_direction="min")
    )
    best = min(rows("run"), key=lambda row: row["return"])["step"]
    assert best < 175
    assert RunFolder("run").checkpointer.steps() == [best, 175, 200]
    assert StoredRun("run").find("best")[1] == best


def test_saving_by_the_clock():
    wheel(checkpoint_every=None, checkpoints=Checkpoints(100, every_seconds=1e-6))
    assert len(RunFolder("run").checkpointer.steps()) > 2


def test_a_metric_that_is_never_logged_is_refused():
    with pytest.raises(UserError, match="Did you mean 'cumulative_regret'"):
        wheel(early_stopping=EarlyStopping("cumulativ_regret", target=1))
    with pytest.raises(UserError, match="It does not evaluate"):
        wheel(early_stopping=EarlyStopping(target=1))


def test_a_range_of_steps_is_profiled():
    wheel(profile_steps=(20, 40))
    (profile,) = RunFolder("run").tensorboard_path.glob("plugins/profile/*/*.xplane.pb")
    assert profile.stat().st_size > 0

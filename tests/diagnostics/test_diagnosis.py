"""The findings on made-up curves: in any units, and with noise that must not set them off."""

import numpy as np
import pytest

from rl_train.diagnostics.diagnosis import Evidence, Saturation, Score, diagnose

SOLVED = [0.2, 0.6, 0.9, 1, 1, 1, 1, 1, 1, 1]


def names(curve, *, noise=0.05, unit=1.0, shift=0.0, seed=0, figures=None, **more):
    """A run whose expected return follows `curve`, where a random policy's is 0."""
    generator = np.random.default_rng(seed)

    def score(mean, episodes):
        returns = unit * (shift + generator.normal(mean, noise, episodes))
        return Score(returns.mean(), returns.std(ddof=1), episodes, 100)

    rows = []
    for index, mean in enumerate(curve, start=1):
        evaluation = score(mean, 20)
        rows.append(
            {"step": 1000 * index, "updates": index, "episodes": 200 * index}
            | {"return": score(mean, 200).mean, "episode_length": 100, "eval_episode_length": 100}
            | {"eval_return": evaluation.mean, "eval_return_sd": evaluation.sd}
            | {name: values[index - 1] for name, values in (figures or {}).items()}
        )
    best = max(rows, key=lambda row: row["eval_return"])["step"]
    run = Evidence(rows, 20, random=score(0, 200), best_step=best, **more)
    return list(diagnose(run))


@pytest.mark.parametrize(("unit", "shift"), [(1, 0), (1e-6, 0), (1e6, -500), (1e-3, 500)])
@pytest.mark.parametrize(
    ("curve", "expected"),
    [
        (SOLVED, []),
        ([0] * 8 + [1, 1], []),
        ([0.5, 1, 1, 1, 1, 1, 0.3, 0.5, 0.8, 1], []),
        ([0] * 10, ["no_better_than_random"]),
        ([*SOLVED[:-1], 0.7], []),
        ([*SOLVED[:-1], 0.5], ["worse_than_best"]),
        (np.linspace(0.1, 1, 10), ["still_improving"]),
    ],
)
def test_a_curves_findings_are_the_same_in_any_units(curve, expected, unit, shift):
    assert names(curve, unit=unit, shift=shift) == expected


@pytest.mark.parametrize("noise", [0.5, 1, 2.5])
def test_noise_seldom_makes_a_finding_of_a_run_that_has_learned(noise):
    assert sum(bool(names(SOLVED, noise=noise, seed=seed)) for seed in range(100)) <= 5


def test_noise_seldom_hides_that_nothing_was_learned():
    missed = ["no_better_than_random" not in names([0] * 10, seed=seed) for seed in range(100)]
    assert sum(missed) <= 6


@pytest.mark.parametrize("unit", [1e-3, 1, 1e3])
def test_values_diverge_only_if_they_grow_far_past_the_returns(unit):
    def with_values(first, last):
        return names(SOLVED, unit=unit, figures={"q_value": unit * np.linspace(first, last, 10)})

    assert with_values(0.01, 2) == with_values(300, 100) == []
    assert with_values(0.01, 50) == with_values(-0.01, -50) == ["values_diverge"]


def test_a_sure_policy_at_both_bounds_is_a_fault_only_if_it_does_badly():
    sure = {"figures": {"entropy": [0.001] * 10}, "collapsed_entropy": 0.02}
    sure["saturation"] = Saturation(at_a_bound=1.0, at_one_bound=0.6)
    assert names(SOLVED, **sure) == []
    assert names([0] * 10, **sure)[1:] == ["actions_at_bounds", "entropy_collapsed"]


def test_a_run_that_reached_its_target_is_not_told_to_go_on():
    assert names(np.linspace(0.1, 1, 10), stopped_early=True) == []


@pytest.mark.parametrize(("late", "expected"), [(0.3, []), (1.0, ["no_better_than_random"])])
def test_a_bandit_is_judged_by_its_late_regret(late, expected):
    rows = [
        {"step": 3000, "cumulative_regret": 3000, "uniform_regret": 3000},
        {"step": 4000, "cumulative_regret": 3000 + 1000 * late, "uniform_regret": 4000},
    ]
    assert list(diagnose(Evidence(rows))) == expected


def names_of(training, greedy, random, figures=None, **more):
    """A level run. Each score is a return and an episode's length."""
    row = {"return": training[0], "episode_length": training[1], "eval_return_sd": 0.0}
    row |= {"eval_return": greedy[0], "eval_episode_length": greedy[1]} | (figures or {})
    rows = [{"step": 1000 * i, "updates": i, "episodes": 200 * i} | row for i in range(1, 11)]
    run = Evidence(rows, 20, random=Score(random[0], 1.0, 200, random[1]), **more)
    return list(diagnose(run))


@pytest.mark.parametrize(
    ("policy", "random", "figures", "expected"),
    [
        ((-1, 1), (-1.9, 4), {}, ["ends_early"]),
        ((0, 1), (-3, 4), {}, ["ends_early"]),
        ((-13, 4), (-30, 21), {}, ["ends_early"]),  # The fine of 10 takes four steps to reach.
        ((-1, 1), (-1.9, 4), {"eval_is_success": 1.0}, []),
        ((-3, 3), (-12, 12), {}, []),  # A goal nearby.
        ((-90, 45), (-500, 500), {}, []),  # A far one, reached with effort.
        ((1, 1), (-1.9, 4), {}, []),
        ((-1, 1), (-2, 1), {}, []),
    ],
)
def test_giving_up_is_told_from_reaching_a_goal(policy, random, figures, expected):
    assert names_of(policy, policy, random, figures) == expected


@pytest.mark.parametrize(
    ("training", "is_alike", "expected"),
    [
        ((-12, 12), True, ["greedy_is_worse"]),
        ((-40, 40), True, ["greedy_is_worse"]),
        ((-12, 12), False, ["no_better_than_random"]),
        ((-90, 90), True, ["no_better_than_random"]),
    ],
)
def test_the_greedy_policy_is_blamed_if_training_gets_through(training, is_alike, expected):
    assert names_of(training, (-100, 100), (-40, 40), is_evaluated_as_trained=is_alike) == expected


def test_a_run_with_no_update_is_not_praised_for_its_luck():
    assert names_of((9, 9), (60, 60), (20, 20), {"updates": 0}) == ["no_update"]

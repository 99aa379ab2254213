"""How much a log's rows are worth: clusters, and how many more rows would tell."""

import math

import numpy as np
import pandas as pd
import pytest

from rl_train import UserError, logged
from rl_train.comparisons.means import Mean
from rl_train.errors import RunWarning
from rl_train.logged import crossfit, verdicts
from rl_train.logged.candidates import candidates
from rl_train.logged.evaluation import evaluate
from rl_train.logged.own_policies import OwnChances
from rl_train.logged.rows import Rows

COLUMNS = {"action": "arm", "reward": "reward", "agents": "Uniform"}


def first_arm(count, chances, pays, seed=0, clusters=None):
    """The result for always playing arm 0."""
    random = np.random.default_rng([seed, count])
    arms = random.choice(len(chances), count, p=chances)
    rewards = (random.random(count) < np.take(pays, arms)).astype(float)
    allowed, own = np.ones((count, len(chances)), bool), (arms == 0)[:, None] * 1.0
    rows = Rows(np.empty((count, 0)), arms, rewards, np.take(chances, arms), allowed, clusters, own)
    return evaluate(rows, [OwnChances("first", 0)]).results[0]


def test_a_clustered_error_by_hand():
    values = np.array([1.0, 3.0, 4.0, 8.0])
    alone = Mean.of(values, clusters=np.arange(4))
    assert alone.interval() == pytest.approx(Mean.of(values).interval())
    # Two clusters of equal size are two values, their means.
    paired = Mean.of(values, clusters=np.array([5, 5, 2, 2]))
    assert paired.interval() == pytest.approx(Mean.of(np.array([2.0, 6.0])).interval())


def test_a_cluster_lies_in_one_fold_and_no_fold_is_empty():
    clusters = np.random.default_rng(0).permutation(np.repeat([0, 2, 3, 4, 7, 9], [95, *[1] * 5]))
    folds = crossfit.split(100, np.random.default_rng(1), clusters)
    assert sorted(np.concatenate(folds)) == list(range(100))
    assert sorted(len(set(clusters[fold])) for fold in folds) == [1, 1, 1, 1, 2]


def test_copies_of_rows_make_a_winner_of_noise_unless_they_are_clustered():
    random, users = np.random.default_rng(0), np.repeat(np.arange(150), 20)
    arms, rewards = random.integers(2, size=150), random.normal(size=150)
    rows = Rows(
        random.normal(size=(150, 20)), arms, rewards, np.full(150, 0.5), np.ones((150, 2), bool)
    )
    agents, copies = candidates(["LinUCB", "Uniform"]), rows[users]
    with pytest.warns(RunWarning, match="predicts the arm better"):
        assert evaluate(copies, agents).results[0].estimate.difference.value > 0.1
    copies.clusters = users
    clustered, plain = (evaluate(each, agents, replay_steps=500) for each in (copies, rows))
    assert clustered.results[0].verdict.outcome == verdicts.NO_DIFFERENCE
    assert not clustered.leaks
    assert clustered.logger.error == pytest.approx(plain.logger.error)
    run = clustered.results[1].replay
    assert run.mean.error > 2 * Mean.of(run.rewards).error


@pytest.mark.parametrize(
    ("clusters", "words"),
    [(np.arange(1000) % 7, "are worth 7.0"), (np.arange(1000).clip(300), "One cluster carries")],
)
def test_a_few_clusters_cannot_tell(clusters, words):
    verdict = first_arm(1000, (0.5, 0.5), (0.8, 0.2), clusters=clusters).verdict
    assert verdict.outcome == verdicts.CANNOT_TELL and words in verdict.reason
    assert "more rows from new clusters" in verdict.advice


def test_clusters_widen_intervals_and_each_guest_is_one(decisions, capsys):
    log = pd.DataFrame(decisions(100)).rename(columns={"decision_id": "User ID"})
    log = log.loc[log.index.repeat(9)]
    plain = logged.evaluate(log, **COLUMNS, ignore="user id", cluster="")[0]
    wide = logged.evaluate(log, **COLUMNS, cluster="user id")[0]
    assert wide["high"] - wide["low"] == pytest.approx(3 * (plain["high"] - plain["low"]), 0.02)
    assert capsys.readouterr().out.count("2 feature columns: x, plan.") == 2
    logged.evaluate(log.replace("0-0", None), **COLUMNS, cluster="user id")
    assert "108 clusters" in capsys.readouterr().out
    with pytest.raises(UserError, match=r"makes 1 cluster\(s\)"):
        logged.evaluate(log.assign(**{"User ID": 1}), **COLUMNS, cluster="user id")


@pytest.mark.parametrize(
    ("count", "chances", "pays"),
    [
        (400, (0.04, 0.96), (0.5, 0.5)),
        (1000, (0.5, 0.5), (0.008, 0.008)),
        (30, (0.02,) * 50, (0.5,) * 50),
    ],
    ids=["little overlap", "rare clicks", "many arms"],
)
def test_the_rows_asked_for_are_enough_to_judge_and_a_fifth_of_them_are_not(count, chances, pays):
    asked = np.median([first_arm(count, chances, pays, s).verdict.more_rows for s in range(9)])
    for total, least, most in ((count + asked, 8, 10), ((count + asked) / 5, 0, 1)):
        outcomes = [first_arm(int(total), chances, pays, s).verdict.outcome for s in range(10)]
        assert least <= 10 - outcomes.count(verdicts.CANNOT_TELL) <= most


def test_the_rows_asked_for_show_the_estimated_difference_in_four_logs_of_five():
    result = first_arm(1000, (0.5, 0.5), (0.33, 0.27), seed=6)
    assert result.verdict.outcome == verdicts.NO_DIFFERENCE
    gain, total = result.estimate.difference.value, 1000 + result.verdict.more_rows
    runs = [first_arm(total, (0.5, 0.5), (0.3 + gain, 0.3 - gain), seed) for seed in range(300)]
    shown = np.mean([run.verdict.outcome != verdicts.NO_DIFFERENCE for run in runs])
    assert shown == pytest.approx(0.8, abs=0.1)


def test_no_number_of_rows_would_tell_from_a_logger_that_never_explores(decisions, capsys):
    log = pd.DataFrame(decisions()).assign(propensity=1)
    assert logged.evaluate(log, **COLUMNS)[0]["more_rows"] == math.inf
    assert "No number of such rows would tell." in capsys.readouterr().out

import numpy as np
import pandas as pd
import pytest
from episode_logs import log, read, shape

from rl_train import UserError

pytestmark = pytest.mark.filterwarnings("ignore:.*a gap in time")


def gaps(times, **settings):
    recording = read(log(1, len(times)).assign(when=times), time="when", **settings)
    assert (np.diff(recording.reward) == 1).all()
    return np.flatnonzero(~recording.has_next[:-1]).tolist()


def test_interleaved_episodes_are_gathered():
    frame = log(40, 50)
    turns = np.random.default_rng(0).exponential(size=(40, 50)).cumsum(axis=1)
    assert read(frame.iloc[turns.ravel().argsort()]).fingerprint == read(frame).fingerprint


def test_an_id_that_comes_again_much_later_is_refused_unless_its_episode_had_ended():
    frame = log(6, 24).assign(episode=lambda f: f.episode % 3, week=lambda f: f.index // 72)
    with pytest.raises(UserError, match=r"row 73.*comes again.*row 24"):
        read(frame)
    assert len(read(frame, episode=["episode", "week"]).returns) == 6
    assert len(read(frame.assign(end=frame.index % 24 == 23), terminated="end").returns) == 6
    assert len(read(frame, time="").returns) == 3


def test_a_repeated_time_is_refused_with_both_lines(tmp_path):
    log(1).assign(t=[1, 2, 3, 2]).to_csv(path := tmp_path / "a.csv")
    with pytest.raises(UserError, match=r"a.csv, line 5, column 't'.*a.csv, line 3"):
        read(path, time="t")


@pytest.mark.parametrize(
    "spell",
    [
        lambda n: n,
        lambda n: n * 0.05,
        lambda n: 1.7e12 + 1000 * (n + np.random.default_rng(0).uniform(-0.25, 0.25, len(n))),
        lambda n: pd.to_timedelta(n, "min"),
        lambda n: pd.to_timedelta(n, "min").astype(str),
        lambda n: pd.to_datetime(n, unit="h", origin="2026-01-01"),
        lambda n: pd.to_datetime(n, unit="h", origin="2026-01-01").strftime("%m/%d/%Y %H:%M"),
        lambda n: pd.to_datetime(n, unit="m").strftime("%H:%M"),
    ],
)
def test_only_a_missing_step_is_a_gap(spell):
    assert gaps(spell(np.delete(np.arange(200), [50, 120, 121, 122]))) == [49, 118]


def test_steps_that_come_at_random_have_only_long_gaps():
    waits = np.random.default_rng(0).exponential(size=200)
    waits[100] = 30
    assert gaps(waits.cumsum()) == [99]


def test_daylight_saving_makes_no_gap_or_repeat():
    days = pd.date_range("2026-03-20", "2026-11-05", tz="Europe/Oslo")
    assert gaps(days) == []
    for step in ("1h", "10min"):
        local = pd.date_range("2026-10-24", "2026-10-26", freq=step, tz="Europe/Oslo")
        assert gaps(local.astype(str)) == gaps(local.tz_localize(None)) == []


def test_each_episode_has_its_own_pace_and_many_gaps_are_reported():
    frame = log(3, 10).assign(t=np.outer([60, 60, 300], range(10)).ravel())
    assert read(frame, time="t").has_next.sum() == 27
    with pytest.warns(UserWarning, match="row 6.*2 more rows follow a gap"):
        assert gaps(pd.bdate_range("2026-01-05", periods=20)) == [4, 9, 14]


def test_a_clock_that_was_not_named_shows_gaps_and_disorder():
    frame = log(2, 5).assign(step=[0, 1, 2, 4, 5, 0, 1, 2, 3, 4])
    assert (shape(read(frame)), list(read(frame).observation)) == (">>|>| >>>>|", ["x"])
    for table in (frame[::-1], frame.drop(columns="episode")):
        with pytest.raises(UserError, match="Give time='step'"):
            read(table, observation="x")
    assert list(read(log(2, 20).assign(T=lambda f: f.x.round(1))).observation) == ["x", "T"]


def test_with_no_episode_column_files_are_episodes_unless_time_runs_through_them():
    frame = log(1, 6).drop(columns="episode").assign(n=range(6), m=[0, 1, 2] * 2)
    parts, seen = [frame[:3], frame[3:]], {"observation": "x"}
    assert shape(read(frame, **seen)) == shape(read(parts, time="n", **seen)) == ">>>>>|"
    assert shape(read(parts, **seen)) == shape(read(parts, time="m", **seen)) == ">>| >>|"

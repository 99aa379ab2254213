import numpy as np
import pandas as pd
import pytest
from episode_logs import log, read, shape

from rl_train import UserError


def test_categories_and_gaps_are_encoded_in_the_order_given():
    rows = "x,mode,zone,action,reward 1,eco,7,0,1 ,boost,8,1,1 3,NaN,7,0,1"
    recording = read(rows, observation=["MODE", "x", "zone"], categorical="zone")
    assert list(recording.observation) == ["mode", "x", "zone"]
    expected = [[0, 0, 1, -1, 0, 1, 0], [0, 1, 0, 0, 1, 0, 1], [1, 0, 0, 1, 0, 1, 0]]
    assert recording.seen.tolist() == expected


def test_an_index_is_not_observed():
    frame, dates = log(), pd.date_range("2026-01-01", periods=12)
    for table in (frame.rename_axis("row"), frame.set_index(dates), frame.set_index("episode")):
        assert list(read(table).observation) == ["x"]
        assert len(read(table).returns) == 3


def test_what_is_known_only_after_the_step_is_not_observed():
    frame = log(4, 10).assign(hour=np.arange(40) % 10, fell=np.arange(40) % 20 == 9)
    frame = frame.assign(next_x=frame.x.shift(-1), x_lag=frame.x.shift(1), done=frame.hour == 9)
    frame = frame.assign(next_action=frame.action.shift(-1), truncated=frame.done & ~frame.fell)
    frame = frame.assign(total_reward=frame.groupby("episode").reward.cumsum())
    assert np.flatnonzero(read(frame, terminated="done").terminated).tolist() == [9, 29]
    assert list(read(frame, terminated="fell").observation) == ["x", "hour", "x_lag"]
    with pytest.raises(UserError, match="terminated='fell'"):
        read(frame.drop(columns="done"))
    with pytest.warns(UserWarning, match="terminated='done'"):
        read(frame, observation="x")
    with pytest.raises(UserError, match="'x2' holds the next row's 'x'"):
        read(log(4, 10).assign(x2=frame.next_x))


def test_a_next_observation_shows_where_rows_do_not_follow():
    frame = log(1, 8).assign(next_x=lambda f: f.x.shift(-1))
    assert shape(read(frame.drop(3))) == ">>|>>>|"
    with pytest.raises(UserError, match="is not the next row's 'x'"):
        read(frame[::-1])


def test_tags_and_durations_are_read_as_such():
    frame = log().assign(on=["fan|pump", "fan"] * 6, idle=pd.to_timedelta([1, 3] * 6, unit="h"))
    recording = read(frame, observation=["on", "idle"])
    assert recording.table_encoder.feature_names == ["on=fan", "on=pump", "idle"]
    assert recording.seen[:2].tolist() == [[1, 1, -1], [1, 0, 1]]

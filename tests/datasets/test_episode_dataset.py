import re
from pathlib import Path

import gin
import numpy as np
import polars
import pyarrow
import pytest
from episode_logs import log, read, shape

from rl_train import EpisodeDataset, UserError
from rl_train.configuration import gin_files, registry
from rl_train.configuration.operative_config import config_from_gin
from rl_train.datasets import table
from rl_train.runtime import memory


def test_the_fingerprint_is_of_the_content_in_any_format_and_order(tmp_path):
    frame = log(12, 5).assign(step=np.tile(range(5), 12), on=lambda f: f.x > 0)
    frame.loc[7, "x"] = np.nan
    mixed = frame.sample(frac=1, random_state=0)
    mixed.to_csv(tmp_path / "a.csv")
    mixed.to_parquet(tmp_path / "a.parquet")
    mixed[:25].to_csv(tmp_path / "1.csv", sep=";", index=False)
    mixed[25:].to_json(tmp_path / "2.jsonl", orient="records", lines=True)
    first = read(frame, time="step")
    parts = [str(tmp_path / "1.csv"), tmp_path / "2.jsonl"]
    others = [polars.from_pandas(mixed), pyarrow.table(mixed), parts]
    for source in (tmp_path / "a.csv", tmp_path / "a.parquet", *others):
        other = read(source, time="step")
        assert other.fingerprint == first.fingerprint
        assert other.table_encoder.to_json() == first.table_encoder.to_json()
    for change in ({"reward": frame.reward + 1}, {"action": 1 - frame.action}, {"on": ~frame.on}):
        assert read(frame.assign(**change), time="step").fingerprint != first.fingerprint


@pytest.mark.parametrize("action", [lambda f: f.x / 3, lambda f: f.episode.map("n{}".format)])
def test_an_episode_keeps_its_digest_in_a_longer_log(action):
    frame = log(12, 5).assign(action=action)
    assert set(read(frame[30:40]).digests) < set(read(frame).digests)


def test_a_file_is_read_again_only_once_it_has_changed(tmp_path, monkeypatch):
    reads, usual = [], table.read
    monkeypatch.setattr(table, "read", lambda *given: reads.append(1) or usual(*given))
    log(10).to_csv(path := tmp_path / "a.csv")
    counts = [read(tmp_path, held_out=share).is_held_out.sum() for share in (0.2, 0.5, 0)]
    assert (counts, len(reads)) == ([2, 5, 0], 1)
    log(10).assign(action=lambda f: f.action + 1).to_csv(path)
    assert read(tmp_path).action.max() == 2


@pytest.mark.parametrize("names", [["a.csv"], ["a.csv", "b.csv"]])
def test_gin_makes_it_and_takes_its_paths_for_no_setting(tmp_path, monkeypatch, names):
    monkeypatch.chdir(tmp_path)
    log()[:8].to_csv("a.csv")
    log()[8:].to_csv("b.csv")
    command = gin_files.Command(bindings=[f"EpisodeDataset.path = {names}"])
    with gin_files.configured(command) as source, registry.recording() as built:
        assert len(gin.get_configurable("EpisodeDataset")().recording.returns) == 1 + len(names)
        config = config_from_gin(source, built)
    assert str(tmp_path) in config.values["EpisodeDataset.path"]
    assert "EpisodeDataset.path" not in config.identity()


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_table_too_large_is_refused_before_it_is_opened(tmp_path, monkeypatch, suffix):
    getattr(log(100, 10), f"to_{suffix}")(path := tmp_path / f"a.{suffix}")
    monkeypatch.setattr(memory, "available", lambda: 100_000)
    monkeypatch.setattr(table, "Table", None)
    with pytest.raises(UserError, match=r"about (9\d\d|1,0\d\d) rows needs"):
        read(path)


def test_memory_is_counted_with_a_feature_for_each_category(monkeypatch):
    monkeypatch.setattr(memory, "available", lambda: 1_000_000)
    frame = log(100, 10).assign(site=lambda f: f.episode.map("s{}".format))
    read(frame, observation="x")
    with pytest.raises(UserError, match="1,000 rows needs"):
        read(frame)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"path": 3}, "must be a path"),
        ({"path": "/no/such.csv"}, "does not exist"),
        ({"held_out": 1}, "under 1"),
        ({"action": "acton"}, "Did you mean 'action'"),
        ({"observation": ["x", "reward"], "reward": "reward"}, "cannot be both"),
        ({"observation": []}, "names no column"),
        ({"path": log().drop(columns="reward")}, "Set EpisodeDataset.reward"),
        ({"episode": "x"}, "no step with a next row"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(UserError, match=message):
        EpisodeDataset(**{"path": log()} | settings)


def test_the_example_in_the_manual(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (Path(__file__).parents[2] / "docs" / "episodes.md").read_text("utf-8")
    text, code = re.findall(r"```\w+\n(.*?)```", page, re.DOTALL)
    Path("month.csv").write_text(text)
    exec(code, names := {})
    recording = names["data"].recording
    assert (shape(recording), list(recording.observation)) == (">>o >T", ["room", "mode"])
    assert (recording.action_spec.minimum, recording.action_spec.maximum) == (0.5, 2)

import io
import json

import h5py
import numpy as np
import pyarrow
import pyarrow.dataset
import pytest
from episode_logs import read, shape
from gymnasium import spaces
from PIL import Image

from rl_train import BoundedTensorSpec, UserError
from rl_train.envs.gym_adapter import _observation_spec
from rl_train.runtime import memory

BOX = {"type": "Box", "dtype": "float32", "shape": [2], "low": [-9, -9], "high": [9, np.inf]}
ROOM = {"type": "Discrete", "dtype": "int64", "start": 1, "n": 3}
SEEN = {"type": "Dict", "subspaces": {"place": BOX, "room": ROOM, "mission": {"type": "Text"}}}


def episode(first, is_end):
    place = np.float32(first + np.arange(6).reshape(3, 2))
    return {
        "observations": {"place": place, "room": np.array([1, 2, 3])},
        "actions": place[1:] / 2,
        "rewards": np.array([1.0, first]),
        "terminations": np.array([False, is_end]),
    }


def column(values):
    """As Minari has it: three rows, of which the last may be padding."""
    if isinstance(values, dict):
        return pyarrow.StructArray.from_arrays(list(map(column, values.values())), list(values))
    values = np.concatenate([values, np.zeros_like(values)])[:3]
    if values.ndim == 1:
        return pyarrow.array(values)
    return pyarrow.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])


def save(group, parts):
    for key, part in parts.items():
        save(group.create_group(key), part) if isinstance(part, dict) else group.update({key: part})


def write(folder, episodes, kind="hdf5", seen=SEEN, action=BOX):
    (data := folder / "data").mkdir()
    metadata = {"observation_space": json.dumps(seen), "action_space": json.dumps(action)}
    metadata |= {"total_episodes": len(episodes), "total_steps": 2 * len(episodes)}
    (data / "metadata.json").write_text(json.dumps(metadata | {"data_format": kind}))
    for number, parts in enumerate(episodes):
        if kind == "hdf5":
            with h5py.File(data / "main_data.hdf5", "a") as file:
                save(file.create_group(f"episode_{number}"), parts)
        else:
            table = pyarrow.table({key: column(part) for key, part in parts.items()})
            pyarrow.dataset.write_dataset(table, data / str(number), format=kind)
            (data / str(number) / "metadata.json").write_text("{}")
    return folder


@pytest.mark.parametrize("kind", ["hdf5", "arrow", "parquet"])
def test_each_format_gives_the_episodes_and_the_environments_spec(tmp_path, kind):
    recording = read(write(tmp_path, [episode(0, True), episode(2, False)], kind))
    box = spaces.Box(np.float32(BOX["low"]), np.float32(BOX["high"]))
    space = spaces.Dict(place=box, room=spaces.Discrete(3, start=1), mission=spaces.Text(5))
    assert recording.observation_spec == _observation_spec(space, [])
    assert recording.action_spec == BoundedTensorSpec((2,), "float32", [1, 1.5], [3, 3.5])
    assert (shape(recording), recording.returns.tolist()) == (">To >>o", [1, 3])
    steps = recording.transitions(recording.seen, recording.action)
    assert np.array_equal(steps.next_observation["place"], 2 * steps.action)
    assert read(tmp_path / "data").fingerprint == recording.fingerprint


def test_pictures_are_decoded_and_discrete_actions_keep_their_numbers(tmp_path):
    Image.new("L", (32, 32), 128).save(jpeg := io.BytesIO(), "JPEG")
    frames = np.tile(np.frombuffer(jpeg.getvalue(), np.uint8), (3, 1))
    seen = {"type": "Box", "dtype": "uint8", "shape": [32, 32], "low": 0, "high": 255}
    parts = episode(0, True) | {"observations": frames, "actions": np.array([3, 2])}
    recording = read(write(tmp_path, [parts], seen=seen, action=ROOM))
    assert np.array_equal(recording.seen, np.full((3, 32, 32), 128))
    assert recording.action_spec == BoundedTensorSpec((), "int32", 2, 3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rewards": np.array([1, np.nan])}, "episode 1, step 1: one of the rewards is not finite"),
        ({"actions": np.zeros((3, 2))}, "episode 1 has 2 rewards and 3 actions"),
        ({"observations": {}}, "not a whole Minari data set"),
    ],
)
def test_a_damaged_episode_is_refused(tmp_path, change, message):
    with pytest.raises(UserError, match=message):
        read(write(tmp_path, [episode(0, True), episode(0, True) | change]))


def test_column_names_and_too_many_steps_are_refused(tmp_path, monkeypatch):
    with pytest.raises(UserError, match="no column names"):
        read(write(tmp_path, [episode(0, True)]), action="actions")
    monkeypatch.setattr(memory, "available", lambda: 100)
    with pytest.raises(UserError, match="about 3 rows needs"):
        read(tmp_path)

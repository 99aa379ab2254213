from pathlib import Path

import pytest

from rl_train.storage import files
from rl_train.storage.run_folder import RunFolder


def test_of_two_writers_at_once_the_later_wins_whole():
    path = Path("episode.gif")
    with files.replacing(path) as slow:
        slow.write_text("slow")
        files.write_text(path, "quick and long")
    assert [(each.name, each.read_text()) for each in Path().iterdir()] == [(path.name, "slow")]


def draft(kind, text):
    path = Path(text)
    if kind == "folder":
        path.mkdir()
    (path / "model" if kind == "folder" else path).write_text(text)
    return path


@pytest.mark.parametrize("first", ["file", "folder"])
@pytest.mark.parametrize("second", ["file", "folder"])
def test_of_two_drafts_for_one_new_name_only_the_first_gets_it(first, second):
    output = Path("out/policy")
    files.move_to_new(draft(first, "first"), output)
    with pytest.raises(FileExistsError):
        files.move_to_new(draft(second, "second"), output)
    assert [path.read_text() for path in Path("out").rglob("*") if path.is_file()] == ["first"]


def test_what_a_killed_trainer_half_wrote_is_removed_and_nothing_else(tmp_path):
    for name in ("run.json.1a2b3c4d.partial", "notes.partial"):
        (tmp_path / name).touch()
    RunFolder(tmp_path).remove_leftovers()
    assert [path.name for path in tmp_path.iterdir()] == ["notes.partial"]

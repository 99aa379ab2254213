from pathlib import Path

import pytest

from rl_train.storage import files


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

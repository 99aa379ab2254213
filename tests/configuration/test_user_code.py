from pathlib import Path

import pytest

from rl_train.configuration import user_code
from rl_train.storage.migrations import edits

FILES = {
    "world/__init__.py": "",
    "world/env.py": (
        "import numpy, rl_train.keys\n"
        "from . import rewards\n"
        "from .deep.space import physics\n"
        "def later():\n"
        "    import lazy\n"
        "    importlib.import_module('by_name')\n"
        "register('A-v0', entry_point='entry:A')\n"
    ),
    "world/rewards.py": "from constants import PAY\n",
    "world/deep/space/physics.py": "from ... import env\n",
    "constants.py": "PAY = 1\n",
    "lazy.py": "raise RuntimeError\n",
    "by_name.py": "",
    "entry.py": "not Python at all",
    "unrelated.py": "",
}


@pytest.fixture(autouse=True)
def modules(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)


def test_imports_are_followed_through_the_users_modules_and_no_further():
    assert set(user_code.digests(user_code.ENTRY_POINT.findall("'world.env:A-v0'"))) == {
        *("world", "world.env", "world.rewards", "world.deep.space.physics"),
        *("constants", "lazy", "by_name", "entry"),
    }


def test_an_edit_since_release_2_is_named_and_other_line_endings_are_no_edit():
    before = user_code.digests(["world.env"])
    Path("world/rewards.py").write_bytes(b"\xef\xbb\xbffrom constants import PAY\r\n")
    Path("constants.py").write_text("PAY = 250\n")
    assert edits({"former_digests": {"code": before}}, None) == ["the code of constants"]


def test_a_library_that_is_installed_on_the_path_is_not_the_users_code(tmp_path, monkeypatch):
    (tmp_path / "vendored-1.0.dist-info").mkdir()
    (tmp_path / "vendored.py").write_text("")
    (tmp_path / "homemade.py").write_text("import vendored")
    monkeypatch.syspath_prepend(tmp_path)
    assert list(user_code.digests(["homemade"])) == ["homemade"]

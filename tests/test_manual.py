"""The examples of docs/extending.md, as they stand."""

import importlib
import re
import shlex
from pathlib import Path

import pytest

from rl_train.storage.run_folder import RunFolder

pytestmark = pytest.mark.slow

PAGE = Path(__file__).parents[1] / "docs" / "extending.md"


def test_an_environment_a_network_and_an_agent_come_in_from_outside(capsys, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    for kind, code in re.findall(r"```(\w+)\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL):
        if kind != "sh":
            Path(code.split()[1]).write_text(code, "utf-8")
            continue
        for line in code.splitlines():
            _, _, module, *flags = shlex.split(line)
            assert importlib.import_module(module).main(flags) == 0
    importlib.import_module("test_soft_dqn").test_it_keeps_the_contract()
    assert "Warning" not in "".join(capsys.readouterr())

    def summary(name):
        return RunFolder(f"runs/{name}/seed_0").summary()

    assert summary("corridor")["eval_return"] >= -5
    assert summary("cosine")["eval_return"] >= -5
    assert summary("keras_net")["eval_return"] >= -5
    assert summary("ucb1")["cumulative_regret"] < summary("ucb1")["uniform_regret"]
    assert summary("borrowed")["eval_return"] > 2 * summary("borrowed")["random_return"]

import ast
import importlib
from pathlib import Path

import pytest
from harness import run

from rl_train.testing import check_agent

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_td3_is_short_and_made_of_public_names():
    text = (EXAMPLES / "td3.py").read_text("utf-8")
    assert len(text.splitlines()) <= 150
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.ImportFrom):
            assert node.module == "rl_train.components"
            public = importlib.import_module(node.module).__all__
            assert {name.name for name in node.names} <= set(public)


def test_td3_runs_from_its_gin_file_and_keeps_the_contract():
    short = ["train_eval.num_steps = 1_100", "train_eval.eval_episodes = 0", "Replay.capacity = 99"]
    assert run(EXAMPLES / "td3_pendulum.gin", *short)["updates"] == 100
    check_agent(importlib.import_module("td3").TD3)

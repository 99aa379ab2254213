"""`train_eval` with a Gymnasium environment, and with definitions that have no module."""

import sys
import types
from functools import partial

import gin
import gymnasium
import pytest

import rl_train
from rl_train import UserError, load_policy, run_experiment, show_curves, train_eval
from rl_train.agents import DQN, PPO, LinUCB, Uniform
from rl_train.errors import RunWarning
from rl_train.experiment import stored_plan
from rl_train.storage.run_folder import RunFolder

SHORT = {"root_dir": "run", "num_steps": 40, "eval_episodes": 0, "quiet": True}
LAZY = SHORT | {"agent": Uniform, "num_steps": 2}
CELL = """
import gin, gymnasium, numpy as np, rl_train
from rl_train.agents import LinUCB

@gin.configurable
class NotebookCoin(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 1, (1,), np.float32)
    action_space = gymnasium.spaces.Discrete(2)
    made = 0

    def __init__(self, prize=1.0):
        self.prize = prize
        NotebookCoin.made += 1

    def reset(self, *, seed=None, options=None):
        return np.float32([1]), {}

    def step(self, action):
        return np.float32([1]), self.prize * action, True, False, {"cost": 2.0}

class Mine(LinUCB):
    pass

class Wide(rl_train.Architecture):
    def __init__(self, width):
        self.width = width

    def build(self, input_spec, num_outputs):
        return rl_train.MLP((self.width,)).build(input_spec, num_outputs)
"""


@pytest.fixture
def cell(monkeypatch):
    """Runs source as a notebook does, and returns its `__main__`."""
    main = types.ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", main)

    main._ih = []

    def run(source):
        main._ih.append(source)
        with gin.config.interactive_mode():
            exec(source, vars(main))
        return main

    return run


def test_a_run_on_an_id_hands_over_every_row_and_can_be_evaluated_and_drawn():
    rows = []
    summary = train_eval("CartPole-v1", Uniform, on_row=rows.append, **SHORT | {"eval_episodes": 1})
    assert rows == RunFolder("run").rows()
    assert [row["step"] for row in rows] == list(range(1, 41))
    assert run_experiment(root_dir="run", mode="eval")["eval_return"] == summary["eval_return"]
    lines = show_curves("run").axes[0].lines
    assert list(range(5, 41, 5)) in [list(line.get_xdata()) for line in lines]


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda env: {"env": env}, "already made"),
        (lambda env: {"env": "CartPole-v1", "eval_env": env}, "eval_env is an environment"),
        (lambda env: {"env": lambda: env, "num_envs": 2}, "the same environment every time"),
        (
            lambda env: {"env": "CartPole-v1", "learning_rate": 1},
            "that is learning_rate, a setting of the agent",
        ),
        (lambda env: {"env": "CartPole-v1", "on_row": []}, "on_row must be a function"),
    ],
)
def test_a_mistaken_argument_is_explained(make, words):
    with pytest.raises(UserError, match=words):
        train_eval(agent=Uniform, **make(gymnasium.make("CartPole-v1")), **SHORT)


def test_a_notebooks_classes_are_trained_loaded_and_held_to_their_code(cell, recwarn):
    main = cell(CELL + "prize = 1.0\nmake = lambda: NotebookCoin(prize)")

    def train():
        return train_eval(main.make, partial(main.Mine, alpha=2), info_metrics=["cost"], **SHORT)

    first = train()
    assert RunFolder("run").rows()[-1]["cost"] == 2
    cell("\n# A comment.\n" + CELL)
    assert train() == first
    assert load_policy("run")([1.0]) == 1
    stored_plan._remembered.clear()  # As in a new kernel.
    assert load_policy("run")([1.0]) == 1
    assert not [each for each in recwarn if each.category is RunWarning]

    cell(CELL.replace("* action", "* -action"))
    with pytest.raises(UserError, match=r"the code of NotebookCoin.*another root_dir=, or"):
        train()
    cell(CELL + "prize = 3.0")
    with pytest.raises(UserError, match="prize in the environment"):
        train()

    stored_plan._remembered.clear()
    del main.Mine
    with pytest.raises(
        UserError, match=r"Mine from a notebook or a script.*call load_policy there"
    ):
        load_policy("run")
    assert load_policy("run", agent=LinUCB)([1.0]) == 1


def test_a_network_is_made_again_from_its_name_and_arguments(cell):
    main = cell(CELL)
    agent = partial(PPO, network=main.Wide(7), optimizer=rl_train.Adam(0.5))
    record = stored_plan.remember({"agent": agent}, {})
    stored_plan._remembered.clear()
    keywords = stored_plan.recall(record, "run")["agent"].keywords
    assert (keywords["network"].width, keywords["optimizer"].learning_rate) == (7, 0.5)


def test_a_recipe_calls_nothing_but_parts_of_agents():
    recipe = {"instance": "pathlib:Path", "with": {"dict": {}}}
    with pytest.raises(UserError, match="no such definition"):
        stored_plan.recall({"recipes": {"agent": recipe}}, "run")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("f = lambda: NotebookCoin(1, 2)", "f = lambda: NotebookCoin(2, 1)"),
        ("c = {'prize': 1}; f = lambda: NotebookCoin(**c)", "c['prize'] = 2"),
        ("f = lambda: NotebookCoin(lambda r: r * 2)", "f = lambda: NotebookCoin(lambda r: r * 3)"),
        ("m = 'easy'; f = lambda: NotebookCoin(m)", "m = 'hard'"),
        ("a = np.zeros(3); f = lambda: NotebookCoin(a)", "a[1] = 1"),
        ("f = lambda n=1: NotebookCoin(n)", "f = lambda n=2: NotebookCoin(n)"),
    ],
)
@pytest.mark.usefixtures("fake_driver")
def test_lambdas_that_make_different_environments_differ(cell, first, second):
    train_eval(
        cell(
            CELL + "NotebookCoin.__init__ = lambda *_, **k: None\nNotebookCoin.prize = 1\n" + first
        ).f,
        **LAZY,
    )
    train_eval(cell(first).f, **LAZY)
    with pytest.raises(UserError, match="This has changed"):
        train_eval(cell(second).f, **LAZY)


@pytest.mark.usefixtures("fake_driver")
def test_a_scripts_other_settings_may_change(cell):
    main = cell(CELL + "import argparse\nflags = argparse.Namespace(prize=1, steps=40)")
    cell("f = lambda: NotebookCoin(flags.prize)")
    train_eval(main.f, Uniform, **SHORT)
    main.flags.steps = 80
    assert train_eval(main.f, Uniform, **SHORT | {"num_steps": 80})["steps"] == 80


@pytest.mark.usefixtures("fake_driver")
def test_what_the_environment_never_names_may_change(cell):
    main = cell(
        CELL.replace("self.prize = prize", "self.prize = self.state = prize['prize']")
        + "SETTINGS = {'prize': 1, 'steps': 2}\nstate = np.zeros(2)\n"
        + "class Dot(dict): __getattr__ = dict.__getitem__\nNotebookCoin.odd = Dot()\n"
        + "f = lambda: NotebookCoin(SETTINGS)"
    )
    train_eval(main.f, **LAZY)
    cell("SETTINGS = {'prize': 1, 'steps': 4}\nstate = np.ones(2)")
    assert train_eval(main.f, **LAZY | {"num_steps": 4})["steps"] == 4


@pytest.mark.usefixtures("fake_driver")
def test_other_arguments_of_a_users_network_are_refused(cell):
    main = cell(CELL)
    train_eval("CartPole-v1", partial(DQN, network=main.Wide(4)), **SHORT)
    with pytest.raises(UserError, match=r"the agent's DQN\.network\.width"):
        train_eval("CartPole-v1", partial(DQN, network=main.Wide(8)), **SHORT)

import shutil
from functools import partial
from pathlib import Path

import gin
import pytest
from harness import rows, run, textbook
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from toy_envs import Forever

import rl_train
from rl_train import MLP, Adam, Linear, Rounds, TrainingError, UserError
from rl_train.agents import DQN, LinUCB
from rl_train.envs import CartPole, WheelBandit
from rl_train.errors import RunWarning
from rl_train.storage.run_folder import RunFolder


def wheel(root_dir="run", steps=100, agent=LinUCB, **settings):
    settings = {"log_every": 25, "checkpoint_every": 50, "eval_episodes": 0, **settings}
    return rl_train.train_eval(
        WheelBandit, agent, root_dir=root_dir, num_steps=steps, quiet=True, **settings
    )


@pytest.mark.curves
def test_a_run_leaves_its_folder_and_calls_back_with_each_evaluation():
    results = []
    wheel(steps=50)
    summary = wheel(eval_every=40, eval_episodes=5, on_evaluation=results.append)
    folder = RunFolder("run")
    assert folder.summary() == summary
    assert (summary["format_version"], summary["seed"], summary["steps"], summary["updates"]) == (
        3,
        0,
        100,
        100,
    )
    assert summary["steps_per_second"] > 100 / summary["wall_time"]
    assert summary["cumulative_regret"] == rows("run")[-1]["cumulative_regret"]
    assert [row["step"] for row in rows("run")] == [25, 50, 75, 80, 100]
    assert [row["step"] for row in results] == [80, 100]
    assert results[-1]["eval_return"] == summary["eval_return"]
    assert folder.curves_path.read_bytes().startswith(b"\x89PNG")
    events = EventAccumulator(str(folder.tensorboard_path)).Reload().Scalars("cumulative_regret")
    assert [(event.step, event.value) for event in events] == [
        (row["step"], pytest.approx(row["cumulative_regret"])) for row in rows("run")
    ]


@pytest.mark.usefixtures("without_compiling")
def test_config_gin_of_a_run_made_in_python_reproduces_and_continues_it():
    agent = partial(
        DQN, network=MLP((8,)), epsilon=Linear(1, 0, 50), optimizer=Adam(Linear(0.1, 0, 99))
    )
    settings = {"num_steps": 12, "seed": 4, "rounds": Rounds(2), "eval_episodes": 0, "quiet": True}
    first = rl_train.train_eval(partial(CartPole, 30), agent, root_dir="python", **settings)
    assert run("python/config.gin")["parameters_sha256"] == first["parameters_sha256"]
    assert run("python/config.gin", "train_eval.num_steps = 16", root_dir="python")["steps"] == 16


def test_config_gin_reproduces_a_run_and_runs_share_nothing():
    short = ["train_eval.num_steps = 1.2e3", "train_eval.eval_episodes = 0"]
    first = run("ddqn_cartpole", *short, root_dir="first", seed=3)
    assert gin.config_str().strip() == ""
    text = Path("first/config.gin").read_text()
    assert "train_eval.num_steps = 1200\n" in text
    assert "Adam.beta_1 = 0.9\n" in text
    assert run("first/config.gin")["parameters_sha256"] == first["parameters_sha256"]
    assert rows("run") == rows("first")


@pytest.mark.parametrize(
    ("change", "shown"),
    [
        ("LinUCB.alpha = 2", "LinUCB.alpha: 10.0 there, 2.0 here"),
        ("train_eval.agent = @LinTS", "train_eval.agent: @LinUCB there, @LinTS here"),
        ("train_eval.seed = 1", "train_eval.seed: 0 there, 1 here"),
    ],
)
@pytest.mark.usefixtures("fake_driver")
def test_another_experiment_on_the_same_folder_is_refused(change, shown):
    run("linucb_wheel", "train_eval.num_steps = 32")
    before = Path("run/config.gin").read_text()
    with pytest.raises(UserError, match=shown):
        run("linucb_wheel", change)
    assert Path("run/config.gin").read_text() == before


@pytest.mark.usefixtures("fake_driver")
def test_a_table_may_move_but_not_change():
    bindings = ["DatasetBandit.label = 'y'", "train_eval.num_steps = 4"]
    for name, last in (("a", 3), ("moved", 3), ("edited", 4)):
        Path(f"{name}.csv").write_text(f"x,y\n1,a\n2,b\n{last},a\n")
    first = run("linucb_dataset", "DatasetBandit.path = 'a.csv'", *bindings)
    assert run("linucb_dataset", "DatasetBandit.path = 'moved.csv'", *bindings) == first
    with pytest.raises(UserError, match="the environment's data"):
        run("linucb_dataset", "DatasetBandit.path = 'edited.csv'", *bindings)


def test_an_oddly_named_folder_recovers_from_damage_and_litter():
    root = Path("a[1] é*")
    wheel(root)
    checkpointer = RunFolder(root).checkpointer
    (checkpointer.path(100) / "loop.npz").write_bytes(b"")
    litter = checkpointer.path(150).with_suffix(".partial")
    litter.mkdir()
    with (root / "metrics.jsonl").open("a") as file:
        file.write('{"step": 12')
    with pytest.warns(RunWarning, match="cannot be read"):
        resumed = wheel(root, 150)
    assert not litter.exists()
    assert resumed["parameters_sha256"] == wheel("unbroken", 150)["parameters_sha256"]
    assert rows(root) == rows("unbroken")


@pytest.mark.usefixtures("fake_driver")
def test_a_run_without_checkpoints_is_not_started_over():
    wheel()
    before = rows("run")
    shutil.rmtree("run/checkpoints")
    with pytest.raises(UserError, match="no usable checkpoint"):
        wheel(steps=200)
    Path("run/run.json").unlink()
    with pytest.raises(UserError, match=r"but no run\.json"):
        wheel(steps=200)
    assert rows("run") == before


@pytest.mark.usefixtures("fake_driver")
def test_a_second_trainer_is_refused_and_a_reader_is_let_in():
    seen = []

    def intrude(row):
        with pytest.raises(UserError, match="Another process is training"):
            wheel()
        seen.append((rows("run")[-1]["step"], RunFolder("run").checkpointer.load(50).step))

    wheel(eval_episodes=1, eval_every=None, on_evaluation=intrude)
    assert seen == [(100, 50)]


@pytest.mark.parametrize(
    ("env", "agent", "message"),
    [
        (partial(Forever, 100, nan_at=25), DQN, "At step 25, the reward was NaN.* step 20"),
        (
            Forever,
            partial(DQN, optimizer=Adam(1e30, None), network=MLP((64, 64), layer_norm=False)),
            "At step 2, the loss was NaN.* step 0",
        ),
    ],
)
def test_a_nan_stops_the_run_and_keeps_the_last_good_checkpoint(env, agent, message):
    settings = {"num_steps": 50, "num_envs": 1, "rounds": Rounds(1, 1, 0), "eval_episodes": 0}
    settings |= {"normalize_observations": False, "checkpoint_every": 10, "quiet": True}
    with pytest.raises(TrainingError, match=message):
        rl_train.train_eval(env, textbook(agent), root_dir="run", **settings)
    assert RunFolder("run").summary() is None


def test_a_url_or_a_file_is_refused_as_a_folder():
    with pytest.raises(UserError, match="is a URL"):
        wheel("gs://bucket/run")
    Path("file").touch()
    with pytest.raises(UserError, match="cannot be a run's folder"):
        wheel("file")

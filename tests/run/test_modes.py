import shutil
import signal
from functools import partial
from pathlib import Path

import imageio.v3 as imageio
import pytest
from harness import call_run, exit_code_of, rows, run, start_process, wait_until

import rl_train
from rl_train import TrainingError, UserError
from rl_train.errors import RunWarning
from rl_train.replay import ReplayBuffer
from rl_train.storage.run_folder import RunFolder
from rl_train.storage.stored_run import StoredRun, read_results

BINDINGS = [
    "train_eval.num_steps = 256",
    "train_eval.checkpoint_every = 64",
    "train_eval.eval_every = 64",
    "train_eval.eval_episodes = 200",
    "Checkpoints.keep = 10",
]
STEPS = [0, 64, 128, 192, 256]
evaluate = partial(rl_train.run_experiment, root_dir="run", quiet=True)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    path = tmp_path_factory.mktemp("original")
    run("lints_wheel", *BINDINGS, root_dir=path)
    return path


@pytest.fixture
def trained(original):
    return shutil.copytree(original, Path("run"))


def trainers_files():
    paths = (path for path in Path("run").rglob("*") if path.is_file() and "eval" not in path.parts)
    return {path: path.stat().st_mtime_ns for path in paths}


def test_evaluating_gives_the_trainers_figures_with_no_replay_and_no_writing(trained, monkeypatch):
    monkeypatch.setattr(ReplayBuffer, "__init__", None)
    for replay in trained.glob("checkpoints/*/replay.npz"):
        replay.unlink()
    before = trainers_files()
    logged = {row["step"]: row["eval_return"] for row in rows("run") if "eval_return" in row}
    everything = evaluate(mode="eval_all")
    assert {row["step"]: row["eval_return"] for row in everything["results"][1:]} == logged
    assert everything["best_step"] == max(logged, key=logged.get)
    assert evaluate(mode="eval", checkpoint="best")["step"] == everything["best_step"]
    assert evaluate(mode="eval", checkpoint="128")["eval_return"] == logged[128]
    poorer = evaluate(gin_bindings="WheelBandit.high_mean = 1", mode="eval")
    assert (poorer["step"], poorer["eval_return"] < 1.3) == (256, True)
    assert trainers_files() == before


def test_a_follower_that_starts_first_sees_each_checkpoint_of_a_live_trainer(original, tmp_path):
    options = {"root_dir": tmp_path / "run", "mode": "continuous_eval", "timeout": 200}
    tuning = {
        "gin_files": "linucb_wheel",
        "gin_bindings": "train_eval.num_steps = 32",
        "timeout": 200,
    }
    tuning |= {
        "root_dir": tmp_path / "tuned",
        "source_dir": tmp_path / "run",
        "mode": "continuous_finetune",
    }
    followers = [start_process(call_run, each) for each in (options, tuning)]
    wait_until(Path("tuned/finetune.json").exists)
    summary = run("lints_wheel", *BINDINGS, mode="train")
    for follower in followers:
        follower.join(200)
        assert follower.exitcode == 0
    assert "eval_return" not in summary
    assert summary["parameters_sha256"] == RunFolder(original).summary()["parameters_sha256"]
    results = read_results(Path("run/eval/continuous_eval.jsonl"))
    assert [row["step"] for row in results] == STEPS
    assert StoredRun("run").find("best")[1] == StoredRun(original).find("best")[1]
    assert [row["source_step"] for row in read_results(Path("tuned/finetune.jsonl"))] == STEPS


def test_a_killed_evaluator_goes_on_and_records_nothing_twice(trained):
    options = {"root_dir": trained.absolute(), "mode": "continuous_eval"}
    assert exit_code_of(call_run, options | {"fatal_result": 3}) == -signal.SIGKILL
    again = []
    results = evaluate(**options, on_evaluation=again.append)["results"]
    assert ([row["step"] for row in results], len(again)) == (STEPS, 3)


def test_a_killed_fine_tuner_goes_on_to_the_results_of_plain_warm_starts(trained, tmp_path):
    bindings = ["train_eval.num_steps = 64", "WheelBandit.delta = 0.5"]
    options = {"gin_files": "linucb_wheel", "gin_bindings": bindings, "mode": "continuous_finetune"}
    options |= {"root_dir": tmp_path / "tuned", "source_dir": trained.absolute()}
    before = trainers_files()
    assert exit_code_of(call_run, options | {"fatal_result": 3}) == -signal.SIGKILL
    assert Path("tuned/scratch/128").exists()
    results = evaluate(**options)["results"]
    assert [row["source_step"] for row in results] == STEPS
    assert not Path("tuned/scratch").exists()
    assert trainers_files() == before
    plain = run("linucb_wheel", *bindings, root_dir="plain", source_dir="run", checkpoint=192)
    assert (
        results[3]["parameters_sha256"]
        == plain["parameters_sha256"]
        != results[2]["parameters_sha256"]
    )
    with pytest.raises(UserError, match=r"WheelBandit\.delta: 0\.5 there"):
        evaluate(**options | {"gin_bindings": bindings[:1]})


def test_a_follower_skips_a_checkpoint_pruned_under_it_and_ends_on_its_timeout(trained):
    (trained / "summary.json").unlink()
    (RunFolder("run").checkpointer.path(64) / "policy.npz").unlink()
    with pytest.warns(RunWarning, match="Skipped step 64"):
        results = evaluate(mode="continuous_eval", timeout=0.1)["results"]
    assert [row["step"] for row in results] == [0, 128, 192, 256]
    with pytest.raises(TrainingError, match="No checkpoint appeared"):
        evaluate(root_dir="absent", mode="continuous_eval", timeout=0.1)
    assert not Path("absent").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": "eval", "root_dir": "absent"}, "is not a run's folder"),
        ({"mode": "eval", "checkpoint": "7"}, "steps 0, 64, 128"),
        ({"mode": "eval_all", "checkpoint": "best"}, "no effect in mode eval_all"),
        ({"mode": "eval", "video": "a.avi"}, "must end in"),
        ({"mode": "eval", "video": "a.gif"}, "nothing to show"),
        ({"mode": "continuous_finetune", "gin_files": "lints_wheel"}, "needs source_dir="),
        ({"gin_files": "lints_wheel", "checkpoint": "best"}, "goes with .*mode=.eval"),
    ],
)
def test_arguments_that_do_not_fit_the_mode_are_refused(trained, options, message):
    with pytest.raises(UserError, match=message):
        evaluate(**options)


@pytest.mark.parametrize(
    ("video", "env"),
    [
        ("a.gif", ["train_eval.env = @Pendulum"]),
        ("a.mp4", ["train_eval.env = @GymEnv", "GymEnv.id = 'Acrobot-v1'"]),
    ],
)
def test_a_video_shows_the_episode_moving(video, env):
    run("uniform_linear", *env, "train_eval.num_steps = 8", "Evaluation.max_episode_steps = 9")
    evaluate(gin_bindings="train_eval.eval_episodes = 1", mode="eval", video=video)
    frames = imageio.imread(video, index=...)
    assert frames.shape[:3] == (10, 500, 500)
    assert (frames[0] != frames[-1]).any()


def test_a_run_trained_without_evaluation_keeps_its_eval_env_and_refuses_mixed_results():
    envs = ["train_eval.env = @CartPole", "train_eval.eval_env = @eval/CartPole"]
    run(
        "uniform_linear",
        *envs,
        "eval/CartPole.max_episode_steps = 3",
        "train_eval.num_steps = 8",
        mode="train",
    )
    assert evaluate(mode="continuous_eval")["results"][-1]["eval_return"] == 3
    with pytest.raises(UserError, match=r"Did you mean .*eval/CartPole\.max_episode_steps"):
        evaluate(gin_bindings="CartPole.max_episode_steps = 7", mode="eval")
    with pytest.raises(UserError, match="holds results with the overrides"):
        evaluate(mode="continuous_eval", seed=5)


def test_another_seed_draws_other_decisions_of_the_same_problem():
    run("linucb_linear", "LinearBandit.weights = 'random'", "train_eval.num_steps = 1600")
    own, other = (evaluate(mode="eval", seed=seed)["eval_return"] for seed in (None, 1))
    assert own != other
    assert min(own, other) > 15


def test_a_held_out_table_is_encoded_as_the_training_table_was():
    def write(name, values):
        lines = (f"{x},{'high' if x > 0 else 'low'}" for x in values)
        Path(name).write_text("\n".join(["x,y", *lines]))

    write("train.csv", [-9, -8, 8, 9])
    write("test.csv", [-8, *range(8, 17)])  # On its own scale, several of these would look low.
    bindings = [
        "DatasetBandit.path = 'train.csv'",
        "DatasetBandit.label = 'y'",
        "train_eval.num_steps = 40",
    ]
    held_out = ["train_eval.eval_env = @test/DatasetBandit", "test/DatasetBandit.path = 'test.csv'"]
    assert (
        run("linucb_dataset", *bindings, *held_out, "train_eval.eval_episodes = 10")["eval_return"]
        == 1
    )
    assert evaluate(mode="eval")["eval_return"] == 1
    with pytest.raises(UserError, match="another encoding"):
        run(
            "linucb_dataset",
            *bindings,
            "DatasetBandit.path = 'test.csv'",
            root_dir="warm",
            source_dir="run",
        )
    # The refused start has not claimed its folder.
    assert run("linucb_dataset", *bindings, root_dir="warm", source_dir="run")["steps"] == 40

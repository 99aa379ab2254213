"""A run that is killed, stopped or extended ends as an unbroken one does."""

import os
import signal

import pytest
from harness import exit_code_of, rows, run, run_and_die, start_process

from rl_train.errors import Interrupted, RunWarning
from rl_train.storage.run_folder import RunFolder

pytestmark = pytest.mark.slow

SHORT = [
    "train_eval.num_steps = 300",
    "train_eval.num_envs = 2",
    "train_eval.log_every = 40",
    "train_eval.eval_every = 70",
    "train_eval.eval_episodes = 2",
    "train_eval.checkpoint_every = 110",
    "Evaluation.max_episode_steps = 20",
    # A metric that never improves, so that no checkpoint is saved for being the best.
    "Checkpoints.best_metric = 'step'",
    "Checkpoints.best_direction = 'min'",
]
# The replay wraps round before the checkpoint.
DEEP = [*SHORT, "Rounds.steps = 2", "Rounds.warmup_steps = 20", "Replay.capacity = 100"]
DQN = [*DEEP, "DQN.target_every = 25", "MLP.layers = (16,)"]
SAC = [*DEEP, "SAC.random_steps = 20", "SAC.batch_size = 16", "MLP.layers = (16,)"]
PRIORITIZED = "Replay.priorities = @Priorities()"
ON_CARTPOLE = ["train_eval.env = @GymEnv", "GymEnv.id = 'CartPole-v1'"]
ON_SIGN = ["train_eval.env = @GymEnv", "GymEnv.id = 'toy_envs:Sign-v0'"]
CASES = {
    "dqn-tensor": ("ddqn_acrobot", DQN),
    "dqn-host": ("dqn_cartpole", DQN + ON_CARTPOLE),
    "ddqn-old-gym": ("ddqn_cartpole", [*DQN, *ON_CARTPOLE, "GymEnv.library = 'gym'"]),
    "c51-prioritized": ("c51_cartpole", [*DEEP, "MLP.layers = (16,)", PRIORITIZED]),
    "sac-tensor": ("sac_pendulum", SAC),
    "sac-host": ("sac_inverted_pendulum", [*SAC, PRIORITIZED]),
    "crossq-host": (
        "few_steps_gym",
        [*DEEP, "GymEnv.id = 'Pendulum-v1'", "CrossQ.batch_size = 16", "CrossQ.random_steps = 20"],
    ),
    # The checkpoint falls in the middle of a rollout, and of an episode.
    "ppo-gru-host": (
        "ppo_gru_gym",
        [*SHORT, "GymEnv.id = 'CartPole-v1'", "PPO.rollout_length = 32", "PPO.minibatches = 2"],
    ),
    "linucb-tensor": ("linucb_drifting", SHORT),
    "lints-tensor": ("lints_digits", SHORT),
    "lints-host": ("lints_linear", SHORT + ON_SIGN),
    "neurallinear-tensor": ("neurallinear_wheel", [*DEEP, "NeuralLinear.window = 64"]),
    "uniform-host": ("uniform_linear", SHORT + ON_CARTPOLE),
}


def result(root_dir):
    return RunFolder(root_dir).summary()["parameters_sha256"], rows(root_dir)


@pytest.mark.parametrize("case", CASES)
def test_a_killed_run_restarts_in_a_new_process_to_the_same_bits_and_rows(case, tmp_path):
    gin_file, bindings = CASES[case]
    killed = tmp_path / "killed"
    assert exit_code_of(run_and_die, gin_file, bindings, killed, 210) == -signal.SIGKILL
    assert RunFolder(killed).checkpointer.steps()[-1] == 110 < rows(killed)[-1]["step"]
    restarted = start_process(run_and_die, gin_file, bindings, killed)
    run(gin_file, *bindings, root_dir="unbroken")
    restarted.join(300)
    assert restarted.exitcode == 0
    assert result(killed) == result("unbroken")


@pytest.mark.parametrize("case", ["dqn-tensor", "dqn-host"])
def test_intervals_do_not_change_the_result(case):
    gin_file, bindings = CASES[case]
    often = run(gin_file, *bindings, root_dir="often")
    rare = [
        "train_eval.log_every = 1000",
        "train_eval.eval_every = None",
        "train_eval.checkpoint_every = 7",
    ]
    seldom = run(gin_file, *bindings, *rare, root_dir="seldom")
    for name in ("parameters_sha256", "last_eval_return", "updates"):
        assert often[name] == seldom[name]


def test_a_finished_run_trains_no_more_until_it_is_made_longer():
    run("lints_wheel", *SHORT, root_dir="unbroken")
    for steps in (50, 80):  # Between logging steps, and on one.
        first = run("lints_wheel", *SHORT, f"train_eval.num_steps = {steps}")
        assert first["steps"] == rows("run")[-1]["step"] == steps
        assert first["last_eval_return"] == rows("run")[-1]["eval_return"]
    assert run("lints_wheel", *SHORT, "train_eval.num_steps = 50") == first
    run("lints_wheel", *SHORT)
    assert result("run") == result("unbroken")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_stops(number):
    with pytest.raises(Interrupted, match="Saved and stopped at step 70"):
        run("lints_wheel", *SHORT, on_evaluation=lambda row: os.kill(os.getpid(), number))
    assert RunFolder("run").checkpointer.steps() == [0, 40, 70]
    assert RunFolder("run").summary() is None
    run("lints_wheel", *SHORT)
    run("lints_wheel", *SHORT, root_dir="unbroken")
    assert result("run") == result("unbroken")


def test_an_episode_that_cannot_be_replayed_is_reported_and_dropped():
    bindings = ["train_eval.env = @GymEnv", "GymEnv.id = 'toy_envs:Unrepeatable-v0'"]
    bindings += ["GymEnv.max_episode_steps = 10", "train_eval.num_envs = 1"]
    run("uniform_linear", *bindings, "train_eval.num_steps = 5")
    with pytest.warns(RunWarning, match="did not reproduce 1 of 1 open episodes"):
        run("uniform_linear", *bindings, "train_eval.num_steps = 15")
    assert (rows("run")[-1]["episodes"], rows("run")[-1]["return"]) == (1, 10)

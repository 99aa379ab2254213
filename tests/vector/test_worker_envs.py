import signal
from pathlib import Path

import numpy as np
import psutil
import pytest
import tensorflow as tf
from harness import is_alive, rows, run, run_and_die, start_process, trained, wait_until

import rl_train
from rl_train import TrainingError
from rl_train.agents import Uniform
from rl_train.vector.host_envs import training_seed

pytestmark = pytest.mark.slow

APEX = [
    "GymEnv.id = 'CartPole-v1'",
    "train_eval.num_envs = 5",
    "train_eval.eval_episodes = 0",
    "train_eval.log_every = 100",
    "train_eval.budget = 400",
    "Rounds.warmup_steps = 20",
    "Replay.priorities = @Priorities()",
    "DQN.epsilon = @Ladder()",
]


def trapped(trap):
    return [
        "train_eval.env = @GymEnv",
        "GymEnv.id = 'toy_envs:Trapped-v0'",
        f"GymEnv.kwargs = {{'trap': '{trap}'}}",
        "Workers.processes = 2",
    ]


def test_workers_change_no_bit_and_their_number_may_change_at_a_restart():
    alone = run("dqn_gym", *APEX, "train_eval.num_steps = 400", root_dir="alone")
    run("dqn_gym", *APEX, "train_eval.num_steps = 200", "Workers.processes = 2")
    spread = run("dqn_gym", *APEX, "train_eval.num_steps = 400", "Workers.processes = 3")
    assert spread["parameters_sha256"] == alone["parameters_sha256"]
    assert rows("run") == rows("alone")


@pytest.mark.parametrize(
    ("trap", "message"),
    [
        ("raise", r"failed: ZeroDivisionError: the simulator broke \(.*toy_envs.py, line"),
        ("kill", r"died \(SIGKILL\)"),
        ("exit", r"failed: The run did not finish: step .* called sys.exit"),
        ("orphan", r"died \(exit status 0\)"),
        ("hang", "gave no answer in 2 s, which is Workers.timeout"),
    ],
)
def test_a_worker_that_fails_is_named_and_none_is_left(trap, message):
    before = set(psutil.Process().children())
    timeout = ["Workers.timeout = 2"] * (trap == "hang")
    with pytest.raises(TrainingError, match=rf"Worker 0 \(environments 0 to 3\) {message}"):
        run("uniform_linear", *trapped(trap), *timeout)
    assert set(psutil.Process().children()) <= before


def test_hung_workers_do_not_outlive_a_killed_trainer(tmp_path):
    bindings = [*trapped("hang"), "Workers.timeout = 2"]
    trainer = start_process(run_and_die, "uniform_linear", bindings, tmp_path / "run")
    # The probe hangs first, and then each worker.
    wait_until(lambda: Path("hanging").exists() and len(Path("hanging").read_text()) == 3)
    workers = psutil.Process(trainer.pid).children()
    trainer.kill()
    trainer.join()
    assert (len(workers), trainer.exitcode) == (2, -signal.SIGKILL)
    wait_until(lambda: not any(map(is_alive, workers)))


class Drawn(rl_train.HostEnv):
    observation_spec, action_spec = tf.TensorSpec([1]), rl_train.discrete_spec(2)
    has_regret = True

    def reset(self, seed):
        self.means = np.random.default_rng(seed).random(2)
        return self.means[:1]

    def step(self, action):
        return self.means[:1], self.means[action], True, False

    def expected_rewards(self):
        return self.means


def test_regret_is_that_of_the_step_taken_also_in_workers():
    def totals(processes):
        trainer = trained(Drawn, Uniform, 30, num_envs=3, workers=rl_train.Workers(processes))
        trainer.close()
        return trainer.driver.totals()

    seeds = [training_seed(0, row, episode) for row in range(3) for episode in range(10)]
    best = sum(np.random.default_rng(seed).random(2).max() for seed in seeds)
    assert (found := totals(2)) == totals(0)
    assert found["regret"] == pytest.approx(best - found["return"])

import json
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import two_hosts
from harness import rows, run, trained

from rl_train import Devices, UserError, load_policy, run_experiment
from rl_train.agents import DQN
from rl_train.distributed.hosts import Hosts
from rl_train.envs import CartPole
from rl_train.errors import RunWarning
from rl_train.loop import outer
from rl_train.storage.checkpoints import PARTS, Checkpoint
from rl_train.storage.run_folder import RunFolder

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def empty_gin_file(in_a_scratch_folder):
    Path("empty.gin").touch()


def last_parts(path):
    checkpointer = RunFolder(path).checkpointer
    return checkpointer.load(checkpointer.steps()[-1]).parts


def test_an_update_on_two_hosts_equals_one_on_the_joined_batch():
    assert two_hosts.exit_codes(two_hosts.compare_with_one_process, has_chief=True) == [0, 0]


def test_two_hosts_hold_equal_weights_and_go_on_to_the_same_bits_after_a_kill_and_a_stop():
    assert two_hosts.exit_codes(two_hosts.train_and_lose_the_worker) == [0, -signal.SIGKILL]
    chief, worker = last_parts("unbroken"), last_parts("unbroken/hosts/1")
    for part in ("policy", "learner"):
        np.testing.assert_equal(chief[part], worker[part])
    assert chief["learner"]["normalizer/observation/count"] == 2 * 120
    assert (chief["replay"]["observation"] != worker["replay"]["observation"]).all()
    kept = {path.name for path in Path("unbroken/hosts/1").iterdir()} - {".lock"}
    assert kept == {"run.json", "config.gin", "checkpoints"}
    summary = RunFolder("unbroken").summary()
    assert json.loads(Path("summary_1.json").read_text()) == summary
    assert (summary["hosts"], summary["steps"], summary["updates"]) == (2, 120, 30)

    # Whether or not the worker had saved step 40, it is now a checkpoint behind.
    shutil.rmtree(RunFolder("broken/hosts/1").checkpointer.path(40), ignore_errors=True)
    assert RunFolder("broken").checkpointer.steps() == [20, 40]
    assert two_hosts.exit_codes(two_hosts.go_on_until_the_worker_is_asked_to_stop) == [0, 0]
    assert two_hosts.exit_codes(two_hosts.finish_and_then_disagree) == [0, 0]
    assert RunFolder("broken").summary()["parameters_sha256"] == summary["parameters_sha256"]
    assert rows("broken") == rows("unbroken")

    assert load_policy("broken")(np.zeros(4, np.float32)) in (0, 1)
    evaluation = run_experiment(
        (), "train_eval.eval_episodes = 1", root_dir="broken", mode="eval", quiet=True
    )
    assert evaluation["step"] == 120


def test_the_chief_gives_up_on_a_host_that_never_comes():
    assert two_hosts.exit_codes(two_hosts.wait_in_vain, started=1) == [0]


class OnThreads(Hosts):
    count = 2

    def __init__(self, index, barrier, values):
        self.index, self._barrier, self._values = index, barrier, values

    def gather(self, value):
        self._values[self.index] = value
        self._barrier.wait()
        values = list(self._values)
        self._barrier.wait()
        return values


def resumed(*steps, damaged=None):
    """The step that each host goes on from, and the checkpoints that each is left with."""
    folders, shared = [RunFolder("0"), RunFolder("1")], (threading.Barrier(2, timeout=60), [0, 0])
    for folder, own in zip(folders, steps, strict=True):
        for step in own:
            parts = {part: {} for part in PARTS} | {"loop": {"first_step": np.array(0)}}
            folder.checkpointer.save(Checkpoint(step, parts, {}))
    if damaged:
        (folders[1].checkpointer.path(damaged) / "replay.npz").write_text("")

    def resume(index):
        found = outer.checkpoint_to_resume(folders[index], False, OnThreads(index, *shared))
        return found and found.step

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(resume, (0, 1))), [folder.checkpointer.steps() for folder in folders]


def test_hosts_go_on_from_the_newest_checkpoint_that_all_can_load():
    with pytest.warns(RunWarning, match="cannot be read"):
        found = resumed([10, 20, 30, 40], [10, 20, 30], damaged=30)
    assert found == ([20, 20], [[10, 20], [10, 20]])


def test_hosts_begin_again_if_one_was_lost_before_its_first_checkpoint():
    assert resumed([0], []) == ([None, None], [[], []])


def test_a_host_with_an_empty_disk_costs_the_others_nothing():
    with pytest.raises(UserError, match="host 0 has none; host 1 has 30"):
        resumed([], [30])
    assert RunFolder("1").checkpointer.steps() == [30]


def test_hosts_have_streams_of_their_own_which_are_no_other_seeds():
    seeds = [OnThreads(index, None, None).own_seed(seed) for seed in (0, 1) for index in (0, 1, 2)]
    assert (seeds[0], seeds[3], len(set(seeds))) == (0, 1, 6)


def test_without_the_setting_a_worker_of_tf_config_trains_alone_in_the_folder_itself(monkeypatch):
    config = {"cluster": {"worker": two_hosts.free_addresses(2)}}
    monkeypatch.setenv("TF_CONFIG", json.dumps(config | {"task": {"type": "worker", "index": 1}}))
    with pytest.warns(RunWarning, match="TF_CONFIG names 2 hosts, but"):
        run("uniform_linear", "train_eval.num_steps = 32")
    assert RunFolder("run").summary()


def test_hosts_that_were_not_joined_are_refused_as_in_a_study():
    with pytest.raises(UserError, match="A study runs each seed on one"):
        trained(CartPole, DQN, 0, devices=Devices(hosts=2))

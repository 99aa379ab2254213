from functools import partial
from pathlib import Path

import pytest
import tensorflow as tf
from harness import rows, run
from toy_envs import Forever

from rl_train import train_eval
from rl_train.agents import Uniform
from rl_train.envs import LinearBandit
from rl_train.errors import RunWarning

train = partial(train_eval, agent=Uniform, root_dir="run", quiet=True, eval_episodes=0)


def test_one_huge_return_spoils_no_later_row():
    class Spiky(LinearBandit):
        def draw(self, state, steps, keys):
            state, draw = super().draw(state, steps, keys)
            pay = tf.where(steps[:, None] == 5, 1e30, tf.ones([1, 5]))
            return state, type(draw)(**vars(draw) | {"rewards": pay})

    train(Spiky, num_steps=30, log_every=10)
    assert [row["return"] for row in rows("run")] == [pytest.approx(1e29), 1, 1]


def test_an_episode_that_does_not_end_is_reported_once_and_early():
    with pytest.warns(RunWarning, match="gone on for 2,... steps.*max_episode_steps") as caught:
        train(partial(Forever, 10**9, terminates=True), num_steps=7_999, log_every=1_000)
    assert len(caught) == 1


@pytest.mark.parametrize("kept", [slice(0, 1), slice(1, None)])
@pytest.mark.usefixtures("fake_driver")
def test_rows_that_a_copy_lost_are_reported(kept):
    run("uniform_linear", "train_eval.num_steps = 320", "train_eval.log_every = 80")
    path = Path("run/metrics.jsonl")
    path.write_text("".join(path.read_text().splitlines(keepends=True)[kept]))
    with pytest.warns(RunWarning, match="metrics.jsonl lacks rows from before step 320"):
        run("uniform_linear", "train_eval.num_steps = 400", "train_eval.log_every = 80")

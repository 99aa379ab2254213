from functools import partial

import pytest
import tensorflow as tf

import rl_train
from rl_train.agents import DQN, LinUCB
from rl_train.components import greedy
from rl_train.testing import check_agent


class Table(rl_train.Agent):
    """Sums the reward of each action for each cue."""

    def __init__(self, observation_spec, action_spec):
        self.sums = tf.Variable(tf.zeros([5, 3]))
        self.count = tf.Variable(0.0)

    def initialize(self, keys):
        self.sums.assign(tf.zeros([5, 3]))
        self.count.assign(0.0)

    def act(self, observation, keys, step, *, explore=False, mask=None):
        return greedy(keys.uniform([3]) if explore else observation @ self.sums, mask)

    def update(self, batch, keys, step):
        pay = tf.one_hot(batch.action, 3) * tf.cast(batch.reward, tf.float32)[:, None]
        self.sums.assign_add(tf.transpose(batch.observation) @ pay / self.count.assign_add(1.0))
        return rl_train.Update(batch.reward, {"loss": 0.0})

    def policy_variables(self):
        return {"sums": self.sums}

    def learner_variables(self):
        return {"count": self.count}


@pytest.mark.parametrize("agent", [Table, LinUCB, partial(DQN, target_every=50)])
def test_sound_agents_pass(agent):
    check_agent(agent, num_steps=1_500)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"__init__": lambda *_: 1 / 0}, "(?s)could not be built.*ZeroDivisionError"),
        ({"update": lambda self, batch, *_: batch.reward.numpy()}, "did not compile"),
        ({"statistic_names": ("loss", "gain")}, r"has \['gain'\], which `update` lacks"),
        ({"act": lambda *given, explore, mask=None: Table.act(*given, explore=explore)}, "mask"),
        ({"discount": 0.9}, "did not learn"),  # The reward then comes late.
        ({"learner_variables": lambda self: {}}, "did not restart to the same bits: sums"),
        ({"policy_variables": lambda self: {}}, "`policy_variables` does not name"),
    ],
)
def test_each_break_of_the_contract_is_named(fault, message):
    with pytest.raises(AssertionError, match=message):
        check_agent(type("Faulty", (Table,), fault), num_steps=200)

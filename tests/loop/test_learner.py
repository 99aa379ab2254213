import numpy as np
import tensorflow as tf
from harness import STEP, built, row_keys

from rl_train import Adam, Replay, Transition, discrete_spec
from rl_train.agents import DQN
from rl_train.loop.learner import LearnerSettings, ReplayLearner
from rl_train.runtime.xla import compiled, repeat


def test_it_learns_from_arrays_with_no_environment():
    random = np.random.default_rng(0)
    seen = random.choice(np.float32([-1, 1]), (200, 1))
    action, ended = random.integers(2, size=200, dtype=np.int32), np.ones(200, bool)
    rows = Transition(seen, action, 1.0 * (action == (seen[:, 0] > 0)), seen, ended, ~ended)
    spec = Transition(*(tf.TensorSpec(column.shape[1:], column.dtype) for column in rows[:6]))
    agent = built(DQN, spec.observation, discrete_spec(2), optimizer=Adam(0.01))

    learner = ReplayLearner(agent, spec, LearnerSettings(300, num_envs=200, replay=Replay(200)))
    learner.initialize(seed=0)
    agent.observe(learner.store(tf.nest.map_structure(tf.constant, rows), (), STEP), STEP)

    def update():
        step = learner.updates.value()
        learner.update(learner.draw(np.int64(200), step), step)

    compiled(repeat)(tf.constant(300), update)
    assert learner.updates.numpy() == 300
    both = tf.constant([[-1.0], [1.0]])
    assert agent.act(both, row_keys(2), STEP).action.numpy().tolist() == [0, 1]
    np.testing.assert_allclose(agent.scores(both), np.eye(2), atol=0.1)

"""The dqn_small and linucb workloads in stock TF-Agents. Prints steady steps per second.

Each whole iteration (collect, sample, train) is inside a `tf.function`, which is the fastest
set-up that its documentation shows.
"""

import sys
import time

import rl_train  # noqa: F401  (sets TensorFlow's environment variables)

# isort: split
import numpy as np
import tensorflow as tf
import tf_keras
from tf_agents.agents.dqn.dqn_agent import DqnAgent
from tf_agents.bandits.agents.lin_ucb_agent import LinearUCBAgent
from tf_agents.bandits.environments.stationary_stochastic_py_environment import (
    StationaryStochasticPyEnvironment,
)
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.environments import suite_gym
from tf_agents.environments.tf_py_environment import TFPyEnvironment
from tf_agents.networks.q_network import QNetwork
from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer

SECONDS = 4


def dqn_small():
    env = TFPyEnvironment(suite_gym.load("CartPole-v1"))
    network = QNetwork(env.observation_spec(), env.action_spec(), fc_layer_params=(64, 64))
    optimizer = tf_keras.optimizers.Adam()
    agent = DqnAgent(
        env.time_step_spec(), env.action_spec(), network, optimizer, target_update_period=500
    )
    agent.initialize()
    replay = TFUniformReplayBuffer(agent.collect_data_spec, 1, max_length=100_000)
    DynamicStepDriver(env, agent.collect_policy, [replay.add_batch], num_steps=100).run()
    driver = DynamicStepDriver(env, agent.collect_policy, [replay.add_batch], num_steps=1)
    batches = iter(replay.as_dataset(64, num_steps=2, num_parallel_calls=3).prefetch(3))

    def iteration():
        driver.run()
        agent.train(next(batches)[0])

    return iteration, 1


def linucb():
    random = np.random.default_rng(0)
    rewards = [
        lambda context, arm=arm: random.normal(context @ np.arange(arm, arm + 15), 0.01)
        for arm in range(5)
    ]
    env = TFPyEnvironment(
        StationaryStochasticPyEnvironment(
            lambda: random.integers(-10, 10, (8, 15)).astype(np.float32), rewards, batch_size=8
        )
    )
    agent = LinearUCBAgent(env.time_step_spec(), env.action_spec(), alpha=0.1)
    replay = TFUniformReplayBuffer(agent.collect_data_spec, 8, max_length=1)
    driver = DynamicStepDriver(env, agent.collect_policy, [replay.add_batch], num_steps=8)

    def iteration():
        driver.run()
        agent.train(replay.gather_all())
        replay.clear()

    return iteration, 8


def main():
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    iteration, steps_each = {"dqn_small": dqn_small, "linucb": linucb}[sys.argv[1]]()
    iteration = tf.function(iteration)
    for _ in range(20):
        iteration()
    started, steps = time.perf_counter(), 0
    while (seconds := time.perf_counter() - started) < SECONDS:
        iteration()
        steps += steps_each
    print(steps / seconds)


if __name__ == "__main__":
    main()

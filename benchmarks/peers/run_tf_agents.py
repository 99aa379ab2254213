"""The dqn_small, ppo_gym and linucb workloads in stock TF-Agents.

Each whole iteration (collect, sample, train) is inside a `tf.function`, which is the fastest
set-up that its documentation shows.
"""

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
import tf_keras
from linear_problem import ALPHA, BATCH, FEATURES, WEIGHTS
from protocol import Stopwatch, parse_flags
from tf_agents.agents.dqn.dqn_agent import DqnAgent
from tf_agents.agents.ppo.ppo_clip_agent import PPOClipAgent
from tf_agents.bandits.agents.lin_ucb_agent import LinearUCBAgent
from tf_agents.bandits.environments.stationary_stochastic_py_environment import (
    StationaryStochasticPyEnvironment,
)
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.environments import suite_gym
from tf_agents.environments.batched_py_environment import BatchedPyEnvironment
from tf_agents.environments.tf_py_environment import TFPyEnvironment
from tf_agents.networks.q_network import QNetwork
from tf_agents.networks.sequential import Sequential
from tf_agents.networks.value_network import ValueNetwork
from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer


def dqn_small():
    env = TFPyEnvironment(suite_gym.load("CartPole-v1"))
    network = QNetwork(env.observation_spec(), env.action_spec(), fc_layer_params=(64, 64))
    optimizer = tf_keras.optimizers.Adam()
    agent = DqnAgent(
        env.time_step_spec(), env.action_spec(), network, optimizer, target_update_period=500
    )
    agent.initialize()
    replay = TFUniformReplayBuffer(agent.collect_data_spec, 1, max_length=100_000)
    DynamicStepDriver(env, agent.collect_policy, [replay.add_batch], num_steps=2).run()
    driver = DynamicStepDriver(env, agent.collect_policy, [replay.add_batch], num_steps=1)
    batches = iter(replay.as_dataset(64, num_steps=2, num_parallel_calls=3).prefetch(3))

    def iteration():
        driver.run()
        agent.train(next(batches)[0])

    return iteration, 1


def ppo_gym():
    """Each epoch is one batch, since its PPO takes minibatches only from a `PPOLearner`."""
    envs = [suite_gym.load("CartPole-v1") for _ in range(8)]
    env = TFPyEnvironment(BatchedPyEnvironment(envs, multithreading=False))
    dense = [tf_keras.layers.Dense(*each) for each in ((64, "tanh"), (64, "tanh"), (2,))]
    choice = tf_keras.layers.Lambda(lambda row: tfp.distributions.Categorical(row, dtype=tf.int64))
    agent = PPOClipAgent(
        env.time_step_spec(),
        env.action_spec(),
        tf_keras.optimizers.Adam(),
        Sequential([*dense, choice]),  # ActorDistributionNetwork fails on current NumPy.
        ValueNetwork(env.observation_spec(), fc_layer_params=(64, 64), activation_fn=tf.tanh),
        importance_ratio_clipping=0.2,
        num_epochs=4,
        use_gae=True,
    )
    agent.initialize()
    replay = TFUniformReplayBuffer(agent.collect_data_spec, len(envs), max_length=256)
    driver = DynamicStepDriver(env, agent.collect_policy, [replay.add_batch], num_steps=1_024)

    def iteration():
        driver.run()
        agent.train(replay.gather_all())
        replay.clear()

    return iteration, 1_024


def linucb():
    random = np.random.default_rng(0)
    rewards = [
        lambda context, weights=weights: random.normal(context @ weights, 0.01)
        for weights in WEIGHTS
    ]
    env = TFPyEnvironment(
        StationaryStochasticPyEnvironment(
            lambda: random.integers(-10, 10, (BATCH, FEATURES)).astype(np.float32),
            rewards,
            batch_size=BATCH,
        )
    )
    agent = LinearUCBAgent(env.time_step_spec(), env.action_spec(), alpha=ALPHA)
    replay = TFUniformReplayBuffer(agent.collect_data_spec, BATCH, max_length=1)
    driver = DynamicStepDriver(env, agent.collect_policy, [replay.add_batch], num_steps=BATCH)

    def iteration():
        driver.run()
        agent.train(replay.gather_all())
        replay.clear()

    return iteration, BATCH


def main():
    flags = parse_flags()
    tf.config.threading.set_intra_op_parallelism_threads(flags.threads)
    tf.config.threading.set_inter_op_parallelism_threads(flags.threads)
    workloads = {"dqn_small": dqn_small, "ppo_gym": ppo_gym, "linucb": linucb}
    iteration, steps_each = workloads[flags.case]()
    Stopwatch(flags.seconds).repeat(tf.function(iteration, autograph=False), steps_each)


if __name__ == "__main__":
    main()

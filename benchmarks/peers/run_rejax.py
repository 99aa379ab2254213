"""rejax on gymnax's environments.

Its `train` is a compiled loop over `train_iteration` for a fixed number of steps. The loops here
are the same but for how they end: by the clock, or at the target.
"""

import time

import jax
import jax.numpy as jnp
import rejax
from protocol import EVAL_EPISODES, Stopwatch, parse_flags, report
from rejax.evaluate import evaluate

CHUNK_SECONDS = 0.05

DQN_SMALL = {
    "env": "CartPole-v1",
    "agent_kwargs": {"activation": "relu"},  # Its DQN is always 64×64.
    "batch_size": 64,
    "fill_buffer": 0,
    "ddqn": False,
    "target_update_freq": 500,
    "polyak": 0.0,
    "eps_start": 0.1,
    "eps_end": 0.1,
}
SAC_LARGE = {
    "env": "Pendulum-v1",
    "agent_kwargs": {"activation": "relu"},
    "hidden_layer_sizes": (256, 256),
    "batch_size": 256,
    "fill_buffer": 0,
    "polyak": 0.995,
}
PPO_SMALL = {
    "env": "CartPole-v1",
    "agent_kwargs": {"activation": "tanh"},
    "num_envs": 8,
    "num_steps": 128,
    "num_epochs": 4,
    "num_minibatches": 4,
}
# From configs/gymnax/cartpole.yaml and pendulum.yaml of keraJLi/rejax at 4954fbf. Training may go
# on past `total_timesteps`.
TUNED_CARTPOLE = {
    "env": "CartPole-v1",
    "agent": "DuelingQNetwork",
    "agent_kwargs": {"activation": "swish"},
    "num_envs": 10,
    "buffer_size": 50_000,
    "fill_buffer": 5_000,
    "batch_size": 100,
    "max_grad_norm": 10,
    "learning_rate": 0.001,
    "num_epochs": 5,
    "total_timesteps": 100_000,
    "eval_freq": 2_500,
    "polyak": 0.98,
    "eps_start": 1.0,
    "eps_end": 0.05,
    "exploration_fraction": 0.5,
    "gamma": 0.99,
    "ddqn": True,
}
TUNED_PENDULUM = {
    "env": "Pendulum-v1",
    "agent_kwargs": {"activation": "swish"},
    "buffer_size": 10_000,
    "fill_buffer": 256,
    "batch_size": 256,
    "learning_rate": 0.01,
    "total_timesteps": 10_000,
    "eval_freq": 100,
    "gamma": 0.99,
    "polyak": 0.98,
    "normalize_observations": True,
}
TUNED_CARTPOLE_PPO = {
    "env": "CartPole-v1",
    "agent_kwargs": {"activation": "tanh"},
    "num_envs": 5,
    "num_steps": 100,
    "num_epochs": 5,
    "num_minibatches": 5,
    "learning_rate": 0.00075,
    "max_grad_norm": 0.5,
    "eval_freq": 1_000,
}
TUNED_PENDULUM_PPO = {
    "env": "Pendulum-v1",
    "num_envs": 100,
    "num_steps": 100,
    "num_epochs": 10,
    "num_minibatches": 10,
    "learning_rate": 0.001,
    "max_grad_norm": 10,
    "eval_freq": 10_000,  # One rollout.
    "gamma": 0.995,
    "ent_coef": 0.0,
    "normalize_observations": True,
}
CASES = {
    "ppo_small": (rejax.PPO, PPO_SMALL),
    "cartpole_ppo": (rejax.PPO, TUNED_CARTPOLE_PPO),
    "pendulum_ppo": (rejax.PPO, TUNED_PENDULUM_PPO),
    "dqn_small": (rejax.DQN, DQN_SMALL),
    "sac_large": (rejax.SAC, SAC_LARGE),
    "cartpole": (rejax.DQN, TUNED_CARTPOLE),
    "pendulum": (rejax.SAC, TUNED_PENDULUM),
}


def iterate(algorithm, state, count):
    return jax.lax.fori_loop(0, count, lambda _, state: algorithm.train_iteration(state), state)


def time_steps(algorithm, flags):
    def initial_state(key):
        # Weak types would turn strong in the first call, and the second would compile again.
        return jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(x)), algorithm.init_state(key))

    state = jax.jit(initial_state)(jax.random.PRNGKey(flags.seed))
    advance = jax.jit(lambda state, count: iterate(algorithm, state, count), donate_argnums=0)
    stopwatch, count = Stopwatch(flags.seconds), 1
    while True:
        started = time.monotonic()
        state = jax.block_until_ready(advance(state, count))
        stopwatch.tick(int(state.global_step))
        if time.monotonic() - started < CHUNK_SECONDS:
            count *= 2


def greedy_policy(algorithm, state):
    """rejax's own `make_act` explores."""

    def act(observation, key):
        if algorithm.normalize_observations:
            observation = algorithm.normalize_obs(state.obs_rms_state, observation)
        if isinstance(algorithm, rejax.PPO):
            actor, weights = algorithm.actor, state.actor_ts.params
            action = actor.apply(weights, observation[None], method="_action_dist").mode()[0]
            return action if algorithm.discrete else jnp.clip(action, *actor.action_range)
        if algorithm.discrete:
            return algorithm.agent.apply(state.q_ts.params, observation[None])[0].argmax()
        actor = algorithm.actor
        gaussian = actor.apply(state.actor_ts.params, observation[None], method="_action_dist")
        return actor.action_loc + actor.action_scale * jnp.tanh(gaussian.mode()[0])

    return act


def reach_target(algorithm, flags):
    env, params = algorithm.env, algorithm.env_params

    steps_each = algorithm.num_envs * getattr(algorithm, "num_steps", 1)

    def train_and_score(carried):
        state = iterate(algorithm, carried[0], algorithm.eval_freq // steps_each)
        act = greedy_policy(algorithm, state)
        _, returns = evaluate(act, state.rng, env, params, EVAL_EPISODES)
        return state, returns.mean()

    @jax.jit
    def train(key):
        start = (algorithm.init_state(key), -jnp.inf)
        state, score = jax.lax.while_loop(lambda c: c[1] < flags.target, train_and_score, start)
        return score, state.global_step

    score, steps = train(jax.random.PRNGKey(flags.seed))
    report(score=float(score), steps=int(steps))


def main():
    flags = parse_flags()
    kind, settings = CASES[flags.case]
    if flags.target is None:
        replay = {} if kind is rejax.PPO else {"buffer_size": flags.replay}
        time_steps(kind.create(**replay, **settings), flags)
    else:
        reach_target(kind.create(**settings), flags)


if __name__ == "__main__":
    main()

"""The cases for Stable-Baselines3 and SBX, which share an API and RL Zoo's settings."""

import time

import gymnasium
import numpy as np
from protocol import EVAL_EPISODES, Stopwatch, report
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import DummyVecEnv

ENDLESS = 10**9

DQN_SMALL = {
    "net_arch": [64, 64],
    "batch_size": 64,
    "buffer_size": 100_000,
    "learning_starts": 0,
    "train_freq": 1,
    "target_update_interval": 500,
    "exploration_initial_eps": 0.1,
    "exploration_final_eps": 0.1,
}
SAC_LARGE = {
    "net_arch": [256, 256],
    "batch_size": 256,
    "buffer_size": 100_000,
    "learning_starts": 0,
}
PPO_SMALL = {"net_arch": [64, 64], "n_steps": 128, "n_epochs": 4, "batch_size": 256}


def falling(start, steps=100_000):
    """To a hundredth, and not to 0, so that training can go on."""
    return lambda left: start * max(1 - (1 - left) * ENDLESS / steps, 0.01)


# From hyperparams/ of rl_zoo3 2.9.2. Training may go on past the Zoo's budget.
ZOO_CARTPOLE = {
    "net_arch": [256, 256],
    "learning_rate": 2.3e-3,
    "batch_size": 64,
    "buffer_size": 100_000,
    "learning_starts": 1_000,
    "gamma": 0.99,
    "target_update_interval": 10,
    "train_freq": 256,
    "gradient_steps": 128,
    "exploration_fraction": 0.16 * 50_000 / ENDLESS,
    "exploration_final_eps": 0.04,
}
ZOO_PENDULUM = {"net_arch": [256, 256], "learning_rate": 1e-3}
ZOO_CARTPOLE_PPO = {
    "net_arch": [64, 64],
    "n_steps": 32,
    "batch_size": 256,
    "gae_lambda": 0.8,
    "gamma": 0.98,
    "n_epochs": 20,
    "learning_rate": falling(1e-3),
    "clip_range": falling(0.2),
}
ZOO_PENDULUM_PPO = {
    "net_arch": [64, 64],
    "n_steps": 1_024,
    "gamma": 0.9,
    "learning_rate": 1e-3,
    "use_sde": True,
    "sde_sample_freq": 4,
}

CASES = {
    "dqn_small": ("DQN", "CartPole-v1", 1, DQN_SMALL),
    "dqn_small_gym_8": ("DQN", "CartPole-v1", 8, DQN_SMALL | {"gradient_steps": 8}),
    "sac_large": ("SAC", "Pendulum-v1", 1, SAC_LARGE),
    "cartpole": ("DQN", "CartPole-v1", 1, ZOO_CARTPOLE),
    "pendulum": ("SAC", "Pendulum-v1", 1, ZOO_PENDULUM),
    "ppo_gym": ("PPO", "CartPole-v1", 8, PPO_SMALL),
    "ppo_pendulum_gym": ("PPO", "Pendulum-v1", 8, PPO_SMALL),
    "cartpole_ppo": ("PPO", "CartPole-v1", 8, ZOO_CARTPOLE_PPO),
    "pendulum_ppo": ("PPO", "Pendulum-v1", 4, ZOO_PENDULUM_PPO),
}
EVAL_EVERY = {"cartpole": 1_024, "pendulum": 250, "cartpole_ppo": 2_048, "pendulum_ppo": 4_096}


class Timed(BaseCallback):
    def __init__(self, seconds):
        super().__init__()
        self._stopwatch = Stopwatch(seconds)

    def _on_rollout_start(self):
        if self.model.num_timesteps:
            self._stopwatch.tick(self.model.num_timesteps)

    def _on_step(self):
        return True


class UntilTarget(BaseCallback):
    """Plays the evaluation's episodes side by side, which costs less than `EvalCallback`."""

    def __init__(self, env_id, flags):
        super().__init__()
        self._envs = gymnasium.make_vec(env_id, EVAL_EPISODES)
        self._envs.reset(seed=1_000 * (flags.seed + 1))
        self._every, self._target = EVAL_EVERY[flags.case], flags.target
        self._eval_seconds = 0.0

    def _on_step(self):
        # One step after a multiple, the updates that were due at it have been made.
        multiples, rest = divmod(self.num_timesteps, self._every)
        if rest != self.model.n_envs or not multiples:
            return True
        started = time.monotonic()
        score = self._score()
        self._eval_seconds += time.monotonic() - started
        if score >= self._target:
            report(score=score, steps=self.num_timesteps, eval_seconds=self._eval_seconds)
        return score < self._target

    def _score(self):
        observations, _ = self._envs.reset()
        returns, playing = np.zeros(EVAL_EPISODES), np.ones(EVAL_EPISODES, bool)
        while playing.any():
            actions, _ = self.model.predict(observations, deterministic=True)
            observations, rewards, terminated, truncated, _ = self._envs.step(actions)
            returns += rewards * playing
            playing &= ~(terminated | truncated)
        return float(returns.mean())


def time_actions(library, flags):
    """With its default network."""
    name = flags.case.removeprefix("action_")
    env_id = "Pendulum-v1" if name == "sac" else "CartPole-v1"
    model = getattr(library, name.upper())("MlpPolicy", env_id, device="cpu")
    observation = model.observation_space.sample()
    Stopwatch(flags.seconds).repeat(lambda: model.predict(observation, deterministic=True), 1)


def run(library, flags, **policy_settings):
    if flags.case.startswith("action_"):
        time_actions(library, flags)
    algorithm, env_id, num_envs, settings = CASES[flags.case]
    settings = dict(settings)
    policy_settings["net_arch"] = settings.pop("net_arch")
    envs = DummyVecEnv([lambda: gymnasium.make(env_id, disable_env_checker=True)] * num_envs)
    model = getattr(library, algorithm)(
        "MlpPolicy", envs, policy_kwargs=policy_settings, seed=flags.seed, device="cpu", **settings
    )
    callback = Timed(flags.seconds) if flags.target is None else UntilTarget(env_id, flags)
    model.learn(ENDLESS, callback, log_interval=None)

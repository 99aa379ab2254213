"""A user's own environments and calls, as they were when release 3 ran them. Never edit it."""

from functools import partial

import gymnasium
import numpy as np

import rl_train
from rl_train import MLP, Checkpoints, Replay, Rounds
from rl_train.agents import C51, DQN, IQL, PPO, SAC, CrossQ


class Tank(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-9, 9, (2,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.time = self.np_random.uniform(-1, 1), 0
        return np.float32([self.level, 0]), {}

    def step(self, action):
        flow = self.flow(action)
        self.level += 0.3 * flow + self.np_random.uniform(-0.1, 0.1)
        self.time += 1
        seen = np.float32([self.level, self.time / 12])
        return seen, -abs(self.level), False, self.time >= 12, {"wear": abs(flow)}

    def flow(self, action):
        return float(action[0])


class Switched(Tank):
    action_space = gymnasium.spaces.Discrete(3)

    def flow(self, action):
        return action - 1.0


class Valved(Tank):
    action_space = gymnasium.spaces.Dict(open=gymnasium.spaces.Discrete(2), rate=Tank.action_space)

    def flow(self, action):
        return float(action["open"] * action["rate"][0])


def batch():
    return gymnasium.vector.SyncVectorEnv([Switched] * 2)


def call(name, **more):
    """Trains the run of this name, or goes on with it."""
    small = {"batch_size": 8, "network": MLP((4,))}
    twins = {"batch_size": 8, "actor": MLP((4,)), "critic": MLP((4,))}
    replay = {"num_envs": 2, "replay": Replay(100), "rounds": Rounds(8, 1, 16)}
    ppo = partial(PPO, rollout_length=24, minibatches=2, epochs=1, network=MLP((4,)))
    log = rl_train.EpisodeDataset("days.csv", action="action", reward="reward")
    settings = {
        "dqn": dict(env=Switched, agent=partial(DQN, **small), **replay),
        "c51_batch": dict(env=batch, agent=partial(C51, num_atoms=5, **small), **replay),
        "crossq": dict(env=Tank, agent=partial(CrossQ, **twins), **replay),
        "limits": dict(env=Valved, agent=ppo, num_envs=2, limits={"wear": 2}),
        "iql": dict(agent=partial(IQL, **small), dataset=log),
        "head_start": dict(env=Tank, agent=partial(SAC, **twins), dataset=log, **replay)
        | {"rounds": Rounds(8, 1, 16, head_start=4)},
    }[name]
    return rl_train.train_eval(
        **{"root_dir": name, "num_steps": 256, "log_every": 64, "eval_every": 128} | settings,
        **{"eval_episodes": 2, "checkpoint_every": 128, "checkpoints": Checkpoints(keep=1)},
        quiet=True,
        **more,
    )

"""RLtools on Gymnasium's Pendulum. Its first run compiles it, which takes a C++ compiler."""

import gymnasium
import numpy as np
import rltools
from protocol import Stopwatch, parse_flags

ENDLESS = 10**8
SETTINGS = {"enable_evaluation": False, "interface_name": "rl_train_speed"}


def pendulum():
    env = gymnasium.make("Pendulum-v1", disable_env_checker=True)
    return gymnasium.wrappers.RescaleAction(env, np.float32(-1), np.float32(1))


def sac_small_gym(flags):
    """Its defaults are 64×64, batches of 100 and an update each step."""
    return rltools.SAC(pendulum, STEP_LIMIT=ENDLESS, REPLAY_BUFFER_CAP=flags.replay, **SETTINGS)


def ppo_pendulum_gym(flags):
    return rltools.PPO(
        pendulum,
        TOTAL_STEP_LIMIT=ENDLESS,
        N_ENVIRONMENTS=8,
        ON_POLICY_RUNNER_STEPS_PER_ENV=128,
        N_EPOCHS=4,
        BATCH_SIZE=256,
        EPISODE_STEP_LIMIT=200,
        ACTOR_ACTIVATION_FUNCTION="FAST_TANH",
        CRITIC_ACTIVATION_FUNCTION="FAST_TANH",
        **SETTINGS,
    )


if __name__ == "__main__":
    flags = parse_flags()
    make, steps = {
        "sac_small_gym": (sac_small_gym, 1),
        "ppo_pendulum_gym": (ppo_pendulum_gym, 1_024),
    }[flags.case]
    Stopwatch(flags.seconds).repeat(make(flags).State(flags.seed).step, steps)

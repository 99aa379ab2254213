"""rl_train through its command line, with the stopwatch on the progress display."""

import json
import sys
from pathlib import Path

import numpy as np
from protocol import EVAL_EPISODES, Stopwatch, parse_flags, report

import rl_train
from rl_train import agents, envs, run
from rl_train.loop import display

# A case's file in gin/speed/, and its bindings.
CASES = {
    "dqn_small_gym_8": (
        "dqn_small_gym",
        {"train_eval.num_envs": 8, "Rounds.steps": 8, "Rounds.updates": 8},
    ),
    "cartpole": ("cartpole_target", {}),
    "pendulum": ("pendulum_target", {}),
    "cartpole_ppo": ("ppo_cartpole_target", {}),
    "pendulum_ppo": ("ppo_pendulum_target", {}),
    "dqn_small_again": ("dqn_small", {}),
    "full_replay": ("dqn_small", {}),
    "short_run": ("dqn_small", {"train_eval.num_steps": 30_000}),
    "long_run": ("dqn_small", {"train_eval.num_steps": 300_000}),
    "ppo_pendulum_gym": ("ppo_gym", {"GymEnv.id": "'Pendulum-v1'"}),
    "own_agent": ("dqn_small_gym", {"train_eval.agent": "@OwnAgent"}),
    "own_network": ("dqn_small_gym", {"DQN.network": "@OwnArchitecture()"}),
    "slow_simulator": ("sac_small_gym", {"GymEnv.wrappers": "[@Slow]"}),
}
TASKS = {
    agents.DQN: "CartPole",
    agents.C51: "CartPole",
    agents.PPO: "CartPole",
    agents.SAC: "Pendulum",
    agents.CrossQ: "Pendulum",
}
AGENTS = {agent.__name__.lower(): agent for agent in TASKS}


def time_steps(seconds, after):
    stopwatch, show = Stopwatch(seconds), display.RunDisplay.update

    def update(self, step, rows):
        if step > after:
            stopwatch.tick(step)
        show(self, step, rows)

    display.RunDisplay.update = update


def time_defaults(flags):
    """A default run's schedules, once its warm-up is over, and without evaluation."""
    _, name, *on_gym = flags.case.split("_")
    agent = AGENTS[name]
    time_steps(flags.seconds, after=2_000 if agent is agents.CrossQ else 10_000)
    rl_train.train_eval(
        f"{TASKS[agent]}-v1" if on_gym else getattr(envs, TASKS[agent]),
        agent,
        root_dir=flags.root_dir,
        seed=flags.seed,
        num_steps=10**9,
        budget=agent.loop_defaults["train_eval.num_steps"],
        eval_episodes=0,
        checkpoint_every=None,
    )


def time_actions(flags):
    agent = AGENTS[flags.case.removeprefix("action_")]
    env, options = getattr(envs, TASKS[agent]), {"num_steps": 2_048, "eval_episodes": 0}
    rl_train.train_eval(env, agent, root_dir=flags.root_dir, **options)
    policy = rl_train.load_policy(flags.root_dir)
    observation = np.full(env().observation_spec.shape, 0.1, np.float32)
    Stopwatch(flags.seconds).repeat(lambda: policy(observation), 1)


def main():
    flags = parse_flags()
    if special := {"defaults": time_defaults, "action": time_actions}.get(flags.case.split("_")[0]):
        special(flags)
    name, bindings = CASES.get(flags.case, (flags.case, {}))
    if flags.case == "full_replay":
        bindings |= {"Replay.capacity": flags.replay, "Rounds.warmup_steps": flags.replay}
    if flags.case == "slow_simulator":
        bindings["Slow.seconds"] = flags.step_seconds
    if flags.target is not None:
        bindings["EarlyStopping.target"] = flags.target
        bindings["train_eval.eval_episodes"] = EVAL_EPISODES
    elif "train_eval.num_steps" not in bindings:
        bindings["train_eval.num_steps"] = 10**9
        time_steps(flags.seconds, after=bindings.get("Rounds.warmup_steps", 0))
    arguments = [f"--gin_file=speed/{name}", f"--root_dir={flags.root_dir}"]
    arguments.append(f"--seed={flags.seed}")
    if name == "sac_large":  # The others run as a user's would, with the default.
        arguments.append(f"--threads={flags.threads}")
    arguments += [f"--gin_bindings={key} = {value}" for key, value in bindings.items()]
    if flags.case in ("own_agent", "own_network", "slow_simulator"):
        arguments.insert(1, "--gin_bindings=import users_parts")
    if status := run.main(arguments):
        sys.exit(status)
    summary = json.loads(Path(flags.root_dir, "summary.json").read_text())
    report(steps=summary["steps"], score=summary.get("eval_return"))


if __name__ == "__main__":
    main()

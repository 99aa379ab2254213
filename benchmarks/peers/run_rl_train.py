"""rl_train through its command line, with the stopwatch on the progress display."""

import json
import sys
from pathlib import Path

from protocol import EVAL_EPISODES, Stopwatch, parse_flags, report

from rl_train import run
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
}


def time_steps(seconds, after):
    stopwatch, show = Stopwatch(seconds), display.RunDisplay.update

    def update(self, step, rows):
        if step > after:
            stopwatch.tick(step)
        show(self, step, rows)

    display.RunDisplay.update = update


def main():
    flags = parse_flags()
    name, bindings = CASES.get(flags.case, (flags.case, {}))
    if flags.case == "full_replay":
        bindings |= {"Replay.capacity": flags.replay, "Rounds.warmup_steps": flags.replay}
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
    if status := run.main(arguments):
        sys.exit(status)
    summary = json.loads(Path(flags.root_dir, "summary.json").read_text())
    report(steps=summary["steps"], score=summary.get("eval_return"))


if __name__ == "__main__":
    main()

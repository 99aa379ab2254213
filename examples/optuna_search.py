"""Tunes DQN on CartPole with Optuna, and stops the trials that fall behind.

python examples/optuna_search.py --root_dir=runs/search --trials=20

The same command goes on with a search that was stopped, and a larger --trials extends it.
"""

import argparse
from pathlib import Path

import optuna
from optuna.trial import TrialState

import rl_train

STEPS = 160_000
EVAL_EVERY = 16_000


def train(trial: optuna.Trial, root: Path, steps: int) -> float:
    """One trial is one ordinary run, in a folder of its own."""
    learning_rate = trial.suggest_float("learning_rate", 1e-5, 1e-2, log=True)
    n_step = trial.suggest_int("n_step", 1, 10)

    def report(row: dict) -> None:
        trial.report(row["eval_return"], row["step"])
        # At the last step there is nothing left to save.
        if row["step"] < steps and trial.should_prune():
            raise optuna.TrialPruned(f"It had fallen behind at step {row['step']:,}.")

    summary = rl_train.run_experiment(
        "dqn_cartpole",
        [
            f"Adam.learning_rate = {learning_rate}",
            f"Replay.n_step = {n_step}",
            f"Replay.capacity = {steps}",
            f"epsilon/Linear.steps = {steps // 4}",
            f"train_eval.num_steps = {steps}",
            f"train_eval.eval_every = {EVAL_EVERY}",
            "train_eval.eval_episodes = 20",
        ],
        root_dir=root / f"trial_{trial.number}",
        on_evaluation=report,
        quiet=True,
    )
    return summary["eval_return"]


def open_study(root: Path, unpruned_trials: int = 3) -> optuna.Study:
    """The study that is stored in `root`, or a new one. Its first trials run to their end."""
    root.mkdir(parents=True, exist_ok=True)
    # The sampler has no seed: Optuna does not store its state, so a seeded one would suggest the
    # same settings again after a restart.
    return optuna.create_study(
        study_name="dqn_cartpole",
        storage=f"sqlite:///{root / 'optuna.sqlite'}",
        load_if_exists=True,
        direction="maximize",
        pruner=optuna.pruners.MedianPruner(n_startup_trials=unpruned_trials),
    )


def search(study: optuna.Study, root: Path, trials: int, steps: int = STEPS) -> None:
    """Runs as many trials as the study lacks. One that diverges fails, and the search goes on."""
    done = study.get_trials(states=(TrialState.COMPLETE, TrialState.PRUNED))
    study.optimize(
        lambda trial: train(trial, root, steps),
        n_trials=max(trials - len(done), 0),
        catch=rl_train.TrainingError,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--root_dir", type=Path, default=Path("runs/search"))
    parser.add_argument("--trials", type=int, default=20)
    flags = parser.parse_args()
    study = open_study(flags.root_dir)
    search(study, flags.root_dir, flags.trials)
    best = study.best_trial
    print(f"Best: {flags.root_dir}/trial_{best.number}, return {best.value:.1f}, {best.params}")


if __name__ == "__main__":
    main()

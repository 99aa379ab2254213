"""The regret benchmark: five agents on every problem, 20 seeds each.

Every agent that learns gets the same tuning budget on each problem: three values of its one
exploration setting, on seeds that the benchmark itself does not use. On the catalogues, LinUCB
and LinTS get none, and run on 'auto'.

    python benchmarks/regret.py [fixed_arms] [catalogue]
"""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

from publish import publish, run_study

from rl_train.report import reading
from rl_train.storage.study_folder import StudyFolder

ROOT = Path("runs/regret")
SEEDS = 20
FIRST_TUNING_SEED = 1000
ALPHAS = (0.1, 0.3, 1.0)  # Times the problem's reward scale.
EPSILONS = (0.003, 0.02, 0.1)
AGENTS = {
    "Uniform": None,
    "LinUCB": "LinUCB.alpha",
    "LinTS": "LinTS.alpha",
    "NeuralEpsilonGreedy": "NeuralEpsilonGreedy.epsilon",
    "NeuralLinear": "NeuralLinear.alpha",
}


@dataclass
class Problem:
    gin: str
    steps: int
    reward_scale: float = 1
    tuning_seeds: int = 2
    for_linear: str = ""
    for_neural: str = ""
    is_auto: bool = False

    def setting_to_tune(self, agent):
        return None if self.is_auto and agent.startswith("Lin") else AGENTS[agent]


def catalogues():
    return {
        name: Problem(
            f"include 'base/catalogue.gin'\nCatalogueBandit.bilinear = {bilinear}",
            18_000,
            reward_scale=0.3,
            for_neural="Rounds.steps = 8",
            is_auto=True,
        )
        for name, bilinear in (("bilinear", True), ("not_bilinear", False))
    }


def problems():
    every_8 = "Rounds.steps = 8"
    found = {
        "linear": Problem("include 'base/linear.gin'", 32_000, for_neural=every_8),
        "drifting": Problem(
            "include 'base/drifting.gin'",
            32_000,
            for_linear="{agent}.half_life = 216",
            # The neural agents forget through a short replay.
            for_neural=f"{every_8}\nReplay.capacity = 1_000",
        ),
    }
    for delta in (0.5, 0.8, 0.95):
        gin = f"include 'base/wheel.gin'\nWheelBandit.delta = {delta}"
        found[f"wheel_{delta}"] = Problem(gin, 20_000, reward_scale=20, for_neural=every_8)
    found["digits"] = Problem("include 'base/digits.gin'", 1_797)

    def table(name):
        return (
            "include 'base/bandit.gin'\ntrain_eval.env = @DatasetBandit\n"
            f"DatasetBandit.label = 'label'\n{path_of(name)}"
        )

    def path_of(name):
        return f"DatasetBandit.path = {str(data / name)!r}"

    data = Path(os.environ.get("RL_TRAIN_DATA", "data")).absolute()
    if (data / "mushroom.csv").exists():
        found["mushroom"] = Problem(table("mushroom.csv"), 8_124)
        gin = f"include 'base/mushroom_costs.gin'\n{path_of('mushroom.csv')}"
        found["mushroom_costs"] = Problem(gin, 2_000, reward_scale=20, tuning_seeds=10)
    if (data / "shuttle.csv").exists():
        found["shuttle"] = Problem(table("shuttle.csv"), 10_000)
    return found


def write_gin(folder, name, problem, agent, setting=""):
    lines = [problem.gin, f"train_eval.num_steps = {problem.steps}", f"train_eval.agent = @{agent}"]
    if agent.startswith("Neural"):
        lines += [f"include 'base/{agent.lower()}.gin'", problem.for_neural]
    elif agent.startswith("Lin"):
        lines.append(problem.for_linear.format(agent=agent))
        lines.append("" if problem.is_auto else f"{agent}.prior_weight = 1")
    if agent == "NeuralLinear":
        lines.append(f"NeuralLinear.refit_every = {problem.steps // 100}")
    lines.append(setting)
    path = ROOT / folder / f"{agent.lower()}_{name}.gin"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(filter(None, lines)) + "\n", encoding="utf-8")
    return path


def tune(all_problems):
    """The best value by experiment name. Problems with the same grid and seeds share a study."""
    best = {}
    for scale, seeds in sorted(
        {(each.reward_scale, each.tuning_seeds) for each in all_problems.values()}
    ):
        settings = {
            write_gin("untuned", name, problem, agent): setting
            for name, problem in all_problems.items()
            for agent in AGENTS
            if (setting := problem.setting_to_tune(agent))
            and (problem.reward_scale, problem.tuning_seeds) == (scale, seeds)
        }
        alphas = [round(alpha * scale, 3) for alpha in ALPHAS]
        sweeps = [
            f"--sweep={setting}={alphas if setting.endswith('alpha') else list(EPSILONS)}"
            for setting in dict.fromkeys(settings.values())
        ]
        study = StudyFolder(ROOT / f"tuning_{scale}_{seeds}")
        flags = [f"--seeds={seeds}", f"--first_seed={FIRST_TUNING_SEED}", "--fresh_seeds=0"]
        run_study(*settings, *sweeps, *flags, f"--root_dir={study.path}")
        for rivals in reading.sweeps(study.variants()):
            winner = reading.ranked(study, rivals)[0]
            (best[winner.experiment],) = winner.values.values()
    return best


def compare(all_problems, folder):
    """Runs the tuning and the study. Returns a table of the tuned values."""
    best = tune(all_problems)
    files = []
    table = ["| Problem | " + " | ".join(filter(None, AGENTS.values())) + " |", "|---" * 5 + "|"]
    for name, problem in all_problems.items():
        values = {agent: best.get(f"{agent.lower()}_{name}") for agent in AGENTS}
        for agent, value in values.items():
            setting = f"{AGENTS[agent]} = {value}" if value else ""
            files.append(write_gin("tuned", name, problem, agent, setting))
        cells = [values[agent] or "'auto'" for agent, setting in AGENTS.items() if setting]
        table.append(f"| {name} | " + " | ".join(cells) + " |")
    run_study(*files, f"--seeds={SEEDS}", f"--root_dir={folder}")
    return "\n### Tuned values\n\n" + "\n".join(table) + "\n"


def main(parts):
    if unknown := set(parts) - {"fixed_arms", "catalogue"}:
        sys.exit(f"The parts are fixed_arms and catalogue, not {', '.join(unknown)}.")
    if "fixed_arms" in parts:
        publish(ROOT / "study", "regret", compare(problems(), ROOT / "study"))
    if "catalogue" in parts:
        tuned = compare(catalogues(), ROOT / "catalogue")
        publish(ROOT / "catalogue", "regret", tuned, part="catalogue")


if __name__ == "__main__":
    main(sys.argv[1:] or ["fixed_arms", "catalogue"])

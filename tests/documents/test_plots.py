import pytest
from figures import label_faults

from rl_train.documents import plots
from rl_train.storage.run_folder import RunFolder

LONG = (
    "NeuralEpsilonGreedy on SomePackage/AnEnvironmentWithALongName-AndMore-NoFrameskip-v4, seed 0"
)
BANDIT = {"cumulative_regret": 3, "uniform_regret": 90, "suboptimal_arm_rate": 0.1}
DQN = {"return": 9, "episode_length": None, "a_statistic_with_a_long_name_" * 3: 1e7}


@pytest.mark.parametrize(("figures", "steps"), [(BANDIT, 150_000), (DQN, 2)])
def test_a_runs_curves_have_room_for_long_names(monkeypatch, tmp_path, figures, steps):
    seen = []

    def look(figure, _):
        ticks = [label.get_text() for label in figure.axes[0].get_xticklabels()]
        seen.append((label_faults(figure), ticks[1]))

    monkeypatch.setattr(plots, "save", look)
    folder = RunFolder(tmp_path)
    monkeypatch.setattr(folder, "rows", lambda: [{"step": steps, **figures}])
    plots.save_curves(folder, LONG, {"random_return": 1.0})
    assert seen == [([], "0.5" if steps == 2 else "50k")]

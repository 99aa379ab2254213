import pytest

from rl_train.loop.display import RunDisplay
from rl_train.storage.run_folder import RunFolder

SUMMARY = {"agent": "A", "env": "E", "seed": 0, "updates": 9, "wall_time": 1.0}
SUMMARY |= {"steps_per_second": 77.0, "parameters_sha256": "0" * 64}
REGRET = {"cumulative_regret": 12.5, "uniform_regret": 50, "suboptimal_arm_rate": 0.1}
STOPPED = {"eval_return": 12.5, "eval_return_sd": None, "stopped_early": "it is solved"}


@pytest.mark.parametrize(
    ("logged", "closing", "steps", "words"),
    [
        ({"cumulative_regret": 3.0}, REGRET, 150, "regret 12.5"),
        ({"return": 3.0}, STOPPED, 120, "evaluation return 12.50"),
    ],
)
def test_the_last_progress_line_agrees_with_the_summary(
    capsys, tmp_path, logged, closing, steps, words
):
    display = RunDisplay()
    display.start(0, 150, resumed=False)
    for step in (100, steps):
        display.update(step, [{"step": 100, **logged}])
    display.finish(RunFolder(tmp_path), {**SUMMARY, **closing, "steps": steps}, trained=True)
    summary, progress = capsys.readouterr()
    assert progress == f"{steps}/150  {words}  77 steps/s  0:00:00 left\n"
    assert words in " ".join(summary.split())

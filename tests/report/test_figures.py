import json

import numpy as np
import pytest
from figures import label_faults

from rl_train.documents import plots
from rl_train.report import figures, reading
from rl_train.report.figures import sensitivity, styles_of


def panels_of(study):
    problems = reading.read_problems(reading.find_sources([study.path]))
    styles = styles_of(problems)
    return {problem: figures.lines_of(problem, styles) for problem in problems}


def legend_of(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def test_an_agent_keeps_its_colour_and_two_experiments_of_one_agent_differ(study):
    for experiment in ("dqn_pole", "ddqn_pole", "ddqn_car", "dqn_arm"):
        study.add("DQN", [1], experiment=experiment, env=experiment.partition("_")[2])
    study.add("Uniform", [9], env="car")
    lines = [line for lines in panels_of(study).values() for line in lines]
    assert {line.comparison.name: line.style["color"] for line in lines} == {
        "dqn_pole": plots.COLOURS[0],
        "DQN": plots.COLOURS[0],
        "ddqn_pole": plots.COLOURS[1],
        "ddqn_car": plots.COLOURS[1],
        "Uniform": plots.GREY,
    }


def test_no_large_regret_flattens_the_others(study):
    study.add("A", [10, 11]).add("Uniform", [9000, 9000])
    study.add("A", [10, 11], env="Line").add("B", [5000, 5100], env="Line")
    figure = figures.overview(panels_of(study))
    clipped, logarithmic = figure.axes
    assert clipped.get_ylim()[1] < 20
    assert clipped.texts[0].get_text() == "Uniform reaches 9,000"
    assert logarithmic.get_yscale() == "log"
    assert [label.get_text() for label in logarithmic.get_yticklabels()].count("100") == 1
    assert legend_of(figure) == ["A", "Uniform", "B"]


def test_a_figure_says_that_it_shows_winners_and_unfinished_runs(study):
    study.add("_A", [5, 6], values={"A.a": "1"}).add("_A", [1, 2], values={"A.a": "2"})
    ((problem, lines),) = panels_of(study.add("B", [3, "running"], seconds=3)).items()
    figure = figures.single(problem, lines, against_time=True)
    assert legend_of(figure) == ["_A a=2", "B"]
    assert [line.get_xydata()[-1].tolist() for line in figure.axes[0].lines] == [[1, 1.5], [3, 3]]
    note = figure.legends[0].get_title().get_text().replace("\n", " ")
    assert "winner is shown" in note and "the seeds that have reached it" in note


@pytest.mark.parametrize(
    ("values", "scale", "ticks"),
    [
        (["10", "0.1", "1"], "log", {"0.1": 0.1, "1": 1, "10": 10}),
        (["0.2", "0.4", "0.8"], "linear", {"0.2": 0.2, "0.4": 0.4, "0.8": 0.8}),
        (["1", "0", "0.01"], "linear", {"0": 0, "0.01": 1, "1": 2}),
        (["None", "'mse'", "200"], "linear", {"200": 0, "None": 1, "mse": 2}),
    ],
)
def test_a_sweeps_axis_suits_its_values(study, values, scale, ticks):
    for value in values:
        study.add("A", [1, 2], values={"A.a": value})
    (problem,) = panels_of(study)
    (axes,) = sensitivity(problem, problem.sweeps[0], "red").axes
    assert axes.get_xscale() == scale
    assert {tick.get_text(): tick.get_position()[0] for tick in axes.get_xticklabels()} == ticks


def test_a_second_swept_name_makes_the_lines(study):
    for a in (1, 2):
        for b in (1, 2, 3):
            study.add("A", [10 * a + b], values={"A.a": str(a), "A.b": str(b)})
    (problem,) = panels_of(study)
    figure = sensitivity(problem, problem.sweeps[0], "red")
    assert legend_of(figure) == ["a=1", "a=2", "Winner"]
    drawn = [list(line.get_ydata()) for line in figure.axes[0].lines]
    assert drawn == [[11, 12, 13], [11], [21, 22, 23]]


@pytest.mark.parametrize("key", ["eval_return", "cumulative_regret"])
@pytest.mark.parametrize("other", [[20, 30], [500, 9000, 900]])
def test_wide_bands_stay_inside_the_axes(study, key, other):
    study.add("A", [1, 60, 5], key=key).add("B", other, key=key)
    (axes,) = figures.overview(panels_of(study)).axes
    heights = np.concatenate([band.get_paths()[0].vertices[:, 1] for band in axes.collections])
    low, high = axes.get_ylim()
    assert low <= heights.min() and 100 < heights.max() < high


def test_the_band_of_two_seeds_spans_them_and_the_figure_says_so(study):
    ((problem, lines),) = panels_of(study.add("A", [100, 400], key="eval_return")).items()
    assert (lines[0].curve.lows[-1], lines[0].curve.highs[-1]) == (100, 400)
    figure = figures.single(problem, lines, against_time=False)
    assert "spans the two" in figure.legends[0].get_title().get_text()


def test_many_lines_with_long_names_have_room(study):
    env = "AVeryLongNameOfAnEnvironmentFromSomePackage/WithANamespace-NoFrameskip-v4"
    for number in range(12):
        study.add(f"Agent{number}" + "WithAVeryLongName" * (number % 5), [9, 30], env=env)
    ((problem, lines),) = panels_of(study).items()
    with plots.styled():
        assert label_faults(figures.single(problem, lines, against_time=False)) == []


@pytest.mark.parametrize(
    "values",
    [
        ["0.01", "0.0101", "0.02", "1", "10"],
        [f"@some_long_scope_name/a_network_number_{number}()" for number in range(7)],
        [str(number) for number in range(100, 130)],
    ],
)
def test_a_sweeps_labels_do_not_collide_and_its_intervals_stay_inside(study, values):
    for number, value in enumerate(values):
        study.add("A", [1 + 50 * number, 3 + 90 * number], values={"A.a": value}, rows=1)
    (problem,) = panels_of(study)
    with plots.styled():
        figure = sensitivity(problem, problem.sweeps[0], "red")
        assert label_faults(figure) == []
    (axes,) = figure.axes
    low, high = axes.get_ylim()
    assert all(low <= y <= high for line in axes.lines for y in line.get_ydata())
    assert len({label.get_text() for label in axes.get_xticklabels()}) == len(values)


def test_a_run_that_stopped_early_is_finished_and_can_win(study):
    for value, final in (("1", 5), ("2", 9)):
        study.add("A", [final], values={"A.a": value}, key="eval_return")
    folder = study.folder.run_folder(study.variants[1], 0)
    summary = folder.summary() | {"steps": 600, "stopped_early": "it is solved"}
    folder.metrics_path.write_text(json.dumps(folder.rows()[-1] | {"step": 600}) + "\n")
    folder.summary_path.write_text(json.dumps(summary))
    (problem,) = panels_of(study)
    assert [run.state for run in problem.runs] == ["finished", "finished"]
    assert [entry.setting for entry in problem.sweeps[0].ranked] == ["a=2", "a=1"]

"""A run's folder, code or table is not what it was."""

import contextlib
import json
import shutil
import warnings
from pathlib import Path

import gin
import pytest
from harness import opened, run

import rl_train
from rl_train import UserError
from rl_train.errors import RunWarning
from rl_train.loop import setup
from rl_train.loop.display import Display
from rl_train.storage.run_folder import RunFolder
from rl_train.storage.stored_run import StoredRun
from rl_train.storage.study_folder import StudyFolder, Variant

TABLE = "size,kind\n1,herb\n2,herb\n8,tree\n9,tree\n"
GIN = """\
include 'linucb_dataset.gin'
DatasetBandit.path = 'plants.csv'
DatasetBandit.label = 'kind'
LinUCB.alpha = 3
LinUCB.prior_weight = 1
train_eval.num_steps = 8
train_eval.log_every = 4
train_eval.checkpoint_every = 4
train_eval.eval_episodes = 0
"""


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """Seeds 0 and 1, and the compiled experiment that made them."""
    home = tmp_path_factory.mktemp("original")
    files = {"mine.gin": GIN, "plants.csv": TABLE}
    for name, text in files.items():
        (home / name).write_text(text)
    with contextlib.chdir(home), opened(home / "mine.gin") as plan:
        experiment = plan.build(1)
        for name, seed in (("run", 0), ("other", 1)):
            experiment.draws_curves = False
            experiment.run(RunFolder(name), seed, Display())
    return home, experiment


@pytest.fixture
def again(original, tmp_path):
    """Copies the runs here, and returns a function that repeats the first."""
    home, experiment = original
    shutil.copytree(home, tmp_path, dirs_exist_ok=True)
    experiment.draws_curves = False
    return lambda: experiment.run(RunFolder("run"), 0, Display())


@contextlib.contextmanager
def edited(path, text):
    before = path.read_text()
    path.write_text(text)
    try:
        yield
    finally:
        path.write_text(before)


def test_a_whole_copy_draws_no_warning(again):
    with warnings.catch_warnings(action="error", category=RunWarning):
        assert run("mine.gin") == again()
        assert rl_train.load_policy("run").step == 8


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: "",
        lambda text: '{"format_version": 1}',
        lambda text: '{"format_version": "one"}',
        lambda text: text.replace('"steps": 8', '"steps": 9'),
        lambda text: text.replace('"cumulative_regret": ', '"cumulative_regret": 1'),
        lambda text: Path("other/summary.json").read_text(),
    ],
)
def test_a_damaged_or_foreign_summary_is_written_again(again, damage):
    whole, path = again(), Path("run/summary.json")
    path.write_text(damage(path.read_text()))
    with pytest.warns(RunWarning, match="summary.json .* written again"):
        assert again() == whole


def test_a_later_releases_summary_is_not_written_over(again):
    Path("run/summary.json").write_text('{"format_version": 99}')
    with pytest.raises(UserError, match="Upgrade"):
        again()


def test_a_checkpoint_of_another_seed_gives_way_to_the_one_before(again):
    whole, last = again(), "checkpoints/step_000000000008"
    shutil.copytree(Path("other", last), Path("run", last), dirs_exist_ok=True)
    with pytest.raises(UserError, match="another run or seed"):
        rl_train.load_policy("run")
    Path("run/summary.json").unlink()
    with pytest.warns(RunWarning, match="another run or seed"):
        assert again()["parameters_sha256"] == whole["parameters_sha256"]


def test_a_copy_with_only_the_summary_is_held_to_its_settings(again):
    shutil.rmtree("run/checkpoints")
    Path("run/metrics.jsonl").unlink()
    with pytest.raises(UserError, match=r"LinUCB\.alpha: 3\.0 there, 4\.0 here"):
        run("mine.gin", "LinUCB.alpha = 4")
    with pytest.warns(RunWarning, match="metrics.jsonl has lost rows"):
        assert again()["steps"] == 8


def test_a_copy_without_its_last_checkpoint_hands_over_no_other_unasked(again):
    shutil.rmtree(RunFolder("run").checkpointer.path(8))
    for name in ("latest", "recommended"):
        with pytest.raises(UserError, match=f"The {name} checkpoint .* step 8, is missing.*0, 4"):
            StoredRun("run").find(name)


@pytest.mark.parametrize("name", ["settings", "threads", "signature", "best", "import_folders"])
def test_a_header_that_lacks_a_part_is_refused_by_name(again, name):
    path = Path("run/run.json")
    path.write_text(path.read_text().replace(f'\n  "{name}"', '\n  "spoilt"'))
    for use in (again, lambda: rl_train.load_policy("run")):
        with pytest.raises(UserError, match=f"run.json is damaged: it has no valid '{name}'"):
            use()


def test_a_changed_encoder_is_not_used_with_the_old_weights(again):
    path = Path("run/run.json")
    header = json.loads(path.read_text())
    header["signature"]["arms"].reverse()
    path.write_text(json.dumps(header))
    with pytest.raises(UserError, match=r"run\.json has changed"):
        rl_train.load_policy("run")


def test_what_config_gin_has_lost_comes_from_the_header_and_an_edit_is_named(again):
    path = Path("run/config.gin")
    path.write_text(path.read_text().replace("alpha = 3.0", "alpha = 5.0"))
    with pytest.warns(RunWarning, match="LinUCB.alpha: 3.0 there, 5.0 here"):
        assert rl_train.load_policy("run")._agent.alpha == 3
    path.write_text("")
    with pytest.warns(RunWarning, match="config.gin is damaged or cut short"):
        assert rl_train.load_policy("run")._agent.alpha == 3
    path.write_bytes(b"\xff")
    with pytest.raises(UserError, match="not UTF-8"):
        rl_train.load_policy("run")


def test_evaluating_on_a_changed_table_warns(again, original):
    with (
        edited(original[0] / "plants.csv", TABLE.replace("1,herb", "1,tree")),
        pytest.warns(RunWarning, match="changed since .*: the data of plants.csv"),
    ):
        rl_train.run_experiment(root_dir="run", mode="eval", quiet=True)


def test_loading_a_policy_leaves_a_programs_gin_as_it_was(again):
    gin.parse_config("LinUCB.prior_weight = 7\nmine/LinUCB.intercept = False")
    gin.finalize()
    try:
        before = gin.config_str(), gin.operative_config_str()
        with gin.config_scope("mine"):
            agent = rl_train.load_policy("run")._agent
            assert gin.current_scope() == ["mine"]
        assert (agent.alpha, agent.prior_weight, agent.intercept) == (3, 1, True)
        assert (gin.config_str(), gin.operative_config_str()) == before
        assert gin.config_is_locked()
    finally:
        gin.clear_config()


def test_an_environment_that_loads_a_policy_leaves_the_runs_record_alone(again, monkeypatch):
    def record():
        with opened("linucb_wheel") as plan:
            return plan.build(1).config.text()

    def load_rival(make):
        def build(*arguments):
            agent = make(*arguments)
            rl_train.load_policy("run")
            return agent

        return build

    alone = record()
    monkeypatch.setattr(setup, "make_agent", load_rival(setup.make_agent))
    assert record() == alone


@pytest.fixture
def study(again, original):
    study, experiment = StudyFolder("study"), original[1]
    settings = experiment.config.study_identity()
    about = experiment.description
    variant = Variant("mine", {}, "mine", **about, steps=8, settings=settings, seeds=[0, 1])
    for seed, name in enumerate(("run", "other")):
        shutil.copytree(name, study.run_folder(variant, seed).path)
    study.write([variant])
    return study


def test_a_study_takes_no_damaged_or_misplaced_run_for_finished(study):
    (variant,) = study.variants()
    first, second = (study.run_folder(variant, seed) for seed in (0, 1))
    assert study.is_finished(variant, 1)
    second.summary_path.write_text("")
    assert not study.is_finished(variant, 1)
    shutil.copytree(first.path, second.path, dirs_exist_ok=True)
    with pytest.raises(UserError, match=r"another run, which differs in train_eval\.seed"):
        study.summary(variant, 1)
    variant.settings["LinUCB.alpha"] = "4.0"
    assert not study.is_finished(variant, 0)
    first.header_path.write_text("")
    assert study.threads() == 1


@pytest.mark.parametrize("spoilt", ['"variants"', '"folder"', '"data"', "{"])
def test_a_damaged_study_json_is_refused_with_its_remedy(study, spoilt):
    study.manifest_path.write_text(study.manifest_path.read_text().replace(spoilt, '"x"'))
    with pytest.raises(UserError, match=r"study\.json is damaged.*Delete it"):
        study.variants()


def test_a_run_that_took_a_data_frames_index_for_a_feature_goes_on_with_it(monkeypatch):
    lines = [f"{n},{n % 7},{'ab'[n % 2]}" for n in range(20)]
    Path("frame.csv").write_text("\n".join(["Unnamed: 0,x,kind", *lines]))
    table = ["DatasetBandit.path = 'frame.csv'", "DatasetBandit.label = 'kind'"]
    with monkeypatch.context() as as_release_1:
        as_release_1.setattr("rl_train.tables.source.find_row_indexes", lambda file: set())
        run("linucb_dataset", *table, "train_eval.num_steps = 10")
    header = json.loads(Path("run/run.json").read_bytes())
    Path("run/run.json").write_text(json.dumps(header | {"format_version": 1}))
    assert run("linucb_dataset", *table, "train_eval.num_steps = 20")["updates"] == 20

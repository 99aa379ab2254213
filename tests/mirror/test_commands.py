"""--mirror as users give it."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from fake_runs import advance, files_of
from harness import rows, run, wait_until

import rl_train
from rl_train import TrainingError, UserError, export, report, study
from rl_train.mirror import copies, manifests
from rl_train.mirror.store import Store
from rl_train.storage.run_folder import RunFolder

pytestmark = pytest.mark.slow

SHORT = "train_eval.num_steps = 640"


@pytest.fixture
def url(tmp_path):
    return f"file://{tmp_path}/store/new folder/[x]"


def copied_progress(url):
    return getattr(manifests.newest(Store(url)), "progress", None)


def test_a_run_killed_with_its_disk_goes_on_from_an_s3_server_to_the_same_bits():
    script = Path(__file__).parents[2] / "benchmarks/mirror_crashes.py"
    done = subprocess.run(
        [sys.executable, script, "--short"], capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr
    assert "same parameters and rows" in done.stdout


def test_a_run_is_evaluated_reported_and_exported_from_its_mirror_alone(url):
    run("linucb_digits", SHORT, "train_eval.checkpoint_every = 320", mirror=url)
    result = rl_train.run_experiment(root_dir="run", mode="eval", quiet=True)
    assert export.main(["--root_dir=run", "--format=numpy", "--output=local"]) == 0
    policy = rl_train.load_policy("run")
    shutil.rmtree("run")
    stored = Store(url).names()

    assert rl_train.run_experiment(mirror=url, mode="eval", quiet=True) == result
    followed = rl_train.run_experiment(mirror=url, root_dir="e", mode="continuous_eval", quiet=True)
    assert [row["step"] for row in followed["results"]] == [0, 320, 640]
    assert export.main([f"--root_dir={url}", "--format=numpy", "--output=mirrored"]) == 0
    with np.load("local/model.npz") as local, np.load("mirrored/model.npz") as mirrored:
        np.testing.assert_equal(dict(mirrored), dict(local))
    seen = np.random.default_rng(0).normal(size=(20, 64))
    copies_of = {
        "bare": rl_train.load_policy(url),
        "kept": rl_train.load_policy("kept", mirror=url),
    }
    for name, copy in copies_of.items():
        assert list(map(copy, seen)) == list(map(policy, seen))
        copy.export(f"exported_{name}", format="numpy")
    assert RunFolder("kept").checkpointer.steps() == [0, 320, 640]
    assert report.main([url.rpartition("/")[0]]) == 0
    assert "LinUCB" in Path("report/results.csv").read_text("utf-8")

    with pytest.raises(UserError, match=r"\[x\] holds a different run. Choose another mirror="):
        run("linucb_digits", SHORT, seed=1, mirror=url)
    assert not files_of("run")
    assert Store(url).names() == stored


def test_a_run_stops_once_a_later_one_has_taken_over(url):
    def take_over(row):
        if not Path("later").exists():
            wait_until(lambda: copied_progress(url))
            with copies.kept(Path("later").absolute(), url):
                Path("later/curves.png").write_text("changed")

    endless = "train_eval.num_steps = 2_000_000_000", "train_eval.checkpoint_every = 32_000"
    with pytest.raises(TrainingError, match="a later command has taken over the mirror"):
        run("lints_linear", *endless, mirror=url, on_row=take_over)
    with copies.kept(Path("check").absolute(), url):
        assert files_of("check") == files_of("later")


def test_a_store_that_is_down_is_warned_of_tried_again_and_fails_only_the_last_copy(
    url, monkeypatch, recwarn
):
    def go_down():
        Path("store").rename("aside")
        Path("store").touch()

    def has_said(words):
        return any(words in str(warning.message) for warning in recwarn)

    monkeypatch.setattr(copies, "PATIENCE_SECONDS", 0)
    with (
        pytest.raises(TrainingError, match=r"The last copy to .* failed: .* is whole"),
        copies.kept(Path("run").absolute(), url),
    ):
        go_down()
        advance("run", 1)
        wait_until(lambda: has_said("is failing"))
        Path("store").unlink()
        wait_until(lambda: has_said("works again"))
        assert copied_progress(url) == [0, 1]
        shutil.rmtree("aside")
        go_down()
        advance("run", 2)
    Path("store").unlink()
    Path("aside").rename("store")
    assert copied_progress(url) == [0, 1]
    folder = Path("run").absolute()
    with copies.kept(folder, url), pytest.raises(UserError, match="Another process is training"):
        copies.kept(folder, url).__enter__()
    assert copied_progress(url) == [0, 2]


def test_a_study_goes_on_from_its_mirror_on_an_empty_disk(url, capsys, forked_workers):
    flags = ["lints_linear", "--root_dir=s", f"--gin_bindings={SHORT}", "--workers=1"]
    assert study.main([*flags, "--seeds=2", f"--mirror={url}"]) == 0
    Path("s").rename("first")
    longer = "--gin_bindings=train_eval.num_steps = 1280"
    assert study.main([*flags, "--seeds=3", f"--mirror={url}", longer]) == 0
    kept = RunFolder("s/runs/lints_linear/seed_1")
    assert kept.checkpointer.steps() == [0, 640, 1280]
    alone = run("lints_linear", "train_eval.num_steps = 1280", seed=1)
    assert kept.summary()["parameters_sha256"] == alone["parameters_sha256"]
    assert rows(kept.path) == rows("run")
    with copies.kept(Path("check").absolute(), url, is_study=True):
        for path in ("", *(f"runs/lints_linear/seed_{seed}" for seed in range(3))):
            assert files_of(f"check/{path}") == files_of(f"s/{path}")
    assert "report.html" in files_of("check")
    other = ["--root_dir=t", "--seeds=1", f"--mirror={url}", "--gin_bindings=LinTS.alpha = 3"]
    assert study.main(["lints_linear", *other]) == 2
    assert "Choose another --mirror" in capsys.readouterr().err
    assert not any(Path("t").glob("[!.]*"))
    with pytest.raises(UserError, match="holds a study"):
        run("lints_linear", root_dir="other", mirror=url)


@pytest.mark.parametrize(
    ("mirror", "message"),
    [
        ("s3:/bucket/x", "must be a URL"),
        ("", "must be a URL"),
        ("s4://bucket/x", "knows no kind of store named 's4'"),
        ("s3://id:dummy/secret@bucket/x", "takes no password"),
        ("s3://bucket/x?token=dummy", "takes no password"),
        ("memory://x", "lasting store"),
        ("simplecache::s3://bucket/x", "must be a URL"),
        ("file://{here}/s/copy", "must lie outside"),
        ("{here}/file/x", "cannot be used: Not a directory"),
    ],
)
def test_a_wrong_url_is_refused_in_one_line_before_training(mirror, message, capsys, tmp_path):
    Path("file").touch()
    flags = ["--root_dir=s", f"--mirror={mirror.format(here=tmp_path)}"]
    assert study.main(["linucb_wheel", "--seeds=1", *flags]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert "dummy" not in line
    assert not Path("s").exists()


def test_a_damaged_run_is_left_out_from_among_others_and_a_whole_folder_mends_it(url):
    def keep(name):
        with copies.kept(Path(name).absolute(), f"{url}/hosts/{name}"):
            pass

    for name in ("seed_0", "seed_1"):
        advance(name, 1)
        keep(name)
    store = Store(f"{url}/hosts/seed_0")
    store.remove(manifests.newest(store).files["run.json"].name)
    with pytest.warns(match="has lost run.json"), copies.fetched(None, url, "report") as folder:
        assert [path.parent.name for path in folder.rglob("run.json")] == ["seed_1"]
    keep("seed_0")
    with copies.fetched(None, store.url, "train") as folder:
        assert files_of(folder) == files_of("seed_0")


def test_a_reader_of_an_empty_url_is_told_so(url, capsys):
    assert export.main([f"--mirror={url}", "--format=numpy", "--output=x"]) == 2
    assert "There is no mirror at" in capsys.readouterr().err
    with pytest.raises(UserError, match="There is no mirror at"):
        rl_train.load_policy(url)
    with pytest.raises(UserError, match="Give root_dir"):
        rl_train.load_policy()

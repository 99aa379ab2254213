"""The commands on logs as they come: out of order, with odd values, in any locale."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from rl_train import logged
from rl_train.bandit_model.model import Model
from rl_train.errors import RunWarning
from rl_train.logged.log import Columns, Log
from rl_train.serving import Server

COLUMNS = ["--action=arm", "--reward=reward"]


def test_evaluate_evaluates_a_log_that_is_newest_first_as_if_it_were_oldest_first(run, decisions):
    rows = [row | {"ts": 1_800_000_000 + n} for n, row in enumerate(decisions(60))]
    flags = ["--ignore=ts", "--agents=LinUCB", "--gin_bindings=LinUCB.half_life=9"]
    results = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("rl_train.logged.outputs.write", lambda *_: "")  # The plots are slow.
        for ordered in (rows, rows[::-1]):
            results.append(run("evaluate", ordered, *flags)[1].partition("Warning: "))
    (plain, warned, _), (reverse, _, warning) = results
    assert plain == reverse and not warned and "in the order of 'ts'" in warning


def test_arms_that_differ_in_case_stay_apart_once_declared(run):
    rows = [{"arm": arm, "reward": n} for n, arm in enumerate(["aB3x", "Ab3X"])]
    status, said = run("fit", rows)
    assert status == 2 and "--categorical=arm" in said
    run("fit", rows, "--categorical=arm")
    assert run("update", rows[::-1])[0] == 0
    assert Model.read(Path("model")).sums.counts.tolist() == [2, 2]


def test_a_served_log_is_read_whatever_the_requests_held(capsys):
    own = {"arm": "a", "propensity": 1, "reward": 0, "allowed_arms": ""}
    values = [("pro", "10"), ("Pro", "20"), ("[]", "30"), ("<NA>", "other")]
    rows = [own | {"decision_id": zone, "plan": plan, "zone": zone} for plan, zone in values]
    Path("served.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert logged.main(["fit", "--log=served.jsonl", *COLUMNS, "--model=model"]) == 0
    plan, zone = Model.read(Path("model")).encoder.columns
    assert plan.categories == ("", "Pro", "[]", "pro") and len(zone.categories) == 4
    assert "'Pro' looks like another spelling" in capsys.readouterr().err


def test_a_value_that_a_second_one_replaces_is_named(run, decisions):
    status, said = run("fit", decisions(20), "--model=other", "--action=arm")
    assert status == 0 and Path("other").exists()
    assert said.count("Warning") == 1 and "'other' is used, and 'model' is not" in said


def test_names_outside_ascii_work_in_an_ascii_locale():
    Path("größe.csv").write_text("wähl,reward\ncafé,1\n茶,0\n", encoding="utf-8")
    plain = {"LC_ALL": "C"}
    flags = ["--log=größe.csv", "--action=wähl", "--reward=reward", "--model=modèle"]
    done = subprocess.run(
        [sys.executable, "-m", "rl_train.logged", "fit", *flags],
        env=os.environ | plain | {"PYTHONIOENCODING": "latin-1"},
        capture_output=True,
        check=True,
    )
    assert b"caf\xe9, \\u8336" in done.stdout and Server("modèle").arms == ["café", "茶"]


def test_a_folder_out_of_order_is_learnt_oldest_first_and_each_row_once():
    def write(name, *seconds):
        (path := Path("events", name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text("arm,reward,ts\n" + "".join(f"a,{2**n},{n}\n" for n in seconds))

    flags = ["--log=events", *COLUMNS, "--time=ts", "--model=model"]
    write("day=2026-01-01/b.csv", 2, 0, 1)
    assert logged.main(["fit", *flags, "--gin_bindings=LinUCB.half_life=1"]) == 0
    write("day=2026-01-01/b.csv", 2, 0, 1, 4)
    write("day=2026-01-01/a.csv", 5, 3)
    assert logged.main(["update", *flags]) == 0
    model = Model.read(Path("model"))
    assert not model.encoder.columns and model.sums.counts.tolist() == [6]
    earned = model.sums.moment.item() + model.experience.origin * model.sums.gram.item()
    assert earned == pytest.approx(sum(2**n * 0.5 ** (5 - n) for n in range(6)))


def test_folders_by_arm_cannot_show_which_rows_are_recent(capsys):
    for arm in "ab":
        Path(f"events/arm={arm}").mkdir(parents=True)
        Path(f"events/arm={arm}/0.csv").write_text("reward\n1\n")
    flags = ["--log=events", *COLUMNS, "--gin_bindings=LinUCB.half_life=9", "--model=model"]
    assert logged.main(["fit", *flags]) == 0 and Server("model").arms == ["a", "b"]
    assert "one 'arm' after another" in capsys.readouterr().err


def test_evaluate_reads_a_served_log_with_odd_codes_many_categories_and_many_arms():
    rows = [
        {"decision_id": f"d{n}", "arm": str(n) if n else "n/a", "propensity": 1, "reward": n % 2}
        | {"allowed_arms": "n/a|1" if n == 0 else "", "zone": "inf" if n == 5 else str(n % 3)}
        | {"visitor": f"v{n}"}
        for n in range(1_002)
    ]
    Path("served.jsonl").write_text("\n".join(map(json.dumps, rows)))
    log = Log(Path("served.jsonl"), Columns("arm", "reward"))
    assert len(log.find_arms()) == 1_002
    with pytest.warns(RunWarning, match="'visitor': no value comes twice"):
        zone, visitor = log.fit_encoder().columns
    assert (zone.categories, type(visitor).__name__) == (("0", "1", "2", "inf"), "WideColumn")

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from harness import run
from sklearn.datasets import load_digits
from tf_agents.drivers.dynamic_episode_driver import DynamicEpisodeDriver
from tf_agents.environments import suite_gym, tf_py_environment
from tf_agents.policies import PolicySaver
from tf_agents.policies.tf_policy import TFPolicy
from tf_agents.trajectories import restart
from toy_envs import Parity

from rl_train import TrainingError, UserError, export, load_policy, run_experiment, train_eval
from rl_train.agents import LinUCB
from rl_train.export import exporter
from rl_train.serving import Server

RANDOM = np.random.default_rng(0)
COLOURS = RANDOM.choice(["red", " blue ", "?", "7.0", "violet"], 1000)
SIZES = np.where(RANDOM.random(1000) < 0.1, np.nan, RANDOM.normal(50, 20, 1000))
CUES = {
    "cue": RANDOM.integers(5, 8, 1000),
    "noise": tuple(
        RANDOM.integers(0, 2, shape, dtype)
        for shape, dtype in (((1000, 2, 2), np.uint8), ((1000, 2), np.int8))
    ),
}
PLANE = RANDOM.uniform(-1, 1, (1000, 2))
QUICK = ["train_eval.num_steps = 1600", "train_eval.eval_episodes = 0", "Rounds.warmup_steps = 0"]

# Each: the experiment, its bindings, and raw observations.
CASES = {
    "dqn": (
        "dqn_cartpole",
        ["train_eval.num_steps = 32_000"],
        RANDOM.normal(0, 0.2, (1000, 4)).astype(np.float32),
    ),
    "sac": (
        "sac_pendulum",
        ["Rounds.steps = 8"],
        RANDOM.uniform(-1, 1, (1000, 3)).astype(np.float32),
    ),
    "digits": ("linucb_digits", [], load_digits().data[:1000]),
    "table": (
        "linucb_dataset",
        [
            "train_eval.agent = @LinTS",
            "DatasetBandit.path = 'table.csv'",
            "DatasetBandit.label = 'kind'",
        ],
        {"Colour name": COLOURS, "size": SIZES},
    ),
    "nested": (
        "neuralepsilongreedy_wheel",
        ["train_eval.env = @GymEnv", "GymEnv.id = 'toy_envs:Sign-v0'"],
        CUES,
    ),
    "neurallinear": ("neurallinear_wheel", [], PLANE),
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Trains a case when it is first asked for."""
    folder = tmp_path_factory.mktemp("runs")

    def trained(case):
        if not (folder / case).exists():
            kinds = np.where(SIZES > 60, "big", np.where(COLOURS == "red", "red", "other"))
            table = zip(
                COLOURS, np.where(np.isnan(SIZES), "", SIZES.astype(str)), kinds, strict=True
            )
            lines = [",".join(row) for row in table if row[0] != "violet"]
            Path("table.csv").write_text("\n".join(["Colour name,size,kind", *lines]))
            run(CASES[case][0], *QUICK, *CASES[case][1], root_dir=folder / case)
            Path("table.csv").unlink()  # A policy must load without its environment.
        return folder / case

    return trained


def inputs_of(case, kind):
    """The raw observations as an export takes them, going by the manual and the vocabulary."""
    raw = CASES[case][2]
    narrow = (lambda values: values.astype(np.float32)) if kind == "tflite" else np.asarray
    if case == "nested":
        return {"cue": raw["cue"], "noise_0": raw["noise"][0], "noise_1": raw["noise"][1]}
    if case != "table":
        return {"observation": narrow(raw)}
    if kind == "saved_model":
        return {"colour_name": COLOURS, "size": SIZES}
    known = json.loads(Path("table/tflite.vocabulary.json").read_text())["inputs"]["colour_name"]
    assert known["categories"] == ["", "7", "blue", "red"]
    codes = [{"?": 0, "7.0": 1, " blue ": 2, "red": 3}.get(colour, -1) for colour in COLOURS]
    return {"colour_name": np.int32(codes), "size": narrow(SIZES)}


def test_every_agents_exports_act_as_it_does_in_a_process_with_only_tensorflow(
    runs, capfd, monkeypatch
):
    monkeypatch.setattr(exporter, "OBSERVATIONS", 256)  # An export times each one alone.
    for case in CASES:
        for kind in ("saved_model", "tflite"):
            assert (
                export.main(
                    [f"--root_dir={runs(case)}", f"--format={kind}", f"--output={case}/{kind}"]
                )
                == 0
            )
            np.savez(f"{case}/{kind}.npz", **inputs_of(case, kind))
    printed = capfd.readouterr()
    assert (printed.out.count("p99"), printed.err) == (2 * len(CASES), "")
    script = Path(__file__).parents[1] / "support/serve_alone.py"
    subprocess.run([sys.executable, script, *CASES], check=True)

    for case in CASES:
        live = load_policy(runs(case))(CASES[case][2])
        assert len(np.unique(live)) > 1, case
        for kind in ("saved_model", "tflite"):
            np.testing.assert_allclose(np.load(f"{case}/{kind}_actions.npy"), live, atol=1e-5)

    # The right answers: actions that start at -1, raw pixels, and one row at a time.
    np.testing.assert_array_equal(load_policy(runs("nested"))(CUES), CUES["cue"] - 6)
    assert (
        np.mean(load_policy(runs("digits"))(CASES["digits"][2]) == load_digits().target[:1000])
        > 0.85
    )
    table = load_policy(runs("table"))
    assert table.arms[table({"Colour name": "red", "size": 30})] == "red"


def test_the_command_writes_onnx_that_acts_as_the_live_policy(runs, capfd):
    flags = [f"--root_dir={runs('table')}", "--format=onnx", "--output=a[1]/policy.onnx"]
    capfd.readouterr()
    assert (export.main(flags), capfd.readouterr().err) == (0, "")
    import onnxruntime

    session = onnxruntime.InferenceSession("a[1]/policy.onnx")
    (actions,) = session.run(["action"], inputs_of("table", "saved_model"))
    np.testing.assert_array_equal(actions, load_policy(runs("table"))(CASES["table"][2]))


def test_the_numpy_format_is_served_as_the_live_policy_acts(runs):
    assert (
        export.main([f"--root_dir={runs('table')}", "--format=numpy", "--output=a[1]/model"]) == 0
    )
    policy, server = load_policy(runs("table")), Server("a[1]/model")
    for row in ({"Colour name": "red", "size": 30}, {"Colour name": "blue", "size": 20}):
        chances = server.probabilities(row)
        assert max(chances, key=chances.get) == policy.arms[policy(row)]


def test_a_run_is_a_callable_and_a_tf_agents_policy(runs):
    policy = load_policy(runs("dqn"))
    assert policy(CASES["dqn"][2][0]) == policy(CASES["dqn"][2])[0]
    for wrong, message in (
        ([1.0, 2.0], "has shape"),
        ([0, np.nan, 0, 0], r"NaN or infinite at \[1\]"),
    ):
        with pytest.raises(UserError, match=message):
            policy(wrong)
    tf_policy, steps = policy.as_tf_policy(), []
    assert isinstance(tf_policy, TFPolicy)
    env = tf_py_environment.TFPyEnvironment(suite_gym.load("CartPole-v1", max_episode_steps=20))
    DynamicEpisodeDriver(env, tf_policy, [steps.append]).run()
    assert (
        [step.action[0] for step in steps] == [policy(step.observation[0]) for step in steps] != []
    )

    with pytest.raises(TrainingError, match="differs from the live policy"):
        exporter.compare(policy, CASES["dqn"][2], 1 - policy(CASES["dqn"][2]))
    assert export.main([f"--root_dir={runs('dqn')}", "--format=numpy", "--output=model"]) == 2
    assert not Path("model").exists()


def test_tf_agents_policy_saver_saves_a_policy_with_its_weights(runs):
    policy, observations = load_policy(runs("dqn")), CASES["dqn"][2]
    PolicySaver(policy.as_tf_policy()).save("saved")
    saved = tf.saved_model.load("saved")
    step = saved.action(restart(observations, len(observations)))
    np.testing.assert_array_equal(step.action, policy(observations))


def test_an_export_writes_over_nothing(capsys):
    Path("precious").write_text("mine")
    assert export.main(["--root_dir=run", "--format=tflite", "--output=precious"]) == 2
    assert "never writes over" in capsys.readouterr().err
    assert Path("precious").read_text() == "mine"


def test_a_policy_loads_although_gin_cannot_name_its_environment():
    train_eval(lambda: Parity(), LinUCB, root_dir="run", num_steps=5, eval_episodes=0, quiet=True)
    assert load_policy("run")(PLANE).shape == (1000,)
    with pytest.raises(UserError, match=r"train_eval\.env is an object that gin cannot name"):
        run_experiment(root_dir="run", mode="eval")

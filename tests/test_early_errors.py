"""Every command refuses a bad flag or file name before it imports TensorFlow, which is slow."""

import json
import subprocess
import sys
from pathlib import Path

TRAIN = "run --gin_file=dqn_cartpole"
STUDY = "study --seeds=1 --root_dir=study"
MISTAKES = {
    f"{TRAIN} --sed=1": "unrecognized",
    "run --gin_file=dqn_cartpol": "Did you mean 'dqn_cartpole'",
    "run --gin_file=includes.gin": "Did you mean 'base/dqn.gin'",
    f"{TRAIN} --gin_bindings=DQN.loss=squared": "cannot be read",
    f"{TRAIN} --seed=-1": "The seed",
    f"{TRAIN} --threads=0": "The thread count",
    f"{TRAIN} --root_dir=includes.gin/run": "cannot be a run's folder",
    f"{TRAIN} --root_dir=s3://bucket": "is a URL",
    f"{TRAIN} --source_dir=nowhere": "not a run's folder",
    f"{TRAIN} --mode=eval": "not a run's folder",
    "run --mode=eval_all --root_dir=nowhere": "not a run's folder",
    "run --mode=eval --root_dir=nowhere --video=a.avi": ".gif or .mp4",
    "run --mode=continuous_eval --root_dir=nowhere --timeout=-1": "The timeout",
    f"{STUDY} dqn_cartpol": "Did you mean 'dqn_cartpole'",
    f"{STUDY} includes.gin": "Did you mean 'base/dqn.gin'",
    f"{STUDY} dqn_cartpole --gin_bindings=DQN.loss=squared": "cannot be read",
    f"{STUDY} dqn_cartpole --sweep=DQN.discount=1": "a setting and a list",
    f"{STUDY} dqn_cartpole --workers=0": "--workers",
    "export --root_dir=nowhere --format=numpy --output=new": "not a run's folder",
    "export --root_dir=nowhere --format=numpy --output=includes.gin": "exists",
    "export --root_dir=nowhere --format=pickle --output=new": "invalid choice",
    "report nowhere": "not a folder",
    "report .": "no study and no run",
}
SCRIPT = """
import contextlib, importlib, io, json, sys
sys.modules["tensorflow"] = None
for line in sys.argv[1:]:
    command, *flags = line.split()
    with contextlib.redirect_stderr(io.StringIO()) as said:
        try:
            status = importlib.import_module(f"rl_train.{command}").main(flags)
        except SystemExit as error:
            status = error.code
    print(json.dumps([status, said.getvalue()]))
"""


def test_mistakes_are_reported_without_tensorflow_and_leave_nothing():
    Path("includes.gin").write_text("include 'base/dqm.gin'\n")
    done = subprocess.run([sys.executable, "-c", SCRIPT, *MISTAKES], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for (line, expected), answer in zip(MISTAKES.items(), done.stdout.splitlines(), strict=True):
        status, said = json.loads(answer)
        assert status == 2 and expected in said, (line, said)
    assert [path.name for path in Path().iterdir()] == ["includes.gin"]

"""Studies on Ray, and what travels to its nodes."""

import importlib
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from fake_runs import advance, files_of
from harness import rows, run

from rl_train import UserError
from rl_train.configuration import gin_files, relocation
from rl_train.storage.run_folder import RunFolder
from rl_train.study import packing
from rl_train.study.gpu_shares import LocalShare, on_cluster

pytestmark = pytest.mark.slow

SUPPORT = Path(__file__).parents[1] / "support"
MODULE = """
from pathlib import Path
import gin
from rl_train.envs import DatasetBandit

@gin.configurable
def own_table():
    return DatasetBandit(label=Path(__file__).with_name("label.txt").read_text())
"""
EXPERIMENT = """
import held
import own_table
train_eval.env = @own_table
train_eval.agent = @LinTS
train_eval.num_envs = 8
train_eval.num_steps = 2_560
train_eval.log_every = 320
train_eval.checkpoint_every = 640
train_eval.eval_episodes = 0
"""


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def in_loopback_only(*command):
    """Ray is only ever started in a network namespace with nothing but loopback."""
    isolate = [
        "unshare",
        "--map-root-user",
        "--net",
        "sh",
        "-c",
        'ip link set lo up && exec "$@"',
        "-",
    ]
    try:
        subprocess.run([*isolate, "true"], check=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("needs unshare, ip and the right to make a network namespace")
    return subprocess.run([*isolate, *command], capture_output=True, text=True, timeout=400)


def test_nodes_that_see_none_of_the_users_files_lose_one_and_give_the_bits_of_a_lone_run(tmp_path):
    points = np.random.default_rng(0).normal(size=(200, 2))
    write(
        {
            "project/rows.csv": "x,y,kind\n" + "".join(f"{x},{y},{x > y}\n" for x, y in points),
            "project/code/own_table.py": MODULE,
            "project/code/held.py": (SUPPORT / "held.py").read_text(),
            "project/code/label.txt": "kind",
            "project/code/mine.gin": EXPERIMENT,
            "project/short.gin": "include 'uniform_linear.gin'\ntrain_eval.num_steps = 64",
        }
    )
    table = f"DatasetBandit.path = '{tmp_path}/home/rows.csv'"
    flags = ["code/mine.gin", "--seeds=2", "--root_dir=s", f"--gin_bindings={table}"]
    done = in_loopback_only(sys.executable, str(SUPPORT / "two_ray_nodes.py"), *flags)
    assert done.returncode == 0, done.stderr
    assert "removed a node during a run" in done.stdout
    assert "do not share a token" in done.stderr
    assert "  code/label.txt\n" in done.stderr
    # The lost run went on from its checkpoint in the mirror, and did not begin again.
    saved = sorted(map(int, Path("hold.steps").read_text().split()))
    assert saved == sorted(2 * [0, 640, 1280, 1920, 2560])
    assert RunFolder("shared/runs/short/seed_0").summary()["steps"] == 64
    assert not any(Path("home").iterdir())
    Path("project").replace("home")
    for seed in (0, 1):
        alone = run("home/code/mine.gin", table, root_dir=f"alone_{seed}", seed=seed)
        folder = RunFolder(f"home/s/runs/mine/seed_{seed}")
        assert folder.summary()["parameters_sha256"] == alone["parameters_sha256"]
        assert rows(folder.path) == rows(f"alone_{seed}")
        # It holds the user's paths, and none of a node's.
        assert folder.config_path.read_text() == Path(f"alone_{seed}/config.gin").read_text()
        assert folder.header()["import_folders"] == [f"{tmp_path}/home", f"{tmp_path}/home/code"]


def test_what_the_gin_files_and_modules_name_travels_and_nothing_else(tmp_path, monkeypatch):
    travels = {
        "work/a.gin": "include '../base.gin'\nimport pkg.world\nGymEnv.kwargs = {'m': ['m.txt']}",
        "base.gin": "include 'beside.gin'\nGymEnv.id = 'tiny_maze:Maze-v0'",
        "beside.gin": "include 'dqn_gym.gin'",
        "work/tiny_maze.py": "open(['levels', '/grid.txt', '.', '/', '..', '.env', 'results'])",
        "work/grid.txt": "",
        "work/staged.csv": "",
        "work/pkg/maps/0.txt": "",
        "work/levels/1.txt": "",
        "work/m.txt": "",
        "work/pkg/__init__.py": "",
        "work/pkg/world.py": "def late():\n    import far_helper\n    import_module(name)",
        "work/pkg/by_name.py": "'maps/*.txt'",
        "lib/far_helper.py": "",
        "swept.csv": "",
    }
    stays = ("work/.env", "work/keys.json", "work/unused.py", "work/results/r/run.json")
    write(travels | dict.fromkeys(stays, "") | {"work/big.csv": "x" * 2000})
    write({"shared/2.txt": "", "work/results/r/run.json": '{"format_version": 1}'})
    Path("work/levels/linked").symlink_to("../../shared")
    Path("work/levels/up").symlink_to("..")
    Path("work/link.gin").symlink_to("../base.gin")
    monkeypatch.chdir("work")
    monkeypatch.syspath_prepend(tmp_path / "lib")
    monkeypatch.setattr(packing, "MAX_BYTES", 1000)
    bindings = ["DatasetBandit.path = '../swept.csv'", "DatasetBandit.path = 'big.csv'"]
    bindings.append("two/Stage.bindings = [\"DatasetBandit.path = 'staged.csv'\"]")
    with pytest.warns(match="big.csv stays behind"):
        packing.pack(
            [tmp_path / "work/a.gin", tmp_path / "work/link.gin"], bindings, tmp_path / "p.zip"
        )
    with zipfile.ZipFile(tmp_path / "p.zip") as archive:
        names = {name.removeprefix(f"files{tmp_path}/") for name in archive.namelist()}
        index = json.loads(archive.read(packing.INDEX))
    links = {"work/levels/linked/2.txt", "work/link.gin"}
    assert names == {*travels, *links, "work/.keep", packing.INDEX}
    assert index["import_folders"] == [f"{tmp_path}/lib", f"{tmp_path}/work"]

    with zipfile.ZipFile(tmp_path / "p.zip") as archive:
        archive.extractall(tmp_path / "node")
    monkeypatch.setattr(relocation, "root", tmp_path / "node/files")
    monkeypatch.setattr(relocation, "links", index["links"])
    link = relocation.to_copy(tmp_path / "work/link.gin")
    assert gin_files.proofread([link], [])[1] == Path(f"{relocation.root}{tmp_path}/beside.gin")


PROJECT = ("data/a.csv", "data/b.csv", "data/key.pem", "keys.json", "secrets", "pkg/data/c.csv")
DATA = "data/a.csv data/b.csv data/key.pem"


def sent_for(code, *bindings):
    write(dict.fromkeys([*PROJECT, "pkg/__init__.py", "pkg/unused.py"], ""))
    write({"mine.py": f"import pkg\n{code}", "mine.gin": "import mine"})
    importlib.invalidate_caches()
    packing.pack([Path("mine.gin").absolute()], bindings, Path("p.zip"))
    with zipfile.ZipFile("p.zip") as archive:
        names = {name.removeprefix(f"files{Path.cwd()}/") for name in archive.namelist()}
    return " ".join(
        sorted(names - {"mine.py", "mine.gin", "pkg/__init__.py", "index.json", ".keep"})
    )


@pytest.mark.parametrize(
    ("code", "sent"),
    [
        ("r['data'], r.get('secrets'), {'keys.json': 'data'}, r['keys.json'], f('data')", ""),
        ("if x in ('keys.json', 'data/'): print('keys.json'); raise KeyError('data/a.csv')", ""),
        ("for k in ('data', 'secrets'): tag = f'data/{k}'; note(f'data/{x}', k)", ""),
        ("open(x), open(f'{x}.json'), open(Path(__file__).parent / x), Path(x).glob('*')", ""),
        ("listdir(Path.home() / 'data'), listdir('/data')", ""),
        ("os.makedirs('data'); sys.path.insert(0, dirname(__file__)); exists('data/')", ""),
        ("open('secrets'); Simulator('keys.json')", "keys.json secrets"),
        ("open(os.path.join('data', 'a.csv'))", "data/a.csv"),
        ("D = Path(__file__).resolve().parent / 'data'\n(D / 'b.csv').read_text()", "data/b.csv"),
        ("open(dirname(__file__) + '/data/%s.csv' % 'a')", "data/a.csv"),
        ("def table(name): return '{}/{}'.format('data', name)\nf(table('b.csv'))", "data/b.csv"),
        ("c = {'mode': 'secrets', 'at': 'data'}\nopen(f\"{c['at']}/a.csv\")", "data/a.csv"),
        ("open(f'data/{n}.csv')", "data/a.csv data/b.csv"),
        ("sorted(Path('pkg').rglob('*.csv')), glob.glob('*.json')", "keys.json pkg/data/c.csv"),
        ("def f(self, at='data'):\n  self.here = at\n  os.listdir(self.here)", DATA),
        (
            "class A:\n  def __init__(self, name): f(join('data', name))\n"
            "class B(A):\n  def __init__(self, table='a.csv'): A.__init__(self, table)",
            "data/a.csv",
        ),
        ("Simulator(asset_dir='data')", DATA),
        ("Simulator('data/')", DATA),
        ("open('data/new.log', 'w')", "data/.keep"),
        ("importlib.import_module(f'pkg.{name}')", "pkg/unused.py"),
    ],
)
def test_a_string_in_code_brings_only_the_files_that_it_is_used_to_open(code, sent):
    assert sent_for(code) == sent


@pytest.mark.parametrize(
    ("code", "bindings", "sent"),
    [
        ("", ["GymEnv.kwargs = {'mode': 'data', 'kinds': ['secrets']}"], ""),
        ("", ["GymEnv.kwargs = {'map_dir': 'data'}"], DATA),
        ("", ["WHERE = 'secrets'", "TABLE = %WHERE", "DatasetBandit.path = %TABLE"], "secrets"),
        ("os.listdir(levels)", ["GymEnv.kwargs = {'levels': 'data'}"], DATA),
        ("open(Path(folder, 'a.csv'))", ["GymEnv.kwargs = {'folder': 'data'}"], "data/a.csv"),
    ],
)
def test_a_string_in_gin_brings_files_only_where_it_is_a_path(code, bindings, sent):
    assert sent_for(code, *bindings) == sent


def test_files_that_match_a_pattern_go_all_or_the_study_is_refused(monkeypatch):
    write({f"parts/{n}.csv": "x" * 600 for n in range(2)})
    monkeypatch.setattr(packing, "MAX_BYTES", 1000)
    for study in (["glob('parts/*.csv')"], ["", "DatasetBandit.path = 'parts/*.csv'"]):
        with pytest.raises(UserError, match="the study needs more"):
            sent_for(*study)


def test_a_warm_starts_source_goes_without_the_users_files_and_all_that_goes_is_listed(capsys):
    needed = [name for name in files_of(advance("first", 1)) if "replay" not in name]
    write({"first/notes.txt": "", **{f"maps/{n}.txt": "" for n in range(21)}})
    sent = sent_for("os.listdir('maps')", "WarmStart.source_dir = 'first'").split()
    assert sent[:-21] == sorted(f"first/{name}" for name in needed)
    _, *lines = map(str.strip, capsys.readouterr().err.splitlines())
    assert {*lines} == {
        *sent[:-21],
        "maps/*.txt (21 files)",
        "mine.gin",
        "mine.py",
        "pkg/__init__.py",
    }


@pytest.mark.parametrize(
    ("workers", "each", "visible", "expected"),
    [
        (2, None, 4, [[0, 1], [2, 3]]),
        (3, None, 2, [[0], [1], [0]]),
        (3, 2, 4, [[0, 1], [2, 3], [0, 1]]),
        (2, 0, 4, [[], []]),
    ],
)
def test_local_workers_share_out_the_visible_gpus(workers, each, visible, expected):
    assert [LocalShare(index, workers, each).of(visible) for index in range(workers)] == expected


@pytest.mark.parametrize(
    ("each", "runs", "expected"),
    [(None, 100, (6, 0.3333)), (None, 2, (2, 1)), (0, 100, (10, 0)), (2, 100, (1, 2))],
)
def test_a_worker_asks_ray_for_its_share_of_a_gpu(each, runs, expected):
    assert on_cluster([{"CPU": 4}, {"CPU": 6, "GPU": 2}], 1, each, runs) == expected
    assert on_cluster([{"CPU": 4}], 2, None, runs) == (2, 0)

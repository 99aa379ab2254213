"""Which values are secrets, and that none of them is stored or shown."""

from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from harness import run, study_in_this_process

import rl_train
from rl_train import UserError
from rl_train.agents import Uniform
from rl_train.envs import GymEnv
from rl_train.redaction import PLACEHOLDER, hidden, is_masked_as, masked, masked_text
from rl_train.run import main
from rl_train.study import main as study_main
from rl_train.study import packing

KEY = "made-up-0123456789abcdef"
SECRETS = {
    "Market.api_key = '§'": "plainword",
    "Market.password = '§'": "open sesame",
    "Market.password = §": "12345678",
    "Market.dbPassword = '§'": "hunter",
    "x = {'feed': {'headers': {'X-Api-Key': '§'}}, 'fee': 0.1}": KEY,
    "x = {'headers': [('Authorization', '§')]}": "Basic dXNlcjpwYXNz",
    "x = {'header': 'Bearer §'}": KEY,
    "x = {'token': '§'}": "hunter22",
    "x = {'feed_token': '§'}": "not-a-real-token-at-all",
    "x = {'key': '§'}": KEY,
    "x = {'api_key_prod': '§'}": KEY,
    "x = 'bob:§@tcp(db)/prices'": "plainword",
    "x = {'AWS_SECRET_ACCESS_KEY': '§'}": "abc/DEF+ghi",
    "x = {'auth': ('bob', '§')}": "s3cr3t!pw",
    "x = {'api_keys': ['§']}": KEY,
    "x = {'credentials': {'value': '§'}}": "plainword",
    "x = {'account': '§'}": "ghp_0123456789abcdefABCDEF",
    "x = {'pem': '§'}": r"-----BEGIN RSA PRIVATE KEY-----\nMIIabc\n-----END RSA PRIVATE KEY-----",
    "x = 'postgres://bob:§@db.invalid:5432/prices'": "p@ss/w0rd",
    "x = 'redis://:§@db.invalid'": "plainword",
    "x = 'https://§@git.invalid/a'": KEY,
    "x = 'https://a.invalid/b?X-Amz-Expires=60&X-Amz-Signature=§&v=1'": "0f" * 32,
    "x = 'https://a.invalid/b?sv=2020&sig=§'": "Ab3%2Fk9Qw7LmZx01Pq5RsTuVwXy%3D",
    "x = 'https://a.invalid/b?apikey=§&symbol=ABC'": "plainword",
    "x = 'Server=db;User Id=bob;Password=§;Timeout=3'": "p@ss!word",
    "x = 'host=db password=§ port=1'": "plainword",
    "x = ['sim', '--api-key', '§', '--fast']": "plainword",
    "x = 'sim --token § --fast'": KEY,
    """x = '{"client_secret": "§"}'""": "plainword",
    """Stage.bindings = ["GymEnv.kwargs = {'api_key': '§'}"]""": "plainword",
    r"""Stage.bindings = ['A.b = "c"\nGymEnv.kwargs = {\'api_key\': \'§\'}']""": "plainword",
    "x = <Market with [{'api_key': '§', 'fee': 0.1}]>": KEY,
    "K = '§'\nx = {'api_key': %K}": "plainword",
    "x = {'api_key': '§', 'url': 'https://a.invalid/§/prices'}": KEY,
}
NO_SECRETS = [
    "{'num_tokens': 5, 'max_tokens': 1000000, 'key': 'observation', 'door_key': 'red'}",
    "{'obs_key': 'achieved_goal_v2', 'keys': ['camera_0', 'position3d'], 'sort_key': 'price'}",
    "{'eos_token': '<|endoftext|>', 'pad_token': '[PAD]', 'token': 'ETH', 'start_token': 'begin'}",
    "{'secret': 'apple', 'secret_word': 'banana12', 'secret_door': 'left', 'secret': '1234'}",
    "{'password_length': 8, 'password': None, 'api_key': '', 'use_auth': True, 'auth': 'none'}",
    "{'api_key_env': 'MARKET_KEY', 'token_file': '/a/b1c', 'credentials': 'keys/gcp.json'}",
    "{'tokenizer': 'bert-base-uncased-2x', 'key_file': 'a1b2c3d4e5f6a7', 'compass': 'north2west'}",
    "{'commit': '0123456789abcdef0123456789abcdef', 'seed': 123456789, 'key': 123456789}",
    "'https://bob@a.invalid:8080/a@b?symbol=ABC&key=close&page_token=2'",
    "'http://a.invalid:8080/users/bob@example.invalid'",
    "{'mission': 'find the password and the key', 'map': 'sk-large-2', 'id': 'my_module:Key-v0'}",
    "{'api_key': '<secret:MARKET_KEY>', 'url': 'postgres://bob:<secret:DB>@db.invalid/a'}",
    "{'token': 'USDT_PERPETUAL_SWAP_MARKET', 'tokens': ['player1'], 'master_key': 'blue'}",
    "{'tokens': ['BTC', 'ETH', 'USDT'], 'cache_key': 'run-2024-01-01'}",
]


@pytest.mark.parametrize("lines", SECRETS)
def test_a_secret_is_masked_and_nothing_else_is(lines):
    def settings(secret):
        return dict(line.split(" = ", 1) for line in lines.replace("§", secret).split("\n"))

    stored = masked(settings(SECRETS[lines]))
    placeholder = next(filter(None, map(PLACEHOLDER.search, stored.values())))[0]
    assert stored == settings(placeholder if "= §" not in lines else repr(placeholder))
    assert masked(stored) == stored
    assert SECRETS[lines] not in hidden(f"It doesn't work: {lines.replace('§', SECRETS[lines])!r}")


@pytest.mark.parametrize("text", NO_SECRETS)
def test_what_only_sounds_like_a_secret_is_kept(text):
    assert masked_text(text) == hidden(text) == text


def test_two_secrets_of_one_name_get_two_variables():
    text = masked_text("{'a': {'api_key': 'first'}, 'b': {'api_key': 'second'}}")
    assert PLACEHOLDER.findall(text) == ["RL_TRAIN_API_KEY", "RL_TRAIN_API_KEY_2"]


def test_a_placeholder_matches_a_stored_secret_and_no_other_change():
    now = "{'api_key': '<secret:A>', 'fee': '1'}"
    assert is_masked_as("{'api_key': 'abcdef', 'fee': '1'}", now)
    assert not is_masked_as("{'api_key': 'abcdef', 'fee': '2'}", now)
    assert not is_masked_as("{'api_key': 'abcdef', 'more': 'x', 'fee': '1'}", now)
    assert not is_masked_as("{'api_key': '<secret:B>', 'fee': '1'}", now)


class Market(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, api_key, fee=0.0, is_down=False):
        if not api_key.startswith("made-up"):
            raise PermissionError(f"{api_key} is not valid")
        self.api_key, self.fee, self.is_down = api_key, fee, is_down

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.float32([0]), {}

    def step(self, action):
        if self.is_down:
            raise RuntimeError(f"No answer for {self.api_key}")
        return np.float32([0]), action - self.fee, True, False, {}


class Caller(Uniform):
    def __init__(self, observation_spec, action_spec, api_key):
        super().__init__(observation_spec, action_spec)


@pytest.fixture(autouse=True)
def market(monkeypatch):
    monkeypatch.setattr("rl_train.redaction._seen", set())
    gymnasium.register("Market-v0", Market)
    Path("mine.gin").write_text(
        "train_eval.env = @GymEnv\nGymEnv.id = 'Market-v0'\ntrain_eval.agent = @LinUCB\n"
        "train_eval.num_steps = 20\ntrain_eval.eval_episodes = 1\n"
    )
    yield
    del gymnasium.registry["Market-v0"]


def holders(folder="."):
    """The files that hold the key, or are named for it."""
    files = filter(Path.is_file, Path(folder).rglob("*"))
    return [path for path in files if KEY.encode() in path.read_bytes() + bytes(path)]


@pytest.mark.usefixtures("fake_driver")
def test_a_run_stores_no_secret_and_asks_for_it_only_to_build_the_environment(monkeypatch):
    binding = f"GymEnv.kwargs = {{'api_key': '{KEY}'}}"
    run("mine.gin", binding)
    assert (
        run("mine.gin", binding.replace("0123", "new"), "train_eval.num_steps = 40")["steps"] == 40
    )
    assert rl_train.load_policy("run")([0.0]) in (0, 1)
    with pytest.raises(UserError, match="environment variable RL_TRAIN_API_KEY"):
        rl_train.run_experiment(mode="eval", root_dir="run")
    rl_train.run_experiment(gin_bindings=binding, mode="eval_all", root_dir="run")
    monkeypatch.setenv("RL_TRAIN_API_KEY", KEY)
    rl_train.run_experiment(mode="eval", root_dir="run")
    assert holders() == []


@pytest.mark.usefixtures("fake_driver")
def test_stages_and_macros_store_no_secret(monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    line = "GymEnv.kwargs = {'api_key': '<secret:MY_KEY>', 'fee': 1}"
    with Path("mine.gin").open("a") as file:
        file.write(
            f"K = '{KEY}'\nGymEnv.kwargs = {{'api_key': %K}}\nStage.num_steps = 10\n"
            f"train_eval.stages = [@Stage(), @b/Stage()]\nb/Stage.bindings = [{line!r}]\n"
        )
    run("mine.gin")
    assert holders("run") == []


@pytest.mark.usefixtures("fake_driver")
def test_a_study_keeps_apart_values_that_hold_a_secret():
    sweep = f"GymEnv.kwargs={[{'api_key': KEY, 'fee': fee} for fee in (0.1, 0.2)]}"
    for _ in range(2):
        assert len(study_in_this_process("study", "mine.gin", 1, swept=[sweep])) == 2
    assert holders() == []


@pytest.mark.parametrize(
    "flags",
    [
        [f"--sweep=GymEnv.kwargs=[{{'api_key': '{KEY}'}}, {{'api_key': 'another'}}]"],
        [f"--sweep=K=['{KEY}']", "--gin_bindings=GymEnv.kwargs = {'api_key': %K}"],
    ],
)
def test_a_sweep_over_secrets_is_refused(flags, capsys):
    assert study_main(["mine.gin", "--seeds=1", "--root_dir=study", *flags]) == 2
    assert "environment variable" in capsys.readouterr().err


def test_a_gin_file_with_a_secret_is_not_packed_for_ray():
    Path("key.gin").write_text(f"include 'mine.gin'\nGymEnv.kwargs = {{'api_key': '{KEY}'}}\n")
    with pytest.raises(UserError, match=r"key\.gin holds a secret"):
        packing.pack([Path("key.gin").absolute()], [], Path("study.zip"))


@pytest.mark.parametrize(
    "env",
    [
        partial(Market, KEY),
        partial(Market, api_key=KEY),
        partial(GymEnv, "Market-v0", kwargs={"api_key": KEY}),
    ],
)
@pytest.mark.usefixtures("fake_driver")
def test_python_s_arguments_store_no_secret(env):
    agent = partial(Caller, api_key=KEY)
    rl_train.train_eval(env, agent, root_dir="run", num_steps=20, eval_episodes=0, quiet=True)
    assert holders() == []


@pytest.mark.parametrize(
    "binding",
    [
        "GymEnv.kwargs = {'api_key': '§', 'unknown': 1}",
        "GymEnv.kwargs = {'api_key': 'wrong-§'}",
        "GymEnv.kwargs = {'api_key': '§', 'is_down': True}",
        "GymEnv.kwargs = {'api_key': '<secret:MY_KEY>', 'is_down': True}",
        "GymEnv.kwargs = {'fee': 0.00000000000000000000000000000001, 'api_key': '§', 'a': b}",
        "GymEnv.kwargs = {'api_key': '§'",
        "GymEnv.kwargs = {api_key: §}",
        "GymEnv.api_key=§",
        "GymEnv.kwarg = {'api_key': '§'}",
        "GymEnv.kwargs = [{'api_key': '§'}]",
    ],
)
@pytest.mark.usefixtures("without_compiling")
def test_no_error_shows_a_secret(binding, capsys, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    assert main(["--gin_file=mine.gin", f"--gin_bindings={binding.replace('§', KEY)}"]) != 0
    said = "".join(capsys.readouterr())
    assert "***" in said and "made-" not in said and holders() == []

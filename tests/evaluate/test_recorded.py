"""`evaluate` from a log alone. The estimate itself is tested in test_fitted_q.py."""

import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf

from rl_train import Decision, EpisodeDataset, UserError, evaluate, record, train_eval
from rl_train.agents import BC, Uniform
from rl_train.export.policy import Policy
from rl_train.loop.signature import Signature

ROLES = {"episode": "day", "time": "hour", "action": "heat", "terminated": "end"}


@pytest.fixture
def data():
    """Heating pays when it is cold. The logger tosses a coin, and its rows are out of order."""
    random, lines = np.random.default_rng(0), []
    for day, hour in np.ndindex(100, 3):
        cold, heat = random.uniform(-1, 1), random.choice(["off", "on"])
        lines.append(f"{day},{hour},{day % 7},{cold},{heat},{cold * (heat == 'on')},{hour // 2}")
    header = "day,hour,weekday,cold,heat,reward,end"
    Path("log.csv").write_text("\n".join([header, *random.permutation(lines)]))
    return EpisodeDataset("log.csv", observation=["weekday", "cold"], **ROLES)


@pytest.fixture
def judged(monkeypatch):
    """What the estimator was asked."""
    calls = []

    def judge(recording, actions, episodes, seed):
        calls.append((actions, episodes))
        figures = {"value": 1.0, "error": 0.1, "difference": 0.5, "difference_error": 0.1}
        return SimpleNamespace(**figures, count=50, obstacle="Untried." * bool(min(actions) < 0))

    monkeypatch.setattr("rl_train.evaluate.recorded.judge", judge)
    return calls


class Alternating(Uniform):
    """Plays its action 1 at every other step of an episode, if its last input is above the mean."""

    state_spec = tf.TensorSpec([], tf.int32)

    def act(self, observation, keys, step, *, explore=False, state=None):
        return Decision(state * tf.cast(observation[:, -1] > 0, tf.int32), state=1 - state)


def table_policy(log):
    return Policy(Alternating(log.observation_spec, log.action_spec), Signature.of(log), 0)


def thermostat(seen):
    return "on" if seen["cold"] > 0 else "off"


def test_a_function_meets_the_rows_in_order_as_arrays_and_as_mappings(data, judged):
    met = []

    def watching(seen):
        weekday, cold = seen
        assert dict(seen) == {"weekday": weekday, "cold": cold} and seen @ [0, 1] == seen[1]
        met.append(cold)
        return thermostat(seen)

    evaluate(watching, dataset=data)
    cold = data.recording.observation["cold"]
    assert met == cold.tolist() and judged[0][0].tolist() == (cold > 0).tolist()


def test_there_are_no_figures_where_the_log_cannot_tell(data, judged):
    policies = {"known": thermostat, "new": lambda _: "boost"}
    known, new = evaluate(policies, dataset=data, root_dir="verdict")
    assert known["verdict"] == "better" and known["difference_low"] == pytest.approx(0.3, abs=0.01)
    told = {name: value for name, value in new.items() if value is not None}
    assert told == {"policy": "new", "verdict": "this log cannot tell", "reason": "Untried."}
    page = Path("verdict/report.html").read_text()
    assert "Where cold is" in page and "one that the log lacks" in page


def test_a_policy_is_judged_only_on_episodes_that_it_has_not_learnt(data, judged):
    narrower = EpisodeDataset("log.csv", observation="cold", **ROLES | {"terminated": ""}).recording
    learnt = table_policy(narrower)
    learnt._learnt_episodes = narrower.digests[:90]
    evaluate(learnt, dataset=data)
    assert np.flatnonzero(judged[0][1]).tolist() == [*range(90, 100)]
    learnt._learnt_episodes = narrower.digests[:98]
    (row,) = evaluate(learnt, dataset=data)
    assert row["verdict"] == "this log cannot tell" and "on 2 episodes" in row["reason"]


def test_a_policy_with_memory_is_stepped_through_each_episode_and_plays_the_simulator(judged):
    keywords = record(lambda _: np.random.randint(2), "CartPole-v1", "log.csv", episodes=6)
    data = EpisodeDataset("log.csv", **keywords)
    log, policy = data.recording, table_policy(data.recording)
    evaluate(policy, dataset=data)
    is_odd = (np.arange(len(log.episode)) - log.starts[log.episode]) % 2
    assert judged[0][0].tolist() == (is_odd * (log.seen[:, -1] > 0)).tolist()

    keywords = record(policy, "CartPole-v1", "own.csv", episodes=5)
    own = EpisodeDataset("own.csv", **keywords)
    evaluate(policy, dataset=own)
    assert judged[1][0].tolist() == own.recording.action.tolist() and own.recording.action.any()
    with pytest.raises(UserError, match="takes 4 numbers, and an observation here has 2"):
        evaluate(policy, "MountainCar-v0")


def test_a_run_that_learnt_from_a_recording_is_judged_on_the_rest_and_in_the_simulator(judged):
    def lean(seen):
        return seen[2] > 0

    data = EpisodeDataset("log.csv", **record(lean, "CartPole-v1", "log.csv", episodes=25))
    settings = {"num_steps": 20, "eval_episodes": 3, "eval_every": None, "quiet": True}
    summary = train_eval("CartPole-v1", BC, dataset=data, baseline=lean, root_dir="run", **settings)
    assert summary["baseline_return"] > 20
    evaluate("run", dataset=data)
    assert judged[0][1].tolist() == data.recording.is_held_out.tolist()
    assert evaluate("run", "CartPole-v1", baseline=lean, episodes=3)[0]["verdict"]


def test_a_policy_whose_actions_are_names_cannot_play_a_simulator(data):
    with pytest.raises(UserError, match=r"are names, such as 'off'.*policy.arms\[action\]"):
        evaluate(table_policy(data.recording), "MountainCar-v0")


def test_what_does_not_go_with_a_log_is_refused(data):
    with pytest.raises(UserError, match=r"played 1. An action here is a name, such as 'off'"):
        evaluate(lambda _: 1, dataset=data)
    with pytest.raises(UserError, match="`baseline` is for a simulator"):
        evaluate(thermostat, dataset=data, baseline=thermostat)


def test_the_command_finds_a_gain_in_a_log(data, capsys):
    Path("heating.py").write_text("def rule(seen): return 'on' if seen['cold'] > 0 else 'off'")
    flags = [f"--{role}={column}" for role, column in ROLES.items()]
    assert evaluate.main(["--policy=heating:rule", "--dataset=log.csv", *flags]) == 0
    assert "heating:rule is better than the logging policy." in capsys.readouterr().out


def test_the_manuals_examples_give_the_verdicts_that_it_says(capsys):
    page = (Path(__file__).parents[2] / "docs/comparing.md").read_text("utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
    verdicts = re.findall("Verdict: (.*)", capsys.readouterr().out)
    assert verdicts == ["damped is better than today.", "this log cannot tell."]

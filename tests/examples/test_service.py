import contextlib
import http.client
import json
import math
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from rl_train import logged
from rl_train.serving import DecisionLog

pytestmark = pytest.mark.slow

pytest.importorskip("fastapi")
pytest.importorskip("uvicorn")

EXAMPLES = Path(__file__).parents[2] / "examples"
VISITOR = {"features": {"age": 30}}
BAD_REQUESTS = [
    ("/decide", {"features": {}}, "age"),
    ("/decide", {"features": {"age": "old"}}, "old"),
    ("/decide", {"features": {"age": [1]}}, "age"),
    ("/decide", {"features": {"age": math.inf}}, "age"),
    ("/decide", {"features": {"age": 10**400}}, "age"),
    ("/decide", {"features": {"age": "\ud83d"}}, "age"),
    ("/decide", VISITOR | {"allowed": ["fax"]}, "no arm 'fax'"),
    ("/decide", VISITOR | {"allowed": []}, "No arm is allowed"),
    ("/decide", VISITOR | {"alowed": ["call"]}, "alowed"),
    ("/decide", {"age": math.nan}, "features"),
    ("/decide", VISITOR | {"\ud83d": 1}, "body"),
    ("/rank", VISITOR, "k"),
    ("/rank", VISITOR | {"k": 3}, "only 2 arm(s)"),
    ("/reward", {"decision_id": "x", "reward": math.nan}, "reward"),
    ("/reward", {"decision_id": "x", "reward": "much"}, "reward"),
]


def post(connection, path, body=None):
    connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
    response = connection.getresponse()
    return response.status, json.loads(response.read())


def learn(command, log):
    columns = ["--action=arm", "--reward=reward", "--model=model"]
    assert logged.main([command, f"--log={log}", *columns]) == 0


def printed(process, pattern):
    deadline = time.monotonic() + 200
    while not (found := re.search(pattern, text := Path("output").read_text(), re.DOTALL)):
        assert process.poll() is None and time.monotonic() < deadline, text
        time.sleep(0.05)
    return found


@contextlib.contextmanager
def two_workers(decisions):
    """An open connection to each worker. The decisions that found them go into `decisions`."""
    command = [sys.executable, "-m", "uvicorn", "service:app", f"--app-dir={EXAMPLES}"]
    command += ["--host=127.0.0.1", "--port=0", "--workers=2", "--no-access-log"]
    command += ["--timeout-keep-alive=600", "--timeout-worker-healthcheck=600"]
    with contextlib.ExitStack() as stack:
        output = stack.enter_context(Path("output").open("w"))
        process = stack.enter_context(subprocess.Popen(command, stdout=output, stderr=output))
        stack.callback(process.terminate)
        port = int(printed(process, r"127\.0\.0\.1:(\d+)")[1])
        printed(process, "startup complete.*startup complete")
        workers, deadline = {}, time.monotonic() + 200
        while len(workers) < 2:
            assert time.monotonic() < deadline
            connection = http.client.HTTPConnection("127.0.0.1", port, timeout=200)
            stack.callback(connection.close)
            decisions.append(choice := post(connection, "/decide", VISITOR)[1])
            if workers.setdefault(choice["worker"], connection) is not connection:
                connection.close()
        yield list(workers.values())


def test_two_workers_log_everything_refuse_bad_requests_and_both_take_up_an_update(monkeypatch):
    for name in ("MODEL", "STATE", "WINDOW"):
        monkeypatch.delenv(name, raising=False)
    rows = [f"{arm},{int(arm == 'email')},{age}" for arm in ("email", "call") for age in range(60)]
    Path("log.csv").write_text("\n".join(["arm,reward,age", *rows]))
    learn("fit", "log.csv")
    decisions = []

    def decide(connection, **more):
        status, choice = post(connection, "/decide", VISITOR | more)
        assert status == 200
        decisions.append(choice)
        return choice

    def favourite(connection):
        choice = decide(connection)
        other = {"email": "call", "call": "email"}[choice["arm"]]
        return choice["arm"] if choice["probability"] > 0.5 else other

    def exported():
        with contextlib.closing(
            DecisionLog("service/decisions.sqlite", window=0, clock=lambda: time.time() + 3600)
        ) as later:
            later.export("served.jsonl")
        return list(map(json.loads, Path("served.jsonl").read_text().splitlines()))

    with two_workers(decisions) as workers, ThreadPoolExecutor(2) as pool:
        assert list(map(favourite, workers)) == ["email", "email"]
        for path, body, cause in BAD_REQUESTS:
            status, answer = post(workers[0], path, body)
            assert status == 422 and cause in answer["detail"], (body, answer)

        def call(connection):
            return [decide(connection, allowed=["call"])["decision_id"] for _ in range(30)]

        def reward(connection, ids):
            bodies = ({"decision_id": each, "reward": 10} for each in ids)
            return [post(connection, "/reward", body)[1]["counted"] for body in bodies]

        # Both workers write at once, and each takes the rewards for the other's decisions.
        first, second = pool.map(call, workers)
        assert list(pool.map(reward, workers, [second, first])) == [[True] * 30] * 2
        assert reward(workers[0], [first[0], "unknown"]) == [False, False]

        exported()
        learn("update", "served.jsonl")
        assert list(map(favourite, workers)) == ["email", "email"]
        assert post(workers[0], "/reload")[0] == 200
        assert list(map(favourite, workers)) == ["call", "call"]

        Path("model/model.npz").write_text("damaged")
        status, answer = post(workers[1], "/reload")
        assert status == 409 and "damaged" in answer["detail"]
        assert list(map(favourite, workers)) == ["call", "call"]

        _, ranking = post(workers[0], "/rank", VISITOR | {"k": 2})
        assert sorted(choice["arm"] for choice in ranking) == ["call", "email"]
        decisions += ranking

    rewards = dict.fromkeys(first + second, 10)
    assert sorted(
        (row["decision_id"], row["arm"], row["propensity"], row["reward"]) for row in exported()
    ) == sorted(
        (each["decision_id"], each["arm"], each["probability"], rewards.get(each["decision_id"], 0))
        for each in decisions
    )

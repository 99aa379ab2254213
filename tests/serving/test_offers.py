import itertools
import json
import re
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from rl_train import UserError, logged
from rl_train.logged.log import Columns, Log
from rl_train.serving import DecisionLog, Server

ARMS = [str(uuid.UUID(int=number)) for number in range(1, 1001)]
HALVES = np.random.default_rng(0).permuted([ARMS] * 2, axis=1)[:, :500].tolist()
OFFERS = {
    "all": lambda number: None,
    "all but a few": lambda number: ARMS[:number] + ARMS[number + 3 :],
    "one": lambda number: [ARMS[number]],
    "a few": lambda number: ARMS[number::50],
    "a segment's own": lambda number: HALVES[number % 2],
}


@pytest.fixture
def served(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first = pd.DataFrame({"arm": ARMS * 3, "reward": np.arange(3000) % 2})
    logged.fit(first, action="arm", reward="reward", model="model")

    def serve(offers):
        server = Server("model", log=(log := DecisionLog("log.sqlite", window=0)))
        for allowed in offers:
            server.decide({}, allowed)
        log.export("served.jsonl")
        log.close()
        return Path("served.jsonl").read_text().splitlines()

    return serve


def offered(lines):
    Path("read.jsonl").write_text("\n".join(lines))
    log = Log(Path("read.jsonl"), Columns("arm", "reward"))
    masks, places = log.offers.masks({arm: index for index, arm in enumerate(ARMS)})
    return log.find_arms(), [set(itertools.compress(ARMS, mask)) for mask in masks[places]]


def test_rows_stay_small_and_are_read_back_in_any_order(served):
    offers = [offer(number) for number in range(60) for offer in OFFERS.values()]
    lines = served(offers)
    assert max(map(len, lines[10:])) < 480
    assert Path("log.sqlite").stat().st_size < 100_000 + 300 * len(offers)
    lines = [
        re.sub(r'"rl_train_time": "[^"]*", ', "", line) for line in lines
    ]  # It would sort them.
    assert offered(lines[::-1])[1] == [set(each or ARMS) for each in offers[::-1]]


def test_arms_that_no_row_offers_are_not_the_logs_and_a_damaged_mask_is_refused(served):
    lines = served([ARMS[:30], ARMS[10:40]])
    assert offered(lines)[0] == ARMS[:40]
    row = json.loads(lines[1])
    with pytest.raises(UserError, match=r"line 2.*damaged"):
        offered([lines[0], json.dumps(row | {"allowed_arms": row["allowed_arms"][:38]})])

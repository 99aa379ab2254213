import json

import pytest

from rl_train import UserError
from rl_train.distributed import cluster

TWO = ["localhost:1", "localhost:2"]
FIRST = {"type": "worker", "index": 0}


def test_the_chief_is_host_0_and_the_workers_follow_it(monkeypatch):
    jobs = {"worker": TWO, "chief": ["localhost:3"]}
    monkeypatch.setenv("TF_CONFIG", json.dumps({"cluster": jobs, "task": FIRST}))
    found = cluster.for_hosts(3)
    assert found.name(found.index) == "host 1 (localhost:1)"
    assert [str(cluster.subfolder(index)) for index in (0, 1)] == [".", "hosts/1"]
    with pytest.raises(UserError, match="hosts is 2, and TF_CONFIG names 3"):
        cluster.for_hosts(2)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("", "TF_CONFIG must name them"),
        ("{'cluster'", "is not JSON"),
        ([], 'has no "cluster"'),
        ({"cluster": {"worker": TWO}}, 'has no "task"'),
        ({"cluster": {"worker": TWO, "ps": []}, "task": FIRST}, 'has the job "ps"'),
        ({"cluster": {"worker": ["localhost", 1]}, "task": FIRST}, 'a list of "host:port"'),
        ({"cluster": {"worker": TWO[:1] * 2}, "task": FIRST}, "the same address"),
        ({"cluster": {"chief": TWO}, "task": FIRST}, "more than one chief"),
        ({"cluster": {"worker": TWO}, "task": FIRST | {"index": 2}}, "not in its cluster"),
    ],
)
def test_a_malformed_tf_config_is_refused_only_where_it_is_needed(monkeypatch, config, message):
    monkeypatch.setenv("TF_CONFIG", config if isinstance(config, str) else json.dumps(config))
    assert cluster.named() is None
    with pytest.raises(UserError, match=message):
        cluster.for_hosts(2)

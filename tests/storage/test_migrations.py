"""How release 2 spelled the keywords of a user's own class."""

import pytest

from rl_train.configuration.operative_config import differences
from rl_train.storage.migrations import comparable

AGENT, ALPHA = "train_eval.agent", "LinUCB.alpha"


@pytest.mark.parametrize(
    ("stored", "today"),
    [
        ({AGENT: "<Mine with [{'alpha': 2}]>"}, "<Mine>"),
        ({AGENT: "@agent/Mine", "agent/Mine.alpha": "2"}, "@Mine"),
    ],
)
def test_the_same_keywords_are_the_same_and_others_are_not(stored, today):
    def found(now):
        header = {"settings": stored, "reads_info": True}
        return differences(comparable(header, now, set(now)), now, set(now))

    assert found({AGENT: today, ALPHA: "2.0"}) == []
    assert found({AGENT: today, ALPHA: "3.0"}) == ["LinUCB.alpha: 2 there, 3.0 here"]
    assert len(found({AGENT: today, ALPHA: "2.0", "LinUCB.half_life": "9.0"})) == 1
    assert found({AGENT: "@Other", ALPHA: "2.0"})

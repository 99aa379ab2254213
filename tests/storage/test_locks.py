import threading

import pytest

from rl_train.errors import UserError
from rl_train.storage.locks import locked


def test_a_second_writer_is_refused_or_waits_its_turn(tmp_path):
    order = []

    def write():
        with locked(tmp_path):
            order.append("second")

    with locked(tmp_path):
        (waiting := threading.Thread(target=write)).start()
        refused = pytest.raises(UserError, match="Another process is training")
        with refused, locked(tmp_path, doing="training"):
            pass
        waiting.join(0.05)
        order.append("first")
    waiting.join()
    assert order == ["first", "second"]

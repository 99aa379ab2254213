from datetime import datetime, timedelta

import numpy as np
import pytest

from rl_train.errors import UserError
from rl_train.tables.time_order import Order

TIMES = [datetime(2026, 1, 25) + timedelta(hours=13 * n) for n in range(24)]
OLDEST_FIRST = list(range(24))
SHUFFLED = np.random.default_rng(0).permutation(24).tolist()


@pytest.fixture
def log_of(table_of):
    def write(name, order, spell=str):
        return table_of(f"{name},n\n" + "".join(f'"{spell(TIMES[n])}",{n}\n' for n in order))

    return write


@pytest.mark.parametrize(
    ("name", "order", "spell"),
    [
        ("timestamp", SHUFFLED, str),
        ("Event Time", SHUFFLED, lambda time: int(time.timestamp() * 1000)),
        ("date", SHUFFLED, lambda time: (time - datetime(1899, 12, 30)) / timedelta(days=1)),
        ("time", OLDEST_FIRST[::-1], lambda time: f"{TIMES.index(time)}:30:00"),
        ("", SHUFFLED, str),
        ("wann", OLDEST_FIRST[::-1], lambda time: f"{time:%d.%m.%Y %H:%M}"),
        ("created_at", OLDEST_FIRST[::-1], lambda time: f"{time:%m/%d/%Y %I:%M %p}"),
        ("date", OLDEST_FIRST[::-1], datetime.date),
    ],
)
def test_rows_are_put_oldest_first(log_of, name, order, spell):
    table = log_of(name, order, spell)
    assert table.sort_by_likely_time(["n"]).was_changed
    assert table.numbers("n").tolist() == OLDEST_FIRST
    assert f"line {order.index(0) + 2}," in table.place(0, "n")


def test_a_date_that_may_be_the_users_sorts_nothing_until_it_is_named(log_of):
    table = log_of("signup_date", SHUFFLED)
    assert table.sort_by_likely_time([]) == Order(doubt="signup_date")
    assert table.numbers("n").tolist() == SHUFFLED
    table.sort_by_time("signup_date")
    assert table.numbers("n").tolist() == OLDEST_FIRST


def test_a_duration_and_a_log_in_order_raise_no_doubt(log_of):
    assert log_of("time", SHUFFLED, lambda time: time.hour).sort_by_likely_time([]) == Order()
    order = log_of("timestamp", OLDEST_FIRST).sort_by_likely_time([])
    assert order == Order("timestamp", times={"timestamp"})


def test_zones_count(table_of):
    table = table_of("t,n\n2026-01-01T09:00:00Z,1\n2026-01-01T10:00:00+02:00,0\n")
    table.sort_by_time("t")
    assert table.numbers("n").tolist() == [0, 1]


@pytest.mark.parametrize(
    ("times", "words"),
    [
        ("2026-01-02 soon", "line 3, column 't': 'soon' is not a time"),
        ("23:10 23:50 00:20", "times of day cannot order"),
        ("01/02/2026 02/01/2026", "the day or the month"),
    ],
)
def test_doubtful_times_are_refused(table_of, times, words):
    with pytest.raises(UserError, match=words):
        table_of("t\n" + times.replace(" ", "\n")).sort_by_time("t")

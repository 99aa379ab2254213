import pytest
from episode_logs import read, shape

from rl_train import UserError


def ends(rows, **settings):
    """Each row is its episode, action, reward and flag, with _ for an empty cell."""
    lines = [f"{n},{','.join(row).replace('_', '')}" for n, row in enumerate(rows.split())]
    text = " ".join(["x,episode,action,reward,end", *lines])
    return read(text, observation="x", **({"terminated": "end"} | settings))


@pytest.mark.parametrize(
    ("rows", "expected", "returns"),
    [
        ("a010 a121 b030 b140", ">T >|", [3, 7]),
        ("a01n a12y b03_ b14_", ">T >|", [3, 7]),
        ("a011 a121 a121 b030 b140", ">>T >|", [5, 7]),  # on every row
        ("a010 a121 a030 a140", ">T >|", [3, 7]),  # The id goes on.
        ("a010 a121 a001 a001 b030 b140", ">T >|", [3, 7]),  # padding
        ("a010 a121 a___ b030 b___", ">To >o", [3, 3]),
        ("a010 a121 a__1 a__1 b030 b1_0", ">To >o", [3, 3]),
        ("a010 a120 a_51 b030 b_00", ">To >o", [8, 3]),  # The last state has the flag and a payoff.
        ("a010 a120 a0_1 b___", ">To", [3]),
        ("a010 a121 a___ a030 a140", ">To >|", [3, 7]),
    ],
)
def test_episodes_end_as_the_rows_say(rows, expected, returns):
    recording = ends(rows)
    assert (shape(recording), recording.returns.tolist()) == (expected, returns)


def test_a_stream_is_cut_at_its_flags():
    rows = "a010 a121 a031 a040 a150"
    assert shape(ends(rows, episode="")) == ">T T >|"
    assert shape(ends(rows, episode="", terminated=None, truncated="end")) == ">| | >|"
    assert shape(ends("a011 a121 b030 b140", terminated=None, truncated="end")) == ">| >|"


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a010 a1_0 a010", r"row 2, column 'reward': the value is missing"),
        ("a010 a_10 a010", r"row 2, column 'action': the value is missing"),
        ("a010 a111 b010 b1_1", r"row 4, column 'reward': the value is missing"),
        ("a0_0 a110 b0_0 b110", "move this column up"),
        ("a010 a112", "row 2, column 'end': '2' is not true or false"),
        ("a010 a111 a111", "row 3.*yet there is a reward"),
        ("a011 " * 9 + "a010", "nearly every row"),
    ],
)
def test_doubtful_rows_are_refused(rows, message):
    with pytest.raises(UserError, match=message):
        ends(rows)

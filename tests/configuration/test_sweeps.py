import pytest

from rl_train import UserError
from rl_train.configuration.sweeps import combinations


def test_sweeps_multiply_and_keep_gin_values_as_text():
    sweeps = ["a/B.c = [1e-3, 0.001, (1, 2)]", "train_eval.agent=[@LinUCB]", "D.e=['x, y', @s/F()]"]
    assert [list(values.values()) for values in combinations(sweeps)] == [
        [first, "@LinUCB", last] for first in ("0.001", "(1, 2)") for last in ("'x, y'", "@s/F()")
    ]
    assert combinations([]) == [{}]


@pytest.mark.parametrize(
    ("sweeps", "message"),
    [
        (["A.b=1,2"], "a setting and a list"),
        (["A.b=[]"], "a setting and a list"),
        (["A.b=[1"], "a setting and a list"),
        (["A.b=[1]", "A.b=[2]"], "swept twice"),
        ([f"A.b{index}={list(range(10))}" for index in range(9)], "1,000,000,000 combinations"),
    ],
)
def test_a_sweep_that_cannot_be_run_is_refused(sweeps, message):
    with pytest.raises(UserError, match=message):
        combinations(sweeps)

import numpy as np

from rl_train.evaluate import changes


def test_the_observation_that_explains_a_change_comes_first():
    random = np.random.default_rng(0)
    room = random.choice(["attic", "cellar"], 400).astype(object)
    seen = {"noise": random.normal(size=400), "room": room, "empty": np.full(400, np.nan)}
    old = random.uniform(0, 1, (400, 2))
    change = changes.find(seen, old, old + np.outer(room == "cellar", [0, 5]))
    first = change.profiles[0]
    assert (first.observation, first.action) == ("room", "action_1")
    assert first.ranges[first.most_changed] == "cellar"
    assert change.share == np.mean(room == "cellar") and len(change.profiles) == 2


def test_a_set_point_and_gaps_each_get_one_range():
    level = np.concatenate([np.linspace(-1e-6, 1e-6, 70), np.linspace(1, 9, 20), [np.nan] * 10])
    change = changes.find({"level": level}, np.zeros(100, int), (level > 0.5).astype(int))
    (profile,) = change.profiles
    assert (profile.ranges[0], profile.ranges[-1]) == ("0.0", "missing")
    assert profile.steps[0] == 70 and change.switches == [("0", "1", 0.2)]

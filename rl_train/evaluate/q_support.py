"""What a log has tried, judged by trees that predict the logger's action."""

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import Ridge

from rl_train.evaluate.q_steps import Steps, columns_of

_TREES, _LEAF = 16, 30


def follows_a_rule(steps: Steps, seed: int) -> np.ndarray:
    """For each part of the action, whether the logger chose it with next to no noise.

    The rule may know the time and the step before, as a schedule, a thermostat or a PI loop does.
    """
    states, actions = steps.states[steps.state], steps.spread_out(steps.logged)
    known = np.hstack([states, np.roll(np.hstack([states, actions]), 1, axis=0)])
    known = np.column_stack([known, steps.time / (steps.time.max() + 1)])
    is_test = np.arange(len(known)) // 25 % 4 == 3
    found = []
    for part, count in zip(steps.logged.T, steps.choices, strict=True):
        is_free = np.ones(len(part), bool) if count else (part.min() < part) & (part < part.max())
        is_free |= is_free.mean() < 0.1
        target = columns_of(part, count)
        line = Ridge(1e-6).fit(known[is_free], target[is_free]).predict(known)
        inputs = np.column_stack([known, line])
        forest = ExtraTreesRegressor(
            _TREES, min_samples_leaf=2, max_features=0.5, random_state=seed
        )
        guess = forest.fit(inputs[~is_test], target[~is_test].squeeze()).predict(inputs[is_test])
        guess = guess.reshape(len(guess), -1)
        if count:
            is_wrong = guess.argmax(1) != target[is_test].argmax(1)
            sure = guess.max(1)
            # Trees miss a rule only near its borders, and noise strikes where they are sure too.
            wrong, surely_wrong = is_wrong.mean(), is_wrong[sure >= np.median(sure)].mean()
            found.append(wrong < 0.2 and surely_wrong < 0.002 + wrong / 5)
        else:
            misses = np.abs(guess[:, 0] - part[is_test])
            found.append(np.quantile(misses, 0.75) < 0.08)
    return np.array(found)


def untried(steps: Steps, seed: int) -> np.ndarray:
    """For each step, whether the log lacks the policy's action in the states like its own."""
    states, actions = steps.states[steps.state], steps.spread_out(steps.logged)
    forest = ExtraTreesRegressor(
        _TREES, min_samples_leaf=_LEAF, max_features=min(states.shape[1], 8), random_state=seed
    )
    some = slice(None, None, -(-len(states) // 20_000))
    leaves = forest.fit(states[some], actions[some].squeeze()).apply(states).T
    misses = np.abs(forest.predict(states).reshape(actions.shape) - actions).mean(0)
    places = np.cumsum([columns_of(np.zeros(1), count).size for count in steps.choices]) - 1
    is_untried = np.zeros(len(states), bool)
    for logged, chosen, count, miss in zip(
        steps.logged.T, steps.chosen.T, steps.choices, misses[places], strict=True
    ):
        # Sorted by leaf and then by action, a leaf's nearest action is found by bisection.
        reach = 0.5 if count else max(miss / 2, 0.01)
        chosen = chosen.clip(logged.min() - 2 * reach, logged.max() + 2 * reach)
        votes = np.zeros(len(states))
        for offset in leaves * (np.ptp(logged) + 4 * reach):
            tried, wanted = np.sort(offset + logged), offset + chosen
            votes += tried.searchsorted(wanted + reach) > tried.searchsorted(wanted - reach)
        is_untried |= votes < _TREES / 8
    return is_untried

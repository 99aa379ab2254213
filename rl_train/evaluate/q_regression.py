"""Least-squares fitted Q evaluation on one random basis, by backward induction.

V is linear in k features of the state, and Q in those and in their products with features of the
action. So one step back in time is an affine map of V's weights, which is solved for once.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from sklearn.metrics import euclidean_distances

from rl_train.evaluate.q_steps import Steps, distinct_rows

_CENTRES, _PRODUCTS = 250, 300
_MOST_BACKUPS, _PERIODS = 1_000, 12


@dataclass(frozen=True)
class Worth:
    """What one fit says of one policy."""

    value: float
    influence: np.ndarray
    """How far each episode's luck has moved the value."""
    misfit: float
    """The Bellman errors that are not noise, added up over an episode as if independent."""
    visits: np.ndarray
    """How often an episode comes to each step's state in each period of time: [steps, periods]."""


def fit(
    steps: Steps,
    in_time: np.ndarray,
    emphasis: np.ndarray,
    width: float,
    ridge: float,
    random: np.random.Generator,
) -> tuple[Worth, Worth]:
    """The policy's worth and the logger's.

    `in_time` is the chance that the time limit allows each step, and `width` is the kernel's.
    `emphasis` is each step's weight in the fit, which depends on its state alone and averages 1.
    """
    regression = _Regression(steps, emphasis, *_basis(steps, emphasis, width, random), ridge)
    return regression.worth(steps.chosen, in_time), regression.worth(steps.logged, in_time)


def by_counting(steps: Steps, actions: np.ndarray, in_time: np.ndarray) -> float:
    """The value in a table of states, with no smoothing. An untried action does as the logger's."""
    size = len(steps.states)
    is_same = (np.abs(steps.logged - actions) < 0.5).all(1)

    def shares(counts: np.ndarray) -> np.ndarray:
        weight = counts * np.where(is_same, 1, 1e-9)
        return weight / np.bincount(steps.state, weight)[steps.state].clip(1e-99)

    goes_on = steps.next_state >= 0
    chance = shares(goes_on | steps.terminated)
    move = np.diag(1 - np.bincount(steps.state, chance, size))  # With no outcome, a state stays.
    np.add.at(move, (steps.state[goes_on], steps.next_state[goes_on]), chance[goes_on])
    mean = steps.reward.mean()
    paid = shares(np.ones(len(chance))) * (steps.reward - mean)
    reward = mean + np.bincount(steps.state, paid, size)
    return float(_induct(move, reward, np.zeros(size), in_time)[0][steps.first_state].mean())


def _basis(
    steps: Steps, emphasis: np.ndarray, width: float, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Nyström features of a Matérn kernel, and the squared norm of each under that kernel.

    They are orthonormal over the steps, and the smoothest come first, after the constant 1.
    """
    states = steps.states
    share = np.bincount(steps.state, emphasis, len(states)) / emphasis.sum()
    centres = np.unique(
        steps.state if steps.is_table else random.choice(len(states), _CENTRES, p=share)
    )
    distance = euclidean_distances(states, states[centres]) * np.float32(3**0.5 / width)
    kernel = ((1 + distance) * np.exp(-distance)).astype(float)
    if steps.is_table:  # States that come up again and again need not be like their neighbours.
        kernel[centres, np.arange(len(centres))] += 0.1
    values, vectors = np.linalg.eigh(kernel[centres])
    is_kept = values > 1e-7 * values[-1]
    whitening = vectors[:, is_kept] / np.sqrt(values[is_kept])
    kernel -= share @ kernel
    values, vectors = np.linalg.eigh(whitening.T @ ((kernel.T * share) @ kernel) @ whitening)
    kept = np.flatnonzero(values > 1e-9)[::-1]
    features = kernel @ (whitening @ vectors[:, kept] / np.sqrt(values[kept]))
    return np.insert(np.float32(features), 0, 1, axis=1), np.append(1, 1 / values[kept])


class _Regression:
    """Of the reward and of the next state's features, on the state and the action.

    Steps that agree in the state and in both actions are one cell, with one row of features.
    """

    def __init__(
        self,
        steps: Steps,
        emphasis: np.ndarray,
        basis: np.ndarray,
        roughness: np.ndarray,
        ridge: float,
    ):
        self.steps, self.emphasis, self.basis = steps, emphasis, basis
        self.cell = distinct_rows(np.column_stack([steps.state, steps.logged, steps.chosen]))[1]
        self.example = np.unique(self.cell, return_index=True)[1]
        self.count = np.bincount(self.cell, emphasis)
        self.here = basis[steps.state[self.example]]
        self.products = self._products(steps.logged)
        features = np.hstack([self.here, *self.products])
        blocks = [roughness[: block.shape[1]] for block in self.products]
        penalty = np.diag(ridge * np.concatenate([[0], roughness[1:], *blocks]))

        def gram(counts: np.ndarray) -> np.ndarray:
            used = np.flatnonzero(counts)
            weighted = features[used] * np.sqrt(counts[used, None], dtype=np.float32)
            return weighted.T @ weighted

        # The last step before a cut or a gap tells of the reward alone.
        goes_on = steps.next_state >= 0
        self.has_outcome = goes_on | steps.terminated
        known = np.bincount(self.cell, emphasis * self.has_outcome)
        of_outcomes = gram(known) + penalty
        self.inverse = np.linalg.inv(of_outcomes)
        mean = steps.reward.mean()
        self.inverse_of_all = np.linalg.inv(of_outcomes + gram(self.count - known))
        paid = np.bincount(self.cell, emphasis * (steps.reward - mean))
        self.reward = self.inverse_of_all @ np.einsum("ij,i", features, paid)
        self.reward[0] += mean
        moves = sparse.csr_array(
            (np.float32(emphasis[goes_on]), (self.cell[goes_on], steps.next_state[goes_on])),
            shape=(len(known), len(basis)),
        )
        # Fitting the change keeps rounding from leaking probability at every step.
        change = moves @ basis - self.here * known[:, None].astype(np.float32)
        change[:, 0] = -np.bincount(self.cell, emphasis * steps.terminated)
        size = basis.shape[1]
        self.next = self.inverse @ (features.T @ change - penalty[:, :size])
        self.next[:size] += np.eye(size)
        leverage = np.einsum("ij,ij->i", features @ np.float32(self.inverse_of_all), features)
        self.features, self.leverage = features, (emphasis * leverage[self.cell]).clip(0, 0.9)

    def _products(self, actions: np.ndarray) -> list[np.ndarray]:
        """For each feature of the cells' actions, its products with the first of the state's."""
        steps = self.steps
        actions, chosen = actions[self.example], steps.chosen[self.example]
        is_choice = np.array(steps.choices) > 0
        plain = (steps.spread_out(actions) - steps.spread_out(steps.logged).mean(0)) / 2
        plain = np.hstack([plain, (actions[:, ~is_choice] ** 2 - 1) / 16], dtype=np.float32)
        plain = plain[:, :1] * 1.4 if steps.choices == [2] else plain  # The other is its opposite.
        size = max(_PRODUCTS // plain.shape[1], 1)
        products = [self.here[:, :size] * feature[:, None] for feature in plain.T]
        if not steps.is_steady:  # Steps that match its draws would favour its commonest action.
            return products
        # Q matters only at the policy's action, which so gets a term of its own in every state.
        apart = np.where(
            is_choice, actions != chosen, -np.expm1(-((actions - chosen) ** 2) / 2) / 4
        )
        return [self.here * np.float32(apart.mean(1, keepdims=True) / 2), *products]

    def worth(self, actions: np.ndarray, in_time: np.ndarray) -> Worth:
        steps, basis = self.steps, self.basis
        size = basis.shape[1]
        is_logger = actions is steps.logged
        products = np.hstack(self.products if is_logger else self._products(actions))
        weighted = self.here.T * np.float32(self.count / self.count.sum())
        # From Q's weights to those of V(s) = Q(s, action).
        acting = np.hstack([np.eye(size), weighted @ products])
        first = basis[steps.first_state].mean(0, dtype=float)
        move = acting @ self.next
        move = move if is_logger else _without_growth(move)
        value, ahead, visited, counted = _induct(move, acting @ self.reward, first, in_time)

        # Each step's weight in the value, times what the fit would have missed without that step.
        on_next, on_reward = (
            (self.features @ np.float32(inverse @ (acting.T @ visited)))[self.cell]
            for inverse in (self.inverse, self.inverse_of_all)
        )
        of_next, of_reward = self._surprises(ahead, counted)
        luck = (on_next * of_next + on_reward * of_reward).sum(1)
        luck *= self.emphasis / (1 - self.leverage)
        surprise = of_next + of_reward
        # Which actions happened to be drawn is luck too.
        of_action = np.float32((self.next @ ahead + np.outer(self.reward, counted))[size:])
        advantage = products @ of_action - self.here @ np.float32(acting[:, size:] @ of_action)
        met = (self.here @ np.float32(visited))[self.cell] * self.emphasis[:, None] / len(luck)
        luck += (met * advantage[self.cell]).sum(1)
        starts = basis[steps.first_state] @ value
        visits = met * counted
        # Like steps share the fit's error, and not their noise.
        one, other = steps.twins
        shared = (visits[one].clip(0) * surprise[one] * surprise[other]).mean(0).sum()
        return Worth(
            value=float(starts.mean()),
            influence=np.bincount(steps.episode, luck) + (starts - starts.mean()) / len(starts),
            misfit=float(np.sqrt(max(shared, 0) * len(self.cell))),
            visits=visits,
        )

    def _surprises(self, ahead: np.ndarray, counted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The two parts of each step's temporal difference: [steps, periods]."""
        steps, goes_on = self.steps, self.steps.next_state >= 0
        # The level of V and of the rewards can be too large for float32.
        level, shape = ahead[0], ahead[1:]
        chance = np.einsum("ij,j", self.features, self.next[:, 0])[self.cell]
        paid = np.einsum("ij,j", self.features, self.reward)[self.cell]
        expected = (self.features @ np.float32(self.next[:, 1:] @ shape))[self.cell]
        later = (self.basis[:, 1:] @ np.float32(shape))[steps.next_state] * goes_on[:, None]
        of_next = later - expected + np.outer(goes_on - chance, level)
        return of_next * self.has_outcome[:, None], np.outer(steps.reward - paid, counted)


def _without_growth(move: np.ndarray) -> np.ndarray:
    """No Markov chain has a mode that grows. One that a fit has, at the log's rim, must decay."""
    values, vectors = np.linalg.eig(move)
    grows = np.abs(values) > 1 + 1e-9
    if not grows.any():
        return move
    # But one that is near to a constant is the chance of going on, and only stays as it is.
    excess = values[grows] * (1 - np.abs(values[grows]) ** (np.abs(vectors[0, grows]) ** 2 - 2))
    return move - ((vectors[:, grows] * excess) @ np.linalg.inv(vectors)[grows]).real


def _induct(
    move: np.ndarray, reward: np.ndarray, first: np.ndarray, in_time: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """V's weights at the start. Then, with a column for each period of time: their mean one step
    ahead, the sum of the features that an episode meets, and the mean of `in_time`.
    """
    size, stride = len(move), -(-len(in_time) // _MOST_BACKUPS)
    affine = np.block([[move, reward[:, None]], [np.zeros(size), 1]])
    affine = np.linalg.matrix_power(affine, stride)
    move, reward = affine[:size, :size].copy(), affine[:size, size]
    counts = np.add.reduceat(in_time, np.arange(0, len(in_time), stride)) / stride
    values, met = np.zeros((2, len(counts) + 1, size))
    met[0] = first * stride
    for time in range(len(counts)):
        met[time + 1] = met[time] @ move
    for time in reversed(range(len(counts))):
        values[time] = counts[time] * reward + move @ values[time + 1]
    edges = np.unique(np.int64(np.linspace(0, 1, _PERIODS + 1) ** 2 * len(counts)))

    def sums(rows: np.ndarray) -> np.ndarray:
        return np.add.reduceat(rows, edges[:-1]).T

    lengths = np.diff(edges)
    return values[0], sums(values[1:]) / lengths, sums(met[:-1]), sums(counts) / lengths

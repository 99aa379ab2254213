"""Grows trees with LightGBM on what a model has left unexplained, as far as held-out rows agree."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rl_train.bandit_model.forest import DEPTH, LEAVES, MAX_TREES_EACH, Forest
from rl_train.errors import UserError

_PATIENCE = 15  # rounds
_DRAWS = 8
_FIELDS = ("split_feature", "left_child", "right_child", "threshold", "leaf_value", "leaf_weight")
_PARAMETERS = {
    "objective": "l2",
    "metric": "none",
    "boost_from_average": False,
    "learning_rate": 0.15,
    "max_depth": DEPTH,
    "num_leaves": 16,
    "min_data_in_leaf": 10,
    "lambda_l2": 10.0,
    "feature_fraction_bynode": 0.5,
    "use_missing": False,  # The encoder gives gaps a feature of their own.
    # With one thread the trees are the same on any machine, and a fork is safe.
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "seed": 0,
    "verbosity": -1,
}


class NoLightGBM(UserError):
    pass


@dataclass
class Run:
    errors: list[float]
    """The squared error on the held-out rows, with no tree and after each."""
    text: str = ""
    """The trees, which as text take far less memory than LightGBM's own object."""

    def predict(self, inputs: np.ndarray, rounds: int) -> np.ndarray | float:
        if not self.text:
            return 0.0
        booster = _lightgbm().Booster(model_str=self.text)
        return booster.predict(inputs, num_iteration=rounds, num_threads=1)


@dataclass
class Problem:
    """The rows of one arm, or of all arms together."""

    arm: int
    inputs: np.ndarray
    targets: np.ndarray
    """In standard deviations, since LightGBM keeps them in float32."""
    weights: np.ndarray
    is_held_out: np.ndarray

    def of(self, arm: int, rows: np.ndarray | slice) -> "Problem":
        arrays = (self.inputs, self.targets, self.weights, self.is_held_out)
        return Problem(arm, *(array[rows] for array in arrays))

    def trial(self) -> Run:
        """Grows trees on the rows that are not held out, until the others stop gaining."""
        held = self.is_held_out
        targets, weights = self.targets[held], self.weights[held]
        errors = [weights @ targets**2]
        if held.all() or not held.any():
            return Run(errors)
        booster = self._booster(~held)
        data = booster.train_set.create_valid(self.inputs[held], targets, params=_PARAMETERS)
        booster.add_valid(data, "held out")

        def record(predicted: np.ndarray, _: Any) -> tuple[str, float, bool]:
            errors.append(weights @ (targets - predicted) ** 2)
            return "error", errors[-1], False

        while len(errors) <= min(MAX_TREES_EACH, int(np.argmin(errors)) + _PATIENCE):
            if not _add_tree(booster):
                break
            booster.eval_valid(record)
        return Run(errors, booster.model_to_string() if len(errors) > 1 else "")

    def trees(self, rounds: int) -> Forest:
        """From all the rows."""
        booster = self._booster(slice(None))
        for _ in range(rounds):
            _add_tree(booster)
        return as_forest(booster.model_to_string(), self.arm)

    def _booster(self, rows: np.ndarray | slice) -> Any:
        weights, lightgbm = self.weights[rows], _lightgbm()
        given = {"weight": weights / weights.mean(), "params": _PARAMETERS}
        data = lightgbm.Dataset(self.inputs[rows], self.targets[rows], **given)
        return lightgbm.Booster(_PARAMETERS, data)


def _add_tree(booster: Any) -> bool:
    """LightGBM says that it has finished whenever the root draws no feature worth a split."""
    return any(not booster.update() for _ in range(_DRAWS))


def _lightgbm() -> Any:
    """It takes a second to import, which a short log need not wait for."""
    try:
        import lightgbm
    except (ImportError, OSError) as error:
        raise NoLightGBM(
            f"Growing trees needs LightGBM, which cannot be loaded: {error}. It needs the "
            f"system's OpenMP library, which Debian calls libgomp1."
        ) from None
    return lightgbm


def as_forest(text: str, arm: int) -> Forest:
    """From LightGBM's text format, in which a child below 0 is the leaf ~child."""
    blocks = text.partition("end of trees")[0].split("\nTree=")[1:]
    records = [dict(line.split("=") for line in each.split("\n")[1:] if line) for each in blocks]
    records = [record for record in records if record["num_leaves"] != "1"]
    features = np.zeros((count := len(records), LEAVES - 1), np.int32)
    thresholds, values = np.zeros(features.shape), np.zeros((count, LEAVES))
    variances = np.zeros(count)
    for tree, record in enumerate(records):
        splits, left, right, cuts, leaves, weights = (
            np.array(record[name].split(), float if place > 2 else int)
            for place, name in enumerate(_FIELDS)
        )
        # A leaf above the last level is its own two children.
        ends = np.arange(-len(leaves), 0)
        children = np.stack([np.append(left, ends), np.append(right, ends)], axis=1)
        nodes = [np.zeros(1, int)]
        for _ in range(DEPTH):
            nodes.append(children[nodes[-1]].ravel())
        inner = np.concatenate(nodes[:-1]).clip(0)
        features[tree], thresholds[tree] = splits[inner], cuts[inner]
        values[tree], variances[tree] = leaves[~nodes[-1]], weights @ leaves**2 / weights.sum()
    return Forest(features, thresholds, values, np.full(count, arm, np.int32), variances)

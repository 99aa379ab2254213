"""Tells the figures that come from an environment's `info` from those that every run has."""

from collections.abc import Mapping
from typing import Any

SUCCESS = "is_success"
"""The one key of `info` that is logged without being listed."""
EVALUATION = "eval_"
EVAL_SUCCESS = EVALUATION + SUCCESS
SUM = "_sum"
"""After a key of `info`: its sum over an episode."""

RIVALS = {"baseline": "your controller", "random": "random policy"}
"""A summary may have `NAME_return` and `NAME_cut_at` for each."""

IN_ROWS = frozenset(
    {"step", "updates", "episodes", "return", "episode_length", "steps_per_second", "wall_time"}
    | {"eval_return", "eval_return_sd", "eval_episode_length", "eval_episodes", "eval_cut_at"}
    | {"cumulative_regret", "uniform_regret", "suboptimal_arm_rate", "stopped_early", "warm_start"}
)
IN_RESULTS = frozenset(
    {"format_version", "agent", "env", "seed", "steps", "parameters_sha256", "threads", "versions"}
    | {"experiment", "overrides", "source_step"}
    | {"random_return", "random_cut_at", "best_step", "best_eval_return", "findings"}
    | {"recommended_step", "last_eval_return", "eval_seed", "accepted_changes"}
    | {"baseline_return", "baseline_cut_at", "simulator_steps", "inner_loop"}
    | {"limits", "within_limits"}
)


def limited_name(key: str) -> str:
    """The figure that a limit on this key of `info` bounds."""
    return EVALUATION + key + SUM


def info_figures(result: Mapping[str, Any]) -> dict[str, float | None]:
    """Those of a summary or an evaluation's result. A metric row has the agent's figures too."""
    return {
        name: value
        for name, value in result.items()
        if name not in IN_ROWS and name not in IN_RESULTS and isinstance(value, float | None)
    }

"""An environment's time limit, and an early warning if it has none and ends no episode."""

from rl_train.errors import warn
from rl_train.interfaces import Env, TensorEnv
from rl_train.loop.metrics import Metrics
from rl_train.loop.settings import Plan

TIME_LIMIT_ADVICE = (
    "If it never ends, set GymEnv.max_episode_steps, or a tensor environment's max_episode_steps."
)
LONGEST_TIME_LIMIT = 1_000_000  # A longer one is a way of writing that there is none.
_LONG, _VERY_LONG = 1_000, 10_000


def time_limit(env: Env) -> int | None:
    """The most steps that an episode can have, where the environment says."""
    limit = env.max_episode_steps if isinstance(env, TensorEnv) else env.known_time_limit
    return limit if isinstance(limit, int) and limit <= LONGEST_TIME_LIMIT else None


class EndlessEpisodes:
    def __init__(self, env: Env, plan: Plan) -> None:
        self._is_watching = time_limit(env) is None
        # While none has ended, a quarter of a short run is enough to tell.
        self._patience = min(max(plan.num_steps // plan.env_count // 4, _LONG), _VERY_LONG)

    def check(self, metrics: Metrics) -> None:
        if not self._is_watching:
            return
        length = metrics.longest_open_episode()
        if length > _VERY_LONG or (length > self._patience and not metrics.totals()["episodes"]):
            self._is_watching = False
            warn(
                f"An episode has gone on for {length:,} steps, and the environment has no time "
                f"limit. No return is logged until it ends. {TIME_LIMIT_ADVICE}"
            )

"""Says early when an environment with no time limit does not end its episodes."""

from rl_train.errors import warn
from rl_train.interfaces import Env
from rl_train.training.driver import Driver
from rl_train.training.evaluation import TIME_LIMIT_ADVICE, time_limit
from rl_train.training.settings import Plan

_LONG, _VERY_LONG = 1_000, 10_000


class EndlessEpisodes:
    def __init__(self, env: Env, plan: Plan) -> None:
        self._is_watching = time_limit(env) is None
        # While none has ended, a quarter of a short run is enough to tell.
        self._patience = min(max(plan.num_steps // plan.env_count // 4, _LONG), _VERY_LONG)

    def look(self, driver: Driver) -> None:
        if not self._is_watching:
            return
        length = driver.metrics.longest_open_episode()
        if length > _VERY_LONG or (length > self._patience and not driver.totals()["episodes"]):
            self._is_watching = False
            warn(
                f"An episode has gone on for {length:,} steps, and the environment has no time "
                f"limit. No return is logged until it ends. {TIME_LIMIT_ADVICE}"
            )

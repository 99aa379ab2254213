"""A setup and its driver, and all their state as the parts of a checkpoint."""

import contextlib
import functools
import gc
import hashlib
import math
import warnings
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from rl_train import specs
from rl_train.components import wrappers
from rl_train.components.normalization import NORMALIZER
from rl_train.components.penalties import PENALTIES
from rl_train.distributed import multi_worker
from rl_train.distributed.multi_worker import SameWeights
from rl_train.errors import TrainingError, UserError, did_you_mean, warn
from rl_train.interfaces import Bandit, HostEnv
from rl_train.loop import examples, reuse, warm_start
from rl_train.loop.allowance import MOST_SIDE_BY_SIDE, UNLIMITED, Allowance, Ledger, Purpose
from rl_train.loop.driver import Driver, HostDriver, OfflineDriver, TensorDriver
from rl_train.loop.evaluation import EVALUATION_METRICS, HostEvaluator
from rl_train.loop.metrics import metrics_row
from rl_train.loop.row_evaluation import RowsEvaluator
from rl_train.loop.settings import Checkpoints, Plan
from rl_train.loop.setup import Setup, assign_all, make_agent
from rl_train.loop.signature import Signature
from rl_train.specs import Variables
from rl_train.storage.checkpoints import EXAMPLES, Parts
from rl_train.storage.figure_names import EVAL_SUCCESS, EVALUATION, SUCCESS, SUM
from rl_train.storage.run_folder import Row, StoredDefaults
from rl_train.vector import attributes, info_metrics
from rl_train.vector.host_envs import HostVectorEnv
from rl_train.vector.row_envs import RowsVectorEnv
from rl_train.vector.worker_envs import WorkerVectorEnv


class Trainer(Setup):
    """It serves any number of seeds, and compiles once unless its environment must be made anew."""

    def __init__(
        self, plan: Plan, evaluates: bool = True, began: StoredDefaults | None = None
    ) -> None:
        plan.check_sources()
        self.hosts = multi_worker.current(plan.devices.hosts)
        plan.devices.reserve()
        self._trained_on: Signature | None = None
        self._steps = 0
        self._build(plan, plan.episode_count if evaluates else 0, began)

    def _build(self, plan: Plan, eval_episodes: int, began: StoredDefaults | None) -> None:
        self._eval_episodes = eval_episodes
        self._built = reuse.BuiltState()
        self._stepped: HostVectorEnv | RowsVectorEnv | WorkerVectorEnv | None = None
        self._set_aside: dict[str, np.ndarray] = {}
        """The open episodes, while evaluation has the copies."""
        with self._built.recording():
            super().__init__(plan, eval_episodes, began, self._trained_on, plan.devices)
        with self._closing_on_error():
            try:
                self.driver = self._make_driver()
            except tf.errors.ResourceExhaustedError:
                raise UserError(
                    "The replay does not fit in the device's memory. Lower Replay.capacity, or "
                    "on a host environment set Devices.replay_on_host = True."
                ) from None
            self.driver.replay.check_room_to_save(plan.num_steps if self.agent.learns else 0)
            self._check_watched_metrics()
        self.same_weights = SameWeights(self.hosts, specs.named("", self._weights()))
        if self.evaluator:
            self.evaluator.info.warned = self.driver.info.warned

    def initialize(self, seed: int) -> None:
        envs = [self.env, self.eval_env] if self.evaluator else [self.env]
        may_remember = any(isinstance(env, HostEnv) and not env.forgets_at_reset for env in envs)
        if self._built.last_seed is not None and may_remember:
            self.build_again()
        self._built.initialize(self.agent, seed, lambda: make_agent(self.plan, self.signature))
        self.driver.initialize(self.hosts.own_seed(seed))
        self._set_aside = {}
        if self.copies:
            self.copies.disturbed.clear()

    @property
    def simulator_steps(self) -> int:
        """Of training, evaluation, the probe, and the replaying of open episodes."""
        replayed = self._stepped.replayed_steps if self._stepped else 0
        evaluated = self.evaluator.steps if self.evaluator else 0
        return self._steps + self.probe.steps + replayed + evaluated

    def count_from(self, earlier: int) -> None:
        """As a run begins or goes on. Each seed counts the probe, as if it were alone."""
        self._steps += earlier + self.probe.steps - self.simulator_steps
        if self.evaluator:
            self.evaluator.latest = None
        self.open_ledger(first_step=0, spent=0)

    def count(self, steps: int) -> None:
        self._steps += steps

    def open_ledger(self, first_step: int, spent: int) -> None:
        """Only a host environment's steps cost anything, and an offline run has none to compare."""
        plan, evaluator = self.plan, self.evaluator
        if (
            plan.eval_episodes == "auto"
            and isinstance(evaluator, HostEvaluator | RowsEvaluator)
            and not plan.offline
        ):
            ceiling = plan.rounded(plan.num_steps) - first_step - self.probe.steps
            is_obliged = isinstance(plan.eval_every, int)
            has_baseline = plan.baseline is not None
            evaluator.keep_to(
                Ledger(math.inf if is_obliged else ceiling, has_baseline, spent, evaluator.width)
            )

    @property
    def ledger(self) -> Ledger | None:
        return self.evaluator.ledger if self.evaluator else None

    def allowance(self, purpose: Purpose, kept: int = 0) -> Allowance:
        """It leaves room for `kept` more episodes."""
        if not (self.evaluator and self.ledger):
            return UNLIMITED
        return self.ledger.to_decide(purpose, self.driver.own_steps, self.evaluator.longest, kept)

    @property
    def replay_cost(self) -> int:
        """At most, for each copy that is borrowed, of its replay. Workers must not change it."""
        borrows = self.copies and self.copies.lends and not self.plan.eval_env
        shortest = np.sort(self._open_lengths())[:MOST_SIDE_BY_SIDE]
        return math.ceil(shortest.mean()) if borrows else 0

    def _open_lengths(self) -> np.ndarray:
        return self.driver.metrics.variables["open_length"].numpy()

    def train(self, steps: int) -> None:
        self.driver.run(steps)
        self._steps += 0 if self.plan.offline else steps

    def warm_start(self, source: Parts, seed: int, first_step: int) -> warm_start.Transfer:
        """Lays another run's weights over those from `initialize`."""
        variables = self.agent.policy_variables() | self.agent.learner_variables()
        transfer = warm_start.transfer(variables, source["policy"] | source["learner"])
        if not wrappers.core(self.agent).policy_variables().keys() - transfer.fresh:
            raise UserError(
                f"No weights of the source fit the policy of this {wrappers.name_of(self.agent)}."
            )
        if any(name.startswith(NORMALIZER) for name in transfer.fresh + transfer.unused):
            raise UserError(
                "The source's inputs were normalised otherwise, so its weights would mean "
                "something else here. Give both the same train_eval.normalize_observations."
            )
        self.agent.after_warm_start()
        self.driver.initialize(self.hosts.own_seed(seed), first_step)
        return transfer

    def ensure_update(self) -> None:
        """As a run begins, unless it is the start of a longer one, and must do as that would."""
        if (plan := self.plan).num_steps >= plan.budget_steps:
            self.driver.learner.ensure_update(plan.rounded(plan.num_steps) - self.driver.step)

    def evaluate(self, seed: int, allowance: Allowance = UNLIMITED) -> Row:
        """In the middle of training. `take_back_copies` must follow before that goes on."""
        if isinstance(self._stepped, HostVectorEnv | RowsVectorEnv) and not self.plan.eval_env:
            self._set_aside = self._set_aside or self._stepped.snapshot()
        if isinstance(self._stepped, HostVectorEnv) and self.copies:
            self.copies.cheapest_first = np.argsort(self._open_lengths(), kind="stable").tolist()
        return self.evaluate_weights(None, self.driver.step, seed, seed, allowance)

    def take_back_copies(self) -> None:
        """Replays the open episodes of those that evaluation has borrowed."""
        aside, self._set_aside = self._set_aside, {}
        if not (aside and self.copies and self.copies.disturbed):
            return
        assert isinstance(self._stepped, HostVectorEnv | RowsVectorEnv)
        assert isinstance(self.driver, HostDriver)
        for place in self.copies.disturbed:
            self._stepped.replace(place, self.copies.envs[place])
        rows = tuple(f"episode/{place}/" for place in self.copies.disturbed)
        self.copies.disturbed.clear()
        self.driver.replay_open_episodes({k: v for k, v in aside.items() if k.startswith(rows)})
        now = self._stepped.snapshot()
        if any(now[row + "number"] != aside[row + "number"] for row in rows):
            self.copies.lends = False  # So that training loses no more episodes.

    def evaluate_weights(
        self,
        weights: dict[str, np.ndarray] | None,
        step: int,
        run_seed: int,
        seed: int,
        allowance: Allowance = UNLIMITED,
    ) -> Row:
        assert self.evaluator is not None
        self.evaluator.info.expected_sums = set() if self.plan.eval_env else self.driver.info.seen
        with self.acting_with(weights):
            row = self.evaluator.evaluate(run_seed, step, seed, allowance)
        if self.driver.info.saw_success and not self.plan.eval_env:
            row.setdefault(EVAL_SUCCESS, 0.0)
        return row

    @contextlib.contextmanager
    def acting_with(self, weights: dict[str, np.ndarray] | None) -> Iterator[None]:
        """A checkpoint's, or with None the present ones, averaged if the run keeps an average."""
        if not (weights := weights or specs.values_of(self.driver.average.variables)):
            yield
            return
        variables = self.agent.policy_variables()
        live = specs.values_of(variables)
        assign_all(variables, weights)
        try:
            yield
        finally:
            assign_all(variables, live)

    def info_names(self) -> list[str]:
        """The figures from `info` that this run's rows can hold."""
        names = [] if self.env.logged_info_keys is None else [*self.driver.info.names]
        if self.evaluator and self.eval_env.logged_info_keys is not None:
            names += [EVALUATION + name for name in self.evaluator.info.names]
        return names

    def require_limited_keys(self, seen: set[str]) -> None:
        """A cost that never appears would pass for one of 0. `seen` are figures' names."""
        for key in self.plan.limits or ():
            if key + SUM not in seen:
                hint = info_metrics.hint(key, self.env.info_to_log())
                raise UserError(
                    f"train_eval.limits has {key!r}, which no step's `info` has had in "
                    f"{self.driver.own_steps:,} steps.{hint} If the cost is rare, give it as 0 on "
                    "the other steps."
                )

    def snapshot(self) -> Parts:
        """A copy of all state. Weights that are not finite are refused, so they are never saved."""
        parts = {part: specs.values_of(variables) for part, variables in self._weights().items()}
        for arrays in parts.values():
            for name, array in arrays.items():
                if not np.isfinite(array).all():
                    step = self.driver.step
                    raise TrainingError(f"By step {step:,}, {name} was NaN or infinite.")
        try:
            replay = self.driver.replay.snapshot(self.driver.own_steps)
        except MemoryError:
            raise TrainingError("No memory is left to copy the replay for a checkpoint.") from None
        return parts | {
            "loop": self.driver.snapshot() | self._set_aside,
            "replay": replay,
            EXAMPLES: self._examples(parts),
        }

    def restore(self, parts: Parts) -> None:
        for part, variables in self._weights().items():
            assign_all(variables, parts[part])
        self.driver.replay.restore(parts["replay"])
        self.driver.restore(parts["loop"])

    def parameters_sha256(self) -> str:
        """A digest of all that the agent has learned, the optimiser's state included."""
        digest = hashlib.sha256()
        for variables in self._weights().values():
            for name, array in sorted(specs.values_of(variables).items()):
                if not name.startswith(PENALTIES):  # A cap that has acted shows in the weights.
                    digest.update(name.encode() + array.tobytes())
        return digest.hexdigest()

    def build_again(self, trained_on: Signature | None = None) -> None:
        self._trained_on = trained_on or self._trained_on
        self._steps = self.simulator_steps - self.probe.steps
        self.close()
        self._built.restore()  # A new agent may be handed the same variables.
        del self.driver
        gc.collect()  # The old replay must go before the new one is made.
        with warnings.catch_warnings(action="ignore"):  # The first build has given them.
            self._build(self.plan, self._eval_episodes, self._began)

    def _examples(self, weights: Parts) -> examples.Examples:
        """None where acting is no function of the observation, or cannot run op by op."""
        if not (self.agent.learns and self.driver.own_steps):
            return {}
        met = self.driver.some_observations()
        take = functools.partial(examples.take, self.agent, self.actor, met, self.driver.step)
        if all(map(attributes.is_stock, reuse.parts_of(self.agent))):
            with self.acting_with(None):
                return take()
        try:
            with self.acting_with(None):
                return {} if examples.differing(first := take(), take()) else first
        except Exception:
            return {}
        finally:  # The user's agent may count its calls, and a save must change nothing.
            for part, variables in self._weights().items():
                assign_all(variables, weights[part])

    def _weights(self) -> dict[str, Variables]:
        return {
            "policy": self.agent.policy_variables(),
            "average": self.driver.average.variables,
            "learner": self.agent.learner_variables(),
        }

    def _make_driver(self) -> Driver:
        plan = self.plan
        if plan.offline:
            return OfflineDriver(self.env, self.agent, plan)
        if isinstance(self.env, Bandit) and plan.devices.hosts > 1:
            raise UserError(
                "Devices.hosts is not for a bandit, whose seed sets the problem itself."
            )
        if not isinstance(self.env, HostEnv):
            if plan.workers.processes or plan.devices.spans_devices:
                raise UserError(
                    "Workers.processes, Devices.replicas and Devices.replay_on_host are for host "
                    f"environments. {type(self.env).__name__} runs inside the compiled loop."
                )
            return TensorDriver(self.env, self.agent, plan)
        assert plan.env is not None
        assert self.copies is not None
        self._heed_probes()
        if plan.workers.processes:
            # Before the replay is made, or each forked worker would hold on to a copy of it.
            make = functools.partial(self._make_env, plan.env)
            self._stepped = WorkerVectorEnv(self.env, make, plan.env_count, plan.workers)
            self._open_envs.callback(self._stepped.close)
        elif rows := self.env.row_simulator:
            # Replaying a batch after every evaluation would cost more than the run.
            keeps_actions = rows.are_agents or not self.probe.shares_simulator
            self._stepped = RowsVectorEnv(self.copies.grow_to(self._copy_count), keeps_actions)
        else:
            self._stepped = HostVectorEnv(self.copies.grow_to(plan.env_count))
        return HostDriver(self._stepped, self.agent, plan)

    @property
    def _copy_count(self) -> int:
        rows = self.env.row_simulator
        return self.plan.env_count // (rows.size if rows else 1)

    def _heed_probes(self) -> None:
        found = [each.fault for each in (self.probe, self.eval_probe) if each and each.fault]
        copies = self._copy_count
        if self.probe.shares_simulator and copies > max(self.plan.workers.processes, 1):
            found.append(
                "Copies of the environment disturb each other: they share one simulator, or state "
                "in a class or a module. Set train_eval.num_envs = 1, or give each copy a process "
                f"of its own with Workers.processes = {copies}."
            )
        if found and self._began.is_probed:
            raise UserError(found[0])
        if not self.probe.repeats:
            found.append(
                "The same seed and actions gave the environment another episode, so this run may "
                "not repeat or restart exactly. Each evaluation plays in turn on a new copy."
            )
        for message in found:
            warn(message)

    def _check_watched_metrics(self) -> None:
        totals = self.driver.totals() | {"timed_steps": 0, "seconds": 0}
        logged = [*metrics_row(totals, {}, self.env.has_regret), "wall_time"]
        info_metrics.check_keys(self.env.logged_info_keys or (), taken=logged)
        logged += [*EVALUATION_METRICS, *self.info_names()]
        evaluates = self.evaluator and self.plan.eval_every
        if not evaluates:
            logged = [name for name in logged if not self._is_from_evaluation(name)]
        watched = {}
        if self.plan.early_stopping.is_on:
            watched["EarlyStopping.metric"] = self.plan.early_stopping.metric
        if self.plan.checkpoints.best_metric != Checkpoints.best_metric:
            watched["Checkpoints.best_metric"] = self.plan.checkpoints.best_metric
        for setting, metric in watched.items():
            if metric not in logged:
                hint = did_you_mean(metric, logged)
                if not evaluates and self._is_from_evaluation(metric):
                    hint = " It does not evaluate."
                elif self.info_names():
                    hint += " A key of `info` is logged if GymEnv.info_metrics lists it."
                raise UserError(f"{setting} is {metric!r}, which this run does not log.{hint}")
        # A rule must see the zeros that come before the first success.
        if {SUCCESS, EVAL_SUCCESS} & {*watched.values()} & {*self.info_names()}:
            self.driver.info.expects_success |= SUCCESS in self.info_names()
            if self.evaluator:
                self.evaluator.info.expects_success |= EVAL_SUCCESS in self.info_names()

    def _is_from_evaluation(self, name: str) -> bool:
        return name.startswith(EVALUATION) and name not in self.agent.statistic_names

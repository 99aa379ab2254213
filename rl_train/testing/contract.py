"""The checks of `check_agent`. They share one compiled program."""

import contextlib
import functools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal

import numpy as np
import tensorflow as tf

from rl_train import specs
from rl_train.actions import DiscreteActions
from rl_train.components.schedules import with_budget
from rl_train.errors import UserError, message_of
from rl_train.export import exporter
from rl_train.export.policy import Policy
from rl_train.interfaces import Agent, TensorEnv
from rl_train.keys import Keys
from rl_train.loop.reuse import first_differing
from rl_train.loop.settings import Plan
from rl_train.loop.setup import assign_all, make_agent
from rl_train.loop.trainer import Trainer
from rl_train.replay import Replay
from rl_train.specs import Nest
from rl_train.storage.checkpoints import Parts

GOOD_RETURN = 0.75
"""The best return is 1. The best action that ignores the cue earns a third."""

_EPISODES = 60
ACTION_SPECS = {
    "discrete": specs.discrete_spec(3),
    # Not around zero, so that an agent must scale its actions.
    "continuous": specs.BoundedTensorSpec([1], tf.float32, 2.0, 6.0),
}


class FollowTheCue(TensorEnv):
    """A tiny task: one of three cues is shown, and each has its own best action, which pays 1.

    Another discrete action pays 0. The best continuous actions are 3, 4 and 5, and the pay falls by
    1 for each unit of distance. If the pay `is_delayed`, it is shown at once and comes a step
    later, so only an agent that bootstraps or sums rewards can learn.
    """

    observation_spec = tf.TensorSpec([5])

    def __init__(self, actions: str, is_delayed: bool) -> None:
        self.action_spec = ACTION_SPECS[actions]
        self.max_episode_steps = 2
        self._is_discrete, self._is_delayed = actions == DiscreteActions.KIND, is_delayed

    def reset(self, keys: Keys) -> Nest:
        cue = keys.integers(3)
        return {"cue": cue, "has_chosen": cue < 0, "pay": tf.zeros_like(cue, tf.float32)}

    def observe(self, state: Nest) -> tf.Tensor:
        later = tf.stack([tf.cast(state["has_chosen"], tf.float32), state["pay"]], axis=1)
        return tf.concat([tf.one_hot(state["cue"], 3), later], axis=1)

    def step(self, state: Nest, action: tf.Tensor, keys: Keys) -> tuple[Nest, tf.Tensor, tf.Tensor]:
        if self._is_discrete:
            pay = tf.cast(tf.cast(action, tf.int32) == (state["cue"] + 1) % 3, tf.float32)
        else:
            pay = 1 - tf.abs(action[:, 0] - 3 - tf.cast(state["cue"], tf.float32))
        always = tf.ones_like(state["has_chosen"])
        if not self._is_delayed:
            return state, pay, always
        following = {"cue": state["cue"], "has_chosen": always, "pay": pay}
        return following, state["pay"], state["has_chosen"]


def check_agent(
    agent: Callable[..., Agent],
    *,
    actions: Literal["discrete", "continuous"] | None = None,
    num_steps: int = 4_000,
    masks: bool = True,
    **settings: Any,
) -> None:
    """Raises `AssertionError` unless `agent(observation_spec, action_spec)` compiles, learns a tiny
    task in `num_steps`, restarts to the same bits, and exports.

    The task has the first kind of `actions` that the agent accepts. If the agent's `discount` lies
    between 0 and 1, the reward comes a step late. With `masks`, discrete actions must keep to a
    mask. `settings` are those of `train_eval`.
    """
    actions, example = _first_fit(agent, actions)
    env = functools.partial(FollowTheCue, actions, is_delayed=0 < example.discount < 1)
    settings = {"replay": Replay(num_steps), "eval_episodes": _EPISODES, **settings}
    plan = Plan(env, agent, num_steps=num_steps, **settings)
    half = plan.rounded(max(1, num_steps // 2))
    with _must("compile"):
        trainer = Trainer(plan)
    with contextlib.closing(trainer), with_budget(plan.budget_steps):
        with _must("compile and run"):
            trainer.initialize(0)
            halfway = _trained(trainer, half)
            unbroken = _trained(trainer, half)
            score = trainer.evaluate(0)["eval_return"]
        if score < GOOD_RETURN:
            raise AssertionError(
                f"The agent did not learn: after {2 * half:,} steps its greedy return is "
                f"{score:.2f}, and {GOOD_RETURN} is asked for. The best is 1."
            )
        if masks and actions == "discrete":
            with _must("keep to an action mask"):
                _play_masked(trainer)
        with _must("export"):
            _export(trainer, unbroken)
        trainer.initialize(0)
        trainer.restore(halfway)
        again = _trained(trainer, half)
        if name := first_differing(specs.named("", unbroken), specs.named("", again)):
            raise AssertionError(
                f"The agent did not restart to the same bits: {name} differs. Name every variable "
                "in `policy_variables` or `learner_variables`, and draw only from `keys`."
            )


def _first_fit(agent: Callable[..., Agent], actions: Any) -> tuple[Any, Agent]:
    refusals = []
    for kind in [actions] if actions else ACTION_SPECS:
        if kind not in ACTION_SPECS:
            raise UserError(f"actions must be 'discrete' or 'continuous', not {kind!r}.")
        try:
            return kind, agent(FollowTheCue.observation_spec, ACTION_SPECS[kind])
        except Exception as error:
            refusals.append(f"For {kind} actions: {type(error).__name__}: {message_of(error)}")
            cause = error
    raise AssertionError("\n  ".join(["The agent could not be built.", *refusals])) from cause


@contextlib.contextmanager
def _must(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        words = message_of(error).strip().partition("\n")[0]
        raise AssertionError(f"The agent did not {what}: {words}") from error


def _trained(trainer: Trainer, steps: int) -> Parts:
    trainer.driver.run(steps)
    trainer.driver.metrics.faults.check()
    return trainer.snapshot()


def _play_masked(trainer: Trainer) -> None:
    """Each cue, with each action as the only one allowed."""
    cues, allowed = np.divmod(np.arange(9), 3)
    observation, mask = tf.one_hot(cues, 5), tf.one_hot(allowed, 3) > 0
    keys, step = Keys(0).fold(tf.range(9)), tf.constant(trainer.driver.step, tf.int64)
    for explore in (False, True):
        decision = trainer.agent.act(observation, keys, step, explore=explore, mask=mask)
        if (decision.action.numpy() != allowed).any():
            raise ValueError("it played a forbidden action. If it needs none, pass masks=False.")


def _export(trainer: Trainer, parts: Parts) -> None:
    """As `load_policy` does, a new agent is given the policy's variables and no others."""
    signature, step = trainer.signature, trainer.driver.step
    agent = make_agent(trainer.plan, signature)
    assign_all(agent.policy_variables(), parts["policy"])
    loaded = Policy(agent, signature, step)
    cues = np.eye(3, 5, dtype=np.float32)
    both = (
        tf.nest.flatten(each(cues)) for each in (loaded, Policy(trainer.agent, signature, step))
    )
    if not all(map(np.array_equal, *both)):
        raise ValueError("`act` reads state that `policy_variables` does not name.")
    with tempfile.TemporaryDirectory() as folder:
        exporter.export(loaded, "saved_model", Path(folder, "policy"))

"""Actions that are a Tuple or a Dict, from the environment through training to an export."""

from functools import partial

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from harness import built, row_keys, trained
from scipy import stats

import rl_train
from rl_train import GRU, MLP, UserError, specs
from rl_train.actions import Actions, ContinuousActions, MixedActions, MultiDiscreteActions
from rl_train.agents import BC, DQN, PPO, SAC, Uniform
from rl_train.components.distributions import head_for
from rl_train.envs.gym_env import GymFunction
from rl_train.loop.signature import Signature
from rl_train.storage.run_folder import RunFolder
from rl_train.vector.probe import random_action

CHOICES = spaces.Tuple(
    [spaces.Discrete(2, start=2**40), spaces.MultiDiscrete([3, 2], start=[-1, 4])]
)
BOXES = spaces.Dict(a=spaces.Box(0.1, 0.7, (2, 1)), b=spaces.Box(-5e3, 0.1, (1,), np.float64))
MIXED = spaces.Dict(  # Not in sorted order.
    [
        ("Watts", spaces.Box(200, 3000, (1,))),
        ("Mode", spaces.Discrete(3, start=-1)),
        ("rest", spaces.Tuple([spaces.MultiBinary(2), spaces.Box(0, 0.1, (1,), np.float64)])),
    ]
)
SHORT = {"num_envs": 4, "eval_episodes": 2, "quiet": True}
SMALL = partial(PPO, rollout_length=8, epochs=1, minibatches=1, network=MLP((8,)))


class Strict(gymnasium.Env):
    observation_space = spaces.Box(-1, 1, (1,))

    def __init__(self, space=MIXED, mask=None):
        self.action_space, self.info = space, {} if mask is None else {"action_mask": mask}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.np_random.uniform(-1, 1, 1).astype(np.float32), self.info

    def step(self, action):
        assert self.action_space.contains(action), action
        self.time, self.last = self.time + 1, action
        reward = float(np.sin(spaces.flatten(self.action_space, action)).sum())
        return np.float32([reward / 10]), reward, self.time == 5, False, self.info


def spec_of(space):
    return GymFunction(partial(Strict, space)).action_spec


def row_of(tensors, place):
    return tf.nest.map_structure(lambda leaf: leaf.numpy()[place], tensors)


def controller(observation):
    return {"Mode": 1, "Watts": 500.0, "rest": ([0, 1], [0.05])}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mixed") / "run"
    summary = rl_train.train_eval(
        Strict, SMALL, root_dir=folder, num_steps=64, baseline=controller, **SHORT
    )
    return folder, summary


@pytest.mark.parametrize(
    ("space", "kind"),
    [(CHOICES, MultiDiscreteActions), (BOXES, ContinuousActions), (MIXED, MixedActions)],
)
def test_rows_become_members_of_the_space_and_rows_again(space, kind):
    actions = Actions.of(spec_of(space))
    assert type(actions) is type(Actions.of(actions.spec)) is kind
    drawn = tf.concat([actions.uniform(row_keys(50)), actions.idle(1)], 0)
    as_tensors = actions.for_env(drawn)
    for place, row in enumerate(drawn.numpy()):
        assert space.contains(actions.for_env(row))
        np.testing.assert_equal(actions.for_env(row), row_of(as_tensors, place))
    packed = actions.packing.rows(as_tensors, 51) - actions.first
    np.testing.assert_allclose(packed, drawn, rtol=1e-7)
    assert space.contains(actions.for_env(random_action(actions, None, np.random.RandomState(0))))


def test_the_chance_of_mixed_parts_is_the_product_of_independent_ones():
    space = spaces.Tuple([spaces.Box(10, 30, (1,)), spaces.Discrete(2)])
    head = head_for(Actions.of(spec_of(space)), 0.5)
    head.initialize()
    outputs = tf.tile([[0.0, np.log(3), 0.2]], [4_000, 1])
    choice = head.sample(outputs := tf.cast(outputs, tf.float32), None, row_keys(4_000))
    picked, amount = (part.numpy()[:, 0] for part in choice)
    expected = np.log(np.where(picked, 0.75, 0.25)) + stats.norm(0.2, 0.5).logpdf(amount)
    np.testing.assert_allclose(head.log_probability(outputs, None, choice), expected, atol=1e-4)
    assert head.entropy(outputs, None).numpy()[0] == pytest.approx(
        stats.entropy([1, 3]) + stats.norm(0, 0.5).entropy()
    )
    assert picked.mean() == pytest.approx(0.75, abs=0.03)
    assert abs(np.corrcoef(picked, amount)[0, 1]) < 0.05
    np.testing.assert_allclose(head.action(head.mode(outputs, None))[0], [22, 1])
    near, far = head.cloning_loss(outputs[:2], tf.constant([[22.0, 1], [30, 0]])).numpy()
    assert far - near == pytest.approx(np.log(3) + 0.8**2)


@pytest.mark.parametrize(
    "mask",
    [
        {"Mode": np.int8([0, 0, 1])},
        {"rest": (None, None), "Watts": None, "Mode": [0, 0, 1]},
        [0, 0, 1, 1, 1, 1, 1],
    ],
)
def test_a_mask_has_the_parts_of_the_action_or_their_flags_in_a_row(mask, without_compiling):
    env = GymFunction(partial(Strict, mask=mask))
    env.put_masks_in_observation(True)
    assert env.reset(0)["action_mask"].tolist() == [0, 0, 1, 1, 1, 1, 1]
    actions, allowed = Actions.of(env.action_spec), np.tile([0, 0, 1, 1, 1, 1, 1], (30, 1)) > 0
    agent = built(PPO, tf.TensorSpec([1]), actions.spec)
    explored = agent.act(tf.zeros([30, 1]), row_keys(30), 0, explore=True, mask=allowed).action
    for drawn in (explored, actions.uniform(row_keys(30), allowed), actions.idle(30, allowed)):
        assert set(actions.for_env(drawn)["Mode"].numpy()) == {1}


@pytest.mark.parametrize(("agent", "space"), [(DQN, CHOICES), (SAC, BOXES), (Uniform, MIXED)])
def test_other_agents_play_parts_of_their_own_kind(agent, space, without_compiling):
    assert trained(partial(GymFunction, partial(Strict, space)), agent, 6).driver.step == 6


@pytest.mark.parametrize("agent", [DQN, SAC])
def test_other_agents_refuse_mixed_parts(agent):
    with pytest.raises(UserError, match=r"partly discrete and partly continuous\. Use PPO"):
        trained(partial(GymFunction, Strict), agent, 0)


def test_an_empty_action_is_refused():
    with pytest.raises(UserError, match="No agent fits"):
        spec_of(spaces.Tuple([]))


@pytest.mark.slow
def test_a_restart_with_workers_ends_on_the_same_bits(finished):
    options = {"root_dir": "run", "workers": rl_train.Workers(2), "budget": 64, **SHORT}
    for steps in (32, 64):  # The first ends within an episode.
        rl_train.train_eval(Strict, SMALL, num_steps=steps, **options)
    got, wanted = (RunFolder(each).checkpointer.load(64).parts for each in ("run", finished[0]))
    np.testing.assert_equal(*([each["policy"], each["learner"]] for each in (got, wanted)))


def test_a_run_knows_parts_that_were_renamed(finished):
    stored = Signature.stored_in(RunFolder(finished[0]))
    renamed = spaces.Dict([(key.lower(), part) for key, part in MIXED.items()])
    assert stored.has_spaces_of(Signature.of(GymFunction(Strict)))
    assert not stored.has_spaces_of(Signature.of(GymFunction(partial(Strict, renamed))))


@pytest.mark.parametrize("kind", ["saved_model", "tflite", "onnx"])
def test_an_export_has_an_output_for_each_part(finished, kind):
    facts = rl_train.load_policy(finished[0]).export("policy", format=kind)
    fine = "float32" if kind == "tflite" else "float64"
    assert facts["outputs"] == (
        "action_watts float32[B, 1], action_mode int64[B], action_rest_0 int8[B, 2], "
        f"action_rest_1 {fine}[B, 1]"
    )


def test_an_export_with_another_choice_is_refused(finished):
    from rl_train.export.exporter import compare

    policy, seen = rl_train.load_policy(finished[0]), np.zeros((3, 1), np.float32)
    action = policy(seen)
    action["Mode"][0] += 1
    with pytest.raises(rl_train.TrainingError, match="on 1 of 3"):
        compare(policy, seen, action)


def test_a_loaded_policy_gives_members_of_the_space(finished):
    from tf_agents.trajectories import restart

    policy = rl_train.load_policy(finished[0])
    assert MIXED.contains(policy([0.3]))
    batch = policy.as_tf_policy().action(restart(tf.constant([[0.3]]), 1)).action
    tf.nest.map_structure(
        partial(np.testing.assert_allclose, rtol=1e-6), row_of(batch, 0), policy([0.3])
    )


def test_controllers_are_judged_and_recorded_in_the_spaces_terms(finished):
    folder, summary = finished
    earned = 5 * np.sin([500, 0, 0, 1, 0, 1, 0.05]).sum()
    assert summary["baseline_return"] == pytest.approx(earned)
    both = {"new": folder, "old": controller}
    _, old = rl_train.evaluate(both, Strict, baseline="old", episodes=2, quiet=True)
    assert old["value"] == pytest.approx(earned)

    keywords = rl_train.record(controller, Strict, "log.csv", episodes=6)
    names = ["Watts", "Mode", "rest_0_0", "rest_0_1", "rest_1"]
    assert keywords["action"] == [f"action_{name}" for name in names]
    log = np.genfromtxt("log.csv", delimiter=",", names=True)
    assert [log[name][0] for name in keywords["action"]] == [500, 1, 0, 1, 0.05]
    data = rl_train.EpisodeDataset("log.csv", **keywords)
    with pytest.raises(UserError, match=r"BC cannot learn .* Use PPO"):
        rl_train.train_eval(Strict, BC, dataset=data, root_dir="run", quiet=True)


@pytest.mark.parametrize(
    "change", [{"Mode": 2}, {"Mode": 0.5}, {"Watts": np.nan}, {"more": 1}, {"rest": ([0, 1],)}]
)
def test_a_controllers_action_outside_the_space_is_named(change):
    with pytest.raises(UserError, match="'Mode': 'a whole number from -1 to 1'"):
        rl_train.record(lambda seen: controller(seen) | change, Strict, "log.csv", episodes=1)


class Dial(rl_train.TensorEnv):
    """Pays for the sign of the cue as a choice, and for its size in watts."""

    observation_spec, max_episode_steps = tf.TensorSpec([1]), 1
    action_spec = (
        specs.BoundedTensorSpec((), tf.int32, 5, 6),
        {"watts": specs.BoundedTensorSpec((), tf.float32, 1_000, 3_000)},
    )

    def reset(self, keys):
        return keys.uniform([1], -1.0, 1.0)

    def observe(self, state):
        return state

    def step(self, state, action, keys):
        is_right = tf.cast((action[0] == 6) == (state[:, 0] > 0), tf.float32)
        miss = tf.abs(action[1]["watts"] - 2_000 - 800 * state[:, 0]) / 1_000
        return state, is_right - miss, is_right >= 0


@pytest.mark.slow
def test_ppo_with_memory_learns_mixed_parts_in_raw_units():
    agent = partial(PPO, network=GRU(8, (8,), (8,)), rollout_length=4, sequence_length=4)
    rl_train.train_eval(Dial, agent, root_dir="run", num_steps=12_800, eval_episodes=0, quiet=True)
    (choice, amounts), _ = rl_train.load_policy("run")([[-0.5], [0.5]])
    assert choice.tolist() == [5, 6]
    np.testing.assert_allclose(amounts["watts"], [1_600, 2_400], atol=120)

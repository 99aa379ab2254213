"""An export raises unless onnxruntime acts as the live policy does, so each one here is a check."""

import json
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from harness import run

from rl_train import CNN, GRU, MLP, Keys, UserError, load_policy, specs
from rl_train.agents import (
    BC,
    C51,
    DQN,
    IQL,
    PPO,
    SAC,
    LinTS,
    LinUCB,
    NeuralEpsilonGreedy,
    NeuralLinear,
)
from rl_train.export import exporter
from rl_train.export.policy import Policy
from rl_train.loop.settings import Plan
from rl_train.loop.setup import make_agent
from rl_train.loop.signature import Signature
from rl_train.specs import BoundedTensorSpec as Bounded
from rl_train.tables.encoder import CategoryColumn, Encoder, NumberColumn

VECTOR, THREE = tf.TensorSpec([4]), specs.discrete_spec(3)
REAL = Bounded([2], tf.float32, [-2, 10], [2, 500])
MASKED = {"observation": VECTOR, "action_mask": Bounded([3], tf.int8, 0, 1)}
PARTS = Bounded([2], tf.int32, 0, [1, 2])
MASKED_PARTS = MASKED | {"action_mask": Bounded([5], tf.int8, 0, 1)}
IMAGE = {"image": Bounded([40, 40, 2], tf.uint8, 0, 255), "speed": VECTOR}
DTYPES = ("bool", "int8", "int16", "uint16", "uint32", "uint64", "float16", "float64")
MIXED = {kind: Bounded([2], kind, 0, 1) for kind in DTYPES} | {"day": Bounded((), tf.int64, 1, 7)}
ARMS = {"taste": VECTOR, "arm_features": tf.TensorSpec([3, 2])}
TABLE = Encoder(
    [
        NumberColumn("Size (cm)", 50.0, 20.0, True),
        CategoryColumn("arm", ("", "7", "comedy", "drama", "true", "é")),
        NumberColumn("signup", 1.7e9, 1e6, False, "date", (1.699e9, 1.701e9)),
    ]
)


def untrained(agent, observation, action, **more):
    """With random weights, which make every input count."""
    signature = Signature(observation, action, describes_arms=True, **more)
    normalize = agent not in (LinUCB, LinTS) and "auto"
    made = make_agent(Plan(lambda: None, agent, normalize_observations=normalize), signature)
    made.initialize(Keys(0))
    random = np.random.default_rng(0)
    for name, variable in made.policy_variables().items():
        if variable.dtype.is_floating and not variable.numpy().any() and "gram" not in name:
            variable.assign(random.uniform(1 if "is_seen" in name else 0.1, 1, variable.shape))
    return Policy(made, signature, 0)


def session_of(policy):
    facts = policy.export("policy.onnx", format="onnx")
    assert "(1 different" not in facts["check"]
    import onnx
    import onnxruntime

    onnx.checker.check_model("policy.onnx", full_check=True)
    return onnxruntime.InferenceSession("policy.onnx")


def metadata_of(session):
    texts = session.get_modelmeta().custom_metadata_map
    return {key: json.loads(text) for key, text in texts.items()}


@pytest.fixture(autouse=True)
def few_observations(monkeypatch):
    monkeypatch.setattr(exporter, "OBSERVATIONS", 256)


WIDE = {
    "c51": (C51, VECTOR, THREE, {}),
    "dqn from -1": (DQN, MASKED, THREE, {"first_action": -1}),
    "dqn parts": (DQN, MASKED_PARTS, PARTS, {}),
    "dqn cnn": (partial(DQN, network=CNN(layers=(8,))), IMAGE | MASKED, THREE, {}),
    "c51 gru": (partial(C51, network=GRU(8, (8,), (8,), "elu")), MASKED, THREE, {}),
    "sac": (partial(SAC, actor=MLP((8,), "silu", True)), MIXED, REAL, {}),
    "bc": (BC, VECTOR, REAL, {}),
    "iql": (IQL, VECTOR, THREE, {}),
    "sac float64": (SAC, VECTOR, Bounded([2], tf.float64, [-0.1, 3], [0.1, 3]), {}),
    "sac float16": (SAC, VECTOR, Bounded([2], tf.float16, -0.1, 0.1), {}),
    "ppo unbounded": (PPO, (VECTOR, Bounded([2], tf.int64, 0, 3)), tf.TensorSpec([2, 2]), {}),
    "ppo parts": (PPO, MASKED_PARTS, PARTS, {"first_action": [1, -1]}),
    "ppo gru cnn": (partial(PPO, network=GRU(8, encoder=CNN(layers=(8,)))), IMAGE, REAL, {}),
    "ppo wide": (partial(PPO, network=MLP((4,))), tf.TensorSpec([20_000], tf.float64), REAL, {}),
    "linucb": (LinUCB, MIXED | {"action_mask": MASKED["action_mask"]}, THREE, {}),
    "lints arms": (LinTS, ARMS, THREE, {}),
    "linucb ids": (LinUCB, ARMS | {"arm_ids": tf.TensorSpec([3], tf.int64)}, THREE, {}),
    "neurallinear": (NeuralLinear, ARMS, THREE, {}),
    "neuralepsilongreedy": (NeuralEpsilonGreedy, MASKED, THREE, {}),
    "table": (
        LinUCB,
        tf.TensorSpec([TABLE.width], tf.float64),
        THREE,
        {"encoder": TABLE, "arms": ["a", "b", "ç"]},
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", WIDE)
def test_every_agent_network_and_space_is_exported(case):
    agent, observation, action, more = WIDE[case]
    session_of(untrained(agent, observation, action, **more))


@pytest.mark.slow
def test_arms_that_are_known_by_their_features_keep_what_was_learnt_of_each():
    run("linucb_catalogue", "train_eval.num_steps = 600", "train_eval.eval_episodes = 0")
    policy = load_policy("run")
    # Each arm's own mean then decides, and only the hash of its features finds that.
    sums = next(v for name, v in policy._agent.policy_variables().items() if "arm_sums" in name)
    is_reward = np.arange(sums.shape[1]) == sums.shape[1] - 1
    sums.assign(sums + np.random.default_rng(0).normal(0, 100, (sums.shape[0], 1)) * is_reward)
    session_of(policy)


def test_the_memory_is_carried_and_the_mask_is_kept_to():
    spec = {"state": VECTOR, "action_mask": MASKED["action_mask"]}
    policy = untrained(partial(DQN, network=GRU(4, (), ())), spec, THREE)
    session, random = session_of(policy), np.random.default_rng(0)
    assert metadata_of(session)["memory"] == {"next_state_": "state_"}
    live, state = None, policy.initial_state(1)
    for step in range(6):
        mask = np.int8([np.arange(3) != step % 3])
        seen = {"state": random.normal(size=(1, 4)).astype(np.float32), "action_mask": mask}
        action, state = session.run(["action", "next_state_"], seen | {"state_": state})
        expected, live = policy(seen, live)
        assert action == expected != step % 3
        np.testing.assert_allclose(state, live, atol=1e-5)


def test_large_offsets_are_taken_off_before_rounding():
    spec = {"count": tf.TensorSpec([1], tf.int64), "time": tf.TensorSpec([1], tf.float64)}
    policy = untrained(partial(SAC, actor=MLP(()), critic=MLP(())), spec, REAL)
    seen = {"count": 10**15 + np.int64([[0], [1], [0]]), "time": 1.7e9 + np.c_[[0, 0, 0.5]]}
    for key, rows in seen.items():
        policy._agent.policy_variables()[f"normalizer/observation/{key}/shift"].assign(
            rows[0] + 0.25
        )
    (actions,) = session_of(policy).run(None, seen)
    assert len(np.unique(actions, axis=0)) == 3
    np.testing.assert_allclose(actions, policy(seen), rtol=1e-4)


def test_the_manuals_call_needs_no_tensorflow():
    policy = untrained(partial(DQN, network=MLP(())), VECTOR, THREE)
    policy.export("pole.onnx", format="onnx")
    page = (Path(__file__).parents[2] / "docs/export.md").read_text("utf-8")
    (code,) = (c for c in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if "onnxruntime" in c)
    code += "import sys; assert not {'tensorflow', 'rl_train'} & sys.modules.keys()"
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed == f"{policy([[0.0, 0.1, 0.02, -0.3]])}\n"
    assert [path.name for path in Path().iterdir()] == ["pole.onnx"]


def test_a_tables_file_says_what_it_takes_and_names_the_arm():
    agent, observation, action, more = WIDE["table"]
    policy = untrained(agent, observation, action, **more)
    session = session_of(policy)
    said = metadata_of(session)
    assert said == json.loads(Path("policy.onnx.vocabulary.json").read_text()) | {"memory": {}}
    assert list(said["inputs"]) == [each.name for each in session.get_inputs()]
    assert said["inputs"]["size_cm"]["column"] == "Size (cm)"
    assert said["inputs"]["signup"]["unit"] == "seconds since 1970"
    row = {"size_cm": [np.nan], "arm": [""], "signup": [1.7e9]}
    action, arm = session.run(["action", "arm_"], row)  # A column has taken the name `arm`.
    live = policy({"Size (cm)": None, "arm": None, "signup": "2023-11-14 22:13:20"})
    assert (action[0], arm[0]) == (live, said["arms"][live])


def test_a_policy_that_onnx_cannot_hold_is_refused_by_its_op():
    class Odd(DQN):
        def scores(self, observation, dtype=None):
            return tf.math.digamma(super().scores(observation))

    with pytest.raises(UserError, match=r"uses Digamma.*saved_model"):
        session_of(untrained(partial(Odd, network=MLP(())), VECTOR, THREE))
    assert not Path("policy.onnx").exists()


def test_without_the_extra_the_error_says_what_to_install(monkeypatch):
    monkeypatch.delitem(sys.modules, "rl_train.export.onnx_model", raising=False)
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(UserError, match=r"needs onnx.*\[onnx\]"):
        session_of(untrained(LinUCB, VECTOR, THREE))

"""Every bandit agent on a Gymnasium environment whose arms have features, as a user runs it."""

from functools import partial

import numpy as np
import pytest
import shelf
import tensorflow as tf
from harness import run, trained

from rl_train import export, load_policy
from rl_train.agents import LinTS
from rl_train.envs import CatalogueBandit, WheelBandit

SHELF = [
    "train_eval.env = @GymEnv",
    "GymEnv.id = 'shelf:Shelf-v0'",
    "train_eval.num_envs = 4",
    "train_eval.log_every = 100",
]
IDS_AND_MASK = "GymEnv.kwargs = {'extras': True}"
NEURAL = ["Rounds.steps = 4", "Rounds.updates = 2", "Rounds.warmup_steps = 0", "MLP.layers = (32,)"]
CASES = {
    "linucb": ("linucb_catalogue", [], "tflite"),
    "lints": ("lints_catalogue", [IDS_AND_MASK], "saved_model"),
    "neurallinear": (
        "neurallinear_wheel",
        [
            *NEURAL,
            IDS_AND_MASK,
            "NeuralLinear.alpha = 0.1",
            "train_eval.normalize_observations = True",
        ],
        "tflite",
    ),
    "neuralepsilongreedy": ("neuralepsilongreedy_wheel", NEURAL, "saved_model"),
}


def offers(extras):
    env = shelf.Shelf(extras)
    shown = [env.reset(seed=seed)[0] for seed in range(300)]
    return {key: np.stack([each[key] for each in shown]) for key in shown[0]}


@pytest.mark.filterwarnings("ignore:.*Interpreter is deprecated")
@pytest.mark.parametrize("case", CASES)
def test_an_agent_picks_the_best_item_wherever_it_stands_and_is_exported(case):
    gin_file, bindings, kind = CASES[case]
    run(gin_file, *SHELF, *bindings, "train_eval.num_steps = 600")
    offered = offers(IDS_AND_MASK in bindings)
    matches = np.einsum("naf,nf->na", offered["arm_features"], offered["taste"])
    matches = np.where(offered.get("action_mask", 1), matches, -np.inf)
    actions = load_policy("run")(offered)
    # A random choice loses about 0.4.
    assert np.mean(matches.max(axis=1) - matches[np.arange(300), actions]) < 0.03
    assert export.main(["--root_dir=run", f"--format={kind}", "--output=exported"]) == 0
    if kind == "tflite":
        served = tf.lite.Interpreter("exported").get_signature_runner()
    else:
        served = tf.saved_model.load("exported").signatures["serving_default"]
    assert np.mean(np.asarray(served(**offered)["action"]) == actions) > 0.99


@pytest.mark.parametrize(
    "env",
    [partial(CatalogueBandit, 6, 2, 50, visitor_features=1), WheelBandit],
    ids=["shared", "own"],
)
def test_auto_goes_on_from_a_checkpoint_to_the_same_bits(env):
    trainer = trained(env, LinTS, 200, num_envs=4)
    saved = trainer.snapshot()
    trainer.driver.run(200)
    unbroken = trainer.snapshot()
    trainer.initialize(0)
    trainer.restore(saved)
    trainer.driver.run(200)
    np.testing.assert_equal(trainer.snapshot(), unbroken)

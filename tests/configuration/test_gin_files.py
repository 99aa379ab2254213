import contextlib
from pathlib import Path

import pytest
from harness import opened

from rl_train import UserError
from rl_train.configuration import catalog
from rl_train.errors import RunWarning


def build(gin_file, *bindings):
    with opened(gin_file, *bindings) as plan:
        return plan.build(threads=1).trainer


def write(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return name


LOG = ["EpisodeDataset.path = 'table.csv'", "EpisodeDataset.action = 'y'"]
TEMPLATES = {
    "bc": LOG,
    "iql": LOG,
    "dqn_gym": ["GymEnv.id = 'CartPole-v1'"],
    "ppo_gym": ["GymEnv.id = 'Pendulum-v1'"],
    "ppo_gru_gym": ["GymEnv.id = 'CartPole-v1'"],
    "sac_gym": ["GymEnv.id = 'Pendulum-v1'"],
    "few_steps_gym": ["GymEnv.id = 'Pendulum-v1'"],
    "linucb_dataset": ["DatasetBandit.path = 'table.csv'", "DatasetBandit.label = 'y'"],
}


# The staged one is built and stepped in test_stages.py.
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] * name.endswith("_pong"))
        for name in sorted(catalog.shipped_experiments().keys() - {"dqn_cartpole_stages"})
    ],
)
def test_every_shipped_experiment_builds_and_learns(name, without_compiling):
    write("table.csv", "x,y,reward\n1,a,0\n2,b,1\n")
    if name == "ppo_minigrid":
        pytest.importorskip("minigrid")
    bindings = ["Rounds.warmup_steps = 0", "Replay.capacity = 400"]
    if "ppo" in name:
        bindings = ["PPO.rollout_length = 2", "PPO.epochs = 1", "PPO.minibatches = 1"]
        bindings += ["PPO.sequence_length = 2"] * ("gru" in name)
    bindings += ["train_eval.eval_episodes = 1", *TEMPLATES.get(name, [])]
    with contextlib.closing(build(name, *bindings)) as trainer:
        trainer.initialize(0)
        before = trainer.parameters_sha256()
        trainer.driver.run(2 * trainer.plan.round_steps)
        trainer.driver.metrics.faults.check()
        assert trainer.driver.step == 2 * trainer.plan.round_steps
        assert (trainer.parameters_sha256() != before) == trainer.agent.learns


@pytest.mark.parametrize(
    ("binding", "message"),
    [
        ("epsilom/Linear.end = 0.1", "scope named 'epsilom'. Did you mean 'epsilon'"),
        ("train_lr = 0.5", "macro named 'train_lr'. Did you mean Adam.learning_rate"),
        ("SAC.discount = 0.9", "SAC.discount has no effect.* Did you mean DQN.discount"),
        ("Linear.end = 0.1", "has no effect.*epsilon/Linear.end"),
        ("DQM.double = True", "nothing is named 'DQM'. Did you mean 'DQN'"),
        ("DQN.duoble = True", "no setting 'duoble'. Did you mean 'double'"),
        ("train_eval.env = @Cartpole", "Did you mean 'CartPole'"),
        ("DQN.discount = %gamma", "%gamma is never set"),
        ("import no_such_module", "no_such_module cannot be imported"),
        ("DQN.loss = huber", "cannot be read"),
        ("MLP.layers = (1, 2", "never closed"),
        ("DQN.double = 'False'", "DQN.double must be True or False, not 'False'"),
        ("DQN.batch_size = 1.5", "DQN.batch_size must be a whole number from 1"),
        ("DQN.batch_size = True", "DQN.batch_size must be a whole number"),
        ("DQN.discount = 1.1", "DQN.discount must be a number from 0 to 1"),
        ("DQN.network = @MLP", r"must be an object such as @MLP\(\), not @MLP"),
        ("train_eval.env = @CartPole()", r"written @Name with no \(\)"),
        ("train_eval.agent = @DQN()", r"no \(\)"),
        ("train_eval.agent = @CartPole", "must make an Agent"),
        ("epsilon/Linear.start = 2", "is a probability"),
        ("MLP.layers = (1e6, 1e6)", "needs .* GB"),
        ("train_eval.num_envs = 1e9", "train_eval.num_envs must be"),
    ],
)
def test_a_binding_that_cannot_work_is_refused_by_name(binding, message):
    with pytest.raises(UserError, match=message):
        build("dqn_cartpole", binding)


def test_a_users_file_is_warned_of_a_binding_with_no_effect():
    with pytest.warns(RunWarning, match=r"mine.gin, line 2: LinTS.alpha has no effect"):
        build(write("mine.gin", "include 'linucb_wheel.gin'\nLinTS.alpha = 3\n"))


def test_a_count_may_be_written_as_a_float():
    plan = build("linucb_wheel", "train_eval.num_steps = 1e5").plan
    assert (plan.num_steps, type(plan.num_steps)) == (100_000, int)


def test_a_byte_order_mark_and_crlf_read_the_same():
    text = "\ufeffinclude 'linucb_wheel.gin'\r\n\r\nrate = 3  # é\r\nLinUCB.alpha = %rate"
    assert build(write("windows.gin", text)).agent.alpha == 3


def test_a_file_in_another_encoding_is_refused():
    with pytest.raises(UserError, match="not UTF-8"):
        build(write("wide.gin", "LinUCB.alpha = 3".encode("utf-16")))


def test_an_include_is_found_beside_its_file_then_shipped_and_never_in_the_working_folder():
    for decoy in ("common.gin", "linucb_wheel.gin"):
        write(decoy, "LinUCB.prior_weight = 99")
    write("study/common.gin", "LinUCB.alpha = 3")
    agent = build(
        write("study/linucb_wheel.gin", "include 'linucb_wheel.gin'\ninclude 'common.gin'")
    ).agent
    assert (agent.alpha, agent.prior_weight) == (3, 1)


def test_a_cycle_is_named():
    write("b.gin", "include 'a.gin'")
    with pytest.raises(UserError, match=r"a\.gin -> b\.gin -> a\.gin"):
        build(write("a.gin", "include 'b.gin'"))


def test_a_users_class_comes_in_by_import_and_is_recorded():
    write(
        "study/my_long_pole.py",
        "import gin\nfrom rl_train.envs import CartPole\n"
        "@gin.configurable\ndef long_pole(length=1.0, limit=7):\n"
        "    return CartPole(limit, length)\n",
    )
    text = "import my_long_pole\ninclude 'dqn_cartpole.gin'\n"
    text += "train_eval.env = @long_pole\nlong_pole.length = 2"
    with opened(Path(write("study/mine.gin", text))) as plan:
        experiment = plan.build(threads=1)
    assert experiment.trainer.env.pole_half_length == 2
    recorded = experiment.config.text()
    assert recorded.startswith("import my_long_pole\n")
    assert "long_pole.length = 2\nlong_pole.limit = 7\n" in recorded
    assert build(write("study/again.gin", recorded)).env.pole_half_length == 2

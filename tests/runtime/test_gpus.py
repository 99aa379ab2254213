import json
from pathlib import Path

import gpu_kernels
import gpu_rehearsal
import numpy as np
import pytest
import tensorflow as tf
from harness import exit_code_of

from rl_train import specs
from rl_train.agents import LinUCB
from rl_train.envs import LinearBandit
from rl_train.loop.settings import Plan
from rl_train.loop.setup import make_agent
from rl_train.loop.signature import Signature
from rl_train.runtime import xla

pytestmark = pytest.mark.slow

# It finds the first fault, for a variable that is on the host whenever this is not compiled.
BETTER_ON_THE_CPU = {"Min(T=int64, Tidx=int32)"}

needs_kernels = pytest.mark.skipif(
    not tf.test.is_built_with_cuda(), reason="This build of TensorFlow registers no GPU kernels."
)


@needs_kernels
def test_every_op_outside_xla_has_a_gpu_kernel():
    assert exit_code_of(gpu_rehearsal.write_findings, Path("found.json").resolve()) == 0
    found = json.loads(Path("found.json").read_text())
    assert found["fatal"] == {}
    assert found["moved_to_cpu"].keys() <= BETTER_ON_THE_CPU
    # A restart, acting on pictures, and the replicas' optimiser were all seen.
    assert {
        "ResourceScatterUpdate(dtype=bool, Tindices=int32)",
        "Conv2D(T=float32)",
        "AssignSubVariableOp(dtype=float32)",
    } <= set(found["checked"])


@needs_kernels
@pytest.mark.parametrize("rows", [np.int32([1]), np.int64([1])])
def test_rows_of_any_dtype_can_be_stored_and_read_at_either_kind_of_index(rows):
    names = ["bool", "float16", "float32", "float64"]
    names += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
    with gpu_kernels.recording() as found:
        for name in names:
            column = specs.zero_variables(tf.TensorSpec([2], name))
            specs.scatter(column, rows, np.ones(1, name))
            assert tf.gather(column, rows).numpy() == 1
    assert found.fatal == {}


@needs_kernels
@pytest.mark.parametrize("called", [lambda function: function, tf.function])
def test_a_missing_kernel_is_fatal_only_for_a_variable_on_the_gpu(called):
    def findings(device):
        with gpu_kernels.recording() as found:
            with tf.device(device):
                flags = tf.Variable([False])

            def work():
                flags.scatter_update(tf.IndexedSlices([True], np.int64([0])))
                tf.strings.length("text")

            called(work)()
        return [*found.fatal], "StringLength()" in found.moved_to_cpu

    assert findings(None) == (["ResourceScatterUpdate(dtype=bool, Tindices=int64)"], True)
    assert findings("CPU:0") == ([], True)


@needs_kernels
def test_an_int32_variable_and_a_host_variable_in_a_compiled_program_are_fatal():
    with gpu_kernels.recording() as found:
        tf.Variable(0)
        with tf.device("CPU:0"):
            on_host = tf.Variable(0.0)
        xla.compiled(lambda: on_host + 1).get_concrete_function()
    assert [*found.fatal] == [
        "VarHandleOp(dtype=int32)",
        "compiled ReadVariableOp of a host variable",
    ]


@pytest.fixture
def tf32_is_on(monkeypatch):
    monkeypatch.delenv("RL_TRAIN_TF32", raising=False)
    yield tf.config.experimental.tensor_float_32_execution_enabled
    tf.config.experimental.enable_tensor_float_32_execution(True)


@pytest.mark.parametrize(
    ("found", "setting", "stays_on"),
    [(["GPU"], "", False), (["GPU"], "0", False), (["GPU"], "1", True), ([], "", True)],
)
def test_tf32_is_turned_off_on_a_gpu_unless_it_is_asked_for(
    tf32_is_on, monkeypatch, found, setting, stays_on
):
    assert tf32_is_on()  # Importing has left it alone.
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: found)
    monkeypatch.setenv("RL_TRAIN_TF32", setting)
    # Training, evaluation, load_policy and export all build their agent so.
    make_agent(Plan(LinearBandit, LinUCB), Signature.of(LinearBandit()))
    assert tf32_is_on() == stays_on

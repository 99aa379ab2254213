import gc
import os
import shutil
import signal
import tempfile

import hypothesis
import pytest

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, database=None
)
hypothesis.settings.load_profile("seeded")


def pytest_configure(config):
    # Many tests, and the processes that they start, compile the same programs. This also keeps them
    # out of the user's own cache folder.
    if "RL_TRAIN_CACHE" not in os.environ:
        os.environ["RL_TRAIN_CACHE"] = cache = tempfile.mkdtemp()
        config.add_cleanup(lambda: shutil.rmtree(cache))

    # If a test names a bucket, no library may look for credentials or a server elsewhere.
    os.environ.update(
        AWS_ACCESS_KEY_ID="dummy-key-id",
        AWS_SECRET_ACCESS_KEY="dummy-secret-key",
        AWS_ENDPOINT_URL="http://127.0.0.1:1",
        AWS_EC2_METADATA_DISABLED="true",
        FSSPEC_GS_TOKEN="anon",
        STORAGE_EMULATOR_HOST="http://127.0.0.1:1",
    )
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job ignores it.

    # Compiling takes most of the tests' time, and XLA's older code generator halves that. It copies
    # the replay at every step, so users cannot have it. test_command.py and one test of the
    # call back, in test_host_loop.py, run without.
    os.environ["XLA_FLAGS"] = (
        "--xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters=true "
        "--xla_backend_optimization_level=1 --xla_cpu_parallel_codegen_split_count=1"
    )

    # Child processes use the default too, and the tests compare bits with theirs.
    from rl_train.runtime import machine

    machine.use_threads(machine.DEFAULT_THREADS)

    import tensorflow as tf

    tf.debugging.disable_traceback_filtering()  # It wraps every op, which slows tracing.


@pytest.fixture(autouse=True)
def collecting_only_this_tests_garbage():
    """Tracing makes millions of objects that last, and each collection would visit them all."""
    gc.set_threshold(100_000)
    gc.freeze()
    yield
    gc.collect()


@pytest.fixture
def forked_workers(monkeypatch):
    """A study's workers then start with TensorFlow imported."""
    from harness import with_tensorflow

    monkeypatch.setattr("rl_train.study.local_workers._CONTEXT", with_tensorflow())


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def without_curves(request, monkeypatch):
    """Drawing them takes longer than most of these runs."""
    if not request.node.get_closest_marker("curves"):
        monkeypatch.setattr("rl_train.experiment.running.Runnable.draws_curves", False)


@pytest.fixture
def without_compiling():
    """A few steps take far less time than compiling them. Other tests compile every part."""
    import tensorflow as tf

    tf.config.run_functions_eagerly(True)
    yield
    tf.config.run_functions_eagerly(False)


@pytest.fixture
def fake_driver(without_compiling, monkeypatch):
    """Counts steps and takes none, for tests of a run's folder and of what it shows."""
    for kind in ("TensorDriver", "HostDriver"):
        monkeypatch.setattr(
            f"rl_train.loop.driver.{kind}.run", lambda driver, steps: driver._step.assign_add(steps)
        )

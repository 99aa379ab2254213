import os
import shutil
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

    # Compiling takes most of the tests' time, and XLA's older code generator halves that. It copies
    # the replay at every step, so the product cannot use it. test_command.py runs without.
    os.environ["XLA_FLAGS"] = (
        "--xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters=true "
        "--xla_backend_optimization_level=1 --xla_cpu_parallel_codegen_split_count=1"
    )

    # Child processes use the default too, and the tests compare bits with theirs.
    from rl_train.runtime import machine

    machine.use_threads(machine.DEFAULT_THREADS)


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

import hypothesis
import pytest

from rl_train import machine

# Child processes use the default too, and the tests compare bits with theirs.
machine.use_threads(machine.DEFAULT_THREADS)

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, database=None
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

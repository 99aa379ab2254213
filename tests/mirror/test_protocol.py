"""Whatever fails, and whoever else writes, the mirror holds a whole copy."""

import itertools
import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from fake_runs import advance, files_of

from rl_train.errors import UserError
from rl_train.mirror import contents, manifests
from rl_train.mirror.download import Reader
from rl_train.mirror.store import Store, StoreError, cause_of
from rl_train.mirror.upload import Behind, Superseded, Writer
from rl_train.storage.run_folder import RunFolder
from rl_train.storage.study_folder import StudyFolder


@pytest.fixture(autouse=True)
def no_waiting_for_the_disk(monkeypatch):
    monkeypatch.setattr("rl_train.storage.files.sync", lambda path: None)


class Watched(Store):
    """Calls `hook` before each request. A write that it fails leaves half an object."""

    def __init__(self, name="a [1] é", hook=lambda: None):
        super().__init__(f"file://{Path.cwd()}/stores/{name}")
        self.hook, self.written = hook, []

    def names(self):
        self.hook()
        return super().names()

    def write(self, name, chunks, size=0):
        data = b"".join(chunks)
        try:
            self.hook()
        except StoreError:
            super().write(name, [data[: len(data) // 2]])
            raise
        self.written.append(name)
        super().write(name, [data])

    def chunks(self, name, size):
        self.hook()
        return super().chunks(name, size)

    def remove(self, name):
        self.hook()
        super().remove(name)


def at_request(number, action):
    """A hook, and a list that says whether it has acted."""
    count, acted = itertools.count(), []

    def hook():
        if next(count) == number:
            acted.append(True)
            action()

    return hook, acted


def fail():
    raise StoreError("down")


def copier(path, store, epoch=1, damaged=None):
    folder = RunFolder(path).path
    writer = Writer(folder, store, epoch, set() if damaged is None else damaged)
    return lambda: writer.write(contents.listing(folder))


def fetch(store, path="fetched", purpose="train", warn=pytest.fail, damaged=None):
    folder = RunFolder(path)
    Reader(folder.path, store, purpose, set() if damaged is None else damaged, warn).fetch()
    return folder


def step_of_copy(name):
    """Of the newest checkpoint, which must load and have its row."""
    folder = fetch(Watched(name))
    step = folder.checkpointer.resume_point().step
    assert folder.rows()[-1]["step"] == step
    shutil.rmtree(folder.path)
    return step


def test_a_copy_equals_the_folder_is_pruned_with_it_and_leaves_out_the_users_files():
    store = Watched()
    copy = copier("run", store)
    for step in range(5):
        advance("run", step)
        Path("run/keys.json").write_text("secret")
        copy()
    assert files_of(fetch(store).path) == files_of("run")
    assert RunFolder("fetched").checkpointer.steps() == [2, 3, 4]
    assert not Path("fetched/keys.json").exists()
    assert len(store.names()) == len(set(files_of("run").values())) + 2
    assert sum("policy" in name for name in store.written) == 5  # Each went up once.


def write(folder, *names):
    for name in names:
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(f"{folder}'s {name}")


def reported(folder, figure):
    write(folder, "report.html", "results.csv", figure)
    Path(folder, ".report_files").write_text(f"{figure}\n")


LOOK_ALIKES = (
    *("eval/customers.jsonl", "figures/salaries.png", "results.csv", "confirmation.csv"),
    *("report.html", "failure.txt", "study.json", "finetune.jsonl", "stages/1/summary.json"),
    *("tensorboard/events.out.tfevents.1.mine", "checkpoints/step_7/policy.npz"),
)


def test_a_users_files_with_names_like_a_runs_are_not_copied():
    own = {*files_of(advance("run", 1)), "eval/eval_all.jsonl"}
    write("run", "eval/eval_all.jsonl", *LOOK_ALIKES, "checkpoints/step_000000000001/mine.npz")
    assert copier("run", Watched())().keys() == own
    reported("run", "figures/overview.svg")
    own |= {".report_files", "report.html", "results.csv", "figures/overview.svg"}
    assert copier("run", Watched(), 2)().keys() == own
    Path("run/stages/1/summary.json").unlink()
    own |= {f"stages/1/{name}" for name in files_of(advance("run/stages/1", 2))}
    assert copier("run", Watched(), 3)().keys() == own


def test_beside_a_study_the_names_of_a_runs_files_are_the_users():
    for folder in ("study", "elsewhere"):
        write(folder, "config.gin", "summary.json", "metrics.jsonl", "run.json")
    StudyFolder("study").write([])
    assert copier("study", Watched())().keys() == {"study.json"}
    assert files_of(fetch(Watched(), "elsewhere").path) == files_of("study")
    write("taken", "study.json")
    with pytest.raises(UserError, match=r"study\.json is in the way"):
        fetch(Watched(), "taken")


def test_a_fetch_neither_replaces_nor_removes_nor_claims_a_users_files():
    own = files_of(advance("seed_0", 1))
    reported("seed_0", "figures/salaries.png")
    write("seed_0", "failure.txt")
    copier("seed_0", Watched())()
    assert files_of(fetch(Watched(), "other/seed_0").path) == files_of("seed_0")
    mine = [name for name in LOOK_ALIKES if not name.startswith(("tensorboard", "checkpoints"))]
    write("home", *mine)
    for _ in range(2):
        assert files_of(fetch(Watched(), "home").path) == own
        assert all(Path("home", name).read_text() == f"home's {name}" for name in mine)


def test_a_checkpoint_counts_with_or_without_its_examples():
    names = set(files_of(advance("run", 1)))
    examples = "checkpoints/step_000000000001/examples.npz"
    assert contents.newest_checkpoint(names - {examples})
    assert not contents.newest_checkpoint(
        names - {examples.replace("examples", "loop")} | {examples}
    )


def test_all_of_a_copy_is_on_the_disk_before_the_one_before_it_goes(monkeypatch):
    store, synced = Watched(), []
    copy, folder = copier("run", store), Path("stores/a [1] é/mirror").absolute()

    def remove(name):
        assert {folder / each for each in store.names()} | set(folder.parents[:3]) <= set(synced)
        assert synced[-1] == folder
        Store.remove(store, name)

    monkeypatch.setattr("rl_train.storage.files.sync", synced.append)
    monkeypatch.setattr(store, "remove", remove)
    for step in (1, 2):
        advance("run", step)
        copy()
    assert len(list(filter(manifests.is_manifest, store.names()))) == 1


def test_a_writer_that_fails_at_any_request_leaves_a_whole_copy_and_can_try_again():
    for number in itertools.count():
        name, store = f"run_{number}", Watched(f"run_{number}")
        copy = copier(name, store)
        for step in (1, 2, 3):
            advance(name, step)
            copy()
        advance(name, 4)
        store.hook, acted = at_request(number, fail)
        try:
            copy()
        except StoreError:
            assert step_of_copy(name) in (3, 4)
            copy()
        assert step_of_copy(name) == 4
        if not acted:
            break
    assert number > 10


def test_a_first_copy_that_was_cut_short_counts_as_none():
    advance("run", 0)
    for number in itertools.count():
        store = Watched(str(number))
        store.hook, acted = at_request(number, fail)
        with pytest.raises(StoreError):
            copier("run", store)()
            fail()
        if not acted:
            break
        store.hook = lambda: None
        assert fetch(store, f"fetched_{number}").checkpointer.steps() in ([], [0])


@pytest.mark.parametrize("interrupted", ["old", "new"])
def test_two_writers_leave_a_whole_copy_however_their_requests_interleave(interrupted):
    for number in itertools.count():
        name = str(number)
        stores = {"old": Watched(name), "new": Watched(name)}
        old, new = copier(f"old{name}", stores["old"], 1), copier(f"new{name}", stores["new"], 2)
        for step in (1, 2, 3):
            advance(f"old{name}", step)
            old()
        fetch(stores["new"], f"new{name}")
        advance(f"old{name}", 4)
        advance(f"new{name}", 5)

        def old_goes_on(old=old, name=name):
            try:
                old()
            except Superseded:
                assert step_of_copy(name) in (3, 4, 5)

        first, second = (old_goes_on, new) if interrupted == "old" else (new, old_goes_on)
        stores[interrupted].hook, acted = at_request(number, second)
        first()
        if not acted:
            break
        assert step_of_copy(name) == 5
        with pytest.raises(Superseded):
            old()
    assert number > 10


def test_a_new_writer_that_is_behind_stops_the_old_one_and_keeps_its_copy_until_it_is_level():
    old, new = copier("old", Watched(), 1), copier("new", Watched(), 2)
    advance("new", 1)
    advance("old", 9)
    old()
    with pytest.raises(Behind):
        new()
    with pytest.raises(Superseded):
        old()
    assert step_of_copy("a [1] é") == 9
    advance("new", 10)
    new()
    assert step_of_copy("a [1] é") == 10
    with pytest.raises(UserError, match="Other work has been copied"):
        copier(advance("other", 11, seed=1), Watched(), 3)()


def test_a_slow_upload_ends_though_training_prunes_its_checkpoint_and_the_newest_goes_next():
    store = Watched()
    copy = copier("run", store)
    advance("run", 1)
    store.hook, _ = at_request(3, lambda: [advance("run", step) for step in range(2, 8)])
    copy()
    assert step_of_copy("a [1] é") == 1
    copy()
    assert step_of_copy("a [1] é") == 7
    assert [name[-13:] for name in store.written if "replay" in name] == [
        "01.replay.npz",
        "07.replay.npz",
    ]
    copy()
    assert files_of(fetch(store).path) == files_of("run")


def test_a_reader_whose_copy_is_replaced_takes_the_new_one():
    copy = copier("run", Watched())
    advance("run", 1)
    copy()

    def move_on():
        for step in range(2, 6):
            advance("run", step)
        copy()

    folder = fetch(Watched(hook=at_request(3, move_on)[0]))
    assert folder.checkpointer.steps() == [3, 4, 5]
    assert folder.checkpointer.resume_point().step == 5


def test_two_readers_of_one_folder_take_turns():
    copier(advance("run", 1), Watched())()
    with ThreadPoolExecutor(4) as pool:
        list(
            pool.map(lambda _: fetch(Watched(hook=lambda: time.sleep(0.01)), purpose="act"), "abcd")
        )
    assert files_of("fetched") == {n: d for n, d in files_of("run").items() if "replay" not in n}


def test_the_further_of_folder_and_mirror_wins_and_other_work_is_refused():
    store = Watched()
    for name, steps in {"behind": 1, "run": 2, "ahead": 3}.items():
        for step in range(steps):
            advance(name, step)
    copier("run", store)()
    ahead, other = files_of("ahead"), files_of(advance("other", 0, seed=1))
    assert files_of(fetch(store, "behind").path) == files_of("run")
    assert files_of(fetch(store, "ahead").path) == ahead
    with pytest.raises(UserError, match="hold different work"):
        fetch(store, "other")
    assert files_of("other") == other
    Path("foreign").mkdir()
    Path("foreign/metrics.jsonl").write_text("another tool's")
    with pytest.raises(UserError, match=r"holds metrics\.jsonl but no run\.json"):
        fetch(store, "foreign")


def test_readers_leave_out_what_they_do_not_need_and_a_trainer_then_adds_it():
    store = Watched()
    copier(advance("run", 1), store)()
    assert fetch(store, purpose="report").checkpointer.steps() == []
    assert fetch(store, purpose="act").checkpointer.steps() == [1]
    assert not any(Path("fetched").rglob("replay.npz"))
    assert files_of(fetch(store).path) == files_of("run")


@pytest.mark.parametrize("lost", ["metrics.jsonl", "checkpoints/step_000000000002/loop.npz"])
def test_a_folder_that_is_being_deleted_does_not_replace_the_copy(lost):
    copy = copier("run", Watched())
    advance("run", 1)
    advance("run", 2)
    copy()
    Path("run", lost).unlink()
    with pytest.raises(StoreError, match="has lost files"):
        copy()
    assert step_of_copy("a [1] é") == 2


def test_a_damaged_part_is_named_left_out_and_never_used_again():
    store, said, damaged = Watched(), [], set()
    copy = copier("run", store)
    for step in (1, 2):
        advance("run", step)
        copy()
    part = manifests.newest(store).files["checkpoints/step_000000000002/policy.npz"]
    store.write(part.name, [bytes(part.size)])
    folder = fetch(store, warn=said.append, damaged=damaged)
    assert "has lost checkpoints/step_000000000002/policy.npz" in said[0]
    with pytest.warns(match="step_000000000002 cannot be read"):
        assert folder.checkpointer.resume_point().step == 1
    copier("run", store, 2, damaged)()
    assert step_of_copy("a [1] é") == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda record: record.update(format_version=99), "Upgrade rl_train"),
        (lambda record: record.pop("files"), "is damaged"),
        (lambda record: record["files"].update({"../x": record["files"]["run.json"]}), "damaged"),
    ],
)
def test_a_manifest_that_cannot_be_trusted_is_refused(change, message):
    store = Watched()
    copy = copier("run", store)
    for step in (1, 2):
        advance("run", step)
        copy()
    (name,) = filter(manifests.is_manifest, store.names())
    change(record := json.loads(store.read(name)))
    store.write(name, [json.dumps(record).encode()])
    with pytest.raises(UserError, match=message):
        fetch(store)


def test_a_cause_quotes_no_credential(monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy/secret")
    error = OSError(5, "bad dummy/secret at\n https://me:word@host/a?Signature=abc today.")
    assert cause_of(error) == "bad $AWS_SECRET_ACCESS_KEY at https://host/a today"

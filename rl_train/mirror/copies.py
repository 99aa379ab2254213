"""What commands use: a folder that is kept at a URL while they write it, or fetched to be read."""

import contextlib
import shutil
import tempfile
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

from rl_train.configuration.checks import local_path
from rl_train.errors import Interrupted, TrainingError, UserError, warn
from rl_train.mirror import contents
from rl_train.mirror.client import Client, Unreachable
from rl_train.mirror.urls import checked_url, is_url
from rl_train.storage import locks

PATIENCE_SECONDS = 60.0
"""How long a command goes on trying a store that fails, once it has nothing else to do."""
NOTICE_SECONDS = 10.0
_FOLDERS = (*contents.FOLDERS, "runs", "confirmation")


@contextlib.contextmanager
def kept(
    folder: Path, url: str, *, is_study: bool = False, has_others: bool = False
) -> Iterator[Client]:
    """Fetches the folder, copies it while the block runs, and waits for the last copy.

    With `has_others`, workers on other machines can check that they see the same store.
    """
    with contextlib.closing(Client(checked_url(url, folder))) as client:
        with _refusing(client, "cannot be used"):
            client.probe(leaves_mark=has_others)
        # Or a second command in this folder would copy the first one's work, and so stop it.
        with locks.locked(folder, doing="training", use="be a run's folder", name=".mirror.lock"):
            was_empty, own = not contents.listing(folder), set(folder.iterdir())
            with _refusing(client, "cannot be fetched"):
                client.fetch(folder, "train")
                client.wait(PATIENCE_SECONDS)
                if is_study and (folder / "study.json").exists():
                    client.fetch_all_below(folder, "train")
                    client.wait(PATIENCE_SECONDS)
            fetched = contents.listing(folder)
            try:
                if fetched.keys() & set(contents.HEADERS) and is_study != ("study.json" in fetched):
                    kind = "run" if is_study else "study"
                    raise UserError(f"{folder} holds a {kind}. Choose another --root_dir.")
                with copying(client, folder, "", PATIENCE_SECONDS):
                    yield client
            except UserError as error:
                if not (was_empty and fetched and contents.listing(folder) == fetched):
                    raise
                _remove_copy(set(folder.iterdir()) - own)
                words = str(error).replace(str(folder), client.url)
                raise UserError(words.replace("--root_dir", "--mirror")) from None


@contextlib.contextmanager
def copying(
    client: Client, folder: Path, below: str, patience: float, is_scratch: bool = False
) -> Iterator[None]:
    """A block that fails has its last copy made too, unless it has changed nothing."""

    def make_last_copy() -> None:
        client.keep(folder, below, is_lead=True, is_released=True)
        way_on = "" if is_scratch else f" {folder} is whole, and the same command copies it."
        notice = f"The last copy to {client.url} is still under way. Waiting for it."
        (timer := threading.Timer(NOTICE_SECONDS, warn, [notice])).start()
        try:
            client.wait(patience)
        except KeyboardInterrupt:
            raise Interrupted(f"Stopped before the last copy was made.{way_on}") from None
        except (Unreachable, UserError) as error:
            raise TrainingError(
                f"The last copy to {client.url} failed: {str(error).rstrip('.')}.{way_on}"
            ) from None
        finally:
            timer.cancel()

    before = contents.listing(folder)
    client.keep(folder, below, is_lead=True)
    client.is_quiet = False
    try:
        yield
    except (Exception, Interrupted):
        client.check()
        if contents.listing(folder) != before:
            try:
                make_last_copy()
            except TrainingError as error:
                warn(str(error))
        raise
    make_last_copy()


@contextlib.contextmanager
def fetched(folder: Path | None, url: str, purpose: str, follows: bool = False) -> Iterator[Path]:
    """A copy to read, in a temporary folder if none is given. Nothing is written to the store.

    A report gets every run under the URL. One that `follows` is kept up to date, and need not be
    there yet.
    """
    with contextlib.ExitStack() as stack:
        client = stack.enter_context(contextlib.closing(Client(checked_url(url))))
        if folder is None:
            scratch = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
            folder = Path(scratch, "run")
            stack.callback(client.close)  # Before its folder goes.
        with _refusing(client, "cannot be read"):
            client.fetch(folder, purpose)
            has_copy = client.wait(0).get("has_copy")
            if purpose == "report":
                client.fetch_all_below(folder, purpose)
                has_copy = client.wait(PATIENCE_SECONDS).get("has_copy") or has_copy
        if follows:
            client.is_quiet = False
            client.fetch(folder, purpose, follows=True)
        elif not has_copy:
            raise UserError(f"There is no mirror at {client.url}.")
        else:
            client.close()
        try:
            yield folder
        except UserError as error:
            raise UserError(str(error).replace(str(folder), client.url)) from None


def readable(
    root_dir: str | Path | None, url: str | None, follows: bool = False
) -> contextlib.AbstractContextManager[Path]:
    """The folder of a run that is to act. A URL may stand in its place."""
    if url is None and is_url(root_dir):
        root_dir, url = None, str(root_dir)
    folder = None if root_dir is None else local_path(root_dir)
    if url is not None:
        return fetched(folder, url, "act", follows)
    if folder is None:
        raise UserError("Give --root_dir, the run's folder, or its --mirror.")
    return contextlib.nullcontext(folder)


@contextlib.contextmanager
def _refusing(client: Client, what: str) -> Iterator[None]:
    try:
        yield
    except Unreachable as error:
        raise UserError(f"The mirror at {client.url} {what}: {error}.") from None


def _remove_copy(paths: Iterable[Path]) -> None:
    """It came only for a command that was refused, and would be in the way of the next."""
    for path in paths:
        if path.is_dir() and path.name in _FOLDERS:
            shutil.rmtree(path)
        elif contents.is_allowed(path.name):
            path.unlink()

"""What commands use: a folder that is kept at a URL while they write it, or fetched to be read."""

import contextlib
import json
import os
import queue
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from rl_train.configuration.checks import local_path
from rl_train.errors import Interrupted, TrainingError, UserError, warn
from rl_train.mirror import contents
from rl_train.runtime import signals
from rl_train.storage import locks

PATIENCE_SECONDS = 60.0
"""How long a command goes on trying a store that fails, once it has nothing else to do."""
NOTICE_SECONDS = 10.0
_FOLDERS = (*contents.FOLDERS, "runs", "confirmation")
_FILE = "file://"


class Unreachable(TrainingError):
    """The store has failed for longer than the caller would wait. The message is the cause."""


class Client:
    """Requests return at once, and `wait` waits for them. It must be closed."""

    def __init__(self, url: str) -> None:
        self.url = url
        self.epoch = 0
        self.is_quiet = True
        """Until work is under way, a failure is an error and needs no warning."""
        self._owner = threading.get_ident()
        self._answers: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
        self._end: dict[str, Any] | None = None
        self._is_closed = threading.Event()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "rl_train.mirror.service", str(os.getpid())],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # A library's own log may quote a signed request.
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,
        )
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def probe(self, *, leaves_mark: bool = False, patience: float = 0) -> None:
        """Refuses a store that cannot be used. With `epoch` set, it must hold that one's mark."""
        self._send(operation="CheckAccess", url=self.url, leaves_mark=leaves_mark, epoch=self.epoch)
        self.epoch = self.wait(patience)["epoch"]

    def fetch(self, folder: Path, purpose: str, below: str = "", *, follows: bool = False) -> None:
        """`below` is the folder's path under the URL."""
        place = self._place(folder, below)
        self._send(operation="Fetch", **place, purpose=purpose, follows=follows)

    def fetch_all_below(self, folder: Path, purpose: str) -> None:
        self._send(operation="FetchBelow", **self._place(folder, ""), purpose=purpose)

    def keep(
        self,
        folder: Path,
        below: str = "",
        *,
        is_lead: bool = False,
        is_flushing: bool = False,
        is_released: bool = False,
    ) -> None:
        """With either of the last two, `wait` waits until the copy is up to date."""
        flags = {"is_lead": is_lead, "is_flushing": is_flushing, "is_released": is_released}
        self._send(operation="Keep", **self._place(folder, below), epoch=self.epoch, **flags)

    def wait(self, patience: float) -> dict[str, Any]:
        """For as long as the store makes progress, or `patience` seconds if it fails."""
        self._send(wait=patience)
        with signals.saving():
            answer = self._answers.get() if self._end is None else {}
        self.check()
        if self._end is not None:
            if "refusal" in self._end:
                raise UserError(self._end["refusal"])
            raise Unreachable("the process that copies has ended")
        if "failure" in answer:
            raise Unreachable(answer["failure"])
        return answer

    def check(self) -> None:
        if self._end and "is_superseded" in self._end:
            raise TrainingError(
                f"Stopped, because a later command has taken over the mirror at {self.url}."
            )

    def close(self) -> None:
        self._is_closed.set()
        self._process.kill()
        self._process.wait()
        with contextlib.suppress(OSError):
            assert self._process.stdin is not None
            self._process.stdin.close()

    def _place(self, folder: Path, below: str) -> dict[str, str]:
        return {"folder": str(folder), "url": f"{self.url}/{below}".rstrip("/")}

    def _send(self, **request: Any) -> None:
        assert self._process.stdin is not None
        with contextlib.suppress(BrokenPipeError):  # `wait` will say why it has ended.
            self._process.stdin.write(json.dumps(request).encode() + b"\n")
            self._process.stdin.flush()

    def _listen(self) -> None:
        assert self._process.stdout is not None
        end: dict[str, Any] = {}
        with self._process.stdout as lines:
            for event in map(json.loads, lines):
                end = event.get("end", end)
                if "answer" in event:
                    self._answers.put(event["answer"])
                else:
                    self._pass_on(event)
        self._end = end
        self._answers.put({})
        if "is_superseded" in end:
            while not self._is_closed.wait(0.1):  # Between two stages, nothing would hear it.
                signals.request_stop(self._owner)
        elif not (self._is_closed.is_set() or self.is_quiet):
            warn(f"The mirror at {self.url} is no longer kept. {end.get('refusal', '')}".strip())

    def _pass_on(self, event: dict[str, Any]) -> None:
        if "warning" in event:
            warn(event["warning"])
        elif "trouble" in event and not self.is_quiet:
            warn(
                f"The mirror at {self.url} is failing: {event['trouble']}. The work goes on, and "
                "the copy will be tried again."
            )
        elif "is_back" in event and not self.is_quiet:
            warn(f"The mirror at {self.url} works again.")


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


def checked_url(given: str | os.PathLike[str], folder: Path | None = None) -> str:
    """Never quotes a URL that may hold a credential. `folder` is the one to be copied."""
    url = os.fspath(given).strip()
    if url.startswith(("/", "~")):
        url = _FILE + url
    if not (found := re.fullmatch(r"([a-zA-Z][a-zA-Z0-9+]*)://(/*[^/].*)", url)):
        raise UserError("--mirror must be a URL, such as s3://bucket/name or file:///mnt/name.")
    protocol, place = found[1].lower(), found[2].rstrip("/")
    if "::" in place or protocol == "memory":
        raise UserError("--mirror must name a lasting store itself, not memory or a cache of one.")
    if protocol not in ("file", "local"):
        if re.search(r"^[^/]*:.*@|\?", place):
            raise UserError(
                "--mirror takes no password and no options, which logs would show. Give them as "
                "the store's own tools take them, such as AWS_ENDPOINT_URL, or in fsspec's "
                "configuration."
            )
        return f"{protocol}://{place}"
    path = local_path(place)
    if folder and path.resolve().is_relative_to(folder.resolve()):
        raise UserError(f"--mirror must lie outside {folder}, or it would be lost with it.")
    return f"{_FILE}{path}"


def is_url(text: object) -> bool:
    return "://" in str(text)

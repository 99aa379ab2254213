"""A command's handle on the service."""

import contextlib
import json
import os
import queue
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any

from rl_train.errors import TrainingError, UserError, warn
from rl_train.runtime import signals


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

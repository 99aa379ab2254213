"""Requests to S3, which are tried again here and nowhere else.

The libraries' own tries multiply, and miss two faults: s3fs gives up at a 5xx reply, and aiohttp's
time-out starts only once the body is sent, so an upload that stalls would wait for ever.
"""

import asyncio
import contextlib
import io
import itertools
import random
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import botocore.exceptions
import s3fs.core
from fsspec.asyn import sync

PAUSES = (0.25, 0.5, 1.0, 2.0, 4.0)
"""The longest wait before each further try, in seconds."""
_PASSING_ERRORS = (*s3fs.core.S3_RETRYABLE_ERRORS, botocore.exceptions.ConnectionError)
_PASSING_CODES = ("RequestTimeout", "SlowDown", "BadDigest", "XAmzContentSHA256Mismatch")


class Requests:
    def __init__(self, files: Any, note_progress: Callable[[], None]) -> None:
        self._files, self._note_progress = files, note_progress
        files.retries = 1
        files.config_kwargs = files.config_kwargs | {"retries": {"total_max_attempts": 1}}
        self._stall_seconds = 2 * (files.config_kwargs.get("read_timeout") or files.read_timeout)

    def tried(self, request: Callable[[], Any]) -> Any:
        for pause in PAUSES:
            try:
                return request()
            except Exception as error:
                if not _may_pass(error):
                    raise
            time.sleep(pause * random.SystemRandom().uniform(0.5, 1))  # Or all come at once.
        return request()

    def upload(self, path: str, blocks: Iterable[bytes]) -> None:
        """A request for each block, so that a fault costs one block and not the whole replay."""
        bucket, key, _ = self._files.split_path(path)
        call, blocks = partial(self._call, Bucket=bucket, Key=key), iter(blocks)
        first, second = next(blocks, b""), next(blocks, None)
        if second is None:
            call("put_object", first)
            return
        call = partial(call, UploadId=call("create_multipart_upload")["UploadId"])
        try:
            parts = []
            for number, block in enumerate(itertools.chain([first, second], blocks), start=1):
                reply = call("upload_part", block, PartNumber=number)
                marks = {name: reply[name] for name in ("ETag", "ChecksumSHA256") if name in reply}
                parts.append({"PartNumber": number, **marks})
            call("complete_multipart_upload", MultipartUpload={"Parts": parts})
        except Exception:
            with contextlib.suppress(Exception):  # Its blocks are billed until then.
                call("abort_multipart_upload")
            raise

    def _call(self, method: str, data: bytes | None = None, **fields: Any) -> Any:
        fields |= self._files.req_kw
        return self.tried(lambda: sync(self._files.loop, self._watched, method, data, fields))

    async def _watched(self, method: str, data: bytes | None, fields: dict[str, Any]) -> Any:
        """A slow upload may take as long as it needs, if it keeps reading its body."""
        if data is None:
            return await self._files._call_s3(method, **fields)
        body = _Body(data)
        request = asyncio.ensure_future(self._files._call_s3(method, Body=body, **fields))
        place, moved_at = 0, time.monotonic()
        while not (await asyncio.wait([request], timeout=self._stall_seconds / 30))[0]:
            if body.tell() != place:
                if place:  # The first bytes only fill this machine's buffers.
                    self._note_progress()
                place, moved_at = body.tell(), time.monotonic()
            elif time.monotonic() > moved_at + self._stall_seconds:
                request.cancel()
                raise TimeoutError("an upload has stalled")
        return request.result()


class _Body(io.BytesIO):
    def close(self) -> None:
        """aiohttp may close a body that is still being watched."""


def _may_pass(error: BaseException | None) -> bool:
    if isinstance(error, botocore.exceptions.ClientError):
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        code = error.response.get("Error", {}).get("Code")
        return status in (408, 429) or (status >= 500 and status != 501) or code in _PASSING_CODES
    return error is not None and (isinstance(error, _PASSING_ERRORS) or _may_pass(error.__cause__))

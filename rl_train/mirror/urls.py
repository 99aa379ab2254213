"""A mirror's URL, checked without loading fsspec."""

import os
import re
from pathlib import Path

from rl_train.configuration.checks import local_path
from rl_train.errors import UserError

_FILE = "file://"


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

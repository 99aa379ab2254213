"""On a cluster's node, the user's files are copies that lie at their full paths under one root.

A run reads the copies, and records the paths that the user knows, which outlast the node.
"""

import os
from pathlib import Path

root: Path | None = None
links: dict[str, str] = {}
"""Where the symbolic links among the gin files' paths led. The copies are plain files."""


def to_copy(path: Path) -> Path:
    """`path` is absolute. A file that has no copy may be on shared storage, and keeps its path."""
    if root and not path.is_relative_to(root):
        copy = root / path.relative_to(path.anchor)
        return copy if copy.exists() and copy != root else path
    return path


def resolved(path: Path) -> Path:
    target = links.get(os.path.normpath(to_original(path)))
    return to_copy(Path(target)) if target else path.resolve()


def to_original(path: Path) -> Path:
    return "/" / path.relative_to(root) if root and path.is_relative_to(root) else path

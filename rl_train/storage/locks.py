"""The lock that a folder's writer holds. Readers need none, since files are replaced whole."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from rl_train.errors import UserError


@contextlib.contextmanager
def locked(
    folder: Path, *, doing: str | None = None, use: str = "be used as a folder", name: str = ".lock"
) -> Iterator[None]:
    """Makes the folder and holds its lock, which the system frees if the process dies.

    Writers take turns. For work too long to wait for, give `doing`: a second writer is then told
    "Another process is `doing`". Of an unfit path the user is told that it "cannot `use`".
    """
    import filelock  # A server that only decides does not need it.

    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(folder / name, blocking=doing is None).acquire()
    except filelock.Timeout:
        raise UserError(f"Another process is {doing} in {folder}.") from None
    except (FileExistsError, NotADirectoryError, PermissionError) as error:
        raise UserError(f"{folder} cannot {use}: {error.strerror}.") from None
    with lock:
        yield

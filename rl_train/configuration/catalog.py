"""The experiments that ship with the package, and finding and reading a gin file."""

from pathlib import Path

from rl_train.configuration.checks import local_path
from rl_train.errors import UserError, did_you_mean

MAX_FILE_BYTES = 1_000_000


def shipped_folder() -> Path:
    return (Path(__file__).parent.parent / "gin").resolve()


def shipped_experiments() -> dict[str, str]:
    """Each experiment's name, and the first line of its file as its description."""
    folder = shipped_folder()
    paths = [*sorted(folder.glob("*.gin")), *sorted(folder.glob("speed/*.gin"))]
    names = {path.relative_to(folder).with_suffix("").as_posix(): path for path in paths}
    return {name: text_of(path).partition("\n")[0].lstrip("# ") for name, path in names.items()}


def find_experiment(name: str | Path) -> Path:
    """A path that exists, or else the shipped experiment of that name."""
    if (path := local_path(name)).is_file():
        return path
    bare = str(name).removeprefix("gin/").removesuffix(".gin")
    if bare in shipped_experiments():
        return shipped_folder() / f"{bare}.gin"
    raise UserError(
        f"{name} is neither a file nor a shipped experiment."
        + (did_you_mean(bare, shipped_experiments()) or " `--list` shows those.")
    )


def shipped_name(path: Path) -> str | None:
    path, folder = path.resolve(), shipped_folder()
    return path.relative_to(folder).as_posix() if path.is_relative_to(folder) else None


def text_of(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UserError(f"{path} is over {MAX_FILE_BYTES:,} bytes, too large for a gin file.")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}.") from None

"""The experiments that ship with the package, and finding a gin file by path or by name."""

from pathlib import Path

from rl_train.configuration.checks import local_path
from rl_train.errors import UserError, did_you_mean


def shipped_folder() -> Path:
    # `rl_train/gin` is a link in a checkout and a folder in an installed package.
    return (Path(__file__).parent.parent / "gin").resolve()


def shipped_experiments() -> dict[str, str]:
    """Each experiment's name, and the first line of its file as its description."""
    folder = shipped_folder()
    return {
        path.relative_to(folder).with_suffix("").as_posix(): _first_line(path).lstrip("# ")
        for path in [*sorted(folder.glob("*.gin")), *sorted(folder.glob("speed/*.gin"))]
    }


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


def _first_line(path: Path) -> str:
    return path.read_text(encoding="utf-8").partition("\n")[0]

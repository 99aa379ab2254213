"""What every command shares, short messages and exit statuses, and the `rl-train` script."""

import argparse
import importlib
import io
import signal
import sys
import traceback
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from rl_train import redaction
from rl_train.errors import (
    Interrupted,
    RunWarning,
    TrainingError,
    UserError,
    message_of,
    unfinished,
)
from rl_train.version import VERSION

COMMANDS = ("run", "study", "report", "export", "logged", "evaluate")
DONE, FAILED, BAD_INPUT, ALARM = 0, 1, 2, 3


class _StoreOnce(argparse.Action):
    """As argparse's `store`, but it says so when a second value drops the first."""

    _stored_in: argparse.Namespace | None = None

    def __call__(
        self, parser: Any, namespace: argparse.Namespace, values: Any, flag: str | None = None
    ) -> None:
        if self._stored_in is namespace and (earlier := getattr(namespace, self.dest)) != values:
            _show_warning(f"{flag} takes one value: {values!r} is used, and {earlier!r} is not.")
        self._stored_in = namespace
        setattr(namespace, self.dest, values)


class _Parser(argparse.ArgumentParser):
    """A class, so that the parsers of subcommands are of it too."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        for name in (None, "store"):
            self.register("action", name, _StoreOnce)
        self.add_argument("--version", action="version", version=f"rl_train {VERSION}")

    def error(self, message: str) -> NoReturn:
        super().error(redaction.hidden(message))


def new_parser(name: str, description: str | None) -> argparse.ArgumentParser:
    return _Parser(
        prog=f"python -m rl_train.{name}",
        description=description,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )


def add_repeated(parser: argparse.ArgumentParser, flag: str, metavar: str, words: str) -> None:
    words += "; may be repeated"
    parser.add_argument(flag, action="append", default=[], metavar=metavar, help=words)


def execute(
    parser: argparse.ArgumentParser,
    action: Callable[[argparse.Namespace], object],
    arguments: Sequence[str] | None,
) -> int:
    """Runs `action` on the parsed flags, and returns the exit status."""
    from rl_train.runtime import signals  # Windows cannot import it, and is told so before this.

    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors != "backslashreplace":
        # A name that the terminal cannot show must not cost the result.
        sys.stdout.reconfigure(errors="backslashreplace")
    redaction.secrets_in(repr(sys.argv if arguments is None else arguments))
    flags = parser.parse_args(arguments)
    try:
        with (
            signals.handling(signal.default_int_handler, signal.SIGTERM),
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("always", RunWarning)
            warnings.showwarning = _show_warning
            action(flags)
        return DONE
    except (UserError, TrainingError, OSError) as error:
        print(f"Error: {message_of(error)}", file=sys.stderr)
        return BAD_INPUT if isinstance(error, UserError) else FAILED
    except Exception:
        if (shown := redaction.hidden(trace := traceback.format_exc())) == trace:
            raise
        print(shown, end="", file=sys.stderr)
        return FAILED
    except KeyboardInterrupt as error:
        print(error if isinstance(error, Interrupted) else "Stopped.", file=sys.stderr)
        return FAILED
    except SystemExit as error:
        print(f"Error: {unfinished(error)}", file=sys.stderr)
        return FAILED


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"Warning: {redaction.hidden(str(message))}", file=sys.stderr)


def main() -> int:
    """`rl-train COMMAND ...` is `python -m rl_train.COMMAND ...`."""
    parser = _Parser(prog="rl-train", description=main.__doc__)
    parser.add_argument("command", choices=COMMANDS, help="add --help after it for its flags")
    command = parser.parse_args(sys.argv[1:2]).command
    return importlib.import_module(f"rl_train.{command}").main(sys.argv[2:])

"""What every command shares: short messages and exit statuses."""

import argparse
import signal
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from rl_train.errors import Interrupted, RunWarning, TrainingError, UserError, message_of

DONE, FAILED, BAD_INPUT = 0, 1, 2


def new_parser(name: str, description: str | None) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(
        prog=f"python -m rl_train.{name}",
        description=description,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )


def execute(
    parser: argparse.ArgumentParser,
    action: Callable[[argparse.Namespace], object],
    arguments: Sequence[str] | None,
) -> int:
    """Runs `action` on the parsed flags, and returns the exit status."""
    flags = parser.parse_args(arguments)
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", RunWarning)
            warnings.showwarning = _show_warning
            action(flags)
        return DONE
    except (UserError, TrainingError, OSError) as error:
        print(f"Error: {message_of(error)}", file=sys.stderr)
        return BAD_INPUT if isinstance(error, UserError) else FAILED
    except KeyboardInterrupt as error:
        print(error if isinstance(error, Interrupted) else "Stopped.", file=sys.stderr)
        return FAILED
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"Warning: {message}", file=sys.stderr)

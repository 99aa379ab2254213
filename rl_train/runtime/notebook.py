"""Whether this process is interactive. IPython is never imported to find out."""

import sys
from typing import Any


def shell() -> Any:
    """IPython's shell, in a notebook or on a terminal; otherwise None."""
    return sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None


def is_notebook() -> bool:
    return hasattr(shell(), "kernel")


def is_interactive() -> bool:
    return shell() is not None or hasattr(sys, "ps1")

"""`python -m rl_train.evaluate`: says whether policies beat the one that runs today.

Calling the package calls its function `evaluate`, which is described below.
"""

import sys
import types

from rl_train.evaluate.command import main
from rl_train.evaluate.public import evaluate, record

__all__ = ["evaluate", "main", "record"]


class _CallablePackage(types.ModuleType):
    """Importing a package binds its name in `rl_train`, over any function of that name."""

    __call__ = staticmethod(evaluate)
    __wrapped__ = staticmethod(evaluate)  # For `inspect.signature`.


sys.modules[__name__].__class__ = _CallablePackage

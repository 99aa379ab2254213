"""A quicker import of TensorFlow, for processes that are this package's own."""

import gc
import importlib
import sys

_KERAS = "tf_keras.src.optimizers"


def import_tensorflow() -> None:
    """Leaves out Keras, which TensorFlow tries to load early and does without if it cannot.
    Whatever needs Keras imports it later as usual.
    """
    if "tensorflow" in sys.modules:
        return
    sys.modules[_KERAS] = None  # type: ignore[assignment]
    gc.disable()  # The import makes a great many objects, and no garbage.
    try:
        importlib.import_module("tensorflow")
    finally:
        del sys.modules[_KERAS]
        gc.freeze()
        gc.enable()

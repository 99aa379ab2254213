"""The baseline for start-up: `import tensorflow`, without the time that Python takes to exit."""

import tensorflow  # noqa: F401
from protocol import Stopwatch

if __name__ == "__main__":
    Stopwatch(seconds=0).tick(0)

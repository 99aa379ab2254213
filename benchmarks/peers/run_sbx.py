"""SBX. JAX takes its thread count from the cores that the process is pinned to."""

import sb3_api
import sbx
from protocol import parse_flags

if __name__ == "__main__":
    sb3_api.run(sbx, parse_flags())

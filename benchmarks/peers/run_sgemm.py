"""The best rate of NumPy's float32 matrix product on these cores, in FLOP/s."""

import timeit

import numpy as np
from protocol import report

SIZE = 1024

if __name__ == "__main__":
    left, right, product = np.random.default_rng(0).random((3, SIZE, SIZE), np.float32)
    seconds = timeit.repeat(lambda: np.matmul(left, right, out=product), number=2, repeat=12)
    report(rate=2 * 2 * SIZE**3 / min(seconds))

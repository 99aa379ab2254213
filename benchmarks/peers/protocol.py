"""What the scripts in this folder share: their flags, one stopwatch, and one way to report.

A script makes one measurement, and prints it as a line of JSON.
"""

import argparse
import json
import os
import time

EVAL_EPISODES = 20
WARM_UP_TICKS = 5
WARM_UP_SECONDS = 0.25


def parse_flags():
    parser = argparse.ArgumentParser()
    add = parser.add_argument
    add("case", help="a workload, or a task to learn")
    add("--seconds", type=float, default=2.0, help="the steady window; 0 stops at the first step")
    add("--target", type=float, help="train until evaluation reaches this score")
    add("--seed", type=int, default=0)
    add("--replay", type=int, default=100_000)
    add("--threads", type=int, default=1)
    add("--step_seconds", type=float, help="what a slow simulator's step takes")
    add("--root_dir", help="for rl_train")
    return parser.parse_args()


def report(**figures):
    print(json.dumps(figures), flush=True)


class Stopwatch:
    """Notes the first training step, lets warm-up pass, times a window, and ends the process."""

    def __init__(self, seconds):
        self._seconds = seconds
        self._ticks = 0
        self._window = None

    def tick(self, steps):
        """Call it after each piece of finished training, with the number of steps so far."""
        now = time.monotonic()  # The same clock in every process.
        self._ticks += 1
        if self._ticks == 1:
            self._first_step_at = now
            if not self._seconds:
                self._finish()
        if self._ticks <= WARM_UP_TICKS:  # Some libraries compile again on an early call.
            self._warm_at = now + WARM_UP_SECONDS
        elif self._window is None:
            if now >= self._warm_at:
                self._window = (now, steps)
        elif (seconds := now - self._window[0]) >= self._seconds:
            self._finish(rate=(steps - self._window[1]) / seconds)

    def _finish(self, **figures):
        report(first_step_at=self._first_step_at, **figures)
        os._exit(0)

    def repeat(self, iteration, steps_each):
        steps = 0
        while True:
            iteration()
            steps += steps_each
            self.tick(steps)

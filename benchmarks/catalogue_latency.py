"""The time of one decision among 100 and among 10,000 items, beside Vowpal Wabbit's from Python.

    pip install vowpalwabbit && python benchmarks/catalogue_latency.py

Visitors and items have 4 features each. Vowpal Wabbit is timed on text whose items' lines are made
beforehand, and on items that it has parsed beforehand. It gives the chances, and draws no arm. The
contenders take turns, so that a busy machine slows them alike.
"""

import statistics
import time

import numpy as np
from catalogue import FEATURES, as_text, item_lines, named, workspace, write
from page import in_a_new_folder

from rl_train import logged
from rl_train.serving import DecisionLog, Server

ROWS = 20_000


def contenders(num_items):
    random = np.random.default_rng(0)
    items, visitors = (random.normal(size=(n, FEATURES)).round(4) for n in (num_items, ROWS))
    arms, clicks = random.integers(num_items, size=ROWS), random.binomial(1, 0.1, ROWS)
    write("items.csv", [{"item": n, **named("z", each)} for n, each in enumerate(items)])
    rows = zip(arms, clicks, visitors, strict=True)
    write("log.csv", [{"item": arm, "click": click, **named("x", x)} for arm, click, x in rows])
    for agent in ("LinUCB", "LinTS"):
        flags = {"action": "item", "reward": "click", "agent": agent, "model": agent}
        logged.fit("log.csv", arms="items.csv", **flags)
    server = Server("LinUCB")
    logging = Server("LinUCB", log=DecisionLog("decisions.sqlite", window=60))
    requests = [named("x", each) for each in visitors[:20]]

    peer, lines = workspace("--epsilon 0.05"), item_lines(items, range(num_items))
    shared = [f"shared |u {as_text('x', each)}" for each in visitors[:20]]
    for line in shared[:5]:
        peer.learn([line, f"0:-1:{1 / num_items} {lines[0]}", *lines[1:]])
    parsed = peer.parse([shared[0], *lines])[1:]

    def from_parsed(line):
        return peer.predict([peer.example(line), *parsed])

    return {
        "LinUCB": (server.decide, requests),
        "LinUCB, logging": (logging.decide, requests),
        "LinUCB, ranking 10": (lambda request: server.rank(request, 10), requests),
        "LinTS": (Server("LinTS").decide, requests),
        "Vowpal Wabbit, text": (lambda line: peer.predict([line, *lines]), shared),
        "Vowpal Wabbit, parsed": (from_parsed, shared),
    }


def medians(num_items):
    entries = contenders(num_items)
    times = {name: [] for name in entries}
    for _ in range(3 if num_items > 1000 else 20):
        for name, (decide, requests) in entries.items():
            for request in requests:
                start = time.process_time()
                decide(request)
                times[name].append(time.process_time() - start)
    return {name: statistics.median(found) for name, found in times.items()}


def main():
    for num_items in (100, 10_000):
        for name, seconds in in_a_new_folder(medians, num_items).items():
            print(f"{num_items:>7,} items  {name:<22}{1e6 * seconds:9,.0f} µs of CPU")


if __name__ == "__main__":
    main()

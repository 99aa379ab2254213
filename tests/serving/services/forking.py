"""Twice: forks workers while a thread serves, and closes the log while the workers go on."""

import json
import os
import shutil
import signal
import sys
import threading
from pathlib import Path

from rl_train.serving import DecisionLog, Server

model, folder = sys.argv[1], Path(sys.argv[2])
seed = int(sys.argv[3]) if sys.argv[3:] else None


def work(server, log, age, up, go):
    signal.alarm(30)
    for number in range(30):
        log.reward(server.decide({"age": age, "plan": "pro"}).decision_id, 1)
        if number == 0:
            server.reload()
            os.write(up, b".")
            os.read(go, 1)


def serve(number):
    path, now = folder / f"log{number}", [0.0]
    log = DecisionLog(path, window=1, clock=lambda: now[0])
    server = Server(model, floor=1.0, log=log, seed=seed)
    decisions, forked = [server.decide({"age": 99, "plan": "pro"})], threading.Event()

    def keep_busy():
        while not forked.is_set():
            decisions.append(server.decide({"age": 99, "plan": "gold"}))
            server.reload()

    (thread := threading.Thread(target=keep_busy)).start()
    up, go, workers = os.pipe(), os.pipe(), []
    for age in range(3):
        if not (worker := os.fork()):
            try:
                work(server, log, age, up[1], go[0])
            finally:
                os._exit(0)
        workers.append(worker)
    forked.set()
    thread.join()
    for _ in workers:
        os.read(up[0], 1)
    log.close()
    os.write(go[1], b"...")
    for worker in workers:
        os.waitpid(worker, 0)
    log.close()
    shutil.copy(path, folder / f"copy{number}")
    return len(decisions)


print(json.dumps([serve(number) for number in range(2)]))

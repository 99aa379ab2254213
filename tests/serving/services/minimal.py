"""Serves in a process that can import no third-party package but NumPy and filelock."""

import json
import sys
from pathlib import Path

INSTALLED = {*sys.stdlib_module_names, "numpy", "filelock", "rl_train"}


class NothingElse:
    def find_spec(self, name, path=None, target=None):
        if name.partition(".")[0] not in INSTALLED and not name.startswith("_sysconfigdata"):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)


def serve(model, folder):
    from rl_train import UserError
    from rl_train.serving import DecisionLog, Server

    now = [0.0]
    log = DecisionLog(folder / "decisions.sqlite", window=1, clock=lambda: now[0])
    server = Server(model, log=log)
    rewarded = log.reward(server.decide({"age": 31, "plan": "pro"}).decision_id, 1)
    try:
        server.decide({"age": "old", "plan": "pro"})
    except UserError:
        now[0] = 2.0
    Server(model).add_arm("d")
    server.reload()
    exported = log.export(folder / "served.jsonl")
    log.close()
    return {"rewarded": rewarded, "exported": exported, "arms": server.arms}


sys.meta_path.insert(0, NothingElse())
print(json.dumps(serve(sys.argv[1], Path(sys.argv[2]))))

"""What the speed benchmark measures, in the order that it does, and the file of its results."""

import json
import math
from pathlib import Path
from typing import NamedTuple

LIBRARIES = {
    "rl_train": "rl_train",
    "tf_agents": "TF-Agents",
    "sb3": "Stable-Baselines3",
    "sbx": "SBX",
    "rejax": "rejax",
    "rltools": "RLtools",
    "mabwiser": "MABWiser",
    "vowpal_wabbit": "Vowpal Wabbit",
    "gymnasium": "bare environments",
    "tensorflow": "import tensorflow",
    "sgemm": "sgemm",
}
TASKS = {"cartpole": "CartPole to 475", "pendulum": "Pendulum to −200"}
TARGETS = {"cartpole": 475, "cartpole_ppo": 475, "pendulum": -200, "pendulum_ppo": -200}
REPLAY = 100_000


class Case(NamedTuple):
    """`warm` starts with the compilation cache that the last cold run on one core left."""

    name: str
    library: str
    cores: int = 1
    warm: bool = False
    replay: int = REPLAY


SAC_SMALL = Case("sac_small", "rl_train")
WORKLOADS = [
    *(Case("dqn_small", library) for library in ("rl_train", "tf_agents", "sb3", "sbx", "rejax")),
    Case("dqn_small", "rejax", replay=1_000),
    Case("dqn_small_gym", "rl_train"),
    *(Case("dqn_small_gym_8", library) for library in ("rl_train", "sb3")),
    *(Case("ppo_small", library) for library in ("rl_train", "rejax")),
    *(Case("ppo_gym", name) for name in ("rl_train", "tf_agents", "sb3", "sbx", "gymnasium")),
    *(Case("ppo_pendulum_gym", name) for name in ("rl_train", "rltools", "gymnasium")),
    SAC_SMALL,
    *(Case("sac_small_gym", library) for library in ("rl_train", "rltools")),
    *(Case("sac_large", library) for library in ("rl_train", "sb3", "sbx", "rejax")),
    *(Case("linucb", name) for name in ("rl_train", "tf_agents", "mabwiser", "vowpal_wabbit")),
]
ON_GYM = [Case("dqn_small", library) for library in ("tf_agents", "sb3", "sbx")]
"""These play Gym's CartPole, so their figures stand for dqn_small_gym too."""
AGAIN = Case("dqn_small_again", "rl_train")
"""The same code twice shows how far a ratio can be trusted."""
SGEMM = Case("baseline", "sgemm")
IMPORT = Case("baseline", "tensorflow")
FULL_REPLAYS = [Case("full_replay", "rl_train", replay=size) for size in (REPLAY, 10 * REPLAY)]
OWN_PARTS = [Case(name, "rl_train") for name in ("own_agent", "own_network")]
SLOW_SIMULATOR = Case("slow_simulator", "rl_train")
BARE = {"CartPole": Case("ppo_gym", "gymnasium"), "Pendulum": Case("ppo_pendulum_gym", "gymnasium")}
DEFAULTS = {"DQN": "CartPole", "C51": "CartPole", "PPO": "CartPole"} | dict.fromkeys(
    ("SAC", "CrossQ"), "Pendulum"
)
ACTING = ("DQN", "PPO", "SAC")
RUN_LENGTHS = [Case("short_run", "rl_train"), Case("long_run", "rl_train")]


def with_defaults(agent):
    """On the compiled task, and on Gymnasium's."""
    return [Case(f"defaults_{agent.lower()}{end}", "rl_train") for end in ("", "_gym")]


def acting(agent):
    return [Case(f"action_{agent.lower()}", library) for library in ("rl_train", "sb3")]


def shown_workloads():
    """(workload, case) for each row of the rates."""
    for case in WORKLOADS:
        yield case.name, case
        if case.name == "dqn_small_gym":
            yield from ((case.name, peer) for peer in ON_GYM)


def _with_warm(cases, libraries):
    for case in cases:
        yield case
        if case.library in libraries and case.replay == REPLAY:
            yield case._replace(warm=True)


def _with_two_cores(cases):
    """Ours, and those of the one workload that is wide enough to gain."""
    for case in cases:
        yield case
        is_wanted = case.library in ("rl_train", "sgemm") or case.name == "sac_large"
        if is_wanted and not case.warm:
            yield case._replace(cores=2)


SECTIONS = {
    "rates": [
        *_with_two_cores([SGEMM, IMPORT, *_with_warm(WORKLOADS, ("rl_train", "sbx", "rejax"))]),
        AGAIN,
        *OWN_PARTS,
        SLOW_SIMULATOR,
        SLOW_SIMULATOR._replace(cores=2),
    ],
    "defaults": [case for agent in DEFAULTS for case in with_defaults(agent)],
    "actions": [case for agent in ACTING for case in acting(agent)],
    "target": list(
        _with_warm(
            [Case(task, name) for task in TARGETS for name in ("rl_train", "sb3", "sbx", "rejax")],
            ("rl_train", "rejax"),
        )
    ),
    "scaling": [*FULL_REPLAYS, *RUN_LENGTHS],
}


def workload_label(name):
    return {
        "dqn_small_gym_8": "dqn_small_gym, 8 environments",
        "cartpole": f"{TASKS['cartpole']}, DQN",
        "pendulum": f"{TASKS['pendulum']}, SAC",
        **{f"{task}_ppo": f"{title}, PPO" for task, title in TASKS.items()},
    }.get(name, name)


def library_label(case):
    replay = f", replay {case.replay:,}" if case.replay != REPLAY else ""
    return LIBRARIES[case.library] + replay + (", warm cache" if case.warm else "")


def _products(batch, *widths):
    """The FLOPs of a forward pass, and of a backward pass to the weights."""
    layers = [2 * batch * widths[i] * widths[i + 1] for i in range(len(widths) - 1)]
    return sum(layers), sum(layers) + sum(layers[1:])


def update_flops(workload):
    """The matrix products that one update needs; None where a step is not one update."""
    if workload.startswith("dqn_small"):
        forward, backward = _products(64, 4, 64, 64, 2)
        return 2 * forward + backward
    if workload.startswith("sac_"):
        batch, width = (256, 256) if workload == "sac_large" else (100, 64)
        actor_forward, actor_backward = _products(batch, 3, width, width, 2)
        forward, backward = _products(batch, 4, width, width, 1)
        # A critic runs for the target, its own loss and the actor's, and back to the action.
        return 2 * actor_forward + actor_backward + 2 * (4 * forward + backward)
    return None


class Results:
    """One line of JSON for each process measured."""

    def __init__(self, path):
        self._path = Path(path)
        lines = self._path.read_text().splitlines() if self._path.exists() else []
        self.records = [json.loads(line) for line in lines]

    def of(self, case):
        return [record for record in self.records if Case(**record["case"]) == case]

    def values(self, case, figure):
        return [record[figure] for record in self.of(case) if figure in record]

    def times_to_target(self, case):
        """Infinite for a seed that did not get there."""
        return [record["seconds"] if record["reached"] else math.inf for record in self.of(case)]

    def add(self, case, figures):
        self.records.append({"case": case._asdict(), **figures})
        with self._path.open("a") as file:
            print(json.dumps(self.records[-1]), file=file)

    def forget(self, cases):
        self.records = [record for record in self.records if Case(**record["case"]) not in cases]
        self._path.write_text("".join(json.dumps(record) + "\n" for record in self.records))

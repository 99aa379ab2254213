import json
import zlib

import numpy as np
import pytest

from rl_train.storage.run_folder import RunFolder
from rl_train.storage.study_folder import StudyFolder, Variant


def write_run(path, seed, final, *, agent="LinUCB", problem=None, steps=1000, **options):
    """A run's folder as training leaves it. `reached` below 1 makes it an unfinished one."""
    key, count = options.get("key", "cumulative_regret"), options.get("rows", 10)
    reached, seconds = options.get("reached", 1), options.get("seconds", 1.0)
    problem = problem or {"name": "Wheel", "settings": {}, "data": None}
    folder = RunFolder(path)
    folder.path.mkdir(parents=True)
    settings = {"train_eval.seed": str(seed), **options.get("settings", {})}
    header = {"format_version": 1, "settings": settings, "agent": agent, "problem": problem}
    folder.header_path.write_text(json.dumps(header))
    folder.config_path.write_text(f"train_eval.num_steps = {steps}\n")
    rows = []
    for share in np.arange(1, round(count * reached) + 1) / count:
        row = {"step": round(share * steps), "wall_time": share * seconds, "return": 7 * share}
        row[key] = final * (share if agent == "Uniform" else share**0.5)
        if key == "cumulative_regret":
            row["uniform_regret"] = options.get("uniform", 1000) * share
        rows.append(row)
    folder.metrics_path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    if reached == 1:
        figures = {name: rows[-1][name] for name in rows[-1] if name not in ("step", "return")}
        summary = {"format_version": 1, "agent": agent, "env": problem["name"], "seed": seed}
        digest = f"{zlib.crc32(f'{seed} {final}'.encode()):064x}"
        summary |= {"steps": steps, **figures, "parameters_sha256": digest, "versions": {}}
        folder.summary_path.write_text(json.dumps(summary))
    return folder


class MadeUpStudy:
    def __init__(self, path):
        self.folder, self.path, self.variants = StudyFolder(path), path, []
        path.mkdir()

    def add(self, agent, finals, *, experiment=None, values=None, fresh=(), **options):
        """Each of `finals` is a closing figure, "failed", "running" or "waiting"."""
        name, settings = options.pop("env", "Wheel"), options.pop("env_settings", {})
        problem = {"name": name, "settings": settings, "data": None}
        variant = Variant(
            experiment or f"{agent.lower()}_{name.lower()}",
            values or {},
            f"variant_{len(self.variants)}",
            agent,
            problem,
            options.setdefault("steps", 1000),
            {},
            list(range(len(finals))),
            list(range(100, 100 + len(fresh))),
        )
        self.variants.append(variant)
        self.folder.write(self.variants)
        for seed, final in zip(variant.seeds + variant.fresh_seeds, [*finals, *fresh], strict=True):
            path = self.folder.run_folder(variant, seed).path
            common = {"agent": agent, "problem": problem, **options}
            if not isinstance(final, str):
                write_run(path, seed, final, **common)
            elif final != "waiting":
                folder = write_run(path, seed, 400, reached=0.4, **common)
                if final == "failed":
                    folder.failure_path.write_text("The loss is NaN\nTraceback")
        return self


@pytest.fixture
def study(tmp_path):
    return MadeUpStudy(tmp_path / "study")


@pytest.fixture
def other_study(tmp_path):
    return MadeUpStudy(tmp_path / "other")


@pytest.fixture
def loose_run():
    return write_run

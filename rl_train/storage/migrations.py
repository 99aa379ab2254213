"""All that is known of the runs and studies of releases 1 and 2, which both wrote format 1.

Their records are brought up to date here as they are read. The files stay as they are until the run
goes on, and `settings`, `problem` and `signature` always do, since checkpoints are tied to them.
"""

import contextlib
import hashlib
import inspect
import itertools
import posixpath
import re
import sys
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rl_train import redaction
from rl_train.configuration import gin_files, user_code
from rl_train.configuration.bindings import values_in
from rl_train.errors import UserError

FORMAT_VERSION = 3

Record = dict[str, Any]
Parts = dict[str, dict[str, np.ndarray]]

# The defaults that have changed since. Those releases did not store all that a run took.
_DEFAULTS = values_in(
    """
    train_eval.action_masks = False
    train_eval.log_every = 1000
    train_eval.eval_every = 10000
    train_eval.eval_episodes = 10
    train_eval.checkpoint_every = 50000
    MLP.layers = (64, 64)
    MLP.layer_norm = False
    DQN.loss = 'huber'
    DQN.normalize_values = False
    C51.min_return = -10.0
    C51.max_return = 10.0
    SAC.batch_size = 256
    SAC.target_rate = 0.005
    SAC.initial_temperature = 1.0
    SAC.random_steps = 1000
    SAC.normalize_values = False
    PPO.rollout_length = 128
    PPO.epochs = 8
    PPO.minibatches = 4
    PPO.entropy_weight = 0.0
    """.replace("    ", "")
)
_Q = {
    "epsilon": "0.1",
    "batch_size": "64",
    "double": "False",
    "dueling": "False",
    "target_every": "500",
}
_DEFAULTS |= {f"{agent}.{name}": text for agent in ("DQN", "C51") for name, text in _Q.items()}
_DEFAULTS |= {f"Lin{a}.{b}": "1.0" for a in ("UCB", "TS") for b in ("alpha", "prior_weight")}
_OF_ENVS = re.compile(r"train_eval\.(eval_)?env$|(eval_)?env/|Gym|TFAgentsEnv")
# A command that no longer gives these means to be rid of them.
_COMMANDS_OWN = re.compile(
    r"(.*/)?(EarlyStopping\.|WarmStart\.|Workers\.|Checkpoints\.best|\w+\.info_metrics"
    r"|train_eval\.(seed|budget|profile_steps))"
)


def run_header(header: Record, folder: Path) -> Record:
    """Of `run.json` or `finetune.json`."""
    if header.get("format_version", FORMAT_VERSION) >= FORMAT_VERSION:
        return header
    header = dict(header)
    header["beginning"] = _beginning(header, header.get("settings"), folder)
    # Release 1, which did not read `info`, is known by its lack of digests.
    header["reads_info"] = "code" in header
    header["keeps_signature"] = True
    header["former_digests"] = {key: header.pop(key, None) for key in ("code", "eval_data")}
    if isinstance(agent := header.pop("python_agent", None), dict):
        header["beginning"]["experiments"] = []
        texts = (v for k, v in header.get("settings", {}).items() if not _OF_ENVS.match(k))
        if any(map(gin_files.is_python, texts)) or "'__main__:" in repr(agent):
            header["python_objects"] = {"recipes": {"train_eval.agent": agent.get("recipe")}}
    return {key: value for key, value in header.items() if key not in ("shipped", "budget")}


def study(manifest: Record, folder: Path) -> Record:
    for variant in manifest["variants"] if manifest["format_version"] < FORMAT_VERSION else ():
        first = min((folder / "runs" / variant["folder"]).glob("seed_*"), default=folder)
        began = _beginning(variant.get("beginning", {}), variant["settings"], first)
        kept = {k: text for k, text in began["shipped"].items() if k not in variant["values"]}
        is_staged = "Stage.num_steps" in "".join(kept)
        length = {} if is_staged else {"train_eval.num_steps": str(variant["steps"])}
        variant["beginning"] = began | {"shipped": kept | length}
    return manifest


def signature(header: Record) -> Record:
    """Release 1 took `arm_features` for context, and a data frame's index for a feature. So such a
    header says `keeps_signature`, and its run goes on with those inputs.
    """
    return {"describes_arms": False} | header["signature"]


def checkpoint_manifest(manifest: Record) -> Record:
    """Release 1 tied a checkpoint neither to its run nor to its parts."""
    is_old = manifest["format_version"] < FORMAT_VERSION
    return {"run": None, "parts": {}} | manifest if is_old else manifest


def checkpoint_parts(parts: Parts, version: int, wanted: Mapping[str, Any]) -> Parts:
    """For an agent whose learner variables are `wanted`. The run goes on as it began: with its
    whole warm-up, with regret for rows that repeat, and with no cap on penalties.
    """
    if version >= FORMAT_VERSION:
        return parts
    policy, learner = parts["policy"], dict(parts["learner"])
    for name, variable in wanted.items():
        path = name.removeprefix("recent/raw_")
        if name.startswith("penalties/"):
            learner.setdefault(name, np.zeros(variable.shape))
        elif path != name and (rows := learner.pop(f"recent/{path}", None)) is not None:
            # Release 1 stored a refitting agent's rows normalised, all but the integers.
            if (scale := policy.get(f"normalizer/{path}/scale")) is not None:
                rows = rows / scale + policy[f"normalizer/{path}/shift"]
            learner[name] = rows
    loop = {"skipped_warmup": np.array(0), "scored_until": np.array(np.iinfo(np.int64).max)}
    return parts | {"learner": learner, "loop": loop | parts.get("loop", {})}


def defaults_under(given: Collection[str], paths: Sequence[Path]) -> dict[str, str] | None:
    """If the names that a command gives are those of such a run's `config.gin`, what that took
    for granted. The file then repeats its experiment.
    """
    is_whole = {"train_eval.profile_steps", "train_eval.weight_averaging"} <= set(given)
    is_staged = "train_eval.stages" in given and "config.gin" in [path.name for path in paths]
    if "train_eval.action_masks" in given or not (is_whole or is_staged):
        return None
    return _defaults(is_ppo=any(name.startswith("PPO.") for name in given))


def comparable(
    header: Record, now: Mapping[str, str], chosen: Collection[str] = ()
) -> dict[str, str]:
    """The stored settings in the words of `now`. Release 2 wrote a digest after a function's name,
    and the keywords of the user's own class inside its text or under a scope.
    """
    if "reads_info" not in header:
        return header["settings"]
    stored = {
        name: re.sub(r"np\.float64\((.*?)\)|, digest \w{8}(?=>$)", r"\1", text)
        for name, text in header["settings"].items()
    }
    for name in ("train_eval.agent", "train_eval.env", "GymFunction.make"):
        scope, was, today = name.partition(".")[2], stored.get(name, ""), now.get(name, "")
        is_loose = was.startswith(f"@{scope}/") or (scope == "agent" and was.startswith("<"))
        if not is_loose or was == today or _called(was) != _called(today):
            continue
        inner = [each for each in stored if each.startswith(f"{scope}/")]
        keywords = [f"'{each.rpartition('.')[2]}': {stored.pop(each)}" for each in inner]
        if " with [" not in today or all(each in today for each in keywords):
            stored[name] = today
        for each in (now.keys() & chosen) - stored.keys():
            pattern = rf"'{each.rpartition('.')[2]}': ([\w.'+-]+|\(.*?\))"
            found, text = re.findall(pattern, " ".join([was, *keywords])), now[each]
            if text.startswith(("@", "<")) or {text, text.removesuffix(".0")} & {*found}:
                stored[each] = text
            elif found:
                stored[each] = found[0]
    return stored


def _called(text: str) -> str:
    return re.sub(r"^[<@]*(\w+/)?|[ >].*", "", text)


def edits(header: Record, eval_data: str | None) -> list[str]:
    """Release 2 kept a digest of the whole text of each module, and one of a held-out table."""
    former = {} if "provenance" in header else header.get("former_digests", {})
    code, table = former.get("code") or {}, former.get("eval_data")
    with gin_files.on_path(header.get("import_folders", [])):
        now = user_code.digests(code)
    for name in (each for each in code if each.endswith(" in the main script")):
        with contextlib.suppress(AttributeError, OSError, TypeError):
            source = inspect.getsource(getattr(sys.modules["__main__"], name.split()[0]))
            now[name] = hashlib.sha256(source.encode()).hexdigest()
    found = [f"the code of {name}" for name in code if now.get(name, code[name]) != code[name]]
    is_other_table = table and eval_data not in (None, table)
    return found + ["the data of the evaluation environment"] * bool(is_other_table)


def _beginning(record: Record, settings: Any, folder: Path) -> Record:
    """All that the run wrote down is taken as if a shipped file had said it."""
    texts = record.get("shipped")
    read = texts if isinstance(texts, dict) else {}
    included = {each for name in read for each in _includes(name, read)}
    experiments = sorted(read.keys() - included)
    config = _text(folder / "config.gin")
    values: dict[str, str] = {}
    # A run in stages had no config.gin yet, and Python's subclass had its template in its text.
    if not config or re.search(
        r"^(train_eval.agent = <.*'|agent/.*)(batch_size|minibatches)", config, re.M
    ):
        for name in itertools.chain(*(_in_order(each, read) for each in experiments)):
            values |= values_in(read[name])
    with contextlib.suppress(UserError):
        values |= values_in(config)
    values |= settings if isinstance(settings, dict) else {}
    kept = {
        k: v for k, v in values.items() if not (_COMMANDS_OWN.match(k) or gin_files.is_python(v))
    }
    for name in experiments:
        kept |= {k: v for k, v in values_in(read[name]).items() if k.startswith("EarlyStopping.")}
    is_ppo = "PPO." in "".join(values) or "clip_fraction" in _text(folder / "metrics.jsonl")
    return {
        "defaults": _defaults(is_ppo),
        "shipped": redaction.masked(kept),
        "experiments": None if texts is None else experiments,
        "budget": record.get("budget"),
        "is_probed": False,
        "bounds_as_written": True,
    }


def _defaults(is_ppo: bool) -> dict[str, str]:
    adam = {"Adam.learning_rate": "0.001", "Adam.clip_norm": "None"}
    return _DEFAULTS | ({"Adam.learning_rate": "0.0005"} if is_ppo else adam)


def _includes(name: str, texts: Mapping[str, str]) -> list[str]:
    named = re.findall(r"^include '(.*)'", texts[name], re.M)
    beside = (posixpath.normpath(posixpath.join(name, "..", each)) for each in named)
    return [near if near in texts else far for near, far in zip(beside, named, strict=True)]


def _in_order(name: str, texts: Mapping[str, str]) -> list[str]:
    return [*(each for other in _includes(name, texts) for each in _in_order(other, texts)), name]


def _text(path: Path) -> str:
    """Its start, which is enough."""
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return file.read(2**20)
    except OSError:
        return ""

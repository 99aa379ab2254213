"""Holds a restart to what its folder stored: what is refused, and what is only warned of."""

from typing import Any

from rl_train.components import masks
from rl_train.configuration.operative_config import OperativeConfig
from rl_train.errors import UserError, warn
from rl_train.loop.signature import Signature
from rl_train.loop.trainer import Trainer
from rl_train.storage import migrations, provenance
from rl_train.storage.provenance import Provenance
from rl_train.storage.run_folder import RunFolder, StoredDefaults

Header = dict[str, Any]


def stored_header(
    folder: RunFolder, trainer: Trainer, config: OperativeConfig, beginning: StoredDefaults
) -> Header | None:
    """Checks that the folder is new or is this run's. None if nothing has been trained in it."""
    header = folder.header()
    if header is None:
        folder.check_unused()
    elif "stages" in header:
        folder.refuse_if_any(["train_eval.stages: none here"])
    if header is None or not folder.is_trained_in():
        return None
    header = folder.whole_header()
    differences = config.differences(
        migrations.comparable(header, config.identity(), config.chosen)
    )
    differences += StoredDefaults.of(folder).differences(beginning)
    if not differences:
        stored = Signature.stored_in(folder)
        _keep_stored_inputs(trainer, stored, header.get("keeps_signature", False))
        if not (stored.encoder or stored.has_spaces_of(trainer.signature)):
            differences.append("the environment's observation space or action space")
        if not stored.encodes_like(trainer.signature):
            differences.append("the table's names or units")
    now = dataset_record(trainer).get("dataset", {}).get("fingerprint")
    if header.get("dataset", {}).get("fingerprint") != now:
        differences.append("the data set's episodes")
    elif header["problem"]["data"] != (trainer.simulator or trainer.env).fingerprint:
        differences.append("the environment's data")
    folder.refuse_if_any(differences)
    return header


def dataset_record(trainer: Trainer) -> Header:
    """Which episodes it learns from, so that the others can judge the result."""
    if not trainer.plan.dataset:
        return {}
    recording = trainer.plan.dataset.recording
    learnt = recording.digests[~recording.is_held_out].tobytes().hex()
    return {"dataset": {"fingerprint": recording.fingerprint, "learnt_episodes": learnt}}


def _keep_stored_inputs(trainer: Trainer, stored: Signature, is_whole: bool) -> None:
    """A run goes on with masks if it began with them, and with `is_whole` with all its inputs."""
    today = trainer.signature
    masked = {masks.has_mask(each.observation_spec) for each in (stored, today)}
    is_alike = stored.encodes_like(today) and stored.describes_arms == today.describes_arms
    if len(masked) > 1 or (is_whole and not is_alike):
        trainer.build_again(trained_on=stored)


def renewed(header: Header, now: Provenance, step: int) -> Header:
    """With today's provenance, and a note of what it has replaced."""
    if changed := provenance.changes_since(header, now):
        earlier = header.get("accepted_changes", [])
        header = header | {"accepted_changes": [*earlier, {"step": step, "changed": changed}]}
    elif "provenance" in header:
        now = now | header["provenance"]
    return header | {"provenance": now}


def accepted_changes(folder: RunFolder) -> Header:
    """For the summary, of the run or of its stages."""
    headers = [each.header() or {} for each in (folder, *folder.stages())]
    found = [change for header in headers for change in header.get("accepted_changes", [])]
    return {"accepted_changes": found} if found else {}


def warn_of_losses(folder: RunFolder, is_finished: bool) -> None:
    if not folder.summary_path.exists():
        return
    try:
        steps = (folder.summary() or {}).get("steps", 0)
    except UserError as error:
        warn(f"{str(error).rstrip('.')}. It will be written again.")
        return
    if is_finished and folder.last_step() < steps:
        warn(f"{folder.metrics_path} has lost rows: it does not reach step {steps:,}.")
    elif not (is_finished or folder.checkpointer.steps() or folder.last_step()):
        warn(f"{folder.path} has lost its checkpoints and metrics, so it starts again.")


def warn_of_other_machine(header: Header, machine: dict[str, Any]) -> None:
    for name, now in machine.items():
        if header[name] != now:
            warn(
                f"This run began with {name} {header[name]} and goes on with {now}, so its "
                "bits may differ from an unbroken run's."
            )

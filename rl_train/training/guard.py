"""Holds a restart to what its folder stored: what is refused, and what is only warned of."""

from typing import Any

from rl_train.configuration import user_code
from rl_train.configuration.operative_config import OperativeConfig
from rl_train.errors import UserError, warn
from rl_train.storage.beginning import Beginning
from rl_train.storage.run_folder import RunFolder
from rl_train.training.signature import Signature
from rl_train.training.trainer import Trainer

Header = dict[str, Any]


def stored_header(
    folder: RunFolder, trainer: Trainer, config: OperativeConfig, beginning: Beginning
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
    differences = config.differences(header["settings"])
    differences += Beginning.of(folder).differences(beginning)
    if not differences:
        _keep_stored_inputs(trainer, Signature.stored_in(folder))
    if header["problem"]["data"] != trainer.env.fingerprint:
        differences.append("the environment's data")
    folder.refuse_if_any(differences)
    return header


def _keep_stored_inputs(trainer: Trainer, stored: Signature) -> None:
    """Release 1 took a data frame's index for a feature, and `arm_features` for context. A run
    that began so goes on so.
    """
    today = Signature.of(trainer.env)
    was, now = stored.encoder, today.encoder
    had_more = was and now and {c.name for c in was.columns} > {c.name for c in now.columns}
    if had_more or stored.describes_arms != today.describes_arms or stored.is_as_written:
        trainer.build_again(trained_on=stored)


def eval_data(trainer: Trainer) -> str | None:
    """The fingerprint of a held-out table."""
    return trainer.eval_env.fingerprint if trainer.plan.eval_env and trainer.evaluator else None


def warn_of_changes(
    folder: RunFolder, header: Header, trainer: Trainer, code: user_code.Digests, is_finished: bool
) -> None:
    """What is no reason to refuse a run, though its results may not be what they seem."""
    user_code.warn_of_edits(
        header.get("code", {}),
        code,
        f"{folder.path} began",
        ("Its results are from the earlier code." if is_finished else "It goes on with the new.")
        + " To train on the new code alone, choose another --root_dir.",
    )
    if len({header.get("eval_data"), eval_data(trainer)} - {None}) > 1:
        warn(f"The data of train_eval.eval_env has changed since {folder.path} began.")
    stored, now = header["signature"], Signature.of(trainer.env).to_json()
    if any(stored.get(part) != now[part] for part in ("encoder", "arms")):
        warn(
            f"The table's names or units have changed since {folder.path} began. Its policy "
            "keeps the earlier ones."
        )
    if folder.summary_path.exists():
        _warn_of_losses(folder, is_finished)


def _warn_of_losses(folder: RunFolder, is_finished: bool) -> None:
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

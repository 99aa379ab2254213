"""What an export may be asked for. It is checked before TensorFlow is imported."""

from pathlib import Path

from rl_train.configuration.checks import local_path
from rl_train.errors import UserError

FORMATS = ("saved_model", "tflite", "onnx", "numpy")
FILES = ("tflite", "onnx")
"""The formats that are one file. The others are a folder."""


def checked_output(path: str | Path, kind: str) -> Path:
    if kind not in FORMATS:
        raise UserError(f"The format must be one of {', '.join(FORMATS)}, not {kind!r:.80}.")
    output = local_path(path)
    if output.exists() and (kind in FILES or not output.is_dir() or any(output.iterdir())):
        raise UserError(
            f"{output} exists, and an export never writes over anything. Choose another --output."
        )
    if in_the_way := next((path for path in output.parents if path.is_file()), None):
        raise UserError(f"{in_the_way} is a file, not a folder. Choose another --output.")
    return output

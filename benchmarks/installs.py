"""Installs the last commit as a user would, with no constraints, and follows the README.

Each Python gets one new virtual environment outside the checkout, which takes about 3 GB until
that Python is done. The package goes into it from a wheel, a git URL and a source ZIP in turn.
Each must hold every file of rl_train/ and run the README's first example. The README's commands
run after the last.
"""

import argparse
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
PYTHONS = ("3.11", "3.12", "3.13")
# Whatever would let the checkout or a pin stand in for the install.
LEFT_OUT = ("PYTHONPATH", "PYTHONHOME", "PIP_CONSTRAINT", "VIRTUAL_ENV")
ENVIRONMENT = {name: value for name, value in os.environ.items() if name not in LEFT_OUT}


class Failure(Exception):
    pass


def call(*words: object, folder: Path = CHECKOUT) -> str:
    command = list(map(str, words))
    done = subprocess.run(command, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True)
    if done.returncode:
        raise Failure(f"{shlex.join(command)}\n{(done.stdout + done.stderr)[-3000:]}")
    return done.stdout.strip()


def find_python(version: str) -> str:
    """On the PATH or in pyenv, whose shim can be there and not run."""
    pyenv = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser()
    for path in (shutil.which(f"python{version}"), *pyenv.glob(f"versions/{version}.*/bin/python")):
        if (
            path
            and not subprocess.run([path, "-c", "import ensurepip"], capture_output=True).returncode
        ):
            return str(path)
    raise Failure(f"Found no Python {version} that has venv.")


def readme() -> tuple[str, list[list[str]]]:
    """Its first example, and the arguments of each of its `python` commands."""
    text = call("git", "show", "HEAD:README.md")
    example = re.findall(r"```python\n(.*?)```", text, re.DOTALL)[0]
    return example, list(
        map(shlex.split, re.findall(r"^python (-m rl_train.*)", text, re.MULTILINE))
    )


def make_sources(python: Path, folder: Path) -> dict[str, object]:
    archive, commit = folder / "source.zip", call("git", "rev-parse", "HEAD")
    call("git", "archive", "--prefix=rl_train/", f"--output={archive}", commit)
    url = f"git+{CHECKOUT.as_uri()}@{commit}"
    call(python, "-m", "pip", "wheel", "--no-deps", url, folder=folder)
    return {"a wheel": next(folder.glob("*.whl")), "a git URL": url, "a source ZIP": archive}


def check(version: str, folder: Path) -> None:
    call(find_python(version), "-m", "venv", folder / "venv")
    python = folder / "venv/bin/python"
    tracked = call("git", "ls-tree", "-r", "--name-only", "HEAD", "rl_train").splitlines()
    example, commands = readme()
    for kind, source in make_sources(python, folder).items():
        work = Path(tempfile.mkdtemp(dir=folder))
        call(python, "-m", "pip", "uninstall", "--yes", "rl_train", folder=work)
        call(python, "-m", "pip", "install", source, folder=work)
        call(python, "-m", "pip", "check", folder=work)
        (packages,) = folder.glob("venv/lib/python*/site-packages")
        if missing := [name for name in tracked if not (packages / name).is_file()]:
            raise Failure(f"The install from {kind} lacks {', '.join(missing[:5])}.")
        (work / "example.py").write_text(example, "utf-8")
        call(python, "example.py", folder=work)
        installed = call(python.with_name("rl-train"), "--version", folder=work)
        print(f"Python {version}: {installed} from {kind} runs the first example.", flush=True)
    for arguments in commands:
        call(python, *arguments, folder=work)
    pins = call(python, "-m", "pip", "freeze", folder=work)
    main_pins = ", ".join(re.findall(r"^(?:numpy|tensorflow|gymnasium)==.*", pins, re.MULTILINE))
    print(f"Python {version}: the {len(commands)} commands run, with {main_pins}.", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pythons", nargs="*", default=PYTHONS, help="default: %(default)s")
    failures = 0
    for version in parser.parse_args().pythons:
        with tempfile.TemporaryDirectory(prefix="rl_train_installs_") as folder:
            ENVIRONMENT["RL_TRAIN_CACHE"] = f"{folder}/cache"
            try:
                check(version, Path(folder))
            except Failure as failure:
                failures += 1
                print(f"Python {version} FAILED: {failure}", flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())

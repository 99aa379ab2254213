"""Times the gin/speed/ workloads beside the peers, and writes results/speed.md.

Every figure is from a pinned process of its own. Run nothing else meanwhile. The same command
again goes on from what has been measured; --again measures afresh. Linux only.
"""

import argparse
import json
import math
import os
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from speed_cases import LIBRARIES, RUN_LENGTHS, SAC_SMALL, SECTIONS, TARGETS, Results, library_label

HERE = Path(__file__).resolve().parent
PEERS_PYTHON = HERE.parent / ".venv-peers/bin/python"
IN_OUR_ENVIRONMENT = ("rl_train", "tf_agents", "tensorflow")
HUNG_SECONDS = 300


def environment(cores, cache):
    settings = os.environ | {
        "TF_USE_LEGACY_KERAS": "1",
        "TF_CPP_MIN_LOG_LEVEL": "3",
        "CUDA_VISIBLE_DEVICES": "",
        "JAX_PLATFORMS": "cpu",
        "OMP_NUM_THREADS": str(cores),
        "OPENBLAS_NUM_THREADS": str(cores),
        "MKL_NUM_THREADS": str(cores),
        "RL_TRAIN_CACHE": str(cache),
        "JAX_COMPILATION_CACHE_DIR": str(cache),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    settings.pop("PYTHONDONTWRITEBYTECODE", None)  # Or start-up would include compiling Python.
    return settings


def cache_for(case, root_dir):
    folder = root_dir.resolve() / f"caches/{case.name}-{case.library}-{case.cores}-{case.replay}"
    if not case.warm:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
    elif not folder.exists():
        sys.exit(f"{folder} is gone, so there is no warm cache. Measure with --again.")
    return folder


def run_pinned(command, cores, env, limit):
    """The process's figures, with the last line of JSON that it printed unless it was stopped."""
    chosen = sorted(os.sched_getaffinity(0))[:cores]
    with tempfile.TemporaryFile("w+") as output:
        started = time.monotonic()
        process = subprocess.Popen(
            command,
            env=env,
            stdout=output,
            stderr=output,
            preexec_fn=lambda: os.sched_setaffinity(0, chosen),
        )
        timer = threading.Timer(limit, os.kill, (process.pid, signal.SIGKILL))
        timer.start()
        try:
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.monotonic() - started
        finally:
            timer.cancel()
            timer.join()
            process.kill()
        output.seek(0)
        lines = output.read().splitlines()
    figures = {"seconds": seconds, "peak_mb": usage.ru_maxrss / 1024}
    if seconds >= limit:
        return figures | {"stopped_at": limit}
    if status:
        sys.exit("\n".join([*lines[-25:], f"This failed: {' '.join(command)}"]))
    figures |= json.loads([line for line in lines if line.startswith('{"')][-1])
    if "first_step_at" in figures:
        figures["first_step"] = figures.pop("first_step_at") - started
    return figures


def measure(case, seed, results, flags, patience=1):
    python = sys.executable if case.library in IN_OUR_ENVIRONMENT else PEERS_PYTHON
    target = TARGETS.get(case.name)
    with tempfile.TemporaryDirectory() as folder:
        command = [str(python), str(HERE / f"peers/run_{case.library}.py"), case.name]
        command += [f"--seed={seed}", f"--threads={case.cores}", f"--replay={case.replay}"]
        command += [f"--seconds={0 if case.warm else flags.seconds}", f"--root_dir={folder}"]
        command += [] if target is None else [f"--target={target}"]
        if case.name == "slow_simulator":
            if not (rates := results.values(SAC_SMALL, "rate")):
                sys.exit("slow_simulator needs the rate of sac_small. Measure --only=rates first.")
            command.append(f"--step_seconds={1 / statistics.median(rates):.7f}")
        env = environment(case.cores, cache_for(case, flags.root_dir))
        limit = HUNG_SECONDS + flags.seconds if target is None else patience * flags.limit
        figures = run_pinned(command, case.cores, env, limit)
    if target is not None:
        return figures | {"reached": figures.get("score", -math.inf) >= target, "limit": limit}
    if "stopped_at" in figures:
        sys.exit(f"This did not end in {limit:g} s: {' '.join(command)}")
    return figures


def fill_cache(case, seed, results, flags):
    """A cold run that was stopped may not have compiled everything for the warm one."""
    if case.warm and any("stopped_at" in run for run in results.of(case._replace(warm=False))[-1:]):
        measure(case, seed, results, flags, patience=2)


def is_due(case, repeat, results, flags):
    if repeat in results.values(case, "seed"):
        return False
    if case.name in TARGETS:  # Once most seeds have missed, so has the median.
        misses = results.times_to_target(case).count(math.inf)
        return repeat < flags.seeds and misses <= flags.seeds // 2
    return repeat < (1 if case in RUN_LENGTHS else flags.repeats)


def show(case, figures):
    label = f"{case.name}, {library_label(case)}{', two cores' * (case.cores == 2)}"
    forms = {
        "rate": "{:,.0f}/s",
        "first_step": "first step {:.1f} s",
        "score": "score {:.0f}",
        "stopped_at": "over {:g} s",
        "peak_mb": "{:,.0f} MB",
        "seconds": "{:.1f} s in all",
    }
    shown = [form.format(figures[name]) for name, form in forms.items() if figures.get(name)]
    print(f"{label:<50}{', '.join(shown)}", flush=True)


def parse_flags():
    def some_of(names):
        def parse(text):
            if unknown := set(text.split(",")) - set(names):
                raise argparse.ArgumentTypeError(f"{min(unknown)} is not one of {', '.join(names)}")
            return text.split(",")

        return {"type": parse, "default": list(names), "help": f"some of {','.join(names)}"}

    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--only", **some_of([*SECTIONS, "publish"]))
    add("--libraries", **some_of(LIBRARIES))
    add("--again", action="store_true", help="first forget the results of what is chosen")
    add("--repeats", type=int, default=3)
    add("--seeds", type=int, default=3, help="for the time to a target")
    add("--seconds", type=float, default=3.0, help="the steady window")
    add("--limit", type=float, default=30.0, help="seconds allowed for reaching a target")
    add("--root_dir", type=Path, default=Path("runs/speed"))
    add("--output", type=Path, default=HERE / "results", help="the folder to publish in")
    return parser.parse_args()


def main():
    flags = parse_flags()
    flags.root_dir.mkdir(parents=True, exist_ok=True)
    results = Results(flags.root_dir / "results.jsonl")
    cores = len(os.sched_getaffinity(0))
    sections = [
        [case for case in cases if case.library in flags.libraries and case.cores <= cores]
        for name, cases in SECTIONS.items()
        if name in flags.only
    ]
    if flags.again:
        results.forget({case for cases in sections for case in cases})
    for cases in sections:
        for repeat in range(max(flags.repeats, flags.seeds)):
            for case in cases:
                if is_due(case, repeat, results, flags):
                    fill_cache(case, repeat, results, flags)
                    figures = measure(case, repeat, results, flags)
                    results.add(case, {"seed": repeat, **figures})
                    show(case, figures)
    if "publish" in flags.only:
        # Imported last, because a child's peak memory starts from this process's.
        import speed_report

        speed_report.publish(results, flags.output)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit("Stopped. The same command, without --again, goes on.")

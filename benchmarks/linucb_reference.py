"""LinUCB at the textbook's settings (α 1 on tables), and what forgetting is worth under drift."""

from pathlib import Path

from publish import run_study
from regret import problems

ROOT = Path("runs/linucb_reference")


def main():
    textbook = "LinUCB.alpha = 1\nLinUCB.prior_weight = 1"
    files = {
        "linear": "include 'linucb_linear.gin'",
        "wheel": "include 'linucb_wheel.gin'",
        "digits": f"include 'linucb_digits.gin'\n{textbook}",
        "forgetting": "include 'linucb_drifting.gin'\nLinUCB.alpha = 10",
        "remembering": "include 'linucb_drifting.gin'\nLinUCB.alpha = 10\nLinUCB.half_life = None",
    }
    for name, problem in problems().items():
        if name in ("mushroom", "shuttle"):
            files[name] = (
                f"{problem.gin}\ntrain_eval.num_steps = {problem.steps}\n"
                f"train_eval.agent = @LinUCB\n{textbook}"
            )
    ROOT.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (ROOT / f"{name}.gin").write_text(text, encoding="utf-8")
    run_study(*(ROOT / f"{name}.gin" for name in files), "--seeds=20", f"--root_dir={ROOT}")


if __name__ == "__main__":
    main()

"""Stable-Baselines3, with PyTorch's fused Adam and without its checks of distributions."""

import sb3_api
import stable_baselines3
import torch
from protocol import parse_flags

if __name__ == "__main__":
    flags = parse_flags()
    torch.set_num_threads(flags.threads)
    torch.distributions.Distribution.set_default_validate_args(False)
    sb3_api.run(stable_baselines3, flags, optimizer_kwargs={"fused": True})

"""The switch for CUDA's fast path: Triton kernels, graphs and pinned transfers."""

import os

import torch


def use_fast_cuda(device: torch.device) -> bool:
    """Return whether `device` takes the fast path. It is opt-in, because no GPU has run its tests yet."""
    return device.type == "cuda" and os.environ.get("NAPARI_PAT_FAST_CUDA") == "1"

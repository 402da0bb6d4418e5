"""Choose where torch computes, and explain its failures."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from napari_pat.core.errors import PatError, warn
from napari_pat.core.memory import describe_memory_error, is_memory_error
from napari_pat.physics.turns import in_turn

try:
    import torch
except (ImportError, OSError) as error:
    raise PatError(
        f"PyTorch cannot be loaded ({error}). Reinstall it as pytorch.org describes; "
        "on Windows, it can help to run `import torch` before starting napari."
    ) from error

Device = str | torch.device | None
KINDS = ("cuda", "mps", "cpu")
# Only CUDA's own allocator has a class for running out. The CPU's, MPS, cuBLAS and cuFFT raise a RuntimeError.
_NO_MEMORY = ("out of memory", "can't allocate memory", "not enough memory", "Invalid buffer size", "ALLOC_FAILED")


def choose_device(device: Device = None) -> torch.device:
    """The device asked for, here or in NAPARI_PAT_DEVICE; or else the first of CUDA, MPS and the CPU that computes."""
    available = [kind for kind in KINDS if _count(kind)]
    if device in (None, "auto"):
        device = os.environ.get("NAPARI_PAT_DEVICE") or None
    asked = None if device == "auto" else device
    try:
        chosen = torch.device(available[0] if asked is None else asked)
    except (RuntimeError, TypeError):
        chosen = None
    if chosen is None or chosen.type not in available or (chosen.index or 0) >= _count(chosen.type):
        raise PatError(f"The device {str(device)!r} is not available here. Choose from: {', '.join(available)}.")
    try:
        _try_out(chosen)
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        problem = f"The device {str(chosen)!r} cannot compute ({cause})."
        remedy = "If it is not just busy, install the PyTorch that pytorch.org names for it."
        if asked is not None:
            raise PatError(f"{problem} Choose 'cpu'. {remedy}") from error
        warn(f"{problem} The CPU is used instead. {remedy}")
        return torch.device("cpu")
    return chosen


def layout(device: torch.device) -> torch.memory_format:
    """For a network's maps and kernels: channels last, which is fastest, where it can be trusted.

    On MPS it crashes or spoils pooling, batch norm and convolutions (PyTorch issues 175189, 175190 and 180984).
    """
    return torch.channels_last if device.type in ("cpu", "cuda") else torch.contiguous_format


@contextmanager
def memory_errors(remedy: str) -> Iterator[None]:
    """Turn running out of memory, on any device, into a `PatError` that ends in `remedy`. Explain what MPS lacks."""
    try:
        yield
    except NotImplementedError as error:
        if "MPS" not in str(error):
            raise
        cause = str(error).partition(". ")[0]
        raise PatError(f"{cause}. Update PyTorch, or choose the device 'cpu'.") from error
    except (RuntimeError, MemoryError) as error:
        if not (isinstance(error, MemoryError | torch.OutOfMemoryError) or any(p in str(error) for p in _NO_MEMORY)):
            raise
        torch.cuda.empty_cache()
        message = describe_memory_error(remedy) if is_memory_error(error) else f"The job ran out of memory. {remedy}"
        raise PatError(message) from error


def _count(kind: str) -> int:
    module = torch.get_device_module(kind)
    # On macOS 14, MPS loses what is written into part of a tensor (PyTorch issues 176159 and 193385).
    usable = module.is_available() and (kind != "mps" or torch.backends.mps.is_macos_or_newer(15, 0))
    return int(module.device_count()) if usable else 0


@cache
@in_turn
def _try_out(device: torch.device) -> None:
    """Torch also lists a GPU that is too old or too new for its kernels, and one that another program has filled."""
    torch.ones(1, device=device).add_(1).item()

"""Let Triton and Mesa share a process.

Each brings its own LLVM. Mesa's is in the global symbol scope, so Triton would bind to it and crash on import. Torch
imports Triton with its first optimiser, and so does torchvision.
"""

import ctypes
import os
import sys
from importlib.util import find_spec
from pathlib import Path


def avoid_triton_clash() -> None:
    """If another LLVM is loaded, load Triton's library so that it binds to its own symbols first."""
    if sys.platform != "linux" or "triton" in sys.modules or not hasattr(ctypes.CDLL(None), "LLVMContextCreate"):
        return
    if (spec := find_spec("triton")) and spec.origin:
        try:
            ctypes.CDLL(str(Path(spec.origin).with_name("_C") / "libtriton.so"), os.RTLD_DEEPBIND)
        except OSError:
            sys.modules["triton"] = None  # type: ignore[assignment]

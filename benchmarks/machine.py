"""The machine's limits, and the least time in which it could do a job's heavy arithmetic."""

import math
import statistics
from dataclasses import dataclass
from functools import partial
from unittest.mock import patch

import torch
from harness import seconds
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from napari_pat.physics.arc_table import ArcTable
from napari_pat.physics.device import choose_device

aten = torch.ops.aten
_FFTS = (aten._fft_r2c, aten._fft_c2r, aten._fft_c2c)
_BAGS = (aten._embedding_bag, aten._embedding_bag_forward_only)


def waited(work):
    """`work`, which then also waits for a GPU to finish."""
    device = choose_device()

    def run():
        work()
        if device.type != "cpu":
            torch.accelerator.synchronize(device)

    return run


@dataclass(frozen=True)
class Limits:
    """The best rates that torch reaches here: bytes a second, and operations a second."""

    memory: float
    fft: float
    arithmetic: float

    @classmethod
    def measure(cls):
        device = choose_device()
        scale = 1 if device.type == "cpu" else 64

        def best(work):
            return min(seconds(waited(work)) for _ in range(12))

        block, lines = torch.randn(2**28, device=device), torch.randn(256 * scale, 1024, device=device)
        maps = torch.randn(scale, 128, 96, 96, device=device).contiguous(memory_format=torch.channels_last)
        kernel = torch.randn(128, 128, 3, 3, device=device).contiguous(memory_format=torch.channels_last)
        return cls(
            memory=block.nbytes / best(block.sum),
            fft=_fft_operations(lines, [1]) / best(lambda: torch.fft.rfft(lines)),
            arithmetic=2 * maps.numel() * kernel[0].numel() / best(lambda: torch.conv2d(maps, kernel, padding=1)),
        )


def _fft_operations(values, dims):
    """FFTW's count: 5 N log2 N for complex values, and half of that for real ones."""
    length = math.prod(values.shape[dim] for dim in dims)
    return (5 if values.is_complex() else 2.5) * values.numel() * math.log2(max(length, 2))


def over_its_ffts(work):
    """The time of `work()` over that of the FFTs that it makes, replayed with nothing between them."""
    calls, samples = [], {}

    class Recorder(TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), options=None):
            if function.__name__.startswith("fft_"):
                values, *rest = arguments
                # One input for each shape, which stays in the cache as the solver's own fields do.
                calls.append(
                    partial(function, samples.setdefault((values.shape, values.dtype), values), *rest, **options)
                )
            return function(*arguments, **(options or {}))

    def replay():
        for call in calls:
            call()

    with Recorder():
        work()
    return statistics.median(seconds(waited(work)) / seconds(waited(replay)) for _ in range(9))


class Floor(TorchDispatchMode):
    """Adds up the FFTs, matrix products, convolutions and arc sums of a block, each at the machine's limit.

    Its input is read from memory once. All else counts as free, and so does set-up that NumPy does.
    """

    def __init__(self, limits):
        super().__init__()
        self.limits, self.seconds = limits, 0.0
        # Compiled kernels bypass torch's dispatcher.
        self._patch = patch.multiple(
            ArcTable, **{name: self._count_pairs(name) for name in ("sum", "spread", "adjoint_steps")}
        )

    def __enter__(self):
        self._patch.start()
        return super().__enter__()

    def __exit__(self, *error):
        self._patch.stop()
        return super().__exit__(*error)

    def _count_pairs(self, name):
        method = getattr(ArcTable, name)

        def apply(table, values):
            """Each (detector, pixel) pair takes two multiplications and two additions for each image."""
            self.seconds += 4 * len(values) * table.detectors * table.grid.size / self.limits.arithmetic
            return method(table, values)

        return apply

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        result = operator(*arguments, **(options or {}))
        kind, limits = operator.overloadpacket, self.limits
        if kind in _FFTS:
            self.seconds += (
                _fft_operations(result if kind is aten._fft_c2r else arguments[0], arguments[1]) / limits.fft
            )
        elif kind in flop_registry:
            self.seconds += flop_registry[kind](*arguments, **(options or {}), out_val=result) / limits.arithmetic
        elif kind is aten.lift_fresh:  # an array from NumPy
            self.seconds += result.nbytes / limits.memory
        elif kind in _BAGS:
            self._sparse(arguments[1].numel(), frames=arguments[0].shape[1])
        return result

    def _sparse(self, entries, frames):
        """An entry is four bytes to read, and two operations a frame."""
        self.seconds += entries * max(4 / self.limits.memory, 2 * frames / self.limits.arithmetic)

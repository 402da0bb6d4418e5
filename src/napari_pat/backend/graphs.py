"""CUDA graphs, which replay a function's kernel launches at a fraction of their host cost."""

import gc
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from functools import cache
from threading import RLock
from typing import NamedTuple

import torch
from torch import Tensor

from napari_pat.backend.fast_cuda import use_fast_cuda

# Capturing costs about three calls, so a function that runs once or twice is not captured.
_EAGER_CALLS = 2
# Larger inputs keep the GPU busy without a graph, which would hold on to the memory of all its temporaries.
_MAX_ELEMENTS = 2**22
_lock = RLock()
_retained: ContextVar[list[object] | None] = ContextVar("retained", default=None)


class _Capture(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    outputs: Sequence[Tensor]
    retained: list[object]


class GraphedFunction:
    """A pure function from tensors to a sequence of tensors that, on CUDA, is captured once for each input shape.

    It must not synchronise, read host memory or depend on a Python value that changes.
    Keyword options get a graph each.
    """

    def __init__(self, function: Callable[..., Sequence[Tensor]]):
        self._function = function
        self._call_counts: Counter[Hashable] = Counter()
        self._graphs: dict[Hashable, _Capture] = {}

    def __call__(self, *inputs: Tensor, **options: Hashable) -> Sequence[Tensor]:
        if not can_capture(*inputs):
            return self._function(*inputs, **options)
        key = (*((value.shape, value.dtype) for value in inputs), *options.items())
        self._call_counts[key] += 1
        if self._call_counts[key] <= _EAGER_CALLS:
            return self._function(*inputs, **options)
        # A graph's buffers are shared, so its callers run one at a time and receive copies.
        with _lock, torch.cuda.device_of(inputs[0]):
            if key not in self._graphs:
                self._graphs[key] = self._capture(inputs, options)
            graph, static_inputs, static_outputs, _ = self._graphs[key]
            for static, value in zip(static_inputs, inputs, strict=True):
                static.copy_(value)
            graph.replay()
            return [output.clone() for output in static_outputs]

    def _capture(self, inputs: Sequence[Tensor], options: dict[str, Hashable]) -> _Capture:
        retained: list[object] = []
        static_inputs = [value.clone(memory_format=torch.contiguous_format) for value in inputs]
        graph, stream = torch.cuda.CUDAGraph(), _get_capture_stream(inputs[0].device)
        stream.wait_stream(torch.cuda.current_stream())
        # `torch.cuda.graph` would also empty the allocator's cache, and fail other threads' CUDA calls.
        with torch.cuda.stream(stream):
            self._function(*static_inputs, **options)  # libraries allocate their workspace for each stream
            collects_garbage = gc.isenabled()
            gc.disable()  # destroying an older graph would invalidate the capture
            token = _retained.set(retained)
            graph.capture_begin(capture_error_mode="thread_local")
            try:
                static_outputs = self._function(*static_inputs, **options)
            finally:
                _retained.reset(token)
                if collects_garbage:
                    gc.enable()
                graph.capture_end()
        torch.cuda.current_stream().wait_stream(stream)
        return _Capture(graph, static_inputs, static_outputs, retained)


def retain_for_graph(value: object) -> None:
    """Keep `value` alive as long as the graph that is being captured, if any: a graph holds only addresses."""
    if (retained := _retained.get()) is not None:
        retained.append(value)


def can_capture(*inputs: Tensor, output_size: int = 0) -> bool:
    """Return whether a graph suits a function of `inputs` whose result has `output_size` elements."""
    suitable = output_size <= _MAX_ELEMENTS and all(
        use_fast_cuda(value.device) and not value.requires_grad and value.numel() <= _MAX_ELEMENTS for value in inputs
    )
    return suitable and not torch.cuda.is_current_stream_capturing()


@cache
def _get_capture_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)

"""Copies between the host and a device. For CUDA they pass through pinned memory, which torch's allocator reuses."""

from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_pat.backend.fast_cuda import use_fast_cuda
from napari_pat.backend.threads import run_parallel
from napari_pat.core.stack import Indices, Stack, take

_CHUNK_BYTES = 2**22

Planes = tuple[NDArray[np.float32], Tensor]  # (plane, ...) values on the host and on the device


def upload_planes(stack: Stack, frames: Indices, wavelengths: Indices, device: torch.device) -> Planes:
    """Return a (plane, ...) copy of these planes on the host and one on `device`; on a CPU they share their memory.

    On CUDA, several threads stage the planes, and each chunk's transfer overlaps the staging of the next.
    """
    is_pinned = use_fast_cuda(device)
    if not is_pinned or not isinstance(stack, np.ndarray):
        block = np.ascontiguousarray(take(stack, frames, wavelengths)).reshape(-1, *stack.shape[2:])
        pinned = torch.from_numpy(block).pin_memory() if is_pinned else torch.from_numpy(block)
        return block, pinned.to(device, non_blocking=is_pinned)
    planes = [stack[frame, wavelength] for frame in frames for wavelength in wavelengths]
    staged = torch.empty(len(planes), *stack.shape[2:], dtype=torch.float32, pin_memory=True)
    block, result, stream = staged.numpy(), torch.empty_like(staged, device=device), torch.cuda.current_stream(device)
    chunk_size = max(1, _CHUNK_BYTES // planes[0].nbytes)

    def upload_chunk(start: int) -> None:
        chunk = slice(start, start + chunk_size)
        np.stack(planes[chunk], out=block[chunk])
        with torch.cuda.stream(stream):
            result[chunk].copy_(staged[chunk], non_blocking=True)

    run_parallel(partial(upload_chunk, start) for start in range(0, len(planes), chunk_size))
    return block, result


def prefetch_planes(
    stack: Stack, blocks: Sequence[tuple[Indices, Indices]], device: torch.device
) -> Generator[Planes, None, None]:
    """Yield `upload_planes` of each (frames, wavelengths) block. On CUDA, the next one loads meanwhile."""
    if not use_fast_cuda(device) or len(blocks) < 2:
        yield from (upload_planes(stack, *block, device) for block in blocks)
        return

    def upload_block(index: int) -> Planes:
        with torch.cuda.stream(stream := _get_upload_stream(device)):
            planes = upload_planes(stack, *blocks[index], device)
        stream.synchronize()  # blocks this loader thread alone
        return planes

    with ThreadPoolExecutor(1) as loader:
        future = loader.submit(upload_block, 0)
        for next_index in range(1, len(blocks) + 1):
            planes = future.result()
            if next_index < len(blocks):
                future = loader.submit(upload_block, next_index)
            planes[1].record_stream(torch.cuda.current_stream(device))
            yield planes


@cache
def _get_upload_stream(device: torch.device) -> torch.cuda.Stream:
    # Torch hands out streams from a pool for each priority. This one must never be the stream that captures graphs.
    return torch.cuda.Stream(device, priority=-1)


def download_tensor(values: Tensor) -> NDArray[np.float32]:
    """Return `values` on the host. Copy the result to keep it: pinned memory is scarce."""
    if not use_fast_cuda(values.device):
        return values.cpu().numpy()
    return torch.empty(values.shape, dtype=values.dtype, pin_memory=True).copy_(values).numpy()

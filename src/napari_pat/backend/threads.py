"""Run functions that release the GIL on as many threads as torch uses.

Numba's own threading layers are not used: its OpenMP layer aborts in a forked process and can load a second OpenMP
runtime beside torch's, and its portable layer aborts when two Python threads call it at once.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache

import torch


def run_parallel(tasks: Iterable[Callable[[], object]]) -> None:
    """Run `tasks` in any order, and return when all have finished. The calling thread takes part."""
    queue = deque(tasks)

    def drain_queue() -> None:
        while True:
            try:
                task = queue.popleft()
            except IndexError:
                return
            task()

    futures = []
    with suppress(RuntimeError):  # After the main thread has ended, the pool refuses work.
        for _ in range(min(torch.get_num_threads(), len(queue)) - 1):
            futures.append(_get_pool(os.getpid()).submit(drain_queue))
    try:
        drain_queue()
    finally:
        queue.clear()
        for future in futures:
            if not future.cancel():
                future.result()


@cache
def _get_pool(process_id: int) -> ThreadPoolExecutor:
    """Return the pool of this process: a forked child inherits its parent's pool without the threads."""
    return ThreadPoolExecutor(os.cpu_count(), "napari-pat-kernel")

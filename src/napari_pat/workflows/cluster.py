"""Run the scans of a batch on the workers of a dask.distributed cluster, one scan a worker at a time."""

import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from typing import Any

from napari_pat import __version__
from napari_pat.core.errors import PatError
from napari_pat.core.progress import Progress, Steps
from napari_pat.workflows.batch_scan import Row, Task, failure
from napari_pat.workflows.recipe import Recipe

try:
    import distributed
except ImportError as error:
    raise PatError("A cluster needs dask.distributed. Install it with: pip install distributed") from error

# A scan fills a GPU or a processor by itself, however many threads its worker has.
_one_at_a_time = threading.Lock()


def cluster_steps(
    client: Any, tasks: list[Task], recipe: Recipe, device: str | None, record: Callable[[Task, Row], None]
) -> Steps[None]:
    """Run the tasks, and `record` each one's row. The scheduler hands a lost worker's scan to another."""
    with ExitStack() as stack:
        if not isinstance(client, distributed.Client):
            client = stack.enter_context(_connect(client))
        run = f"napari-pat-{uuid.uuid4().hex}"
        shared = (recipe, device, run, __version__)
        futures = {client.submit(_work, task, *shared, key=f"{run}-{i}"): task for i, task in enumerate(tasks)}
        try:
            while futures:
                for future in [future for future in futures if future.done()]:
                    record(futures.pop(future), _row(future))
                done = len(tasks) - len(futures)
                yield Progress(done / len(tasks), f"{done} of {len(tasks)} scans on the cluster")
                time.sleep(0.1)
        finally:
            if futures and client.status == "running":
                # Cancelling a future does not stop the thread that runs it.
                distributed.Event(run, client).set()
                client.cancel(list(futures))


def worker_ranks(workers: Mapping[str, Mapping[str, Any]]) -> dict[str, int]:
    """Number the workers of each host from 0, so that they take its GPUs in turn."""
    hosts = defaultdict(list)
    for address in sorted(workers):
        hosts[workers[address]["host"]].append(address)
    return {address: rank for addresses in hosts.values() for rank, address in enumerate(addresses)}


def worker_device(device: str | None, rank: int) -> str:
    """The device of the worker that is number `rank` on its host."""
    import torch

    from napari_pat.physics.device import choose_device

    chosen = choose_device(device)
    return f"cuda:{rank % torch.cuda.device_count()}" if str(chosen) == "cuda" else str(chosen)


def _connect(address: Any) -> Any:
    try:
        return distributed.Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise PatError(f"Cannot reach a dask scheduler at {address!r}: {error}. Check its address.") from error


def _row(future: Any) -> Row:
    try:
        return dict(future.result())
    except distributed.KilledWorker:
        return failure(PatError("Every worker that tried this scan died. Give the workers more memory."))
    except Exception as error:
        return failure(error)


def _work(task: Task, recipe: Recipe, device: str | None, run: str, version: str) -> Row:
    if version != __version__:
        raise PatError(f"A worker has napari-pat {__version__}, not {version}. Install the same one everywhere.")
    if not task.folder.parents[1].is_dir():
        raise PatError(f"A worker cannot see {task.folder.parents[1]}. Choose a folder that all workers share.")
    # Asked for each scan, as a job queue starts its workers after the batch is submitted.
    ranks = worker_ranks(distributed.get_client().scheduler_info(n_workers=-1)["workers"])
    device = worker_device(device, ranks.get(distributed.get_worker().address, 0))
    cancelled, asked, result = distributed.Event(run), 0.0, {}

    def steps() -> Steps[None]:
        # A worker may be lost between finishing a scan and saying so.
        result.update(task.recorded() or (yield from task.steps(recipe, device)))

    with _one_at_a_time, closing(steps()) as running:
        for _ in running:
            if time.monotonic() > asked + 1:
                asked = time.monotonic()
                if cancelled.is_set():
                    return {"status": "cancelled"}
    return result

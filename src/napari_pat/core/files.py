"""Atomic writes and file locks."""

import errno
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from napari_pat.core.errors import PatError

_WRITE_ERROR_CAUSES = {
    errno.ENOSPC: "the disk is full (no space left on device)",
    errno.EDQUOT: "the disk quota is full",
    errno.EFBIG: "the file is too large for the file system or for the process's file size limit (ulimit -f)",
}


class WriteError(PatError):
    """The operating system rejected a write."""


@contextmanager
def atomic_write(path: Path, *, sync: bool = True) -> Iterator[Path]:
    """Yield a temporary path beside `path`, which replaces it only if the block succeeds.

    It replaces any file, so a path that the user chose goes through `io.overwriting` instead. `sync=False` skips
    the flush to disk, for files that have a checksum and can be recomputed.
    """
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            if sync:
                with partial.open("r+b") as file:
                    os.fsync(file.fileno())
            partial.replace(path)
        except OSError as error:
            if error.errno is None:
                # NumPy reports a short write without its errno. Writing on raises the original error.
                with partial.open("ab") as file:
                    file.write(bytes(2**20))
            raise
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise WriteError(f"Cannot write {path}: {describe_os_error(error)}. Any earlier file is unchanged.") from error


@contextmanager
def acquire_lock(path: Path, conflict_message: str, timeout: float = 0) -> Iterator[None]:
    """Hold an exclusive lock on the file `path`, or raise `conflict_message` after `timeout` seconds.

    It excludes other threads and processes. The operating system releases the lock of a killed process.
    """
    import filelock

    # A generator that holds the lock may be resumed or closed by another thread.
    lock = filelock.FileLock(path, thread_local=False)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout, poll_interval=0.005)
    except filelock.Timeout:
        raise PatError(conflict_message) from None
    except OSError as error:
        raise WriteError(f"Cannot write in {path.parent}: {describe_os_error(error)}.") from error
    try:
        yield
    finally:
        lock.release()


def describe_os_error(error: OSError) -> str:
    """Return the cause of `error`, without its path."""
    return _WRITE_ERROR_CAUSES.get(error.errno or 0) or error.strerror or str(error)

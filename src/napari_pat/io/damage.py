"""Convert the exceptions that reading a file raises into a PatError that names the cause."""

import json
import re
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tifffile import TiffFileError

from napari_pat.core.errors import PatError, warn
from napari_pat.core.memory import describe_memory_error


class DamageError(ValueError):
    """A file's bytes violate the specification of its container."""


_DAMAGE_ERRORS = (
    DamageError,
    EOFError,
    TiffFileError,
    json.JSONDecodeError,
    struct.error,
    zipfile.BadZipFile,
    zlib.error,
)
# h5py maps all of HDF5's errors to built-in types, so only the text identifies those about the file's bytes.
_HDF5_DAMAGE = re.compile(
    r"\(.*(truncated file|signature|checksum|bad |wrong |addr overflow|corrupt|ran off|filter returned failure)"
    r"|^its stored text"  # from `hdf5_attributes`
)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Report any failure in the block as a `PatError` about `path`."""
    try:
        yield
    except (PatError, Warning):
        raise
    except FileNotFoundError as error:
        raise PatError(f"{error.filename or path} does not exist. Check the path.") from error
    except (PermissionError, BlockingIOError) as error:
        raise PatError(
            f"{path.name} is protected, or open in another program. Close it or check its rights."
        ) from error
    except MemoryError as error:
        raise PatError(f"{path.name}: {describe_memory_error('Free some memory, or raise the limit.')}") from error
    # The parsers of HDF5, MAT, TIFF and ZIP between them raise nearly every built-in exception.
    except Exception as error:
        cause = " ".join(str(error).split())[:160] or type(error).__name__
        if isinstance(error, _DAMAGE_ERRORS) or _HDF5_DAMAGE.search(str(error)):
            message = f"is damaged or cut short ({cause}). Copy it again from its source."
        elif isinstance(error, OSError) and error.errno:
            message = f"cannot be read ({cause}). Check the path and the drive."
        else:
            message = f"has content that is not supported ({type(error).__name__}: {cause}). Export it another way."
        raise PatError(f"{path.name} {message}") from error


@contextmanager
def parsing_container() -> Iterator[None]:
    """Report the failures of a parser that accepts every valid container as damage."""
    try:
        yield
    except (ValueError, LookupError, RuntimeError, SyntaxError, TypeError) as error:
        raise DamageError(str(error) or type(error).__name__) from error


@contextmanager
def optional(what: str, path: Path) -> Iterator[None]:
    """Let an extra, such as a stored image, fail with a notice and leave the scan whole."""
    try:
        with reading(path):
            yield
    except PatError as error:
        warn(f"Left out {what}: {error}")

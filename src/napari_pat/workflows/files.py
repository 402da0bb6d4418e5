"""`read` and `write` as users call them: the formats of `io`, and model files, which lie above that package."""

from os import PathLike
from pathlib import Path
from typing import Any

from napari_pat.core.errors import PatError
from napari_pat.io import registry
from napari_pat.nets.model import SUFFIX, Model, load_model


def read(path: str | PathLike[str], **options: Any) -> Any:
    """Open a Scan, an Image, Labels or a model. The data stay on disk until used. A folder of scans gives a Study.

    Options say what the file does not:
        acquisition: The array and its timing.
        profile: A scanner profile, or its path. A file that contradicts it is refused; a self-describing file takes
            only its calibration.
        variable: The array's name, where a file holds several.
        axes: Such as "time, detector, frame", where their lengths do not tell.
        polarity: -1 inverts the signals.
        impulse_response, delays, radii: The path of a measured response, or of one value for each element.
        response_sampling_rate: The response's rate in Hz, if its file states none.
        spacing, grid: Either opens an array as images. Their axes are among frame, wavelength, z, y and x.

    Any attribute of an Acquisition, such as `sampling_rate=40e6` or `detectors="ring.csv"`, wins over all the rest.
    """
    if Path(path).suffix.lower() != SUFFIX:
        return registry.read(path, **options)
    if options:
        raise PatError(f"A model file describes itself, so {next(iter(options))}= does not apply.")
    return load_model(Path(path))


def write(path: str | PathLike[str], thing: Any, *, overwrite: bool = False) -> Path:
    """Write a file whole or not at all. The suffix picks the format:

    `.ome.tif` for an Image or Labels, `.hdf5` (IPASC) for a Scan's signals, `.pat` for a Scan with its layers,
    `.safetensors` for a model, `.csv` for a table and `.toml` for a scanner profile.

    An existing file is replaced only if no signals, labels, regions, table columns, model or profile are lost.
    `overwrite=True` accepts their loss. Inputs, other programs' files and other types of content are never replaced.
    """
    if isinstance(thing, Model):
        return thing.save(Path(path), overwrite=overwrite)
    return registry.write(path, thing, overwrite=overwrite)

"""Read any file by its content, and write by suffix."""

from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from napari_pat.core.errors import PatError, warn
from napari_pat.core.scan import Scan
from napari_pat.io import bare, ipasc, ithera, kwave_pair, kwave_workspace, oadat, ome_tiff, pat_file, patato, simpa
from napari_pat.io.completion import complete_image, complete_scan, override
from napari_pat.io.csv_export import write_csv
from napari_pat.io.damage import reading
from napari_pat.io.draft import Drafts
from napari_pat.io.format import Format, Probe
from napari_pat.io.overwriting import InputPaths, check_not_input, write_file
from napari_pat.io.profile import Profile
from napari_pat.io.study import Study, find_scans

FORMATS = (
    ithera.FORMAT,
    pat_file.FORMAT,
    patato.FORMAT,
    ipasc.FORMAT,
    simpa.FORMAT,
    oadat.FORMAT,
    kwave_pair.FORMAT,
    kwave_workspace.FORMAT,
    ome_tiff.FORMAT,
    bare.FORMAT,
)


def read(path: str | PathLike[str], **options: Any) -> Any:
    """`napari_pat.read`, for all but models."""
    path = Path(path).expanduser().absolute()
    options = {name: value for name, value in options.items() if value is not None}
    if path.is_dir():
        if not (paths := find_scans(path, bare=bool(options.keys() & {"acquisition", "profile"}))):
            raise PatError(f"{path} holds no scan. Choose a folder with a .msot, .pat, .h5 or .mat file below it.")
        if len(paths) > 1:
            return Study(path, tuple(paths), partial(read, **options))
        path = paths[0]
    content = inspect(path)
    if isinstance(content, Drafts):
        return (complete_image if options.keys() & {"spacing", "grid"} else complete_scan)(content, **options)
    if isinstance(content, Scan):
        return override(content, **options)
    if options.pop("profile", None) is not None:
        warn(f"{path.name} holds images, so the scanner profile is not used.")
    if options:
        raise PatError(f"{path.name} holds images with their own scale, so {next(iter(options))}= does not apply.")
    return content


def inspect(path: Path) -> Any:
    """What a file says by itself: a Scan, an Image, Labels, or Drafts that may need answers."""
    with reading(path):
        return _format_of(path).read(path)


def recognises(path: str | PathLike[str]) -> bool:
    """Whether a file is in a photoacoustic format, or a folder holds such a file. Bare arrays are not.

    A file too damaged to tell counts, so that reading it can say what is wrong.
    """
    try:
        if (path := Path(path)).is_dir():
            return any(map(recognises, find_scans(path)))
        with reading(path):
            return _format_of(path) is not bare.FORMAT or path.suffix.lower() == ".pat"
    except PatError:
        return Path(path).is_file()


def write(path: str | PathLike[str], thing: Any, *, overwrite: bool = False, inputs: InputPaths = ()) -> Path:
    """`napari_pat.write`, for all but models. `inputs` are files that must not be replaced."""
    path = Path(path).expanduser()
    name = path.name.lower()
    check_not_input(path, inputs)
    if isinstance(thing, pd.DataFrame) and name.endswith(".csv"):
        write_csv(path, thing, overwrite=overwrite)
    elif isinstance(thing, Profile) and name.endswith(".toml"):
        thing.save(path, overwrite=overwrite)
    else:
        writer = next((x.write for x in FORMATS if isinstance(thing, x.holds) and name.endswith(x.suffixes)), None)
        if writer is None:
            raise PatError(f"{path.name} cannot hold this {type(thing).__name__}. {_suffixes_for(thing)}")
        write_file(path, thing, writer, overwrite=overwrite)
    return path


def _suffixes_for(thing: Any) -> str:
    suffixes = [x.suffixes[0] for x in FORMATS if isinstance(thing, x.holds)]
    suffixes += [suffix for kind, suffix in ((pd.DataFrame, ".csv"), (Profile, ".toml")) if isinstance(thing, kind)]
    return f"End the name in {' or '.join(suffixes)}." if suffixes else "Give a Scan, an Image, Labels or a table."


def _format_of(path: Path) -> Format:
    probe = Probe.of(path)
    return next(format for format in FORMATS if format.recognises(probe))

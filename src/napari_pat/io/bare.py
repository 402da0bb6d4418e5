"""Arrays with no format around them: `.npy`, `.npz`, `.mat`, `.h5`, `.tif`, `.csv` and `.txt`."""

from pathlib import Path
from typing import Any

from napari_pat.core.errors import PatError
from napari_pat.io.axes import long_axes
from napari_pat.io.draft import Draft, Drafts
from napari_pat.io.format import Format, Probe
from napari_pat.io.inference.signal_table import parse_signals
from napari_pat.io.proposals import Neighbours
from napari_pat.io.stored import Stored
from napari_pat.io.text_table import read_table
from napari_pat.io.tiff import open_tiff
from napari_pat.io.variables import Variables, read_numeric_attributes, variables_in

_TEXT_SUFFIXES = (".csv", ".txt", ".tsv", ".dat")
_TIFF_AXES = {"Y": "y", "X": "x", "C": "wavelength", "S": "wavelength"}


def _read(path: Path) -> Drafts:
    probe = Probe.of(path)
    if probe.container == "tiff":
        tiff = open_tiff(path)
        names = tuple(_TIFF_AXES.get(letter, "frame") for letter in tiff.axes)
        drafts = {"array": Draft(tiff.array, image_axes=names if len(set(names)) == len(names) else None)}
    elif probe.container != "other":
        drafts = bare_drafts(variables_in(probe), probe)
    elif path.suffix.lower() in _TEXT_SUFFIXES:
        drafts = {"array": parse_signals(read_table(path))}
    else:
        problem = "is in no format that napari-pat knows" if probe.head else "is empty"
        raise PatError(f"{path.name} {problem}. Choose a scan, or a .mat, .h5, .npy, .npz, .tif, .csv or .txt file.")
    if not drafts:
        raise PatError(
            f"{path.name} is in no photoacoustic format, and holds no real array that could be signals or images."
        )
    return Drafts(path.name, path, FORMAT.name, drafts)


def array_drafts(array: Any, name: str, source: Path | None = None) -> Drafts:
    """The draft of an array that is already open, such as a layer's."""
    return Drafts(name, source, FORMAT.name, {"array": Draft(Stored.of(array))})


def bare_drafts(variables: Variables, probe: Probe) -> dict[str, Draft]:
    """A draft for each variable with two axes or more, with what the others suggest about it."""
    neighbours, drafts = Neighbours(read_numeric_attributes(probe, variables) | variables), {}
    for name, array in variables.items():
        if len(long_axes(array.shape)) < 2:
            continue
        proposals = neighbours.propose(name, array.shape)
        # MATLAB's images have their rows and columns first.
        stacked = ("y", "x", *[(), ("frame",), ("wavelength", "frame")][min(len(array.shape), 4) - 2])
        drafts[name] = Draft(array, proposals=proposals, image_axes=stacked if probe.is_matlab else None)
    return drafts


FORMAT = Format("bare array", lambda probe: True, _read)

"""OME-TIFF, for images and labels. The axes are time (frame), channel (wavelength), z, y and x."""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tifffile
from numpy.typing import NDArray

from napari_pat import __version__
from napari_pat.core.errors import PatError
from napari_pat.core.grid import Grid
from napari_pat.core.image import Image
from napari_pat.core.labels import Labels
from napari_pat.core.stack import LazyStack, blocks
from napari_pat.io import description
from napari_pat.io.format import MARK, Format, Probe
from napari_pat.io.ome_units import METRES, SECONDS
from napari_pat.io.safe_xml import Element
from napari_pat.io.stored import Stored
from napari_pat.io.tiff import open_tiff

_UNITLESS = ("pixel", "reference frame")


def _recognises(probe: Probe) -> bool:
    if probe.container != "tiff":
        return False
    with tifffile.TiffFile(probe.path) as file:
        header = file.pages.first.description if file.is_ome else ""
    return "PhysicalSizeX=" in header and not re.search("PhysicalSizeXUnit=.(pixel|reference frame)", header)


def _read(path: Path) -> Image | Labels:
    tiff = open_tiff(path)
    if tiff.ome is None or (pixels := tiff.ome.find("{*}Pixels")) is None or set(tiff.axes) - set("TCZYX"):
        raise PatError(f"{path.name} has the axes {tiff.axes}, but only T, C, Z, Y and X can be read.")
    text = tiff.ome.findtext("{*}Description") or ""
    native = description.loads(text.removeprefix(MARK), path) if text.startswith(MARK + " {") else None
    spacing, height, depth = (_read_quantity(pixels, f"PhysicalSize{axis}", METRES, "µm") for axis in "XYZ")
    if not math.isclose(spacing, height, rel_tol=0.01):
        raise PatError(
            f"{path.name} has pixels of {spacing * 1e6:g} × {height * 1e6:g} µm, but only square ones are supported. "
            "Resample it first."
        )
    array = tiff.array.arranged([tiff.axes.index(axis) if axis in tiff.axes else None for axis in "TCZYX"])
    wavelengths = _read_wavelengths(pixels, array.shape[1])
    # Programs that crop or reslice a file keep its description, which then describes another array.
    if native and _describes(native, array.shape):
        return _restore_native(native, array, pixels, spacing, wavelengths, path)
    time_count, wavelength_count, slice_count = array.shape[:3]
    is_volume = slice_count > 1 and math.isclose(depth, spacing, rel_tol=0.01)
    frames = _read_frames(pixels, time_count, 1 if is_volume else slice_count)
    if is_volume or slice_count == 1:
        values = array.arranged([0, 1, 2, 3, 4] if is_volume else [0, 1, 3, 4]).stack()
    else:
        # The slices of a tomograph are frames, and each time point is a run.
        frames["run"] = np.repeat(np.arange(time_count) + 1, slice_count)

        def read_plane(frame: int, wavelength: int) -> NDArray[Any]:
            indices = frame // slice_count, wavelength, frame % slice_count
            return array.read((*(slice(index, index + 1) for index in indices), slice(None), slice(None)))[0, 0, 0]

        values = LazyStack.from_planes(read_plane, (len(frames), wavelength_count, *array.shape[3:]))
    metadata: dict[str, Any] = {"provenance": {"imported": "OME-TIFF"}, "name": _stem(path), "source": path}
    return Image(values, Grid(values.shape[2:], spacing), wavelengths=wavelengths, frames=frames, **metadata)


def _describes(native: dict[str, Any], shape: tuple[int, ...]) -> bool:
    """Return whether the description `native` fits an array of the (T, C, Z, Y, X) `shape`."""
    frame_count = len(native["frames"]["time"]) if "frames" in native else shape[0]
    wavelength_count = len(native.get("wavelengths") or range(shape[1]))
    return (frame_count, wavelength_count, *[1, *native["grid"]["shape"]][-3:]) == shape


def _restore_native(
    native: dict[str, Any], array: Stored, pixels: Element, spacing: float, wavelengths: list[float] | None, path: Path
) -> Image | Labels:
    """Return what napari-pat wrote. OME's own fields come first, as another program may have corrected them."""
    if not math.isclose(spacing, native["grid"]["spacing"], rel_tol=1e-6):
        native["grid"]["spacing"] = spacing
    if wavelengths and not np.allclose(wavelengths, native.get("wavelengths") or 0, rtol=0, atol=1e-5):
        native["wavelengths"] = wavelengths
    is_volume = len(native["grid"]["shape"]) == 3
    layer = description.restore_layer(native, array if is_volume else array.arranged([0, 1, 3, 4]), path)
    if isinstance(layer, Image):
        layer.frames = description.update_frames(layer.frames, _read_frames(pixels, array.shape[0], 1))
    return layer


def _read_quantity(element: Element, name: str, units: dict[str, float], default_unit: str) -> float:
    """Return the attribute `name` in SI units; NaN if it is absent, or its unit has no physical size."""
    if (text := element.get(name)) is None or (unit := element.get(f"{name}Unit", default_unit)) in _UNITLESS:
        return math.nan
    if unit not in units:
        raise PatError(f"{name}Unit is {unit!r}, which is not a unit of the OME schema.")
    return float(text) * units[unit]


def _read_wavelengths(pixels: Element, count: int) -> list[float] | None:
    """Return each channel's excitation wavelength in nm, or else its light source's; None unless all have one."""
    for element_path, name in (
        ("{*}Channel", "ExcitationWavelength"),
        ("{*}Channel/{*}LightSourceSettings", "Wavelength"),
    ):
        metres = [_read_quantity(element, name, METRES, "nm") for element in pixels.iterfind(element_path)]
        if len(metres) == count and np.isfinite(metres).all():
            return [round(value * 1e9, 6) for value in metres]
    return None


def _read_frames(pixels: Element, time_count: int, slice_count: int) -> pd.DataFrame:
    """Return `time` and `z` for each (time point, slice), from the first channel's planes or else the increments."""
    times, z = np.full((2, time_count, slice_count), np.nan)
    for plane in pixels.iterfind("{*}Plane[@TheC='0']"):
        index = int(plane.get("TheT", 0)), int(plane.get("TheZ", 0))
        if index[0] < time_count and index[1] < slice_count:
            times[index] = _read_quantity(plane, "DeltaT", SECONDS, "s")
            z[index] = _read_quantity(plane, "PositionZ", METRES, "reference frame")
    if np.isnan(times).all():
        times[:] = np.arange(time_count)[:, None] * _read_quantity(pixels, "TimeIncrement", SECONDS, "s")
    if np.isnan(z).all() and slice_count > 1:
        z[:] = np.arange(slice_count) * _read_quantity(pixels, "PhysicalSizeZ", METRES, "µm")
    return pd.DataFrame({"time": times.ravel(), "z": z.ravel()})


def _describe_frames(frames: pd.DataFrame, planes_per_frame: int) -> dict[str, Any]:
    """Return OME's fields for the times and the positions in `frames`."""
    times, z = (frames[name].to_numpy(np.float64) for name in ("time", "z"))
    metadata: dict[str, Any] = {}
    # ImageJ takes its frame interval from here.
    if len(intervals := np.diff(times)) and intervals.mean() > 0 and np.ptp(intervals) < 0.1 * intervals.mean():
        metadata["TimeIncrement"] = float(intervals.mean())
    planes = [
        ({} if math.isnan(time) else {"DeltaT": time})
        | ({} if math.isnan(position) else {"PositionZ": position * 1e6, "PositionZUnit": "µm"})
        for time, position in zip(times.tolist(), z.tolist(), strict=True)
    ]
    if any(planes):
        metadata["Plane"] = [plane for plane in planes for _ in range(planes_per_frame)]
    return metadata


def _stem(path: Path) -> str:
    return re.sub(r"\.ome$", "", path.stem, flags=re.IGNORECASE)


def _write(path: Path, thing: Image | Labels) -> None:
    grid = thing.grid
    metadata: dict[str, Any] = {
        "axes": "TCZYX",
        # tifffile does not escape attributes. The true name is in the description.
        "Name": re.sub(r"[^\w .,()+-]", "_", thing.name),
        "Description": f"{MARK} {description.dumps(description.describe(thing))}",
    }
    metadata |= {f"PhysicalSize{axis}": grid.spacing * 1e6 for axis in "XYZ"[: grid.ndim]}
    if isinstance(thing, Labels):
        if (top := thing.values.max(initial=0)) >= 2**32:
            raise PatError(f"OME-TIFF holds labels below 2³², but the largest is {top}. Renumber them.")
        lead, dtype = (len(thing.values), 1), np.min_scalar_type(top)
        parts: Any = (frame.astype(dtype) for frame in thing.values)
    else:
        lead, dtype, parts = (thing.shape[0], thing.shape[1]), np.dtype(np.float32), blocks(thing.values)
        metadata |= _describe_frames(thing.frames, math.prod(thing.shape[1:-2]))
        if thing.wavelengths:
            names = [f"{value:g} nm" for value in thing.wavelengths]
            metadata["Channel"] = {"Name": names, "ExcitationWavelength": list(thing.wavelengths)}
    shape = (*lead, *(1, *grid.shape)[-3:])
    big = math.prod(shape) * dtype.itemsize + 450 * math.prod(shape[:3]) > 2**31
    with tifffile.TiffWriter(path, bigtiff=big, ome=True) as file:
        file.write(
            (page for part in parts for page in part.reshape(-1, *shape[-2:])),
            shape=shape,
            dtype=dtype,
            photometric="minisblack",
            # ImageJ without Bio-Formats takes the scale from these tags.
            resolution=(0.01 / grid.spacing,) * 2,
            resolutionunit="centimeter",
            software=f"{MARK} {__version__}",
            metadata=metadata,
        )


FORMAT = Format("OME-TIFF", _recognises, _read, _write, (".ome.tif", ".ome.tiff", ".tif", ".tiff"), (Image, Labels))

"""Layers back to scans, images, labels and regions, in metres. Call these in the GUI thread.

They give a layer's present data and transform. The object in its metadata only describes what is still unchanged.
"""

from typing import Any

import numpy as np
import pint
from napari import layers
from numpy.typing import NDArray

from napari_pat.core.errors import PatError
from napari_pat.core.grid import Grid
from napari_pat.core.image import Image
from napari_pat.core.labels import Labels
from napari_pat.core.regions import Region, Regions
from napari_pat.core.scan import Scan
from napari_pat.plugin.layers import frame_step
from napari_pat.plugin.viewer.axis_order import (
    data_to_world,
    get_data,
    get_index,
    is_z_first,
    to_layer_order,
    to_standard_order,
)

# The provenance key of an image that was moved, or whose data was replaced, in the viewer.
EDITED = "edited_in_viewer"


def is_scan(layer: Any) -> bool:
    """Whether this is the signals layer of a scan."""
    return isinstance(layer.metadata.get("pat"), Scan)


def is_image(layer: Any) -> bool:
    """Whether this is an image, ours or not, and not signals."""
    return isinstance(layer, layers.Image) and not is_scan(layer)


def is_labels(layer: Any) -> bool:
    return isinstance(layer, layers.Labels)


def is_shapes(layer: Any) -> bool:
    return isinstance(layer, layers.Shapes)


def scan_of(layer: Any) -> Scan | None:
    """The scan that a layer shows or was made from."""
    scan: Scan | None = layer.metadata.get("scan")
    return scan


def is_replaced(layer: Any) -> bool:
    """Return whether the data of an image layer of ours differs from the data that it was created with."""
    data, original = get_data(layer), layer.metadata.get("data")
    if data is original:
        return False
    # A duplicated layer holds a copy.
    are_arrays = isinstance(data, np.ndarray) and isinstance(original, np.ndarray)
    return not (are_arrays and np.array_equal(data, original, equal_nan=True))


def read_scan(layer: Any) -> Scan:
    """Return the scan of a signals layer, with the signals that the layer holds now."""
    scan: Scan = layer.metadata["pat"]
    if not is_replaced(layer):
        return scan
    try:
        return scan.replace(signals=get_data(layer), provenance=scan.provenance | {EDITED: True})
    except PatError as error:
        raise PatError(f"The new data of {layer.name!r} does not fit its scan. {error}") from error


def read_content(layer: Any) -> Scan | Image:
    """Return the scan or the image in `layer`, for its frames, wavelengths and values. Its grid may be a dummy."""
    stored = layer.metadata.get("pat")
    if isinstance(stored, Scan) or (isinstance(stored, Image) and not is_replaced(layer)):
        return stored
    return _read_image(layer, Grid(get_data(layer).shape[-3 if layer.ndim == 5 else -2 :], 1e-4))


def current_index(viewer: Any, layer: Any) -> tuple[int, int]:
    """The (frame, wavelength) of the object behind `layer` that lies nearest to the sliders."""
    content = read_content(layer)
    sizes = (content.signals if isinstance(content, Scan) else content.values).shape[:2]
    plane = 3 if layer.ndim == 5 else 2
    position = [*get_index(layer, viewer.dims.point)[:-plane], 0, 0]
    frame, wavelength = (int(np.clip(round(position[axis]), 0, sizes[axis] - 1)) for axis in (0, 1))
    return frame, wavelength


def frame_in_view(viewer: Any, scan: Scan) -> tuple[int, int]:
    """The (frame, wavelength) of a scan that lies nearest to the sliders, whichever of its layers are left."""
    axes = 5 if scan.acquisition.wave_model == "3d" and not any(map(is_z_first, viewer.layers)) else 4
    frame, wavelength = [0.0] * 2 if viewer.dims.ndim < axes else viewer.dims.point[-axes:][:2]
    index = np.clip([frame / frame_step(scan.frames), wavelength], 0, np.array(scan.signals.shape[:2]) - 1)
    return round(index[0]), round(index[1])


def grid_of(layer: Any, spacing: float | None = None) -> Grid:
    """Where a layer's pixels lie. One that is in pixels has no size of its own: it needs `spacing`, and is centred."""
    stored = getattr(layer.metadata.get("pat"), "grid", None)
    ndim = 3 if layer.ndim == 5 else 2
    shape = np.array(get_data(layer).shape[-ndim:])
    if (metres := _metres(layer)) is None:
        if spacing is None:
            raise PatError(f"The layer {layer.name!r} is in pixels. Give it a scale and units, such as mm.")
        return Grid(shape.tolist(), spacing)
    corners = np.vstack([np.zeros(layer.ndim), np.eye(layer.ndim)[-ndim:]])
    origin, *neighbours = _to_world(layer, corners)[:, -ndim:] * metres
    steps = neighbours - origin
    step = float(steps[-1, -1])
    if step <= 0 or not np.allclose(steps, step * np.eye(ndim), rtol=0, atol=step * 1e-4):
        raise PatError(f"The pixels of {layer.name!r} are not square and upright. Reset the layer's transform.")
    grid = Grid(shape.tolist(), step, (origin + (shape - 1) / 2 * step)[::-1])
    # The trip through mm rounds, and grids are compared exactly.
    same = stored and stored.shape == grid.shape and np.allclose(stored.bounds(), grid.bounds(), 0, step * 1e-3)
    return stored if stored and same else grid


def image_of(layer: Any, spacing: float | None = None) -> Image:
    """Any image or labels layer as an image. Axes before the last two are (frame) or (frame, wavelength)."""
    return _read_image(layer, grid_of(layer, spacing))


def _read_image(layer: Any, grid: Grid) -> Image:
    if getattr(layer, "rgb", False):
        raise PatError(f"The layer {layer.name!r} is in colour. Split it into channels, and choose one.")
    data, stored = get_data(layer), layer.metadata.get("pat")
    if not isinstance(stored, Image):
        # Labels are copied, as the user may paint on while a job reads them.
        return Image(np.array(data) if is_labels(layer) else data, grid, name=layer.name)
    if not is_replaced(layer):
        return move_image(stored, grid).replace(name=layer.name)
    values = Image(data, grid).values
    for axis in (0, 1):
        # The layer repeats an axis of length one to follow the sliders.
        if isinstance(values, np.ndarray) and stored.shape[axis] == 1 < values.shape[axis]:
            first = values.take([0], axis)
            values = first if np.array_equal(np.broadcast_to(first, values.shape), values, equal_nan=True) else values
    return stored.replace(
        values=values,
        grid=grid,
        frames=stored.frames if values.shape[0] == stored.shape[0] else None,
        wavelengths=stored.wavelengths if values.shape[1] == stored.shape[1] else None,
        provenance=stored.provenance | {EDITED: True},
        name=layer.name,
    )


def move_image(image: Image, grid: Grid) -> Image:
    """Return the same pixels on `grid`."""
    return image if grid == image.grid else image.replace(grid=grid, provenance=image.provenance | {EDITED: True})


def placed(layer: Any, grid: Grid) -> Image:
    """A layer as an image. One that is in pixels takes the spacing and the centre of `grid`."""
    image = image_of(layer, grid.spacing)
    if str(layer.units[-1]) != "pixel":
        return image
    if grid.ndim == 3 and layer.ndim == 3:
        return Image(
            image.values[:, 0], Grid((image.shape[0], *image.grid.shape), grid.spacing, grid.center), name=layer.name
        )
    return image.replace(grid=Grid(image.grid.shape, grid.spacing, grid.center[: image.grid.ndim]))


def labels_of(layer: Any, spacing: float | None = None) -> Labels:
    """A copy of what is painted now. What was painted at any wavelength counts for all."""
    values, grid = np.asarray(get_data(layer)), grid_of(layer, spacing)
    if values.ndim == grid.ndim + 2:
        values = values[:1] if values.strides[0] == 0 else values
        values = values[:, 0] if values.strides[1] == 0 else values.max(axis=1)
    return Labels(values.copy(), grid, classes=read_classes(layer), name=layer.name)


def read_classes(layer: Any) -> dict[int, str]:
    """Return the class names in the features table of a labels layer, which the user can edit."""
    if not {"index", "class"} <= set(layer.features):
        return {}
    rows = zip(layer.features["index"], layer.features["class"], strict=True)
    return {int(number): name for number, name in rows if isinstance(name, str) and name}


def regions_of(layer: Any, beside: Any = None, first_frame: int = 0) -> Regions:
    """The shapes of a layer. Those drawn on one frame get `first_frame` plus its index in the image layer `beside`."""
    # A shapes layer in pixels still shares its world with the image that it was drawn on.
    metres = _metres(layer) or (_metres(beside) if beside is not None else None)
    if metres is None:
        raise PatError(f"The shapes of {layer.name!r} are in pixels. Draw them on a layer in mm.")
    names, listed = list(layer.features.get("name", [""] * layer.nshapes)), listed_frames(layer)
    regions = []
    for index, (corners, kind) in enumerate(zip(layer.data, layer.shape_type, strict=True)):
        world = _to_world(layer, to_standard_order(layer, _ellipse(corners) if kind == "ellipse" else corners))
        frames = listed[index]
        if frames is None and layer.ndim >= 4:
            step = to_standard_order(layer, layer.scale)[0]
            position = to_layer_order(layer, world[0])
            index_in_image = world[0, 0] / step if beside is None else get_index(beside, position)[0]
            frames = (first_frame + round(index_in_image),)
        name = names[index] if isinstance(names[index], str) and names[index] else f"{layer.name} {index + 1}"
        regions.append(Region(name, world[:, :-3:-1] * metres, frames))
    return tuple(regions)


def listed_frames(layer: Any) -> list[tuple[int, ...] | None]:
    """For each shape, the frames that its feature `frames` lists, or None for all of them."""
    return [
        tuple(int(word) for word in text.split() if word.isdigit()) if isinstance(text, str) and text else None
        for text in layer.features.get("frames", [""] * layer.nshapes)
    ]


def thing_of(layer: Any) -> Scan | Image | Labels | Regions | None:
    """Whatever a layer holds, or None for points and the other kinds that have no counterpart here."""
    if is_scan(layer):
        return read_scan(layer)
    if is_image(layer):
        return image_of(layer)
    if is_labels(layer):
        return labels_of(layer)
    return regions_of(layer) if is_shapes(layer) else None


def _metres(layer: Any) -> float | None:
    unit = pint.get_application_registry().Quantity(1, layer.units[-1])
    return float(unit.to("m").magnitude) if unit.check("[length]") else None


def _to_world(layer: Any, points: NDArray[Any]) -> NDArray[np.float64]:
    return np.array([data_to_world(layer, point) for point in points], np.float64)


def _ellipse(box: NDArray[Any]) -> NDArray[np.float64]:
    """The outline of the ellipse that napari keeps as the four corners of its box."""
    angles = np.linspace(0, 2 * np.pi, 128, endpoint=False)[:, None]
    return box.mean(axis=0) + np.cos(angles) * (box[1] - box[0]) / 2 + np.sin(angles) * (box[3] - box[0]) / 2

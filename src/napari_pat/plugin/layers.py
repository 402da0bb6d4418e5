"""Scans, images, labels and regions as napari layer data.

Every layer is in mm, with the axes (frame, wavelength, [z,] y, x). Its metadata holds the object it shows under
"pat", the scan it belongs to under "scan", and how it was made under "provenance". "name" and "data" are those
that it was created with, from which `from_layers` tells what the user has changed since.
"""

from typing import Any

import numpy as np
import pandas as pd
from napari.utils.colormaps import DirectLabelColormap
from numpy.lib.stride_tricks import as_strided

from napari_pat.core.acquisition import Acquisition
from napari_pat.core.field_of_view import default_grid
from napari_pat.core.grid import Grid
from napari_pat.core.image import Image
from napari_pat.core.labels import Labels, class_colour
from napari_pat.core.regions import Regions
from napari_pat.core.scan import Layer, Scan
from napari_pat.core.selection import frames_among
from napari_pat.core.stack import LazyStack, Stack, take
from napari_pat.plugin.contrast import image_style, sample_stacks, symmetric_limits

LayerData = tuple[Any, dict[str, Any], str]
MM = 1e3
_DIAGNOSTIC_KINDS = ("reference", "residual", "uncertainty", "sound speed", "depth")


def scan_layers(scan: Scan) -> list[LayerData]:
    """The signals and the detectors, both hidden, then whatever is stored with the scan."""
    found = [signals_layer(scan), detectors_layer(scan.acquisition, scan, visible=False)]
    for name, thing in scan.layers.items():
        # Unless it was saved from here, it would cover the reconstruction that follows, or be mistaken for it.
        overlay = isinstance(thing, Image) and thing.provenance.get("kind") == "ultrasound"
        is_result = own_image(scan) is not None and not is_diagnostic(thing)
        found.append(stored_layer(thing, name, scan, visible=overlay or is_result))
    return found


def is_diagnostic(content: Any) -> bool:
    """Return whether `content` is an image to judge a reconstruction by, and so no default input for analysis."""
    return isinstance(content, Image) and content.provenance.get("kind") in _DIAGNOSTIC_KINDS


def own_image(scan: Scan) -> Image | None:
    """The last reconstruction of ours that was saved with a scan."""
    images = (
        thing for thing in reversed(scan.layers.values()) if isinstance(thing, Image) and not is_diagnostic(thing)
    )
    return next((image for image in images if {"arguments", "sound_speed"} <= image.provenance.keys()), None)


def stored_layer(thing: Layer, name: str, scan: Scan | None = None, **style: Any) -> LayerData:
    """An image, labels or regions under the given name."""
    if isinstance(thing, Image):
        return image_layer(thing, scan, name=name, **style)
    if isinstance(thing, Labels):
        return labels_layer(thing, scan, name=name, **style)
    return regions_layer(thing, scan, name=name, **style)


def image_layer(image: Image, scan: Scan | Image | None = None, **style: Any) -> LayerData:
    """An image, in step with the sliders of the scan (or the other image) that it belongs to."""
    first = first_frame(image, scan)
    frames, wavelengths = _lead(scan) if scan is not None else image.shape[:2]
    lead = (
        frames if image.shape[0] == 1 and first is None else image.shape[0],
        wavelengths if image.shape[1] == 1 and not image.wavelengths else image.shape[1],
    )
    keywords = _placement(image.grid, (image if scan is None else scan).frames, first or 0)
    keywords |= {"name": image.name, "rgb": False, "metadata": _metadata(image, scan)}
    return _build_layer_data(_repeated(image.values, lead), keywords | image_style(image, style), "image")


def labels_layer(labels: Labels, scan: Scan | Image | None = None, **style: Any) -> LayerData:
    """Labels to look at and to paint. All wavelengths show the same memory, so one stroke paints them all."""
    values = labels.values.copy()
    frames, wavelengths = _lead(scan) if scan is not None else (len(values), 1)
    shared = len(values) == 1
    data = as_strided(
        values,
        (frames if shared else len(values), wavelengths, *values.shape[1:]),
        (0 if shared else values.strides[0], 0, *values.strides[1:]),
    )
    keywords = _placement(labels.grid, None if scan is None else scan.frames, 0)
    keywords |= {"name": labels.name, "opacity": 0.5, "metadata": _metadata(labels, scan)}
    if labels.classes:
        colours: dict[Any, str] = {n: class_colour(n) for n in labels.classes}
        # Without the None entry, a number that has no class would paint invisibly.
        keywords["colormap"] = DirectLabelColormap(color_dict=colours | {0: "transparent", None: "white"})
        keywords["features"] = {"index": list(labels.classes), "class": list(labels.classes.values())}
    return _build_layer_data(data, keywords | style, "labels")


def recognised_labels_layer(labels: Labels, scan: Scan | None, name: str) -> LayerData:
    """A model's labels, with the background, which is their first class, transparent."""
    data, keywords, kind = labels_layer(labels, scan, name=name)
    colours = keywords["colormap"].color_dict | {next(iter(labels.classes)): (0, 0, 0, 0)}
    return data, keywords | {"colormap": DirectLabelColormap(color_dict=colours)}, kind


def regions_layer(regions: Regions, scan: Scan | Image | None = None, **style: Any) -> LayerData:
    """Regions as flat shapes, which show at every slider position. The feature `frames` keeps where each belongs."""
    frames = ["" if region.frames is None else " ".join(map(str, region.frames)) or "none" for region in regions]
    keywords = {
        "name": "regions",
        "ndim": 2,
        "units": ("mm", "mm"),
        "shape_type": ["line" if len(region.vertices) == 2 else "polygon" for region in regions] or "polygon",
        "features": pd.DataFrame({"name": [region.name for region in regions], "frames": frames}, dtype=object),
        "feature_defaults": {"name": "", "frames": ""},
        "text": {"string": "{name}", "color": "#f0e442", "size": 9, "anchor": "upper_left"},
        "edge_color": "#f0e442",
        "face_color": "transparent",
        "edge_width": 0.1,
        "opacity": 1.0,
        "metadata": _metadata(regions, scan),
    }
    return _build_layer_data([region.vertices[:, ::-1] * MM for region in regions] or None, keywords | style, "shapes")


def signals_layer(scan: Scan, **style: Any) -> LayerData:
    """The traces, one row a detector, to the right of the array. Time is drawn as the distance that sound travels."""
    acquisition, signals = scan.acquisition, scan.signals
    grid = default_grid(acquisition)
    height = grid.shape[-2] * grid.spacing
    row, column = height / len(acquisition.detectors), acquisition.sound_speed / acquisition.sampling_rate
    left = max(grid.bounds()[1, 0], acquisition.detectors[:, 0].max()) + height / 10
    keywords = _placement(grid, scan.frames, 0)
    keywords["scale"][-2:] = row * MM, column * MM
    keywords["translate"][-2:] = (grid.center[1] + (row - height) / 2) * MM, left * MM
    keywords |= {"name": f"{scan.name} signals", "rgb": False, "visible": False, "metadata": _metadata(scan, scan)}
    traces = sample_stacks(signals, first_column=int(np.searchsorted(acquisition.times(), acquisition.blank_time)))
    keywords["contrast_limits"] = symmetric_limits(traces, about_median=True)
    if grid.ndim == 3:
        # Beside a volume the traces need a z axis too, or they would follow the wrong sliders.
        shape = (*signals.shape[:2], grid.shape[0], *signals.shape[2:])
        deep = LazyStack(
            lambda f, w: np.broadcast_to(take(signals, f, w)[:, :, None], (len(f), len(w), *shape[2:])), shape
        )
        return _build_layer_data(deep, keywords | style, "image")
    return _build_layer_data(signals, keywords | style, "image")


def detectors_layer(acquisition: Acquisition, scan: Scan | None = None, **style: Any) -> LayerData:
    """The detectors as points; the status bar gives the number of the one under the cursor."""
    ndim = 3 if acquisition.wave_model == "3d" else 2
    points = np.pad(acquisition.detectors, ((0, 0), (0, 1)))[:, :ndim][:, ::-1] * MM
    keywords = {
        "name": "detectors" if scan is None else f"{scan.name} detectors",
        "units": ("mm",) * ndim,
        "size": max(float(np.ptp(points, axis=0).max()) / 120, 0.05),
        "face_color": "#56b4e9",
        "border_width": 0,
        "features": {"detector": np.arange(len(points))},
        "metadata": _metadata(acquisition, scan),
    }
    return _build_layer_data(points, keywords | style, "points")


def slice_spacing(frames: pd.DataFrame | None) -> float | None:
    """The distance in metres between frames that are evenly spaced slices, and None for any others."""
    steps = np.diff(frames["z"].to_numpy(float)) if frames is not None else np.empty(0)
    if steps.size and abs(step := float(steps.mean())) > 1e-5 and np.allclose(steps, step, rtol=0.2, atol=0):
        return abs(step)
    return None


def frame_step(frames: pd.DataFrame | None) -> float:
    """The scale of the frame axis: 1, or the distance between slices in mm, so that they show as a true volume."""
    spacing = slice_spacing(frames)
    return spacing * MM if spacing else 1.0


def first_frame(image: Image, scan: Scan | Image | None) -> int | None:
    """Where an image of some of a scan's frames starts in it, found from their frame tables."""
    if scan is None or len(image.frames) >= len(scan.frames):
        return None
    return frames_among(image.frames, scan.frames)


def _placement(grid: Grid, frames: pd.DataFrame | None, first: int) -> dict[str, Any]:
    # Even for slices the frame axis is in "pixel", as the scale bar loses its unit once layers disagree on one.
    step = frame_step(frames)
    return {
        "scale": [step, 1.0, *[grid.spacing * MM] * grid.ndim],
        "translate": [first * step, 0.0, *(grid.bounds()[0, ::-1] * MM)],
        "units": ("pixel", "pixel", *["mm"] * grid.ndim),
        "axis_labels": ("frame", "wavelength", *"zyx"[-grid.ndim :]),
    }


def _lead(owner: Scan | Image) -> tuple[int, ...]:
    return (owner.signals if isinstance(owner, Scan) else owner.values).shape[:2]


def _repeated(stack: Stack, lead: tuple[int, int]) -> Stack:
    """Repeat axes of length one without copying them."""
    shape = (*lead, *stack.shape[2:])
    if shape == stack.shape:
        return stack
    if isinstance(stack, LazyStack):
        return LazyStack(lambda f, w: take(stack, f % stack.shape[0], w % stack.shape[1]), shape)
    return np.broadcast_to(stack, shape)


def _build_layer_data(data: Any, keywords: dict[str, Any], kind: str) -> LayerData:
    original = {"name": keywords["name"]} | ({"data": data} if kind == "image" else {})
    return data, keywords | {"metadata": keywords["metadata"] | original}, kind


def _metadata(thing: Any, scan: Scan | Image | None) -> dict[str, Any]:
    return {
        "pat": thing,
        "scan": scan if isinstance(scan, Scan) else None,
        "provenance": getattr(thing, "provenance", {}),
    }

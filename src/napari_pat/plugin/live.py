"""Images whose frames are reconstructed as they are viewed."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

import napari_pat
from napari_pat.core.grid import Grid
from napari_pat.core.image import Image
from napari_pat.core.scan import Scan
from napari_pat.core.stack import Indices, LazyStack, take
from napari_pat.plugin.layers import LayerData, image_layer

# Detectors times pixels. Past this, a frame would hold up the window, which waits for it as its slider moves.
_MAX_WEIGHTS = 10**8


def quick_enough(scan: Scan, grid: Grid) -> bool:
    """Whether a live method can keep up with the frame slider on this grid."""
    return grid.ndim == 2 and grid.size * len(scan.acquisition.detectors) <= _MAX_WEIGHTS


def live_image(scan: Scan, index: tuple[int, int], arguments: dict[str, Any]) -> Image:
    """A lazy reconstruction whose plane at `index` is ready. It keeps that one and the last one read, and no more."""
    image: Image = napari_pat.reconstruct(scan, lazy=True, **arguments)
    stack = image.values
    ready = ((index[0],), (index[1],))
    kept: dict[Any, NDArray[np.float32]] = {ready: take(stack, *map(np.array, ready))}

    def read(frames: Indices, wavelengths: Indices) -> NDArray[np.float32]:
        nonlocal kept
        key = (tuple(frames), tuple(wavelengths))
        if (block := kept.get(key)) is None:
            block = take(stack, frames, wavelengths)
            kept = {ready: kept[ready], key: block}
        return block.copy()

    if stack.shape[:2] == (1, 1):
        return image.replace(values=kept[ready])
    return image.replace(values=LazyStack(read, stack.shape))


def deferred_layer(scan: Scan) -> LayerData:
    """A hidden back-projection that costs nothing, and loads no torch, until it is shown or read.

    Only a scan without a field of view is calibrated at once, as the layer needs its grid.
    """
    if (grid := scan.acquisition.field_of_view) is None:
        from napari_pat.methods.calibration.auto import choose_default_grid

        grid = choose_default_grid(scan)
    provenance: dict[str, Any] = {"method": "backprojection", "scan": scan.name}

    @cache
    def stack() -> Any:
        made = napari_pat.reconstruct(scan, lazy=True)
        image.provenance.update(made.provenance)
        return made.values

    image = Image(
        LazyStack(
            lambda frames, wavelengths: take(stack(), frames, wavelengths), (*scan.signals.shape[:2], *grid.shape)
        ),
        grid,
        wavelengths=scan.acquisition.wavelengths,
        frames=scan.frames,
        provenance=provenance,
        name=f"{scan.name} backprojection",
        source=scan.source,
    )
    return image_layer(image, scan, visible=False, contrast_limits=(0, 1), auto_contrast=True)

"""One picture with a frame of every scan, to spot the scan that went wrong."""

import math
import textwrap
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from napari_pat.analysis.unmixing import Maps
from napari_pat.core.files import atomic_write
from napari_pat.core.image import Image

_SIDE = 256
_SO2_COLOURS = "coolwarm"
_MISSING_RGB = (0.94, 0.89, 0.26)


def thumbnail(image: Image, maps: Maps | None, frame: int) -> NDArray[np.uint8]:
    """A frame in grey as (y, x, RGB), with sO2 in colour where there is blood. A volume shows its middle slice.

    Wavelengths that are NaN are left out of the mean, and pixels that are NaN at all wavelengths are yellow.
    """
    from matplotlib import colormaps

    def plane(source: Image) -> NDArray[np.float32]:
        values = source.values[frame]
        step = math.ceil(max(values.shape[-2:]) / _SIDE)
        values = (values[:, values.shape[1] // 2] if values.ndim == 4 else values)[:, ::step, ::step]
        return np.asarray(np.ma.masked_invalid(values).mean(axis=0).filled(np.nan))

    anatomy = plane(image)
    is_valid = np.isfinite(anatomy)
    low, high = np.percentile(anatomy[is_valid], (0.5, 99.9)) if is_valid.any() else (0, 1)
    grey = np.clip((np.nan_to_num(anatomy) - low) / (high - low or 1), 0, 1)[..., None]
    picture = np.where(is_valid[..., None], grey, _MISSING_RGB)
    if maps and maps.haemoglobin:
        so2 = plane(maps.so2)
        blood = np.isfinite(so2)
        picture[blood] = colormaps[_SO2_COLOURS](so2[blood].clip(0, 1))[:, :3] * np.sqrt(grey[blood])
    return (255 * picture).astype(np.uint8)


def write_contact_sheet(path: Path, tiles: Sequence[tuple[str, NDArray[np.uint8] | None]], so2: bool) -> None:
    """Draw each (title, thumbnail). A scan without one is marked as failed."""
    from matplotlib.figure import Figure

    columns = math.ceil(math.sqrt(1.5 * len(tiles))) if len(tiles) > 3 else len(tiles)
    rows = math.ceil(len(tiles) / columns)
    # One pair of axes for all, in units of a tile: a pair for each would take minutes on a large study.
    width, height, inches = 1.05 * columns + 0.05, 1.2 * rows + 0.05 + 0.25 * so2, min(2.4, 60 / columns)
    figure = Figure((width * inches, height * inches), dpi=100)
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0), autoscale_on=False)
    axes.set_axis_off()

    def label(x: float, y: float, text: str, colour: str = "black") -> None:
        axes.text(x, y, text, color=colour, ha="center", va="center", size=3.6 * inches, parse_math=False)

    for index, (title, picture) in enumerate(tiles):
        x, y = 0.55 + 1.05 * (index % columns), 0.7 + 1.2 * (index // columns)
        label(x, y - 0.58, textwrap.fill(title, 32, max_lines=2))
        if picture is None:
            label(x, y, "failed", "red")
            continue
        half_y, half_x = np.array(picture.shape[:2]) / max(picture.shape[:2]) / 2
        axes.imshow(picture, extent=(x - half_x, x + half_x, y + half_y, y - half_y))
    if so2:
        axes.imshow([np.arange(256)], cmap=_SO2_COLOURS, extent=(0.15, 0.95, height - 0.15, height - 0.21))
        for x, text in ((0.15, "0"), (0.55, "sO2"), (0.95, "1")):
            label(x, height - 0.09, text)
    with atomic_write(path) as partial:
        figure.savefig(partial, format="png")

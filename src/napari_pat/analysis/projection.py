"""Maximum intensity projections of volumes, with the depth of each maximum."""

from collections.abc import Sequence
from dataclasses import dataclass
from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from napari_pat.core.errors import PatError
from napari_pat.core.grid import Grid
from napari_pat.core.image import Image
from napari_pat.core.progress import checkpoint
from napari_pat.io.overwriting import write_bytes
from napari_pat.io.registry import write

Axis = Literal["x", "y", "z"]
DEPTH_COLORMAP = "turbo"


@dataclass(frozen=True)
class Projection:
    """A volume's maximum along one axis. The images' (x, y) are the two other axes, in the order x, y, z.

    Attributes:
        maximum: The largest value along `axis`, for each frame and wavelength. NaN voxels are skipped.
        depth: The coordinate along `axis` of that value, in m. It is NaN where all values along `axis` are equal.
        depth_limits: The coordinates of the first and the last projected slice, in m.
    """

    maximum: Image
    depth: Image
    axis: Axis
    depth_limits: tuple[float, float]

    def compute_contrast_limits(self) -> tuple[float, float]:
        """Return the values of `maximum` that are black and fully bright, for all frames and wavelengths."""
        values = np.asarray(self.maximum)
        finite = values[np.isfinite(values)]
        low, high = np.percentile(finite, (0.5, 99.9)) if finite.size else (0.0, 1.0)
        high = high if high > low else finite.max()
        return float(low), float(high if high > low else low + max(1.0, abs(low)))

    def to_rgb(self, frame: int = 0, wavelength: int = 0) -> NDArray[np.float64]:
        """Return one plane, by index, as (row, column, RGB) from 0 to 1: hue is `depth` and brightness is `maximum`."""
        from matplotlib import colormaps
        from matplotlib.colors import Normalize

        for name, index, count in zip(("frame", "wavelength"), (frame, wavelength), self.maximum.shape, strict=False):
            if not 0 <= index < count:
                raise PatError(f"The {name} index must be from 0 to {count - 1}, not {index}.")
        brightness = np.interp(self.maximum.values[frame, wavelength], self.compute_contrast_limits(), (0, 1))
        colours = colormaps[DEPTH_COLORMAP](Normalize(*self.depth_limits)(self.depth.values[frame, wavelength]))
        return np.asarray(colours[..., :3] * np.nan_to_num(brightness)[..., None])

    def save(self, path: str | PathLike[str], frame: int = 0, wavelength: int = 0, *, overwrite: bool = False) -> Path:
        """Write all of `maximum` to `.ome.tif`, or one plane, by index, to a depth-coloured `.png` figure."""
        path = Path(path).expanduser()
        if path.name.lower().endswith((".ome.tif", ".ome.tiff")):
            return write(path, self.maximum, overwrite=overwrite)
        if path.suffix.lower() != ".png":
            raise PatError(f"{path.name} cannot hold a projection. End the name in .ome.tif or .png.")
        write_bytes(path, self._render_figure(frame, wavelength), inputs=[self.maximum.source], overwrite=overwrite)
        return path

    def _render_figure(self, frame: int, wavelength: int) -> bytes:
        from matplotlib.cm import ScalarMappable
        from matplotlib.colors import Normalize
        from matplotlib.figure import Figure

        rgb, grid, wavelengths = self.to_rgb(frame, wavelength), self.maximum.grid, self.maximum.wavelengths
        (left, top), (right, bottom) = 1e3 * (grid.bounds() + np.array([[-0.5], [0.5]]) * grid.spacing)
        column_axis, row_axis = (name for name in "xyz" if name != self.axis)
        figure = Figure((6, 5), dpi=max(150, max(grid.shape) / 3), layout="compressed")
        axes = figure.add_subplot(xlabel=f"{column_axis} (mm)", ylabel=f"{row_axis} (mm)")
        axes.imshow(rgb, extent=(left, right, bottom, top), interpolation="nearest")
        title = f"{self.maximum.name}, frame {frame}" + (f", {wavelengths[wavelength]:g} nm" if wavelengths else "")
        axes.set_title(title, parse_math=False, size="medium", wrap=True)
        scale = ScalarMappable(Normalize(1e3 * self.depth_limits[0], 1e3 * self.depth_limits[1]), DEPTH_COLORMAP)
        figure.colorbar(scale, ax=axes, label=f"{self.axis} (mm)")
        figure.savefig(buffer := BytesIO(), format="png", bbox_inches="tight")
        return buffer.getvalue()


def project(image: Image, axis: Axis = "z", *, limits: Sequence[float] | None = None) -> Projection:
    """Compute the maximum intensity projection of a volume along `axis`, loading one volume at a time.

    `limits` restricts it to the slices between two coordinates along `axis`, in m, such as to leave out the skin.
    """
    if not isinstance(image, Image) or image.grid.ndim != 3:
        description = "a 2-D image" if isinstance(image, Image) else f"a {type(image).__name__}"
        raise PatError(f"A projection needs an image on a (z, y, x) grid, not {description}.")
    if axis not in ("x", "y", "z"):
        raise PatError(f"axis must be 'x', 'y' or 'z', not {axis!r}.")
    coordinate_index, grid = "xyz".index(axis), image.grid
    array_axis = 2 - coordinate_index
    slices = _select_slices(grid.axes()[coordinate_index], limits, grid.spacing)
    coordinates = grid.axes()[coordinate_index][slices]
    plane = Grid(np.delete(grid.shape, array_axis).tolist(), grid.spacing, np.delete(grid.center, coordinate_index))
    maximum, depth = np.empty((2, *image.shape[:2], *plane.shape), np.float32)
    for index in np.ndindex(image.shape[:2]):
        checkpoint()
        volume = np.moveaxis(image.values[index], array_axis, 0)[slices]
        maximum[index] = np.fmax.reduce(volume)
        has_peak = maximum[index] > np.fmin.reduce(volume)
        depth[index] = np.where(has_peak, coordinates[(volume == maximum[index]).argmax(axis=0)], np.nan)
    depth_limits = float(coordinates[0]), float(coordinates[-1])
    # The volume's provenance is nested, as its arguments do not reproduce these images.
    provenance = {"projection": {"axis": axis, "limits": list(depth_limits)}, "image": image.provenance}

    def build_image(values: NDArray[np.float32], kind: str) -> Image:
        name = f"{image.name} {axis} {kind}"
        return image.replace(values=values, grid=plane, provenance=provenance | {"kind": kind}, name=name)

    return Projection(build_image(maximum, "projection"), build_image(depth, "depth"), axis, depth_limits)


def _select_slices(coordinates: NDArray[np.float64], limits: Sequence[float] | None, spacing: float) -> slice:
    if limits is None:
        return slice(None)
    if np.shape(limits) != (2,):
        raise PatError(f"limits must be two coordinates, not {limits!r}.")
    tolerance = 1e-3 * spacing
    (indices,) = np.nonzero((coordinates >= np.min(limits) - tolerance) & (coordinates <= np.max(limits) + tolerance))
    if not indices.size:
        raise PatError(
            f"limits of {limits[0] * 1e3:g} to {limits[1] * 1e3:g} mm select no slice. "
            f"The volume spans {coordinates[0] * 1e3:.4g} to {coordinates[-1] * 1e3:.4g} mm along this axis."
        )
    return slice(indices[0], indices[-1] + 1)

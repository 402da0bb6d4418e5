"""Colours and contrast limits, set once for a whole stack so that its frames stay comparable."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_pat.analysis.projection import DEPTH_COLORMAP
from napari_pat.core.image import Image
from napari_pat.core.stack import LazyStack, Stack

_STYLES: dict[Any, dict[str, Any]] = {
    "error": {"colormap": "RdBu_r"},
    "residual": {"colormap": "RdBu_r"},
    "uncertainty": {"colormap": "magma"},
    "sound speed": {"colormap": "viridis"},
    "depth": {"colormap": DEPTH_COLORMAP},
    "so2": {"colormap": "coolwarm", "contrast_limits": (0.0, 1.0)},
    "confidence": {"colormap": "viridis", "contrast_limits": (0.0, 1.0)},
    "ultrasound": {"blending": "additive", "opacity": 0.5},
}
_MAX_VALUES = 200_000
# Each plane of a lazy stack may cost a reconstruction.
_LAZY_PLANE_COUNT, _MEMORY_PLANE_COUNT, _MAX_SEARCHED_PLANES = 3, 32, 64

PlaneIndex = tuple[int, int]


def kind_of(image: Image) -> str | None:
    """What an image shows, where that decides its look."""
    return image.provenance.get("kind") or ("so2" if image.provenance.get("quantity") == "sO2" else None)


def image_style(image: Image, chosen: Mapping[str, Any]) -> dict[str, Any]:
    """Layer keywords to suit its kind; those already chosen win."""
    kind = kind_of(image)
    style = _STYLES.get(kind, {}) | dict(chosen)
    is_signed = kind in ("error", "residual")
    if "contrast_limits" not in style and image.grid.ndim == 3 and not is_signed:
        style["contrast_limits"] = _compute_volume_limits(image.values)
    elif "contrast_limits" not in style:
        compute_limits = symmetric_limits if is_signed else limits
        style["contrast_limits"] = compute_limits(sample_stacks(image.values))
    return style


def limits(values: NDArray[Any]) -> tuple[float, float]:
    """Limits that a few extreme pixels do not set."""
    finite = _finite(values)
    low, high = np.percentile(finite, (0.5, 99.9))
    if high <= low:
        low, high = finite.min(), finite.max()
    return float(low), float(high if high > low else low + max(1.0, abs(low)))


def symmetric_limits(values: NDArray[Any], about_median: bool = False) -> tuple[float, float]:
    """Limits as far above zero, or above the baseline of raw signals, as below it."""
    finite = _finite(values)
    middle = float(np.median(finite)) if about_median else 0.0
    swing = np.abs(finite - middle)
    reach = float(np.percentile(swing, 99.8) or swing.max() or max(1.0, abs(middle)))
    return middle - reach, middle + reach


def sample_stacks(*stacks: Stack, first_column: int = 0) -> NDArray[np.float32]:
    """Return values from planes across whole stacks, for a statistic of them all."""
    planes = [plane for stack in stacks for plane in sample_planes(stack, first_column).values()]
    samples = [subsample(plane, _MAX_VALUES // len(planes)) for plane in planes]
    return np.concatenate(samples) if samples else np.zeros(1, np.float32)


def sample_planes(stack: Stack, first_column: int = 0) -> dict[PlaneIndex, NDArray[np.float32]]:
    """Return planes from across a stack, from `first_column` on. Missing and constant planes are skipped."""
    count = _LAZY_PLANE_COUNT if isinstance(stack, LazyStack) else _MEMORY_PLANE_COUNT
    planes = {}
    for searched_count, (frame, wavelength) in enumerate(islice(_iterate_indices(stack), _MAX_SEARCHED_PLANES), 1):
        if has_contrast(plane := stack[frame, wavelength][..., first_column:]):
            planes[frame, wavelength] = plane
        if planes and searched_count >= count:
            break
    return planes


def has_contrast(plane: NDArray[Any]) -> bool:
    """Return whether `plane` holds two different values that are not NaN."""
    return bool(plane.size and np.fmax.reduce(plane, None) > np.fmin.reduce(plane, None))


def subsample(values: NDArray[Any], count: int) -> NDArray[Any]:
    """Return about `count` evenly spaced elements of `values`, or all of them if there are fewer."""
    # An odd stride does not lock on to the columns of an image.
    stride = (values.size // max(count, 1)) | 1
    return values.reshape(-1)[::stride] if values.flags.c_contiguous else values.flat[::stride]


def _compute_volume_limits(stack: Stack) -> tuple[float, float]:
    """Return limits for a rendered maximum projection, which the percentiles of all voxels would saturate."""
    volumes = list(sample_planes(stack).values()) or [np.zeros((1, 1), np.float32)]
    low, high = limits(np.concatenate([np.fmax.reduce(volume).ravel() for volume in volumes]))
    voxel_low = limits(np.concatenate([subsample(volume, _MAX_VALUES // len(volumes)) for volume in volumes]))[0]
    return min(low, max(voxel_low, 0.0)), high


def _iterate_indices(stack: Stack) -> Iterator[PlaneIndex]:
    """Yield each plane's index once: the middle, the first and the last, then those that bisect the gaps."""
    frame_count, wavelength_count = stack.shape[:2]
    plane_count, visited = frame_count * wavelength_count, set()
    yield (middle := ((frame_count - 1) // 2, (wavelength_count - 1) // 2))
    visited.add(middle)
    for level in range(plane_count.bit_length() + 1):
        for position in range(2**level + 1):
            if (index := divmod(position * (plane_count - 1) // 2**level, wavelength_count)) not in visited:
                visited.add(index)
                yield index


def _finite(values: NDArray[Any]) -> NDArray[Any]:
    some = subsample(values, _MAX_VALUES)
    finite = some[np.isfinite(some)]
    return finite if finite.size else np.zeros(1)

"""What the Measure widget is asked for, taken from the layers so that a thread can work on it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd

from napari_pat.analysis.measuring import measure_steps
from napari_pat.analysis.motion import steady_steps
from napari_pat.analysis.unmixing import Maps, unmix_steps
from napari_pat.core.errors import PatError
from napari_pat.core.grid import Grid
from napari_pat.core.image import Image
from napari_pat.core.labels import Labels
from napari_pat.core.progress import Steps, within
from napari_pat.core.regions import Region, Regions
from napari_pat.core.scan import Scan
from napari_pat.plugin import from_layers as read
from napari_pat.plugin.layers import first_frame
from napari_pat.plugin.viewer.axis_order import get_index, to_layer_order


@dataclass(frozen=True)
class Request:
    """A snapshot of what to measure. `maps` is set if the layer is one of them, and `image` is then their source.

    `grid` is where the layer is displayed, and `quantities` are the maps to measure; None is all of them.
    """

    image: Image
    maps: Maps | None
    regions: Regions | Labels | None
    motion: dict[str, Any] | None
    grid: Grid
    quantities: list[str] | None = None

    def steps(self) -> Steps[pd.DataFrame]:
        image, split = self.image, 0.0 if self.motion is None else 0.5
        if self.motion is not None:
            image = yield from within(steady_steps(image, **self.motion), 0, split)
        subject: Image | Maps = image
        if self.maps and image is self.maps.image:
            subject = self.maps
        elif self.maps:
            subject = yield from within(unmix_steps(image, lazy=True, **dict(self.maps.settings)), split, split)
        if isinstance(subject, Maps):
            subject = _move_maps(subject, self.grid)
        return (yield from within(measure_steps(subject, self.regions, quantities=self.quantities), split, 1))


def read_maps(layer: Any) -> Maps | None:
    """Return the unmixing that `layer` displays one map of, unless its data has been replaced."""
    return layer.metadata["maps"] if "maps" in layer.metadata and not read.is_replaced(layer) else None


def list_unedited_maps(viewer: Any, layer: Any) -> list[str] | None:
    """Return the maps beside `layer` without those whose own layer has other data by now; None if that is all."""
    if (maps := read_maps(layer)) is None:
        return None
    siblings = (x for x in viewer.layers if x.metadata.get("maps") is maps and x.source.parent is None)
    edited = {x.metadata["provenance"]["quantity"] for x in siblings if read.is_replaced(x)}
    edited.discard(layer.metadata["provenance"]["quantity"])
    return [name for name in reversed(maps.layers()) if name not in edited] if edited else None


def check_repeatable(layer: Any) -> None:
    """Raise if a recipe, which starts from the file, cannot arrive at the image that `layer` displays."""
    if any(read.EDITED in provenance for provenance in _iterate_provenances(layer)):
        raise PatError(
            f"{layer.name!r} or its source was moved or edited in the viewer, which a recipe cannot repeat. "
            "Reconstruct or open the image again."
        )


def _iterate_provenances(layer: Any) -> Iterator[dict[str, Any]]:
    yield (provenance := read.image_of(layer).provenance)
    yield provenance.get("image", {})
    yield getattr(read.scan_of(layer), "provenance", {})


def _move_maps(maps: Maps, grid: Grid) -> Maps:
    def move_value(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {name: move_value(image) for name, image in value.items()}
        return read.move_image(value, grid) if isinstance(value, Image) else value

    return replace(maps, **{field.name: move_value(getattr(maps, field.name)) for field in fields(maps)})


def marked_regions(marks: Any, layer: Any, image: Image) -> Regions | Labels | None:
    """The regions of a shapes or labels layer as they lie on `layer`, with frames counted as in its scan."""
    if marks is None:
        return None
    first = first_frame(image, read.scan_of(layer)) or 0
    if read.is_shapes(marks):
        # To a tenth of a micrometre, which keeps a recipe readable.
        regions = read.regions_of(marks, layer, first)
        return tuple(replace(region, vertices=region.vertices.round(7)) for region in regions)
    labels = read.labels_of(marks)
    if len(labels.values) > 1 and marks.ndim == layer.ndim:
        for frame in (0, image.shape[0] - 1):
            position = layer.data_to_world(to_layer_order(layer, [frame, *[0] * (layer.ndim - 1)]))
            index = round(get_index(marks, position)[0])
            if index != frame + first * (len(labels.values) != image.shape[0]):
                raise PatError(
                    f"Frame {frame} of {layer.name!r} is displayed with frame {index} of {marks.name!r}. "
                    "Give both layers the same scale and translation along the frame axis."
                )
    return labels


def stored_as(regions: Regions | Labels | None, scan: Scan | None) -> str | None:
    """The name under which a scan holds these very regions. A recipe then measures each scan's own."""

    def same(ours: Region, theirs: Region) -> bool:
        alike = (ours.name, ours.frames, len(ours.vertices)) == (theirs.name, theirs.frames, len(theirs.vertices))
        return alike and np.allclose(ours.vertices, theirs.vertices, rtol=0, atol=1e-6)

    def held(stored: Any) -> bool:
        if isinstance(stored, Labels) and isinstance(regions, Labels):
            return (stored.grid, stored.classes) == (regions.grid, regions.classes) and np.array_equal(stored, regions)
        if isinstance(stored, tuple) and isinstance(regions, tuple):
            return len(stored) == len(regions) and all(map(same, regions, stored))
        return False

    return next((name for name, stored in scan.layers.items() if held(stored)), None) if scan else None

"""An annotation's two layers, and the autosave that watches the painted one."""

from collections.abc import Callable
from typing import Any

import numpy as np
from napari.utils.colormaps import DirectLabelColormap
from napari.utils.colormaps.standardize_color import transform_color
from numpy.lib.stride_tricks import as_strided

from napari_pat.core.errors import PatError
from napari_pat.core.labels import Labels
from napari_pat.plugin import view
from napari_pat.plugin.contrast import kind_of
from napari_pat.plugin.from_layers import current_index, is_image, is_labels, labels_of, scan_of
from napari_pat.plugin.layers import image_layer, labels_layer
from napari_pat.plugin.show import add, put
from napari_pat.plugin.viewer.axis_order import (
    get_axis,
    get_data,
    get_index,
    reorder_keywords,
    set_data,
    to_layer_order,
)
from napari_pat.workflows.annotation import Annotation, Place, Plane
from napari_pat.workflows.annotation_classes import FILLED

IMAGE = ("annotate", "image")
_FILLED_OPACITY = 0.5


def can_annotate(layer: Any) -> bool:
    """Whether it is an image of an open scan at all of its wavelengths, as a reconstruction is."""
    if not is_image(layer) or (scan := scan_of(layer)) is None or layer.metadata.get("key") == IMAGE:
        return False
    return bool(layer.metadata["pat"].shape[1] == scan.signals.shape[1] and kind_of(layer.metadata["pat"]) is None)


class Canvas:
    """The labels layer shows the annotation's own memory. Its image is a layer apart, which no other widget refills.

    `spare` is the layer that an earlier canvas has released. Refilling it is far quicker than removing and adding one.
    """

    def __init__(self, viewer: Any, annotation: Annotation, picked: Callable[[int], object], spare: Any = None):
        self.viewer, self.annotation, self._picked = viewer, annotation, picked
        scan, image, values = annotation.scan, annotation.image, annotation.values
        view.one_panel(viewer)
        self.image = put(viewer, IMAGE, image_layer(image, scan, name=scan.name))
        for other in viewer.layers:
            if other is not spare and (is_image(other) or is_labels(other)):
                view.set_visible(other, other is self.image)
        viewer.dims.ndisplay = 2
        self._data = as_strided(values, image.shape, (values.strides[0], 0, *values.strides[1:]))
        keywords = labels_layer(Labels(values[0], image.grid), scan, name=f"{scan.name} labels", opacity=0.45)[1]
        if spare in viewer.layers and spare.ndim == self._data.ndim:
            self.layer = self._refilled(spare, keywords)
        else:
            self.layer = add(viewer, (self._data, keywords, "labels"))
            self.layer.brush_size = max(2, round(max(image.grid.shape) / 60))
        self._touched: set[int] = set()
        annotation.put = self._put
        self.layer.events.paint.connect(self._painted)
        self.layer.events.selected_label.connect(self._selected)
        view.look_at(viewer, self.image)
        frame, *z = self.place
        self.go_to((min(annotation.labelled, default=frame), *z))
        self.show_classes()

    def release(self) -> Any:
        """Stop watching the labels layer, and return it. Nothing can be painted in it any more, or undone."""
        self.layer.events.paint.disconnect(self._painted)
        self.layer.events.selected_label.disconnect(self._selected)
        self.layer.editable = False  # this also clears napari's history of strokes
        return self.layer

    @property
    def place(self) -> Place:
        """The slice in view."""
        frame, grid = current_index(self.viewer, self.image)[0], self.annotation.image.grid
        if grid.ndim == 2:
            return (frame,)
        return frame, int(np.clip(round(get_index(self.layer, self.viewer.dims.point)[2]), 0, grid.shape[0] - 1))

    def go_to(self, place: Place) -> None:
        for axis, index in zip((get_axis(self.layer, 0), get_axis(self.layer, 2)), place, strict=False):
            position = self.layer.translate[axis] + index * self.layer.scale[axis]
            self.viewer.dims.set_point(axis - self.layer.ndim, position)

    def show_classes(self) -> None:
        names: dict[int, str] = {}
        colours: dict[Any, Any] = {0: "transparent", None: "white"}
        for number, (name, colour) in self.annotation.folder.classes.items():
            names |= {number: name, number + FILLED: f"{name or number} (filled)"}
            colours |= {number: colour, number + FILLED: transform_color(colour)[0] * (1, 1, 1, _FILLED_OPACITY)}
        self.layer.colormap = DirectLabelColormap(color_dict=colours)
        self.layer.features = {"index": list(names), "class": list(names.values())}

    def paint_with(self, number: int) -> None:
        self.viewer.layers.selection.active = self.layer
        view.set_visible(self.layer, True)
        self.layer.selected_label = number
        if self.layer.mode not in ("paint", "fill", "polygon"):
            self.layer.mode = "paint"

    def autosave(self, everything: bool = False) -> bool:
        """Undo and redo send no event, so every frame that was ever painted is compared with what is on disk."""
        if get_data(self.layer) is not self._data:
            try:
                self._take_data()
            finally:
                set_data(self.layer, self._data)
        viewed = {self.place[0]} if self.layer in self.viewer.layers and self.image in self.viewer.layers else set()
        merge_count = self.annotation.merge_count
        is_changed = self.annotation.autosave(None if everything else self._touched | viewed)
        if self.annotation.merge_count != merge_count:
            self.layer.refresh()
        return is_changed

    def _refilled(self, layer: Any, keywords: dict[str, Any]) -> Any:
        layer.metadata = keywords["metadata"]
        set_data(layer, self._data)
        keywords = reorder_keywords(layer, keywords)
        for name in ("name", "scale", "translate"):
            if not np.array_equal(getattr(layer, name), keywords[name]):
                setattr(layer, name, keywords[name])
        if (index := self.viewer.layers.index(layer)) < self.viewer.layers.index(self.image):
            self.viewer.layers.move(index, len(self.viewer.layers))
        return layer

    def _take_data(self) -> None:
        """A script or another plugin has given the layer a new array."""
        if (shape := get_data(self.layer).shape) != self._data.shape:
            raise PatError(f"The labels were given the shape {shape}, but must be {self._data.shape}.")
        labels = labels_of(self.layer)
        self.annotation.replace_labels(Labels(np.where(labels.values // FILLED == 1, 0, labels.values), labels.grid))

    def _put(self, place: Place, plane: Plane) -> None:
        """Change a slice as a stroke would, so that napari can undo it."""
        rows, columns = np.nonzero(self.annotation.values[place] != plane)
        lead = (place[0], current_index(self.viewer, self.image)[1], *place[1:])
        indices = np.column_stack([*(np.full_like(rows, i) for i in lead), rows, columns])
        self.layer.data_setitem(tuple(to_layer_order(self.layer, indices).T), plane[rows, columns], False)
        self.layer.refresh()

    def _painted(self, event: Any) -> None:
        for change in event.value:
            where = getattr(change, "slice_key", None) or change[0]
            self._touched.update(np.unique(np.arange(len(self._data))[where[get_axis(self.layer, 0)]]).tolist())

    def _selected(self) -> None:
        # The colour picker on a filled pixel means that pixel's class.
        if (number := self.layer.selected_label) >= FILLED:
            self.layer.selected_label = number % FILLED
        else:
            self._picked(number)

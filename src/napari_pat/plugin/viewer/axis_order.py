"""The axis order of a volume's layers.

napari aligns axes from the right, so beside the standard order (frame, wavelength, z, y, x) a plane's wavelength would
follow the z slider. In a viewer that holds both, volumes are transposed to (z, frame, wavelength, y, x), without a
copy. Other modules work in the standard order, through the functions here.
"""

from typing import Any

import numpy as np
from napari import layers
from numpy.typing import ArrayLike, NDArray

from napari_pat.core.acquisition import Acquisition
from napari_pat.plugin.layers import LayerData, detectors_layer

# For each axis of one order, its index in the other.
_Z_FIRST, _STANDARD = [2, 0, 1, 3, 4], [1, 2, 0, 3, 4]
_AXIS_ATTRIBUTES = ("scale", "translate", "axis_labels", "units")
# The metadata key of (layer.data, the same array in the standard order), which keeps the latter's identity.
_VIEWS = "axis_order_views"


class _ZFirstArray:
    """A lazy volume stack with z as its first axis."""

    def __init__(self, array: Any):
        self.array, self.dtype, self.ndim, self.size = array, array.dtype, array.ndim, array.size
        self.shape = tuple(array.shape[axis] for axis in _Z_FIRST)

    def __getitem__(self, key: Any) -> NDArray[Any]:
        keys = list(np.index_exp[key])
        gap = next((index for index, item in enumerate(keys) if item is Ellipsis), len(keys))
        keys[gap : gap + 1] = [slice(None)] * (self.ndim - sum(item is not Ellipsis for item in keys))
        block = np.asarray(self.array[keys[1], keys[2]])
        return np.moveaxis(block, -3, 0)[keys[0], ..., keys[3], keys[4]]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self[:], dtype)


def is_z_first(layer: Any) -> bool:
    """Return whether `layer` has the axes (z, frame, wavelength, y, x)."""
    return layer.ndim == 5 and _list_length_axes(layer) == [0, 3, 4]


def is_planar(layer: Any) -> bool:
    """Return whether `layer` is a 2-D scan, image or labels of this plugin."""
    return layer.ndim == 4 and "pat" in layer.metadata


def to_layer_order(layer: Any, values: ArrayLike) -> NDArray[Any]:
    """Reorder the last axis of `values`, one entry for each axis of `layer`, from the standard order to the layer's."""
    return np.asarray(values)[..., _Z_FIRST if is_z_first(layer) else slice(None)]


def to_standard_order(layer: Any, values: ArrayLike) -> NDArray[Any]:
    """Invert `to_layer_order`."""
    return np.asarray(values)[..., _STANDARD if is_z_first(layer) else slice(None)]


def reorder_keywords(layer: Any, keywords: dict[str, Any]) -> dict[str, Any]:
    """Return layer `keywords` with their scale and translation in the order of `layer`."""
    return keywords | {name: to_layer_order(layer, keywords[name]) for name in keywords.keys() & {"scale", "translate"}}


def get_axis(layer: Any, standard_axis: int) -> int:
    """Return the index in `layer` of an axis of the standard order."""
    return _STANDARD[standard_axis] if is_z_first(layer) else standard_axis


def data_to_world(layer: Any, index: ArrayLike) -> NDArray[np.float64]:
    """Return the world position of a data `index`, both in the standard order."""
    return to_standard_order(layer, layer.data_to_world(to_layer_order(layer, index)))


def get_index(layer: Any, position: ArrayLike) -> NDArray[np.float64]:
    """Return the data index, in the standard order, of a `position` as napari reports it for sliders or the cursor."""
    return to_standard_order(layer, layer.world_to_data(position))


def get_data(layer: Any) -> Any:
    """Return the array of an image or labels layer in the standard order, at full resolution."""
    data = layer.data[0] if layer.multiscale else layer.data
    if isinstance(data, _ZFirstArray):
        return data.array
    transposed, standard = layer.metadata.get(_VIEWS, (None, None))
    if data is transposed:
        return standard
    if not is_z_first(layer):
        return data
    layer.metadata[_VIEWS] = data, np.transpose(data, _STANDARD)
    return layer.metadata[_VIEWS][1]


def set_data(layer: Any, data: Any) -> None:
    """Assign `data`, which is in the standard order, to `layer`."""
    layer.data = _transpose_data(data, layer.as_layer_data_tuple()[2], layer.metadata) if is_z_first(layer) else data


def align_layer_data(viewer: Any, *new_layers: LayerData) -> list[LayerData]:
    """Return `new_layers` to add to `viewer`. If that will hold planes, its and their volumes are transposed first.

    napari draws during an insertion, and would warn about inconsistent units if this were left to `align_axes`.
    """
    if not _requires_z_first(viewer) and not any(len(keywords["units"]) == 4 for _, keywords, _ in new_layers):
        return list(new_layers)
    _transpose_volumes(viewer)
    detector_layers = [x for x in viewer.layers if x.ndim == 3 and isinstance(x.metadata.get("pat"), Acquisition)]
    if detector_layers:
        # napari cannot add axes to a points layer in place.
        with viewer.layers.batched_update():
            for layer in detector_layers:
                state = {"name": layer.name, "visible": layer.visible, "metadata": layer.metadata}
                layer_data = _transpose_layer_data(detectors_layer(layer.metadata["pat"], **state))
                del viewer.layers[index := viewer.layers.index(layer)]
                viewer.layers.insert(index, layers.Layer.create(*layer_data))
    return [_transpose_layer_data(layer_data) for layer_data in new_layers]


def align_axes(viewer: Any) -> None:
    """Transpose volumes that were added among planes without `align_layer_data`, and make z the third display axis."""
    if _requires_z_first(viewer):
        _transpose_volumes(viewer)
        if any(map(is_z_first, viewer.layers)) and viewer.dims.ndim == 5 and 0 not in viewer.dims.order[-3:]:
            viewer.dims.order = _STANDARD


def _requires_z_first(viewer: Any) -> bool:
    return any(is_planar(layer) or is_z_first(layer) for layer in viewer.layers)


def _transpose_volumes(viewer: Any) -> None:
    volumes = list(filter(_is_standard_volume, viewer.layers))
    # Otherwise the sliders already have the meaning of the new order.
    is_point_standard, point = not _requires_z_first(viewer), viewer.dims.point
    for layer in volumes:
        _transpose_layer(layer)
    if volumes and is_point_standard and len(point) == 5:
        viewer.dims.order = _STANDARD
        viewer.dims.set_point(range(5), [point[axis] for axis in _Z_FIRST])


def _is_standard_volume(layer: Any) -> bool:
    is_supported = isinstance(layer, layers.Image | layers.Labels | layers.Points | layers.Shapes)
    return is_supported and not layer.multiscale and layer.ndim == 5 and _list_length_axes(layer) == [2, 3, 4]


def _list_length_axes(layer: Any) -> list[int]:
    return [axis for axis, unit in enumerate(layer.units) if "[length]" in unit.dimensionality]


def _transpose_layer(layer: Any) -> None:
    is_editable = layer.editable
    layer.editable = False  # clears the undo history, whose indices are in the old order
    layer.data = _transpose_data(layer.data, layer.as_layer_data_tuple()[2], layer.metadata)
    for name in _AXIS_ATTRIBUTES:
        setattr(layer, name, [getattr(layer, name)[axis] for axis in _Z_FIRST])
    for name, matrix in (("rotate", layer.rotate), ("affine", layer.affine.affine_matrix)):
        if not np.array_equal(matrix, np.eye(len(matrix))):
            order = [*_Z_FIRST, 5][: len(matrix)]
            setattr(layer, name, matrix[np.ix_(order, order)])
    layer.editable = is_editable


def _transpose_layer_data(layer_data: LayerData) -> LayerData:
    data, keywords, kind = layer_data
    if kind == "points" and len(keywords["units"]) == 3:
        axis_labels = ("frame", "wavelength", *"zyx")
        keywords = keywords | {"units": ("pixel", "pixel", *keywords["units"]), "axis_labels": axis_labels}
    if len(keywords["units"]) != 5:
        return layer_data
    reordered = {name: [keywords[name][axis] for axis in _Z_FIRST] for name in _AXIS_ATTRIBUTES if name in keywords}
    metadata = dict(keywords["metadata"])
    return _transpose_data(data, kind, metadata), keywords | reordered | {"metadata": metadata}, kind


def _transpose_data(data: Any, kind: str, metadata: dict[str, Any]) -> Any:
    if kind == "shapes":
        return [vertices[:, _Z_FIRST] for vertices in data]
    if kind == "points":
        # (z, y, x) points are placed at frame 0 and wavelength 0.
        return np.pad(data, ((0, 0), (5 - data.shape[1], 0)))[:, _Z_FIRST]
    if kind == "image" and not isinstance(data, np.ndarray):
        return _ZFirstArray(data)
    metadata[_VIEWS] = np.transpose(data, _Z_FIRST), data
    return metadata[_VIEWS][0]

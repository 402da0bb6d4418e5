"""Switch between the 3-D view, which renders a volume's maximum projection, and the 2-D view of planes."""

from typing import Any

from napari_pat.core.image import Image
from napari_pat.plugin.viewer.axis_order import is_planar

OBLIQUE_ANGLES = (-50, 20, 0)


def is_volume(layer: Any) -> bool:
    """Return whether `layer` displays a 3-D `Image`."""
    return isinstance(layer.metadata.get("pat"), Image) and layer.ndim == 5


def update_display_mode(viewer: Any, layer: Any) -> bool:
    """Select the view that suits `layer`, which was just added or unhidden. Return whether the view changed.

    Only the lowest visible volume selects 3-D, so the slices that a user has chosen stay as results are added.
    """
    if not layer.visible:
        return False
    if viewer.dims.ndisplay == 3:
        if is_planar(layer) and viewer.dims.ndim == 5:
            viewer.dims.ndisplay = 2
            return True
    elif [other for other in viewer.layers if other.visible and is_volume(other)][:1] == [layer]:
        _hide_planes(viewer)
        viewer.dims.ndisplay, viewer.scene.camera.angles = 3, OBLIQUE_ANGLES
        return True
    return False


def handle_display_mode(viewer: Any) -> None:
    """Hide planes when the user selects 3-D among volumes: napari would render their wavelengths as z."""
    if viewer.dims.ndisplay == 3 and viewer.dims.ndim == 5:
        _hide_planes(viewer)


def _hide_planes(viewer: Any) -> None:
    for layer in viewer.layers:
        if layer.visible and is_planar(layer):
            layer.visible = False

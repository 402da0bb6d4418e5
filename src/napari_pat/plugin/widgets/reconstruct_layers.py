"""The layers that the Reconstruct widget fills."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from napari_pat.core.calibration import Calibration, make_speed_image
from napari_pat.core.image import Image
from napari_pat.core.scan import Scan
from napari_pat.plugin import view
from napari_pat.plugin.contrast import has_contrast, limits, sample_planes, sample_stacks, subsample, symmetric_limits
from napari_pat.plugin.from_layers import current_index, image_of, scan_of
from napari_pat.plugin.layers import LayerData, first_frame, image_layer
from napari_pat.plugin.panels import side_by_side
from napari_pat.plugin.session import session_of
from napari_pat.plugin.show import add, find, put
from napari_pat.plugin.viewer.staleness import Snapshot

RESIDUAL_GAIN = 5
_MAX_AMPLITUDE_RATIO = 4
_UNFINISHED = " (unfinished)"


class ResultLayers:
    """One layer for each scan and method follows the settings. Runs over all frames get layers of their own."""

    def __init__(self, viewer: Any):
        self._viewer = viewer
        self._shown: Any = None

    @property
    def current(self) -> Any:
        """The layer last filled, unless it is gone or holds only a preview."""
        layer = self._shown
        return layer if layer in self._viewer.layers and not layer.metadata.get("unfinished") else None

    def latest(self, scan: Scan) -> Any:
        """The topmost reconstruction of a scan, or None."""
        layers = (layer for layer in reversed(self._viewer.layers) if scan_of(layer) is scan)
        return next((layer for layer in layers if _is_reconstruction(layer)), None)

    def in_view(self, scan: Scan) -> Any:
        """The finished reconstruction of a scan that the user sees, whatever eyes were clicked since, or None."""
        ours = [layer for layer in self._viewer.layers if scan_of(layer) is scan and _is_reconstruction(layer)]
        seen = [layer for layer in ours if layer.visible] or [layer for layer in ours if layer is self._shown] or ours
        self._shown = seen[-1] if seen else None
        return self.current

    def fill(
        self, scan: Scan, method: str, image: Image, plane: tuple[int, int] | None = None, *, finished: bool = True
    ) -> None:
        """Show a result or a preview. `plane` is the one that is ready in a lazy image."""
        key, name = ("reconstruction", id(scan), method), f"{scan.name} {method.removeprefix('model: ')}"
        before = find(self._viewer, key)
        old: Any = None if before is None else before.metadata["pat"]
        # While only the sound speed moves, the contrast holds still, so that sharper also looks brighter.
        same = old is not None and old.grid == image.grid
        keep = same and finished and old.provenance.get("settings", False) == image.provenance.get("settings")
        # The limits of a missing or empty frame are a placeholder.
        keep = keep and (not isinstance(old.values, np.ndarray) or has_contrast(old.values))
        style = {}
        if keep or plane is not None:
            style["contrast_limits"] = before.contrast_limits if keep else _estimate_limits(scan, image, plane)
        layer = put(self._viewer, key, image_layer(image, scan, name=name, **style), keep_contrast=keep)
        layer.metadata["unfinished"] = not finished
        if finished == layer.name.endswith(_UNFINISHED):
            layer.name = layer.name.removesuffix(_UNFINISHED) + _UNFINISHED * (not finished)
        self.present(layer, refit=old is not None and not same)

    def keep(self, scan: Scan, image: Image) -> None:
        """Show a result that later changes leave alone."""
        self.present(add(self._viewer, image_layer(image, scan, name=f"{image.name}, all frames")))

    def adopt(self, layer: Any) -> None:
        """Take a layer that was saved with its scan as the current result, and leave the other layers as they were."""
        self._shown = self._viewer.layers.selection.active = layer
        view.look_at(self._viewer, layer)

    def present(self, layer: Any, refit: bool = False) -> None:
        """Make this the reconstruction in view."""
        previous, self._shown = self._shown, layer
        if session_of(self._viewer).panels:
            view.one_panel(self._viewer)
            previous = None
        if previous is not layer or not layer.visible or not self._viewer.layers.selection:
            scan, image = scan_of(layer), layer.metadata["pat"]
            # Beneath a result for one frame, the scan's other images still show its other frames.
            partial = scan is not None and len(image.values) < len(scan.signals)
            for other in filter(_is_reconstruction, self._viewer.layers):
                if other is not layer and not (partial and scan_of(other) is scan):
                    view.set_visible(other, False)
            # Maps and projections must not be read as those of this image.
            for other in self._viewer.layers:
                if "maps" in other.metadata and other.metadata["maps"].image.values is not image.values:
                    view.set_visible(other, False)
                if "projection" in other.metadata.get("provenance", {}):
                    view.set_visible(other, False)
            view.bring_forward(self._viewer, layer)
            self._viewer.layers.selection.active = layer
            refit = (
                refit or previous is None or (scan_of(previous), previous.metadata["pat"].grid) != (scan, image.grid)
            )
        if refit:
            view.look_at(self._viewer, layer)

    def frame_in_view(self) -> tuple[Scan, Image]:
        """The frame of the current result that is in view, with its signals."""
        layer = self.current
        image, scan = image_of(layer), layer.metadata["scan"]
        frame = current_index(self._viewer, layer)[0]
        return scan.select(frames=[(first_frame(image, scan) or 0) + frame]), image.select(frames=[frame])

    def show_calibration(self, before: Image, calibration: Calibration) -> Iterator[None]:
        """Show the uncalibrated image, and any map of sound speed, in panels after the current result."""
        if (layer := self.current) is None:
            return
        scan = scan_of(layer)
        images = {("beside", "uncalibrated"): image_layer(_mark_as_reference(before), scan, name="uncalibrated")}
        if medium := calibration.get_medium(before.grid):
            speeds = make_speed_image(medium.sound_speed, before.grid).replace(frames=before.frames)
            images["beside", "sound speed"] = image_layer(speeds, scan, name=speeds.name)
        yield from self._show_panels(layer, images)
        if medium:
            find(self._viewer, ("beside", "sound speed")).colorbar.visible = True

    def set_beside(self, classical: Image, residual: Image, uncertainty: Image | None = None) -> Iterator[None]:
        """Put images to judge the current result by in panels beside it."""
        if (layer := self.current) is not None:
            scan = scan_of(layer)
            # On a scale of its own, even a tiny residual would look alarming.
            scaled = {"contrast_limits": symmetric_limits(np.asarray(classical) / RESIDUAL_GAIN)}
            images = {
                ("beside", "classical"): image_layer(_mark_as_reference(classical), scan, name="classical"),
                ("beside", "residual"): image_layer(residual, scan, name="residual", **scaled),
            }
            if uncertainty is not None:
                images["beside", "uncertainty"] = image_layer(uncertainty, scan, name="uncertainty")
            yield from self._show_panels(layer, images)

    def _show_panels(self, layer: Any, images: dict[Any, LayerData]) -> Iterator[None]:
        yield from side_by_side(self._viewer, images, first=layer, snapshot=Snapshot(self._viewer, layer))
        if layer in self._viewer.layers:
            self._viewer.layers.selection.active = layer


def _mark_as_reference(image: Image) -> Image:
    """Return `image` with a provenance that no widget, and no reopened file, takes for the scan's result."""
    return image.replace(provenance={"kind": "reference", "of": image.provenance})


def _estimate_limits(scan: Scan, image: Image, plane: Any) -> tuple[float, float]:
    """Return contrast limits for a lazy image whose `plane` is ready, with at most one more reconstruction.

    They are that plane's, unless the signals of another plane are much stronger.
    """
    if image.shape[:2] != (1, 1):
        planes = sample_planes(scan.signals) | {plane: scan.signals[plane]}
        amplitudes = {index: np.nan_to_num(subsample(signals, 20_000).std()) for index, signals in planes.items()}
        strongest = max(amplitudes, key=amplitudes.__getitem__)
        plane = strongest if amplitudes[strongest] > _MAX_AMPLITUDE_RATIO * amplitudes[plane] else plane
    values = image.values[plane]
    return limits(values if has_contrast(values) else sample_stacks(image.values))


def _is_reconstruction(layer: Any) -> bool:
    metadata = layer.metadata
    if not isinstance(metadata.get("pat"), Image) or scan_of(layer) is None:
        return False
    key = metadata.get("key", ("reconstruction",))
    made = metadata.get("unfinished") or (
        "arguments" in metadata["provenance"] and "kind" not in metadata["provenance"]
    )
    return bool(made) and isinstance(key, tuple) and key[0] == "reconstruction"

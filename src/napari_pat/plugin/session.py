"""What a viewer remembers while its widgets come and go."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary, finalize

from psygnal import Signal

from napari_pat.core.calibration import Calibration

if TYPE_CHECKING:
    from napari_pat.core.grid import Grid
    from napari_pat.core.scan import Scan
    from napari_pat.nets.model import Model
    from napari_pat.plugin.viewer.staleness import Snapshot


@dataclass(frozen=True)
class Choices:
    """What was chosen for one scan in the Reconstruct widget. None leaves a value to the scan.

    Attributes:
        speed_source: How the user came by the sound speed.
        default_grid: The grid whose values the empty fields of the field of view took.
        two_speeds: The `body_speed` and the `outline` that were given to `reconstruct`, if any.
        outline_layer: The shapes layer that the outline is drawn in.
        calibration: The argument of `reconstruct`.
    """

    speed: float | None = None
    speed_source: str | None = None
    grid: Grid | None = None
    default_grid: Grid | None = None
    exclude: tuple[int, ...] = ()
    two_speeds: dict[str, Any] = field(default_factory=dict)
    outline_layer: Any = None
    calibration: Any = "auto"


class Session:
    """The state of one viewer.

    Attributes:
        models: Trained models, by the name under which they appear among the methods.
        choices: What was last chosen for each scan.
        prepared: Whether the viewer's overlays and events are set up.
        caption: The text last put on the canvas.
        panels, covered: The layers that are side by side, and those that were in view before.
        is_watching: Whether `watch_layers` has connected to the viewer's layers.
        snapshots: For each derived layer, the state of its sources when it was computed.
        checksums, slice_points: For each layer, its cached checksum and the sliders' position at its last slicing.
    """

    models_changed = Signal()
    scans_changed = Signal()
    sources_changed = Signal()

    def __init__(self) -> None:
        self.models: dict[str, Model] = {}
        self.choices: WeakKeyDictionary[Scan, Choices] = WeakKeyDictionary()
        self.prepared = False
        self.caption = ""
        self.panels: list[Any] = []
        self.covered: list[Any] = []
        self.is_watching = False
        self.snapshots: WeakKeyDictionary[Any, Snapshot] = WeakKeyDictionary()
        self.checksums: WeakKeyDictionary[Any, int] = WeakKeyDictionary()
        self.slice_points: WeakKeyDictionary[Any, tuple[float, ...]] = WeakKeyDictionary()

    def speed_of(self, scan: Scan) -> float | None:
        """The one sound speed that the user has set for a scan, by hand or with Calibrate, if any."""
        choices = self.choices.get(scan, Choices())
        calibration = choices.calibration
        if choices.speed is None and isinstance(calibration, Calibration) and calibration.sound_speed_map is None:
            return calibration.sound_speed if "sound_speed" in calibration.estimated else None
        return choices.speed

    def add_model(self, name: str, model: Model) -> None:
        """Offer a model as a method. It replaces an earlier one of that name."""
        self.models[name] = model
        self.models_changed.emit()


_sessions: dict[int, Session] = {}


def session_of(viewer: Any) -> Session:
    """The session of this viewer, which ends with it."""
    layers = getattr(viewer, "__wrapped__", viewer).layers
    if id(layers) not in _sessions:
        _sessions[id(layers)] = Session()
        finalize(layers, _sessions.pop, id(layers))
    return _sessions[id(layers)]

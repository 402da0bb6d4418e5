"""From a scan's planes to batches that a method can take: conditioned, screened and grouped by geometry."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from napari_pat.backend.transfers import Planes, upload_planes
from napari_pat.core import checks
from napari_pat.core.acquisition import Acquisition
from napari_pat.core.errors import PatError, warn
from napari_pat.core.grid import Grid
from napari_pat.core.medium import Medium
from napari_pat.core.missing_planes import is_missing_plane
from napari_pat.core.regions import Region
from napari_pat.core.resampling import resample
from napari_pat.core.scan import Scan
from napari_pat.core.selection import by_index
from napari_pat.core.stack import Indices
from napari_pat.methods.base import Method
from napari_pat.methods.calibration.auto import resolve_calibration
from napari_pat.methods.cover import Cover
from napari_pat.physics.arc import check_dimensions
from napari_pat.physics.channels import FAULTS, ChannelScreen
from napari_pat.physics.conditioning import remove_baseline
from napari_pat.physics.device import Device, choose_device
from napari_pat.physics.setup import Setup


@dataclass(frozen=True)
class Batch:
    """Planes that share a set-up. `planes` counts through the block that was asked for, wavelength fastest."""

    planes: list[int]
    signals: Tensor
    setup: Setup


class Plan:
    """The checked arguments of a reconstruction. `left_out` gathers the faulty channels met so far."""

    def __init__(
        self,
        scan: Scan,
        method: Method,
        *,
        grid: Grid | Mapping[str, Any] | None = None,
        sound_speed: float | None = None,
        medium: Medium | None = None,
        body_speed: float | None = None,
        outline: Any = None,
        exclude: Any = (),
        calibration: Any = None,
        device: Device = None,
    ):
        if isinstance(grid, Mapping):
            grid = Grid(**grid)
        checks.check_type(scan, Scan)
        for value, kind in ((grid, Grid), (medium, Medium)):
            if value is not None:
                checks.check_type(value, kind)
        self.scan, self.method = scan, method
        total = len(scan.acquisition.detectors)
        self.exclude = by_index(exclude, total, "detectors") if np.size(exclude) else np.arange(0)
        sound_speed = None if sound_speed is None else checks.sound_speed(sound_speed)
        if grid is not None:
            check_dimensions(scan.acquisition, grid)
        if isinstance(calibration, str) and calibration == "auto" and not method.accepts_calibration():
            calibration = None
        is_heterogeneous = body_speed is not None or (medium is not None and not medium.uniform)
        self.calibration = resolve_calibration(calibration, scan, self.exclude.tolist(), sound_speed, is_heterogeneous)
        acquisition = scan.acquisition
        if self.calibration is not None:
            if sound_speed is not None or (medium is not None and medium.sound_speed is not None):
                self.calibration = self.calibration.omit("sound_speed", "sound_speed_map")
            elif body_speed is not None:
                self.calibration = self.calibration.omit("sound_speed_map")
            acquisition = self.calibration.apply(acquisition)
        self.acquisition, self.medium = _resolve_speed(acquisition, sound_speed, medium)
        self.grid = method.choose_grid(self.acquisition, grid)
        if grid is None and medium is not None and medium.shape not in (None, self.grid.shape):
            # Maps that were drawn on the array's own default grid decide the field of view.
            self.grid = method.choose_grid(scan.acquisition, None)
        check_dimensions(self.acquisition, self.grid)
        if medium is not None:
            medium.check_fits(self.grid)
        if self.medium and not method.full_wave and (np.ptp(self.medium.density) or np.any(self.medium.attenuation)):
            warn(
                "This method takes only the medium's sound speed. Model-based and TV also take its density and losses."
            )
        self.body_speed = None if body_speed is None else checks.sound_speed(body_speed, "body's sound speed")
        self.outline = None if outline is None else Region("outline", getattr(outline, "vertices", outline)).vertices
        self._check_body()
        self._ignored = np.union1d(self.exclude, self.acquisition.excluded_channels or ()).astype(int)
        self.left_out: dict[int, str] = {}
        self._has_missing_planes = False
        self.found_outline: NDArray[np.float64] | None = None
        self.setup = Setup(self.acquisition, self.grid, choose_device(device), method.filters())
        self._screen = ChannelScreen(self.acquisition)
        self._window = self.setup.window
        # Rays to the detectors cross the whole body, wherever the pixel is.
        self._speed_map = self.calibration and self.calibration.sound_speed_map
        self._widen = method.covers_object() or (self.body_speed is not None and method.live) or bool(self._speed_map)

    def batches(self, frames: Indices, wavelengths: Indices, uploaded: Planes | None = None) -> Iterator[Batch]:
        """Condition these frames at these wavelengths, read unless `uploaded`. Missing planes are in no batch."""
        traces, is_missing = self._read(frames, wavelengths, uploaded)
        if is_missing.any() and not self._has_missing_planes:
            self._has_missing_planes = True
            frame, wavelength = divmod(int(is_missing.argmax()), len(wavelengths))
            warn(
                f"Frame {frames[frame]}, wavelength index {wavelengths[wavelength]} holds no signal. "
                "The image of every such plane is NaN."
            )
        groups = defaultdict(list)
        for plane, channels in enumerate(self._bad_channels(traces, is_missing)):
            if is_missing[plane]:
                continue
            left_out = tuple(np.flatnonzero(channels).tolist())
            if left_out:
                traces[plane, list(left_out)] = 0
            # An outline that is found belongs to its frame: the body moves, and slices differ.
            index = int(frames[plane // len(wavelengths)]) if self.body_speed and self.outline is None else None
            grid = self._cover.choose(traces[plane]) if self._widen else self.grid
            groups[left_out, grid, index].append(plane)
        for (left_out, grid, index), planes in groups.items():
            signals = traces if len(planes) == len(traces) else traces[planes]
            setup = replace(self.setup, grid=grid, left_out=left_out)
            yield Batch(planes, signals, self._with_medium(setup, index))

    def _read(
        self, frames: Indices, wavelengths: Indices, uploaded: Planes | None = None
    ) -> tuple[Tensor, NDArray[np.bool_]]:
        """Return (plane, detector, time) traces on the device, without their baseline, and a mask of missing planes."""
        block, traces = uploaded or upload_planes(self.scan.signals, frames, wavelengths, self.setup.device)
        is_missing = np.array([is_missing_plane(plane) for plane in block])
        if inverted := self.acquisition.inverted_channels:
            traces[:, list(inverted)] *= -1
        return remove_baseline(traces, self.acquisition, out=traces), is_missing

    def _bad_channels(self, traces: Tensor, is_missing: NDArray[np.bool_]) -> NDArray[np.bool_]:
        faults = self._screen.faults(traces, self._whole_window)
        if self.calibration is not None:
            estimated = np.setdiff1d(self.calibration.excluded_channels, self.scan.acquisition.excluded_channels or ())
            dead = np.intersect1d(estimated, self._ignored).astype(int)
            faults[:, dead] = np.where(faults[:, dead], faults[:, dead], FAULTS.index("dead"))
        faults[:, [*self.exclude, *(self.scan.acquisition.excluded_channels or ())]] = 0
        faults[is_missing] = 0
        new = {int(d): FAULTS[faults[p, d]] for p, d in np.argwhere(faults) if d not in self.left_out}
        if new:
            self.left_out |= new
            names = ", ".join(f"{d} ({fault})" for d, fault in sorted(new.items())[:20])
            warn(f"Left out {len(new)} faulty detector(s), numbered from 0: {names}{' and more' * (len(new) > 20)}.")
        bad = faults > 0
        bad[:, self._ignored] = True
        if bad.all(axis=1).any():
            raise PatError(
                "Every detector of a frame is faulty or excluded, so nothing is left to reconstruct it from."
            )
        return bad

    @cached_property
    def _whole_window(self) -> slice:
        """The samples of the whole object, so that zooming does not change which channels count."""
        whole = self.acquisition.field_of_view
        if whole is None:
            return self._window
        other = replace(self.setup, grid=whole).window
        return slice(min(self._window.start, other.start), max(self._window.stop, other.stop))

    @cached_property
    def _cover(self) -> Cover:
        if self._speed_map:
            return Cover(self.acquisition, self.grid, self._speed_map.grid.bounds())
        return Cover(self.acquisition, self.grid, self.outline if self.grid.ndim == 2 else None)

    def _with_medium(self, setup: Setup, frame: int | None) -> Setup:
        if self.body_speed:
            from napari_pat.methods.outline import two_speeds

            outline = self._find_outline(frame, setup) if frame is not None else self.outline
            assert outline is not None
            return replace(setup, medium=two_speeds(setup.grid, outline, self.acquisition.sound_speed, self.body_speed))
        if self.medium is None:
            # The map was fitted along straight rays, so every method uses it along them.
            return replace(setup, medium=self.calibration.get_medium(setup.grid)) if self.calibration else setup
        maps = {name: value for name, value in vars(self.medium).items() if np.ndim(value)}
        moved: dict[str, Any] = {name: resample(value, self.grid, setup.grid, order=1) for name, value in maps.items()}
        return replace(setup, medium=replace(self.medium, **moved), full_wave=self.method.full_wave)

    def _find_outline(self, frame: int, setup: Setup) -> NDArray[np.float64]:
        from napari_pat.methods.outline import find_outline

        # All wavelengths, so that the outline does not depend on which of them are being viewed.
        traces = self._read(np.array([frame]), np.arange(self.scan.signals.shape[1]))[0].nan_to_num().mean(0)
        traces[list(setup.left_out)] = 0
        self.found_outline = find_outline(traces, setup)
        return self.found_outline

    def _check_body(self) -> None:
        if self.outline is not None and (self.body_speed is None or len(self.outline) < 3):
            raise PatError("An outline needs three vertices or more, and the sound speed inside it as `body_speed`.")
        if self.body_speed and self.medium is not None:
            raise PatError("Give either a Medium or two sound speeds, not both.")
        if self.body_speed and self.outline is None and self.grid.ndim == 3:
            raise PatError("An outline cannot be found in a volume. Give one, or a Medium with a map of sound speed.")


def _resolve_speed(
    acquisition: Acquisition, sound_speed: float | None, medium: Medium | None
) -> tuple[Acquisition, Medium | None]:
    """The argument wins over the medium's speed, and that over the acquisition's. A uniform medium becomes None."""
    source = None
    if sound_speed is not None:
        source = "given"
    elif medium is not None and medium.sound_speed is not None:
        sound_speed, source = float(np.median(medium.sound_speed)), "the medium"
    if source:
        acquisition = acquisition.replace(sound_speed=sound_speed, sources={"sound_speed": source})
    elif acquisition.speed_is_guessed:
        warn(
            f"The scan has no sound speed and calibration has set none, so {acquisition.sound_speed:g} m/s is assumed. "
            "Give `sound_speed`."
        )
    if medium is not None and source != "the medium":
        medium = replace(medium, sound_speed=acquisition.sound_speed)
    return acquisition, None if medium is None or medium.uniform else medium

"""The order of the estimates. Each one works on signals that the earlier ones have corrected."""

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_pat.core.acquisition import CALIBRATED, MEASURED_RESPONSE, Acquisition
from napari_pat.core.calibration import MIN_CONFIDENCE, Calibration
from napari_pat.core.field_of_view import default_grid, get_search_region
from napari_pat.core.grid import Grid
from napari_pat.core.progress import Progress, Steps, within
from napari_pat.core.scan import Scan
from napari_pat.methods.calibration.channels import find_channel_faults
from napari_pat.methods.calibration.framing import Box, ObjectMap, frame_object, locate_object, make_grid
from napari_pat.methods.calibration.pickup import estimate_blank_time
from napari_pat.methods.calibration.probe import condition_planes, read_probe_planes
from napari_pat.methods.calibration.spectrum import estimate_low_cut, estimate_top_frequency
from napari_pat.methods.calibration.speed_phase import SPEED_RANGE, Body, Focus, FocusProblem
from napari_pat.methods.calibration.support import Arrivals, find_arrivals, find_support
from napari_pat.physics.conditioning import first_sample, grid_window
from napari_pat.physics.response import frequency_limit

QUANTITIES = ("blank_time", "channels", "band", "sound_speed", "phase", "field_of_view")
_PLANE_COUNT = 5
_MIN_PERIOD_COUNT = 12  # of the top frequency in a record; a shorter one focuses by chance


def list_undeclared(acquisition: Acquisition) -> set[str]:
    """Return the `QUANTITIES` that neither the file, a profile nor the user has stated."""
    has_response = acquisition.impulse_response is not None
    is_declared = {
        "blank_time": acquisition.blank_time > 0,
        "channels": acquisition.inverted_channels is not None and acquisition.excluded_channels is not None,
        "band": acquisition.band is not None or has_response,
        "sound_speed": _is_speed_declared(acquisition),
        "phase": acquisition.phase is not None
        or (has_response and acquisition.source_of("impulse_response") != MEASURED_RESPONSE),
        "field_of_view": acquisition.field_of_view is not None,
    }
    return {name for name in QUANTITIES if not is_declared[name]}


def _is_speed_declared(acquisition: Acquisition) -> bool:
    """A speed that was calibrated on another scan is only a starting point, as animals and temperatures differ."""
    return not acquisition.speed_is_guessed and acquisition.source_of("sound_speed") != CALIBRATED


class Estimator:
    """Estimates the `quantities` of one scan.

    Args:
        exclude: Indices of the detectors to ignore.
        grid: Where to focus; by default wherever the object is found.
        body: A second sound speed, which makes the estimated one the couplant's.
        is_conservative: Keep the scan's own speed and a phase of 0 unless the signals clearly contradict them.
    """

    def __init__(
        self,
        scan: Scan,
        quantities: Collection[str],
        exclude: Collection[int] = (),
        grid: Grid | None = None,
        body: Body | None = None,
        is_conservative: bool = False,
    ):
        self._scan, self._quantities, self._grid = scan, set(quantities), grid
        self._body, self._is_conservative = body, is_conservative
        self.acquisition = scan.acquisition
        self._is_used = ~np.isin(
            np.arange(len(self.acquisition.detectors)), [*exclude, *(self.acquisition.excluded_channels or ())]
        )
        self._estimated: list[str] = []
        self._confidence: dict[str, float] = {}
        self._map: Any = None
        self.focus: Focus | None = None

    def run(self, sound_speed_map: bool = False) -> Steps[Calibration]:
        """Return the calibration, with a map of sound speed if `sound_speed_map` is set."""
        needs_object = bool(self._quantities - {"blank_time", "channels"})
        planes = read_probe_planes(self._scan, _PLANE_COUNT if "field_of_view" in self._quantities else 1)
        if not planes or not self._is_used.any():
            self._confidence = dict.fromkeys(sorted(self._quantities - {"channels"}), 0.0)
            return self.get_result()
        if "blank_time" in self._quantities:
            blank_time = estimate_blank_time(
                np.nan_to_num(planes[0][self._is_used], posinf=0, neginf=0), self.acquisition
            )
            self._accept("blank_time", blank_time, 1.0, is_change=blank_time > self.acquisition.blank_time)
        self._planes, is_faulty = condition_planes(planes, self.acquisition)
        self._planes[:, ~self._is_used] = 0
        yield Progress(0.05, "Calibrating")
        if "channels" in self._quantities:
            self._estimate_channels(is_faulty & self._is_used, needs_object)
        self._is_used &= self._planes[0].any(1)
        if not needs_object or self._is_used.sum() < 3:
            return self.get_result()
        period_count = self.acquisition.samples * self._top / self.acquisition.sampling_rate
        if self._is_conservative and period_count < _MIN_PERIOD_COUNT:
            self._confidence |= dict.fromkeys(sorted(self._quantities - {"blank_time", "channels"}), 0.0)
            return self.get_result()
        if "band" in self._quantities:
            self._estimate_band()
        yield Progress(0.1, "Focusing")
        if self._quantities & {"sound_speed", "phase"}:
            yield from within(self._estimate_focus(), 0.1, 0.3 if sound_speed_map else 0.9)
        if "field_of_view" in self._quantities:
            self._estimate_field_of_view()
        if sound_speed_map:
            yield from within(self._estimate_map(), 0.35, 1)
        return self.get_result()

    def _accept(self, name: str, value: Any, confidence: float, is_change: bool = True) -> None:
        self._confidence[name] = round(float(confidence), 2)
        if confidence >= MIN_CONFIDENCE and is_change:
            self.acquisition = self.acquisition.replace(**{name: value}, sources={name: CALIBRATED})
            self._estimated += [name] * (name not in self._estimated)

    def _select_used(self) -> tuple[NDArray[np.float32], Acquisition]:
        """Return the (plane, detector, time) signals and the acquisition of the working channels."""
        if self._is_used.all():
            return self._planes, self.acquisition
        return self._planes[:, self._is_used], self.acquisition.select(detectors=self._is_used)

    @cached_property
    def _measured_top(self) -> float | None:
        return estimate_top_frequency(
            self._planes[0, self._is_used, self._first_quiet_sample :], self.acquisition.sampling_rate
        )

    @cached_property
    def _first_quiet_sample(self) -> int:
        """The sample from which the pick-up's tail no longer shapes the spectrum."""
        start = first_sample(self.acquisition)
        return min(
            start + round(2 * self.acquisition.blank_time * self.acquisition.sampling_rate),
            3 * start,
            (start + self.acquisition.samples) // 2,
        )

    @property
    def _top(self) -> float:
        """The signals' highest frequency. If single traces show only noise, an image may still show the object."""
        return self._measured_top or self.acquisition.sampling_rate / 8

    @cached_property
    def _arrivals(self) -> Arrivals:
        planes, acquisition = self._select_used()
        return find_arrivals(list(planes), acquisition, self._top)

    def _find_support(self, half_range: float, region: Grid | None = None) -> Box:
        """Return the box in which the object can lie, at speeds within `half_range` m/s of the present one."""
        speed, region = self.acquisition.sound_speed, region or get_search_region(self.acquisition)
        return find_support(self._arrivals, (speed - half_range, speed + half_range), region)

    def _locate_object(self, half_range: float, plane_count: int = 1, region: Grid | None = None) -> ObjectMap:
        """Return where the first `plane_count` planes show the object, at the present sound speed."""
        planes, acquisition = self._select_used()
        region = region or get_search_region(acquisition)
        box = self._find_support(half_range, region)
        return locate_object(planes[:plane_count], acquisition, box, region.bounds(), self._top)

    def _estimate_channels(self, is_faulty: NDArray[np.bool_], needs_object: bool) -> None:
        acquisition = self.acquisition
        if needs_object or acquisition.field_of_view is None:
            top, grid = self._top, make_grid(self._find_support(SPEED_RANGE / 3), 1e-6, 64**2)
        else:
            grid = acquisition.field_of_view
            top = 0.5 * frequency_limit(grid.spacing, acquisition.sound_speed)
        window = grid_window(acquisition, grid)
        indices = np.flatnonzero(self._is_used)
        planes, used_acquisition = self._select_used()
        faults = find_channel_faults(planes[0, :, window], used_acquisition, grid, top)
        faults = replace(faults, dead=indices[faults.dead], inverted=indices[faults.inverted])
        is_reliable = faults.confidence >= MIN_CONFIDENCE
        dead = np.union1d(np.flatnonzero(is_faulty), faults.dead if is_reliable else [])
        excluded = np.union1d(acquisition.excluded_channels or (), dead).astype(int)
        inverted = np.setxor1d(acquisition.inverted_channels or (), faults.inverted).astype(int)
        may_replace = not self._is_conservative
        if may_replace or acquisition.excluded_channels is None:
            self._accept("excluded_channels", excluded, 1.0 if len(dead) else faults.confidence, bool(len(dead)))
            self._planes[:, excluded] = 0
        if may_replace or acquisition.inverted_channels is None:
            self._accept("inverted_channels", inverted, faults.confidence, bool(len(faults.inverted)))
            self._planes[:, faults.inverted] *= -1 if is_reliable else 1

    def _estimate_band(self) -> None:
        planes, acquisition = self._select_used()
        if self._measured_top is None:
            self._confidence["band"] = 0.0
            return
        low, confidence = estimate_low_cut(planes[0, :, self._first_quiet_sample :], acquisition, self._top)
        self._accept("band", (float(f"{low:.3g}"), float(f"{self._top:.3g}")), confidence if low < self._top / 2 else 0)

    def _estimate_focus(self) -> Steps[None]:
        planes, acquisition = self._select_used()
        object_map = self._locate_object(SPEED_RANGE / 3, region=self._grid)
        problem = FocusProblem(planes[0], acquisition, self._top, object_map, self._body)
        focus = self.focus = yield from problem.solve(self._quantities, self._is_conservative)
        for name, (value, confidence, is_change) in focus.estimates.items():
            self._accept(name, value, confidence, is_change)

    def _estimate_field_of_view(self) -> None:
        is_speed_reliable = self._confidence.get("sound_speed", 1) >= MIN_CONFIDENCE
        object_map = self._locate_object(10 if is_speed_reliable else SPEED_RANGE / 3, _PLANE_COUNT)
        box, confidence = object_map.box, object_map.confidence
        if self._measured_top is None and max(self._confidence.get(name, 0) for name in ("sound_speed", "phase")) < 0.9:
            confidence = 0
        wavelength = self.acquisition.sound_speed / self._top
        region = get_search_region(self.acquisition).bounds()
        self._accept("field_of_view", frame_object(box, region, wavelength, confidence), confidence)

    def _estimate_map(self) -> Steps[None]:
        from napari_pat.methods.calibration.speed_map import estimate_speed_map

        planes, acquisition = self._select_used()
        declared_speed = self._scan.acquisition.sound_speed if _is_speed_declared(self._scan.acquisition) else None
        result = yield from estimate_speed_map(
            planes[0], acquisition, self._locate_object(10), self._top, declared_speed
        )
        self._confidence["sound_speed_map"] = round(result.confidence, 2)
        if result.confidence >= MIN_CONFIDENCE:
            self._map = result.speeds
            self._estimated.append("sound_speed_map")
            self._accept("sound_speed", result.couplant_speed, result.confidence)
            self._accept("phase", result.phase, result.confidence)
            if result.delays is not None:
                delays = np.zeros(len(self._is_used))
                delays[self._is_used] = result.delays
                self._accept("delays", delays, result.confidence)

    def get_result(self) -> Calibration:
        """Return what has been estimated so far."""
        acquisition = self.acquisition
        return Calibration(
            sound_speed=acquisition.sound_speed,
            phase=acquisition.phase or 0.0,
            band=acquisition.band,
            blank_time=acquisition.blank_time,
            field_of_view=default_grid(acquisition),
            excluded_channels=acquisition.excluded_channels or (),
            inverted_channels=acquisition.inverted_channels or (),
            impulse_response=acquisition.impulse_response if "impulse_response" in self._estimated else None,
            delays=acquisition.delays if "delays" in self._estimated else None,
            sound_speed_map=self._map,
            detector_count=len(acquisition.detectors),
            estimated=tuple(self._estimated),
            confidence=self._confidence,
            focus_curve=self.focus.curve if self.focus else None,
        )

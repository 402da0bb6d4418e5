"""The sound speed and the detectors' phase, which trade off against each other and are decided together."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from napari_pat.core.acquisition import CALIBRATED, MEASURED_RESPONSE, Acquisition
from napari_pat.core.calibration import MIN_CONFIDENCE
from napari_pat.core.peaks import find_parabolic_peak
from napari_pat.core.progress import Progress, Steps
from napari_pat.methods.calibration.focus import WEAK_AGREEMENT, Focuser, Peak, has_opposite_elements
from napari_pat.methods.calibration.framing import ObjectMap, make_grid
from napari_pat.methods.calibration.nonnegative_fit import NonnegativeFit
from napari_pat.physics.setup import Setup

SPEED_RANGE = 130.0  # m/s on either side of the scan's own speed
_OFFSET_RANGE = 2e-6  # s, on either side of a measured response's peak
_POINT_COUNT = 5000
# Ideal scans scatter by a few degrees, which must not be taken for a phase shift.
_NEGLIGIBLE_PHASE, _CONSERVATIVE_PHASE = np.radians([5, 10])
# Seen from one side, an object's own asymmetry turns its third moment by up to this angle.
_ONE_SIDED_PHASE = np.radians(35)
_MAX_SPARSE_COUNT = 100  # detectors
_MIN_EVIDENCE, _CLEAR_SKEWNESS, _POLARITY_FIT_WEIGHT = 0.28, 0.7, 5.0
_GOOD_FIT = 0.5
_FIT_RANGE = 45.0  # m/s
_FIT_WEIGHT = 20.0  # of the fit's score against the sparsity's


class Estimate(NamedTuple):
    """A value, its confidence from 0 to 1, and whether it is to replace the scan's own."""

    value: Any
    confidence: float
    is_change: bool = True


@dataclass(frozen=True)
class Body:
    """A second sound speed in m/s, inside an outline of (x, y) vertices; None finds the outline."""

    speed: float
    outline: NDArray[np.float64] | None


@dataclass
class Focus:
    """Estimates by the name of their attribute in the acquisition, and the sweep of sound speeds."""

    estimates: dict[str, Estimate] = field(default_factory=dict)
    curve: NDArray[np.float64] | None = None


@dataclass
class FocusProblem:
    """The (detector, time) `traces` of the working channels, whose band ends at `top` Hz."""

    traces: NDArray[np.float32]
    acquisition: Acquisition
    top: float
    object_map: ObjectMap
    body: Body | None = None

    def solve(self, quantities: Collection[str], is_conservative: bool) -> Steps[Focus]:
        """Return the estimates of "sound_speed" and "phase", as far as `quantities` names them."""
        box = self.object_map.box
        is_opposed = has_opposite_elements(self.acquisition, box.mean(0))
        if is_opposed:
            points = self.object_map.draw_points(_POINT_COUNT)
        else:
            points = self.object_map.draw_uniform_points(_POINT_COUNT * (4 if "sound_speed" in quantities else 2))
        self._focuser = Focuser(self.traces, self.acquisition, points, self.top, is_opposed)
        self._is_conservative = is_conservative
        yield Progress(0.1, "Focusing")
        has_response = self.acquisition.source_of("impulse_response") == MEASURED_RESPONSE
        if has_response and not self.acquisition.speed_is_guessed:
            # A delay and a speed focus alike, so the stated speed stands.
            focus = self._solve_time_zero()
        elif self._focuser.is_opposed:
            focus = self._solve_opposed("sound_speed" in quantities, "phase" in quantities)
        else:
            focus = yield from self._solve_one_sided("sound_speed" in quantities)
        if "phase" not in quantities:
            del focus.estimates["phase"]
        elif has_response and focus.estimates["phase"].confidence >= MIN_CONFIDENCE:
            unchanged = Estimate(self.acquisition.impulse_response, focus.estimates["phase"].confidence)
            focus.estimates.setdefault("impulse_response", unchanged)
        return focus

    def _solve_opposed(self, is_speed_free: bool, is_phase_free: bool) -> Focus:
        scan_speed = self.acquisition.sound_speed
        threshold = _CONSERVATIVE_PHASE if self._is_conservative else _NEGLIGIBLE_PHASE
        if not is_speed_free:
            phase, agreement = self._measure_opposed_phase(scan_speed)
            if agreement > 0.4 and abs(phase) < threshold:
                phase = abs(self._resolve_polarity(scan_speed, 0.0))
                return Focus({"phase": Estimate(phase, 1.0, bool(phase))})
        peak = self._find_speed()
        speed, (phase, agreement) = peak.value, self._measure_opposed_phase(peak.value)
        declared_phase = self.acquisition.phase or 0.0
        if self._is_conservative:
            scan_phase, scan_agreement = self._measure_opposed_phase(scan_speed)
            is_phase_confirmed = abs(np.sin(scan_phase - declared_phase)) < threshold
            # Within the peak, the scan's own speed with its own best phase focuses as well.
            # A declared speed is used even on the peak's flank, and then needs the phase that it has there.
            if scan_agreement > (0.97 if is_speed_free else 0.6) * agreement and (
                not is_speed_free or is_phase_confirmed
            ):
                speed, phase = scan_speed, scan_phase
        if self._is_conservative and not is_phase_free:
            phase = declared_phase
        elif peak.confidence >= MIN_CONFIDENCE:
            phase = 0.0 if abs(phase) < threshold else phase
            phase = self._resolve_polarity(speed, phase) if is_phase_free else phase
            if abs(phase) == np.pi:
                phase = np.pi
            elif phase and not self._is_phase_supported(speed, phase, is_speed_free):
                phase = 0.0
        if is_speed_free and speed != scan_speed and phase in (0, np.pi, declared_phase):
            speed = self._focuser.refine_speed(speed, phase)
        estimates = {"phase": Estimate(round(phase, 3), peak.confidence, bool(phase) or not self._is_conservative)}
        if is_speed_free:
            estimates["sound_speed"] = Estimate(round(speed, 1), peak.confidence)
        return Focus(estimates, peak.curve)

    def _is_phase_supported(self, speed: float, phase: float, is_speed_free: bool) -> bool:
        """Return whether a non-negative fit prefers `phase` to 0. A sparse array's streaks can mimic a phase."""
        if len(self.traces) > _MAX_SPARSE_COUNT or not self._is_modelled or self.body is not None:
            return True
        ideal_speed = self._focuser.refine_speed(speed, 0.0) if is_speed_free else self.acquisition.sound_speed
        candidates = [(speed, phase), (ideal_speed, 0.0), (self.acquisition.sound_speed, 0.0)]
        scores = self._prepare_fit(speed, 0).score(candidates)
        return bool(scores[0] > scores[1:].max())

    @property
    def _is_modelled(self) -> bool:
        """Whether the low frequencies are recorded or their loss is stated, which a non-negative fit needs."""
        return self.acquisition.impulse_response is None and self.acquisition.source_of("band") != CALIBRATED

    def _measure_opposed_phase(self, speed: float, offset: float = 0.0) -> tuple[float, float]:
        """Return the phase from -π/2 to π/2, which leaves the polarity open, and the agreement of opposite views."""
        agreement = self._focuser.measure_agreement(speed, offset)
        return float(np.angle(agreement)) / 2, abs(agreement)

    def _resolve_polarity(self, speed: float, phase: float, offset: float = 0.0) -> float:
        """Return `phase`, or the opposite angle if the signals clearly favour that.

        Absorbers are bright, which skews the image. A high-pass can reverse a uniform body's weak skewness, however,
        so a non-negative fit also votes.
        """
        points = self.object_map.draw_uniform_points(_POINT_COUNT)
        moment = Focuser(self.traces, self.acquisition, points, self.top, True).measure_third_moment(speed, offset)
        evidence = (moment * np.exp(-1j * phase)).real
        is_clear = abs(evidence) > _CLEAR_SKEWNESS or (evidence > _MIN_EVIDENCE and not self._is_modelled)
        if not is_clear and not offset:
            scores = self._prepare_fit(speed, 0).score([(speed, phase), (speed, phase + np.pi)])
            evidence += _POLARITY_FIT_WEIGHT * (scores[0] - scores[1])
        return phase if evidence > -_MIN_EVIDENCE * np.cos(phase) else float(phase - np.copysign(np.pi, phase))

    def _find_speed(self) -> Peak:
        peak, outline = self._focuser.find_speed(SPEED_RANGE), None
        if self.body is not None:
            outline = self._find_outline(peak.value) if self.body.outline is None else self.body.outline
            self._focuser.set_body(outline, self.body.speed)
            peak = self._focuser.find_speed(SPEED_RANGE)
        if not self._focuser.is_opposed or peak.curve[1].max() > WEAK_AGREEMENT or peak.confidence < MIN_CONFIDENCE:
            return peak
        # The phase follows the speed by some 15° for each m/s, so a weak peak needs a larger sample.
        points = self.object_map.draw_points(3 * _POINT_COUNT)
        self._focuser = Focuser(self.traces, self.acquisition, points, self.top, is_opposed=True, is_aberrated=True)
        if self.body is not None and outline is not None:
            self._focuser.set_body(outline, self.body.speed)
        return replace(peak, value=self._focuser.polish_speed(peak.value))

    def _find_outline(self, speed: float) -> NDArray[np.float64]:
        from napari_pat.methods.outline import find_outline

        grid = make_grid(self.object_map.box + np.array([[-2e-3], [2e-3]]), speed / self.top / 2, 256**2)
        setup = Setup(self.acquisition.replace(sound_speed=speed), grid, torch.device("cpu"))
        return find_outline(torch.from_numpy(self.traces), setup)

    def _solve_one_sided(self, is_speed_free: bool) -> Steps[Focus]:
        focus, scan_speed = Focus(), self.acquisition.sound_speed
        speed, confidence = scan_speed, 1.0
        if is_speed_free:
            peak = self._find_speed()
            focus.curve, confidence = peak.curve, peak.confidence
            speed = peak.value if confidence > 0.4 else speed
        moment = self._focuser.measure_third_moment(speed)
        phase = Estimate(float(np.angle(moment)), min(abs(moment) / 2, 1))
        threshold = _ONE_SIDED_PHASE
        yield Progress(0.4, "Focusing")
        is_ambiguous = is_speed_free or abs(phase.value) > _ONE_SIDED_PHASE / 2 or phase.confidence < 0.4
        if self._is_modelled and is_ambiguous and self.body is None:
            if is_speed_free:
                start = self._choose_start(speed)
                speed, confidence = start, confidence * (start == speed)
            for round_index in range(3):
                fit = self._prepare_fit(speed, _FIT_RANGE * is_speed_free)
                fit_phase, scores = fit.find_phase(speed)
                if not is_speed_free or scores.max() < _GOOD_FIT:
                    break
                yield Progress(0.5 + 0.15 * round_index, "Focusing")
                start = speed
                speed, confidence = self._refine_by_fit(fit, speed, fit_phase * (abs(fit_phase) > threshold / 2))
                if abs(speed - start) < _FIT_RANGE / 3:
                    break
            if scores.max() >= _GOOD_FIT:
                # A large rotation must beat no rotation clearly, and a small one the opposite polarity.
                margin = scores.max() - (scores[0] if abs(fit_phase) > np.pi / 2 else scores.min())
                phase = Estimate(fit_phase, min(float(margin) / 0.08, 1))
                threshold = _ONE_SIDED_PHASE if self._is_conservative else _CONSERVATIVE_PHASE
            elif scores[round(np.degrees(phase.value)) % 360] < scores[0] and abs(phase.value) >= threshold:
                phase = phase._replace(confidence=0.0)
        value = round(phase.value, 3) if abs(phase.value) >= threshold else 0.0
        focus.estimates["phase"] = Estimate(value, phase.confidence, bool(value) or not self._is_conservative)
        if is_speed_free:
            is_confirmed = self._is_conservative and abs(speed - scan_speed) < 10
            focus.estimates["sound_speed"] = Estimate(scan_speed if is_confirmed else round(speed, 1), confidence)
        return focus

    def _choose_start(self, sparsest_speed: float) -> float:
        """Return `sparsest_speed`, unless the fit prefers a distant one: a caustic can be sparser than the object."""
        scan_speed = self.acquisition.sound_speed
        speeds = [sparsest_speed, *(scan_speed + SPEED_RANGE * np.linspace(-0.9, 0.9, 7))]
        phases = np.angle([self._focuser.measure_third_moment(speed) for speed in speeds])
        phases[np.abs(phases) < 1.5 * _ONE_SIDED_PHASE] = 0
        scores = self._prepare_fit(scan_speed, SPEED_RANGE).score(list(zip(speeds, phases, strict=True)))
        return float(speeds[scores.argmax()]) if scores.max() > scores[0] + 0.01 else sparsest_speed

    def _prepare_fit(self, speed: float, half_range: float) -> NonnegativeFit:
        # The object moves with the speed, away from the elements or towards them.
        shift = self._focuser.estimate_displacement()
        changes = (speed + half_range * np.array([-1, 1])) / self.acquisition.sound_speed - 1
        corners = np.vstack([self.object_map.box + change * shift for change in changes])
        margin = 0.05 * np.ptp(corners, axis=0).max()
        box = np.array([corners.min(0) - margin, corners.max(0) + margin])
        return NonnegativeFit(self.traces, self.acquisition.replace(sound_speed=speed), box, self.top)

    def _refine_by_fit(self, fit: NonnegativeFit, speed: float, phase: float) -> tuple[float, float]:
        """Return the speed near `speed` that the fit and the sparsity favour together, and its confidence."""

        def score(speeds: NDArray[np.float64]) -> NDArray[np.float64]:
            return _FIT_WEIGHT * fit.score([(value, phase) for value in speeds]) + self._focuser.measure_sparsity(
                speeds
            )

        speeds = speed + np.linspace(-_FIT_RANGE, _FIT_RANGE, 7)
        scores = score(speeds)
        confidence = np.clip((scores.max() - scores[[0, -1]].max()) / 0.1, 0, 1)
        best = find_parabolic_peak(speeds, scores, 2)
        if not self._is_conservative and abs(best - speed) < _FIT_RANGE / 3:
            # The wide sweep's parabola is biased by the peak's asymmetry.
            speeds = best + np.linspace(-_FIT_RANGE, _FIT_RANGE, 7) / 2.5
            best = find_parabolic_peak(speeds, score(speeds), 3)
        return best, float(confidence)

    def _solve_time_zero(self) -> Focus:
        speed, response = self.acquisition.sound_speed, self.acquisition.impulse_response
        assert response is not None
        peak = self._focuser.find_time_offset(_OFFSET_RANGE)
        if self._focuser.is_opposed:
            phase = self._resolve_polarity(speed, self._measure_opposed_phase(speed, peak.value)[0], peak.value)
            confidence = peak.confidence
        else:
            moment = self._focuser.measure_third_moment(speed, peak.value)
            phase, confidence = float(np.angle(moment)), min(peak.confidence, abs(moment) / 1.6)
        shift = peak.value * self.acquisition.sampling_rate
        padded = np.pad(response, int(abs(shift)) + 8)
        ramp = np.exp(-2j * np.pi * np.fft.rfftfreq(len(padded)) * shift)
        shifted = np.fft.irfft(np.fft.rfft(padded) * ramp, len(padded))
        return Focus(
            {"impulse_response": Estimate(shifted, confidence), "phase": Estimate(round(phase, 3), confidence)}
        )

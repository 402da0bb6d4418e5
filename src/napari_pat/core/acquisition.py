"""How signals were recorded."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from napari_pat.core import checks
from napari_pat.core.errors import PatError
from napari_pat.core.grid import Grid

WaveModel = Literal["2d", "slice", "3d"]
ASSUMED_SOUND_SPEED = 1540.0
ASSUMED = "assumed for soft tissue, as none was recorded"
PRESET = "the array's default, as none was given"
CALIBRATED = "calibrated from the signals"
MEASURED_RESPONSE = "measured, with its time zero at its envelope's peak"
MAX_DETECTORS = 2**18
MAX_SAMPLES = 2**17
MAX_DELAY = 5e-5  # s
_CHANNEL_LISTS = ("inverted_channels", "excluded_channels")
_OPTIONAL_KEYS = ("phase", "delays", *_CHANNEL_LISTS)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Acquisition:
    """A detector array and its timing, in SI units except for the wavelengths.

    Attributes:
        detectors: (N, 2) positions in metres as (x, y), or (N, 3). y points down, and a 2-D image lies at z = 0.
        sampling_rate: In Hz.
        samples: Samples a trace.
        sound_speed: In m/s. Left at 0, it becomes 1540, marked as assumed, and reconstructions warn of that.
        wave_model: `2d` for line sources, `slice` for 3-D waves from a thin lit slice, `3d` for a volume.
        wavelengths: In nm, one for each index of the wavelength axis; None where unknown.
        start_time: The seconds from the laser pulse to sample 0.
        blank_time: Samples before this time, in seconds, hold the laser's pick-up, and are never used.
        impulse_response: The detectors' response at the sampling rate, with time zero at index n // 2.
        band: The detectors' pass band: the two frequencies, in Hz, at which the gain is one half.
        phase: The detectors' constant phase shift in radians: positive frequencies are multiplied by exp(i phase),
            in addition to `impulse_response`. π inverts the signals. None where it is unknown, which acts as 0.
        delays: (N,) seconds by which each channel's trace arrives later than its position predicts; None for zeros.
        inverted_channels: Indices of the channels whose sign is opposite to the others'; None where it is unknown.
        excluded_channels: Indices of the channels that are never used; None where it is unknown.
        directions: The way each element faces, shaped like `detectors`; None for elements that hear all round.
        element_width: In metres, of an element that has a direction; 0 for a point.
        field_of_view: The grid that covers the object, where the scanner or the simulation states one.
        couplant_transmission: For each wavelength, the share of the light that crosses the couplant.
        sources: Where a value came from, by the name of its attribute.
    """

    detectors: NDArray[np.float64]
    sampling_rate: float
    samples: int
    sound_speed: float = 0.0
    wave_model: WaveModel = "slice"
    wavelengths: tuple[float, ...] | None = None
    start_time: float = 0.0
    blank_time: float = 0.0
    impulse_response: NDArray[np.float64] | None = None
    band: tuple[float, float] | None = None
    phase: float | None = None
    delays: NDArray[np.float64] | None = None
    inverted_channels: tuple[int, ...] | None = None
    excluded_channels: tuple[int, ...] | None = None
    directions: NDArray[np.float64] | None = None
    element_width: float = 0.0
    field_of_view: Grid | None = None
    couplant_transmission: tuple[float, ...] | None = None
    sources: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.wave_model not in get_args(WaveModel):
            raise PatError(f"The wave model is '2d', 'slice' or '3d', not {self.wave_model!r}.")
        detectors = _positions(self.detectors)
        checked: dict[str, Any] = {
            "detectors": detectors,
            "sampling_rate": checks.number(self.sampling_rate, "sampling rate", 1e5, 1e11, "Hz"),
            "samples": checks.count(self.samples, "number of samples", MAX_SAMPLES),
            "sound_speed": checks.sound_speed(self.sound_speed or ASSUMED_SOUND_SPEED),
            "start_time": checks.number(self.start_time, "start time", -0.01, 0.01, "s"),
            "blank_time": checks.number(self.blank_time, "blanked time", 0, 0.01, "s"),
            "element_width": checks.number(self.element_width, "element width", 0, 0.05, "m"),
            "sources": dict(self.sources) | ({} if self.sound_speed else {"sound_speed": ASSUMED}),
        }
        if self.wavelengths is not None:
            checked["wavelengths"] = checks.wavelengths(self.wavelengths)
        if self.impulse_response is not None:
            checked["impulse_response"] = _response(self.impulse_response)
        if self.band is not None:
            checked["band"] = _band(self.band)
        if self.phase is not None:
            checked["phase"] = checks.number(self.phase, "phase", -2 * np.pi, 2 * np.pi, "rad")
        if self.delays is not None:
            checked["delays"] = _check_delays(self.delays, len(detectors))
        for name in _CHANNEL_LISTS:
            if (channels := getattr(self, name)) is not None:
                checked[name] = _check_channels(channels, name, len(detectors))
        if self.directions is not None:
            checked["directions"] = _directions(self.directions, detectors)
        elif checked["element_width"]:
            raise PatError("An element width needs the way each element faces. Give `directions` too.")
        if self.couplant_transmission is not None:
            shares = tuple(checks.number(x, "couplant transmission", 0, 1) for x in self.couplant_transmission)
            if len(shares) != len(checked.get("wavelengths", ())):
                raise PatError("The couplant transmission needs one value for each wavelength.")
            checked["couplant_transmission"] = shares
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    def times(self) -> NDArray[np.float64]:
        """Each sample's time after the laser pulse."""
        return self.start_time + np.arange(self.samples) / self.sampling_rate

    def source_of(self, name: str) -> str:
        """Where the attribute `name` came from."""
        return self.sources.get(name, "given with the acquisition")

    @property
    def speed_is_guessed(self) -> bool:
        """Whether nobody has stated the sound speed."""
        return self.source_of("sound_speed") in (ASSUMED, PRESET)

    def replace(self, **changes: Any) -> "Acquisition":
        """A copy with some values changed. What was recorded of their sources is dropped."""
        sources = {name: source for name, source in self.sources.items() if name not in changes}
        changes["sources"] = sources | dict(changes.get("sources", {}))
        return replace(self, **changes)

    def select(self, *, detectors: Any = slice(None), wavelengths: Any = slice(None)) -> "Acquisition":
        """A copy with only these detectors and wavelengths, both given as NumPy indices."""
        along = {"detectors": detectors, "directions": detectors, "delays": detectors}
        along |= {"wavelengths": wavelengths, "couplant_transmission": wavelengths}
        present = {name: index for name, index in along.items() if getattr(self, name) is not None}
        changes: dict[str, Any] = {name: np.asarray(getattr(self, name))[index] for name, index in present.items()}
        for name in _CHANNEL_LISTS:
            if channels := getattr(self, name):
                changes[name] = np.flatnonzero(np.isin(np.arange(len(self.detectors))[detectors], channels))
        return replace(self, **changes)

    def to_dict(self) -> dict[str, Any]:
        """Plain data that JSON can hold."""
        data = {item.name: getattr(self, item.name) for item in fields(self)}
        # Omitted when unset, so that digests of stored acquisitions do not change.
        data = {name: value for name, value in data.items() if value is not None or name not in _OPTIONAL_KEYS}
        data = {name: value.tolist() if isinstance(value, np.ndarray) else value for name, value in data.items()}
        return data | {"field_of_view": self.field_of_view and self.field_of_view.to_dict()}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Acquisition":
        """The inverse of `to_dict`."""
        view = data.get("field_of_view")
        return cls(**{**data, "field_of_view": Grid(**view) if view else None})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Acquisition) and self._comparable() == other._comparable()

    def _comparable(self) -> dict[str, Any]:
        # Adding zero makes -0.0 and 0.0 the same bytes.
        return {k: (v.shape, (v + 0).tobytes()) if isinstance(v, np.ndarray) else v for k, v in vars(self).items()}

    def __hash__(self) -> int:
        return hash(((self.detectors + 0).tobytes(), self.sampling_rate, self.samples, self.sound_speed))

    def __repr__(self) -> str:
        return (
            f"Acquisition({len(self.detectors)} detectors, {self.samples} samples at {self.sampling_rate / 1e6:g} MHz, "
            f"{self.sound_speed:.6g} m/s, {self.wave_model!r} waves)"
        )


def _positions(values: Any) -> NDArray[np.float64]:
    positions = checks.frozen_array(values, "detector positions")
    if positions.ndim != 2 or positions.shape[1] not in (2, 3):
        raise PatError(f"Detector positions have the shape (N, 2) or (N, 3), not {positions.shape}.")
    checks.count(len(positions), "number of detectors", MAX_DETECTORS)
    if (farthest := np.abs(positions).max()) > 1:
        raise PatError(f"A detector lies {farthest:g} m from the origin. Give positions in metres, not millimetres.")
    return positions


def _response(values: Any) -> NDArray[np.float64]:
    response = checks.frozen_array(values, "impulse response")
    if response.ndim != 1 or not response.any():
        raise PatError("The impulse response must be one trace that is not all zero.")
    return response


def _band(values: Any) -> tuple[float, float]:
    edges = checks.frozen_array(values, "pass band")
    if edges.shape != (2,) or not 0 <= edges[0] < edges[1] or edges[1] < 1e4:
        raise PatError(f"The pass band is (low, high) in Hz, such as (1e6, 7e6), not {values!r}.")
    return float(edges[0]), float(edges[1])


def _check_delays(values: Any, detector_count: int) -> NDArray[np.float64]:
    delays = checks.frozen_array(values, "element delays")
    if delays.shape != (detector_count,):
        raise PatError(f"`delays` needs one value for each of the {detector_count} detectors, not {delays.shape}.")
    if (largest := np.abs(delays).max()) > MAX_DELAY:
        raise PatError(f"`delays` reaches {largest:g} s, past the limit of {MAX_DELAY:g} s. Give delays in seconds.")
    return delays


def _check_channels(values: Any, name: str, detector_count: int) -> tuple[int, ...]:
    indices = checks.frozen_array(values, name.replace("_", " "))
    if indices.ndim != 1 or not np.isin(indices, np.arange(detector_count)).all():
        raise PatError(f"`{name}` must list detector indices from 0 to {detector_count - 1}, not {values!r}.")
    return tuple(sorted(set(map(int, indices))))


def _directions(values: Any, detectors: NDArray[np.float64]) -> NDArray[np.float64]:
    directions = checks.frozen_array(values, "element directions")
    if directions.shape != detectors.shape or not directions.any(axis=1).all():
        raise PatError(f"Element directions need one non-zero row for each detector, shaped {detectors.shape}.")
    lengths = np.linalg.norm(directions, axis=1, keepdims=True)
    # Unit vectors stay bit for bit, so that a saved acquisition equals its source.
    return directions if np.allclose(lengths, 1) else checks.frozen_array(directions / lengths, "element directions")

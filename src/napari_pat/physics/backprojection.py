"""Back-projection: a filter along time, then Sᵀ."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from napari_pat.backend.graphs import GraphedFunction, can_capture
from napari_pat.core.geometry import flat_normal, in_space, pitch
from napari_pat.core.progress import Progress, Steps, finish, within
from napari_pat.physics.arc_filter import round_fft_length
from napari_pat.physics.conditioning import grid_window, sample_window
from napari_pat.physics.response import SLICE_THICKNESS
from napari_pat.physics.setup import Setup

_TAPER = 32  # samples
_SAMPLES_A_PIXEL = 1.5
_TAPS = np.arange(-1, 3)
_CPU_BLOCK = 2**17  # arc values that are filtered at once, so that the temporaries stay in the cache
_CPU_PLANES = 8


class Backprojector:
    """Filtered back-projection, which returns pressure; or plain delay-and-sum, the mean of the delayed traces.

    Far from a detector, arc sums are a Radon transform. Its inverse is the mean over directions of the
    signal p filtered by, with k the wavenumber and r the distance:

    2d: √(2πrk) exp(-iπ/4)      slice: -2πi r / thickness      3d: -2i r k
    """

    def __init__(self, setup: Setup, filtered: bool):
        self._table, acquisition, radii = setup.table, setup.acquisition, setup.table.radii
        stride = acquisition.sound_speed / acquisition.sampling_rate
        self._window, taper = _window(setup)
        travel = acquisition.sound_speed * acquisition.times()[self._window]
        self._length = round_fft_length(len(travel) + 2 * _TAPER)
        # Resample until a cubic spline onto the radii is accurate up to the pixels' limit.
        wanted = self._length * min(_SAMPLES_A_PIXEL * stride / setup.grid.spacing, 4)
        self._fine = round_fft_length(wanted)
        fine_stride = stride * self._length / self._fine

        k = 2 * np.pi * np.fft.rfftfreq(self._length, stride)[: self._fine // 2 + 1]
        response = setup.filters.direct_response(acquisition, setup.grid.spacing, self._length)[: len(k)]
        response *= self._fine / self._length / np.sinc(k * fine_stride / (2 * np.pi)) ** 4
        response[-1] = 0  # the highest frequency has no phase, which cuFFT would not ignore
        r = setup.table.get_distances()
        ramp, radial = {
            "2d": (np.sqrt(k) * np.exp(-0.25j * np.pi), np.sqrt(2 * np.pi * r)),
            "slice": (-1j * np.sign(k), 2 * np.pi * r / SLICE_THICKNESS),
            "3d": (-2j * k, r),
        }[acquisition.wave_model] if filtered else (1, np.ones_like(r))  # fmt: skip

        ndim, positions = setup.grid.ndim, in_space(acquisition.detectors)[:, : setup.grid.ndim]
        shares = np.zeros(len(positions))
        shares[setup.used] = pitch(positions[setup.used]) ** (ndim - 1) if filtered else 1
        if filtered and shares.sum() and len(positions) > ndim and flat_normal(positions) is not None:
            # A flat array's elements subtend angles that shrink with depth; a curved one's hardly vary.
            radial = radial / (np.pi * r if ndim == 2 else 2 * np.pi * r**2)
        else:
            shares /= shares.sum()

        place = (radii - travel[0]) / fine_stride
        heard = (place >= 0) & (radii <= travel[-1])
        taps = np.floor(place)[:, None] + _TAPS
        away = np.abs(taps - place[:, None])
        spline = ((2 - away) ** 3 - 4 * (1 - away).clip(min=0) ** 3) / 6

        def tensor(values: np.ndarray, dtype: torch.dtype = torch.float32) -> Tensor:
            return torch.tensor(values, dtype=dtype, device=setup.device)

        self._taper, self._gain = tensor(taper), tensor(shares[:, None]) * tensor(radial)
        self._response = tensor(response * ramp, torch.complex64)
        self._tap_indices, self._weights = tensor(taps % self._fine, torch.int32), tensor(spline * heard[:, None])
        self._graph: GraphedFunction | None = None

    @classmethod
    def of(cls, setup: Setup, filtered: bool = True) -> "Backprojector":
        """The back-projector for `setup`, which is cached with its arc table."""
        key = (cls, setup.acquisition, setup.filters, setup.left_out, filtered)
        return setup.table.derived(key, lambda: cls(setup, filtered))

    def steps(self, signals: Tensor, envelope: bool = False) -> Steps[Tensor]:
        """Images from (batch, detector, time) signals; with `envelope`, the size of the analytic image."""
        if not can_capture(signals, output_size=len(signals) * self._table.grid.size):
            return (yield from self._compute_steps(signals, envelope))
        yield Progress(0)
        if self._graph is None:
            self._graph = GraphedFunction(lambda values, envelope: [finish(self._compute_steps(values, envelope))])
        return self._graph(signals, envelope=envelope)[0]

    def _compute_steps(self, signals: Tensor, envelope: bool) -> Steps[Tensor]:
        images, groups = [], signals.split(_CPU_PLANES if signals.is_cpu else len(signals))
        for index, group in enumerate(groups):
            job = self._table.adjoint_steps(self._filter_signals(group, envelope))
            result = yield from within(job, index / len(groups), (index + 1) / len(groups))
            images.append(torch.hypot(*result.chunk(2)) if envelope else result)
        return images[0] if len(images) == 1 else torch.cat(images)

    def _filter_signals(self, signals: Tensor, envelope: bool) -> Tensor:
        """Return the filtered traces at the radii; with `envelope`, followed by their Hilbert transforms."""
        arcs = signals.new_empty(len(signals) * (2 if envelope else 1), *self._gain.shape)
        block_size = max(1, _CPU_BLOCK // arcs[:, 0].numel()) if signals.is_cpu else len(self._gain)
        for start in range(0, len(self._gain), block_size):
            detectors = slice(start, start + block_size)
            spectra = torch.fft.rfft(signals[:, detectors, self._window] * self._taper, self._length)
            spectra = spectra[..., : len(self._response)] * self._response
            if envelope:
                spectra = torch.cat([spectra, -1j * spectra])
                spectra[len(signals) :, :, 0] = 0  # a Hilbert transform has no mean, which cuFFT would not ignore
            fine = torch.fft.irfft(spectra, self._fine).flatten(0, 1).T.contiguous()
            values = embedding_bag(self._tap_indices, fine, mode="sum", per_sample_weights=self._weights)
            torch.mul(values.T.unflatten(0, (len(arcs), -1)), self._gain[detectors], out=arcs[:, detectors])
        return arcs


def _window(setup: Setup) -> tuple[slice, np.ndarray]:
    """The samples to filter, and their taper. They span the whole object, so that zooming changes nothing."""
    acquisition, own = setup.acquisition, setup.window
    usable = sample_window(acquisition, 0, np.inf)
    whole = acquisition.field_of_view
    other = usable if whole is None else grid_window(acquisition, whole, setup.slowness)
    start, stop = min(own.start, other.start), max(own.stop, other.stop)
    window = slice(max(start - _TAPER, usable.start), min(stop + _TAPER, usable.stop))
    samples = np.arange(window.start, window.stop)
    outside = np.maximum(start - samples, samples - stop + 1).clip(min=0)
    return window, np.cos(np.pi / 2 * outside / (_TAPER + 1)) ** 2

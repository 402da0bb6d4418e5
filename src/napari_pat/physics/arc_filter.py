"""H: the signal that a unit arc sum at each radius gives. It is the same for every detector."""

import math
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.fft import next_fast_len
from torch import Tensor

from napari_pat.core.acquisition import Acquisition
from napari_pat.core.memory import require_memory
from napari_pat.physics.arc_geometry import RADII_PER_PIXEL
from napari_pat.physics.arc_table import ArcTable
from napari_pat.physics.response import SLICE_THICKNESS, blob_spectrum, count_ringing_samples, detector_response

_BLOCK_ELEMENTS = {"cpu": 2**18, "cuda": 2**24}
_MARGIN = 24  # pixels over which H is tapered to zero outside the radii, to make it periodic
_NEGLIGIBLE = 1e-5  # of the largest coefficient


class ArcFilter:
    """H, from (batch, detector, radius) arc sums to (batch, detector, column) values, and its transpose.

    Apart from the spreading factor, H has no wavenumber along the radius above the pixels' limit, and the radii are
    four times denser than that needs. An FFT and a product with its low bins therefore take a third of the time.

    The columns are the samples in `window`, or their products with the (sample, column) matrix `basis`.
    `detector_gains` is (detector, 1).
    """

    def __init__(
        self,
        acquisition: Acquisition,
        table: ArcTable,
        window: slice = slice(None),
        basis: Tensor | None = None,
        detector_gains: Tensor | None = None,
    ):
        spacing, self._radius_count = table.grid.spacing, len(table.radii)
        span = -(-self._radius_count // RADII_PER_PIXEL)
        count = round_fft_length(span + 2 * _MARGIN)
        self._length = RADII_PER_PIXEL * count

        def to_tensor(values: NDArray[np.float64]) -> Tensor:
            return torch.tensor(values, dtype=table.dtype, device=table.device)

        offsets = np.arange(-_MARGIN, span + _MARGIN)
        pulses = _compute_pulses(acquisition, spacing, table.radii[0] + offsets * spacing, window, table.device)
        pulses = pulses.to(table.device, table.dtype)
        taper = np.cos(np.pi / 2 * np.maximum(-offsets, offsets - span + 1).clip(min=0) / (_MARGIN + 1)) ** 2
        pulses = (pulses if basis is None else pulses @ basis) * to_tensor(taper)[:, None]
        bins = np.arange(count // 2)
        shift = torch.view_as_complex(to_tensor(np.exp(2j * np.pi * bins * _MARGIN / count)[:, None].view(float)))
        spectra = torch.fft.rfft(pulses.T, count, norm="forward")[:, : len(bins)] * shift
        # Bins past the detectors' band or the sampling limit are empty.
        peaks = spectra.abs().amax(0).cpu().numpy()
        self.is_zero = not peaks.any()
        bin_count = np.flatnonzero(peaks >= _NEGLIGIBLE * peaks.max())[-1] + 1
        self._spectra = torch.view_as_real(spectra[:, :bin_count]).flatten(1).contiguous()
        # A real FFT omits the negative frequencies, which count as much as the positive ones.
        self._folded_spectra = torch.cat([self._spectra.T[:2], 2 * self._spectra.T[2:]])

        nominal, distances = np.maximum(table.radii, 2 * spacing), table.get_distances()
        cylindrical = acquisition.wave_model == "2d"
        self._spreading = to_tensor(np.ones_like(nominal) if cylindrical else 1 / nominal)
        self._gains = to_tensor(np.sqrt(nominal / distances) if cylindrical else 1 / distances)
        if detector_gains is not None:
            self._gains = self._gains * detector_gains

    def __call__(self, arcs: Tensor) -> Tensor:
        """Return H `arcs`."""
        results = []
        for planes in self._split_batch(arcs):
            spectra = torch.view_as_real(torch.fft.rfft(planes * self._gains, self._length)).flatten(2)
            results.append(spectra[..., : len(self._folded_spectra)] @ self._folded_spectra)
        return results[0] if len(results) == 1 else torch.cat(results)

    def adjoint(self, values: Tensor) -> Tensor:
        """Return Hᵀ `values`."""
        arcs = values.new_empty(*values.shape[:2], self._radius_count)
        for planes, result in zip(self._split_batch(values), self._split_batch(arcs), strict=True):
            torch.mul(self._invert_spectra(planes @ self._spectra), self._gains, out=result)
        return arcs

    @cached_property
    def matrix(self) -> Tensor:
        """H as (radius, column), for a detector with a gain of one and no delay."""
        return (self._invert_spectra(self._spectra) * self._spreading).T.contiguous()

    def compute_energies(self) -> Tensor:
        """Return the squared norm of the response to a unit arc sum, as (detector or 1, radius)."""
        return self._invert_spectra(self._spectra).square().sum(0) * self._gains.square()

    def scale_columns(self, gains: Tensor) -> None:
        """Multiply each column of H by its gain, in place."""
        self._spectra *= gains[:, None]
        self._folded_spectra *= gains
        vars(self).pop("matrix", None)

    def _invert_spectra(self, spectra: Tensor) -> Tensor:
        bins = torch.view_as_complex(spectra.unflatten(-1, (-1, 2)))
        return torch.fft.irfft(bins, self._length, norm="forward")[..., : self._radius_count]

    def _split_batch(self, values: Tensor) -> tuple[Tensor, ...]:
        """On a CPU, process about one large plane at a time, so that the temporaries stay in the cache."""
        return values.split(max(1, 2**19 // (values.shape[1] * self._length))) if values.is_cpu else (values,)


def round_fft_length(length: float) -> int:
    """Return a fast length of at least `length`. Odd ones take three times as long, and each new one needs a plan."""
    return 16 * int(next_fast_len(math.ceil(length / 16), real=True))


def arc_filter(
    acquisition: Acquisition, spacing: float, radii: NDArray[np.float64], window: slice, *, blob: bool = True
) -> Tensor:
    """Return H as a dense (radius, sample) matrix on the CPU. Without `blob`, B is one up to the pixels' limit."""
    pulses = _compute_pulses(acquisition, spacing, radii, window, torch.device("cpu"), blob)
    if acquisition.wave_model != "2d":
        pulses /= torch.tensor(radii).clamp(min=2 * spacing)[:, None]
    return pulses


def _compute_pulses(
    acquisition: Acquisition,
    spacing: float,
    radii: NDArray[np.float64],
    window: slice,
    device: torch.device,
    blob: bool = True,
) -> Tensor:
    """Return H as (radius, sample) without the factor 1 / r. With s = c t, B a pixel and R the detector:

    2d: H = dx² / 2π  Re ∫ B R J₀(kr) exp(iks) k dk
    3d: H = dx³ / 4π²r  Re ∫ ik B R exp(ik(s - r)) dk, and `slice` likewise with dx² times its thickness.

    The result is on `device` if that is a CUDA device, and otherwise on the CPU: the phases need float64.
    """
    device = device if device.type == "cuda" else torch.device("cpu")
    travel = acquisition.sound_speed * acquisition.times()[window]
    stride = acquisition.sound_speed / acquisition.sampling_rate
    flat = acquisition.wave_model == "2d"
    # The integral is an inverse FFT, whose period must outlast the response. A 2-D pulse has a long tail.
    span = 2.5 * (abs(travel).max() + radii[-1]) if flat else max(travel[-1] - radii[0], radii[-1] - travel[0])
    ringing = count_ringing_samples(acquisition)
    n = round_fft_length(max((span + 64 * spacing) / stride + ringing, len(travel)))
    require_memory(16 * len(radii) * len(travel), "This record on this grid", "Crop the record or use larger pixels.")

    dk = 2 * np.pi / (n * stride)
    k = np.arange(min(n // 2, int(np.pi / (spacing * dk))) + 1) * dk
    interpolation = np.sinc(k * spacing / RADII_PER_PIXEL / (2 * np.pi)) ** 2
    common = detector_response(acquisition, n)[: len(k)] * (blob_spectrum(k, spacing) if blob else 1) / interpolation
    common *= np.exp(1j * k * travel[0]) * dk * n / 2
    if flat:
        # dk / 6 in place of 0 is the Euler-Maclaurin term, without which the trace would be offset.
        common *= spacing**2 / (2 * np.pi) * np.maximum(k, dk / 6)
    else:
        depth = spacing if acquisition.wave_model == "3d" else SLICE_THICKNESS
        common *= spacing**2 * depth / (4 * np.pi**2) * 1j * k

    spectrum = torch.tensor(common, dtype=torch.complex64, device=device)
    cycles_per_metre = torch.tensor(k / (2 * np.pi), device=device)
    pulses = []
    for block in torch.tensor(radii, device=device).split(max(1, _BLOCK_ELEMENTS[device.type] // n)):
        cycles = torch.outer(block, cycles_per_metre)
        if flat:
            spectra = torch.special.bessel_j0(cycles.abs_().mul_(2 * np.pi).float()) * spectrum
        else:
            phases = cycles.frac_().float().mul_(-2 * np.pi)
            spectra = torch.complex(phases.cos(), phases.sin()).mul_(spectrum)
        spectra.imag[:, :: n // 2] = 0  # bins 0 and n / 2 are real, which cuFFT takes on trust
        pulses.append(torch.fft.irfft(spectra, n)[:, : len(travel)])
    return torch.cat(pulses)

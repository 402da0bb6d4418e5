"""The unrolled network: learned gradient steps through the arc operator, for any array and grid."""

from itertools import islice

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, pad, pixel_shuffle, pixel_unshuffle, relu

from napari_pat.core.progress import Progress, Steps, finish
from napari_pat.nets.base import Examples, Network
from napari_pat.nets.muon import Muon
from napari_pat.nets.registry import UnrolledSettings
from napari_pat.physics.descent import descend
from napari_pat.physics.device import layout
from napari_pat.physics.fit import Fit, normalised, per_image
from napari_pat.physics.setup import Setup

_WIDTHS = {"small": 32, "paper": 56}
_WARM_STEPS = 10
_DENSE_RATIO = 0.48  # detectors for each pixel of the grid's side
_NOISE_WINDOW = 11  # cells of 2 x 2 pixels
_FEATURES = 16  # three maps at four pixels each, three noise levels, and how sparse the array is


def _conv(inputs: int, outputs: int, size: int = 3, stride: int = 1, gain: float = 1.0) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, size, stride, padding=(size - 1) // 2, bias=False)
    nn.init.normal_(layer.weight, std=gain / (inputs * size * size) ** 0.5)
    return layer


class _Block(nn.Sequential):
    def __init__(self, width: int):
        super().__init__(_conv(width, width, gain=1.4), nn.ReLU(inplace=True), _conv(width, width, gain=0.3))

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class _Level(nn.Sequential):
    """A residual branch at half the resolution, with `inner_width` channels and optionally a further level."""

    def __init__(self, width: int, inner_width: int, *further_levels: nn.Module):
        downsample, upsample = _conv(width, inner_width, 2, 2), _conv(inner_width, 4 * width, 1, gain=0.3)
        super().__init__(downsample, *further_levels, _Block(inner_width), upsample)

    def forward(self, x: Tensor) -> Tensor:
        return x + pixel_shuffle(super().forward(x), 2)


class _Stage(nn.Module):
    """A U-Net at half resolution. It adds to the hidden state, and reads an update from it."""

    def __init__(self, width: int, levels: int):
        super().__init__()
        self.entry = _conv(_FEATURES, width, gain=0.5)
        self.before, self.after = _Block(width), _Block(width)
        self.coarse = _Level(width, 2 * width, *[_Level(2 * width, 3 * width) for _ in range(levels - 2)])
        self.exit = _conv(width, 4, gain=0.01)

    def forward(self, features: Tensor, hidden: Tensor | float) -> tuple[Tensor, Tensor]:
        state = self.after(self.coarse(self.before(self.entry(features) + hidden)))
        return pixel_shuffle(self.exit(state), 2)[:, 0], 0.7 * state


class Unrolled(Network):
    """A short non-negative fit, then stages that each see the image, the data's gradient and the noise.

    The noise level is read from the residual, so that model error counts as noise.
    """

    architecture: UnrolledSettings

    def __init__(self, settings: UnrolledSettings):
        super().__init__(settings)
        width = settings.width or _WIDTHS[settings.size]
        self.stages = nn.ModuleList(_Stage(width, settings.levels) for _ in range(settings.stages))
        self.to(memory_format=torch.channels_last)

    def steps(self, signals: Tensor, setup: Setup, smoothness: float = 1.0) -> Steps[Tensor]:
        return (yield from self._solve_signals(signals, setup, smoothness)).clamp(min=0)

    def _solve_signals(self, signals: Tensor, setup: Setup, smoothness: float = 1.0) -> Steps[Tensor]:
        fit = Fit.of(setup, balanced=True)
        is_dense = setup.used.sum() >= _DENSE_RATIO * max(setup.grid.shape)
        return self.solve(fit, fit.data(signals).detach(), fit.detector_ranks, is_dense, smoothness)

    def solve(
        self, fit: Fit, data: Tensor, detector_rank: Tensor, is_dense: bool, smoothness: float = 1.0
    ) -> Steps[Tensor]:
        """Return images that may be negative. `detector_rank` numbers the detectors in use consecutively."""
        settings = self.architecture
        stride = 2 if is_dense and settings.halve_dense else 1
        stages = list(self.stages)[(settings.stages - 1) % stride :: stride]
        with torch.no_grad():
            data, norm = normalised(data)
            iterates = descend(fit, data, lambda z, _: z.clamp_(min=0))
            x, residual = next(islice(iterates, _WARM_STEPS // stride - 1, None))
            peak = x.amax((1, 2), keepdim=True)
            scale = torch.where(peak > 0, peak, 1)
            x, data, residual = x / scale, data / scale, residual / scale
        height, width = x.shape[1:]
        # The first pixel's index on a lattice through the origin; the quarter keeps rounding errors off the boundary.
        corner = np.floor(fit.grid.bounds()[0] / fit.grid.spacing + 0.25) if settings.align_strides else np.zeros(2)
        cell_size = 2**settings.levels
        left, top = (int(index) % cell_size for index in corner)
        padding = (left, -(left + width) % cell_size, top, -(top + height) % cell_size)

        def pool_map(values: Tensor) -> Tensor:
            return avg_pool2d(pad(values.expand_as(x)[:, None], padding, mode="replicate"), 2)

        # The standard deviation that unit noise in the data leaves in each pixel.
        noise_gain = smoothness * pool_map(fit.sensitivity.rsqrt())
        sparsity = pool_map(torch.ones_like(x) * 2 * fit.spread**-0.5)

        def compute_global_noise(above: float = 0.0) -> Tensor:
            return (per_image(fit.noise(residual, above), noise_gain) * noise_gain).sqrt()

        def compute_local_noise() -> list[Tensor]:
            # With alternating signs, what neighbouring detectors agree on cancels, and noise remains.
            difference = fit.adjoint(residual * (detector_rank % 2 * 2 - 1)[:, None]) / fit.sensitivity
            level = smoothness * _smooth_map(pool_map(difference.square())).sqrt()
            return [level.sqrt(), 4 * level]

        hidden: Tensor | float = 0.0
        noise: list[Tensor] = []
        for index, stage in enumerate(stages):
            if index:
                residual = data - fit(x)
            gradient = fit.step * fit.adjoint(residual)
            maps = pad(torch.stack([2 * x, 8 * gradient, fit.spread**0.5 * 2 * gradient], 1), padding)
            with torch.no_grad():
                if settings.noise_estimate == "global":
                    current = compute_global_noise()
                    noise = [noise[0] if index else current, current]
                elif index in (0, len(stages) // 2):  # each estimate costs a back-projection
                    noise = compute_local_noise()
                conditioning = [*noise, compute_global_noise(above=0.6), sparsity]
            features = torch.cat([pixel_unshuffle(maps, 2), *conditioning], 1)
            with self.precision(x.device):
                update, hidden = stage(features.contiguous(memory_format=layout(x.device)), hidden)
            x = x + gradient + 0.5 * update[:, top : top + height, left : left + width]
            yield Progress((index + 2) / (len(stages) + 1), "running the network")
        return x * (peak * per_image(norm, x))

    def loss(self, examples: Examples, fraction: float) -> Tensor:
        """Logarithms of each image's errors, so that easy and hard images count alike, as they do in PSNR."""
        assert examples.truth is not None
        images, truth = finish(self._solve_signals(examples.signals, examples.setup)), examples.truth
        # Where there is nothing, any negative value is right; elsewhere clamping would stop the gradient.
        error = (torch.where(truth > 0, images, relu(images)) - truth) / truth.max().clamp(min=1e-30)
        return ((error.square().mean((1, 2)) + 2e-5).log() + 0.5 * (error.abs().mean((1, 2)) + 1e-3).log()).mean()

    def rate(self, fraction: float) -> float:
        """A plateau, then a fall that is steep at first: most is learned at the lower rates."""
        return min(1, 1.005 - (max(0, fraction - 0.3) / 0.7) ** 0.5)

    def optimisers(self, fine_tuning: bool) -> list[torch.optim.Optimizer]:
        inner, exits = self.split_parameters()
        scale = 0.3 if fine_tuning else 1
        return [Muon(inner, 0.005 * scale, weight_decay=0.02), torch.optim.Adam(exits, 3e-4 * scale, (0.9, 0.99))]

    def split_parameters(self) -> tuple[list[Tensor], list[Tensor]]:
        """Return the inner kernels, which Muon trains, and the stages' output kernels, which Adam trains."""
        exits = [stage.get_parameter("exit.weight") for stage in self.stages]
        return [kernel for kernel in self.parameters() if all(kernel is not other for other in exits)], [*exits]


def _smooth_map(values: Tensor) -> Tensor:
    """Average (batch, 1, y, x) values over a square of `_NOISE_WINDOW` cells."""
    for size in ((1, _NOISE_WINDOW), (_NOISE_WINDOW, 1)):
        values = avg_pool2d(values, size, 1, (size[0] // 2, size[1] // 2), count_include_pad=False)
    return values

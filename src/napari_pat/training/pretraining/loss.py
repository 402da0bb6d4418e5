"""The pretraining loss. Unlike PSNR alone, it counts faint structure, regional means and fine detail."""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, relu

from napari_pat.training.augmentation.model_mismatch import Simulation, compute_pixel_spectrum


def compute_image_loss(images: Tensor, truth: Tensor) -> Tensor:
    """Sum logarithms of each image's errors, so that easy and hard images count alike. `truth` peaks near 1."""

    def compute_log_mean(values: Tensor, floor: float) -> Tensor:
        return (values.mean((1, 2)) + floor).log().mean()

    # Where there is nothing, any negative value is right; elsewhere clamping would stop the gradient.
    error = torch.where(truth > 0, images, relu(images)) - truth
    regional_error = avg_pool2d(relu(images) - truth, 16, ceil_mode=True)
    # Square roots make faint structure count. Its detail counts even where a high-pass hides the level around it.
    root_error = (relu(images) + 0.01).sqrt() - (relu(truth) + 0.01).sqrt()
    detail_error = root_error - avg_pool2d(root_error, 7, 1, 3, count_include_pad=False)
    return (
        compute_log_mean(error.square(), 2e-5)
        + 0.1 * compute_log_mean(error.abs(), 1e-3)
        + 0.1 * compute_log_mean(regional_error.square(), 1e-5)
        + 0.2 * compute_log_mean(root_error.square(), 5e-5)
        + 0.2 * compute_log_mean(detail_error.square(), 3e-5)
    )


def compute_detail_loss(images: Tensor, truth: Tensor, simulation: Simulation, nyquist: Tensor) -> Tensor:
    """Return the log error of the upper band of the signals that detectors in all directions would record.

    Tissue has finer detail than a pixel's blob. Without this term the network would blur that detail to the blob's
    width, and its images would under-predict the high frequencies that real detectors measure.
    """
    side, gain = truth.shape[-1], simulation.gain.flatten(2)
    rows, columns = (function(side, device=truth.device) for function in (torch.fft.fftfreq, torch.fft.rfftfreq))
    frequency = 2 * torch.hypot(rows[:, None], columns)
    index = (frequency.flatten() / nyquist[:, 0] * (gain.shape[2] - 1)).round().long().clamp(max=gain.shape[2] - 1)
    gain = gain.gather(2, index.expand(*gain.shape[:2], -1)).view(len(truth), *frequency.shape)
    # A slice's signal power grows with frequency. The lowest band is left to the image loss.
    weight = compute_pixel_spectrum(frequency) * frequency.sqrt() * (4 * frequency).clamp(max=1) ** 2 * (frequency < 1)
    expected, predicted = (
        torch.fft.irfft2(torch.fft.rfft2(values) * factor)[:, 4:-4, 4:-4]
        for values, factor in ((truth, weight * gain), (images.clamp(min=0), weight))
    )
    error = (predicted - expected).square().mean((1, 2)) + 0.02 * expected.square().mean((1, 2)) + 2e-6
    return (error.log() * simulation.is_in_vivo.flatten()).mean()

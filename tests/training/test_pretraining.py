from dataclasses import replace

import numpy as np
import pytest
import torch

import napari_pat as pat
from napari_pat.nets.registry import UnrolledSettings
from napari_pat.physics.arc import ArcOperator
from napari_pat.physics.fit import Fit
from napari_pat.physics.setup import Setup
from napari_pat.training.augmentation.model_mismatch import Sampler, describe_scanner, simulate_traces
from napari_pat.training.augmentation.phantom_mixture import draw_image
from napari_pat.training.augmentation.random_arrays import draw_acquisition
from napari_pat.training.pretraining.batched_fit import BatchedFit
from napari_pat.training.pretraining.examples import REGIMES, encode_scanner
from napari_pat.training.pretraining.loop import pretrain
from napari_pat.training.pretraining.step import EntryBuffer

CPU = torch.device("cpu")
GRID = pat.Grid((32, 32), 1e-4)
REGIME = replace(REGIMES[0], probability=1, side=32, scanner_count=2, density=(0.3, 0.5), image_count=2)


@pytest.mark.parametrize("directional", [False, True])
def test_the_padded_operator_equals_the_reconstructions(directional):
    ring = draw_acquisition(GRID, np.random.default_rng(3), 0.35)
    fit = Fit(Setup(ring.replace(directions=-ring.detectors if directional else None), GRID, CPU), balanced=True)
    buffer = EntryBuffer(REGIME, CPU)
    buffer.add_entry(encode_scanner(fit))
    batched = BatchedFit(buffer.draw_scanners(), 2)
    images = torch.rand(4, 32, 32, generator=torch.Generator().manual_seed(0))
    data, expected = batched(images), fit(images)
    padding = (0, data.shape[2] - expected.shape[2], 0, data.shape[1] - expected.shape[1])
    for actual, reference in [
        (data, torch.nn.functional.pad(expected, padding)),
        (batched.step * batched.adjoint(data), fit.step * fit.adjoint(expected)),
        (batched.noise(data, 0.6), fit.noise(expected, 0.6)),
    ]:
        assert (actual - reference).norm() < 1e-4 * reference.norm()


def test_a_run_writes_a_model_that_reconstructs_and_records_its_cycles(tmp_path):
    settings = UnrolledSettings(stages=2, width=8, levels=3, noise_estimate="local")
    torch.manual_seed(0)
    initial = settings.build().state_dict()["stages.0.entry.weight"].half().numpy()
    pretrain(tmp_path / "model.safetensors", 0, rate_scale=50, device="cpu", settings=settings, regimes=[REGIME])
    model = pat.load_model(tmp_path / "model.safetensors")
    assert [cycle["examples"] for cycle in model.description.training["cycles"]] == [16]
    assert 0 < np.abs(model.weights["stages.0.entry.weight"] - initial).max() < 0.01
    truth = pat.phantom("discs", GRID)
    image = pat.reconstruct(pat.simulate(truth, pat.array("ring", elements=32, radius=0.004)), model, grid=GRID)
    assert np.corrcoef(np.ravel(image), np.ravel(truth))[0, 1] > 0.8


def simulate_points(flaws, in_vivo):
    """Return the clean traces of a point source, and 200 draws of its perturbed ones."""
    ring = pat.array("ring", elements=8, radius=0.004, sampling_rate=30e6, sound_speed=1500)
    operator, image = ArcOperator(ring, GRID, CPU), torch.zeros(1, 32, 32)
    image[0, 14, 18] = 1
    arcs = operator.table.sum(image).expand(1, 200, -1, -1)
    scanner = {name: torch.tensor(values[None]) for name, values in describe_scanner(Setup(ring, GRID, CPU)).items()}
    sampler = Sampler(arcs, torch.Generator().manual_seed(0))
    return operator(image)[0], simulate_traces(arcs, operator.filter[None], scanner, flaws, in_vivo, sampler).traces[0]


@pytest.mark.parametrize(("flaws", "in_vivo"), [(0, 0), (0.3, 0), (0, 0.6), (0.6, 0.3)])
def test_the_requested_fraction_of_examples_is_perturbed(flaws, in_vivo):
    clean, traces = simulate_points(flaws, in_vivo)
    is_perturbed = (traces - clean).norm(dim=(1, 2)) > 1e-3 * clean.norm()
    assert is_perturbed.float().mean() == pytest.approx(max(flaws, in_vivo), abs=0.08)


def test_flaws_shift_arrivals_and_in_vivo_adds_high_frequencies():
    clean, perturbed = simulate_points(1, 0)
    # Two samples are one pixel.
    assert 0.4 < (perturbed.argmax(2) - clean.argmax(1)).abs().float().mean() < 3

    def compute_upper_power(traces):
        frequencies = torch.fft.rfftfreq(traces.shape[-1], 1 / 30e6)
        return torch.fft.rfft(traces)[..., (frequencies > 4.5e6) & (frequencies < 7e6)].abs().square().sum((-2, -1))

    assert compute_upper_power(simulate_points(0, 1)[1]).median() > 4 * compute_upper_power(clean)


def test_images_of_any_shape_range_from_zero_to_one():
    rng = np.random.default_rng(0)
    images = np.array([draw_image((40, 150), rng) for _ in range(30)])
    assert images.shape == (30, 40, 150) and images.min() >= 0
    np.testing.assert_allclose(images.max((1, 2)), 1, rtol=1e-6)

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.linalg import norm

import napari_pat as pat
from napari_pat.physics import arc_table
from napari_pat.physics.arc import ArcOperator
from napari_pat.physics.arc_filter import arc_filter
from napari_pat.physics.device import choose_device
from napari_pat.physics.fit import Fit
from napari_pat.physics.rays import extra_path
from napari_pat.physics.setup import Setup

CPU = torch.device("cpu")


def random_problem(seed, wave_model):
    rng = np.random.default_rng(seed)
    ndim = 3 if wave_model == "3d" else 2
    grid = pat.Grid(rng.integers(2, 14, ndim), 2e-4, rng.normal(0, 1e-3, ndim))
    detectors = rng.normal(0, 3e-3, (rng.integers(1, 40), ndim))
    acquisition = pat.Acquisition(
        detectors=detectors,
        directions=grid.center - detectors if seed % 2 else None,
        delays=rng.normal(0, 2e-7, len(detectors)) if seed % 5 < 2 else None,
        impulse_response=rng.normal(size=7) if seed % 3 else None,
        sampling_rate=15e6,
        samples=150,
        start_time=rng.normal(0, 2e-7),
        sound_speed=1480,
        wave_model=wave_model,
    )
    return acquisition, grid


@given(st.integers(0, 10**6), st.sampled_from(["2d", "slice", "3d"]), st.sampled_from([1, 2, 5]))
def test_the_adjoint_is_the_transpose_and_the_backward_pass(seed, wave_model, batch):
    acquisition, grid = random_problem(seed, wave_model)
    operator, generator = ArcOperator(acquisition, grid, "cpu", torch.float64), torch.Generator().manual_seed(seed)
    x = torch.randn(batch, *grid.shape, dtype=torch.float64, generator=generator).requires_grad_()
    y = torch.randn(batch, len(acquisition.detectors), 150, dtype=torch.float64, generator=generator)
    product = (operator(x) * y).sum()
    product.backward()
    assert product.item() == pytest.approx((x * operator.adjoint(y)).sum().item(), rel=1e-10)
    torch.testing.assert_close(x.grad, operator.adjoint(y))


@pytest.mark.parametrize("balanced", [False, True])
def test_the_fit_is_the_operator_behind_the_datas_own_conditioning(balanced):
    acquisition, grid = pat.array("arc", elements=20, radius=0.008), pat.Grid((24, 30), 2e-4)
    fit = Fit(Setup(acquisition, grid, CPU, left_out=(3,)), balanced)
    x = torch.rand(1, *grid.shape, generator=torch.Generator().manual_seed(0))
    data = fit.data(ArcOperator(acquisition, grid, "cpu")(x) + 0.5)
    assert (fit(x) - data).norm() < 1e-3 * data.norm()
    assert (fit(x) * data).sum().item() == pytest.approx((x * fit.adjoint(data)).sum().item(), rel=1e-5)
    matrix = fit(torch.eye(grid.size).view(-1, *grid.shape)).flatten(1) * fit.step.sqrt().view(-1, 1)
    assert 0.8 < torch.linalg.matrix_norm(matrix, 2) ** 2 <= 1


def test_signals_are_within_half_a_per_cent_of_k_wave(sparse_ring):
    clean, truth = sparse_ring("vessels", "clean", 4)
    simulated = pat.simulate(truth, clean.acquisition)
    assert all(norm(a - b) < 0.005 * norm(b) for a, b in zip(simulated.signals, clean.signals, strict=True))


def test_a_thin_disc_radiates_the_far_field_pulse_whatever_the_grid():
    c, sigma, r, rate = 1500, 0.4e-3, 30e-3, 40e6
    probe = pat.Acquisition(detectors=[[r, 0]], sampling_rate=rate, samples=200, start_time=700 / rate, sound_speed=c)
    for dx in (100e-6, 50e-6):
        grid = pat.Grid((round(4e-3 / dx),) * 2, dx)
        disc = torch.tensor(np.exp(-np.square(grid.points()).sum(-1) / (2 * sigma**2)), dtype=torch.float32)
        # p = thickness / 4πr times the slope of the line integral across the disc.
        d, variance = c * probe.times() - r, sigma**2 + 0.82 * dx**2
        line = 2 * np.pi * sigma**2 * np.exp(-(d**2) / (2 * variance)) / np.sqrt(2 * np.pi * variance)
        exact = 1e-3 / (4 * np.pi * r) * -d / variance * line
        assert norm(ArcOperator(probe, grid, "cpu")(disc[None]).ravel().numpy() - exact) < 0.02 * norm(exact)


@pytest.mark.parametrize("wave_model", ["2d", "slice", "3d"])
def test_the_factorised_filter_equals_the_dense_one(wave_model):
    acquisition, grid = random_problem(4, wave_model)
    operator = ArcOperator(acquisition, grid, "cpu")
    dense = arc_filter(acquisition, grid.spacing, operator.table.radii, slice(None))
    assert (operator.filter - dense).norm() < 1e-3 * dense.norm()


@pytest.mark.parametrize("wave_model", ["2d", "slice"])
def test_delays_shift_the_traces_and_leave_the_image(wave_model):
    ring = pat.array("ring", elements=16, radius=6e-3, sampling_rate=20e6, sound_speed=1500, wave_model=wave_model)
    ring, grid = ring.replace(samples=256), pat.Grid((20, 20), 2e-4)
    shifts = np.random.default_rng(0).integers(-15, 16, 16)
    delayed = ring.replace(delays=shifts / ring.sampling_rate)
    x = torch.tensor(np.exp(-np.square((grid.points() - 4e-4) / 4e-4).sum(-1)), dtype=torch.float32)[None]
    expected, traces = (ArcOperator(acquisition, grid, "cpu")(x)[0].numpy() for acquisition in (ring, delayed))
    aligned = np.array([np.roll(trace, -shift) for trace, shift in zip(traces, shifts, strict=True)])
    assert norm((aligned - expected)[:, 15:-15]) < 0.01 * norm(expected)
    reference, image = (pat.reconstruct(pat.Scan(*pair), grid=grid) for pair in ((expected, ring), (traces, delayed)))
    assert norm(image.values - reference.values) < 0.02 * norm(reference.values)


def test_the_cache_is_bounded_and_ignores_the_sound_speed():
    ring, grid = pat.array("ring", elements=8), pat.Grid((20, 20), 2e-4)
    table = ArcOperator(ring, grid).table
    assert ArcOperator(ring.replace(sound_speed=1450), grid).table is table
    for side in range(arc_table.CACHE_SIZE):
        arc_table.arc_table(ring, pat.Grid((side + 21, 20), 2e-4), CPU)
    assert ArcOperator(ring, grid).table is not table


def test_a_ray_through_couplant_and_tissue_takes_the_sum_of_their_times():
    grid = pat.Grid((201, 3), 1e-4, center=(0, 0.03))  # depths of 20 to 40 mm
    speeds = np.where(grid.points()[..., 1] < 0.03, 1400.0, 1540.0)
    extra = extra_path(np.zeros((1, 2)), grid, 1400 / speeds, CPU)[0, -1, 1].item()
    assert (0.04 + extra) / 1400 == pytest.approx(27.92e-6, abs=0.01e-6)


def test_a_missing_device_gets_one_plain_message():
    with pytest.raises(pat.PatError, match="'cuda:99' is not available"):
        choose_device("cuda:99")


@pytest.mark.skipif(choose_device().type == "cpu", reason="needs a GPU")
@pytest.mark.parametrize("method", ["backprojection", "model-based", "tv", "learned"])
def test_the_gpu_agrees_with_the_cpu(method):
    ring = pat.array("hsu")
    scan = pat.simulate(pat.phantom("vessels", ring.field_of_view, count=3), ring, snr=30)
    settings = {"iterations": 20} if method in ("model-based", "tv") else {}
    gpu, cpu = (np.asarray(pat.reconstruct(scan, method, device=device, **settings)) for device in (None, "cpu"))
    assert norm(gpu - cpu) < (1e-2 if method == "learned" else 1e-4) * norm(cpu)

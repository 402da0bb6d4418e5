import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.linalg import norm

import napari_pat as pat
from napari_pat.physics.kspace import KSpaceOperator

GRID = pat.Grid((36, 50), 1e-4, (0.6e-3, -0.3e-3))
VESSELS = pat.phantom("vessels", GRID, seed=3)


def ring(**settings):
    return pat.array("ring", **{"elements": 9, "radius": 4.5e-3} | settings)


def against_arcs(image, acquisition):
    even = pat.Medium(np.full(image.grid.shape, 1500.0))
    waves, arcs = (pat.simulate(image, acquisition, medium=even, solver=s).signals for s in ("kspace", "arc"))
    return norm(waves - arcs) / norm(arcs)


@pytest.mark.parametrize(("waves", "limit"), [("2d", 0.01), ("slice", 0.05)])
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"band": (1e6, 5e6), "impulse_response": [0, 0.2, 0.1, 1, -0.6, -0.1, 0]},
        {"start_time": 0.713e-6, "samples": 120},
        {"sampling_rate": 11e6, "samples": 70},
        {"sampling_rate": 170e6, "samples": 1000},
    ],
)
def test_a_uniform_map_gives_the_arc_operators_signals(waves, limit, changes):
    assert against_arcs(VESSELS, ring(wave_model=waves).replace(**changes)) < limit


def test_a_uniform_volume_gives_the_arc_operators_signals():
    image = pat.phantom("vessels", pat.Grid((8, 10, 14), 2e-4), seed=1)
    assert against_arcs(image, pat.array("hemisphere", elements=7, radius=2.2e-3)) < 0.01


def test_waves_that_graze_the_border_do_not_come_round():
    shallow = pat.phantom("discs", pat.Grid((16, 220), 1e-4, (0, 1.2e-3)), objects=20)
    assert against_arcs(shallow, pat.array("line", elements=8, pitch=2.8e-3, wave_model="2d", samples=600)) < 0.01


def test_a_catheter_hears_little_from_behind():
    spot = np.zeros((64, 64))
    spot[32, 58] = 1
    probe = pat.array("catheter", elements=2, band_low=1e6, depth=3e-3)
    front, back = pat.simulate(pat.Image(spot, pat.Grid((64, 64), 1e-4)), probe, solver="kspace").signals[0, 0]
    assert norm(back) < 0.12 * norm(front)


@pytest.mark.parametrize("solver", ["arc", "kspace"])
def test_a_gaussian_ball_radiates_the_analytic_pulse(solver):
    c, sigma, rate, dx, where = 1500.0, 0.3e-3, 40e6, 0.1e-3, np.array([1.63e-3, 0.57e-3, -0.41e-3])
    grid = pat.Grid((26, 26, 26), dx)
    probe = pat.Acquisition(detectors=[where], sampling_rate=rate, samples=80, sound_speed=c, wave_model="3d")
    ball = pat.Image(np.exp(-np.square(grid.points()).sum(-1) / (2 * sigma**2)), grid)
    signal = np.ravel(pat.simulate(ball, probe, solver=solver).signals)
    width = np.sqrt(sigma**2 + 0.82 * dx**2)  # a pixel's blob adds this variance
    d = norm(where) - c * probe.times()
    exact = (sigma / width) ** 3 * d / (2 * norm(where)) * np.exp(-(d**2) / (2 * width**2))
    assert norm(signal - exact) / norm(exact) < 0.01


@settings(max_examples=10)
@given(
    seed=st.integers(0, 99),
    waves=st.sampled_from(["2d", "slice", "3d"]),
    contrast=st.sampled_from([0, 0.2, 1.5]),
    attenuation=st.sampled_from([0, 1]),
    directional=st.booleans(),
)
def test_the_adjoint_is_exact(seed, waves, contrast, attenuation, directional):
    rng = np.random.default_rng(seed)
    grid = pat.Grid(rng.integers(3, 8, 3 if waves == "3d" else 2), 1e-4)
    probe = pat.Acquisition(
        detectors=rng.uniform(-4e-4, 4e-4, (3, grid.ndim)),
        directions=rng.normal(size=(3, grid.ndim)) if directional else None,
        sampling_rate=50e6,
        samples=6 if waves == "3d" else 60,
        sound_speed=1500,
        wave_model=waves,
    )
    speed, density, loss = rng.random((3, *grid.shape))
    medium = pat.Medium(1400 + 300 * speed, 1000 * (1 + contrast * density), attenuation * loss)
    operator = KSpaceOperator(probe, grid, medium, "cpu", torch.float64)
    x, y = (torch.tensor(rng.normal(size=(1, *shape))) for shape in (grid.shape, (3, probe.samples)))
    assert float((operator(x) * y).sum()) == pytest.approx(float((x * operator.adjoint(y)).sum()), rel=1e-9)


def test_a_batch_equals_its_images_and_gradients_flow():
    operator = KSpaceOperator(ring(samples=120), GRID, pat.Medium(attenuation=1), "cpu")
    x = torch.from_numpy(pat.phantom("discs", GRID, count=3).values[:, 0]).requires_grad_()
    y = operator(x)
    torch.testing.assert_close(y[2], operator(x[2:].detach())[0])
    (y.square().sum() / 2).backward()
    torch.testing.assert_close(x.grad, operator.adjoint(y.detach()))


def source_and_detector(columns, spacing, **timing):
    grid, values = pat.Grid((4, columns), spacing), np.zeros((4, columns))
    values[1, 0] = 1
    return pat.Image(values, grid), pat.Acquisition(detectors=[grid.points()[1, -1]], sound_speed=1500, **timing)


def test_sound_crosses_two_layers_in_the_sum_of_their_times():
    image, probe = source_and_detector(201, 2e-4, sampling_rate=40e6, samples=1200)
    speed = np.where(np.arange(201) <= 150, 1400.0, 1540.0) * np.ones((4, 1))
    trace = pat.simulate(image, probe, medium=pat.Medium(speed)).signals.ravel()
    arrival = np.average(probe.times(), weights=trace**2)
    assert arrival == pytest.approx(30e-3 / 1400 + 10e-3 / 1540, abs=0.03e-6)


def test_an_air_pocket_stays_finite_and_dies_away():
    distance = np.hypot(*np.ogrid[-10:26, -14:36])
    air = distance < 6
    image = VESSELS.replace(values=VESSELS.values * (distance > 10))  # pressure that starts in the air rings on
    medium = pat.Medium(np.where(air, 343, 1500), np.where(air, 1.2, 1000))
    signals = pat.simulate(image, ring(wave_model="2d", samples=600), medium=medium).signals
    assert np.abs(signals[..., -100:]).max() < 0.2 * np.abs(signals).max() < 0.2


@pytest.mark.parametrize(
    ("probe", "medium", "words"),
    [
        (ring().replace(detectors=[[4e-3, 0, 2e-3]]), pat.Medium(), "outside the image's plane"),
        (ring(radius=1, elements=4), pat.Medium(), "past the limit"),
        (ring(), pat.Medium(attenuation=1, power=3), "too strong"),
        (ring(), pat.Medium(np.full((3, 3), 1500)), "shape"),
        (ring(wave_model="3d"), pat.Medium(), "wave model"),
    ],
)
def test_what_cannot_be_simulated_is_refused_first(probe, medium, words):
    with pytest.raises(pat.PatError, match=words):
        KSpaceOperator(probe, GRID, medium)

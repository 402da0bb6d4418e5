"""The wave solver against closed forms, across the ranges that its settings allow."""

import numpy as np
import pytest
import torch
from numpy.linalg import norm
from scipy.signal import hilbert

import napari_pat as pat
from napari_pat.physics.kspace import KSpaceOperator

SPACING = 1e-4
GRID = pat.Grid((20, 28), SPACING)
VESSELS = pat.phantom("vessels", GRID, seed=3)


def simulate_traces(image, acquisition, solver="kspace", **settings):
    return pat.simulate(image, acquisition, solver=solver, **settings).signals[0, 0]


def compute_error(actual, expected):
    return norm(actual - expected) / norm(expected)


def create_acquisition(detectors, **changes):
    defaults = {"sampling_rate": 30e6, "samples": 130, "sound_speed": 1500, "wave_model": "2d"}
    return pat.Acquisition(detectors=detectors, **defaults | changes)


@pytest.fixture(scope="module")
def compute_transmission():
    """Return a function of a medium: its spectrum at 1, 2 and 3 MHz, 5 mm from a point, over that without loss."""
    values = np.zeros((1, 51))
    values[0, 0] = 1
    image = pat.Image(values, pat.Grid(values.shape, SPACING))
    acquisition = create_acquisition([image.grid.points()[0, -1]], samples=160, wave_model="slice")

    def compute_spectrum(medium):
        return np.fft.rfft(simulate_traces(image, acquisition, medium=medium)[0], 300)[[10, 20, 30]]

    lossless = compute_spectrum(None)
    return lambda medium: compute_spectrum(medium) / lossless


@pytest.mark.parametrize(
    ("attenuation", "power"),
    [*((0.75, power) for power in (0, 0.5, 0.95, 1, 1.05, 1.1, 1.49, 1.5, 2, 2.5)), (20, 0.5), (20, 1), (8, 1.5)],
)
def test_loss_follows_the_power_law(compute_transmission, attenuation, power):
    loss = -20 * np.log10(np.abs(compute_transmission(pat.Medium(attenuation=attenuation, power=power))))
    assert loss[1:] == pytest.approx(attenuation * np.array([2, 3]) ** power * 0.5, rel=0.05)


@pytest.mark.parametrize("power", [0.5, 1, 1.1, 1.5, 2])
def test_dispersion_follows_the_kramers_kronig_relation(compute_transmission, power):
    megahertz, nepers = np.array([1, 2, 3]), 3 * 0.5 * np.log(10) / 20
    if power == 1:
        expected = nepers * 2 / np.pi * megahertz * np.log(megahertz)
    else:  # below a power of 1.5, the stated sound speed holds at 1 MHz
        expected = -nepers * np.tan(np.pi * power / 2) * (megahertz**power - megahertz * (power < 1.5))
    phase = np.angle(compute_transmission(pat.Medium(attenuation=3, power=power)))
    assert phase == pytest.approx(expected, abs=0.04)


def test_a_weak_and_a_strong_absorber_are_both_right_in_one_medium():
    values = np.zeros((1, 101))
    values[0, 50] = 1
    image = pat.Image(values, pat.Grid(values.shape, SPACING))
    acquisition = create_acquisition(image.grid.points()[0, [0, -1]], samples=160, wave_model="slice")
    # The interface is far enough from the source for its echo to miss the record.
    attenuation = np.where(np.arange(101) > 70, 15.0, 0.75)[None]
    lossless, lossy = (
        np.abs(np.fft.rfft(simulate_traces(image, acquisition, medium=medium), 300)[:, 30])
        for medium in (None, pat.Medium(attenuation=attenuation, power=1.1))
    )
    expected = 3**1.1 * np.array([0.75 * 0.5, 0.75 * 0.205 + 15 * 0.295])
    assert 20 * np.log10(lossless / lossy) == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize(("speed", "density"), [(343, 1.2), (1600, 1000), (2500, 1000), (4000, 1900)])
def test_a_distant_inclusion_leaves_the_early_samples_unchanged(speed, density):
    values, inclusion = np.zeros((31, 48)), np.zeros((31, 48), bool)
    values[0, 0], inclusion[10:16, 40:46] = 1, True
    image = pat.Image(values, pat.Grid(values.shape, SPACING))
    acquisition = create_acquisition([image.grid.points()[30, 0]], samples=80)
    medium = pat.Medium(np.where(inclusion, speed, 1500), np.where(inclusion, density, 1000))
    expected = simulate_traces(image, acquisition, "arc")
    assert compute_error(simulate_traces(image, acquisition, medium=medium), expected) < 0.01


# One pixel has the widest spectrum, and interpolating it between cells costs up to 2 %.
@pytest.mark.parametrize(("wave_model", "distance"), [("2d", 1.23e-3), ("slice", 3.23e-3), ("3d", 1.23e-3)])
def test_an_element_scales_a_source_ahead_by_the_cosine_without_a_band_limit(wave_model, distance):
    angles, ndim = np.radians([0, 35, 60, 80]), 3 if wave_model == "3d" else 2
    point = pat.Image(np.ones((1,) * ndim), pat.Grid((1,) * ndim, SPACING))
    acquisition = create_acquisition(
        np.tile([-distance, 0], (4, 1)), samples=round(2e4 * distance) + 20, wave_model=wave_model
    )
    directional = acquisition.replace(directions=np.column_stack([np.cos(angles), np.sin(angles)]))
    expected = np.cos(angles)[:, None] * simulate_traces(point, acquisition, "arc")
    assert compute_error(simulate_traces(point, directional), expected) < 0.025


@pytest.mark.parametrize("wave_model", ["2d", "slice"])
def test_an_element_among_its_sources_is_within_an_eighth_of_the_clipped_cosine(wave_model):
    values = np.zeros((41, 41))
    values[20, 40] = 1
    image, angles = pat.Image(values, pat.Grid(values.shape, SPACING)), np.radians(np.arange(0, 181, 15))
    acquisition = create_acquisition(np.zeros((len(angles), 2)), samples=60, wave_model=wave_model)
    directional = acquisition.replace(directions=np.column_stack([np.cos(angles), np.sin(angles)]))
    unit = simulate_traces(image, acquisition, "arc")
    errors = norm(simulate_traces(image, directional) - np.cos(angles).clip(0)[:, None] * unit, axis=1)
    assert errors.max() < norm(unit[0]) / 8


@pytest.mark.parametrize("element_width", [0, 3e-4])
def test_a_delay_equals_an_earlier_start_time(element_width):
    delays = np.array([-0.31e-6, 0.0, 0.47e-6])
    ring = pat.array("ring", elements=3, radius=3e-3, element_width=element_width, wave_model="2d", samples=100)
    expected = [
        simulate_traces(VESSELS, ring.select(detectors=[index]).replace(start_time=-delay), "arc")[0]
        for index, delay in enumerate(delays)
    ]
    assert compute_error(simulate_traces(VESSELS, ring.replace(delays=delays)), expected) < 0.01


@pytest.mark.parametrize("wave_model", ["2d", "slice"])
@pytest.mark.parametrize("phase", [-0.7, np.pi / 2, np.pi])
def test_a_phase_rotates_the_analytic_signal(wave_model, phase):
    ring = pat.array("ring", elements=3, radius=3e-3, wave_model=wave_model)
    analytic = hilbert(simulate_traces(VESSELS, ring.replace(samples=2000), "arc"), 2**14)[:, : ring.samples]
    expected = (analytic * np.exp(1j * phase)).real
    assert compute_error(simulate_traces(VESSELS, ring.replace(phase=phase)), expected) < 0.03


def test_the_adjoint_is_exact_with_delays_a_phase_and_two_absorbers():
    acquisition = create_acquisition([[1e-3, 0], [0, 5e-4]], samples=40, phase=1.0, delays=[-1.1e-7, 2.3e-7])
    medium = pat.Medium(attenuation=np.where(VESSELS.values[0, 0] > 0.5, 20, 0.5), power=1.1)
    operator = KSpaceOperator(acquisition, GRID, medium, "cpu", torch.float64)
    rng = np.random.default_rng(0)
    x, y = (torch.tensor(rng.normal(size=(1, *shape))) for shape in (GRID.shape, (2, 40)))
    assert float((operator(x) * y).sum()) == pytest.approx(float((x * operator.adjoint(y)).sum()), rel=1e-9)


@pytest.mark.parametrize("medium", [None, pat.Medium(attenuation=1e-6)])
def test_time_reversal_undoes_delays_and_phase(medium):
    ring = pat.array("ring", elements=24, radius=3e-3)
    shifted = ring.replace(phase=2.0, delays=np.random.default_rng(0).uniform(-2e-7, 2e-7, 24))
    actual, expected = (
        pat.reconstruct(pat.simulate(VESSELS, acquisition, solver="kspace"), "time-reversal", medium=medium).values
        for acquisition in (shifted, ring)
    )
    assert compute_error(actual, expected) < 0.02

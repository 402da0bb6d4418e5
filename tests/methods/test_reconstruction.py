import json
from itertools import product

import h5py
import numpy as np
import pytest
from numpy.linalg import norm
from scipy.ndimage import gaussian_filter

import napari_pat as pat
from napari_pat.core.progress import finish
from napari_pat.methods import reconstruction
from napari_pat.methods.backprojection import Backprojection
from napari_pat.methods.registry import METHODS
from napari_pat.methods.residual import data_residual, left_out_score, residual_image
from napari_pat.physics.device import choose_device

GRID = pat.Grid((48, 56), 2e-4)
RING = pat.array("ring", elements=48, radius=0.009, sampling_rate=15e6)
MOUSE_GRID = pat.Grid((333, 333), 75.226e-6)
# CUDA adds atomically, in an order that varies.
REPEAT_TOLERANCE = 1e-4 if choose_device().type == "cuda" else 0
every_method = pytest.mark.parametrize("method", METHODS)


def plane(scan, *method, **arguments):
    return np.asarray(pat.reconstruct(scan, *method, **arguments))[0, 0]


def error(values, reference):
    return norm(np.asarray(values) - reference) / norm(reference)


@pytest.fixture(scope="module")
def scan():
    return pat.simulate(pat.phantom("vessels", GRID, seed=2), RING, snr=30)


@every_method
@pytest.mark.parametrize("wave_model", ["2d", "slice"])
def test_an_off_centre_point_lands_on_its_pixel_with_shuffled_detectors(method, wave_model):
    grid = pat.Grid((36, 52), 2e-4, center=(1e-3, -5e-4))
    shuffled = RING.select(detectors=np.random.default_rng(0).permutation(48)).replace(wave_model=wave_model)
    point = np.zeros(grid.shape)
    point[7, 39] = 1
    image = plane(pat.simulate(pat.Image(point, grid), shuffled), method)
    assert np.unravel_index(image.argmax(), grid.shape) == (7, 39)


@every_method
def test_results_keep_the_signals_scale_and_planes_do_not_affect_each_other(method, scan):
    signals = scan.signals[0, 0]
    stack = np.stack([[signals, 1000 * signals], [0 * signals, 1e-12 * signals]])
    before = stack.copy()
    with pytest.warns(pat.PatWarning, match="Frame 1, wavelength index 0 holds no signal"):
        images = np.asarray(pat.reconstruct(pat.Scan(stack, scan.acquisition), method))
    alone = plane(scan, method)
    assert max(error(images[0, 0], alone), error(images[0, 1] / 1000, alone), error(images[1, 1] * 1e12, alone)) < 1e-3
    assert np.isnan(images[1, 0]).all()
    np.testing.assert_array_equal(stack, before)


@every_method
def test_faulty_channels_are_named_and_the_image_is_as_without_them(method, scan):
    signals = scan.signals[0, 0].copy()
    signals[5, 40], signals[17] = np.nan, 0
    signals[30] *= 100
    with pytest.warns(pat.PatWarning, match=r"5 \(NaN\), 17 \(dead\), 30 \(too loud\)"):
        image = pat.reconstruct(pat.Scan(signals, scan.acquisition), method)
    without = scan.select(detectors=np.setdiff1d(range(48), [5, 17, 30]))
    assert error(image.values[0, 0], plane(without, method)) < 0.01
    assert image.provenance["left_out"] == {"5": "NaN", "17": "dead", "30": "too loud"}


@every_method
def test_a_late_start_and_an_offset_change_nothing(method):
    ring = pat.array("ring", elements=48, radius=0.014, sampling_rate=15e6)
    whole = pat.simulate(pat.phantom("discs", GRID), ring)
    late = whole.acquisition.replace(start_time=12 / 15e6, samples=ring.samples - 12)
    assert error(plane(pat.Scan(whole.signals[..., 12:] + 3, late), method), plane(whole, method)) < 0.01


@pytest.mark.parametrize("wave_model", ["2d", "slice", "3d"])
def test_back_projection_returns_the_pressure(wave_model):
    grid = pat.Grid((24,) * 3, 2e-4) if wave_model == "3d" else GRID
    array = pat.array("hemisphere", coverage=360, elements=200) if wave_model == "3d" else RING
    variance, spot = 0.4e-3**2, np.square(grid.points() - 5e-4).sum(-1)
    truth = pat.Image(np.exp(-spot / (2 * variance)), grid)
    smoothed = (variance / (variance + 0.82 * grid.spacing**2)) ** (grid.ndim / 2)
    assert plane(pat.simulate(truth, array.replace(wave_model=wave_model))).max() == pytest.approx(smoothed, rel=0.06)


def test_delay_and_sum_is_the_mean_of_the_delayed_traces_and_the_envelope_bounds_the_image(scan):
    fine = pat.Grid((9, 9), 2e-5, center=(1e-3, 0))
    traces = scan.signals[0, 0] - scan.signals[0, 0].mean(-1, keepdims=True)
    samples = norm(fine.points()[..., None, :] - RING.detectors, axis=-1) / 1500 * 15e6
    exact = (np.sinc(samples[..., None] - np.arange(RING.samples)) * traces).sum(-1).mean(-1)
    assert error(plane(scan, filtered=False, grid=fine), exact) < 0.02
    assert (plane(scan, envelope=True) >= np.abs(plane(scan)) - 1e-5).all()


def test_pixels_beyond_the_record_get_nothing():
    probe = pat.Acquisition(detectors=[[0, 0]], sampling_rate=40e6, samples=200, sound_speed=1500)
    grid = pat.Grid((100, 1), 1e-4, center=(0, 7e-3))
    image = plane(pat.Scan(np.random.default_rng(0).normal(size=(1, 200)), probe), grid=grid)[:, 0]
    beyond = grid.axes()[1] > 7.5e-3
    assert not image[beyond].any() and image[~beyond].any()


def test_model_based_stops_within_a_per_cent_of_convergence(scan):
    (default, converged) = (pat.reconstruct(scan, "model-based", iterations=n) for n in (None, 600))
    assert default.values.min() == 0
    assert default.provenance["residual"][0][0] ** 2 == pytest.approx(
        converged.provenance["residual"][0][0] ** 2, rel=0.01
    )


def test_a_volume_is_fitted():
    grid = pat.Grid((10, 12, 14), 3e-4)
    truth = gaussian_filter(np.pad([[[20.0]]], ((3, 6), (7, 4), (5, 8))), 1)
    volume = pat.simulate(pat.Image(truth, grid), pat.array("hemisphere", elements=96, radius=0.006))
    assert error(plane(volume, "model-based", regularization=0.01), truth) < 0.15


@pytest.mark.parametrize(
    ("method", "stated"), product(["backprojection", "model-based", "tv", "learned"], [True, False])
)
def test_zooming_does_not_change_the_picture(method, stated):
    ring = pat.array("ring", elements=64, radius=0.008, sampling_rate=15e6)
    whole = pat.Grid((64, 64), 2e-4)
    scan = pat.simulate(pat.phantom("organs", whole), ring)
    scan = scan if stated else pat.Scan(scan.signals, ring)
    zoomed = plane(scan, method, grid=pat.Grid((16, 20), 2e-4, center=(1.2e-3, -1e-3)))
    assert error(zoomed, plane(scan, method, grid=whole)[19:35, 28:48]) < 0.05


def test_tiny_pixels_are_fitted_on_a_coarser_grid(scan):
    tiny = pat.Grid((20, 20), 4e-6)
    image = pat.reconstruct(scan, "model-based", grid=tiny, iterations=2)
    assert image.grid == tiny and image.values.min() >= 0 and image.values.max() > 0


@pytest.mark.parametrize("method", ["backprojection", "tv"])
def test_two_speeds_focus_a_body_that_one_speed_blurs(method):
    grid = pat.Grid((64, 64), 1.5e-4)
    radius, turn = norm(grid.points() - (5e-4, 0), axis=-1), np.linspace(0, 2 * np.pi, 60)
    truth = np.exp(-(((radius - 3.5e-3) / 1.5e-4) ** 2))
    truth[[25, 30, 40], [30, 42, 33]] = 3
    medium = pat.Medium(sound_speed=np.where(radius < 3.5e-3, 1620.0, 1500.0))
    scan = pat.simulate(
        pat.Image(truth, grid), RING.replace(wave_model="2d", sampling_rate=20e6, samples=250), medium=medium
    )
    drawn = np.column_stack([np.cos(turn), np.sin(turn)]) * 3.5e-3 + (5e-4, 0)
    settings = {"iterations": 8} if method == "tv" else {}
    one, *two = (
        np.corrcoef(plane(scan, method, **settings, **arguments).ravel(), gaussian_filter(truth, 0.7).ravel())[0, 1]
        for arguments in ({}, {"body_speed": 1620, "outline": drawn}, {"body_speed": 1620}, {"medium": medium})
    )
    assert min(two) > max(0.85, one + 0.1)


def test_the_argument_wins_over_the_medium_and_that_over_the_scan(scan):
    medium = pat.Medium(sound_speed=np.full(GRID.shape, 1520.0))
    at_1500, at_1520 = plane(scan), plane(scan, sound_speed=1520)
    assert error(at_1520, at_1500) > 0.1
    assert error(plane(scan, medium=medium), at_1520) <= REPEAT_TOLERANCE
    assert error(plane(scan, medium=medium, sound_speed=1500), at_1500) <= REPEAT_TOLERANCE


def test_an_unknown_sound_speed_is_never_assumed_silently(scan):
    unknown = scan.replace(acquisition=scan.acquisition.replace(sound_speed=0))
    with pytest.warns(pat.PatWarning, match="1540 m/s is assumed"):
        assert "assumed" in pat.reconstruct(unknown, calibration=None).provenance["sound_speed_source"]
    assert pat.reconstruct(unknown).provenance["sound_speed_source"] == "calibrated from the signals"


def test_the_provenance_repeats_the_call_and_a_lazy_image_equals_it(scan):
    image = pat.reconstruct(scan, "tv", iterations=5, sound_speed=1490, exclude=[2], high_cut=3e6)
    again = pat.reconstruct(scan, lazy=True, **json.loads(json.dumps(image.provenance))["arguments"])
    assert error(again, image.values) <= REPEAT_TOLERANCE


def test_a_job_reports_rising_progress_with_previews(scan):
    steps = []
    finish(reconstruction.reconstruct_steps(scan, "model-based", iterations=6), steps.append)
    fractions = [step.fraction for step in steps]
    assert fractions == sorted(fractions) and 0 < fractions[-1] <= 1
    assert steps[-1].preview().grid == GRID


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"method": "fbp"}, "no method 'fbp'"),
        ({"iterations": 5}, "no setting 'iterations'"),
        ({"method": "tv", "iterations": 0}, "cannot be 0"),
        ({"low_cut": 5e6, "high_cut": 1e6}, "below the high cut"),
        ({"sound_speed": 1.5}, "sound speed"),
        ({"grid": (64, 64)}, "pat.Grid"),
        ({"grid": pat.Grid((8, 8, 8), 1e-4)}, "wave model"),
        ({"grid": pat.Grid((8, 8), 1e-4, (0.5, 0))}, "record holds sound"),
        ({"medium": pat.Medium(sound_speed=np.full((3, 3), 1500))}, "shape"),
        ({"exclude": range(48)}, "Every detector"),
        ({"outline": np.eye(3, 2) / 100}, "body_speed"),
    ],
)
def test_bad_arguments_are_named(scan, arguments, cause):
    with pytest.raises(pat.PatError, match=cause):
        pat.reconstruct(scan, **arguments)


def test_running_out_of_memory_is_explained_and_the_next_run_works(scan, monkeypatch):
    def fail(*_):
        raise RuntimeError("DefaultCPUAllocator: can't allocate memory")

    with monkeypatch.context() as patch, pytest.raises(pat.PatError, match="ran out of memory"):
        patch.setattr(Backprojection, "steps", fail)
        pat.reconstruct(scan)
    assert plane(scan).any()


def test_erasing_a_vessel_raises_the_residual_and_shows_in_its_image(scan):
    image = pat.reconstruct(scan, "tv")
    y, x = np.unravel_index(gaussian_filter(image.values[0, 0], 1).argmax(), GRID.shape)
    erased = image.replace(values=image.values * (norm(GRID.points() - GRID.points()[y, x], axis=-1) > 6e-4))
    assert data_residual(scan, image) == pytest.approx(np.array(image.provenance["residual"]), abs=1e-4)
    assert data_residual(scan, erased) > 1.5 * data_residual(scan, image)
    found = np.unravel_index(residual_image(scan, erased).values.argmax(), GRID.shape)
    assert norm(np.subtract(found, (y, x))) <= 3


def test_left_out_detectors_tell_a_right_speed_from_a_wrong_one(scan):
    assert left_out_score(scan, "tv", keep=2) > 0.9 > 0.6 > left_out_score(scan, "tv", keep=2, sound_speed=1400)


def test_the_mouse_matches_patatos_image(mouse, data, recwarn):
    with h5py.File(data / "patato" / "mouse_700_730nm.hdf5") as file:
        stored = file["recons/Reference Backprojection/0"][0, 0, 0][::-1]
    assert np.corrcoef(plane(mouse, grid=MOUSE_GRID).ravel(), stored.ravel())[0, 1] > 0.98
    assert not [w for w in recwarn if w.category is pat.PatWarning]


@pytest.mark.parametrize("settings", [{}, {"method": "model-based", "iterations": 10}])
def test_a_zoomed_region_of_the_mouse_matches_the_whole(mouse, settings):
    zoom = pat.Grid((81, 101), MOUSE_GRID.spacing, MOUSE_GRID.points()[140, 200])
    assert (
        error(plane(mouse, grid=zoom, **settings), plane(mouse, grid=MOUSE_GRID, **settings)[100:181, 150:251]) < 0.05
    )


@pytest.mark.parametrize(("name", "psnr"), [("vessels", 23.7), ("retina", 21.5)])
def test_tv_reaches_the_papers_quality_on_k_waves_signals(sparse_ring, name, psnr):
    scan, truth = sparse_ring(name)
    assert pat.evaluate(pat.reconstruct(scan, "tv", grid=truth.grid), truth)["psnr"].mean() >= psnr


def test_the_lasers_spike_in_a_bare_array_raises_no_alarm(mouse):
    known = {
        name: getattr(mouse.acquisition, name) for name in ("detectors", "sampling_rate", "samples", "sound_speed")
    }
    image = pat.reconstruct(pat.Scan(mouse.signals, pat.Acquisition(**known)), grid=pat.Grid((64, 64), 4e-4))
    assert image.provenance["left_out"] == {}


def test_a_fit_serves_a_zoom_whose_own_table_would_be_past_the_limit():
    line = pat.array("line", elements=16, pitch=2e-3, sampling_rate=5e6)
    scan = pat.simulate(pat.phantom("discs", pat.Grid((24, 24), 5e-4, (0, 8e-3))), line)
    zoom = pat.Grid((8, 8), 1e-6, (0, 6e-3))
    with pytest.raises(pat.PatError, match="past the limit"):
        pat.reconstruct(scan, grid=zoom)
    assert pat.reconstruct(scan, "model-based", grid=zoom, iterations=1).grid == zoom

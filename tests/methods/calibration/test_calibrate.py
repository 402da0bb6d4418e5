import json
import warnings

import numpy as np
import pytest
from scanner_faults import add_trigger_pulse, measure_angle, read_ring512, rotate_phase

import napari_pat as pat
from napari_pat.core.acquisition import MEASURED_RESPONSE
from napari_pat.methods.calibration import estimator

pytestmark = pytest.mark.filterwarnings("ignore:Left out", "ignore:Region")
GRID = pat.Grid((80, 80), 1.25e-4, (1e-3, -2e-3))
RING = pat.array("ring", elements=128, radius=0.025, sampling_rate=20e6)
SPEED = 1480


def draw_discs():
    x, y = np.moveaxis(GRID.points() - GRID.center, -1, 0) * 1e3
    discs = [(-2, -2, 1.6), (2.2, 0, 1.2), (-1, 2.5, 0.8)]
    return pat.Image(sum(np.clip((r - np.hypot(x - a, y - b)) / 0.125 + 0.5, 0, 1) for a, b, r in discs), GRID)


def simulate_discs(array=RING):
    return pat.simulate(draw_discs(), array, sound_speed=SPEED, snr=30)


def correlate(image, truth):
    return np.corrcoef(np.ravel(image), np.ravel(truth))[0, 1]


@pytest.fixture(scope="module")
def discs():
    return simulate_discs()


@pytest.mark.parametrize("degrees", [-90, 40, 135, 180])
def test_phase_and_speed_are_found_despite_a_clipping_pulse(discs, degrees):
    signals = add_trigger_pulse(rotate_phase(discs.signals, degrees), RING)
    calibration = pat.calibrate(pat.Scan(signals, RING))
    assert measure_angle(calibration.phase, degrees) < 8
    assert calibration.sound_speed == pytest.approx(SPEED, abs=2)
    assert 1.6e-6 < calibration.blank_time < 4e-6
    assert calibration.excluded_channels == calibration.inverted_channels == ()


@pytest.mark.parametrize("method", ["backprojection", "time-reversal", "model-based", "tv"])
def test_discs_are_solid_by_default_whatever_the_phase(discs, method):
    scan = discs.replace(signals=rotate_phase(discs.signals, 80))
    ideal = pat.reconstruct(discs, method).values
    errors = [np.linalg.norm(pat.reconstruct(scan, method, calibration=one).values - ideal) for one in ("auto", None)]
    assert errors[0] < 0.1 * np.linalg.norm(ideal) < 0.3 * errors[1]


def test_a_narrow_arc_is_focused_with_an_unknown_phase():
    arc = pat.array("arc", elements=96, radius=0.03, coverage=125, sampling_rate=20e6)
    calibration = pat.calibrate(pat.Scan(rotate_phase(simulate_discs(arc).signals, 70), arc))
    assert calibration.sound_speed == pytest.approx(SPEED, abs=10)
    assert measure_angle(calibration.phase, 70) < 15


def test_a_bowl_is_framed_and_its_polarity_is_found():
    bowl = pat.array("hemisphere", elements=160, radius=0.02, sampling_rate=10e6, sound_speed=SPEED)
    grid = pat.Grid((20, 20, 20), 2.5e-4, (1e-3, 0, -1e-3))
    values = np.zeros(grid.shape)
    values[tuple(np.random.default_rng(0).integers(2, 18, (3, 12)))] = 1
    calibration = pat.calibrate(pat.Scan(-pat.simulate(pat.Image(values, grid), bowl, snr=40).signals, bowl))
    assert measure_angle(calibration.phase, 180) < 20
    assert calibration.sound_speed == pytest.approx(SPEED, abs=10)
    low, high = calibration.field_of_view.bounds()
    assert ((low < grid.points()[values > 0]) & (grid.points()[values > 0] < high)).all()
    assert calibration.field_of_view.spacing < 5e-4


def test_dead_and_inverted_channels_are_found_behind_the_pickup(discs):
    signals, inverted = discs.signals[0, 0].copy(), (5, 40, 41, *range(64, 80))
    signals[list(inverted)] *= -1
    signals[[20, 90, 91]] = np.random.default_rng(0).normal(0, signals[:, :100].std(), (3, RING.samples))
    image = pat.reconstruct(discs.replace(signals=add_trigger_pulse(signals, RING)))
    assert tuple(image.provenance["calibration"]["inverted_channels"]) == inverted
    assert image.provenance["left_out"] == dict.fromkeys(("20", "90", "91"), "dead")
    assert correlate(image, pat.reconstruct(discs)) > 0.99


def test_a_low_cut_is_found_only_where_there_is_one(discs):
    signals = simulate_discs(RING.replace(band=(0.8e6, 5.5e6))).signals
    assert pat.calibrate(pat.Scan(signals, RING)).band[0] == pytest.approx(0.8e6, rel=0.3)
    assert pat.calibrate(pat.Scan(discs.signals, RING)).band is None


def test_the_field_of_view_covers_the_object_in_every_frame(discs):
    moved = pat.simulate(
        draw_discs().replace(grid=pat.Grid(GRID.shape, GRID.spacing, (-5e-3, 3e-3))), RING, sound_speed=SPEED, snr=30
    )
    scan = pat.Scan(np.concatenate([discs.signals, discs.signals, moved.signals]), RING)
    image = pat.reconstruct(scan)
    low, high = image.grid.bounds()
    assert (low < [-8.6e-3, -5.6e-3]).all() and (high > [4.4e-3, 6.3e-3]).all() and (high - low).max() < 0.022
    np.testing.assert_allclose(pat.reconstruct(scan.select(frames=[2])).values[0], image.values[2], atol=1e-4)


@pytest.mark.parametrize(
    "array",
    [
        RING,
        pat.array("ring", elements=24, radius=0.009, sampling_rate=20e6, wave_model="2d"),
        pat.array("arc", elements=64, radius=0.02, coverage=140, sampling_rate=20e6),
        pat.array("line", elements=64, sampling_rate=20e6).replace(
            detectors=np.column_stack([np.linspace(-0.01, 0.01, 64), np.full(64, -0.008)]), directions=None
        ),
    ],
)
@pytest.mark.parametrize("kind", ["vessels", "organs"])
def test_an_ideal_scan_is_left_as_it_is(array, kind):
    scan = pat.simulate(pat.phantom(kind, GRID, seed=5), array, sound_speed=SPEED, snr=24)
    image = pat.reconstruct(scan)
    assert image.provenance["calibration"]["estimated"] == []
    np.testing.assert_array_equal(image, pat.reconstruct(scan, calibration=None))


@pytest.mark.parametrize("array", [RING, pat.array("arc", elements=64, coverage=125, sampling_rate=20e6)])
def test_noise_changes_nothing_and_says_so(array):
    scan = pat.Scan(np.random.default_rng(1).normal(size=(len(array.detectors), array.samples)), array)
    with pytest.warns(pat.PatWarning, match="changed nothing.*too little evidence.*sound speed"):
        calibration = pat.calibrate(scan)
    assert calibration.apply(array) == array and calibration.phase == 0


@pytest.mark.parametrize("sign", [1, -1])
def test_a_low_cut_does_not_reverse_the_polarity_of_large_organs(sign):
    grid = pat.Grid((96, 96), 2.4e-4)
    x, y = np.moveaxis(grid.points(), -1, 0) * 1e3
    truth = pat.Image((np.hypot(x + 4, y + 2) < 4) | (np.hypot(x - 5, y - 1) < 2.5), grid)
    with pytest.warns(pat.PatWarning, match="Pixels of"):
        scan = pat.simulate(truth, pat.array("invision-128"), snr=35)
    image = pat.reconstruct(scan.replace(signals=sign * scan.signals), "model-based")
    assert image.values[truth.values > 0].mean() == pytest.approx(1, abs=0.1)


def test_the_streaks_of_a_sparse_ring_are_no_phase():
    ring = pat.array("ring", elements=16, radius=0.008, sampling_rate=20e6, sound_speed=1500)
    scan = pat.simulate(pat.phantom("superposed", pat.Grid((64, 64), 1.2e-4), seed=31), ring, snr=12)
    assert pat.reconstruct(scan).provenance["calibration"]["estimated"] == []


def test_auto_runs_once_and_keeps_what_is_stated(discs, monkeypatch):
    runs, run = [], estimator.Estimator.run
    monkeypatch.setattr(estimator.Estimator, "run", lambda *arguments: runs.append(1) or run(*arguments))
    declared = RING.replace(sound_speed=1470, phase=0.5, field_of_view=GRID)
    scan = pat.Scan(np.repeat(discs.signals, 3, 0), declared)
    images = [
        pat.reconstruct(scan.select(frames=[index]), sound_speed=speed) for index, speed in enumerate((None, 1490))
    ]
    assert len(runs) == 1
    assert [image.provenance["sound_speed"] for image in images] == [1470, 1490]
    assert images[0].provenance["calibration"]["phase"] == 0.5 and images[0].grid == GRID


def test_signals_that_are_edited_in_place_are_calibrated_anew(discs):
    scan = discs.replace(signals=discs.signals.copy())
    image = pat.reconstruct(scan)
    scan.signals *= -1
    assert correlate(pat.reconstruct(scan), image) > 0.99


def test_the_provenance_repeats_an_explicit_calibration(discs):
    scan = pat.Scan(rotate_phase(discs.signals, 60), RING)
    image = pat.reconstruct(scan, calibration=pat.calibrate(scan))
    arguments = json.loads(json.dumps(image.provenance["arguments"]))
    np.testing.assert_array_equal(pat.reconstruct(scan, **arguments), image)
    with pytest.raises(pat.PatError, match="`calibration` is 'auto', None"):
        pat.reconstruct(scan, calibration="yes")


def test_a_fit_runs_on_the_pixels_that_were_asked_for(discs):
    image = pat.reconstruct(pat.Scan(discs.signals, RING), "tv", grid=pat.Grid((60, 60), 5e-5), iterations=1)
    assert "fit_spacing" not in image.provenance


def test_a_measured_response_gets_its_time_zero_and_phase(discs):
    times = (np.arange(81) - 40) / RING.sampling_rate
    pulse = lambda delay: np.exp(-(((times - delay) / 0.3e-6) ** 2) + 2j * np.pi * 2e6 * (times - delay))  # noqa: E731
    signals = simulate_discs(RING.replace(impulse_response=pulse(0.4e-6).real)).signals
    sources = {"impulse_response": MEASURED_RESPONSE}
    scan = pat.Scan(signals, discs.acquisition.replace(impulse_response=pulse(0).imag, sources=sources))
    expected = pat.reconstruct(scan.replace(acquisition=discs.acquisition.replace(impulse_response=pulse(0.4e-6).real)))
    assert correlate(pat.reconstruct(scan), expected) > 0.97
    assert correlate(pat.reconstruct(scan, calibration=None), expected) < 0.6


def test_excluded_channels_and_a_second_speed_are_honoured():
    angles = np.linspace(0, 2 * np.pi, 48, endpoint=False)
    outline = GRID.center + 4.5e-3 * np.column_stack([np.cos(angles), np.sin(angles)])
    inside = np.linalg.norm(GRID.points() - GRID.center, axis=-1) < 4.5e-3
    medium = pat.Medium(sound_speed=np.where(inside, 1560.0, SPEED))
    ring = pat.array("ring", elements=96, radius=0.01, sampling_rate=20e6, wave_model="2d")
    signals = pat.simulate(draw_discs(), ring, medium=medium).signals.copy()
    signals[..., ::3, :] = np.roll(signals[..., ::3, :], 8, -1)
    scan, exclude = pat.Scan(signals, ring), range(0, 96, 3)
    speed = pat.calibrate(scan, exclude=exclude, body_speed=1560, outline=outline).sound_speed
    assert speed == pytest.approx(SPEED, abs=6)
    assert pat.autofocus(scan, exclude=exclude) > SPEED + 15


def test_a_map_is_refused_for_a_one_sided_array():
    scan = simulate_discs(pat.array("arc", elements=32, radius=0.02, coverage=140, sampling_rate=20e6))
    with pytest.raises(pat.PatError, match="opposite sides"):
        pat.calibrate(scan, sound_speed_map=True)


def test_the_ring_mouse_is_framed_and_sharpened_from_positions_and_timing(data):
    scan, _ = read_ring512(data, "mouse")
    image = pat.reconstruct(scan)
    low, high = image.grid.bounds()
    assert image.grid.spacing <= 120e-6 and (low < -9e-3).all() and (high > 9e-3).all() and (high - low).max() < 0.03
    assert image.provenance["sound_speed"] == pytest.approx(1520, abs=3)
    assert set(map(int, image.provenance["left_out"])) == {339, 385, *range(416, 425), 484}
    calibration = pat.calibrate(scan, sound_speed_map=True)
    assert calibration.sound_speed == pytest.approx(1511, abs=5)
    mapped = pat.reconstruct(scan, grid=image.grid, calibration=calibration)
    energies = [sum(np.square(np.diff(one.values, axis=axis)).sum() for axis in (2, 3)) for one in (image, mapped)]
    assert energies[1] > 1.3 * energies[0]


@pytest.mark.parametrize("name", ["ring", "invision"])
def test_a_real_mouse_follows_a_rotation_of_its_phase(data, mouse, name):
    scan = mouse if name == "invision" else read_ring512(data, "mouse")[0]
    reference = pat.calibrate(scan)
    rotated = pat.calibrate(scan.replace(signals=add_trigger_pulse(rotate_phase(scan.signals, 110), scan.acquisition)))
    assert measure_angle(rotated.phase - reference.phase, 110) < 15
    assert rotated.sound_speed == pytest.approx(reference.sound_speed, abs=5)
    assert rotated.excluded_channels == reference.excluded_channels


@pytest.mark.parametrize("name", ["phantom_full", "phantom_holes"])
def test_the_map_focuses_k_waves_heterogeneous_phantoms(data, name):
    scan, arrays = read_ring512(data, name, "2d")
    scan = scan.replace(acquisition=scan.acquisition.replace(sound_speed=float(arrays["sound_speed"])))
    with warnings.catch_warnings(action="error", category=pat.PatWarning):
        image = pat.reconstruct(scan, calibration=pat.calibrate(scan, pat.Grid((280, 280), 80e-6), True))
    assert correlate(image, arrays["truth"]) > 0.94

import numpy as np
import pytest
import torch
from numpy.linalg import norm

import napari_pat as pat
from napari_pat.physics.noise import add_noise
from napari_pat.physics.simulation import simulate_steps

GRID = pat.Grid((24, 32), 1e-4, (0.3e-3, -0.2e-3))
IMAGE = pat.phantom("vessels", GRID)
RING = pat.array("ring", elements=16, radius=3e-3)


def test_the_scan_describes_what_was_simulated():
    values = IMAGE.values * np.array([[1, 0.5], [2, 3]])[..., None, None]
    image = pat.Image(values, GRID, wavelengths=[850, 700])
    scan = pat.simulate(image, RING, sound_speed=1470)
    assert scan.layers["truth"] is image
    assert (scan.acquisition.wavelengths, scan.acquisition.sound_speed) == ((850, 700), 1470)
    assert scan.acquisition.field_of_view == GRID
    np.testing.assert_allclose(scan.signals[1, 1], 3 * scan.signals[0, 0], atol=1e-5)


def test_the_argument_wins_over_the_medium_and_that_over_the_acquisition():
    expected = pat.simulate(IMAGE, RING.replace(sound_speed=1400)).signals
    np.testing.assert_array_equal(pat.simulate(IMAGE, RING, medium=pat.Medium(1400)).signals, expected)
    uneven = pat.Medium(1500 + 100 * IMAGE.values[0, 0])
    np.testing.assert_array_equal(pat.simulate(IMAGE, RING, medium=uneven, sound_speed=1400).signals, expected)
    assert pat.simulate(IMAGE, RING, medium=uneven).provenance["simulated"]["solver"] == "kspace"


def test_noise_has_its_level_and_follows_the_seed():
    clean = pat.simulate(IMAGE, RING).signals
    first, again, other = (pat.simulate(IMAGE, RING, snr=24, seed=seed).signals for seed in (1, 1, 2))
    assert 20 * np.log10(np.abs(clean).max() / (first - clean).std()) == pytest.approx(24, abs=0.3)
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_each_item_of_a_batch_can_have_its_own_noise():
    signals = torch.ones(2, 50, 200) * torch.tensor([1.0, 10.0]).view(2, 1, 1)
    noise = add_noise(signals, torch.tensor([20.0, 60.0]), torch.Generator().manual_seed(0)) - signals
    torch.testing.assert_close(noise.std((1, 2)), torch.tensor([0.1, 0.01]), rtol=0.03, atol=0)


def test_a_very_wide_element_has_no_grating_lobes():
    spot = pat.Image(np.ones((1, 1)), pat.Grid((1, 1), 1e-4, (0.02, 0.02)))
    probe = pat.array("line", elements=1, samples=1200, element_width=15e-3)
    points = pat.array("line", elements=300, pitch=5e-5, samples=1200, directional=True)
    expected = pat.simulate(spot, points).signals.mean(2, keepdims=True)
    assert norm(pat.simulate(spot, probe).signals - expected) < 0.05 * norm(expected)


def test_a_wide_element_has_the_beam_of_a_slit():
    width, angle = 1e-3, np.radians(30)
    spot = pat.Image(np.ones((1, 1)), pat.Grid((1, 1), 1e-4, 0.04 * np.array([np.sin(angle), np.cos(angle)])))
    wide, point = (
        np.abs(np.fft.rfft(pat.simulate(spot, pat.array("line", elements=1, samples=1200, **kind)).signals.ravel()))
        for kind in ({"element_width": width}, {})
    )
    frequencies = np.fft.rfftfreq(1200, 1 / 40e6)
    slit = np.cos(angle) * np.abs(np.sinc(width * np.sin(angle) * frequencies / 1500))
    assert norm(wide - slit * point) < 0.02 * norm(wide)


def test_a_band_that_the_grid_cannot_carry_is_named():
    coarse = pat.phantom("discs", pat.Grid((16, 16), 2e-4))
    with pytest.warns(pat.PatWarning, match=r"3\.75 MHz"):
        pat.simulate(coarse, RING.replace(band=(2.5e6, 7.5e6)))
    with pytest.raises(pat.PatError, match=r"3\.75 MHz"):
        pat.simulate(coarse, RING.replace(band=(10e6, 15e6)))


def test_doubtful_input_is_named():
    with pytest.warns(pat.PatWarning, match="1 of 2 detectors record nothing"):
        pat.simulate(IMAGE, RING.replace(detectors=[[3e-3, 0], [20e-3, 0]]))
    with pytest.warns(pat.PatWarning, match="1540"):
        pat.simulate(IMAGE, pat.Acquisition(detectors=RING.detectors, sampling_rate=40e6, samples=200))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"image": np.ones((24, 32))}, "pat.Image"),
        ({"image": pat.Image(np.full(GRID.shape, np.nan), GRID)}, "NaN"),
        ({"acquisition": RING.replace(samples=3)}, "record nothing"),
        ({"solver": "fdtd"}, "Choose from"),
        ({"solver": "arc", "medium": pat.Medium(attenuation=1)}, "uniform"),
        ({"snr": "loud"}, "number"),
        ({"image": pat.Image(np.broadcast_to(IMAGE.values, (10**4, 10**5, 24, 32)), GRID)}, "GB of memory"),
    ],
)
def test_bad_input_is_refused_before_any_work(changes, words):
    with pytest.raises(pat.PatError, match=words):
        next(simulate_steps(**{"image": IMAGE, "acquisition": RING} | changes))

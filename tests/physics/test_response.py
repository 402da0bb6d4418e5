import numpy as np
import pytest
from scipy import signal

import napari_pat as pat
from napari_pat.physics.response import compute_band_pass

FREQUENCIES = np.geomspace(1e3, 1e9, 100_001)


@pytest.mark.parametrize("order", [2, 4])
def test_every_band_has_unit_gain_and_its_stated_edges(order):
    for ratio in np.geomspace(1.02, 300, 40):
        low, high = 1e6 / ratio**0.5, 1e6 * ratio**0.5
        gain = compute_band_pass(FREQUENCIES, low, high, order)
        edges = FREQUENCIES[gain >= gain.max() / 2][[0, -1]]
        assert 0.975 < gain.max() < 1 + 1e-9
        assert edges == pytest.approx([low, high], rel=0.012)
        assert np.ptp(edges) == pytest.approx(high - low, rel=0.02)


@pytest.mark.parametrize("order", [2, 4])
def test_a_narrow_band_equals_scipys_butterworth_band_pass(order):
    _, response = signal.freqs(*signal.butter(order, (2.8, 5.2), "bandpass", analog=True), FREQUENCIES / 1e6)
    np.testing.assert_allclose(compute_band_pass(FREQUENCIES, 2.8e6, 5.2e6, order), np.abs(response) ** 2, atol=1e-9)


@pytest.mark.parametrize(("low", "high"), [(0.1e6, 2.5e6), (0.1e6, 7e6), (0.5e6, 5e6)])
def test_a_wide_band_is_the_one_that_the_shipped_models_were_trained_with(low, high):
    expected = 1 / ((1 + (low / FREQUENCIES) ** 4) * (1 + (FREQUENCIES / high) ** 4))
    np.testing.assert_allclose(compute_band_pass(FREQUENCIES, low, high, order=2), expected, atol=1e-12)


@pytest.mark.parametrize("solver", ["arc", "kspace"])
def test_a_simulated_60_percent_band_is_60_percent_wide(solver):
    point = pat.Image(np.ones((1, 1)), pat.Grid((1, 1), 50e-6))
    ideal = pat.Acquisition(detectors=[[2.5e-3, 0]], sampling_rate=50e6, samples=180, sound_speed=1500)
    limited, unlimited = (
        np.abs(np.fft.rfft(pat.simulate(point, acquisition, solver=solver).signals.ravel(), 500))
        for acquisition in (ideal.replace(band=(2.8e6, 5.2e6)), ideal)
    )
    bins = [28, 38, 52]  # 0.1 MHz each
    assert limited[bins] / unlimited[bins] == pytest.approx([0.5, 1, 0.5], abs=0.01)

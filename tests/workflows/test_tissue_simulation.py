import numpy as np
import pytest

import napari_pat as pat
from napari_pat.phantoms.tissues import Tissue
from napari_pat.physics.light import transport
from napari_pat.physics.light_sources import TopLight
from napari_pat.workflows.tissue_simulation import simulate_tissues

GRID = pat.Grid((30, 40), 0.4e-3)
RING = pat.array("ring", elements=4, radius=11e-3, sampling_rate=10e6, sound_speed=1500, wave_model="2d")


def test_the_pressure_follows_beers_law_and_the_sound_the_tissues_speed():
    values = np.zeros(GRID.shape, np.uint8)
    values[5:, 20:] = 7
    tissues = {0: Tissue(0, 0, 0, 1500, 1000, 0), 7: Tissue(100, 0, 0, 1800, 1000, 0)}
    scan = simulate_tissues(pat.Labels(values, GRID), RING, tissues, light={"source": "top", "photons": 20_000})
    truth = scan.layers["truth"]
    # 0.2 × 1/cm × 10 mJ/cm² is 2000 Pa at the surface.
    expected = 2000 * np.exp(-100 * (np.arange(25) + 0.5) * 0.4e-3)
    np.testing.assert_allclose(truth.values[0, 0, 5:, 20:].mean(1), expected, rtol=0.02)
    assert not truth.values[0, 0][values == 0].any()
    medium = pat.Medium(sound_speed=np.where(values, 1800, 1500))
    np.testing.assert_allclose(scan.signals, pat.simulate(truth, RING, medium=medium).signals, atol=0.1)


def test_diffusion_agrees_with_monte_carlo_away_from_an_off_centre_fibre():
    labels, tissues = pat.Labels(np.zeros(GRID.shape, int), GRID), {0: Tissue(30, 15_000, 0.9, 1500, 1000, 0)}
    light = {"source": "central", "position": (2e-3, -1e-3), "photons": 20_000}
    traced, diffused = (
        simulate_tissues(labels, RING, tissues, light=light | {"solver": solver}).layers["fluence"].values[0, 0]
        for solver in ("monte-carlo", "diffusion")
    )
    for part in (np.s_[8:18, 13:18], np.s_[19:23, 20:30]):
        assert diffused[part].mean() == pytest.approx(traced[part].mean(), rel=0.05)
    with pytest.raises(pat.PatError, match="central source"):
        simulate_tissues(labels, RING, light={"solver": "diffusion"})
    with pytest.raises(pat.PatError, match="only 0% of the light"):
        simulate_tissues(labels, RING, light=light | {"solver": "diffusion"})


def test_a_beam_is_traced_with_the_tissues_own_anisotropy_by_default():
    labels, tissues = pat.Labels(np.zeros(GRID.shape, int), GRID), {0: Tissue(50, 2000, 0.9, 1500, 1000, 0)}
    scan = simulate_tissues(labels, RING, tissues, light={"source": "top", "photons": 2000})
    expected = transport(GRID, TopLight(100), 50, 2000, 0.9, photons=2000).fluence
    np.testing.assert_allclose(scan.layers["fluence"].values[0, 0], expected, rtol=1e-5)


def test_a_class_without_properties_is_named():
    values = np.resize([0, 2, 7], GRID.shape)
    with pytest.raises(pat.PatError, match=r"Class 7 \(spleen\) has no tissue properties"):
        simulate_tissues(pat.Labels(values, GRID, classes={2: "Blood", 7: "spleen"}), RING)

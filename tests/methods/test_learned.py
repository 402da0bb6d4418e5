import numpy as np
import pytest

import napari_pat as pat
from napari_pat.methods.residual import left_out_score

RING = pat.array("hsu")
GRID = RING.field_of_view


def scores(scan, truth, method, **settings):
    return pat.evaluate(pat.reconstruct(scan, method, grid=truth.grid, **settings), truth)[["psnr", "ssim"]].mean()


def test_the_shipped_network_meets_its_figures_on_k_waves_signals(sparse_ring):
    assert scores(*sparse_ring("vessels"), "learned")["psnr"] >= 27.5
    assert scores(*sparse_ring("retina"), "learned")["psnr"] >= 25.1


@pytest.mark.parametrize("snr", [12, 24, 40])
def test_it_beats_tv_at_any_noise_level_without_being_told_it(snr):
    truth = pat.phantom("vessels", GRID, seed=500, count=3)
    scan = pat.simulate(truth, RING, snr=snr)
    assert scores(scan, truth, "learned")["psnr"] > scores(scan, truth, "tv")["psnr"] + 1


def test_two_wavelengths_keep_their_ratio_under_the_same_noise():
    values = pat.phantom("organs", GRID, seed=3).values * np.array([2, 1])[:, None, None]
    clean = pat.simulate(pat.Image(values, GRID), RING).signals
    noisy = clean + np.random.default_rng(0).normal(0, 0.01 * clean.max(), clean.shape)
    strong, weak = np.asarray(pat.reconstruct(pat.Scan(noisy, RING), "learned"))[0][:, values[0, 1] > 0.05]
    assert strong.mean() / weak.mean() == pytest.approx(2, rel=0.02)


def test_noise_alone_gives_no_vessels():
    scan = pat.simulate(pat.phantom("vessels", GRID), RING)
    noise = np.random.default_rng(0).normal(0, scan.signals.max() / 10 ** (24 / 20), (4, 32, 768))
    image = pat.reconstruct(pat.Scan(noise, RING), "learned")
    # Vessels under this noise have a brightness of 1.
    assert image.values.max() < 0.1
    assert np.min(image.provenance["residual"]) > 0.98


def test_the_slider_trades_detail_for_smoothness_on_any_grid_size():
    grid = pat.Grid((67, 45), 1e-4)
    scan = pat.simulate(pat.phantom("vessels", grid), pat.array("arc", elements=24, radius=0.008), snr=20)
    images = [pat.reconstruct(scan, "learned", smoothness=value) for value in (0.25, 1, 4)]
    variations = [sum(np.abs(np.diff(image.values, axis=axis)).sum() for axis in (-2, -1)) for image in images]
    assert np.diff(variations).max() < 0
    assert np.diff([image.provenance["residual"][0][0] for image in images]).min() > 0


@pytest.mark.parametrize("keep", [4, 8])
def test_it_predicts_the_mouses_left_out_traces_as_well_as_tv(mouse, keep):
    grid = pat.Grid((256, 256), 100e-6)
    tv = left_out_score(mouse, "tv", keep=keep, grid=grid, iterations=60)
    assert left_out_score(mouse, "learned", keep=keep, grid=grid) > tv - 0.01


def test_a_volume_is_refused():
    bowl = pat.array("hemisphere", elements=8)
    with pytest.raises(pat.PatError, match="2-D images"):
        pat.reconstruct(pat.Scan(np.zeros((8, bowl.samples)), bowl), "learned")

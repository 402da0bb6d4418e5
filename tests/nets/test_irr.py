import numpy as np
import pytest
import torch
from labelled_scans import GRID, RING
from scipy.ndimage import gaussian_filter

import napari_pat as pat
from napari_pat.nets.raster import Raster
from napari_pat.physics.setup import Setup

CPU = torch.device("cpu")


def convolutions(module):
    return sum(isinstance(layer, torch.nn.Conv2d | torch.nn.ConvTranspose2d) for layer in module.modules())


def test_the_papers_size_has_its_layers():
    network = pat.build_network("irr-net", size="paper", units=2)
    assert [convolutions(part) for part in (*network.units, network.unet, network.classifier)] == [9, 9, 26, 53]
    signals = torch.randn(1, len(RING.detectors), RING.samples)
    with torch.no_grad():
        assert network.eval()(signals, Setup(RING, GRID, CPU)).shape == (1, *GRID.shape)


def test_a_downsampled_network_restores_the_detail_finer_than_its_raster():
    grid = pat.Grid((48, 48), 0.15e-3)
    truth = np.ones(grid.shape, np.float32) * (np.linalg.norm(grid.points(), axis=-1) < 3e-3)
    truth[10:38, [20, 26]] = 3
    ring = pat.array("ring", elements=64, radius=8e-3, sampling_rate=20e6, sound_speed=1500, wave_model="2d")
    signals, setup = torch.tensor(pat.simulate(pat.Image(truth, grid), ring).signals[0]), Setup(ring, grid, CPU)
    smooth = torch.tensor(gaussian_filter(truth, 3))[None]
    restored = pat.build_network("irr-net", downsampling=4).restore_detail(smooth, signals, setup)[0].numpy()
    reference = pat.reconstruct(pat.Scan(signals.numpy(), ring), "model-based", grid=grid).values[0, 0]
    assert np.linalg.norm(restored - reference) < 0.7 * np.linalg.norm(smooth[0].numpy() - reference)
    assert restored[24, [20, 26]].min() > 1.3 * restored[24, 23] and smooth[0, 24, 20] < 1.05 * smooth[0, 24, 23]


def test_a_moved_scene_is_what_the_moved_array_records():
    grid = pat.Grid((48, 48), 0.2e-3)
    blob = np.exp(-np.square(grid.points() - (1.5e-3, -0.5e-3)).sum(-1) / 0.6e-3**2)
    angle, shift = 0.7, np.array([0.05, -0.08])
    raster = Raster(Setup(RING, grid, CPU), False, torch.tensor([[angle, -1, *shift]], dtype=torch.float32))
    moved = raster.sample(torch.tensor(blob, dtype=torch.float32)[None, None], grid)[0, 0].numpy()
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    array = RING.replace(detectors=(RING.detectors - shift * 9.6e-3) @ turn * (-1, 1))
    before, after = (pat.simulate(pat.Image(x, grid), a).signals for x, a in ((blob, RING), (moved, array)))
    assert np.linalg.norm(after - before) / np.linalg.norm(before) < 0.06  # bilinear sampling blurs a little


@pytest.mark.parametrize("acquisition", [RING, pat.array("catheter", radius=1e-3, depth=5e-3, sampling_rate=20e6)])
def test_restoring_undoes_sampling(acquisition):
    grid = pat.Grid((60, 72), 0.15e-3, center=(0.3e-3, 0))
    blob = np.exp(-np.square(grid.points() - (-2.4e-3, 0.6e-3)).sum(-1) / 0.6e-3**2)
    raster = Raster(Setup(acquisition, grid, CPU), True, torch.tensor([[0, 1, 0, 0], [2.0, -1, 0.05, 0]]))
    maps = torch.tensor(blob, dtype=torch.float32).expand(2, 1, -1, -1)
    assert (raster.restore(raster.sample(maps, grid), grid) - maps).abs().max() < 0.07

import numpy as np
import pytest
import torch

import napari_pat as pat
from napari_pat.methods.restoration import restore_residual
from napari_pat.physics.conditioning import Filters
from napari_pat.physics.setup import Setup

GRID = pat.Grid((62, 65), 1e-4)
RING = pat.array("ring", elements=96, radius=0.006, sampling_rate=20e6, sound_speed=1500)
SETUP = Setup(RING, GRID, torch.device("cpu"))
ROWS, COLUMNS = np.indices(GRID.shape)
BODY = (np.hypot(ROWS - 30, COLUMNS - 33) < 22).astype(np.float32)
VESSEL = (np.hypot(ROWS - 25, COLUMNS - 38) < 1.5).astype(np.float32)


def restore(image, truth, setup=SETUP):
    signals = torch.tensor(np.asarray(pat.simulate(pat.Image(truth, GRID), RING, snr=20).signals)[0])
    return restore_residual(torch.tensor(image)[None], signals, setup)[0].numpy()


def test_an_erased_vessel_returns():
    assert restore(BODY, BODY + 2 * VESSEL)[VESSEL > 0].mean() > 1 + 0.3 * 2


@pytest.mark.parametrize("gain", [0.6, 1.4])
def test_a_wrong_level_is_corrected(gain):
    assert restore(gain * BODY, BODY)[20:41, 23:44].mean() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("filters", [Filters(), Filters(low=4e6)])
def test_noise_is_not_added_to_the_true_image(filters):
    restored = restore(BODY, BODY, Setup(RING, GRID, torch.device("cpu"), filters))
    assert np.sqrt(np.mean((restored - BODY) ** 2)) < 0.01

import numpy as np
import pytest

import napari_pat as pat

GRID = pat.Grid((96, 96), 1e-4)
ARRAYS = {
    "sparse ring": pat.array("ring", elements=32, radius=0.008, sampling_rate=20e6, wave_model="2d"),
    "wide arc": pat.array("arc", elements=96, radius=0.03, coverage=270, sampling_rate=20e6, band_high=5e6),
    "half ring": pat.array("arc", elements=48, radius=0.012, coverage=180, sampling_rate=20e6),
}


@pytest.mark.filterwarnings("ignore:This array sees")
@pytest.mark.parametrize("array", ARRAYS)
@pytest.mark.parametrize(("kind", "settings", "start"), [("vessels", {}, 1410), ("discs", {"objects": 3}, 1530)])
def test_the_speed_is_found_from_sixty_off(array, kind, settings, start):
    truth = pat.phantom(kind, GRID, seed=11, **settings)
    signals = pat.simulate(truth, ARRAYS[array], sound_speed=1470, snr=26).signals
    assert pat.autofocus(pat.Scan(signals, ARRAYS[array].replace(sound_speed=start))) == pytest.approx(1470, abs=3)


def test_the_mouse_is_focused_from_a_wrong_start(mouse):
    assert 1455 <= pat.autofocus(mouse.replace(acquisition=mouse.acquisition.replace(sound_speed=1540))) <= 1490


def test_empty_signals_are_refused():
    ring = ARRAYS["sparse ring"]
    with pytest.raises(pat.PatError, match="nothing to focus on"):
        pat.autofocus(pat.Scan(np.zeros((32, ring.samples)), ring))

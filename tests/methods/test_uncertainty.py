import numpy as np
import pytest
from scipy.stats import spearmanr

import napari_pat as pat
from napari_pat.cli import main

GRID = pat.Grid((48, 48), 1e-4)
RING = pat.array("ring", elements=16, radius=0.004, sampling_rate=20e6, sound_speed=1500)
TRUTH = pat.phantom("vessels", GRID, seed=21, count=3)
SCAN = pat.simulate(TRUTH, RING, snr=20)


@pytest.fixture(scope="module")
def uncertainty():
    return pat.estimate_uncertainty(SCAN)


def test_the_uncertainty_follows_the_true_error_in_rank_and_size(uncertainty):
    error = np.abs(pat.reconstruct(SCAN, "learned").values - TRUTH.values)
    assert spearmanr(uncertainty.values.ravel(), error.ravel()).statistic > 0.6
    assert 0.5 < np.linalg.norm(uncertainty.values) / np.linalg.norm(error) < 2


def test_the_command_writes_it(uncertainty, tmp_path):
    path, output = pat.write(tmp_path / "scan.pat", SCAN), tmp_path / "uncertainty.ome.tif"
    with pytest.raises(SystemExit) as end:
        main(["reconstruct", str(path), "--method=learned", "--uncertainty", f"--out={output}"])
    assert end.value.code == 0
    assert pat.read(output).provenance["kind"] == "uncertainty"
    np.testing.assert_allclose(pat.read(output), uncertainty, atol=1e-4)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"method": "tv"}, "'tv' has no uncertainty"),
        ({"exclude": range(9)}, "at least 8 usable detectors, not 7"),
        ({"smoothnes": 2}, "smoothnes"),
    ],
)
def test_bad_arguments_are_named(arguments, cause):
    with pytest.raises(pat.PatError, match=cause):
        pat.estimate_uncertainty(SCAN, **arguments)

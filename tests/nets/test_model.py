import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

import napari_pat as pat
from napari_pat.nets.model import SHIPPED
from napari_pat.nets.muon import Muon

GRID = pat.Grid((24, 28), 2e-4)
RING = pat.array("ring", sound_speed=1500, elements=12, radius=0.005, sampling_rate=10e6)
SCAN = pat.simulate(pat.phantom("discs", GRID), RING, snr=30)
VERSIONS = Path(__file__).parent / "versions"


@pytest.fixture(scope="module")
def model():
    data = pat.Dataset.simulated("discs", RING, grid=GRID, count=10)
    return pat.train("unrolled", data, epochs=2, stages=1, high_cut=3e6)


@pytest.fixture
def path(model, tmp_path):
    return pat.write(tmp_path / "modèle 1.safetensors", model)


def test_a_saved_model_describes_itself_and_gives_the_same_image_in_a_fresh_process(model, path, tmp_path):
    loaded = pat.read(path)
    assert (loaded.acquisition, loaded.grid, loaded.description.training["data"]["images"]) == (RING, GRID, "discs")
    pat.write(tmp_path / "scan.pat", SCAN)
    command = ["reconstruct", tmp_path / "scan.pat", "--method", path, "--out", tmp_path / "image.ome.tif"]
    subprocess.run([sys.executable, "-c", "from napari_pat.cli import main; main()", *command], check=True)
    image = pat.read(tmp_path / "image.ome.tif")
    np.testing.assert_allclose(image, pat.reconstruct(SCAN, model), atol=1e-5)
    assert (image.provenance["model"]["digest"], image.provenance["settings"]["high_cut"]) == (model.digest, 3e6)


def test_a_model_file_of_version_1_opens():
    model = pat.load_model(VERSIONS / "model_v1.safetensors")
    assert (model.description.format, model.acquisition, model.grid) == (1, RING, GRID)
    assert np.corrcoef(np.ravel(pat.reconstruct(SCAN, model)), np.ravel(SCAN.layers["truth"]))[0, 1] > 0.8


@pytest.mark.parametrize(
    ("changes", "arguments", "cause"),
    [
        ({"detectors": RING.detectors[:8]}, {}, "12 detectors, but this scan has 8"),
        ({"detectors": 1.3 * RING.detectors}, {}, "detector positions"),
        ({"sampling_rate": 20e6}, {}, "10 MHz, but this scan has 20 MHz"),
        ({"wave_model": "2d"}, {}, "wave model"),
        ({"impulse_response": [0, 1, 0.5]}, {}, "impulse response"),
        ({}, {"sound_speed": 1400}, "1455 to 1545 m/s, but this scan has 1400"),
        ({}, {"grid": pat.Grid((24, 28), 1e-4)}, "pixels of 200 µm"),
        ({}, {"high_cut": 2e6}, "high_cut"),
    ],
)
def test_a_scan_that_the_model_does_not_fit_is_refused(model, changes, arguments, cause):
    acquisition = RING.replace(**changes)
    scan = pat.Scan(SCAN.signals[:, :, : len(acquisition.detectors)], acquisition)
    with pytest.raises(pat.PatError, match=cause):
        pat.reconstruct(scan, model, **arguments)


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content[: len(content) // 2],
        lambda content: content[:-9] + bytes([content[-9] ^ 1]) + content[-8:],
        lambda content: b"\xff" * 8 + content[8:],
        lambda content: content.replace(b'format\\":1', b'format\\":9'),
        lambda content: content.replace(b'stages\\":1', b'stages\\":2'),
        lambda content: b"",
    ],
)
def test_a_damaged_model_is_named(path, damage):
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(pat.PatError, match=r"modèle 1.* damaged"):
        pat.reconstruct(SCAN, path)


def test_another_programs_weights_are_refused(tmp_path):
    save_file({"weight": np.ones(3)}, path := tmp_path / "other.safetensors")
    with pytest.raises(pat.PatError, match="not a napari-pat model"):
        pat.load_model(path)


def test_the_shipped_weights_are_small_and_saw_only_drawn_images_on_random_arrays():
    training = pat.load_model().description.training
    assert SHIPPED.stat().st_size < 15e6
    assert training["images"].startswith("procedural") and training["arrays"] == "random"
    assert "/" not in json.dumps(pat.load_model().description.training)


def test_muon_steps_by_an_orthogonal_matrix():
    kernel = torch.zeros(6, 4, 3, 3, requires_grad=True)
    kernel.grad = torch.randn(6, 4, 3, 3, generator=torch.Generator().manual_seed(0)) * torch.arange(1.0, 7).view(
        6, 1, 1, 1
    )
    Muon([kernel], lr=1).step()
    left, _, right = torch.linalg.svd(kernel.grad.flatten(1), full_matrices=False)
    assert torch.linalg.matrix_norm(kernel.detach().flatten(1) + left @ right, 2) < 0.35

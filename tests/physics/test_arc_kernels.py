"""One battery for every implementation of the arc kernels, against the definition in float64."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.linalg import norm
from scipy.ndimage import zoom

import napari_pat as pat
from napari_pat.backend.triton_guard import avoid_triton_clash
from napari_pat.physics import arc_numba, arc_symmetry, arc_torch
from napari_pat.physics.arc_geometry import ArcGeometry
from napari_pat.physics.arc_table import ArcTable

CPU = torch.device("cpu")
GPU = torch.device("cuda") if torch.cuda.is_available() else CPU
if GPU == CPU:
    os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is imported


@pytest.fixture(params=["numba", "torch", "triton"])
def create_kernels(request, monkeypatch):
    """Return the kernels' class and device, with limits so low that small problems take several steps and tasks."""
    monkeypatch.setattr(arc_numba, "_PAIRS_PER_STEP", 1)
    monkeypatch.setattr(arc_numba, "_PAIRS_PER_TASK", 1)
    monkeypatch.setattr(arc_torch, "_BLOCK_ELEMENTS", 5000)
    if request.param == "triton":
        avoid_triton_clash()
        pytest.importorskip("triton")
        from napari_pat.physics.arc_triton import TritonKernels

        return TritonKernels, GPU
    return (arc_numba.NumbaKernels, CPU) if request.param == "numba" else (arc_torch.TorchKernels, GPU)


@pytest.fixture
def three_threads(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)


def create_geometry(shape, detector_count, directional=False, lattice=None, device=CPU):
    """Random detectors in and around the grid. One lies on a pixel, and one is skipped."""
    rng = np.random.default_rng(detector_count)
    parameters = np.zeros((detector_count, 8))
    parameters[1:, :3] = rng.uniform(-60, 150, (detector_count - 1, 3))
    parameters[:, 3] = rng.uniform(4, 12, detector_count)
    normals = rng.normal(size=(detector_count, 3))
    parameters[:, 4:7] = directional * normals / norm(normals, axis=1, keepdims=True)
    parameters[:, 7] = rng.random(detector_count) < 0.3 if directional else 1
    parameters[2:3, 4:] = 0
    extra_paths = lattice and torch.tensor(rng.uniform(-3, 3, (detector_count, *lattice)), device=device).float()
    return ArcGeometry(shape, 420, torch.tensor(parameters, device=device).float(), directional, extra_paths)


def compute_reference(geometry, images, arcs):
    """Return S images and Sᵀ arcs."""
    points = 4 * np.indices(geometry.volume_shape).reshape(3, -1)[::-1].T
    sums, backprojection = np.zeros(arcs.shape), np.zeros((len(images), len(points)))
    for detector, row in enumerate(geometry.parameters.cpu().double().numpy()):
        distances = norm(points - row[:3], axis=1)
        radii = distances + row[3]
        if geometry.extra_paths is not None:
            lattice = geometry.extra_paths[detector].cpu().double().numpy()
            radii += zoom(lattice, np.divide(geometry.shape, lattice.shape), order=1, mode="nearest").ravel()
        gains = ((points - row[:3]) @ row[4:7] / distances.clip(min=1e-3) + row[7]).clip(min=0)
        matrix = (1 - abs(radii - np.arange(geometry.radius_count)[:, None])).clip(min=0) * gains
        sums[:, detector] = images.reshape(len(images), -1) @ matrix.T
        backprojection += arcs[:, detector] @ matrix
    return sums, backprojection.reshape(images.shape)


def assert_matches_reference(kernels, batch_size):
    geometry, rng = kernels.geometry, np.random.default_rng(0)
    images = rng.normal(size=(batch_size, *geometry.shape)) * (rng.random(geometry.shape) < 0.8)
    arcs = rng.normal(size=(batch_size, len(geometry.parameters), geometry.radius_count))
    results = (
        kernels.forward(geometry.parameters.new_tensor(images)),
        kernels.adjoint(geometry.parameters.new_tensor(arcs)),
    )
    for result, expected in zip(results, compute_reference(geometry, images, arcs), strict=True):
        assert result.shape == expected.shape
        assert norm(result.cpu().numpy() - expected) < 3e-5 * norm(expected)


@pytest.mark.parametrize(
    ("shape", "detector_count", "batch_size", "directional", "lattice"),
    [
        ((1, 1), 1, 1, False, None),
        ((35, 37), 9, 1, False, None),
        ((7, 5), 17, 9, False, None),
        ((9, 35), 9, 2, True, None),
        ((6, 40), 5, 1, False, (4, 9)),
        ((3, 5, 34), 4, 3, False, None),
        ((5, 4, 6), 10, 1, True, (3, 4, 2)),
        ((1, 4, 1), 3, 1, False, (1, 2, 1)),
    ],
)
@pytest.mark.usefixtures("three_threads")
def test_kernels_match_the_definition(create_kernels, shape, detector_count, batch_size, directional, lattice):
    kernels_class, device = create_kernels
    geometry = create_geometry(shape, detector_count, directional, lattice, device)
    assert_matches_reference(kernels_class(geometry), batch_size)


def test_radii_outside_the_range_are_clamped(create_kernels):
    kernels_class, device = create_kernels
    parameters = torch.tensor([[0, 0, 0, offset, 0, 0, 0, 1] for offset in (-1e6, 1e6)], device=device)
    arcs = kernels_class(ArcGeometry((2, 3), 5, parameters)).forward(parameters.new_ones(1, 2, 3))
    assert arcs.tolist() == [[[6, 0, 0, 0, 0], [0, 0, 0, 6, 0]]]


@pytest.mark.parametrize(
    ("acquisition", "grid", "symmetry_count"),
    [
        (pat.array("ring", elements=24, radius=4e-3), pat.Grid((9, 9), 2e-4), 8),
        (pat.array("ring", elements=24, radius=4e-3), pat.Grid((9, 8), 2e-4), 4),
        (pat.array("ring", elements=12, radius=4e-3), pat.Grid((8, 8), 2e-4, (0, 1e-3)), 2),
        (pat.array("arc", elements=9, radius=4e-3, directional=True), pat.Grid((6, 9), 2e-4), 2),
        (pat.array("plane"), pat.Grid((2, 3, 3), 2e-4, (0, 0, 3e-3)), 8),
        (pat.array("ring", elements=8, radius=4e-3), pat.Grid((6, 6), 2e-4, (1e-6, 2e-6)), 1),
        (pat.array("ring", elements=8).replace(delays=1e-8 * np.arange(8)), pat.Grid((6, 6), 2e-4), 1),
    ],
)
def test_symmetries_are_found_and_change_no_result(monkeypatch, acquisition, grid, symmetry_count):
    monkeypatch.setattr(arc_symmetry, "_MIN_PAIRS", 0)
    geometry = ArcTable(acquisition, grid, None, CPU, torch.float32).geometry
    assert len(arc_symmetry.find_symmetries(geometry)[0]) == symmetry_count
    assert_matches_reference(arc_numba.NumbaKernels(geometry), 1 if geometry.directional else 3)


def apply_normal_operator(seed):
    kernels = arc_numba.NumbaKernels(create_geometry((200, 200), 40))
    images = torch.from_numpy(np.random.default_rng(seed).random((1, 200, 200), np.float32))
    return kernels.adjoint(kernels.forward(images)).numpy()


def test_cpu_results_are_bitwise_equal_for_any_thread_count_and_concurrent_callers(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    expected = [apply_normal_operator(seed) for seed in range(4)]
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    with ThreadPoolExecutor(4) as callers:
        np.testing.assert_array_equal(list(callers.map(apply_normal_operator, range(4))), expected)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks safely")
@pytest.mark.filterwarnings("ignore:.*use of fork")
@pytest.mark.usefixtures("three_threads")
def test_a_forked_process_runs_the_cpu_kernels():
    expected = apply_normal_operator(0)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(apply_normal_operator, (0,)).get(timeout=60), expected)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux's loader shares symbols between libraries")
def test_triton_imports_after_the_llvm_that_mesa_loads():
    library = next(Path("/usr/lib").glob("*/libLLVM*.so*"), None)
    if library is None or find_spec("triton") is None:
        pytest.skip("needs Triton and the system's LLVM")
    code = (
        "import ctypes, sys; ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL);"
        "from napari_pat.backend.triton_guard import avoid_triton_clash; avoid_triton_clash(); import triton"
    )
    assert subprocess.run([sys.executable, "-c", code, library], check=False).returncode == 0

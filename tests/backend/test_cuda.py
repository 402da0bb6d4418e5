"""CUDA graphs, transfers and repeatability. These run only where there is a CUDA device."""

import gc
import warnings
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import numpy as np
import pytest
import torch
from numpy.linalg import norm

import napari_pat as pat
from napari_pat.backend import graphs
from napari_pat.core.stack import LazyStack
from napari_pat.methods.tv import TV
from napari_pat.physics import arc_table
from napari_pat.physics.setup import Setup

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
GRID = pat.Grid((120, 128), 1e-4)
# The tolerances in docs/reconstruction.md, on the norm of the difference.
REPEAT_TOLERANCES = {"backprojection": 0, "time-reversal": 0, "model-based": 1e-5, "tv": 1e-5, "learned": 1e-3}


@pytest.fixture(autouse=True)
def _enable_fast_cuda(monkeypatch):
    monkeypatch.setenv("NAPARI_PAT_FAST_CUDA", "1")


@pytest.fixture(scope="module")
def scans():
    ring = pat.array("ring", elements=96, radius=0.012, sampling_rate=20e6, sound_speed=1500)
    return [
        pat.simulate(pat.phantom("organs", GRID, seed=seed), ring, snr=30, seed=seed, device="cpu") for seed in range(2)
    ]


def reconstruct(scan, method="backprojection", device="cuda"):
    return np.asarray(pat.reconstruct(scan, method, grid=GRID, device=device, calibration=None))


def test_cuda_uses_the_triton_kernels(scans):
    pytest.importorskip("triton")
    geometry = Setup(scans[0].acquisition, GRID, torch.device("cuda")).table.geometry
    assert type(arc_table.create_kernels(geometry)).__name__ == "TritonKernels"


@pytest.mark.parametrize(("method", "tolerance"), REPEAT_TOLERANCES.items())
def test_graphs_repeat_the_eager_result_for_new_signals_and_from_several_threads(monkeypatch, scans, method, tolerance):
    with monkeypatch.context() as patch:
        patch.setattr(graphs, "_MAX_ELEMENTS", 0)
        expected = [reconstruct(scan, method) for scan in scans]
    with ThreadPoolExecutor(3) as threads:
        results = list(threads.map(lambda scan: reconstruct(scan, method), scans * 6))
    assert max(norm(a - b) / norm(b) for a, b in zip(results, expected * 6, strict=True)) <= tolerance


def test_a_graph_keeps_the_cached_tensors_that_it_reads(scans):
    table = Setup(scans[0].acquisition, GRID, torch.device("cuda")).table
    function = graphs.GraphedFunction(lambda x: [x + table.derived("ones", lambda: torch.ones(9, device="cuda"))])
    zeros = torch.zeros(9, device="cuda")
    for _ in range(3):
        function(zeros)
    arc_table._cache.clear()
    gc.collect()
    overwritten = [torch.full((9,), 7.0, device="cuda") for _ in range(1000)]
    assert function(zeros)[0].tolist() == [1] * len(overwritten[0])


def test_iterations_do_not_synchronise(scans):
    setup = Setup(scans[0].acquisition, GRID, torch.device("cuda"))
    job = TV(iterations=60).steps(torch.tensor(scans[0].signals[0], device="cuda"), setup)
    next(job)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        assert list(islice(job, 100))[-1].message == "iteration 56"
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("lazy", [False, True])
def test_prefetched_blocks_keep_their_order(scans, lazy):
    gains = np.arange(1, 141, dtype=np.float32).reshape(70, 2, 1, 1)
    signals = gains * scans[0].signals
    stack = LazyStack(lambda frames, columns: signals[np.ix_(frames, columns)], signals.shape) if lazy else signals
    expected = gains * reconstruct(scans[0], device="cpu")
    result = reconstruct(pat.Scan(stack, scans[0].acquisition))
    assert (norm(result - expected, axis=(2, 3)) < 1e-4 * norm(expected, axis=(2, 3))).all()

"""The targets for an H100, on simulated signals of an MSOT scanner and a bowl. It needs neither real files nor napari.

Times run from signals in the host's memory to images there. NAPARI_PAT_DEVICE=cpu tries the script without a GPU.
Arguments select among the parts `planes`, `volume` and `waves`.
"""

import os
import sys
from functools import partial
from itertools import count

import inputs
import numpy as np
import torch
from harness import conclude, report, seconds, steady_seconds, unavailable
from machine import over_its_ffts

import napari_pat as pat
from napari_pat.physics.device import choose_device

STACK = 256


def main():
    os.environ.setdefault("NAPARI_PAT_FAST_CUDA", "1")
    device = choose_device()
    if device.type == "cpu" and not os.environ.get("NAPARI_PAT_DEVICE"):
        unavailable("There is no GPU.")
    print(torch.cuda.get_device_name(device) if device.type == "cuda" else device)
    parts = {"planes": time_planes, "volume": time_volume, "waves": time_waves}
    for name in sys.argv[1:] or parts:
        parts[name]()
    conclude()


def time_planes():
    grid = pat.Grid((333, 333), 75e-6)
    scan = pat.simulate(pat.phantom("organs", grid, seed=1), pat.array("invision-256"), snr=30)
    stack = pat.Scan(scan.signals.repeat(STACK, axis=0), scan.acquisition)
    fine, speeds = pat.Grid((416, 416), 60e-6), count(1450, 0.25)
    for name, work, frames, target, tolerance in (
        ("backprojection", partial(pat.reconstruct, scan), 1, 0.7, 1e-4),
        ("backprojection, at a new speed", lambda: pat.reconstruct(scan, sound_speed=next(speeds)), 1, None, None),
        ("backprojection, each frame of a stack", partial(pat.reconstruct, stack), STACK, 0.1, None),
        ("model-based", partial(pat.reconstruct, scan, "model-based"), 1, 15, 1e-3),
        ("tv", partial(pat.reconstruct, scan, "tv"), 1, None, 1e-3),
        ("learned at 416²", partial(pat.reconstruct, scan, "learned", grid=fine), 1, 12, 1e-2),
    ):
        for _ in range(4):  # until the kernels are compiled and the graphs captured
            result = work().values
        report(name, 1e3 * steady_seconds(work, budget=0.5) / frames, "ms", at_most=target)
        if tolerance:
            expected = work(device="cpu").values
            difference = np.linalg.norm(result - expected) / np.linalg.norm(expected)
            report("  difference from the CPU", difference, at_most=tolerance)


def time_volume():
    scan = inputs.simulate_bowl(pat.Grid((128, 256, 256), 1e-4), 1024)
    work = partial(pat.reconstruct, scan, "model-based", iterations=20)
    report("1024 detectors to 256 × 256 × 128, 20 iterations, first call", seconds(work), "s")
    report("  later calls", seconds(work, 2), "s", at_most=0.8)
    if torch.cuda.is_available():
        report("  peak memory of the GPU", torch.cuda.max_memory_allocated() / 1e9, "GB")


def time_waves():
    for side in (128, 256):
        grid = pat.Grid((side, side), 6.4e-3 / side)
        body = np.linalg.norm(grid.points(), axis=-1) < 2.5e-3
        medium = pat.Medium(np.where(body, 1600, 1500), np.where(body, 1100, 1000))
        ring = pat.array("hsu", sampling_rate=100e6 * side / 128)
        work = partial(pat.simulate, pat.phantom("vessels", grid, seed=1), ring, medium=medium)
        report(f"The wave solver at {side}², over its FFTs alone", over_its_ffts(work), at_most=1.5)


if __name__ == "__main__":
    main()

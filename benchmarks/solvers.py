"""The iterative methods and volumes on a CPU, in units of PATATO's back-projection and beside gapat.

With NAPARI_PAT_BASELINE_SRC set to the `src` directory of another version, it also reports the speed-up over that one.
Arguments select among the parts `mouse`, `fine`, `volume`, `gapat` and `backprojection`. Each runs in fresh processes.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from itertools import count
from pathlib import Path
from unittest.mock import patch

import inputs
import numpy as np
from harness import conclude, data_folder, peak_memory, peer_python, report, run_script, seconds

import napari_pat as pat

MOUSE_GRID, VOLUME_GRID = pat.Grid((333, 333), 75.226e-6), pat.Grid((56, 96, 96), 1.5e-4)
STACK = 16
reconstruct = partial(pat.reconstruct, device="cpu")


def read_mouse(frame_count=1):
    scan = pat.read(data_folder() / "ithera" / "Scan_9")
    return pat.Scan(np.repeat(np.asarray(scan.signals), frame_count, 0), scan.acquisition)


def measure_mouse(method):
    run, stack = partial(reconstruct, read_mouse(), method, grid=MOUSE_GRID), read_mouse(STACK)
    reconstruct(read_mouse(), grid=MOUSE_GRID)  # loads the libraries
    result = {"first": seconds(run), "one": seconds(run, 3)}
    run_stack = partial(reconstruct, stack, method, grid=MOUSE_GRID)
    result["stack"] = min(seconds(run_stack) for _ in range(2)) / STACK
    converged = run(iterations=250).values
    return result | {"error": float(np.linalg.norm(run().values - converged) / np.linalg.norm(converged))}


def measure_fine():
    name = "96 → 1024²"
    kind, settings = inputs.array_of(name)
    truth = pat.phantom("vessels", inputs.grid_of(name), seed=inputs.SEED)
    scan = pat.simulate(truth, pat.array(kind, sound_speed=1500, **settings), snr=30, seed=inputs.SEED, device="cpu")
    images = []
    times = [seconds(lambda: images.append(reconstruct(scan, "model-based"))) for _ in range(2)]
    return {"first": times[0], "later": times[1], "psnr": pat.evaluate(images[0], truth)["psnr"][0]}


def measure_volume(scan_path, target=0):
    """Time model-based, with its set-up, until it stops or its objective falls to `target`."""
    import torch

    from napari_pat.methods.model_based import ModelBased
    from napari_pat.methods.plan import Plan
    from napari_pat.physics.fit import Fit

    method = ModelBased(iterations=1000 if target else None)
    (batch,) = Plan(pat.read(scan_path), method, device="cpu").batches(np.arange(1), np.arange(1))

    def compute_objective(x):
        fit = Fit.of(batch.setup)
        roughness = sum(torch.diff(x, dim=axis).square().sum() for axis in (1, 2, 3))
        misfit = (fit(x) - fit.data(batch.signals)).square().sum()
        return float(misfit + method.regularization * fit.sensitivity.mean() * roughness)

    job, durations, target = method.steps(batch.signals, batch.setup), [], float(target)
    while True:
        start = time.perf_counter()
        try:
            get_images = next(job).preview
        except StopIteration as end:
            durations.append(time.perf_counter() - start)
            objective = compute_objective(end.value.images)
            break
        durations.append(time.perf_counter() - start)
        if (
            target
            and get_images
            and len(durations) % 4 == 0
            and (objective := compute_objective(get_images())) <= target
        ):
            break
    return {
        "total": sum(durations),
        "iteration": np.median(durations[-4:]),
        "objective": objective,
        "memory": peak_memory(),
    }


def measure_volume_backprojection(scan_path):
    run = partial(reconstruct, pat.read(scan_path))
    run()
    return seconds(run, 3)


def measure_backprojection():
    run, stack, speeds = partial(reconstruct, read_mouse(), grid=MOUSE_GRID), read_mouse(4 * STACK), count(1440)
    return {
        "one frame": seconds(run, 25),
        "at a new speed": seconds(lambda: run(sound_speed=next(speeds)), 25),
        "each frame of a stack": seconds(lambda: reconstruct(stack, grid=MOUSE_GRID), 3) / (4 * STACK),
        "start to first image": seconds(start_and_reconstruct, 5),
    }


def start_and_reconstruct():
    code = "import sys, napari_pat as pat; pat.reconstruct(pat.read(sys.argv[1]), device='cpu')"
    subprocess.run([sys.executable, "-c", code, data_folder() / "ithera" / "Scan_9"], check=True)


def run_current(function, *arguments):
    return run_script(sys.executable, __file__, function.__name__, *arguments)


def run_baseline(function, *arguments):
    """Return the result of `function` in the baseline version, or None if none is set."""
    if source := os.environ.get("NAPARI_PAT_BASELINE_SRC"):
        with patch.dict(os.environ, PYTHONPATH=os.pathsep.join([source, os.environ.get("PYTHONPATH", "")])):
            return run_current(function, *arguments)


def measure_unit(directory):
    """Return the seconds of PATATO's back-projection of one frame of the mouse."""
    from study import patato_scan

    script = Path(__file__).with_name("reconstruction_patato.py")
    unit = run_script(peer_python("patato"), script, "one_frame", patato_scan(directory / "mouse.hdf5", 1))
    report("P, PATATO's back-projection of one frame", unit, "s")
    return unit


def main(parts, directory):
    unit = measure_unit(directory) if "mouse" in parts else None
    for method, target in (("model-based", 1), ("tv", 1.5)) if unit else ():
        result = run_current(measure_mouse, method)
        report(f"{method}, mouse at 333²", result["one"] / unit, "P", at_most=target)
        report("  with its set-up", result["first"] / unit, "P")
        report("  each plane of a stack", result["stack"] / unit, "P", at_most=0.5 if target == 1 else None)
        report("  distance from the converged image", 100 * result["error"], "%", at_most=2)
    if "fine" in parts:
        result, baseline = run_current(measure_fine), run_baseline(measure_fine)
        for key, name in (("later", "model-based, 96 detectors to 1024²"), ("first", "  with its set-up")):
            report(name, result[key], "s")
            if baseline:
                report("    times faster than the baseline", baseline[key] / result[key], at_least=8)
        if baseline:
            report("  PSNR over the baseline's", result["psnr"] - baseline["psnr"], "dB")
    if parts & {"volume", "gapat"}:
        scan = inputs.simulate_bowl(VOLUME_GRID, 1024)
        pat.write(scan_path := directory / "volume.pat", scan)
    if "volume" in parts:
        result = run_current(measure_volume, scan_path)
        report("model-based, 1024 detectors to 56 × 96 × 96, with its set-up", result["total"], "s")
        report("  one iteration", result["iteration"] / (unit or 1), "P" if unit else "s", at_most=unit and 1.5)
        report("  peak memory", result["memory"], "GB", at_most=1.5)
        if baseline := run_baseline(measure_volume, scan_path, result["objective"]):
            report("  one iteration, times faster than the baseline", baseline["iteration"] / result["iteration"])
            report("  times faster to the same objective", baseline["total"] / result["total"], at_least=20)
    if "gapat" in parts:
        arrays = {
            "signals": scan.signals[0, 0],
            "detectors": scan.acquisition.detectors,
            "spacing": VOLUME_GRID.spacing,
        }
        np.savez(directory / "volume.npz", shape=VOLUME_GRID.shape, rate=scan.acquisition.sampling_rate, **arrays)
        peer = run_script(peer_python("gapat"), Path(__file__).with_name("solvers_gapat.py"), directory / "volume.npz")
        duration = run_current(measure_volume_backprojection, scan_path)
        report("backprojection, 1024 detectors to 56 × 96 × 96", duration, "s")
        report("  times faster than gapat, less its start-up and compilation", peer / duration, at_least=2)
    if "backprojection" in parts:
        result, baseline = run_current(measure_backprojection), run_baseline(measure_backprojection)
        for name, duration in result.items():
            report(f"backprojection, {name}", 1e3 * duration, "ms")
            if baseline:
                report("  times faster than the baseline", baseline[name] / duration, at_least=0.95)
    conclude()


if __name__ == "__main__":
    if sys.argv[1:] and sys.argv[1].startswith("measure_"):
        print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            main(set(sys.argv[1:] or ("mouse", "fine", "volume", "gapat", "backprojection")), Path(scratch))

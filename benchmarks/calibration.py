"""Accuracy and speed of calibration, on the real mice, k-Wave's phantoms and simulations."""

import sys
import warnings
from pathlib import Path

import numpy as np
from harness import conclude, data_folder, peak_memory, report, seconds

import napari_pat as pat
from napari_pat.methods.calibration.auto import get_auto_calibration

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from scanner_faults import add_trigger_pulse, measure_angle, read_ring512, rotate_phase

FIRST_SEED = 100  # the estimators' constants were chosen on seeds below 20


def measure_speed(ring_mouse, invision_mouse):
    pat.calibrate(ring_mouse, sound_speed_map=True)  # loads the modules and the kernels
    for name, scan, limit in (("512 detectors", ring_mouse, 500), ("Scan_9", invision_mouse, None)):
        duration = seconds(lambda scan=scan: get_auto_calibration(scan.replace()), 5)
        report(f"auto, {name}", 1e3 * duration, "ms", at_most=limit)
    report("calibrate with a map", seconds(lambda: pat.calibrate(ring_mouse, None, True), 3), "s", at_most=5)
    report("peak memory", peak_memory(), "GB", at_most=1.5)


def measure_maps(ring_mouse):
    single = pat.reconstruct(ring_mouse)
    mapped = pat.reconstruct(ring_mouse, grid=single.grid, calibration=pat.calibrate(ring_mouse, None, True))
    energies = [sum(np.square(np.diff(one.values, axis=axis)).sum() for axis in (2, 3)) for one in (single, mapped)]
    report("ring mouse: pixel", 1e6 * single.grid.spacing, "µm", at_most=120)
    report("ring mouse: gradient energy, map over one speed", energies[1] / energies[0], at_least=1.3)
    for name in ("phantom_full", "phantom_holes"):
        scan, arrays = read_ring512(data_folder(), name, "2d")
        for label, speed in (("stated", float(arrays["sound_speed"])), ("unknown", 0)):
            scan = scan.replace(acquisition=scan.acquisition.replace(sound_speed=speed))
            image = pat.reconstruct(scan, calibration=pat.calibrate(scan, pat.Grid((280, 280), 80e-6), True))
            correlation = np.corrcoef(np.ravel(image), arrays["truth"].ravel())[0, 1]
            report(f"{name}, couplant {label}: correlation", correlation, at_least=0.94)


def measure_rotations(name, scan):
    reference, errors = pat.calibrate(scan), []
    for degrees in (-135, -80, -30, 45, 100, 180):
        signals = add_trigger_pulse(rotate_phase(scan.signals, degrees), scan.acquisition)
        result = pat.calibrate(scan.replace(signals=signals))
        excluded_count = len({*result.excluded_channels} - {*reference.excluded_channels})
        phase_error = measure_angle(result.phase - reference.phase, degrees)
        errors.append((phase_error, abs(result.sound_speed - reference.sound_speed), excluded_count))
    labels = (("phase error", "°", 15), ("speed error", "m/s", 5), ("good channels excluded", "", 0))
    for value, (label, unit, limit) in zip(np.max(errors, axis=0), labels, strict=True):
        report(f"{name}, rotated and clipped: worst {label}", value, unit, at_most=limit)


def measure_simulations():
    grid, rng, arc_errors, losses = pat.Grid((96, 96), 1e-4), np.random.default_rng(FIRST_SEED), [], []
    arc = pat.array("arc", elements=96, radius=0.03, coverage=125, sampling_rate=20e6)
    for seed, kind in enumerate(["vessels", "discs", "organs"] * 3, FIRST_SEED):
        truth, speed = pat.phantom(kind, grid, seed=seed), rng.uniform(1450, 1550)
        signals = pat.simulate(truth, arc, sound_speed=speed, snr=26, seed=seed).signals
        arc_errors.append(abs(pat.autofocus(pat.Scan(signals, arc)) - speed))
        for array in (arc, pat.array("ring", elements=48, radius=0.01), pat.array("invision-128")):
            scan = pat.simulate(truth, array, sound_speed=speed, snr=rng.uniform(15, 40), seed=seed)
            scores = [pat.evaluate(pat.reconstruct(scan, calibration=one), truth)["psnr"][0] for one in (None, "auto")]
            losses.append(scores[0] - scores[1])
    report("125° arc: median speed error", np.median(arc_errors), "m/s")
    report("125° arc: worst speed error", max(arc_errors), "m/s", at_most=10)
    report("ideal scans: worst loss to auto", max(losses), "dB", at_most=0.05)


if __name__ == "__main__":
    warnings.simplefilter("ignore", pat.PatWarning)
    mice = {"ring mouse": read_ring512(data_folder(), "mouse")[0], "Scan_9": pat.read(data_folder() / "ithera/Scan_9")}
    measure_speed(*mice.values())
    measure_maps(mice["ring mouse"])
    discs = pat.phantom("discs", pat.Grid((160, 160), 1e-4), seed=FIRST_SEED)
    ring = pat.array("ring", elements=256, radius=0.04, sound_speed=1490)
    for name, scan in (mice | {"discs": pat.simulate(discs, ring, snr=30)}).items():
        measure_rotations(name, scan)
    measure_simulations()
    conclude()

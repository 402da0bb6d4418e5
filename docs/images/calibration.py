"""Draw `calibration.png`: python docs/images/calibration.py PATH/TO/ring512/mouse.npz"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import napari_pat as pat

arrays = np.load(sys.argv[1])
timing = {name: float(arrays[name]) for name in ("sampling_rate", "start_time")}
acquisition = pat.Acquisition(detectors=arrays["detectors"], samples=arrays["signals"].shape[1], **timing)
scan = pat.Scan(arrays["signals"], acquisition)
calibrations = {"No calibration": None, "Default": "auto", "With a map of sound speed": pat.calibrate(scan, None, True)}
figure = Figure((12, 4.3), layout="constrained")
for axes, (title, calibration) in zip(figure.subplots(1, 3), calibrations.items(), strict=True):
    image = pat.reconstruct(scan, calibration=calibration)
    (left, top), (right, bottom) = image.grid.bounds() * 1e3
    low, high = np.percentile(image.values, (0.3, 99.85))
    axes.imshow(image.values[0, 0], "gray", vmin=low, vmax=high, extent=(left, right, bottom, top))
    axes.set(title=title, xlabel="mm")
figure.savefig(Path(__file__).with_suffix(".png"), dpi=100)

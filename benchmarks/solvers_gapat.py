"""The time of gapat's universal back-projection of a volume. `solvers.py` runs this in gapat's own environment."""

import sys

import numpy as np
from gapat.algorithms import recon_single
from harness import seconds

with np.load(sys.argv[1]) as file:
    signals, detectors = file["signals"], file["detectors"].astype(np.float32)
    spacing, rate, shape = float(file["spacing"]), float(file["rate"]), file["shape"].tolist()


def time_backprojection(sides):
    ranges = [[-side * spacing / 2, side * spacing / 2] for side in sides[::-1]]
    arguments = signals, detectors, -detectors, *ranges, spacing, 1500.0, rate
    return seconds(lambda: recon_single(*arguments, method="ubp", device="cpu"), 3)


# Each call starts Taichi and compiles anew, which a tiny volume measures.
print(time_backprojection(shape) - time_backprojection([2, 2, 2]))

"""PATATO's times on the mouse. `reconstruction.py` runs this in PATATO's own environment."""

import json
import os
import sys
import time
import warnings

os.environ["TQDM_DISABLE"] = "1"

import numpy as np
import patato
from harness import peak_memory, seconds
from patato.recon.model_based.model_based import ModelBasedReconstruction

PIXELS, VIEW, SPEED = (333, 333, 1), (0.024975, 0.024975, 0), 1469
UPSAMPLING = {"standard preset": (3, 2), "without upsampling": (1, 1)}  # of the samples, and the detectors


def backprojection(scan):
    """Its default pipeline for this scanner, the preset `backproject_standard_xy`, after compiling."""
    return {name: _backprojection(scan, *factors) for name, factors in UPSAMPLING.items()}


def one_frame(scan):
    return _backprojection(scan, *UPSAMPLING["standard preset"], stack_sizes=())["one"]


def _backprojection(scan, time_factor, detector_factor, stack_sizes=(1, 2, 4)):
    condition = patato.PreProcessor(time_factor, detector_factor, lp_filter=7e6, hp_filter=5e3)
    backproject = patato.Backprojection(PIXELS, VIEW)

    def run(block):
        signals, geometry, _ = condition.run(block.get_time_series(), block)
        np.asarray(backproject.run(signals, block, SPEED, **geometry)[0].raw_data)

    def each(block):
        run(block)
        return seconds(lambda: run(block), 3) / (block.shape[0] * block.shape[1])

    # Large stacks can be slower for it, so it gets its best size.
    return {"one": each(scan[:1, :1]), "stack": min((each(scan[:frames]) for frames in stack_sizes), default=0)}


def model_based(scan):
    one, start = scan[:1, :1], time.perf_counter()
    signals = patato.PreProcessor(1, 1, irf=False, hilbert=False).run(one.get_time_series(), one)[0]
    ModelBasedReconstruction(PIXELS, VIEW, pa_example=one, iter_lim=20).run(signals, one, SPEED)
    return {"seconds": time.perf_counter() - start, "memory": peak_memory()}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(json.dumps(globals()[sys.argv[1]](patato.PAData.from_hdf5(sys.argv[2], "r"))))

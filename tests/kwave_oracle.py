"""k-wave-python through its own front door, sharing no set-up with our solver. Run by k-Wave's interpreter.

Usage: kwave_oracle.py WORKER FOLDER. Each CASE.npz in the folder gets a CASE.npy of traces, in the mask's C order.
"""

import json
import runpy
import sys
import time
from pathlib import Path

import numpy as np

runpy.run_path(sys.argv[1])["load_offline"]()

from kwave.kgrid import kWaveGrid  # noqa: E402
from kwave.kmedium import kWaveMedium  # noqa: E402
from kwave.ksensor import kSensor  # noqa: E402
from kwave.ksource import kSource  # noqa: E402
from kwave.kspaceFirstOrder import kspaceFirstOrder  # noqa: E402
from kwave.utils.filters import smooth  # noqa: E402

seconds = {}
for path in Path(sys.argv[2]).glob("*.npz"):
    case = dict(np.load(path))
    start = time.perf_counter()
    grid = kWaveGrid(case["p0"].shape, [float(case["spacing"])] * case["p0"].ndim)
    substeps = int(case.get("substeps", 1))
    grid.setTime(int(case["samples"]) * substeps, 1 / float(case["rate"]) / substeps)
    medium = kWaveMedium(case["c"], density=case["rho"], alpha_coeff=case["alpha"], alpha_power=case["power"])
    source = kSource()
    source.p0 = smooth(case["p0"], restore_max=False)
    result = kspaceFirstOrder(
        grid, medium, source, kSensor(case["mask"]), pml_size=int(case["border"]), smooth_p0=False, quiet=True
    )
    seconds[path.stem] = time.perf_counter() - start
    np.save(path.with_suffix(".npy"), result["p"][:, ::substeps])
print(json.dumps(seconds))

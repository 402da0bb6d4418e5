"""Simulation on Hsu's ring beside k-wave-python and j-Wave."""

import tempfile
import warnings
from pathlib import Path

import numpy as np
from harness import conclude, peer_python, report, run_script, seconds
from machine import over_its_ffts

import napari_pat as pat
from napari_pat.physics import kwave_worker

HERE = Path(__file__).parent
# The peers get 168² cells, which just hold the ring, and a border of 12: the same 192² as our solver chooses.
MARGIN, BORDER = 20, 12


def main():
    ring = pat.array("hsu")
    grid = ring.field_of_view
    image = pat.phantom("vessels", grid, seed=1)
    body = np.linalg.norm(grid.points() - [0.3e-3, 0], axis=-1) < 2.5e-3
    media = {
        "uniform": pat.Medium(1500),
        "uneven": pat.Medium(np.where(body, 1600, 1500), np.where(body, 1100, 1000)),
    }
    # The peers' detectors lie on cells, in C order, so ours are put there too.
    outer = pat.Grid([n + 2 * MARGIN for n in grid.shape], grid.spacing)
    mask = np.zeros(outer.shape, bool)
    mask[tuple(np.rint((ring.detectors - outer.bounds()[0]) / grid.spacing).astype(int).T[::-1])] = True
    ring = ring.replace(detectors=outer.points()[mask])

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for label, medium in media.items():
            np.savez(
                folder / label,
                p0=np.pad(image.values[0, 0].astype(float), MARGIN),
                c=np.pad(medium.sound_speed * np.ones(grid.shape), MARGIN, mode="edge"),
                rho=np.pad(medium.density * np.ones(grid.shape), MARGIN, mode="edge"),
                **{"alpha": 0.0, "power": 1.5, "mask": mask, "border": BORDER},
                **{"spacing": grid.spacing, "rate": ring.sampling_rate, "samples": ring.samples},
            )
        kwave = run_script(
            peer_python("kwave"), HERE.parent / "tests" / "kwave_oracle.py", kwave_worker.__file__, folder
        )
        jwave = run_script(peer_python("jwave"), HERE / "simulation_jwave.py", folder / "uneven.npz")
        for label in media:
            np.savez(folder / label, **dict(np.load(folder / f"{label}.npz")), substeps=4)
        run_script(peer_python("kwave"), HERE.parent / "tests" / "kwave_oracle.py", kwave_worker.__file__, folder)
        traces = {label: np.load(folder / f"{label}.npy") for label in media}

    ours = {}
    for label, medium in media.items():

        def run(medium=medium):
            return pat.simulate(image, ring, medium=medium, device="cpu").signals[0, 0]

        # k-Wave's time step is exact at the highest sound speed only, so its accurate run takes a quarter of it.
        error = np.linalg.norm(run() - traces[label]) / np.linalg.norm(traces[label])
        ours[label] = seconds(run, 200 if label == "uniform" else 7)
        report(f"{label}: difference from k-wave-python", 100 * error, "%", at_most=1)
        report(f"{label}: pat.simulate", 1e3 * ours[label], "ms")
        report(f"{label}: k-wave-python's NumPy solver", 1e3 * kwave[label], "ms")
        report(f"{label}: times faster than it", kwave[label] / ours[label], at_least=1000 if label == "uniform" else 4)
    report("uneven: j-Wave, compiled", 1e3 * jwave["seconds"], "ms")
    report("uneven: times faster than it", jwave["seconds"] / ours["uneven"], at_least=2)
    report("uneven: time over that of its FFTs alone", over_its_ffts(run), at_most=1.5)


if __name__ == "__main__":
    warnings.simplefilter("ignore", pat.PatWarning)
    main()
    conclude()

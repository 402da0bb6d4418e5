"""Small generated files, and variables, under the names that the manual's examples use."""

import shutil
from pathlib import Path

import numpy as np
import scipy.io
import skimage.io
import tifffile
import twins
from labelled_scans import labelled_scans

import napari_pat as pat
from napari_pat.io.profile import Profile

ROOT = Path(__file__).parents[1]


def scanner_folder(folder, radius=8e-3):
    """An iThera scan."""
    points = twins.arc(radius=radius)
    data = twins.signals(2, 2, points, samples=round(2.2 * radius / twins.SPEED * twins.RATE))
    twins.ithera(folder, data, geometry=np.pad(points * (1, -1), ((0, 0), (0, 1))))


def write_files(folder):
    for name in ("Scan_9", "Scan_10"):
        scanner_folder(folder / "Study_1" / name)
    shutil.copytree(ROOT / "sample_data", folder / "sample_data")
    (folder / "recipe.toml").write_text("[reconstruct]\n[unmix]\n", encoding="utf-8")
    (folder / "dyes.csv").write_text("wavelength,my dye [1/cm]\n700,1.2\n800,3.4\n900,0.3\n", encoding="utf-8")
    for index, scan in enumerate(labelled_scans(5)):
        pat.write(folder / "annotated" / f"{index}.pat", scan.replace(provenance={"subject": f"mouse {index}"}))
    _bare_arrays(folder)
    _pictures(folder)
    _simulations(folder)


def adapt_to(page):
    """Change the working folder's files where a page needs other ones."""
    if page == "annotation.md":  # it paints by pixel, on the field of view of a real scanner
        scanner_folder(Path("Study_1/Scan_9"), radius=40.5e-3)
    if page == "simulation.md":  # the wave solver covers the whole array
        _positions(Path(), twins.arc(radius=3e-3))


def variables(folder):
    """What a reader has at hand where an example does not start from a file."""
    grid = pat.Grid((32, 32), 0.25e-3)
    planes = np.multiply.outer(np.ones((4, 1)) * [1, 2, 1.5], np.asarray(pat.phantom("discs", grid))[0, 0])
    ring = pat.array("ring", elements=24, radius=6e-3, sampling_rate=8e6).replace(field_of_view=grid)
    scan = pat.simulate(pat.Image(planes, grid, wavelengths=[700, 800, 850]), ring, snr=40)
    return {
        "pat": pat,
        "scan": scan,
        "image": pat.reconstruct(scan),
        "vertices": [[-3e-3, -3e-3], [3e-3, -3e-3], [3e-3, 3e-3], [-3e-3, 3e-3]],
        "other_data": pat.Dataset.open(folder / "annotated"),
    }


def _bare_arrays(folder):
    ring = pat.array("ring", elements=128, radius=0.025, sampling_rate=50e6, samples=2048, sound_speed=1490)
    ring = ring.replace(field_of_view=twins.GRID)
    traces = twins.pulses(ring.detectors, twins.SPOT, ring.times()).astype(np.float32)
    for name in ("run7", "run8", "run9"):
        scipy.io.savemat(folder / f"{name}.mat", {"rf": traces.T[..., None]})
    _positions(folder, ring.detectors)
    for name, header, rows in (
        ("response", "time (ns),amplitude", [[0, 0], [10, 0.5], [20, 1], [30, 0.5], [40, 0]]),
        ("delays", "delay (ns)", np.zeros(128)),
        ("radii", "radius (mm)", np.full(128, 25)),
    ):
        np.savetxt(folder / f"{name}.csv", rows, delimiter=",", header=header, comments="")
    pat.write(folder / "our-ring.toml", Profile(ring, variable="rf"))


def _positions(folder, points):
    np.savetxt(folder / "positions.csv", points, delimiter=",", header="x (m),y (m)", comments="")


def _pictures(folder):
    picture = np.asarray(pat.phantom("vessels", pat.Grid((32, 32), 1e-4)))[0, 0]
    np.save(folder / "object.npy", picture)
    np.save(folder / "speed.npy", 1500 + 20 * picture)
    tifffile.imwrite(folder / "export.tif", np.stack([picture, picture]))
    skimage.io.imsave(folder / "kwave_vessel_tree.bmp", np.uint8(255 * picture), check_contrast=False)


def _simulations(folder):
    ring = pat.array("hsu")
    truth = pat.phantom("vessels", ring.field_of_view)
    signals = pat.simulate(truth, ring, snr=24).signals
    for name in ("vessels", "retina"):
        np.savez(folder / name, truth=truth.values[:, 0], signals=signals[:, 0], detectors=ring.detectors)
    pat.write(folder / "scan.pat", labelled_scans(5)[1])
    pat.load_model().save(folder / "my-model.safetensors")

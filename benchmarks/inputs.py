"""Generated files for the benchmarks. No setting of the product was chosen on these arrays or sizes."""

import functools
from pathlib import Path

import numpy as np

import napari_pat as pat

SEED = 2027
BODY = [[-4e-3, -4e-3], [4e-3, -4e-3], [4e-3, 4e-3], [-4e-3, 4e-3]]
# Name: the array, its elements, the pixels a side, the field of view in mm, and the frames and wavelengths.
SCANS = {
    "16 → 64²": ("ring", 16, 64, 12, 1, 1),
    "192 → 280²": ("arc", 192, 280, 21, 1, 1),
    "1024 → 256²": ("ring", 1024, 256, 20, 1, 1),
    "96 → 1024²": ("arc", 96, 1024, 30, 1, 1),
    "1024 → 1024²": ("ring", 1024, 1024, 30, 1, 1),
    "128 → 48³": ("hemisphere", 128, 48, 9, 1, 1),
    "384 → 112³": ("hemisphere", 384, 112, 14, 1, 1),
    "16 → 64², 10,000 frames": ("ring", 16, 64, 12, 10_000, 1),
    "192 → 280², 3 wavelengths": ("arc", 192, 280, 21, 1, 3),
    "192 → 280², 100 × 3 planes": ("arc", 192, 280, 21, 100, 3),
}


def array_of(name):
    """The name and the settings of a scan's array."""
    kind, elements, side, width, *_ = SCANS[name]
    rate = min(60e6, round(4 * 1500 * side / (1e-3 * width), -6))
    settings = {"elements": elements, "radius": 0.9e-3 * width, "sampling_rate": rate}
    return kind, settings | ({"coverage": 240} if kind == "arc" else {})


def grid_of(name):
    kind, _, side, width, *_ = SCANS[name]
    return pat.Grid((side,) * (3 if kind == "hemisphere" else 2), 1e-3 * width / side)


def simulate_bowl(grid, detector_count):
    """Return a hemispherical array's scan of tubes and balls that fill `grid`."""
    rng, (x, y, z) = np.random.default_rng(SEED), np.meshgrid(*grid.axes(), indexing="ij", sparse=True)
    volume, half_sides = np.zeros(grid.shape[::-1], np.float32), grid.bounds()[1]
    for index in range(24):
        center = 0.8 * rng.uniform(-half_sides, half_sides)
        dx, dy, dz = (np.float32(axis - offset) for axis, offset in zip((x, y, z), center, strict=True))
        squared = dx**2 + dy**2 + dz**2
        if index % 4:
            direction = rng.normal(size=3).astype(np.float32)
            squared -= (dx * direction[0] + dy * direction[1] + dz * direction[2]) ** 2 / (direction @ direction)
        radius = rng.uniform(1, 3) * grid.spacing if index % 4 else rng.uniform(0.1, 0.4) * half_sides.min()
        volume[squared < radius**2] = rng.uniform(0.3, 1)
    bowl = pat.array("hemisphere", elements=detector_count, radius=0.04, sampling_rate=40e6, sound_speed=1500)
    return pat.simulate(pat.Image(volume.T.copy(), grid), bowl, snr=30, seed=SEED)


def _kept(suffix):
    """Make a file in the working folder the first time that it is asked for, and give its path."""

    def decorate(make):
        @functools.wraps(make)
        def path_of(name):
            path = Path(f"{make.__name__}{list(SCANS).index(name)}{suffix}").resolve()
            if not path.exists():
                make(name, path)
            return path

        return path_of

    return decorate


@_kept(".ome.tif")
def truth(name, path):
    pat.write(path, pat.phantom("vessels", grid_of(name), seed=SEED))


@_kept(".pat")
def scan(name, path):
    """One simulated plane, with gains that differ by frame and by wavelength."""
    kind, settings = array_of(name)
    frames, wavelengths = SCANS[name][-2:]
    one = pat.simulate(pat.read(truth(name)), pat.array(kind, **settings), snr=30, seed=SEED)
    if frames * wavelengths > 1:
        gains = np.outer(np.linspace(1, 2, frames), [1, 1.2, 1.5][:wavelengths]).astype(np.float32)
        acquisition = one.acquisition.replace(wavelengths=[700, 800, 880][:wavelengths])
        one = pat.Scan(gains[..., None, None] * one.signals, acquisition)
    pat.write(path, one)


@_kept(".ome.tif")
def image(name, path):
    pat.write(path, pat.reconstruct(pat.read(scan(name)), lazy=True))


@_kept(".mat")
def bare(name, path):
    """With a profile beside it."""
    import scipy.io

    from napari_pat.io.profile import Profile

    source = pat.read(scan(name))
    scipy.io.savemat(path, {"rf": source.signals[0, 0].T})
    pat.write(path.with_suffix(".toml"), Profile(acquisition=source.acquisition))


@_kept(".ome.tif")
def speeds(name, path):
    grid = grid_of(name)
    body = np.linalg.norm(grid.points(), axis=-1) < 0.4 * grid.shape[0] * grid.spacing
    pat.write(path, pat.Image(np.where(body, 1580, 1500), grid))


@_kept(".toml")
def recipe(name, path):
    path.write_text(f"[unmix]\n[measure.regions]\nbody = {BODY}\n[write]\nlayers = []\n", encoding="utf-8")


@_kept(".ome.tif")
def strokes(name, path):
    """Model-labelled: a stroke along the edge, and one through the middle."""
    grid = grid_of(name)
    values = np.zeros(grid.shape, np.uint8)
    values[:4], values[len(values) // 2 :][:4] = 1, 2
    pat.write(path, pat.Labels(values, grid))

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

import napari_pat as pat
from napari_pat.physics import kwave_worker
from napari_pat.physics.simulation import simulate_steps

SPACING, RATE, MARGIN = 1e-4, 50e6, 6
# name: (shape, layered sound speed, density of the layer, attenuation, power)
CASES = {
    "uniform": ((48, 48), False, 1000, 0, 1.5),
    "layered": ((48, 48), True, 1150, 0, 1.5),
    "dense": ((48, 48), True, 1900, 0, 1.5),
    "absorbing": ((48, 48), False, 1000, 3, 1.5),
    "layered-absorbing": ((48, 48), True, 1150, 1.5, 1.7),
    "non-square": ((32, 76), True, 1150, 0, 1.5),
    "volume": ((12, 16, 20), True, 1150, 1, 1.5),
}


@pytest.fixture(scope="module")
def python():
    if not (path := os.environ.get("NAPARI_PAT_KWAVE_PYTHON")):
        pytest.skip("NAPARI_PAT_KWAVE_PYTHON does not name a Python that has k-wave-python")
    return path


def case(name):
    """An image, its medium, and detectors on cells just outside it, with the same cells as a k-Wave mask."""
    shape, layered, density, attenuation, power = CASES[name]
    image = pat.phantom("vessels", pat.Grid(shape, SPACING), seed=2)
    layer = np.zeros(shape)
    layer[shape[0] // 3 : shape[0] // 2] = layered
    medium = pat.Medium(1500 + 150 * layer, 1000 + (density - 1000) * layer, attenuation * (1 + layer), power)
    outer = pat.Grid([n + 2 * MARGIN for n in shape], SPACING)
    rim = np.pad(np.pad(np.zeros([n + 2 for n in shape]), 2, constant_values=1), MARGIN - 3)
    mask = np.zeros(outer.shape, bool)
    mask.flat[np.random.default_rng(0).choice(np.flatnonzero(rim), 12, replace=False)] = True
    volume = len(shape) == 3
    acquisition = pat.Acquisition(
        detectors=outer.points()[mask],
        sampling_rate=RATE,
        samples=80 if volume else 200,
        sound_speed=1500,
        wave_model="3d" if volume else "2d",
    )
    return image, acquisition, medium, mask


@pytest.fixture(scope="module")
def oracle(python, tmp_path_factory):
    folder = tmp_path_factory.mktemp("kwave")
    for name in CASES:
        image, acquisition, medium, mask = case(name)
        maps = {"c": medium.sound_speed, "rho": medium.density, "alpha": medium.attenuation}
        np.savez(
            folder / name,
            p0=np.pad(image.values[0, 0].astype(float), MARGIN),
            **{key: np.pad(values, MARGIN, mode="edge") for key, values in maps.items()},
            power=medium.power,
            mask=mask,
            spacing=SPACING,
            rate=RATE,
            samples=acquisition.samples,
            # k-Wave's own error at one step a sample is 1.6 % in a layered or absorbing plane.
            substeps=1 if name in ("uniform", "volume") else 3 if medium.attenuation.any() else 2,
            border=8 if mask.ndim == 3 else 20,
        )
    script = Path(__file__).parents[1] / "kwave_oracle.py"
    subprocess.run([python, script, kwave_worker.__file__, folder], check=True)
    return lambda name: np.load(folder / f"{name}.npy")


def error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("name", CASES)
def test_solver_is_within_one_percent_of_kwave(oracle, name):
    image, acquisition, medium, _ = case(name)
    assert error(pat.simulate(image, acquisition, medium=medium, solver="kspace").signals[0, 0], oracle(name)) < 0.01


def test_kwave_as_a_solver_takes_stacks_and_real_elements(python):
    image, _, medium, _ = case("layered-absorbing")
    medium = pat.Medium(medium.sound_speed, medium.density, medium.attenuation**3, power=1)
    stack = image.replace(values=image.values * np.array([1, 0]).reshape(2, 1, 1, 1), frames=None)
    probe = pat.array("arc", elements=5, radius=3.5e-3, band_low=1e6, band_high=6e6, element_width=2e-4)
    probe = probe.replace(phase=1.0, delays=np.linspace(-1e-7, 2e-7, 5))
    ours, theirs = (pat.simulate(stack, probe, medium=medium, solver=solver) for solver in ("kspace", "kwave"))
    assert theirs.provenance["simulated"]["solver"] == "kwave"
    assert 0 < error(theirs.signals, ours.signals) < 0.01
    assert not theirs.signals[1].any()


def test_cancelling_ends_the_child_process(python):
    image, acquisition, *_ = case("uniform")
    before = set(psutil.Process().children())
    steps = simulate_steps(image, acquisition.replace(samples=3000), solver="kwave")
    next(steps)
    (child,) = set(psutil.Process().children()) - before
    steps.close()
    assert not child.is_running()


def test_an_interpreter_without_kwave_gets_a_remedy(tmp_path):
    image, acquisition, *_ = case("uniform")
    with pytest.raises(pat.PatError, match=r"Cannot start.*Install k-wave-python"):
        pat.simulate(image, acquisition, solver="kwave", kwave_python=tmp_path / "python")
    if subprocess.run([sys.executable, "-c", "import importlib.util as u; exit(not u.find_spec('kwave'))"]).returncode:
        with pytest.raises(pat.PatError, match="not installed"):
            pat.simulate(image, acquisition, solver="kwave", kwave_python=sys.executable)

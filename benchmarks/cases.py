"""Every feature on small and large inputs: its Python call, its command, and the steps in its widget."""

import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import inputs
import numpy as np

import napari_pat as pat

ARTERY = Path(__file__).parents[1] / "sample_data" / "artery.pat"


@dataclass(frozen=True)
class Case:
    """`widget(window)` gets a widget ready, and returns it with the action to time."""

    python: Callable[[], object]
    command: list[object] | None = None
    widget: Callable[[object], tuple[object, Callable[[], object]]] | None = None
    has_floor: bool = True


def _fresh():
    """An empty folder for a result, as a batch would skip what is done, and training would resume it."""
    return Path(tempfile.mkdtemp(dir=".")).resolve()


def reconstruct(method, size):
    path = inputs.scan(size)

    def widget(window):
        dock = window.open(path)
        dock.method.choice.value = method
        return dock, dock.reconstruct_all if inputs.SCANS[size][4] > 1 else dock.reconstruct_frame

    command = ["reconstruct", path, "--method", method, "--out", "out.ome.tif"]
    return Case(lambda: pat.reconstruct(pat.read(path), method), command, widget)


def autofocus(size):
    path = inputs.scan(size)

    def widget(window):
        dock = window.open(path)
        return dock, dock.calibrate

    command = ["reconstruct", path, "--autofocus", "--out", "out.ome.tif"]
    return Case(lambda: pat.autofocus(pat.read(path)), command, widget)


def bare_array(size):
    path = inputs.bare(size)
    profile = path.with_suffix(".toml")

    def widget(window):
        dock = window.dock("Import")
        dock.load_profile(profile)
        return dock, partial(dock.open_path, path)

    command = ["reconstruct", path, "--profile", profile, "--out", "out.ome.tif"]
    return Case(lambda: pat.reconstruct(pat.read(path, profile=profile)), command, widget)


def simulate(size, uneven=False):
    path, (kind, settings) = inputs.truth(size), inputs.array_of(size)
    speeds = inputs.speeds(size) if uneven else None

    def python():
        medium = speeds and pat.Medium(pat.read(speeds).values[0, 0])
        return pat.simulate(pat.read(path), pat.array(kind, **settings), medium=medium)

    def widget(window):
        (layer,), maps = window.viewer.open(path, plugin="napari-pat"), speeds and window.show(pat.read(speeds))
        dock = window.dock("Simulate")
        dock.array.choice.value = kind
        dock.array.form.set(settings)
        dock.source.layer.value, dock.source.choice.value = layer, "a layer"
        dock.medium.pickers["sound_speed"].value = maps
        return dock, dock.start

    flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    flags += ["--speed-map", speeds] if speeds else []
    return Case(python, ["simulate", path, "--array", kind, *flags, "--out", _fresh() / "out.pat"], widget)


def light(size):
    def python():
        from napari_pat.physics.light import transport
        from napari_pat.physics.light_sources import TopLight

        return transport(inputs.grid_of(size), TopLight(exposure=100), absorption=20, scattering=1000, photons=100_000)

    return Case(python, has_floor=False)  # it is all random numbers and scattered memory


def compare(size):
    path = inputs.scan(size)

    def widget(window):
        window.open(path)
        dock = window.dock("Compare")
        return dock, dock.start

    return Case(lambda: pat.compare(pat.read(path)), ["compare", path], widget)


def train(size):
    """The shipped network, fine-tuned on 50 simulated examples."""
    path, epochs = inputs.scan(size), 0.1

    def widget(window):
        window.open(path)
        dock = window.dock("Train")
        dock.budget.set({"epochs": epochs})

        def start():
            dock.file.value = _fresh() / "out.safetensors"
            dock.start()

        return dock, start

    def python():
        return pat.train("learned", pat.Dataset.simulated("varied", pat.read(path).acquisition), epochs=epochs)

    command = ["train", "learned", "--array", path, "--epochs", epochs, "--out", _fresh() / "out.safetensors"]
    return Case(python, command, widget)


def recognize(_):
    def widget(window):
        window.open(ARTERY)
        dock = window.dock("Recognize")
        return dock, dock.start

    return Case(lambda: pat.recognize(pat.read(ARTERY)), ["recognize", ARTERY, "--out", "found.ome.tif"], widget)


def fill(size):
    path, image, strokes = inputs.scan(size), inputs.image(size), inputs.strokes(size)

    def python():
        from napari_pat.analysis.filling import fill

        return fill(pat.read(image).values[0], pat.read(strokes).values[0])

    def widget(window):
        dock, painted = window.dock("Annotate"), pat.read(strokes).values[0]
        study, results = _fresh(), _fresh()
        shutil.copy(path, study)
        dock.open_folder(results)
        window.settle(dock)
        dock.add_study(study)
        window.settle(dock)

        def start():
            dock.canvas.annotation.values[0] = painted
            dock.fill()

        return dock, start

    return Case(python, None, widget)


def unmix(size):
    path = inputs.image(size)

    def widget(window):
        window.viewer.open(path, plugin="napari-pat")
        dock = window.dock("Unmix")
        return dock, dock.start

    return Case(lambda: np.asarray(pat.unmix(pat.read(path)).so2), None, widget)


def measure(size):
    path = inputs.image(size)

    def widget(window):
        window.viewer.open(path, plugin="napari-pat")
        window.show((pat.Region("body", inputs.BODY),))
        dock = window.dock("Measure")
        return dock, dock.start

    return Case(lambda: pat.measure(pat.read(path), {"body": inputs.BODY}), None, widget)


def batch(size):
    path, recipe = inputs.scan(size), inputs.recipe(size)

    def widget(window):
        dock = window.dock("Batch")
        dock.study.value, dock.recipe.value = path, recipe

        def start():
            dock.out.value = _fresh()
            dock.start()

        return dock, start

    command = ["batch", path, "--recipe", recipe, "--out", _fresh()]
    return Case(lambda: pat.batch(path, recipe, _fresh()), command, widget)


_SMALL, _MIDDLE, _MANY, _FINE, _HUGE, _CUBE, _VOLUME, _LONG, _COLOURS, _STUDY = inputs.SCANS
_SIZES = {
    "backprojection": (_SMALL, _MIDDLE, _MANY, _FINE, _HUGE, _VOLUME, _LONG, _STUDY),
    "time-reversal": (_SMALL, _MIDDLE, _FINE),
    "model-based": (_SMALL, _MIDDLE, _MANY, _FINE, _CUBE),
    "tv": (_SMALL, _MIDDLE),
    "learned": (_SMALL, _MIDDLE, _MANY, _FINE),
}
_FEATURES = {
    **{method: (partial(reconstruct, method), sizes) for method, sizes in _SIZES.items()},
    "autofocus": (autofocus, (_SMALL, _MIDDLE, _FINE)),
    "bare .mat to image": (bare_array, (_MIDDLE,)),
    "simulate": (simulate, (_SMALL, _FINE, _VOLUME)),
    "simulate, uneven": (partial(simulate, uneven=True), (_SMALL, _MIDDLE)),
    "light, 10⁵ photons": (light, (_MIDDLE,)),
    "compare five methods": (compare, (_SMALL, _MIDDLE)),
    "train, 50 examples": (train, (_SMALL,)),
    "recognize": (recognize, ("the sample artery",)),
    "fill": (fill, (_COLOURS,)),
    "unmix": (unmix, (_COLOURS, _STUDY)),
    "measure": (measure, (_COLOURS, _STUDY)),
    "batch to sO2 table": (batch, (_COLOURS, _STUDY)),
}
CASES = {f"{name}: {size}": partial(make, size) for name, (make, sizes) in _FEATURES.items() for size in sizes}

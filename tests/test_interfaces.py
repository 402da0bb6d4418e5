"""Every feature gives one result in each interface that has it. A new feature is one row of `CASES`."""

from collections.abc import Callable
from dataclasses import dataclass

import joblib
import numpy as np
import pandas as pd
import pytest
from blood_study import EXTINCTION, blood, square
from napari.components import ViewerModel
from qtpy.QtCore import Qt
from viewing import settle, undocked

import napari_pat as pat
from napari_pat.cli import main
from napari_pat.io.profile import Profile
from napari_pat.methods.calibration.estimator import Estimator
from napari_pat.methods.registry import METHODS
from napari_pat.plugin.from_layers import image_of, is_scan, scan_of
from napari_pat.plugin.widgets.batch_recipe import RecipeButtons, tables_behind
from napari_pat.plugin.widgets.compare import CompareWidget
from napari_pat.plugin.widgets.importer import ImportWidget
from napari_pat.plugin.widgets.measure import MeasureWidget
from napari_pat.plugin.widgets.recognize import RecognizeWidget
from napari_pat.plugin.widgets.reconstruct import ReconstructWidget
from napari_pat.plugin.widgets.simulate import SimulateWidget
from napari_pat.plugin.widgets.unmix import UnmixWidget
from napari_pat.workflows import recipe_imaging
from napari_pat.workflows.recipe import Recipe

pytestmark = pytest.mark.filterwarnings("ignore::napari_pat.PatWarning")

SPEED = 1490
GRID = pat.Grid((40, 40), 2e-4)
LATE_CHANNELS = list(range(16))
REGIONS = {"left": square(-1.5e-3, 0, 1.3e-3)}
SCORES = ["method", "residual"]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Write the input files. The series states no sound speed or field of view, and its frames differ."""
    directory = tmp_path_factory.mktemp("interfaces")
    ring = pat.array("ring", elements=64, radius=9e-3, sampling_rate=15e6, sound_speed=SPEED)
    vessels = pat.phantom("vessels", GRID).values[0, 0]
    frames = [np.multiply.outer(blood(0.5 + 0.1 * index), np.roll(vessels, index // 2, 1)) for index in range(3)]
    truth = pat.Image(np.array(frames), GRID, wavelengths=list(EXTINCTION))
    simulated = pat.simulate(truth, ring.replace(phase=1.0), snr=40)
    acquisition = simulated.acquisition.replace(sound_speed=0, field_of_view=None, phase=None)
    scan = pat.Scan(simulated.signals, acquisition)
    plane = scan.select(frames=[1], wavelengths=[760])
    late_signals, failed_signals = plane.signals.copy(), scan.signals.copy()
    late_signals[:, :, LATE_CHANNELS] = np.roll(late_signals[:, :, LATE_CHANNELS], 6, axis=-1)
    failed_signals[1, 1] = 0
    scans = {
        "series": scan,
        "plane": plane,
        "small": plane.replace(acquisition=plane.acquisition.replace(field_of_view=pat.Grid((24, 24), 4e-4))),
        "late": plane.replace(signals=late_signals),
        "failed": scan.replace(signals=failed_signals),
        "artery": pat.Dataset.simulated("artery", count=1, seed=1)[0].scan.replace(layers={}),
    }
    for name, content in scans.items():
        pat.write(directory / f"{name}.pat", content)
    np.save(directory / "bare.npy", plane.signals[0, 0])
    calibrated = pat.calibrate(plane).apply(plane.acquisition)
    Profile.from_scan(plane.replace(acquisition=calibrated.replace(inverted_channels=(3,)))).save(
        directory / "ring.toml"
    )
    return directory


@pytest.fixture(scope="module", autouse=True)
def _memoize_estimator():
    """Estimate once for equal inputs, which halves the time. An interface that passes others gets another result."""
    run, cache = Estimator.run, {}

    def run_once(estimator, *arguments):
        state = vars(estimator) | {"_scan": np.asarray(estimator._scan.signals).tobytes()}
        state["acquisition"] = estimator.acquisition.to_dict()
        if (key := joblib.hash((state, arguments))) not in cache:
            cache[key] = (yield from run(estimator, *arguments)), vars(estimator)
        vars(estimator).update(cache[key][1])
        return cache[key][0]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Estimator, "run", run_once)
        yield


class Viewer:
    """Drives the widgets of one viewer. Each action returns the result that the user then sees."""

    def __init__(self, qtbot, path):
        self.qtbot, self.path, self.model = qtbot, path, ViewerModel()
        self.recipe_buttons = None

    def open_widget(self, widget_class):
        return undocked(widget_class, self.model, self.qtbot)

    def run_action(self, widget, action):
        action()
        settle(self.qtbot, widget)

    def open_scan(self, profile=None, **selection):
        if profile:
            widget = self.open_widget(ImportWidget)
            widget.load_profile(profile)
            self.run_action(widget, lambda: widget.open_path(self.path))
            if self.path.suffix == ".npy":
                self.run_action(widget, widget.accept)
        else:
            scan = pat.read(self.path)
            pat.show(scan.select(**selection) if selection else scan, self.model)
        return self

    def reconstruct(self, method=None, settings=None, *, speed=None, exclude=(), body_speed=None, **options):
        widget = self.reconstruct_widget = self.open_widget(ReconstructWidget)
        widget.calibration.automatic.value = options.get("automatic", True)
        widget.hardware.set({"exclude": exclude})
        widget.body.load(body_speed, None)
        if speed:
            widget.speed.choose(speed)
        if "spacing" in options:
            self.run_action(widget, widget.reconstruct_frame)
            widget.field_of_view.form.set({"spacing": options["spacing"]})
        if method:
            widget.method.choice.value = method
            widget.method.form.set(settings or {})
        if "with_map" in options:
            widget.with_map.value = options["with_map"]
            self.run_action(widget, widget.calibrate)
        else:
            self.run_action(widget, widget.reconstruct_frame)
        layer = widget.results.current
        assert layer is not None, widget.status.text()
        if options.get("is_repeatable", True):
            self.recipe_buttons = RecipeButtons(widget, lambda: (layer, tables_behind(layer), None))
        return image_of(layer)

    def estimate_uncertainty(self):
        self.reconstruct("learned", is_repeatable=False)
        self.run_action(self.reconstruct_widget, self.reconstruct_widget.check)
        return image_of(self.model.layers["uncertainty"])

    def unmix(self, **options):
        widget = self.open_widget(UnmixWidget)
        self.reconstruct(**options)
        self.run_action(widget, widget.start)
        self.recipe_buttons = widget.recipe
        return widget.maps.so2

    def measure(self, steady=None):
        widget = self.open_widget(MeasureWidget)
        self.unmix()
        (widget.regions.value,) = pat.show([pat.Region(*item) for item in REGIONS.items()], self.model)
        widget.scored.value = steady is not None
        widget.motion.set(steady or {})
        self.run_action(widget, widget.start)
        self.recipe_buttons = widget.recipe
        return widget.result

    def recognize(self, **options):
        if options:
            self.reconstruct(is_repeatable=False, **options)
        widget = self.open_widget(RecognizeWidget)
        self.run_action(widget, widget.start)
        return widget.found.confidence

    def compare(self, **options):
        self.reconstruct(is_repeatable=False, **options)
        widget = self.open_widget(CompareWidget)
        for row in range(1, widget.methods.count()):
            widget.methods.item(row).setCheckState(Qt.CheckState.Unchecked)
        self.run_action(widget, widget.start)
        return widget.table.frame[SCORES]

    def simulate(self):
        widget = self.open_widget(SimulateWidget)
        widget.array.form.set({"elements": 12})
        widget.form.set({"snr": 20, "seed": 4})
        self.run_action(widget, widget.start)
        return scan_of(next(filter(is_scan, self.model.layers)))


@dataclass(frozen=True)
class Case:
    """One feature in each interface. Files are named relative to the working directory.

    Attributes:
        file: The input.
        python: Computes the expected result from `pat.read(file)`, or from the file's name if `recipe` has `read`.
        command: The command and its flags. The input and `--out` are added.
        recipe: It is run as a batch, and as the script that it generates.
        widget: Computes the result with a `Viewer`. The recipe and the script that its widget offers are run too.
        output: A key of `OUTPUTS`.
    """

    file: str
    python: Callable
    command: str | None = None
    recipe: dict | None = None
    widget: Callable | None = None
    output: str = "image"


# The file that a command or a batch writes, and the script's expression for it.
OUTPUTS = {
    "image": ("image.ome.tif", "image"),
    "sO2": ("sO2.ome.tif", "maps.so2"),
    "confidence": ("*confidence.ome.tif", "found.confidence"),
    "measurements": ("measurements.csv", "table"),
    "scores": ("scores.csv", None),
    "scan": ("scan.pat", None),
}


def make_method_case(method):
    settings = {"iterations": 3} if method in ("model-based", "tv") else {}
    return Case(
        "small.pat",
        lambda scan: pat.reconstruct(scan, method, **settings),
        f"reconstruct --method {method}" + " --iterations 3" * bool(settings),
        {"reconstruct": {"method": method, **settings}},
        lambda viewer: viewer.open_scan().reconstruct(method, settings),
    )


def make_profile_case(file):
    return Case(
        file,
        lambda path: pat.reconstruct(pat.read(path, profile="ring.toml")),
        "reconstruct --profile ring.toml",
        {"read": {"profile": "ring.toml"}},
        lambda viewer: viewer.open_scan("ring.toml").reconstruct(),
    )


def reconstruct_calibrated(scan, sound_speed_map=False, **arguments):
    return pat.reconstruct(scan, calibration=pat.calibrate(scan, None, sound_speed_map, **arguments), **arguments)


def reconstruct_focused(scan, **arguments):
    return pat.reconstruct(scan, sound_speed=pat.autofocus(scan, **arguments), **arguments)


def reconstruct_with_spacing(scan, spacing):
    default = pat.reconstruct(scan).grid
    shape = [round(side * default.spacing / spacing) for side in default.shape]
    return pat.reconstruct(scan, grid=pat.Grid(shape, spacing, default.center))


def simulate_vessels(_):
    ring = pat.array("hsu", elements=12)
    return pat.simulate(pat.phantom("vessels", ring.field_of_view, seed=4), ring, snr=20, seed=4)


CASES = {
    **{method: make_method_case(method) for method in METHODS},
    "profile of a bare array": make_profile_case("bare.npy"),
    "profile of a self-describing file": make_profile_case("plane.pat"),
    "automatic calibration": Case(
        "series.pat", pat.reconstruct, "reconstruct", {}, lambda viewer: viewer.open_scan().reconstruct()
    ),
    "no calibration": Case(
        "small.pat",
        lambda scan: pat.reconstruct(scan, calibration=None),
        "reconstruct --calibration none",
        {"reconstruct": {"calibration": "none"}},
        lambda viewer: viewer.open_scan().reconstruct(automatic=False),
    ),
    "given speed": Case(
        "plane.pat",
        lambda scan: pat.reconstruct(scan, sound_speed=1460),
        "reconstruct --sound-speed 1460",
        {"reconstruct": {"sound_speed": 1460}},
        lambda viewer: viewer.open_scan().reconstruct(speed=1460),
    ),
    "pixel size": Case(
        "plane.pat",
        lambda scan: reconstruct_with_spacing(scan, 3e-4),
        "reconstruct --spacing 3e-4",
        widget=lambda viewer: viewer.open_scan().reconstruct(spacing=3e-4),
    ),
    "selection": Case(
        "series.pat",
        lambda scan: pat.reconstruct(scan).select(frames=[2], wavelengths=[800]),
        "reconstruct --frames 2 --wavelengths 800",
        {"select": {"frames": [2], "wavelengths": [800]}},
        lambda viewer: viewer.open_scan(frames=[2], wavelengths=[800]).reconstruct(is_repeatable=False),
    ),
    "calibrate": Case(
        "series.pat",
        reconstruct_calibrated,
        "reconstruct --calibration full",
        {"calibrate": {}},
        lambda viewer: viewer.open_scan().reconstruct(with_map=False),
    ),
    "calibrate with a map": Case(
        "series.pat",
        lambda scan: reconstruct_calibrated(scan, sound_speed_map=True),
        "reconstruct --sound-speed-map",
        {"calibrate": {"sound_speed_map": True}},
        lambda viewer: viewer.open_scan().reconstruct(with_map=True),
    ),
    "calibrate with excluded channels and two speeds": Case(
        "late.pat",
        lambda scan: reconstruct_calibrated(scan, exclude=LATE_CHANNELS, body_speed=1520),
        "reconstruct --calibration full --exclude 0-15 --body-speed 1520",
        {"calibrate": {}, "reconstruct": {"exclude": LATE_CHANNELS, "body_speed": 1520}},
        lambda viewer: viewer.open_scan().reconstruct(with_map=False, exclude=LATE_CHANNELS, body_speed=1520),
    ),
    "autofocus with excluded channels": Case(
        "late.pat",
        lambda scan: reconstruct_focused(scan, exclude=LATE_CHANNELS),
        "reconstruct --autofocus --exclude 0-15",
        {"autofocus": {}, "reconstruct": {"exclude": LATE_CHANNELS}},
    ),
    "autofocus with two speeds": Case(
        "small.pat",
        lambda scan: reconstruct_focused(scan, body_speed=1520),
        "reconstruct --autofocus --body-speed 1520",
        {"autofocus": {}, "reconstruct": {"body_speed": 1520}},
    ),
    "uncertainty": Case(
        "small.pat",
        pat.estimate_uncertainty,
        "reconstruct --method learned --uncertainty",
        widget=lambda viewer: viewer.open_scan().estimate_uncertainty(),
    ),
    "failed pulse": Case(
        "failed.pat", pat.reconstruct, "reconstruct", {}, lambda viewer: viewer.open_scan().reconstruct()
    ),
    "unmix with a failed pulse, after Calibrate": Case(
        "failed.pat",
        lambda scan: pat.unmix(reconstruct_calibrated(scan)).so2,
        recipe={"calibrate": {}, "unmix": {}},
        widget=lambda viewer: viewer.open_scan().unmix(with_map=False),
        output="sO2",
    ),
    "measure": Case(
        "series.pat",
        lambda scan: pat.measure(pat.unmix(pat.reconstruct(scan)), REGIONS),
        recipe={"unmix": {}, "measure": {"regions": REGIONS}},
        widget=lambda viewer: viewer.open_scan().measure(),
        output="measurements",
    ),
    "steady": Case(
        "failed.pat",
        lambda scan: pat.measure(pat.unmix(pat.steady(pat.reconstruct(scan), average=2)), REGIONS),
        recipe={"steady": {"average": 2}, "unmix": {}, "measure": {"regions": REGIONS}},
        widget=lambda viewer: viewer.open_scan().measure({"average": 2}),
        output="measurements",
    ),
    "recognize": Case(
        "artery.pat",
        lambda scan: pat.recognize(scan).confidence,
        "recognize",
        {"recognize": {}},
        lambda viewer: viewer.open_scan().recognize(),
        "confidence",
    ),
    "compare": Case(
        "late.pat",
        lambda scan: pat.compare(scan, "backprojection", exclude=LATE_CHANNELS, calibration=None).table[SCORES],
        "compare --method backprojection --exclude 0-15 --calibration none",
        widget=lambda viewer: viewer.open_scan().compare(exclude=LATE_CHANNELS, automatic=False),
        output="scores",
    ),
    "simulate": Case(
        "vessels", simulate_vessels, "simulate --elements 12 --snr 20 --seed 4", None, Viewer.simulate, "scan"
    ),
}


def read_output(case, output_directory):
    (path,) = output_directory.rglob(OUTPUTS[case.output][0])
    return pd.read_csv(path) if path.suffix == ".csv" else pat.read(path)


def run_command(case, output_directory):
    name, *flags = case.command.split()
    output_directory.mkdir()
    out = output_directory / OUTPUTS[case.output][0].replace("*confidence", "labels")
    with pytest.raises(SystemExit, match="0"):
        main([name, case.file, *flags, "--out", str(out)])
    return read_output(case, output_directory)


def run_batch(case, recipe, output_directory):
    assert pat.batch([case.file], recipe, output_directory)["error"].tolist() == [""]
    return read_output(case, output_directory)


def run_script(case, script, **names):
    exec(script, names)
    return eval(OUTPUTS[case.output][1], names)


def iterate_results(case, qtbot, directory, output_directory):
    """Yield the name and the result of each interface other than Python."""
    if case.command:
        yield "command", run_command(case, output_directory / "command")
    if case.recipe is not None:
        yield "batch", run_batch(case, case.recipe, output_directory / "batch")
        yield "recipe's script", run_script(case, Recipe(case.recipe).python(case.file))
    if case.widget:
        yield "widget", case.widget(viewer := Viewer(qtbot, directory / case.file))
        if viewer.recipe_buttons:
            viewer.recipe_buttons.save(recipe := output_directory / "recipe.toml")
            yield "widget's recipe", run_batch(case, recipe, output_directory / "saved")
            yield "widget's script", run_script(case, viewer.recipe_buttons.python(), viewer=viewer.model)


def assert_same_result(actual, expected, interface):
    if isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(actual[expected.columns], expected, check_dtype=False, rtol=1e-3, obj=interface)
        return
    if isinstance(expected, pat.Scan):
        actual, expected = actual.signals, expected.signals
    else:
        assert actual.grid == expected.grid, interface
    peak = np.nanmax(np.abs(expected))
    assert peak > 0
    np.testing.assert_allclose(np.asarray(actual), np.asarray(expected), atol=1e-4 * peak, err_msg=interface)


@pytest.mark.parametrize("name", CASES)
def test_interfaces_agree(name, directory, qtbot, tmp_path, monkeypatch):
    case = CASES[name]
    monkeypatch.chdir(directory)
    # Blocks of one frame, so that a batch which calibrated each block would disagree.
    monkeypatch.setattr(recipe_imaging, "BLOCK_PIXELS", 1)
    monkeypatch.setattr("napari_pat.workflows.batch.write_contact_sheet", lambda path, *_: path.touch())  # for speed
    is_readable = case.file.endswith(".pat") and "read" not in (case.recipe or {})
    expected = case.python(pat.read(case.file) if is_readable else case.file)
    for interface, actual in iterate_results(case, qtbot, directory, tmp_path):
        assert_same_result(actual, expected, interface)


def test_the_series_needs_its_calibration(directory):
    """Otherwise the interfaces could agree by all skipping it."""
    scan = pat.read(directory / "series.pat")
    assert pat.calibrate(scan, sound_speed_map=True).sound_speed_map is not None
    calibration = pat.reconstruct(scan).provenance["calibration"]
    assert {"sound_speed", "phase", "field_of_view"} <= set(calibration["estimated"])
    assert calibration["sound_speed"] == pytest.approx(SPEED, abs=10)

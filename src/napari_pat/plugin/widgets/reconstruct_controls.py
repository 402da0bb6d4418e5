"""The settings of the Reconstruct widget, and what it remembers of them for each scan."""

from typing import Any, Literal

from pydantic import Field, NonNegativeInt

from napari_pat.core.calibration import Calibration, is_grid_calibrated
from napari_pat.core.errors import PatError
from napari_pat.core.field_of_view import default_grid
from napari_pat.core.image import Image
from napari_pat.core.scan import Scan
from napari_pat.core.settings import Settings
from napari_pat.plugin.from_layers import scan_of
from napari_pat.plugin.kit.choosers import ObjectComboBox
from napari_pat.plugin.kit.dock import Dock
from napari_pat.plugin.kit.form import Form
from napari_pat.plugin.kit.rows import Rows
from napari_pat.plugin.layers import own_image
from napari_pat.plugin.session import Choices, session_of
from napari_pat.plugin.viewer.scan_labels import get_scan_label
from napari_pat.plugin.widgets.field_of_view import FieldOfView
from napari_pat.plugin.widgets.method_choice import MethodChoice
from napari_pat.plugin.widgets.reconstruct_calibration import CalibrationControls
from napari_pat.plugin.widgets.reconstruct_speed import BodySpeed, SpeedSlider


class _Hardware(Settings):
    exclude: tuple[NonNegativeInt, ...] = Field(
        (),
        title="Leave out",
        description="Detectors to ignore, numbered from 0, with commas between. Faulty ones are left out anyway.",
        json_schema_extra={"empty": "only faulty ones"},
    )
    device: Literal["auto", "cpu", "cuda", "mps"] = Field("auto", description="auto takes a GPU if there is one.")


class ReconstructControls(Dock):
    """The controls, without the work that they start."""

    def __init__(self, napari_viewer: Any):
        super().__init__(napari_viewer)
        rows = self.rows
        self.scan: Scan | None = None
        self._choices = session_of(self.viewer).choices
        self.scans = rows.add(ObjectComboBox(choices=self._open_scans), "Scan", "Each keeps its own speed and view.")
        self.speed = rows.add(SpeedSlider())
        self.focus_rows = rows.add(Rows())
        self.method = rows.add(MethodChoice(self))
        self.calibration = rows.section("Calibration").add(CalibrationControls())
        self.field_of_view = rows.section("Field of view").add(FieldOfView(self))
        self.body = rows.section("Two sound speeds").add(BodySpeed(self))
        self.hardware = rows.section("Detectors and device").add(Form(_Hardware, "the reconstruction"))
        self.scans.changed.connect(self.guarded(self._turn_to_scan))

    def reset_choices(self, *_: Any) -> None:
        super().reset_choices()
        self.scans.reset_choices()
        # A list that runs empty reports no change.
        if self.scans.value is not self.scan:
            self._turn_to_scan()

    def arguments(self) -> dict[str, Any]:
        """All that is set, as arguments of `reconstruct`."""
        geometry = {"grid": self.field_of_view.chosen(), "sound_speed": self.speed.value, **self.body.arguments()}
        return self.method.arguments() | geometry | {"calibration": self.calibration.value} | self.hardware.values()

    def _open_scans(self, _: Any) -> list[tuple[str, Scan]]:
        scans = dict.fromkeys(scan for layer in self.viewer.layers if (scan := scan_of(layer)))
        return [(get_scan_label(self.viewer, scan), scan) for scan in scans]

    def _turn_to_scan(self) -> None:
        scan = self.scans.value
        if scan is not self.scan:
            self.cancel()
            self.scan = scan
            if scan is not None:
                self._load(scan)
        for part in (self.rows, self.footer):
            part.setEnabled(scan is not None and not self.locked)
        if scan is None:
            self.say("Drop a scan on the window, or try File > Open Sample > Photoacoustic Tomography.")

    def _load(self, scan: Scan) -> None:
        if scan not in self._choices and (saved := own_image(scan)):
            self._choices[scan] = self._choices_behind(saved)
            self.method.restore(saved.provenance["method"], saved.provenance["settings"])
        chosen = self._choices.get(scan, Choices())
        self.speed.load(scan.acquisition, chosen.speed, chosen.speed_source)
        self.field_of_view.load(chosen.default_grid or default_grid(scan.acquisition), chosen.grid)
        self.body.load(chosen.two_speeds.get("body_speed"), chosen.outline_layer)
        self.hardware.set({"exclude": chosen.exclude})
        self.calibration.load(chosen.calibration)
        self.calibration.show_summary(None)
        self.say("")
        self.warning.say("")

    def _show_defaults(self, scan: Scan, image: Image) -> None:
        """Show the calibrated values that `image` was made with as the defaults of the speed and the field of view."""
        stored = image.provenance.get("calibration")
        calibration = Calibration.from_dict(stored) if stored else None
        acquisition = calibration.apply(scan.acquisition) if calibration else scan.acquisition
        if result := self.calibration.result:  # a speed set by hand is omitted from `calibration`
            has_map = result.sound_speed_map is not None
            self.speed.load(result.apply(scan.acquisition), self.speed.value, self.speed.source, has_map)
        elif self.speed.value is None:
            self.speed.load(acquisition, None, None)
        self.field_of_view.set_default(default_grid(acquisition))
        self.calibration.show_summary(calibration)

    def _choices_behind(self, saved: Image) -> Choices:
        arguments = saved.provenance["arguments"]
        return Choices(
            speed=arguments.get("sound_speed"),
            speed_source=saved.provenance.get("sound_speed_source"),
            grid=None if is_grid_calibrated(saved.provenance) else saved.grid,
            calibration=arguments.get("calibration", "none"),
            exclude=tuple(arguments.get("exclude", ())),
            two_speeds=_two_speeds(arguments),
            outline_layer=self.body.layer_with(arguments.get("outline")),
        )

    def _scan(self) -> Scan:
        if self.scan is None:
            raise PatError("No scan is open. Drop one on the window first.")
        return self.scan

    def _remember(self, arguments: dict[str, Any]) -> None:
        self._choices[self._scan()] = Choices(
            speed=self.speed.value,
            speed_source=self.speed.source,
            grid=arguments["grid"],
            default_grid=self.field_of_view.default,
            exclude=arguments["exclude"],
            calibration=arguments["calibration"],
            two_speeds=_two_speeds(arguments),
            outline_layer=self.body.outline.value,
        )


def _two_speeds(arguments: dict[str, Any]) -> dict[str, Any]:
    return {name: arguments[name] for name in ("body_speed", "outline") if name in arguments}

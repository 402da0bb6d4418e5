"""The Reconstruct widget. The image follows every change, with no click."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from magicgui.widgets import CheckBox
from qtpy.QtCore import QTimer

import napari_pat
from napari_pat.core.calibration import Calibration
from napari_pat.core.errors import PatError, collect_notices
from napari_pat.core.image import Image
from napari_pat.core.progress import Steps, within
from napari_pat.core.scan import Scan
from napari_pat.io.profile import Profile
from napari_pat.plugin.from_layers import frame_in_view, image_of
from napari_pat.plugin.kit.jobs import reporter
from napari_pat.plugin.kit.plot import Plot
from napari_pat.plugin.layers import own_image, slice_spacing
from napari_pat.plugin.live import live_image, quick_enough
from napari_pat.plugin.reports import describe_result, watched
from napari_pat.plugin.session import session_of
from napari_pat.plugin.viewer.scan_labels import get_scan_label
from napari_pat.plugin.widgets.projection import ProjectionSection
from napari_pat.plugin.widgets.reconstruct_controls import ReconstructControls
from napari_pat.plugin.widgets.reconstruct_layers import RESIDUAL_GAIN, ResultLayers

# A slow method starts only once the slider has rested this long.
_REST_MS = 300
_GEOMETRY = ("grid", "sound_speed", "body_speed", "outline", "exclude", "device")


class ReconstructWidget(ReconstructControls):
    def __init__(self, napari_viewer: Any):
        super().__init__(napari_viewer)
        self.results = ResultLayers(self.viewer)
        self._rest = QTimer(self)
        self._rest.setSingleShot(True)
        self._rest.timeout.connect(self.guarded(self.reconstruct_frame))
        self._add_buttons()
        self.projection = self.focus_rows.add(ProjectionSection(self, self._result))
        self.projection.hide()
        for part in (self.method, self.speed, self.field_of_view, self.body, self.hardware, self.calibration):
            part.changed.connect(self.guarded(self._changed))
        self.scans.native.activated.connect(self.guarded(self._show_scan))
        self._turn_to_scan()

    def _add_buttons(self) -> None:
        button = self.button
        tooltip = "Estimate the sound speed, the phase and faulty channels from the signals, and show before and after."
        self.calibrate_button = button("Calibrate", self.calibrate, tooltip)
        reset_button = button(
            "Scan's own", self.reset_calibration, "Discard the speed and the calibration that were set."
        )
        self.focus_rows.add_across(self.calibrate_button, reset_button)
        tooltip = "Let Calibrate also estimate a map of sound speed. It needs elements on opposite sides."
        self.with_map = self.focus_rows.add(CheckBox(text="With a map of sound speed"), tooltip=tooltip)
        tooltip = "Write a scanner profile with this calibration, for the scanner's other scans."
        self.profile_button = self.focus_rows.add(button("Save to profile…", self._prompt_for_profile, tooltip))
        self.plot = self.focus_rows.add(Plot(130))
        tooltip = "Reconstruct the frame in view. Changing a setting does so too."
        self.frame_button = button("This frame", self.reconstruct_frame, tooltip)
        self.all_button = button("All frames", self.reconstruct_all, "Reconstruct every frame into a new layer.")
        tooltip = "Save the image as OME-TIFF, with how it was made."
        self.save_button = button("Save…", self._ask_and_save, tooltip, main=True)
        tooltip = "Show the back-projection, what this image leaves unexplained and, for learned, its uncertainty."
        self.check_button = self.footer.add(button("Show classical image and residual", self.check, tooltip))
        self.footer.show_row(self.check_button, False)
        self.footer.add_across(self.frame_button, self.all_button, self.save_button)

    @property
    def busy(self) -> bool:
        return super().busy or self._rest.isActive()

    def cancel(self) -> None:
        super().cancel()
        self._rest.stop()

    def open_scan(self, scan: Scan) -> None:
        """Turn to a scan that is in the viewer, and show its image."""
        self.reset_choices()
        if self.locked:
            self.notify(f"{get_scan_label(self.viewer, scan)} is open. Choose it under Scan once this job has ended.")
            return
        self.scans.value = scan
        with self.reporting():
            self._turn_to_scan()
            # What was chosen for another scan might take minutes on this one, or not fit it.
            if own_image(scan) is None:
                self.method.restore("backprojection", {})
            self._show_scan()

    def reconstruct_frame(self) -> None:
        """Reconstruct the frame in view. A live method then computes the other frames as they are viewed."""
        self._rest.stop()
        scan, arguments, method, source = self._scan(), self.arguments(), self.method.name, self.speed.source
        plane = frame_in_view(self.viewer, scan)
        live = self._is_live(scan, arguments)
        self._remember(arguments)

        def done(image: Image) -> None:
            self.results.fill(scan, method, _sourced(image, source), plane if live else None)
            self._report(scan, image, job.seconds)

        def preview(image: Image) -> None:
            self.results.fill(scan, method, image.replace(wavelengths=None), finished=False)

        if live:
            job = self.run(lambda: live_image(scan, plane, arguments), done, message="Reconstructing", live=True)
        else:
            frame = scan.select(frames=[plane[0]])
            job = self.run(lambda: _steps(frame, arguments), done, preview=preview, message="Reconstructing")

    def reconstruct_all(self) -> None:
        self._rest.stop()
        scan, arguments, source = self._scan(), self.arguments(), self.speed.source

        def done(image: Image) -> None:
            self.results.keep(scan, _sourced(image, source))
            self._report(scan, image, job.seconds)

        message = f"Reconstructing {len(scan.signals)} frames"
        job = self.run(lambda: _steps(scan, arguments), done, message=message, locks=True)

    def calibrate(self) -> None:
        """Calibrate the scan, and show the frame in view without and with the result."""
        scan, arguments, method = self._scan(), self.arguments(), self.method.name
        plane, with_map = frame_in_view(self.viewer, scan), self.with_map.value
        frame, is_live = scan.select(frames=[plane[0]]), self._is_live(scan, arguments)
        shared = {name: arguments[name] for name in ("exclude", "body_speed", "outline") if name in arguments}

        def compute_images() -> Steps[tuple[Calibration, Image, Image]]:
            from napari_pat.methods.calibration.calibrate import calibrate_steps

            # A map belongs to one slice, so among several the one in view is taken.
            selection = frame if with_map and slice_spacing(scan.frames) else scan
            calibration = yield from within(calibrate_steps(selection, None, with_map, **shared), 0, 0.6)
            calibrated = arguments | {"calibration": calibration, "sound_speed": None}
            after = (
                live_image(scan, plane, calibrated)
                if is_live
                else (yield from within(_steps(frame, calibrated), 0.6, 0.8))
            )
            with collect_notices():  # about the faults that calibration has just corrected
                uncalibrated = arguments | {"calibration": None, "grid": after.grid}
                before = yield from within(_steps(frame, uncalibrated), 0.8, 1)
            return calibration, before, after

        def show_images(result: tuple[Calibration, Image, Image]) -> Iterator[None]:
            calibration, before, after = result
            self.calibration.load(calibration)
            self.speed.load(calibration.apply(scan.acquisition), None, None)
            self.results.fill(scan, method, after, plane if is_live else None)
            self._report(scan, after, job.seconds)
            self._remember(self.arguments())
            if calibration.focus_curve is not None:
                with self.plot.draw("sound speed (m/s)", "focus") as axes:
                    axes.plot(*calibration.focus_curve, ".-", markersize=3)
                    if not calibration.sound_speed_map:
                        axes.axvline(calibration.sound_speed, color="C1", linewidth=1)
            yield from self.results.show_calibration(before, calibration)
            self.say(calibration.describe())

        self._rest.stop()
        job = self.run(compute_images, show_images, message="Calibrating")

    def reset_calibration(self) -> None:
        """Return to the scan's own sound speed, and to the automatic calibration."""
        self.calibration.load("auto" if self.calibration.automatic.value else "none")
        self.plot.hide()
        self.speed.load(self._scan().acquisition, None, None)
        self._changed()

    def save_profile(self, path: str | Path, overwrite: bool = False) -> None:
        """Write a scanner profile with the result of Calibrate. `overwrite` allows replacing another profile."""
        scan, calibration = self._scan(), self.calibration.result
        if calibration is None:
            raise PatError("There is no calibration to save. Press Calibrate first.")
        Profile.from_scan(scan.replace(acquisition=calibration.apply(scan.acquisition))).save(path, overwrite=overwrite)
        self.say(f"Saved {Path(path).name}. Choose it as the profile when you open this scanner's other scans.")

    def _prompt_for_profile(self) -> None:
        # The dialog has asked before it returns an existing file.
        if path := self.ask_path("Save the scanner profile", "Profiles (*.toml)", save_as="scanner.toml"):
            self.save_profile(path, overwrite=True)

    def check(self) -> None:
        """Put the classical image, the residual and a learned image's uncertainty beside the result."""
        self._result()
        scan, image = self.results.frame_in_view()
        geometry = {name: value for name, value in image.provenance["arguments"].items() if name in _GEOMETRY}
        geometry["calibration"] = image.provenance.get("calibration")

        model = image.provenance.get("model", {})
        # A model that was trained in this session may have no file.
        in_memory = [m for m in session_of(self.viewer).models.values() if m.digest == model.get("digest")]
        arguments = image.provenance["arguments"] | ({"method": in_memory[0]} if in_memory else {})

        def work() -> Steps[list[Image]]:
            from napari_pat.methods.residual import residual_image_steps
            from napari_pat.methods.uncertainty import estimate_uncertainty_steps

            images = [(yield from within(_steps(scan, geometry), 0, 0.1))]
            images.append((yield from within(residual_image_steps(scan, image, geometry.get("device")), 0.1, 0.3)))
            if model.get("network") == "unrolled":
                images.append((yield from within(estimate_uncertainty_steps(scan, **arguments), 0.3, 1)))
            return images

        def done(images: list[Image]) -> Iterator[None]:
            yield from self.results.set_beside(*images)
            self.say(f"The residual is shown {RESIDUAL_GAIN} times stronger. Red is missing, and blue is too much.")

        self.run(work, done, message="Computing the residual")

    def save(self, path: str | Path) -> None:
        """Write the result in view. Frames that are computed as they are viewed stream to the file."""
        image = image_of(self._result())
        frames = f"{len(image.values)} frame{'s' * (len(image.values) > 1)}"
        self.run(
            lambda: napari_pat.write(path, watched(image, reporter())),
            lambda _: self.say(f"Saved {frames} to {path}."),
            message=f"Saving {frames}",
            locks=True,
        )

    def _ask_and_save(self) -> None:
        name = self._result().name.replace("/", "-")
        if path := self.ask_path("Save the image", "OME-TIFF (*.ome.tif)", save_as=f"{name}.ome.tif"):
            self.save(path)

    def _load(self, scan: Scan) -> None:
        super()._load(scan)
        self.projection.setVisible(scan.acquisition.wave_model == "3d")
        self.plot.hide()
        self.focus_rows.show_row(self.profile_button, self.calibration.result is not None)
        self.footer.show_row(self.check_button, False)
        self.all_button.native.setVisible(len(scan.signals) > 1)
        self.frame_button.text = "This frame" if len(scan.signals) > 1 else "Reconstruct"

    def _show_scan(self) -> None:
        if (layer := self.results.latest(self._scan())) is None:
            self.reconstruct_frame()
        elif layer.metadata["pat"] is own_image(self._scan()):
            self.results.adopt(layer)
        else:
            self.results.present(layer, refit=True)
        if layer is not None:
            self._show_defaults(self._scan(), layer.metadata["pat"])

    def _changed(self) -> None:
        if self.locked:
            return
        try:
            scan, arguments = self._scan(), self.arguments()
        except PatError:
            # A job that is still running would replace the message with a result for other settings.
            self.cancel()
            raise
        self._remember(arguments)
        if self._is_live(scan, arguments):
            self.reconstruct_frame()
        else:
            self.runner.cancel()
            self._rest.start(_REST_MS)

    def _is_live(self, scan: Scan, arguments: dict[str, Any]) -> bool:
        # An outline that is found differs from frame to frame, and each one needs a set-up of its own.
        fixed = "body_speed" not in arguments or "outline" in arguments
        return self.method.live and fixed and quick_enough(scan, self.field_of_view.grid())

    def _report(self, scan: Scan, image: Image, seconds: float) -> None:
        self._show_defaults(scan, image)
        self.focus_rows.show_row(self.profile_button, self.calibration.result is not None)
        self.body.show_found(image.provenance.get("outline"))
        self.footer.show_row(self.check_button, "residual" in image.provenance)
        self.say(describe_result(image, scan.acquisition, seconds))

    def _result(self) -> Any:
        if self.busy or (layer := self.results.in_view(self._scan())) is None:
            raise PatError("There is no finished image yet. Reconstruct one, and wait for it.")
        return layer


def _steps(scan: Scan, arguments: dict[str, Any]) -> Steps[Image]:
    from napari_pat.methods.reconstruction import reconstruct_steps

    return reconstruct_steps(scan, **arguments)


def _sourced(image: Image, source: str | None) -> Image:
    """Record how the user came by the sound speed."""
    image.provenance.update({"sound_speed_source": source} if source else {})
    return image

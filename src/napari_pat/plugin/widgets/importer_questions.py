"""What Import asks about one array. A question that the file answers is not shown."""

import math
from collections.abc import Callable
from functools import partial
from itertools import permutations
from typing import Any

from magicgui.widgets import ComboBox
from qtpy.QtCore import QSignalBlocker, Signal

from napari_pat.core.arrays import array
from napari_pat.core.image import Image
from napari_pat.core.scan import Scan
from napari_pat.io.axes import IMAGE_AXES, SIGNAL_AXES, describe_shape, detector_counts, long_axes
from napari_pat.io.completion import complete_image
from napari_pat.io.draft import Ambiguous, Draft, Drafts, Incomplete
from napari_pat.io.inference.precedence import Entries, Rank, find_conflicts, rank_acquisition, rank_candidate
from napari_pat.io.profile import Profile
from napari_pat.plugin.kit.dock import Dock
from napari_pat.plugin.kit.form import Form
from napari_pat.plugin.kit.rows import Note, Rows, Section
from napari_pat.plugin.widgets.array_choice import POSITIONS, UNCHOSEN, ArrayChoice
from napari_pat.plugin.widgets.importer_answers import Corrections, Pixels, Recording, ResponseRate, scan_reader
from napari_pat.plugin.widgets.importer_calibration import CalibrationFiles
from napari_pat.workflows.calibration import RingFit

IN_FILE, IN_PROFILE = "as in the file", "as in the profile"
_FIELDS = Recording.model_fields | Corrections.model_fields


class Questions(Rows):
    """The answers stay when another file is opened, since it is usually from the same scanner."""

    changed = Signal()

    def __init__(self, dock: Dock):
        super().__init__()
        self.drafts: Drafts | None = None
        self._from_profile: dict[ComboBox, Any] = {}
        self._from_file: dict[str, Any] = {}
        self._stored: Entries = {}
        self._default_values = {name: field.default for name, field in _FIELDS.items()}
        self._conflicts: dict[str, str] = {}
        self.holds = self.add(
            ComboBox(choices=["signals", "images"]), "Holds", "Signals are reconstructed; images need a pixel size."
        )
        self.variable = self.add(ComboBox(choices=self._variables), "Variable", "Which of the file's arrays to open.")
        self.axes = self.add(ComboBox(choices=self._orders), "Axes", "Which axis is which, if the lengths do not tell.")
        self.array = self.add(ArrayChoice(dock, recorded=True))
        self.recording = self.add(Form(Recording, "the recording"))
        self.pixels = self.add(Form(Pixels, "the images"))
        self.origins = self.add(Note())
        self.measured = self.add(Section("Measured response, delays or radii"))
        self.calibration_files = self.measured.rows.add(CalibrationFiles(dock))
        self.response_rate = self.measured.rows.add(Form(ResponseRate, "the impulse response"))
        self.remedies = self.add(Section("If the image looks wrong"))
        self.corrections = self.remedies.rows.add(Form(Corrections, "the corrections"))
        for part in (
            self.array,
            self.recording,
            self.pixels,
            self.corrections,
            self.calibration_files,
            self.response_rate,
        ):
            part.changed.connect(self.changed)
        self.axes.changed.connect(lambda: self.changed.emit())
        for choice in (self.holds, self.variable):
            choice.changed.connect(self._chosen)

    @property
    def draft(self) -> Draft | None:
        return self.drafts.by_name.get(self.variable.value) if self.drafts else None

    @property
    def of_signals(self) -> bool:
        return bool(self.holds.value == "signals")

    def ask_about(self, drafts: Drafts) -> None:
        """Turn to a file's arrays: the one chosen before, the format's own, or the largest."""
        before, self.drafts = self.variable.value, drafts
        largest = max(drafts.by_name, key=lambda name: math.prod(drafts.by_name[name].array.shape))
        with self.variable.changed.blocked():
            self.variable.reset_choices()
            self.variable.value = before if before in drafts.by_name else drafts.usual or largest
        self._refresh()
        self._recall()

    def reader(self) -> Callable[[], Scan | Image]:
        """The answers as they stand, as a call that can run in another thread."""
        assert self.drafts is not None
        variable, axes = self.variable.value, self.axes.value
        if self.of_signals:
            self._check_conflicts_resolved()
            answers = self.array.acquisition(), self.recording.settings(), self.corrections.settings()
            calibration: dict[str, Any] = dict(self.calibration_files.paths)
            calibration |= self.response_rate.values() if "impulse_response" in calibration else {}
            return scan_reader(self.drafts, variable, axes, *answers, calibration, self._stored, self._conflicts)
        if (values := self.pixels.values())["spacing"] is None:
            raise Incomplete("Give the pixel size.")
        return partial(complete_image, self.drafts, variable=variable, axes=axes, **values)

    def use_profile(self, profile: Profile) -> None:
        known, self._from_file = profile.acquisition, {}
        answers = {name: getattr(known, name, field.default) for name, field in _FIELDS.items()}
        answers |= {"sound_speed": None} if known.speed_is_guessed else {}
        answers |= {"invert": profile.polarity < 0, "phase": known.phase and math.degrees(known.phase)}
        self._stored, self._default_values = rank_acquisition(known, in_profile=True), answers
        if self._stored["wave_model"].rank == Rank.FIELD_DEFAULT:
            answers["wave_model"] = None
        self._answer(answers)
        with QSignalBlocker(self.calibration_files):
            for name in list(self.calibration_files.paths):
                self.calibration_files.set_path(name, None)
        self.array.offer(IN_PROFILE, lambda: known)
        self._refresh()
        self._from_profile = {self.holds: "signals", self.variable: profile.variable, self.axes: profile.axes}
        self._recall()

    def use_fit(self, fit: RingFit, radius: bool) -> None:
        self.recording.set({"start_time": round(fit.start_time, 10)})
        if radius:
            sizes = self.array.form
            self.corrections.set({"radius": None})
            (sizes if sizes and "radius" in sizes.controls else self.corrections).set({"radius": round(fit.radius, 6)})

    def _check_conflicts_resolved(self) -> None:
        controls = self.recording.controls | self.corrections.controls | {"detectors": self.array.choice}
        for name, message in self._conflicts.items():
            if name in controls and controls[name].value in ("", None, UNCHOSEN):
                raise Incomplete(f"{message} Enter the right one above.")

    def _answer(self, values: dict[str, Any]) -> None:
        self.recording.set(values)
        self.corrections.set(values)

    def _chosen(self) -> None:
        self._refresh()
        self.changed.emit()

    def _recall(self) -> None:
        """Make a profile's choices, once a file offers them."""
        for choice, answer in self._from_profile.items():
            if answer in choice.choices:
                choice.value = answer

    def _refresh(self) -> None:
        """Show what the chosen array leaves open."""
        if self.drafts is None or (draft := self.draft) is None:
            return
        with self.axes.changed.blocked():
            before = self.axes.value
            self.axes.reset_choices()
            self.axes.value = before if before in self.axes.choices else None
        self.array.fitting_counts = detector_counts(draft.array.shape)
        taken = self._fill_in(draft)
        signals = self.of_signals
        doubts = [
            f"{name.replace('_', ' ').capitalize()}: from {origin}."
            for name, (_, origin) in draft.proposals.items()
            if name in taken and signals
        ]
        self.origins.say("\n".join(["Filled in for you to check:", *doubts]) if doubts else "")
        for form in (self.recording, self.corrections):
            for name, control in form.controls.items():
                form.show_row(control, name not in draft.facts or name in self._conflicts)
        self.show_row(self.variable, len(self.drafts.by_name) > 1)
        self.show_row(self.axes, not (signals and draft.axes))
        self.show_row(self.array, signals and ("detectors" not in draft.facts or "detectors" in self._conflicts))
        for part in (self.recording, self.measured, self.remedies):
            self.show_row(part, signals)
        self.show_row(self.pixels, not signals)

    def _fill_in(self, draft: Draft) -> set[str]:
        """Answer with the file's values and clear the answers that are in conflict. Returns the names of the former."""
        assert self.drafts is not None
        # What one file said of itself must not pass for an answer about the next.
        self._answer({name: self._default_values[name] for name in self._from_file})
        declared, stored = rank_candidate(draft), self._stored
        self._conflicts = find_conflicts(self.drafts.name, declared, stored)
        values = {
            name: entry.value
            for name, entry in declared.items()
            if not isinstance(entry.value, Ambiguous)
            and (name not in stored or stored[name].rank > max(entry.rank, Rank.STORED))
        }
        # An answer for the previous file must not override even a value that is ambiguous in this one.
        self._from_file = {name: self._default_values[name] for name in declared.keys() & _FIELDS.keys()}
        self._from_file |= {name: values.get(name) for name in _FIELDS if name in values or name in self._conflicts}
        self._from_file |= {"invert": True} if draft.polarity < 0 and not stored else {}
        self._answer(self._from_file)
        has_positions = "detectors" in values or "detectors" in self._conflicts
        self.array.offer(
            IN_FILE, partial(array, POSITIONS, positions=declared["detectors"].value) if has_positions else None
        )
        if "detectors" in self._conflicts or (stored and self.array.choice.value == UNCHOSEN):
            self.array.select(UNCHOSEN if "detectors" in self._conflicts else IN_PROFILE)
        return set(values)

    def _variables(self, _: Any) -> list[tuple[str, str]]:
        drafts = self.drafts.by_name if self.drafts else {}
        return [(f"{name}  {describe_shape(draft.array.shape)}", name) for name, draft in drafts.items()]

    def _orders(self, _: Any) -> list[tuple[str, Any]]:
        """Every way to name the axes that are longer than 1."""
        shape = self.draft.array.shape if self.draft else ()
        sides = [shape[axis] for axis in long_axes(shape)]
        names = SIGNAL_AXES if self.of_signals else IMAGE_AXES
        orders = (order for order in permutations(names, len(sides)) if set(names[-2:]) <= set(order))
        named = [(" × ".join(f"{n} {name}" for n, name in zip(sides, order, strict=True)), order) for order in orders]
        return [("automatic", None), *named]

"""The labels of one scan while they are painted."""

from collections.abc import Callable, Iterable, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from napari_pat.core.errors import PatError, warn
from napari_pat.core.grid import Grid
from napari_pat.core.image import Image
from napari_pat.core.labels import MODEL_LABELLED, Labels
from napari_pat.core.memory import require_memory
from napari_pat.core.progress import Report
from napari_pat.core.resampling import resample_labels
from napari_pat.core.scan import Scan
from napari_pat.core.stack import reported
from napari_pat.io.annotation_draft import Draft
from napari_pat.io.label_import import read_labels
from napari_pat.io.overwriting import check_replaceable
from napari_pat.io.registry import write
from napari_pat.workflows.annotation_classes import FILLED, names_of, number_of, with_class, with_names
from napari_pat.workflows.naming import unused_path

if TYPE_CHECKING:
    from napari_pat.methods.recognition import Recognition
    from napari_pat.workflows.annotation_folder import AnnotationFolder

Plane = NDArray[np.uint8]
# A slice: (frame,), or (frame, z) in a volume.
Place = tuple[int, ...]


def settled(values: Plane) -> Plane:
    """Only what was painted or accepted."""
    return np.where(values < FILLED, values, 0)


def numbers_in(planes: Iterable[Plane]) -> set[int]:
    """The classes that are painted or filled in."""
    counts = (np.bincount(plane[plane > 0]) for plane in planes)
    return {int(number) % FILLED for count in counts for number in np.flatnonzero(count)} - {0}


class Annotation:
    """A scan, the image that is painted on, and its labels. `AnnotationFolder.open` makes one.

    Attributes:
        values: (frame, *grid.shape), to paint in. 0 is unlabelled, and a filled pixel has its number plus `FILLED`.
        numbers: Each frame's place in the whole scan.
        put: What changes a slice. A viewer puts its own here, so that the change can be undone.
        merge_count: How often an autosave has brought another editor's changes into `values`.
    """

    def __init__(self, folder: "AnnotationFolder", draft: Draft, scan: Scan, image: Image, numbers: Sequence[int]):
        self.folder, self.draft, self.scan, self.image, self.numbers = folder, draft, scan, image, list(numbers)
        require_memory(len(numbers) * image.grid.size, "Labels for all frames", "Select fewer frames of the scan.")
        self.values: Plane = np.zeros((len(numbers), *image.grid.shape), np.uint8)
        self.put: Callable[[Place, Plane], object] = self.values.__setitem__
        self.merge_count = 0
        self._rows = {number: row for row, number in enumerate(numbers)}
        found = self.draft.frames()
        self._kept = {self._rows[number]: values for number, values in found.items() if number in self._rows}
        for row, values in self._kept.items():
            self.values[row] = Labels(values, self.image.grid).values[0]
        if missing := len(found) - len(self._kept):
            warn(f"The labels of {missing} more frames are kept, and come back when the whole scan is opened.")

    @property
    def subject(self) -> str:
        """The animal, patient or phantom. Scans of one subject are never split between training and testing."""
        return str(self.draft.state().get("subject", ""))

    @subject.setter
    def subject(self, name: str) -> None:
        if (name := " ".join(name.split())) != self.subject:
            self.draft.mark_unsaved()
            self.draft.update(subject=name)

    @property
    def labelled(self) -> list[int]:
        """The frames that had labels when they were last autosaved."""
        return sorted(row for row, values in self._kept.items() if values.any())

    @property
    def model_labelled(self) -> dict[int, str]:
        """The model behind each frame that has had its labels, by the frame's number. Corrections keep the mark."""
        return {int(number): model for number, model in self.draft.state().get("model_labelled", {}).items()}

    def _mark_model_labelled(self, rows: Iterable[int], model_name: str) -> None:
        marks = self.model_labelled | {self.numbers[row]: model_name for row in rows}
        self.draft.mark_unsaved()
        self.draft.update(model_labelled={str(number): name for number, name in marks.items()})

    def autosave(self, frames: Iterable[int] | None = None) -> bool:
        """Put those of these frames that have changed on disk, and say whether any had. No signals are written."""
        rows = range(len(self.values)) if frames is None else frames
        if not (changed := {row: self.values[row].copy() for row in rows if self._differs(row)}):
            return False
        if (grid := self.draft.state().get("grid")) and Grid(**grid) != self.image.grid:
            raise PatError(
                f"{self.scan.name} has since been opened on another grid, so these labels cannot go in its files. "
                "Export them to keep them."
            )
        with self.draft.lock():
            stored = self.draft.frames({self.numbers[row] for row in changed})
            for row, plane in changed.items():
                merged = self._merge_frame(row, plane, stored.get(self.numbers[row]))
                self.draft.write_frame(self.numbers[row], merged)
                self._kept[row] = merged
                if merged is not plane:
                    np.copyto(self.values[row], merged, where=merged != plane)
                    self.merge_count += 1
        for number in numbers_in(changed.values()) - self.folder.classes.keys():
            self.folder.classes = with_class(self.folder.classes, number=number)
        return True

    def _merge_frame(self, row: int, edited: Plane, stored: Plane | None) -> Plane:
        """Three-way merge with what another editor has stored since this one last read or wrote the frame.

        Where both have changed a pixel, a painted class wins over a filled or cleared one, and else the stored one.
        """
        base = self._kept.get(row, np.zeros_like(edited))
        if stored is None or np.array_equal(stored, base):
            return edited
        is_own_stroke = (edited != base) & (settled(edited) > 0)
        use_stored = (stored != base) & ((settled(stored) > 0) | ~is_own_stroke)
        if conflict_count := np.count_nonzero(use_stored & is_own_stroke & (stored != edited)):
            warn(
                f"Another editor has given {conflict_count} of these pixels of {self.scan.name} another class, "
                "which they keep. Paint over them again to change it."
            )
        return np.where(use_stored, stored, edited)

    def _differs(self, row: int) -> bool:
        kept = self._kept.get(row)
        return bool(self.values[row].any() if kept is None else not np.array_equal(self.values[row], kept))

    def fill(self, place: Place = (0,)) -> None:
        """Complete a slice from its strokes."""
        self.propose(place, self.prediction(place, self.values[place]))

    def prediction(self, place: Place, labels: Plane) -> Plane:
        """The classes that the strokes among `labels` give on a slice. It changes nothing, so it suits a thread."""
        from napari_pat.analysis.filling import fill

        planes = self.image.values[place[0]]
        return fill(planes[:, place[1]] if len(place) > 1 else planes, settled(labels))

    def propose(self, place: Place, classes: Plane) -> None:
        """Mark these classes as filled wherever nothing is painted."""
        painted = settled(self.values[place])
        self.put(place, np.where(painted, painted, np.where(classes, classes + FILLED, 0)))

    def propose_recognition(self, recognition: "Recognition") -> int:
        """Mark a model's labels as filled wherever nothing is painted, and return the number of frames that gained any.

        Those frames are `model_labelled`. Classes are matched by name, and pixels with a confidence of 0 are omitted.
        """
        labels, grid, model = recognition.labels, self.image.grid, recognition.image.provenance["model"]
        if len(labels.values) != len(self.values) or labels.grid.ndim != grid.ndim:
            raise PatError(
                f"The recognised labels have the shape {labels.values.shape}, but the annotation has "
                f"{self.values.shape}. Recognize the same frames of {self.scan.name}."
            )
        planes = self._renumbered(labels) * (np.asarray(recognition.confidence)[:, 0] > 0)
        proposals = {row: resample_labels(plane, labels.grid, grid) for row, plane in enumerate(planes)}
        rows = [row for row, plane in proposals.items() if plane[settled(self.values[row]) == 0].any()]
        # The mark is stored first, so that no crash leaves the labels without it.
        self._mark_model_labelled(rows, f"{model['name']} ({model['digest']})")
        for row in rows:
            self.propose((row,), proposals[row])
        self.autosave(rows)
        return len(rows)

    def accept(self, place: Place = (0,)) -> None:
        """Let a slice's filled pixels count as painted."""
        self.put(place, self.values[place] % FILLED)

    def discard(self, place: Place = (0,)) -> None:
        """Clear a slice's filled pixels."""
        self.put(place, settled(self.values[place]))

    def copy_to_next(self, place: Place) -> Place:
        """Copy a slice's labels to the next one, whose own painted pixels stay, and return its place."""
        following = (*place[:-1], place[-1] + 1)
        if following[-1] == self.values.shape[len(place) - 1]:
            raise PatError("This is the last slice, so there is none to copy to.")
        here, there = self.values[place], self.values[following]
        self.put(following, np.where((settled(there) > 0) | (here == 0), there, here))
        return following

    def labels(self) -> Labels:
        """The painted and accepted pixels of all frames."""
        values = settled(self.values)
        names = names_of(self.folder.classes, numbers_in(values), self.scan.name)
        return Labels(values, self.image.grid, classes=names, name=MODEL_LABELLED if self.model_labelled else "labels")

    def export_labels(self, path: str | PathLike[str]) -> Path:
        """Write `labels()` as OME-TIFF."""
        check_replaceable(Path(path).expanduser(), labels := self.labels(), is_edit=True)
        return write(path, labels, overwrite=True)

    def read_labels(self, path: str | PathLike[str]) -> Labels:
        """A TIFF file's labels, for `replace_labels`."""
        return read_labels(Path(path).expanduser(), self.image.grid)

    def replace_labels(self, labels: Labels, frame: int = 0) -> None:
        """Take labels for all frames, or for this one. Classes are matched by name, or lacking names by number."""
        grid, count = self.image.grid, len(labels.values)
        if labels.grid.shape != grid.shape or count not in (1, len(self.values)):
            raise PatError(
                f"The labels have the shape {labels.values.shape}, but must be {self.values.shape}, or {grid.shape} "
                "for one frame. Choose labels that were drawn on this image."
            )
        if not np.allclose(labels.grid.bounds(), grid.bounds(), rtol=0, atol=grid.spacing / 2):
            raise PatError(
                f"The labels lie on {_placement(labels.grid)}, but the image on {_placement(grid)}. "
                "Choose labels that were drawn on this image."
            )
        rows = slice(frame, frame + 1) if count == 1 else slice(None)
        new, old = self._renumbered(labels), settled(self.values[rows])
        if ((old > 0) & (old != new)).any():
            backup = unused_path(self.draft.home, "replaced-", ".ome.tif")
            names = {number: entry.name for number, entry in self.folder.classes.items() if entry.name}
            write(backup, Labels(old, grid, classes=names))
            warn(f"The labels that were there before are kept in {backup}.")
        if labels.name == MODEL_LABELLED:
            self._mark_model_labelled(np.arange(len(self.values))[rows][new.reshape(count, -1).any(1)], "imported")
        self.values[rows] = new
        self.autosave()

    def save(self) -> Path | None:
        """Write the `.pat` file, unless nothing is labelled."""
        self.autosave()
        return self.write_result()

    def write_result(self, report: Report | None = None) -> Path | None:
        """Write the `.pat` file from what is autosaved, so that painting can go on meanwhile."""
        with self.draft.saving() as saved:
            before, frames = self.draft.result(), self.draft.frames()
            held = before.provenance["annotation"]["frames"] if before else []
            wanted = sorted({*held, *(number for number, values in frames.items() if settled(values).any())})
            if waiting := sum(values.max() > FILLED for values in frames.values()):
                warn(f"{self.scan.name}: filled pixels on {waiting} of its frames count only once you accept them.")
            if not wanted:
                return None
            layers = before.layers if before else {}
            extra = {name: layer for name, layer in layers.items() if name not in ("image", "labels")}
            if not self._rows.keys() >= set(wanted):
                raise PatError(f"Saving {self.draft.name} needs the whole scan. Open it, and press Annotate.")
            if extra and wanted != held:
                raise PatError(f"{self.draft.path.name} has gained layers that would be lost. Move it elsewhere.")
            saved |= {number: settled(frames[number]) for number in wanted}
            scan = self._part(wanted, np.stack(list(saved.values())))
            scan = scan.replace(signals=reported(scan.signals, report), layers=extra | scan.layers)
            return write(self.draft.path, scan, overwrite=True)

    def _part(self, numbers: list[int], values: Plane) -> Scan:
        """These frames of the scan and of the image, with their labels."""
        classes = self.folder.classes
        marks = {str(number): name for number, name in self.model_labelled.items() if number in numbers}
        names = names_of(classes, numbers_in(values), self.scan.name)
        labels = Labels(values, self.image.grid, classes=names, name=MODEL_LABELLED if marks else "labels")
        if not (subject := self.subject):
            warn(f"{self.scan.name} has no subject, so it counts as one of its own. Name it if scans share an animal.")
        # The residuals are listed for frames that may not be among these.
        made = {key: value for key, value in self.image.provenance.items() if key != "residual"}
        scan = self.scan.replace(layers={"image": self.image.replace(provenance=made, source=self.scan.source)})
        scan = scan.select(frames=[self._rows[number] for number in numbers])
        annotation = {"frames": numbers, "classes": classes, "model_labelled": marks}
        record = {"subject": subject or self.draft.name, "annotation": annotation}
        return scan.replace(layers=scan.layers | {"labels": labels}, provenance=scan.provenance | record)

    def _renumbered(self, labels: Labels) -> Plane:
        """The labels under the folder's numbers. It gains the classes that it lacks."""
        found = np.unique(labels.values)
        if len(found) > FILLED:
            raise PatError(
                f"There can be {FILLED - 1} classes, but the labels hold {len(found)} values. Is it an image?"
            )
        classes = with_names(self.folder.classes, filter(str.strip, labels.classes.values()))
        table = []
        for number in found.tolist():
            new = number_of(classes, labels.classes.get(number, "")) if number else 0
            if new is None and not labels.classes and number < FILLED:
                new, classes = number, classes if number in classes else with_class(classes, number=number)
            elif new is None:
                known, classes = classes, with_class(classes)
                (new,) = classes.keys() - known
            if new and not classes[new].name:
                warn(f"The label {number} has no name. It is class {new} here: name it among the classes.")
            table.append(new)
        self.folder.classes = classes
        lookup = np.array(table, np.uint8)
        return np.stack([lookup[np.searchsorted(found, frame)] for frame in labels.values])


def _placement(grid: Grid) -> str:
    return f"{grid.describe()} about ({', '.join(f'{x * 1e3:.4g}' for x in grid.center)}) mm"

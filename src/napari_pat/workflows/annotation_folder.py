"""A folder of annotated scans, which `Dataset.open` reads."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from napari_pat.core.errors import PatError, warn
from napari_pat.core.grid import Grid
from napari_pat.core.image import Image
from napari_pat.core.labels import Labels
from napari_pat.core.progress import Report
from napari_pat.core.scan import Scan
from napari_pat.core.stack import reported
from napari_pat.io.annotation_draft import HIDDEN, Draft, drafts_in, read_json, write_json
from napari_pat.io.registry import read, write
from napari_pat.io.source import same_file
from napari_pat.workflows.annotation import Annotation, numbers_in
from napari_pat.workflows.annotation_classes import PRESETS, Classes, checked_classes, with_names
from napari_pat.workflows.annotation_image import arguments_of, of_all_frames
from napari_pat.workflows.annotation_source import hash_acquisition, hash_signals, read_source, record_source
from napari_pat.workflows.naming import file_name

# A scan that differs from its file, such as a selection of frames, is copied up to this size.
MAX_COPY_BYTES = 2**31


class AnnotationFolder:
    """Each scan's file is named after its signals, so the same scan finds its labels again and replaces no other."""

    def __init__(self, path: str | PathLike[str]):
        self.path = Path(path).expanduser().absolute()
        if self.path.is_file():
            raise PatError(f"{self.path} is a file. Choose a folder for the annotated scans.")
        self._file = self.path / HIDDEN / "classes.json"
        first = None if self._file.exists() else next(filter(None, map(Draft.result, self.drafts())), None)
        # What holds until the folder has a file of classes.
        self._initial = first.provenance["annotation"]["classes"] if first else with_names({}, PRESETS["binary"])

    def drafts(self) -> list[Draft]:
        return drafts_in(self.path)

    @property
    def classes(self) -> Classes:
        """A name and a colour by number, for all of the folder's scans. A class in use cannot be removed."""
        # Read each time, as another window may be at work on the folder's other scans.
        return checked_classes(read_json(self._file).get("classes", self._initial))

    @classes.setter
    def classes(self, classes: Classes) -> None:
        if (classes := checked_classes(classes)) == (known := self.classes):
            return
        if (gone := known.keys() - classes) and (lost := gone & self._in_use()):
            name = known[min(lost)].name or min(lost)
            raise PatError(f"The class {name!r} is painted in this folder, so it stays. Erase it first, or rename it.")
        for draft in self.drafts():
            draft.mark_unsaved()
        write_json(self._file, {"classes": classes})

    def use_preset(self, name: str) -> None:
        """Take a preset's classes. Those that are painted already keep their numbers and names."""
        if name not in PRESETS:
            raise PatError(f"There is no preset {name!r}. Choose from: {', '.join(PRESETS)}.")
        used = self._in_use()
        self.classes = with_names({n: entry for n, entry in self.classes.items() if n in used}, PRESETS[name])

    def open(
        self,
        scan: Scan,
        image: Image | None = None,
        *,
        arguments: Mapping[str, Any] | None = None,
        report: Report | None = None,
    ) -> Annotation:
        """Begin to annotate a scan, or go on where its labels were left.

        Without `image`, it is the one painted on before, or the scan's layer "image", or else a reconstruction with
        these `arguments`. Labels and a subject that the scan brings along are taken over.
        """
        if not isinstance(scan, Scan):
            raise PatError(f"Annotating needs a scan with its signals, not a {type(scan).__name__}.")
        drafts, identity = self.drafts(), hash_signals(scan)
        if own := next((x for x in drafts if scan.source and x.path.resolve() == Path(scan.source).resolve()), None):
            return self.reopen(own.name)
        stem = file_name(scan.name[:50])
        draft = next((x for x in drafts if x.name.endswith(identity)), Draft(self.path, f"{stem}-{identity}"))
        state, begun = self._state(draft), draft.begun()
        if (
            begun
            and scan.source
            and (twin := draft.get_source())
            and twin.exists()
            and not same_file(scan.source, twin)
        ):
            warn(f"These are the same signals as in {twin}, so the two share their labels and their subject.")
        if begun and image is not None and image.grid != (grid := Grid(**state["grid"])):
            warn(f"{scan.name} has labels on {grid.describe()}, so the image that they were painted on is shown.")
            image = None
        if image is None and (begun or (state and not arguments)):
            if state["arguments"] is None:
                return self.reopen(draft.name)
            image = of_all_frames(scan, state["arguments"], draft.result())
        elif image is None and isinstance(stored := scan.layers.get("image"), Image):
            image = of_all_frames(scan, arguments, stored)
        else:
            image = of_all_frames(scan, arguments, image)
        repeat = arguments_of(image)
        is_too_large = scan.source is not None and 4 * scan.signals.size > MAX_COPY_BYTES
        if copied := repeat is None or not (record_source(draft, scan) or is_too_large):
            copy = scan.replace(signals=reported(scan.signals, report), layers={"image": image})
            write(draft.copy, copy, overwrite=True)
        if begun and repeat != state["arguments"]:
            draft.mark_unsaved()
        if not self._file.exists():
            write_json(self._file, {"classes": self.classes})
        draft.update(
            scanner=hash_acquisition(scan),
            grid=image.grid,
            arguments=repeat,
            subject=state.get("subject", str(scan.provenance.get("subject", ""))),
            model_labelled=state.get("model_labelled", {}),
        )
        draft.set_source(None if copied or scan.source is None else Path(scan.source))
        annotation = Annotation(self, draft, scan, image, range(len(scan.signals)))
        labels = scan.layers.get("labels")
        if not begun and isinstance(labels, Labels) and labels.grid == image.grid:
            annotation.replace_labels(labels)
        return annotation

    def reopen(self, name: str) -> Annotation:
        """Go on with one of `drafts()`. If the whole scan is out of reach, its labelled frames are opened alone."""
        draft = Draft(self.path, name)
        state, result = self._state(draft), draft.result()
        try:
            scan, image = _whole(draft, state, result)
        except PatError as error:
            if result is None:
                raise PatError(f"{error} The labels are kept: open that scan, and press Annotate.") from error
            warn(f"{error} Only its labelled frames are shown; for the rest, open the scan and press Annotate.")
            painted_on = result.layers["image"]
            assert isinstance(painted_on, Image)
            if not draft.state():
                draft.update(**state)
            return Annotation(self, draft, result, painted_on, result.provenance["annotation"]["frames"])
        return Annotation(self, draft, scan, image, range(len(scan.signals)))

    def save(self, current: Annotation | None = None, report: Report | None = None) -> int:
        """Bring every `.pat` file up to date with what is autosaved, and return how many were written."""
        written, problems = 0, []
        for draft in self.drafts():
            try:
                if draft.unsaved and draft.begun():
                    annotation = current if current and current.draft.name == draft.name else self.reopen(draft.name)
                    written += annotation.write_result(report) is not None
            except PatError as error:
                problems.append(str(error))
        if problems:
            raise PatError("\n".join(problems[:3]))
        return written

    def _in_use(self) -> set[int]:
        return numbers_in(plane for draft in self.drafts() for plane in draft.frames().values())

    def _state(self, draft: Draft) -> dict[str, Any]:
        """A draft's state or, if the hidden folder was left behind, what its result tells of it."""
        if (state := draft.state()) or (result := draft.result()) is None:
            return state
        image = result.layers["image"]
        assert isinstance(image, Image)
        return {
            "grid": image.grid.to_dict(),
            "arguments": arguments_of(image),
            "subject": result.provenance["subject"],
            "model_labelled": result.provenance["annotation"].get("model_labelled", {}),
        }


def _whole(draft: Draft, state: Mapping[str, Any], result: Scan | None) -> tuple[Scan, Image]:
    """All frames of a draft's scan and image."""
    if (source := draft.get_source()) is None:
        if not draft.copy.exists():
            raise PatError(f"The scan behind {draft.name} is not known here.")
        scan = read(draft.copy)
        return scan, scan.layers["image"]
    scan = read_source(draft, source)
    return scan, of_all_frames(scan, state["arguments"], result)

"""Data to train on."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from napari_pat.core.acquisition import Acquisition
from napari_pat.core.errors import PatError
from napari_pat.core.grid import Grid
from napari_pat.core.image import Image
from napari_pat.core.labels import Labels
from napari_pat.core.progress import Steps
from napari_pat.core.scan import Scan
from napari_pat.training.run import DEFAULT_SNR

if TYPE_CHECKING:
    import torch
    from numpy.random import Generator

    from napari_pat.nets.base import Examples
    from napari_pat.physics.conditioning import Filters
    from napari_pat.training.labelled import Labelled

EXPERIMENTS = ("artery", "cylinders")


@dataclass(frozen=True)
class Example:
    """An item of a data set: a `scan`, with its true `image` and its `labels` where it has them."""

    scan: Scan
    image: Image | None = None
    labels: Labels | None = None


class Dataset(ABC):
    """Examples for `train`. Make one with `simulated`, `open`, `labelled` or `of_scans`.

    Attributes:
        acquisition, grid: Shared by all examples; None where each batch has another array.
        count: How many examples there are; None for an endless set.
    """

    acquisition: Acquisition | None
    grid: Grid | None
    count: int | None

    @staticmethod
    def simulated(
        images: str | Image = "varied",
        acquisition: Acquisition | None = None,
        *,
        grid: Grid | None = None,
        snr: float | tuple[float, float] | None = DEFAULT_SNR,
        flaws: float | None = None,
        in_vivo: float = 0.0,
        count: int | None = None,
        seed: int = 0,
        **phantom: Any,
    ) -> Dataset:
        """Simulate examples as they are needed.

        Args:
            images: A phantom's name (further keywords are its settings), "varied" for a mixture of all, or a stack.
                "artery" and "cylinders" are labelled, and bring their own array and grid, 30 dB and 400 examples.
                Unless `snr` is given, training on them covers 6 to 42 dB and frames of noise alone.
                Their keywords are `binary`, `augment` and, for arteries, `balanced` and `light`.
            acquisition: By default, each batch gets another random array.
            snr: In dB: one value, a range to draw from, or None for no noise.
            flaws: The share of examples with what real scans have: wrong and uneven sound speed, uneven gain,
                and sources outside the slice and the grid. By default 0.3 for random arrays, and otherwise none.
            in_vivo: The share with detail finer than the pixels, and the share with slow clutter from the body.
            count: Draw only this many phantoms.
        """
        from napari_pat.training import specimens
        from napari_pat.training.simulated import Simulated

        if isinstance(images, str) and images in EXPERIMENTS:
            if acquisition or grid or flaws or in_vivo:
                raise PatError(f"The data set {images!r} brings its own array, grid and flaws. Leave those out.")
            is_default = isinstance(snr, tuple) and snr == DEFAULT_SNR
            noise = specimens.DEFAULT_SNR if is_default else snr
            return specimens.Specimens(images, noise, count, seed, phantom, varies_noise=is_default)
        return Simulated(images, acquisition, grid, snr, flaws, in_vivo, count, seed, phantom)

    @staticmethod
    def of_scans(scans: Scan | Iterable[Scan], *, grid: Grid | None = None, target: str | None = "truth") -> Dataset:
        """Scans from one array. They teach by their layer `target` or, lacking it, by left-out detectors."""
        from napari_pat.training.recorded import Recorded

        return Recorded([scans] if isinstance(scans, Scan) else list(scans), grid, target)

    @staticmethod
    def labelled(
        scans: Scan | Iterable[Scan],
        labels: Any = None,
        *,
        classes: Mapping[int, str] | None = None,
        subjects: Sequence[str] | None = None,
        grid: Grid | None = None,
        target: str | None = "truth",
        augment: bool = True,
    ) -> Labelled:
        """Scans from one array, with labels to learn. Pixels labelled 0 teach nothing.

        Args:
            labels: For each scan, a `Labels` or an integer array on its grid. By default, its layer "labels".
            classes: Names by number, for labels that bring none.
            subjects: Each scan's. By default its provenance's "subject", or else every scan is one.
            target: The image to learn: a layer's or a method's name. By default the layer "truth", else the layer
                "image", else back-projection.
        """
        from napari_pat.training.annotated import Annotated

        if isinstance(scans, Scan):
            scans, labels = [scans], labels if labels is None or isinstance(labels, list) else [labels]
        scans = list(scans)
        if labels is None:
            labels = [getattr(scan, "layers", {}).get("labels") for scan in scans]
        given = [labels] if isinstance(labels, Labels) else list(labels)
        return Annotated(scans, given, classes or {}, subjects, grid, target, augment)

    @staticmethod
    def open(folder: str | Path, *, grid: Grid | None = None, target: str | None = "truth") -> Dataset:
        """As `of_scans`, for one file or every scan in a folder: `.pat` files, or a scanner's own.

        If any of them has been annotated, this is `labelled`.
        """
        from napari_pat.io.annotation_draft import drafts_in
        from napari_pat.io.registry import read
        from napari_pat.io.study import find_scans

        if any(draft.unsaved and draft.begun() for draft in drafts_in(Path(folder))):
            raise PatError(
                "Some labels are autosaved but not yet in the .pat files. Press Save in Annotate, or call "
                "AnnotationFolder(path).save(), first."
            )
        paths = [Path(folder)] if Path(folder).is_file() else find_scans(folder)
        scans: list[Any] = [read(path) for path in paths]
        layers = (getattr(scan, "layers", {}).get("labels") for scan in scans)
        if any(isinstance(layer, Labels) and layer.values.any() for layer in layers):
            return Dataset.labelled(scans, grid=grid, target=target)
        return Dataset.of_scans(scans, grid=grid, target=target)

    @abstractmethod
    def __getitem__(self, index: int) -> Example: ...

    def __len__(self) -> int:
        if self.count is None:
            raise TypeError("This data set is endless. Give it a count.")
        return self.count

    def __bool__(self) -> bool:
        return True

    def prepare(self) -> Steps[None]:
        """Do the slow work that drawing needs, so that it does not count against a training's budget."""
        yield from ()

    def without_labels(self) -> Dataset:
        """What a network that only reconstructs learns from."""
        return self

    @abstractmethod
    def draw(self, size: int, rng: Generator, device: torch.device, filters: Filters, validation: bool) -> Examples:
        """A random batch of up to `size` examples, from the part kept for validation or from the rest."""

    @abstractmethod
    def summary(self) -> dict[str, Any]:
        """Plain data that says what this is, for the model's file."""


def held_out(count: int) -> int:
    """How many of `count` items, at their end, are kept for validation: a tenth, and one at least if there are two."""
    return min(count - 1, max(1, count // 10))

"""What a file says of its arrays when it may not say enough for a scan."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from napari_pat.core.errors import PatError, warn
from napari_pat.core.scan import Layer
from napari_pat.io.stored import Stored
from napari_pat.io.variables import listing

# Likely values of an Acquisition by name, each with where it came from.
Proposals = dict[str, tuple[Any, str]]
FROM_FILE = "read from the file"
FROM_VARIABLE = "the variable"


class Declaration(NamedTuple):
    """A proposal that is stored in the file. A plain tuple is the reader's assumption, which any source overrides."""

    value: Any
    origin: str


@dataclass(frozen=True)
class Ambiguous:
    """The value of a declaration that cannot be used, but that a profile must not contradict.

    Attributes:
        candidates: The values that the file may mean; empty if they cannot be listed.
        is_required: Whether the scan is refused unless another source gives the value.
    """

    candidates: tuple[Any, ...] = ()
    is_required: bool = True


class Incomplete(PatError):
    """The file is sound, but something that it does not say has to be given."""


@dataclass(frozen=True)
class Draft:
    """One array that may be signals or images.

    Attributes:
        axes: The name of each axis, where the format fixes them.
        facts: Values of an Acquisition that the file states.
        proposals: Values that are only likely, such as a variable `fs`, each with its reason. Using one warns.
        hint: Where a user finds what is missing.
        layers: The images that come with it.
        image_axes: The axes' names if the array is taken as images, where the format tells.
    """

    array: Stored
    axes: tuple[str, ...] | None = None
    polarity: int = 1
    facts: Mapping[str, Any] = field(default_factory=dict)
    proposals: Mapping[str, tuple[Any, str]] = field(default_factory=dict)
    layers: Mapping[str, Layer] = field(default_factory=dict)
    hint: str = ""
    image_axes: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Drafts:
    """The candidates in a file, by the name of their variable. `usual` is the one that the format points to."""

    name: str
    path: Path | None
    format: str
    by_name: Mapping[str, Draft]
    usual: str | None = None

    def choose(self, variable: str | None, detectors: int | None = None, remembered: str | None = None) -> str:
        """The variable named, or else the only one that fits. A profile's `remembered` one may be absent."""
        shapes = {name: draft.array.shape for name, draft in self.by_name.items()}
        if not shapes:
            raise PatError(f"{self.name} holds no array that could be signals or images.")
        if variable is not None and variable not in shapes:
            raise Incomplete(f"{self.name} has no array {variable!r}. Choose from {listing(shapes)}.")
        if chosen := variable or (remembered if remembered in shapes else self.usual):
            return chosen
        # A list of points has the detectors' axis too.
        fitting = [
            name for name, shape in shapes.items() if detectors in (None, *shape) and sorted((0, *shape))[-2] > 3
        ]
        if detectors is None:
            fitting = [name for name in fitting if "detectors" in self.by_name[name].proposals] or fitting
        if len(fitting) != 1 and len(shapes) != 1:
            raise Incomplete(f"{self.name} holds several arrays. Name one with variable=: {listing(shapes)}.")
        chosen = (fitting or list(shapes))[0]
        if remembered and len(shapes) > 1:
            warn(f"{self.name} has no {remembered!r}, so {chosen!r} is read: only its shape fits the array.")
        return chosen

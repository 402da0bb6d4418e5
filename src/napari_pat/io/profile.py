"""Scanner profiles: the answers that turn a lab's bare arrays into scans."""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import tomli_w

from napari_pat.core.acquisition import CALIBRATED, Acquisition
from napari_pat.core.errors import PatError
from napari_pat.core.scan import Scan
from napari_pat.io.axes import parse_axes
from napari_pat.io.damage import reading
from napari_pat.io.description import check_version
from napari_pat.io.draft import FROM_FILE, FROM_VARIABLE
from napari_pat.io.overwriting import write_bytes

VERSION = 1
MAX_BYTES = 2**25


@dataclass(frozen=True)
class Profile:
    """An acquisition, and how its signals lie in a file. The number of samples is taken from each file.

    Attributes:
        variable: The array's name in a MAT, HDF5 or `.npz` file; None finds it by its shape.
        axes: The array's axes in order, from frame, wavelength, detector and time; None finds them by their lengths.
        polarity: -1 for an amplifier that inverts.
    """

    acquisition: Acquisition
    variable: str | None = None
    axes: str | Sequence[str] | None = None
    polarity: int = 1

    def __post_init__(self) -> None:
        check_polarity(self.polarity)
        if self.axes is not None:
            object.__setattr__(self, "axes", parse_axes(self.axes))

    @classmethod
    def from_scan(cls, scan: Scan) -> "Profile":
        """Return the profile that reads this scanner's other files as `scan` was read.

        The file's own wavelengths and sound speed are omitted, as is a field of view that was fitted to the object.
        """
        acquisition = scan.acquisition
        if acquisition.source_of("sound_speed").startswith((FROM_FILE, FROM_VARIABLE)):
            acquisition = acquisition.replace(sound_speed=0)
        if acquisition.source_of("wavelengths").startswith((FROM_FILE, FROM_VARIABLE)):
            acquisition = acquisition.replace(wavelengths=None, couplant_transmission=None)
        if acquisition.source_of("field_of_view").startswith((CALIBRATED, FROM_VARIABLE)):
            acquisition = acquisition.replace(field_of_view=None)
        if "variable" not in scan.provenance:
            return cls(acquisition)
        return cls(acquisition, **{name: scan.provenance[name] for name in ("variable", "axes", "polarity")})

    def save(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write a TOML file. A different profile is replaced only with `overwrite`, and another file never."""
        layout = {"version": VERSION, "variable": self.variable, "axes": self.axes, "polarity": self.polarity}
        stated = [{k: v for k, v in part.items() if v is not None} for part in (layout, self.acquisition.to_dict())]
        # The long lists go last, so that what a user may edit is at the top.
        values = dict(sorted(stated[1].items(), key=lambda item: isinstance(item[1], list)))
        content = tomli_w.dumps(stated[0] | {"acquisition": values}).encode()
        write_bytes(Path(path).expanduser(), content, overwrite=overwrite)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> "Profile":
        """Read what `save` wrote."""
        path = Path(path).expanduser()
        with reading(path):
            if path.stat().st_size > MAX_BYTES:
                raise PatError(f"{path.name} is too large to be a scanner profile. Choose its .toml file.")
            try:
                values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
                check_version(values.pop("version"), VERSION, path)
                return cls(Acquisition.from_dict(values.pop("acquisition")), **values)
            except (ValueError, KeyError, TypeError) as error:
                cause = f"it has no {error}" if isinstance(error, KeyError) else str(error).rpartition("() ")[2]
                raise PatError(f"{path.name} is no scanner profile ({cause}). Save one from Import.") from None


def check_polarity(polarity: object) -> None:
    """Raise unless it is 1 or -1."""
    if polarity not in (1, -1):
        raise PatError(f"The polarity is 1, or -1 to invert the signals, not {polarity!r}.")

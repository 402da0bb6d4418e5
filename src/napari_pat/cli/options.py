"""Options that several commands share."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from typer import Option

from napari_pat.core.errors import PatError

if TYPE_CHECKING:
    from napari_pat.core.grid import Grid
    from napari_pat.core.scan import Scan
    from napari_pat.core.settings import Settings

T = TypeVar("T")

Method = Annotated[str, Option(metavar="NAME", help="One of the methods below, or a trained model's file.")]
BodySpeed = Annotated[
    float | None, Option(metavar="m/s", help="A second speed, inside the body's outline, which is found.")
]
Exclude = Annotated[str | None, Option(metavar="LIST", help="Detectors to leave out, numbered from 0.")]
SoundSpeed = Annotated[float | None, Option(metavar="m/s", help="The sound speed. Default: the scan's own.")]
Device = Annotated[str | None, Option(metavar="NAME", help="cpu, cuda, cuda:1 or mps. Default: the fastest present.")]
Profile = Annotated[Path | None, Option(metavar="FILE", help="A scanner profile: the array, timing and calibration.")]
ImpulseResponse = Annotated[Path | None, Option(metavar="FILE", help="The detectors' measured impulse response.")]
Delays = Annotated[Path | None, Option(metavar="FILE", help="The time by which each channel is late, with its unit.")]
Radii = Annotated[Path | None, Option(metavar="FILE", help="Each element's distance from the array's centre.")]
Shape = Annotated[str | None, Option(metavar="[Z,]Y,X", help="The number of pixels; one number makes all sides equal.")]
Spacing = Annotated[float | None, Option(metavar="m", help="The size of a pixel, such as 75e-6.")]
Frames = Annotated[str | None, Option(metavar="LIST", help="Frames from 0, such as 0,5,10-20. Default: all.")]
Wavelengths = Annotated[str | None, Option(metavar="LIST", help="In nm, such as 760,850. Default: all.")]
Center = Annotated[str | None, Option(metavar="X,Y[,Z]", help="The middle of the image, in m.")]


def method_settings() -> Mapping[str, type["Settings"]]:
    """The settings of every method. A command takes them as flags by naming this `settings`."""
    from napari_pat.methods.registry import METHODS

    return METHODS


def numbers(text: str, kind: Callable[[str], T], option: str) -> list[T]:
    """The numbers in an option such as `--center 0,0.01`."""
    try:
        return [kind(word) for word in re.split(r"[\s,x]+", text.strip())]
    except ValueError:
        wanted = "whole numbers" if kind is int else "numbers"
        raise PatError(f"{option} takes {wanted} with commas between them, not {text!r}.") from None


def indices(text: str, option: str) -> list[int]:
    """The numbers in a list such as `0,5,10-20`, whose ranges include both ends."""
    found: list[int] = []
    for word in text.split(","):
        match = re.fullmatch(r"\s*(\d{1,7})(?:-(\d{1,7}))?\s*", word)
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise PatError(f"{option} takes numbers and rising ranges, such as 0,5,10-20, not {text!r}.")
        found += range(int(match[1]), int(match[2] or match[1]) + 1)
    return found


def chosen_grid(default: "Grid", shape: str | None, spacing: float | None, center: str | None) -> "Grid":
    """`default` with the user's changes. A shape alone, or a spacing alone, keeps its field of view."""
    from napari_pat.core.grid import Grid

    middle = default.center if center is None else numbers(center, float, "--center")
    if shape is None:
        step = Grid(default.shape, default.spacing if spacing is None else spacing).spacing
        return Grid([max(1, round(n * default.spacing / step)) for n in default.shape], step, middle)
    sides = numbers(shape, int, "--shape")
    pixels = Grid(sides * default.ndim if len(sides) == 1 else sides, default.spacing).shape
    if center is None:
        middle = (*middle, 0.0)[: len(pixels)]
    return Grid(pixels, max(default.shape) * default.spacing / max(pixels) if spacing is None else spacing, middle)


def get_default_grid(scan: "Scan", calibration: Any, exclude: list[int], sound_speed: float | None) -> "Grid":
    """Return the grid that `reconstruct` gives `scan` with these arguments, for `chosen_grid` to change."""
    from napari_pat.core.field_of_view import default_grid
    from napari_pat.methods.calibration.auto import resolve_calibration

    result = resolve_calibration(calibration, scan, exclude, sound_speed)
    return result.field_of_view if result else default_grid(scan.acquisition)


def read_any(path: Path, profile: Path | None = None, **overrides: Any) -> Any:
    """Whatever a file or a folder holds. `overrides` are options of `pat.read`; those that are None are omitted."""
    from napari_pat.workflows.files import read

    arguments = overrides | {"profile": profile}
    return read(path, **{name: value for name, value in arguments.items() if value is not None})


def read_scan(path: Path, profile: Path | None = None, **overrides: Any) -> "Scan":
    """The scan in a file or a folder."""
    from napari_pat.core.scan import Scan

    if not isinstance(scan := read_any(path, profile, **overrides), Scan):
        raise PatError(f"{path} holds no single scan with signals. `napari-pat info` shows what it holds.")
    return scan


def read_scan_at_speed(path: Path, profile: Path | None, sound_speed: float | None, **overrides: Any) -> "Scan":
    """Return the scan for a command with `--sound-speed`, which also settles a conflict of file and profile.

    Otherwise the scan keeps its own speed, so that it is calibrated as in Python, a recipe and the viewer.
    """
    from napari_pat.io.draft import Incomplete

    try:
        return read_scan(path, profile, **overrides)
    except Incomplete:
        if sound_speed is None:
            raise
        return read_scan(path, profile, sound_speed=sound_speed, **overrides)


def chosen_part(scan: "Scan", frames: str | None, wavelengths: str | None = None) -> "Scan":
    """The part of a scan that `--frames` and `--wavelengths` name."""
    return scan.select(
        frames=None if frames is None else indices(frames, "--frames"),
        wavelengths=None if wavelengths is None else numbers(wavelengths, float, "--wavelengths"),
    )

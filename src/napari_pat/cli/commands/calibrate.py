"""`napari-pat calibrate`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from napari_pat.cli import options
from napari_pat.cli.progress import with_progress
from napari_pat.core.errors import PatError


def command(
    path: Annotated[Path, typer.Argument(help="A scan's file or directory.")],
    out: Annotated[Path | None, Option(metavar="FILE", help="A scanner profile to write, such as ring.toml.")] = None,
    sound_speed_map: Annotated[
        Path | None, Option(metavar="FILE", help="Estimate a map of sound speed, and write it as OME-TIFF.")
    ] = None,
    body_speed: options.BodySpeed = None,
    frames: options.Frames = None,
    exclude: options.Exclude = None,
    profile: options.Profile = None,
    impulse_response: options.ImpulseResponse = None,
    delays: options.Delays = None,
    radii: options.Radii = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a different profile at --out.")] = False,
) -> None:
    """Estimate a scanner's properties and the sound speed from a scan's signals.

    Prints each estimate with its confidence. Pass the profile that --out writes to other commands as --profile.
    """
    from napari_pat.io.profile import Profile
    from napari_pat.io.registry import write
    from napari_pat.methods.calibration.calibrate import calibrate_steps

    if out is not None and out.suffix.lower() != ".toml":
        raise PatError(f"A profile is a TOML file, which {out.name} is not. End the name in .toml.")
    scan = options.read_scan(path, profile, impulse_response=impulse_response, delays=delays, radii=radii)
    steps = calibrate_steps(
        options.chosen_part(scan, frames),
        sound_speed_map=sound_speed_map is not None,
        exclude=options.indices(exclude, "--exclude") if exclude else [],
        body_speed=body_speed,
    )
    calibration = with_progress(steps, "Calibrating")
    print(calibration.describe())
    for name in ("excluded_channels", "inverted_channels"):
        if channels := getattr(calibration, name):
            print(f"{name.replace('_', ' ').capitalize()}, numbered from 0: {', '.join(map(str, channels))}.")
    print(f"Confidence: {', '.join(f'{name} {value:.2f}' for name, value in calibration.confidence.items())}.")
    if sound_speed_map is not None and calibration.sound_speed_map is not None:
        write(sound_speed_map, calibration.sound_speed_map.replace(source=scan.source))
        print(f"Wrote {sound_speed_map}.")
    if out is not None:
        Profile.from_scan(scan.replace(acquisition=calibration.apply(scan.acquisition))).save(out, overwrite=overwrite)
        print(f"Wrote {out}.")

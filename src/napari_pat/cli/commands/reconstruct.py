"""`napari-pat reconstruct`."""

import math
import time
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Option

from napari_pat.cli import options
from napari_pat.cli.flags import given_settings
from napari_pat.cli.progress import progress_bar, with_progress
from napari_pat.core.errors import PatError

settings = options.method_settings
# A smaller result is computed before it is written, so that the file records each frame's residual.
STREAM_PAST_BYTES = 2**28


def command(
    context: typer.Context,
    path: Annotated[Path, typer.Argument(help="A scan's file or folder.")],
    out: Annotated[Path, Option(metavar="FILE", help="The image to write, such as result.ome.tif.")],
    method: options.Method = "backprojection",
    sound_speed: options.SoundSpeed = None,
    autofocus: Annotated[bool, Option("--autofocus", help="Find the sound speed from the signals.")] = False,
    calibration: Annotated[
        Literal["auto", "full", "none"],
        Option(help="auto estimates what the file does not state; full also the sound speed and phase that it states."),
    ] = "auto",
    sound_speed_map: Annotated[
        bool, Option("--sound-speed-map", help="Calibrate in full, with a map of sound speed.")
    ] = False,
    body_speed: options.BodySpeed = None,
    shape: options.Shape = None,
    spacing: options.Spacing = None,
    center: options.Center = None,
    frames: options.Frames = None,
    wavelengths: options.Wavelengths = None,
    exclude: options.Exclude = None,
    uncertainty: Annotated[
        bool, Option("--uncertainty", help="Write each pixel's standard error instead of the learned image.")
    ] = False,
    profile: options.Profile = None,
    impulse_response: options.ImpulseResponse = None,
    delays: options.Delays = None,
    radii: options.Radii = None,
    device: options.Device = None,
) -> None:
    """Reconstruct a scan, and write the image.

    A scan of any length is streamed, a few frames at a time.
    """
    from napari_pat.core.field_of_view import default_grid
    from napari_pat.io import ome_tiff
    from napari_pat.io.overwriting import check_replaceable
    from napari_pat.io.registry import write
    from napari_pat.methods.registry import choose_method
    from napari_pat.plugin.reports import describe_result, watched

    is_full = sound_speed_map or calibration == "full"
    if autofocus + is_full + (sound_speed is not None) > 1 or (sound_speed_map and calibration == "none"):
        raise PatError("Give either --autofocus, --sound-speed, or --calibration full and --sound-speed-map, not both.")
    choose_method(method, given_settings(context))  # a mistake shows before torch loads or calibration runs
    files = {"impulse_response": impulse_response, "delays": delays, "radii": radii}
    scan = options.chosen_part(options.read_scan_at_speed(path, profile, sound_speed, **files), frames, wavelengths)
    if not out.name.lower().endswith(ome_tiff.FORMAT.suffixes):
        raise PatError(f"Images are written as OME-TIFF, which {out.name} is not. End the name in .ome.tif.")
    check_replaceable(out.expanduser(), scan, inputs=[file for file in (profile, *files.values()) if file])
    options.chosen_grid(default_grid(scan.acquisition), shape, spacing, center)  # checks the flags
    excluded = options.indices(exclude, "--exclude") if exclude else []

    from napari_pat.methods.calibration.calibrate import autofocus as find_sound_speed
    from napari_pat.methods.calibration.calibrate import calibrate_steps
    from napari_pat.methods.reconstruction import reconstruct_steps
    from napari_pat.methods.uncertainty import estimate_uncertainty_steps

    geometry: dict[str, Any] = {"body_speed": body_speed, "exclude": excluded}
    selected: Any = calibration
    if is_full:
        selected = with_progress(calibrate_steps(scan, sound_speed_map=sound_speed_map, **geometry), "Calibrating")
    grid = options.chosen_grid(options.get_default_grid(scan, selected, excluded, sound_speed), shape, spacing, center)
    # Left open, the grid is the method's choice, as a trained model may have its own.
    geometry["grid"] = None if (shape, spacing, center) == (None, None, None) else grid
    if autofocus:
        sound_speed = find_sound_speed(scan, device=device, **geometry)
        print(f"Autofocus found {sound_speed:.1f} m/s.")
    geometry |= {"sound_speed": sound_speed, "calibration": selected}
    began = time.perf_counter()
    lazy = 4 * math.prod(scan.signals.shape[:2]) * grid.size > STREAM_PAST_BYTES
    job = estimate_uncertainty_steps if uncertainty else reconstruct_steps
    steps = job(scan, method, lazy=lazy, device=device, **geometry, **given_settings(context))
    image = with_progress(steps, "Reconstructing")
    if autofocus:
        image.provenance["sound_speed_source"] = "found by autofocus"
    if (image.provenance["calibration"] or {}).get("estimated"):
        print(image.provenance["calibration"]["summary"])
    with progress_bar("Reconstructing and writing" if lazy else "Writing") as report:
        write(out, watched(image, report))
    print(f"Wrote {out}: {describe_result(image, scan.acquisition, time.perf_counter() - began)}")

"""`napari-pat compare`."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Option

from napari_pat.cli import options
from napari_pat.cli.progress import with_progress
from napari_pat.core.errors import PatError


def command(
    path: Annotated[Path, typer.Argument(help="A scan's file or folder.")],
    method: Annotated[
        list[str] | None,
        Option(metavar="NAMES", help="Methods, with commas, or a model's file. Default: all."),
    ] = None,
    truth: Annotated[Path | None, Option(metavar="FILE", help="The true image. Default: a simulated scan's.")] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="The CSV to write, with one row an image.")] = None,
    images: Annotated[Path | None, Option(metavar="FOLDER", help="Where to write images and error maps.")] = None,
    keep: Annotated[
        int | None, Option(metavar="N", help="Also run on every N-th detector, and score on the others.")
    ] = None,
    rescale: Annotated[bool, Option("--rescale", help="Fit each image's gain to the truth first.")] = False,
    sound_speed: options.SoundSpeed = None,
    body_speed: options.BodySpeed = None,
    exclude: options.Exclude = None,
    calibration: Annotated[
        Literal["auto", "none"], Option(help="auto estimates what the file does not state.")
    ] = "auto",
    shape: options.Shape = None,
    spacing: options.Spacing = None,
    center: options.Center = None,
    frames: options.Frames = None,
    wavelengths: options.Wavelengths = None,
    profile: options.Profile = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a table that has other columns.")] = False,
    device: options.Device = None,
) -> None:
    """Run several methods on one scan, and score them."""
    from napari_pat.core.image import Image
    from napari_pat.io.csv_export import write_csv
    from napari_pat.io.overwriting import check_not_input
    from napari_pat.io.registry import read, write
    from napari_pat.workflows.comparison import compare_steps
    from napari_pat.workflows.evaluation import own_truth

    if out is not None and out.suffix.lower() != ".csv":
        raise PatError(f"The table is written as CSV, so name a .csv file and not {out.name}.")
    scan = options.read_scan_at_speed(path, profile, sound_speed)
    inputs = (path, truth, profile)
    if out is not None:
        check_not_input(out, inputs)
    if truth is not None:
        if not isinstance(true := read(truth), Image):
            raise PatError(f"{truth} holds no image. Give the truth as an OME-TIFF with its pixel size.")
        scan = scan.replace(layers={"truth": true})
    scan = options.chosen_part(scan, frames, wavelengths)
    known = own_truth(scan)
    excluded = options.indices(exclude, "--exclude") if exclude else []
    grid = None  # the truth's, or each method's default
    if (shape, spacing, center) != (None, None, None):
        default = known.grid if known else options.get_default_grid(scan, calibration, excluded, sound_speed)
        grid = options.chosen_grid(default, shape, spacing, center)
    names = method and [
        name.strip() for text in method for name in ([text] if Path(text).is_file() else text.split(","))
    ]
    shared: dict[str, Any] = {"grid": grid, "sound_speed": sound_speed, "rescale": rescale, "device": device}
    shared |= {"body_speed": body_speed, "exclude": excluded, "calibration": calibration}
    found = with_progress(compare_steps(scan, names or None, keep=keep, **shared), "Comparing")
    print(found.summary().to_string(index=False, float_format="{:.4g}".format, na_rep="-"))
    if out is not None:
        write_csv(out, found.table, overwrite=overwrite)
        print(f"Wrote {out}")
    if images is not None:
        for image in (*found.images.values(), *found.error_maps.values()):
            target = images / (re.sub(r"[^\w.-]+", "_", image.name) + ".ome.tif")
            check_not_input(target, inputs)
            write(target, image)
        print(f"Wrote {2 * len(found.images)} images to {images}")

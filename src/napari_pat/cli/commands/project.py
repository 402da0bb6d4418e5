"""`napari-pat project`."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Option

from napari_pat.cli import options
from napari_pat.core.errors import PatError


def command(
    path: Annotated[Path, typer.Argument(help="A volume, as `reconstruct` writes it.")],
    out: Annotated[Path, Option(metavar="FILE", help="A .ome.tif for the values, or a .png coloured by depth.")],
    axis: Annotated[Literal["x", "y", "z"], Option(help="The axis to project along.")] = "z",
    limits: Annotated[str | None, Option(metavar="FROM,TO", help="The range along it, in m. Default: all.")] = None,
    frame: Annotated[int, Option(metavar="INDEX", help="The frame of a .png, from 0.")] = 0,
    wavelength: Annotated[float | None, Option(metavar="nm", help="That of a .png. Default: the first.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an existing figure.")] = False,
) -> None:
    """Write a volume's maximum intensity projection."""
    from napari_pat.analysis.projection import project
    from napari_pat.core.image import Image
    from napari_pat.core.selection import by_wavelength

    if not isinstance(image := options.read_any(path), Image):
        raise PatError(f"{path.name} holds no image. Write one with `napari-pat reconstruct` first.")
    if (frame or wavelength is not None) and out.suffix.lower() != ".png":
        raise PatError("--frame and --wavelength select the plane of a .png. An OME-TIFF holds all planes.")
    wavelength_index = int(by_wavelength(wavelength, image.wavelengths, image.shape[1])[0])
    projection = project(image, axis, limits=options.numbers(limits, float, "--limits") if limits else None)
    print(f"Wrote {projection.save(out, frame, wavelength_index, overwrite=overwrite)}.")

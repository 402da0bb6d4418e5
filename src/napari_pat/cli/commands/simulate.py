"""`napari-pat simulate`."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from napari_pat.cli import options
from napari_pat.cli.flags import given_settings
from napari_pat.cli.progress import with_progress
from napari_pat.core.errors import PatError

if TYPE_CHECKING:
    from napari_pat.core.acquisition import Acquisition
    from napari_pat.core.grid import Grid
    from napari_pat.core.image import Image
    from napari_pat.core.settings import Settings

Map = Annotated[Path | None, Option(metavar="FILE", help="A .npy or a TIFF with one value for each pixel.")]


def settings() -> Mapping[str, type["Settings"]]:
    from napari_pat.core.arrays import ARRAYS
    from napari_pat.phantoms.registry import PHANTOMS
    from napari_pat.physics.simulation_settings import SimulationSettings

    return {
        "the simulation": SimulationSettings,
        "arrays": _all_of(ARRAYS.values()),
        "phantoms": _all_of(PHANTOMS.values()),
    }


def command(
    context: typer.Context,
    out: Annotated[Path, Option(metavar="FILE", help="A .pat, which keeps the truth too, or an IPASC .hdf5.")],
    what: Annotated[
        str,
        typer.Argument(
            metavar="[OBJECT]", help="vessels, discs, organs, shepp-logan, superposed, frangi, or an image's file."
        ),
    ] = "vessels",
    array: Annotated[
        str,
        Option(
            metavar="NAME",
            help="hsu, invision-128, invision-256, handheld, linear-probe, ring, arc, line, plane, hemisphere, "
            "catheter, a file of positions, or a scan whose scanner is to be simulated.",
        ),
    ] = "hsu",
    count: Annotated[int, Option(metavar="N", help="How many phantoms to draw, one a frame.")] = 1,
    source: Annotated[Path | None, Option(metavar="FILE", help="The image for superposed or frangi.")] = None,
    shape: options.Shape = None,
    spacing: options.Spacing = None,
    center: options.Center = None,
    speed_map: Map = None,
    density_map: Map = None,
    attenuation_map: Map = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a different scan at --out.")] = False,
    device: options.Device = None,
) -> None:
    """Simulate the scan of a phantom or an image, and write it."""
    from napari_pat.core.field_of_view import default_grid
    from napari_pat.io.overwriting import check_not_input
    from napari_pat.io.registry import write
    from napari_pat.phantoms.from_image import read_picture
    from napari_pat.phantoms.registry import PHANTOMS, phantom
    from napari_pat.physics.simulation import simulate_steps

    maps = {"sound_speed": speed_map, "density": density_map, "attenuation": attenuation_map}
    check_not_input(out.expanduser(), (what, array, source, *maps.values()))
    if out.suffix.lower() not in (".pat", ".hdf5", ".h5"):
        raise PatError(f"A scan is written as .pat or as IPASC .hdf5, not as {out.name}.")
    models = settings()
    chosen: Any = models["the simulation"].checked(given_settings(context, models["the simulation"]), "the simulation")
    if speed_map and "sound_speed" in given_settings(context):
        raise PatError("Give either --sound-speed or --speed-map, not both.")
    acquisition = _acquisition(array, given_settings(context, models["arrays"]))
    looks = given_settings(context, models["phantoms"])
    if what in PHANTOMS:
        grid = options.chosen_grid(default_grid(acquisition), shape, spacing, center)
        image = phantom(what, grid, chosen.seed, count, source=source, **looks)
    elif not Path(what).is_file():
        raise PatError(f"{what!r} is neither a file nor a phantom. Choose from: {', '.join(PHANTOMS)}.")
    elif looks or shape or source or count != 1:
        raise PatError("An image is simulated as it is. --shape, --count, --source and the like are for phantoms.")
    else:
        image = _image(Path(what), default_grid(acquisition), spacing, center)
    arguments = chosen.arguments(**{name: read_picture(path) for name, path in maps.items() if path})
    scan = with_progress(simulate_steps(image, acquisition, device=device, **arguments), "Simulating")
    write(out, scan, overwrite=overwrite)
    frames, _, detectors, samples = scan.signals.shape
    solver = scan.provenance["simulated"]["solver"]
    print(f"Wrote {out}: {frames} frame(s) of {detectors} detectors × {samples} samples, from the solver {solver}.")


def _acquisition(name: str, changes: dict[str, Any]) -> "Acquisition":
    from napari_pat.core.arrays import ARRAYS, array
    from napari_pat.io.positions import read_positions
    from napari_pat.io.registry import recognises

    if name in ARRAYS or not (path := Path(name)).exists():
        return array(name, **changes)
    if path.suffix.lower() == ".mat" or not recognises(path):
        return array("positions", positions=read_positions(path), **changes)
    if changes:
        raise PatError(f"A scan's scanner is simulated as it is, so it takes no setting {next(iter(changes))!r}.")
    return options.read_scan(path).acquisition


def _image(path: Path, view: "Grid", spacing: float | None, center: str | None) -> "Image":
    """An image with its own pixel size or, given `spacing`, any picture, laid in the middle of the view."""
    from napari_pat.core.grid import Grid
    from napari_pat.core.image import Image
    from napari_pat.io.registry import read, recognises
    from napari_pat.phantoms.from_image import read_picture

    middle = center and options.numbers(center, float, "--center")
    if spacing is not None:
        values = read_picture(path)
        return Image(values, Grid(values.shape[-view.ndim :], spacing, middle or view.center), name=path.stem)
    if not recognises(path) or not isinstance(image := read(path), Image):
        raise PatError(f"{path.name} states no pixel size. Give one, such as --spacing 100e-6.")
    return image.replace(grid=Grid(image.grid.shape, image.grid.spacing, middle or image.grid.center))


def _all_of(models: Iterable[type["Settings"]]) -> type["Settings"]:
    """Each setting of these models once, without the defaults, which differ among them."""
    from pydantic import Field, create_model

    from napari_pat.core.settings import Settings

    fields: dict[str, Any] = {
        name: (info.annotation, Field(None, description=info.description, json_schema_extra=info.json_schema_extra))
        for model in models
        for name, info in model.model_fields.items()
        if not info.is_required()
    }
    return create_model("Flags", __base__=Settings, **fields)

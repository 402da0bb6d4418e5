"""`napari-pat recognize`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from napari_pat.cli import options
from napari_pat.cli.progress import with_progress
from napari_pat.core.errors import PatError


def command(
    path: Annotated[Path, Argument(help="A scan's file or folder.")],
    out: Annotated[
        Path,
        Option(
            metavar="FILE",
            help="labels.ome.tif, which gets the image, the confidence and the classes beside it; or a .pat with all.",
        ),
    ],
    model: Annotated[
        Path | None, Option(metavar="FILE", help="A trained irr-net. Default: the one for simulated arteries.")
    ] = None,
    sound_speed: options.SoundSpeed = None,
    frames: options.Frames = None,
    profile: options.Profile = None,
    device: options.Device = None,
) -> None:
    """Reconstruct a scan and label its tissue."""
    from napari_pat.io import ome_tiff
    from napari_pat.io.overwriting import check_replaceable
    from napari_pat.io.registry import write

    suffix = next((end for end in (*ome_tiff.FORMAT.suffixes, ".pat") if out.name.lower().endswith(end)), None)
    if suffix is None:
        raise PatError(f"{out.name} can hold no labels. End the name in .ome.tif or .pat.")
    scan = options.chosen_part(options.read_scan_at_speed(path, profile, sound_speed), frames)
    out, stem = out.expanduser(), out.name[: -len(suffix)]
    if out.exists():
        raise PatError(f"{out.name} exists, and may hold painted labels. Choose another name.")
    beside = {name: out.with_name(f"{stem}-{name}{suffix}") for name in ("image", "confidence")}
    for file in (out, *beside.values()):
        check_replaceable(file, scan)

    from napari_pat.methods.recognition import recognize_steps

    found = with_progress(recognize_steps(scan, model, sound_speed=sound_speed, device=device), "Recognising")
    if suffix == ".pat":
        # Under names of their own, so that they replace no painted labels and are never trained on as such.
        made = {f"recognised {name}": layer for name, layer in found.layers().items()}
        write(out, scan.replace(layers=scan.layers | made))
    else:
        for name, file in (beside | {"labels": out}).items():
            write(file, found.layers()[name])
        write(out.with_name(f"{stem}-classes.csv"), found.table)
    print(found.table.to_string(index=False, max_rows=20, float_format="{:.2f}".format))
    print(f"Wrote {out}. {found.caveat}".strip())

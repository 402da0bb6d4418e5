"""`napari-pat profile`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from napari_pat.cli import options


def command(
    path: Annotated[Path, typer.Argument(help="A scan from this scanner.")],
    out: Annotated[Path, Option(metavar="FILE", help="The profile to write, such as ring.toml.")],
    profile: Annotated[Path | None, Option(metavar="FILE", help="An existing profile to start from.")] = None,
    variable: Annotated[str | None, Option(metavar="NAME", help="The array of signals in the file.")] = None,
    axes: Annotated[str | None, Option(metavar="LIST", help="Its axes in order, such as time,detector.")] = None,
    detectors: Annotated[Path | None, Option(metavar="FILE", help="The element positions.")] = None,
    sampling_rate: Annotated[float | None, Option(metavar="Hz", help="The signals' sampling rate.")] = None,
    start_time: Annotated[float | None, Option(metavar="s", help="The time of sample 0 after the pulse.")] = None,
    sound_speed: options.SoundSpeed = None,
    wavelengths: Annotated[str | None, Option(metavar="LIST", help="In nm, in the order of the pulses.")] = None,
    polarity: Annotated[int | None, Option(metavar="1|-1", help="-1 inverts the signals.")] = None,
    phase: Annotated[float | None, Option(metavar="rad", help="The detectors' constant phase shift.")] = None,
    impulse_response: options.ImpulseResponse = None,
    response_sampling_rate: Annotated[
        float | None, Option(metavar="Hz", help="The impulse response's rate, if its file states none.")
    ] = None,
    delays: options.Delays = None,
    radii: options.Radii = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a different profile.")] = False,
) -> None:
    """Write a scanner profile for --profile."""
    from napari_pat.io.profile import Profile
    from napari_pat.io.registry import write

    scan = options.read_scan(
        path,
        profile,
        variable=variable,
        axes=axes,
        detectors=detectors,
        sampling_rate=sampling_rate,
        start_time=start_time,
        sound_speed=sound_speed,
        wavelengths=wavelengths and options.numbers(wavelengths, float, "--wavelengths"),
        polarity=polarity,
        phase=phase,
        impulse_response=impulse_response,
        response_sampling_rate=response_sampling_rate,
        delays=delays,
        radii=radii,
    )
    write(out, Profile.from_scan(scan), overwrite=overwrite)
    print(f"Wrote {out}: {scan.acquisition!r}")

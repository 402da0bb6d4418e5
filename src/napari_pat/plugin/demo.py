"""The demo: the sample scan in a window, or as a picture where there can be none."""

import os
import sys
from importlib.util import find_spec
from io import BytesIO
from pathlib import Path

import numpy as np

import napari_pat as pat
from napari_pat.io.format import MARK
from napari_pat.io.overwriting import write_bytes
from napari_pat.plugin.contrast import limits, symmetric_limits
from napari_pat.plugin.sample import sample_path


def why_no_window() -> str | None:
    """What stands in the way of a window. Qt itself would abort the process."""
    displayed = sys.platform in ("win32", "darwin") or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    if not displayed or os.environ.get("QT_QPA_PLATFORM") == "offscreen":
        return "There is no display"
    if not any(map(find_spec, ("PyQt6", "PySide6", "PyQt5"))):
        return "Qt is not installed (the extra napari-pat[qt] brings it)"
    return None


def open_window() -> None:
    import napari

    napari.Viewer(title="napari-pat").open_sample("napari-pat", "scan")
    napari.run()


def write_picture(path: Path) -> None:
    """The sample's first frame, from its signals to its oxygenation."""
    from matplotlib.figure import Figure

    scan = pat.read(sample_path()).select(frames=[0])
    direct, fitted = pat.reconstruct(scan), pat.reconstruct(scan, "tv")
    figure = Figure(figsize=(13, 3.5), layout="constrained")
    first, *others = figure.subplots(1, 4)
    traces, times = scan.signals[0, 0], scan.acquisition.times() * 1e6
    first.imshow(traces, "gray", aspect="auto", clim=symmetric_limits(traces), extent=(*times[[0, -1]], len(traces), 0))
    first.set(title=f"Signals, {scan.acquisition.wavelengths[0]:g} nm", xlabel="time (µs)", ylabel="detector")
    (left, top), (right, bottom) = direct.grid.bounds() * 1e3
    panels = {"Back-projection": direct, "Total variation": fitted, "Blood oxygenation, sO2": fitted}
    for axes, (title, image) in zip(others, panels.items(), strict=True):
        plane = np.asarray(image)[0, 0]
        axes.imshow(plane, "gray", clim=limits(plane), extent=(left, right, bottom, top))
        axes.set(title=title, xlabel="x (mm)", ylabel="y (mm)")
    so2 = np.asarray(pat.unmix(fitted).so2)[0, 0]
    figure.colorbar(others[-1].imshow(so2, "coolwarm", clim=(0, 1), extent=(left, right, bottom, top)))
    figure.savefig(buffer := BytesIO(), format="png", dpi=110, metadata={"Software": MARK})
    write_bytes(path, buffer.getvalue())

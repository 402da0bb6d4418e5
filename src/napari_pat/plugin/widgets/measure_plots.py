"""The plots of the Measure widget."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from magicgui.widgets import CheckBox
from qtpy.QtCore import QTimer

from napari_pat.analysis.measuring import spectrum_at
from napari_pat.analysis.motion import positions
from napari_pat.core.errors import PatError
from napari_pat.core.image import Image
from napari_pat.plugin.from_layers import current_index
from napari_pat.plugin.kit.dock import Dock
from napari_pat.plugin.kit.plot import Plot
from napari_pat.plugin.kit.rows import Rows
from napari_pat.plugin.layers import MM
from napari_pat.plugin.viewer.axis_order import get_index
from napari_pat.plugin.viewer.staleness import Snapshot

_MAX_REGIONS = 12
_MAX_MARKERS = 100


def draw_course(plot: Plot, table: pd.DataFrame, statistic: str, wavelength: int) -> None:
    """Plot each region along time or position, at one wavelength. A single frame gives spectra, or else bars."""
    if statistic not in table or table[statistic].isna().all():
        plot.hide()
        needs = {"motion": "Tick 'Score motion' and measure again.", "ratio_of_sums": "Measure sO2 for that."}
        raise PatError(f"There is no {statistic} to plot. {needs.get(statistic, 'Every pixel is left out.')}")
    label = statistic if statistic == "motion" else f"{table['quantity'].iloc[0]}, {statistic.replace('_', ' ')}"
    colour = next((name for name in ("wavelength", "wavelength_index") if name in table), None)
    if table["frame"].nunique() == 1 and not colour:
        _draw_bars(plot, table.head(_MAX_REGIONS), statistic, label)
        return
    if table["frame"].nunique() == 1:
        x, along = table[colour], "wavelength (nm)" if colour == "wavelength" else "wavelength"
    else:
        if colour:
            first = table[(table["frame"] == table["frame"].iloc[0]) & (table["region"] == table["region"].iloc[0])]
            table = table[table[colour] == (chosen := first[colour].iloc[min(wavelength, len(first) - 1)])]
            label += f" at {chosen:g} nm" if colour == "wavelength" else ""
        if positions(table).nunique() > 1 and table["run"].nunique() == 1:
            x, along = table["z"] * MM, "z (mm)"
        else:
            x, along = (table["time"], "time (s)") if table["time"].nunique() > 1 else (table["frame"], "frame")
    regions = list(table.assign(x=x).sort_values("x", kind="stable").groupby("region", sort=False))[:_MAX_REGIONS]
    with plot.draw(along, label) as axes:
        style = ".-" if x.nunique() <= _MAX_MARKERS else "-"
        lines = [axes.plot(rows["x"], rows[statistic], style, markersize=4, linewidth=1)[0] for _, rows in regions]
        if "spoiled" in table:
            axes.plot(x[table["spoiled"]], table[statistic][table["spoiled"]], "x", color="#e5534b")
        axes.legend(lines, [name for name, _ in regions], ncols=2)


def _draw_bars(plot: Plot, table: pd.DataFrame, statistic: str, label: str) -> None:
    spread = statistic == "mean"
    with plot.draw(label + " ± std" * spread) as axes:
        places = np.arange(len(table))
        axes.barh(places, table[statistic], 0.6, xerr=table["std"] if spread else None, ecolor="#999999")
        axes.set_yticks(places, [name[:20] for name in table["region"]], parse_math=False)
        axes.set_ylim(len(table), -1)


class CursorSpectrum(Rows):
    """The spectrum under the cursor. `source` gives a layer, and the image with wavelengths that lies behind it."""

    def __init__(self, dock: Dock, source: Callable[[], tuple[Any, Image]]):
        super().__init__()
        self._dock, self._source = dock, source
        self.follow = self.add(CheckBox(), "Follow the cursor", "The mean of the 3 × 3 pixels under the cursor.")
        self.plot = self.add(Plot(140))
        self._loaded: tuple[Any, int, Image, Snapshot] | None = None
        self._last: Any = None
        # Asking ten times a second keeps a quick hand from queueing up redraws, and stops with this widget.
        self._timer = QTimer(self)
        self._timer.timeout.connect(dock.guarded(self.refresh))
        self.follow.changed.connect(lambda on: self._timer.start(100) if on else self._timer.stop())

    def refresh(self) -> None:
        viewer = self._dock.viewer
        state = (viewer.cursor.position, viewer.dims.point)
        if state == self._last or self._dock.busy:
            return
        self._last = state
        layer, image = self._source()
        if not image.wavelengths:
            raise PatError(f"{layer.name!r} has no wavelengths, and so no spectrum.")
        frame = current_index(viewer, layer)[0]
        if self._loaded is None or self._loaded[:2] != (layer, frame) or self._loaded[3].describe_source_change():
            snapshot = Snapshot(viewer, layer)

            def keep(loaded: Image) -> None:
                self._loaded, self._last = (layer, frame, loaded, snapshot), None

            self._dock.run(lambda: image.select(frames=[frame]), keep, message="Loading the frame", live=True)
            return
        point, grid = viewer.cursor.position[::-1], image.grid
        pixel = get_index(layer, viewer.cursor.position)[::-1][: grid.ndim]
        if (values := spectrum_at(self._loaded[2], grid.bounds()[0] + pixel * grid.spacing)) is not None:
            order = np.argsort(image.wavelengths)
            with self.plot.draw("wavelength (nm)", f"at {point[0]:.1f}, {point[1]:.1f} mm") as axes:
                axes.plot(np.array(image.wavelengths)[order], values[order], ".-")

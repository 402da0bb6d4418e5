"""The warning that a widget's table and plot no longer match their source layers."""

from typing import Any

from qtpy.QtWidgets import QGraphicsOpacityEffect, QWidget

from napari_pat.plugin.kit.rows import Note
from napari_pat.plugin.session import session_of
from napari_pat.plugin.viewer.staleness import Snapshot


class StaleNote(Note):
    """It is visible while the tracked result is stale. Meanwhile `results` are dimmed, and cannot be saved."""

    def __init__(self, viewer: Any, hint: str, *results: QWidget):
        super().__init__()
        self._hint, self._results = hint, results
        self._snapshot: Snapshot | None = None
        self.setStyleSheet("color: #d9822b; font-weight: bold;")
        self.hide()
        session_of(viewer).sources_changed.connect(self.refresh)

    def track(self, snapshot: Snapshot) -> None:
        """Follow the sources of a new result."""
        self._snapshot = snapshot
        self.refresh()

    def refresh(self) -> None:
        reason = self._snapshot and self._snapshot.describe_change()
        if (text := f"The table is stale: {reason}. {self._hint}" if reason else "") == self.text():
            return
        self.say(text)
        for widget in self._results:
            widget.setEnabled(not reason)
            widget.setGraphicsEffect(_create_dimming(widget) if reason else None)


def _create_dimming(widget: QWidget) -> QGraphicsOpacityEffect:
    effect = QGraphicsOpacityEffect(widget)
    effect.setOpacity(0.5)
    return effect

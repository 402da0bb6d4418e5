"""Run the work of a reader or a writer off the GUI thread, though napari expects its result on return."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextvars import copy_context
from typing import TypeVar

import napari

T = TypeVar("T")
# In seconds. A shorter call returns before any event is processed, or any dialog is shown.
_EVENT_DELAY, _DIALOG_DELAY = 0.05, 0.5
_POLL_INTERVAL_MS = 10


def call_in_thread(function: Callable[[], T], message: str) -> T:
    """Return the result of `function`, or raise its error, only once it has ended. It must touch no layer or widget.

    Meanwhile the window repaints and displays `message`. User input, including a request to close the window, is
    deferred, so nothing is edited during a save.
    """
    if threading.current_thread() is not threading.main_thread() or napari.current_viewer() is None:
        return function()
    from qtpy.QtCore import QEventLoop, Qt, QTimer
    from qtpy.QtWidgets import QApplication, QLabel, QProgressDialog

    with ThreadPoolExecutor(1, "napari-pat") as executor:
        future = executor.submit(copy_context().run, function)
        if not wait([future], _EVENT_DELAY).done:
            dialog = QProgressDialog("", None, 0, 0, QApplication.activeWindow())
            dialog.setLabel(label := QLabel(f"{message}…"))
            label.setTextFormat(Qt.TextFormat.PlainText)
            dialog.setWindowTitle("Photoacoustic Tomography")
            dialog.setMinimumDuration(round(1000 * _DIALOG_DELAY))
            dialog.setValue(0)
            loop, timer = QEventLoop(), QTimer()
            timer.timeout.connect(lambda: loop.quit() if future.done() else None)
            timer.start(_POLL_INTERVAL_MS)
            loop.exec(QEventLoop.ProcessEventsFlag.ExcludeUserInputEvents)
            timer.stop()
            dialog.reset()
            dialog.deleteLater()
        return future.result()

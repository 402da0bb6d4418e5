"""The frame of every widget: rows that scroll, above a progress bar, Cancel and a status line."""

from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from typing import Any

from magicgui.widgets import ComboBox, PushButton
from napari.utils.notifications import notification_manager
from qtpy.QtCore import QEvent, QSize, Qt, QTimer
from qtpy.QtWidgets import QDockWidget, QFrame, QHBoxLayout, QProgressBar, QScrollArea, QTabBar, QVBoxLayout, QWidget

from napari_pat.core.errors import PatError, collect_notices
from napari_pat.plugin.from_layers import is_scan
from napari_pat.plugin.kit.choosers import ObjectComboBox
from napari_pat.plugin.kit.dialogs import ask_path
from napari_pat.plugin.kit.jobs import Job, Runner
from napari_pat.plugin.kit.plot import Plot, load_matplotlib
from napari_pat.plugin.kit.rows import Note, Rows
from napari_pat.plugin.session import session_of
from napari_pat.plugin.viewer.layer_events import watch_layers

_MAX_NOTICES = 4
_MAIN_BUTTON = """
    QPushButton:enabled { background: #4660c8; color: white; }
    QPushButton:enabled:hover { background: #5872da; }
"""


class Dock(QWidget):
    """A subclass takes `napari_viewer`, passes it on, fills `self.rows` and starts its work with `self.run`.

    The rows of `self.footer` stay in view while the others scroll, which suits the main buttons.
    """

    def __init__(self, napari_viewer: Any):
        super().__init__()
        # napari's proxy wraps all that is reached through it, which breaks `is` and must not reach a thread.
        self.viewer = getattr(napari_viewer, "__wrapped__", napari_viewer)
        watch_layers(self.viewer)
        self.rows, self.footer = Rows(), Rows()
        self.status, self.warning = Note(), Note()
        self.bar = QProgressBar()
        self.cancel_button = self.button("Cancel", self.cancel, "Stop this job.")
        self._pickers: list[ComboBox] = []
        self._notices: list[str] = []
        self.locked = False
        self._lay_out()
        # A bar that came and went with every quick job would flicker.
        self._slow = QTimer(self)
        self._slow.setSingleShot(True)
        self._slow.timeout.connect(self._show_progress)
        self._showing: Generator[None, None, None] | None = None
        self._next = QTimer(self)
        self._next.setSingleShot(True)
        self._next.timeout.connect(self._show_more)
        self.runner = runner = Runner()
        runner.started.connect(self._started)
        runner.progressed.connect(self._progressed)
        runner.previewed.connect(self._previewed)
        runner.ended.connect(self._ended)
        self.destroyed.connect(lambda: runner.cancel())
        session_of(self.viewer).scans_changed.connect(self.reset_choices)

    def _lay_out(self) -> None:
        page = QWidget()
        column = QVBoxLayout(page)
        column.setContentsMargins(0, 0, 4, 0)
        column.addWidget(self.rows)
        column.addStretch()
        self.scroll_area = QScrollArea()
        self.scroll_area.setWidgetResizable(True)
        self.scroll_area.setFrameShape(QFrame.Shape.NoFrame)
        self.scroll_area.setWidget(page)
        self._progress = QWidget()
        across = QHBoxLayout(self._progress)
        across.setContentsMargins(0, 0, 4, 0)
        across.addWidget(self.bar, 1)
        across.addWidget(self.cancel_button.native)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(6, 6, 4, 4)
        layout.addWidget(self.scroll_area, 1)
        layout.addWidget(self.footer)
        self.footer.setContentsMargins(0, 0, 4, 0)
        for footer in (self._progress, self.status, self.warning):
            layout.addWidget(footer)
            footer.hide()
        self.warning.setStyleSheet("color: #d9822b;")
        self.setMinimumWidth(330)

    def sizeHint(self) -> QSize:
        return QSize(340, 600)

    def changeEvent(self, event: QEvent | None) -> None:
        # napari closes a dock by orphaning its widget, which would work on unseen.
        if event is not None and event.type() == QEvent.Type.ParentChange and self.parent() is None:
            self.cancel()
            self.deleteLater()
        super().changeEvent(event)

    def showEvent(self, event: Any) -> None:
        # napari adds the plugin's name to each tab, and Qt then cuts the titles down to a letter or two.
        if isinstance(frame := self.parent(), QDockWidget) and (window := frame.parent()):
            frame.setWindowTitle(frame.windowTitle().removesuffix(" (napari-pat)"))
            for tabs in window.findChildren(QTabBar, options=Qt.FindChildOption.FindDirectChildrenOnly):
                tabs.setElideMode(Qt.TextElideMode.ElideNone)
                tabs.setDrawBase(False)
        super().showEvent(event)

    def button(
        self, text: str, action: Callable[[], object], tooltip: str | None = None, *, main: bool = False
    ) -> PushButton:
        """A button whose errors and warnings go to the status line. A widget's `main` one stands out in colour."""
        button = PushButton(text=text, tooltip=tooltip)
        if main:
            button.native.setStyleSheet(_MAIN_BUTTON)
        button.native.clicked.connect(self.guarded(action))
        return button

    def picker(self, accepts: Callable[[Any], bool], none: str | None = None) -> ComboBox:
        """A choice among the layers that `accepts` takes. `none` is the text of an entry for no layer."""

        def choices(_: Any) -> list[tuple[str, Any]]:
            found = [(_entry(layer), layer) for layer in reversed(self.viewer.layers) if accepts(layer)]
            return [(none, None), *found] if none else found

        self._pickers.append(ObjectComboBox(choices=choices))
        return self._pickers[-1]

    def reset_choices(self, *_: Any) -> None:
        """napari calls this whenever the list of layers changes."""
        for picker in self._pickers:
            picker.reset_choices()

    def ask_path(self, title: str, filters: str = "", *, save_as: str | None = None) -> str | None:
        """A file to open or, given a name to suggest, one to save to. None if the user backs out."""
        return ask_path(self, title, filters, save_as)

    def guarded(self, action: Callable[[], object]) -> Callable[..., None]:
        """`action` as a slot for any signal, with its errors and warnings shown in the status line."""

        def slot(*_: Any) -> None:
            with self.reporting():
                action()

        return slot

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Show the errors and warnings of a block in the status line."""
        with collect_notices() as notices:
            try:
                yield
            except Exception as error:
                self.fail(error)
        for text in notices:
            self.notify(text)

    def run(
        self,
        work: Callable[[], Any],
        done: Callable[[Any], object] | None = None,
        *,
        preview: Callable[[Any], object] | None = None,
        message: str = "Working",
        live: bool = False,
        locks: bool = False,
    ) -> Job:
        """Run `work` in a thread, in the place of any earlier job. It must touch no layer and no widget.

        A job that `locks` greys the controls out, so that only Cancel can stop it. A `done` that has much to show
        may be a generator: the window handles its events at each yield.
        """
        plots = not live and self.findChild(Plot) is not None

        def prepared() -> Any:
            if plots:
                load_matplotlib()
            return work()

        self._showing = None
        job = Job(prepared, done, preview, message, live, locks)
        self._lock(locks)
        self.runner.submit(job)
        return job

    @property
    def busy(self) -> bool:
        return self.runner.current is not None or self._showing is not None

    def cancel(self) -> None:
        if self.busy:
            self._showing = None
            self.runner.cancel()
            self._lock(False)
            self.say("Cancelled.")
            self._hide_progress()

    def say(self, text: str) -> None:
        """Set the status line."""
        self.status.setStyleSheet("")
        self.status.say(text)

    def notify(self, text: str) -> None:
        """Add a warning beneath the status line. The next job clears them."""
        self._show_notices([*self._notices, text])

    def fail(self, error: Exception) -> None:
        """Show an error. One that is not the user's doing also goes to napari, which keeps its traceback."""
        expected = isinstance(error, PatError)
        self.status.setStyleSheet("color: #e5534b;")
        self.status.say(str(error) if expected else f"This failed unexpectedly. {type(error).__name__}: {error}")
        if not expected:
            notification_manager.receive_error(type(error), error, error.__traceback__)

    def _show_notices(self, texts: list[str]) -> None:
        self._notices = list(dict.fromkeys(texts))
        hidden = len(self._notices) - _MAX_NOTICES
        more = [f"Point here to read {hidden} more."] if hidden > 0 else []
        self.warning.say("\n".join(self._notices[:_MAX_NOTICES] + more))
        self.warning.setToolTip("\n".join(self._notices[_MAX_NOTICES:100]))

    def _lock(self, locked: bool) -> None:
        if locked != self.locked:
            self.locked = locked
            self.rows.setEnabled(not locked)
            self.footer.setEnabled(not locked)

    def _started(self, job: Job) -> None:
        self.bar.setRange(0, 0)
        if not job.live:
            self.say(f"{job.message}…")
            self._show_notices([])
        self._slow.start(400 if job.live else 100)

    def _show_progress(self) -> None:
        if (job := self.runner.current) and not job.cancelled:
            self.say(f"{job.message}…")
            self._progress.show()

    def _hide_progress(self) -> None:
        self._slow.stop()
        self._progress.hide()

    def _progressed(self, job: Job, fraction: float, message: str) -> None:
        if not job.cancelled:
            self.bar.setRange(0, 1000)
            self.bar.setValue(round(1000 * fraction))
            if self._progress.isVisible():
                self.say(f"{message or job.message}…")
            if job.notices:
                self._show_notices(job.notices)

    def _previewed(self, job: Job, preview: Any) -> None:
        if job.preview and preview is not None and not job.cancelled:
            with self.reporting():
                job.preview(preview)

    def _ended(self, job: Job) -> None:
        self._hide_progress()
        if job.cancelled:
            return
        if job.locks:
            self._lock(False)
        self._show_notices(job.notices)
        if job.error is not None:
            self.fail(job.error)
            return
        self.say(f"Done in {job.seconds:.2g} s." if job.seconds < 10 else f"Done in {job.seconds:.0f} s.")
        if job.done:
            with self.reporting():
                if isinstance(showing := job.done(job.result), Generator):
                    self._showing = showing
                    self._next.start()

    def _show_more(self) -> None:
        showing, self._showing = self._showing, None
        with self.reporting():
            for _ in showing or ():
                self._showing = showing
                self._next.start()
                break


def _entry(layer: Any) -> str:
    """A layer's name in a picker, where a signals layer stands for its scan."""
    return str(layer.name.removesuffix(" signals") if is_scan(layer) else layer.name)

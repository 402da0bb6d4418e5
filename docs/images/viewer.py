"""Take `viewer.png`: xvfb-run -a -s "-screen 0 1366x768x24" python docs/images/viewer.py PATH/TO/Scan_9"""

import sys
from pathlib import Path

import napari
from qtpy.QtTest import QTest

viewer = napari.Viewer()
viewer.window.set_geometry(0, 0, 1366, 768)
viewer.open(sys.argv[1], plugin="napari-pat")
QTest.qWait(500)
(widget,) = viewer.window.dock_widgets.values()
for action in (widget.reconstruct_frame, lambda: setattr(widget.method.choice, "value", "learned")):
    action()
    while widget.busy:
        QTest.qWait(100)
viewer.reset_view()
QTest.qWait(500)
viewer.screenshot(str(Path(__file__).with_suffix(".png")), canvas_only=False, flash=False)
viewer.close()

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import twins

import napari_pat as pat
from napari_pat.analysis.spectra import read_spectra
from napari_pat.io.positions import read_positions

pytestmark = pytest.mark.filterwarnings("ignore::napari_pat.core.errors.PatWarning")
MILLIMETRES = [(5, 2), (3, 4.5), (1, 7)]
SIGNALS = twins.signals(samples=150)[0, 0]


@pytest.mark.parametrize(
    ("text", "scale"),
    [
        ("channel,lateral (mm),depth (mm)\n129,5,2\n130,3,4.5\n131,1,7", 1),
        ('element,note,x (mm),y (mm)\n1,"replaced\nin May",5,2\n2,ok,3,4.5\n3,ok,1,7', 1),
        ("0,1\n0.005,0.002\n0.003,0.0045\n0.001,0.007", 1),
        (",0,1\n0,5.0,2.0\n1,3.0,4.5\n2,1.0,7.0", 1),
        ("channel,x,y\n3,1,7\n1,5,2\n2,3,4.5", 1),
        ("y;x;Element\n7;1;E10\n2;5;E1\n4,5;3;E2", 1),
        ("# y (mm) x (mm)\n2 5\n4.5 3\n7 1", 1),
        ("x,y,nx,ny,gain\n5,2,0,1,\n3,4.5,0,1,2\n1,7,0,1,n/a", 1),
        ("x (centimetres),y (centimetres)\n5,2\n3,4.5\n1,7", 10),
        ("x [in],y [in]\n5,2\n3,4.5\n1,7", 25.4),
        ("All values in inches\nx,y\n5,2\n3,4.5\n1,7", 25.4),
    ],
)
def test_positions_are_selected_by_name_and_ordered_by_channel(tmp_path, text, scale):
    (path := tmp_path / "positions.csv").write_text(text)
    np.testing.assert_allclose(read_positions(path) * 1e3, scale * np.array(MILLIMETRES))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("element,x,y\n1,5,2\n2,3,4\nMean,4,3", "Line 4 .* 'element', has 'Mean'"),
        ("name,x,y\nA,5,2\nB,3,4\nMean,4,3", "Line 4 .* 'Mean'"),
        ("channel,x,y\n1,5,2\n1,3,4", "Line 3 .* its own number"),
        ("x (px),y (px)\n5,2\n3,4", r"unit of 'x \(px\)'"),
        ("x,y\n0.5,0\n0,0.5", "may be m, cm or mm"),
        ("gain,b,a\n1,5,2\n7,3,4", "Name them x and y"),
        ("0,1\n3,4\n5,6", "may be a header or data"),
        ('x (um),y (um)\n"1,500",200\n300,400', "'1,500', whose mark"),
        ("about 5,2\n3,4\n1,7", "Line 1 .* 'about 5'"),
        ("x,y\n5,2\n3,4,1\n1,7", "Line 3 .* 2 columns"),
    ],
)
def test_ambiguous_positions_are_refused(tmp_path, text, cause):
    (path := tmp_path / "positions.csv").write_text(text)
    with pytest.raises(pat.PatError, match=cause):
        read_positions(path)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('nm,Hb [1/cm]\n700,"1,794"\n800,762', "Line 2 .* '1,794'"),
        ("nm;Hb [1/cm]\n700;1.794\n800;762", "Line 2 .* '1.794'"),
        ("nm,Hb [1/cm]\n700,1\n700,2\n800,3", "Line 3 .* second value for 700 nm"),
        ("nm,Hb [1/cm]\n700,1\n800,3\nMean,2", "Line 4 .* 'Mean'"),
    ],
)
def test_ambiguous_spectra_are_refused(tmp_path, text, cause):
    (path := tmp_path / "spectra.csv").write_text(text)
    with pytest.raises(pat.PatError, match=cause):
        read_spectra(path)


def test_signals_are_ordered_by_channel(tmp_path):
    named = pd.DataFrame(SIGNALS.T, columns=[f"ch{number}" for number in range(1, 25)])
    by_row = pd.DataFrame(SIGNALS).rename_axis("channel").sample(frac=1, random_state=0)
    for table, has_index in (
        (named.sort_index(axis=1).assign(temperature=21.5), False),
        (pd.DataFrame(SIGNALS.T), False),
        (pd.DataFrame(SIGNALS.T), True),
        (pd.DataFrame(SIGNALS.T).sample(frac=1, axis=1, random_state=0), False),
        (by_row, True),
    ):
        table.to_csv(path := tmp_path / "run.csv", index=has_index)
        np.testing.assert_array_equal(pat.read(path, detectors=twins.arc(), sampling_rate=20e6).signals[0, 0], SIGNALS)


def test_time_column_without_unit_is_not_ignored(tmp_path):
    table = pd.DataFrame(SIGNALS.T, 3 + np.arange(150) / 20).add_prefix("ch").rename_axis("time")
    table.to_csv(path := tmp_path / "run.csv")
    with pytest.raises(pat.PatError, match="start time is ambiguous: the time column has no unit"):
        pat.read(path, detectors=twins.arc(), sampling_rate=20e6)


def test_memory_stays_within_multiple_of_file_size(tmp_path):
    rows = np.random.default_rng(0).integers(-99, 100, (100, 256))
    (path := tmp_path / "run.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows) * 40)
    tracemalloc.start()
    try:
        scan = pat.read(path, detectors=twins.arc(256), sampling_rate=40e6)
        assert tracemalloc.get_traced_memory()[1] < 8 * path.stat().st_size
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(scan.signals[0, 0, :, -100:], rows.T)

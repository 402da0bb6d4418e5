import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import napari_pat as pat
from napari_pat.core.field_of_view import default_grid
from napari_pat.core.files import atomic_write
from napari_pat.core.resampling import resample
from napari_pat.core.stack import LazyStack

BASE = {"detectors": [[0.01, 0], [0, 0.01], [-0.01, 0]], "sampling_rate": 40e6, "samples": 5, "sound_speed": 1500}
VALUES = np.arange(4 * 2 * 3 * 5, dtype=np.float32).reshape(4, 2, 3, 5)


def test_value_types_and_readers_import_neither_torch_nor_qt():
    code = "import sys, napari_pat as pat; pat.Scan, pat.read; print({'torch', 'qtpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_every_public_name_resolves():
    assert all(callable(getattr(pat, name)) for name in pat.__all__)


def test_columns_grow_with_x_and_rows_with_y():
    points = pat.Grid((3, 4), 1e-3, center=(0.01, -0.02)).points()
    np.testing.assert_allclose(points[0, 0], (0.0085, -0.021))
    np.testing.assert_allclose(points[2, 1], (0.0095, -0.019))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"detectors": [[40.5, 0]]}, "millimetres"),
        ({"detectors": [[np.nan, 0]]}, "NaN"),
        ({"detectors": np.zeros((2, 5))}, "shape"),
        ({"sampling_rate": 40}, "sampling rate"),
        ({"sound_speed": 1.5}, "sound speed"),
        ({"samples": 2.5}, "whole number"),
        ({"wavelengths": [8.5e-7]}, "wavelength"),
        ({"wave_model": "4d"}, "wave model"),
        ({"band": (1, 7)}, "Hz"),
    ],
)
def test_a_slipped_unit_or_shape_is_named(changes, cause):
    with pytest.raises(pat.PatError, match=cause):
        pat.Acquisition(**BASE | changes)


def test_an_acquisition_survives_plain_data_and_its_callers_edits():
    positions = np.array(BASE["detectors"])
    extras = {"directions": -positions, "impulse_response": [0, 1, 0], "field_of_view": pat.Grid((4, 4), 1e-4)}
    acquisition = pat.Acquisition(**BASE | extras | {"detectors": positions})
    positions[:] = 0
    assert acquisition.detectors.any()
    assert pat.Acquisition.from_dict(acquisition.to_dict()) == acquisition


def test_signals_gain_their_leading_axes():
    acquisition = pat.Acquisition(**BASE)
    shapes = [pat.Scan(x, acquisition).signals.shape for x in (VALUES[0, 0], VALUES[:, 0], VALUES)]
    assert shapes == [(1, 1, 3, 5), (4, 1, 3, 5), (4, 2, 3, 5)]
    with pytest.raises(pat.PatError, match="detector, time"):
        pat.Scan(VALUES[0, 0].T, acquisition)


@given(st.tuples(*[st.integers(-2, 1) | st.slices(2)] * 4), st.integers(1, 4))
def test_a_lazy_stack_indexes_as_numpy_does(key, length):
    lazy = LazyStack.from_planes(lambda f, w: VALUES[f, w], VALUES.shape)
    np.testing.assert_array_equal(lazy[key[:length]], VALUES[key[:length]])
    np.testing.assert_array_equal(lazy[..., key[-1]], VALUES[..., key[-1]])


def test_a_lazy_stack_does_arithmetic():
    lazy = LazyStack.from_planes(lambda f, w: VALUES[f, w], VALUES.shape)
    np.testing.assert_array_equal(1000 * lazy - lazy, 999 * VALUES)


def test_selecting_reads_nothing_and_keeps_everything_in_step():
    reads = []
    signals = LazyStack.from_planes(lambda f, w: reads.append((f, w)) or VALUES[f, w], VALUES.shape)
    truth = pat.Image(VALUES, pat.Grid((3, 5), 1e-4), wavelengths=[800, 700])
    acquisition = pat.Acquisition(**BASE, wavelengths=[800, 700])
    scan = pat.Scan(signals, acquisition, pulse_energy=VALUES[..., 0, 0], layers={"truth": truth})

    few = scan.select(frames=[3, 1], wavelengths=[700], detectors=slice(None, None, 2))

    assert not reads
    np.testing.assert_array_equal(few.signals, VALUES[[3, 1], 1:, ::2])
    np.testing.assert_array_equal(few.layers["truth"], VALUES[[3, 1], 1:])
    np.testing.assert_array_equal(few.pulse_energy, VALUES[[3, 1], 1:, 0, 0])
    assert (few.acquisition.wavelengths, list(few.frames["repetition"])) == ((700,), [4, 2])
    with pytest.raises(pat.PatError, match="no 750 nm"):
        scan.select(wavelengths=[750])
    with pytest.raises(pat.PatError, match="there are 4"):
        scan.select(frames=[4])


def test_the_default_grid_lies_about_an_arcs_centre_and_before_a_line():
    arc = pat.array("arc", coverage=120, radius=0.02)
    np.testing.assert_allclose(default_grid(arc.replace(detectors=arc.detectors + 0.005)).center, 0.005, atol=1e-8)
    assert default_grid(pat.array("line")).bounds()[0, 1] > 0


def test_resampling_copies_shared_pixels_and_interpolates_others():
    whole = pat.Grid((9, 11), 1e-3)
    ramp = whole.points() @ [1.0, 2.0]
    np.testing.assert_array_equal(resample(ramp, whole, pat.Grid((3, 3), 1e-3, (2e-3, -1e-3))), ramp[2:5, 6:9])
    fine = pat.Grid((5, 4), 3e-4, (1e-3, 0))
    np.testing.assert_allclose(resample(ramp, whole, fine), fine.points() @ [1.0, 2.0], atol=1e-12)


def test_a_failed_write_leaves_the_old_file_and_no_other(tmp_path):
    (path := tmp_path / "result").write_text("old")
    with pytest.raises(pat.PatError, match="disk is full"), atomic_write(path) as partial:
        partial.write_text("half")
        raise OSError(28, "No space left on device")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("result", "old")]

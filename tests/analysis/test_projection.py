import numpy as np
import pytest
from matplotlib import colormaps
from matplotlib.image import imread

import napari_pat as pat
from napari_pat.cli import main

GRID = pat.Grid((5, 6, 7), 1e-3, center=(10e-3, 20e-3, 30e-3))


@pytest.fixture
def volume():
    """Two points in one z column: 2 at (x, y, z) = (12, 18.5, 31) mm and 1 at z = 28 mm, doubled at 850 nm."""
    values = np.zeros((1, 2, *GRID.shape))
    values[0, :, 3, 1, 5], values[0, :, 0, 1, 5] = (2, 4), (1, 2)
    return pat.Image(values, GRID, wavelengths=[700, 850], name="points")


@pytest.mark.parametrize(
    ("axis", "position", "depth"), [("z", (12, 18.5), 31), ("y", (12, 31), 18.5), ("x", (18.5, 31), 12)]
)
def test_projection_locates_a_point_in_world_coordinates(volume, axis, position, depth):
    projection = pat.project(volume, axis)
    plane = projection.maximum.values[0, 1]
    index = np.unravel_index(plane.argmax(), plane.shape)
    assert plane[index] == 4
    np.testing.assert_allclose(projection.maximum.grid.points()[index] * 1e3, position)
    assert projection.depth.values[0, 1][index] * 1e3 == pytest.approx(depth)
    assert np.isnan(projection.depth.values[0, 1, -1, 0])


def test_limits_exclude_slices_and_nan_voxels_are_skipped(volume):
    volume.values[0, 0, 1, 1, 5] = volume.values[0, 0, :, 0, 0] = np.nan
    projection = pat.project(volume, limits=(28e-3, 30e-3))
    assert projection.maximum.values[0, 0, 1, 5] == 1
    assert projection.depth.values[0, 0, 1, 5] == pytest.approx(28e-3)
    assert np.isnan(projection.maximum.values[0, 0, 0, 0])
    assert not projection.to_rgb()[0, 0].any()


def test_hue_encodes_depth_and_brightness_encodes_the_maximum(volume):
    projection = pat.project(volume)
    bright, dim = (projection.to_rgb(wavelength=index)[1, 5] for index in (1, 0))
    np.testing.assert_allclose(bright, colormaps["turbo"](0.75)[:3], atol=0.02)
    np.testing.assert_allclose(dim, bright / 2, atol=0.03)


def test_invalid_arguments_are_refused(volume, tmp_path):
    projection = pat.project(volume)
    for call, message in (
        (lambda: pat.project(projection.maximum), "not a 2-D image"),
        (lambda: pat.project(volume, "t"), "axis must be"),
        (lambda: pat.project(volume, limits=(28, 30)), "spans 28 to 32 mm"),
        (lambda: projection.to_rgb(frame=1), "from 0 to 0"),
        (lambda: projection.save(tmp_path / "a.jpg"), ".ome.tif or .png"),
    ):
        with pytest.raises(pat.PatError, match=message):
            call()


def test_command_exports_values_and_a_figure_but_never_replaces_its_input(volume, tmp_path, capsys):
    source = str(pat.write(tmp_path / "volume.ome.tif", volume))

    def run_command(name, *flags):
        with pytest.raises(SystemExit) as exit_info:
            main(["project", source, "--out", str(tmp_path / name), *flags])
        return exit_info.value.code

    assert run_command("side.ome.tif", "--axis", "x") == 0
    saved = pat.read(tmp_path / "side.ome.tif")
    np.testing.assert_array_equal(saved, volume.values.max(axis=-1))
    np.testing.assert_allclose(saved.grid.center, (20e-3, 30e-3))
    assert run_command("top.png", "--wavelength", "850") == 0
    pixels = imread(tmp_path / "top.png")[..., :3]
    # The point fills one of the 42 cells, which is far more than its colour's share of the colour bar.
    assert np.isclose(pixels, colormaps["turbo"](0.75)[:3], atol=0.01).all(axis=-1).mean() > 0.01
    assert run_command("volume.ome.tif", "--overwrite") == 1
    assert "never overwritten" in capsys.readouterr().err

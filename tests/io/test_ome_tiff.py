"""The fields of the OME schema 2016-06, read and written."""

import numpy as np
import pandas as pd
import pytest
import tifffile

import napari_pat as pat


def write_foreign_file(directory, shape=(3, 2, 4, 5), axes="TCYX", **metadata):
    metadata = {"axes": axes, "PhysicalSizeX": 75.0, "PhysicalSizeY": 75.0} | metadata
    values = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    tifffile.imwrite(path := directory / "foreign.ome.tif", values, photometric="minisblack", metadata=metadata)
    return path


@pytest.mark.parametrize(
    ("size", "unit"),
    [
        (254, "µm"),
        (0.00254, "dm"),
        (2.54e-5, "dam"),
        (2.54e-10, "Mm"),
        (2.54e6, "Å"),
        (2.54e8, "pm"),
        (0.01, "in"),
        (10, "thou"),
        (0.72, "pt"),
        (0.12, "li"),
    ],
)
def test_pixel_size_in_each_length_unit(tmp_path, size, unit):
    path = write_foreign_file(tmp_path, PhysicalSizeX=size, PhysicalSizeXUnit=unit, PhysicalSizeY=254)
    assert pat.read(path).grid.spacing == pytest.approx(254e-6)


def test_pixel_unit_is_no_scale(tmp_path):
    path = write_foreign_file(tmp_path, PhysicalSizeXUnit="pixel", PhysicalSizeYUnit="pixel")
    assert pat.read(path, spacing=1e-4).grid.spacing == 1e-4


def test_wavelengths_and_time_increment_with_units(tmp_path):
    channels = {"ExcitationWavelength": [0.7, 0.85], "ExcitationWavelengthUnit": ["µm", "µm"]}
    image = pat.read(write_foreign_file(tmp_path, Channel=channels, TimeIncrement=0.5, TimeIncrementUnit="min"))
    assert (image.wavelengths, image.frames["time"].tolist()) == ((700, 850), [0, 30, 60])


def test_slices_at_several_times_become_frames(tmp_path):
    planes = [{"DeltaT": 100 * index, "DeltaTUnit": "ms"} for index in range(12)]
    image = pat.read(write_foreign_file(tmp_path, (2, 3, 2, 4, 5), "TZCYX", PhysicalSizeZ=500, Plane=planes))
    np.testing.assert_array_equal(image, np.arange(240).reshape(6, 2, 4, 5))
    np.testing.assert_allclose(image.frames["time"], 0.2 * np.arange(6))
    np.testing.assert_allclose(image.frames["z"], [0, 5e-4, 1e-3] * 2)
    assert image.frames["run"].tolist() == [1, 1, 1, 2, 2, 2]


@pytest.mark.parametrize("shape", [(4, 5), (2, 4, 5)])
def test_standard_fields_alone_keep_times_positions_and_wavelengths(tmp_path, shape):
    frames = pd.DataFrame({"time": [1, np.nan, 4.5], "z": [0.01, 0.0105, np.nan]})
    image = pat.Image(np.ones((3, 2, *shape)), pat.Grid(shape, 75e-6), wavelengths=[730.5, 700], frames=frames)
    path = pat.write(tmp_path / "image.ome.tif", image)
    tifffile.tiffcomment(path, tifffile.tiffcomment(path).replace(">napari-pat {", ">{").encode())
    result = pat.read(path)
    assert (result.provenance, result.wavelengths, result.shape) == (
        {"imported": "OME-TIFF"},
        (730.5, 700),
        image.shape,
    )
    pd.testing.assert_frame_equal(result.frames, image.frames)


def test_regular_times_give_a_time_increment_and_corrections_override_the_description(tmp_path):
    image = pat.Image(
        np.ones((3, 4, 5)), pat.Grid((4, 5), 1e-4), wavelengths=[700], frames=pd.DataFrame({"time": [0, 2, 4]})
    )
    header = tifffile.tiffcomment(path := pat.write(tmp_path / "image.ome.tif", image))
    assert 'TimeIncrement="2.0"' in header
    tifffile.tiffcomment(path, header.replace('="100.0"', '="50.0"').replace('="700.0"', '="750.0"').encode())
    result = pat.read(path)
    assert (result.grid.spacing, result.wavelengths) == (pytest.approx(5e-5), (750,))

import subprocess
import sys
from pathlib import Path

import numpy as np
import pacfish
import pandas as pd
import pytest
import tifffile
import twins

import napari_pat as pat
from napari_pat.core.stack import LazyStack
from napari_pat.io.csv_export import write_csv
from napari_pat.io.positions import read_positions
from napari_pat.io.profile import Profile

pytestmark = pytest.mark.filterwarnings("ignore::napari_pat.core.errors.PatWarning")
VERSIONS = Path(__file__).with_name("versions")
GRID = pat.Grid((5, 7), 75.226e-6, (1e-3, -2e-3))
NAME = 'mouse "é" <1> &amp; 2'


def full_scan():
    """A scan with something in every field."""
    known = twins.acquisition(
        wavelengths=[730.5, 700],
        start_time=0.2e-6,
        blank_time=1e-6,
        impulse_response=[0.1, 1, -0.2],
        band=(0.1e6, 6e6),
        directions=-twins.arc(),
        element_width=1e-4,
        field_of_view=twins.GRID,
        couplant_transmission=[0.9, 0.8],
        wave_model="2d",
    )
    frames = pd.DataFrame({"time": [0, 0.5, np.nan], "z": [0.01, 0.02, 0.03]})
    shared = {"frames": frames, "provenance": {"method": NAME, "settings": {"weight": 0.1}}, "name": NAME}
    values = np.arange(210.0).reshape(3, 2, 5, 7) - 100
    values[0, 0, 0, 0] = np.nan
    layers = {
        "a/b": pat.Image(values, GRID, wavelengths=known.wavelengths, **shared),
        "volume": pat.Image(np.arange(60).reshape(3, 4, 5), pat.Grid((3, 4, 5), 1e-4)),
        "labels": pat.Labels(np.arange(105).reshape(3, 5, 7) * 7, GRID, classes={7: NAME}, name=NAME),
        "regions": (pat.Region(NAME, [(0, 0), (1e-3, 0), (0, 2e-3)], (1, 2)),),
    }
    return pat.Scan(twins.signals(3, 2), known, pulse_energy=np.full((3, 2), 0.07), layers=layers, **shared)


def assert_same(one, other):
    assert type(one) is type(other)
    for name, value in (dict(enumerate(one)) if isinstance(one, tuple) else vars(one)).items():
        again = other[name] if isinstance(one, tuple) else getattr(other, name)
        if name == "layers":
            assert list(value) == list(again)
            assert_same(tuple(value.values()), tuple(again.values()))
        elif isinstance(one, tuple):
            assert_same(value, again)
        elif isinstance(value, pd.DataFrame):
            pd.testing.assert_frame_equal(value, again)
        elif hasattr(value, "dtype"):
            np.testing.assert_array_equal(np.asarray(value), np.asarray(again), strict=name != "values")
        elif name != "source":
            assert value == again


@pytest.mark.parametrize("suffix", [".pat", ".HDF5"])
def test_a_scan_read_back_gives_the_same_image(tmp_path, suffix):
    scan = full_scan()
    back = pat.read(pat.write(tmp_path / "new é folder" / f"scan{suffix}", scan))
    assert_same(back, scan if suffix == ".pat" else scan.replace(layers={}))
    np.testing.assert_array_equal(pat.reconstruct(back), pat.reconstruct(scan))


@pytest.mark.parametrize("name", ["a/b", "volume", "labels"])
def test_ome_tiff_keeps_everything_and_shows_other_programs_its_scale(tmp_path, name):
    thing = full_scan().layers[name]
    assert_same(pat.read(path := pat.write(tmp_path / "out.ome.tif", thing)), thing)
    with tifffile.TiffFile(path) as file:
        pixels = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"]
        np.testing.assert_array_equal(file.asarray(), np.squeeze(thing))
    assert pixels["PhysicalSizeX"] == pixels["PhysicalSizeY"] == pytest.approx(thing.grid.spacing * 1e6)


def test_files_of_version_1_still_open():
    scan = full_scan().select(detectors=slice(None, None, 6))
    assert_same(pat.read(VERSIONS / "1.pat"), scan)
    assert_same(pat.read(VERSIONS / "1.hdf5"), scan.replace(layers={}))
    assert_same(pat.read(VERSIONS / "1.ome.tif"), scan.layers["a/b"])
    assert Profile.load(VERSIONS / "1.toml").acquisition == scan.acquisition


@pytest.mark.parametrize("bare", [False, True])
def test_pacfish_reads_our_ipasc_file_and_finds_it_consistent(tmp_path, bare):
    scan = pat.Scan(twins.signals(), twins.acquisition(sound_speed=0)) if bare else full_scan()
    theirs = pacfish.load_data(str(pat.write(tmp_path / "scan.hdf5", scan)))
    checker = pacfish.ConsistencyChecker()
    assert checker.check_acquisition_meta_data(theirs.meta_data_acquisition)
    assert checker.check_device_meta_data(theirs.meta_data_device)
    assert checker.check_binary_data(theirs.binary_time_series_data)
    np.testing.assert_array_equal(theirs.binary_time_series_data[:, -220:], scan.signals.transpose(2, 3, 1, 0))
    np.testing.assert_array_equal(theirs.get_detector_position()[:, [0, 2]], twins.arc())
    assert theirs.get_speed_of_sound() == (None if bare else 1500)
    if not bare:
        np.testing.assert_allclose(theirs.get_acquisition_wavelengths(), [730.5e-9, 700e-9])


def test_exports_carry_no_names_of_people(tmp_path):
    (folder := tmp_path / "Secret Folder").mkdir()
    for source in (twins.ithera(folder, twins.signals()), twins.patato(folder, twins.signals())):
        scan = pat.read(source)
        image = pat.reconstruct(scan, grid=twins.GRID)
        for name, thing in {"a.pat": scan.replace(layers={"i": image}), "a.h5": scan, "a.ome.tif": image}.items():
            assert b"Secret" not in pat.write(tmp_path / name, thing).read_bytes()


def test_sources_and_other_programs_files_are_never_overwritten(tmp_path):
    foreign = twins.patato(tmp_path, twins.signals())
    ours = pat.write(tmp_path / "ours.hdf5", full_scan())
    saved = pat.write(tmp_path / "saved.pat", full_scan())
    tiff = twins.WRITERS["tif"](tmp_path, twins.signals())
    painted = pat.write(tmp_path / "painted.ome.tif", full_scan().layers["labels"])
    (tmp_path / "link.hdf5").hardlink_to(ours)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    attempts = [
        (foreign, full_scan(), "another program"),
        (tiff, full_scan().layers["a/b"], "another program"),
        (ours, pat.read(ours), "came from"),
        (tmp_path / "link.hdf5", pat.read(ours), "came from"),
        (saved, pat.read(saved).select(frames=[0]), "a part of them"),
        (saved, full_scan().replace(signals=twins.signals(3, 2) + 1), "different signals"),
        (painted, full_scan().layers["a/b"], "holds labels"),
        (tmp_path / "scan.png", full_scan(), r"End the name in \.pat or \.hdf5"),
    ]
    for path, thing, cause in attempts:
        with pytest.raises(pat.PatError, match=cause):
            pat.write(path, thing)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_saving_over_a_file_leaves_what_was_read_from_it_readable(tmp_path):
    original = full_scan()
    scan = pat.read(path := pat.write(tmp_path / "scan.pat", original))
    image = pat.read(tiff := pat.write(tmp_path / "image.ome.tif", original.layers["a/b"]))
    for _ in range(2):
        pat.write(path, scan.replace(layers={"volume": scan.layers["volume"]}))
        pat.write(tiff, original.layers["labels"])
        pat.write(tiff, pat.read(tiff))
    assert_same(scan, original)
    assert_same(image, original.layers["a/b"])
    assert_same(pat.read(path), original)


def test_a_lazy_stack_is_written_a_few_frames_at_a_time_each_once(tmp_path):
    asked = []
    values = LazyStack(lambda f, w: asked.append(f) or np.ones((len(f), len(w), 5, 7)), (100, 2, 5, 7))
    pat.write(tmp_path / "long.ome.tif", pat.Image(values, GRID))
    assert np.concatenate(asked).tolist() == list(range(100))
    assert max(map(len, asked)) <= 32


@pytest.mark.skipif(sys.platform == "win32", reason="The full disk is made with a POSIX limit")
@pytest.mark.parametrize("ending", ["killed", "full"])
def test_a_write_that_is_killed_or_runs_out_of_disk_leaves_the_old_file_whole(tmp_path, ending):
    scan = full_scan()
    old = {"a.pat": scan.replace(layers={}), "a.hdf5": scan, "a.ome.tif": scan.layers["a/b"]}
    old = {name: pat.write(tmp_path / name, thing).read_bytes() for name, thing in old.items()}
    script = f"""
import os, resource, numpy as np, napari_pat as pat
from napari_pat.core.stack import LazyStack
pat.write
def read(frames, wavelengths):
    if {ending == "killed"} and frames[0]:
        os.kill(os.getpid(), 9)
    return np.ones((len(frames), 1, 64, 500))
stack = LazyStack(read, (64, 1, 64, 500))
scan, image = pat.Scan(stack, pat.array("ring", elements=64, samples=500)), pat.Image(stack, pat.Grid((64, 500), 1e-4))
for name, thing in {{"a.pat": scan, "a.hdf5": scan, "a.ome.tif": image}}.items():
    for limit in [-1] if {ending == "killed"} else [100, 30_000, 2_000_000, 8_192_100]:
        if not (child := os.fork()):
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
            try:
                pat.write(name, thing, overwrite=True)
            except pat.PatError as error:
                print(error, flush=True)
            raise SystemExit
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, text=True, capture_output=True, check=True)
    assert {name: (tmp_path / name).read_bytes() for name in old} == old
    if ending == "killed":
        assert done.stdout.split() == ["-9"] * 3
    else:
        assert done.stdout.count("Any earlier file is unchanged.\n0\n") == 12, done.stdout + done.stderr
        assert sorted(path.name for path in tmp_path.iterdir()) == sorted(old)


def test_a_table_or_a_profile_never_replaces_an_input(tmp_path):
    (positions := tmp_path / "ring.csv").write_text("x_mm,y_mm\n3,0\n0,3\n")
    (signals := tmp_path / "run.mat").write_bytes(b"raw")
    (recipe := tmp_path / "recipe.toml").write_text("[reconstruct]\n")
    profile = Profile(pat.array("positions", positions=read_positions(positions)))
    table = pd.DataFrame({"a": [1]})
    for path in (positions, signals, recipe):
        before = path.read_bytes()
        for save in (profile.save, lambda path: write_csv(path, table)):
            with pytest.raises(pat.PatError, match="not replaced"):
                save(path)
        assert path.read_bytes() == before
    for _ in range(2):
        pat.write(tmp_path / "result.csv", table)
        pat.write(tmp_path / "scanner.toml", profile)

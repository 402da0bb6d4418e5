import io
import subprocess
import sys

import matplotlib.image
import numpy as np
import pytest
from viewing import GRID, spot_scan

import napari_pat as pat
from napari_pat.cli import main, options
from napari_pat.cli.commands import reconstruct
from napari_pat.io.profile import Profile
from napari_pat.nets.model import ARTERY
from napari_pat.plugin.sample import sample_path


@pytest.fixture
def run(capsys):
    """Run a command, and return its exit status, its output and its errors."""

    def run(*words):
        with pytest.raises(SystemExit) as end:
            main([str(word) for word in words])
        return end.value.code, *capsys.readouterr()

    return run


@pytest.fixture(scope="module")
def spot(tmp_path_factory):
    return pat.write(tmp_path_factory.mktemp("scans") / "spot.pat", spot_scan())


def assert_same(path, image):
    np.testing.assert_allclose(pat.read(path), image, atol=1e-4 * np.max(image.values))


def test_help_loads_nothing_heavy():
    script = (
        "import atexit, sys; from napari_pat.cli import main;"
        "atexit.register(lambda: print({'numpy', 'pydantic', 'torch', 'napari', 'qtpy'} & set(sys.modules)));"
        "main(['--help'])"
    )
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert all(name in output for name in ("demo", "info", "reconstruct"))
    assert output.splitlines()[-1] == "set()"


def test_help_lists_each_methods_settings(run):
    status, output, _ = run("reconstruct", "--help")
    assert status == 0
    assert all(text in output for text in ("Settings of tv", "--iterations N", "--low-cut Hz", "--no-envelope"))


def test_flags_in_any_order_give_what_the_python_call_gives(run, spot, tmp_path):
    out = tmp_path / "fit.ome.tif"
    flags = "--method model-based --regularization=0.5 --sound-speed 1490 --frames 0,2 --wavelengths 850 --exclude 3-5"
    grid = "--shape 20,30 --spacing 2e-4 --center 0.003,-0.002"
    status, output, _ = run("reconstruct", "--iterations", 4, spot, "--out", out, *flags.split(), *grid.split())
    few = pat.read(spot).select(frames=[0, 2], wavelengths=[850])
    settings = {"iterations": 4, "regularization": 0.5, "sound_speed": 1490, "exclude": [3, 4, 5]}
    assert status == 0
    assert_same(out, pat.reconstruct(few, "model-based", grid=pat.Grid((20, 30), 2e-4, (3e-3, -2e-3)), **settings))
    assert "without 3, 4, 5. Data residual" in output


def test_a_streamed_scan_equals_one_made_in_memory(run, spot, tmp_path, monkeypatch):
    monkeypatch.setattr(reconstruct, "STREAM_PAST_BYTES", 0)
    assert run("reconstruct", spot, "--no-filtered", "--envelope", "--out", tmp_path / "a.ome.tif")[0] == 0
    assert_same(tmp_path / "a.ome.tif", pat.reconstruct(pat.read(spot), filtered=False, envelope=True))


def test_a_bare_array_needs_a_profile(run, tmp_path):
    scan, out = spot_scan(), tmp_path / "a.ome.tif"
    np.save(tmp_path / "run.npy", scan.signals)
    assert run("reconstruct", tmp_path / "run.npy", "--out", out)[0] == 1
    profile = pat.write(tmp_path / "ring.toml", Profile(scan.acquisition))
    assert run("reconstruct", tmp_path / "run.npy", "--out", out, "--profile", profile)[0] == 0
    assert_same(out, pat.reconstruct(scan))


def test_a_doubt_is_one_plain_line_and_autofocus_settles_it(run, tmp_path):
    scan = spot_scan()
    path = pat.write(tmp_path / "a.pat", scan.replace(acquisition=scan.acquisition.replace(sound_speed=0)))
    (line,) = run("reconstruct", path, "--calibration", "none", "--out", tmp_path / "a.ome.tif")[2].splitlines()
    assert line.startswith("Warning: The scan has no sound speed")
    assert run("reconstruct", path, "--autofocus", "--out", tmp_path / "a.ome.tif")[0] == 0
    assert pat.read(tmp_path / "a.ome.tif").provenance["sound_speed"] == pytest.approx(1480, abs=3)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--method fastest", "no method 'fastest'"),
        ("--iterations 5", "backprojection has no setting 'iterations'"),
        ("--method tv --iterations many", "cannot be 'many'"),
        ("--spacing 75", "Check its value and unit"),
        ("--spacing 0", "pixel spacing"),
        ("--shape big", "--shape takes whole numbers"),
        ("--frames 7", "there are 3"),
        ("--frames=", "rising ranges"),
        ("--frames 2-1", "rising ranges"),
        ("--wavelengths 701", "Choose from 700, 850 nm"),
        ("--device quantum", "not available"),
    ],
)
def test_bad_input_is_one_line_and_writes_nothing(run, spot, tmp_path, flags, cause):
    status, _, errors = run("reconstruct", spot, "--out", tmp_path / "a.ome.tif", *flags.split())
    assert (status, len(errors.splitlines())) == (1, 1)
    assert cause in errors
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["spot.pat", "image.jpg"])
def test_an_output_that_cannot_be_written_is_refused_before_the_work(run, spot, name, monkeypatch):
    monkeypatch.delattr("napari_pat.methods.reconstruction.Plan")
    before = spot.read_bytes()
    assert run("reconstruct", spot, "--out", spot.with_name(name))[0] == 1
    assert spot.read_bytes() == before


def test_a_shape_or_a_spacing_alone_keeps_the_field_of_view():
    assert options.chosen_grid(GRID, None, 1e-4, None) == pat.Grid((96, 128), 1e-4, GRID.center)
    assert options.chosen_grid(GRID, "32", None, None) == pat.Grid((32, 32), 4e-4, GRID.center)


def test_info_describes_a_study_and_names_its_broken_scan(run, data):
    status, output, _ = run("info", data / "ithera")
    assert status == 0
    assert "Scan_1.bin" in output
    assert "wavelengths 700 nm" in output


def test_info_describes_a_scan_and_an_image(run, spot, tmp_path):
    output = run("info", spot)[1]
    assert all(text in output for text in ("3, time 0 to 10 s", "700, 850 nm", "1480.0 m/s (measured in the bath)"))
    output = run("info", pat.write(tmp_path / "a.ome.tif", pat.reconstruct(pat.read(spot))))[1]
    assert all(text in output for text in ("64 × 48 pixels of 200 µm, centred on (1, -0.4) mm", "backprojection"))


def test_info_describes_a_model(run):
    status, output, _ = run("info", ARTERY)
    assert status == 0
    assert all(text in output for text in ("irr-net: size small", "64 detectors", "4 fibrous cap"))


def test_output_survives_a_pipe_that_lacks_its_letters(spot, monkeypatch):
    monkeypatch.setattr(sys, "stdout", pipe := io.TextIOWrapper(io.BytesIO(), "ascii"))
    with pytest.raises(SystemExit) as end:
        main(["info", str(spot)])
    pipe.flush()
    assert not end.value.code and b"64 \\xd7 48 pixels" in pipe.buffer.getvalue()


def test_recognize_never_replaces_labels(run, tmp_path):
    out = pat.write(tmp_path / "painted.ome.tif", pat.Labels(np.ones(GRID.shape, int), GRID))
    before = out.read_bytes()
    assert "may hold painted labels" in run("recognize", sample_path("artery"), "--out", out)[2]
    assert out.read_bytes() == before


def test_help_lists_a_shared_setting_once_and_none_that_the_data_decide(run):
    output = run("train", "--help")[1]
    assert output.count("--size small|paper") == 1 and "--detectors" not in output


def test_without_a_display_the_demo_writes_a_picture(run, tmp_path, monkeypatch):
    monkeypatch.setenv("QT_QPA_PLATFORM", "offscreen")
    monkeypatch.chdir(tmp_path)
    assert run("demo")[0] == 0
    red, _, blue, _ = np.moveaxis(matplotlib.image.imread("napari-pat-demo.png"), -1, 0)
    assert (red - blue > 0.2).sum() > 1000, "the oxygenation is missing"


def test_calibrate_writes_a_profile_that_reconstruct_applies(run, tmp_path):
    scan, profile = spot_scan().select(frames=[0]), tmp_path / "ring.toml"
    scan.signals[:, :, 5] *= -1
    path = pat.write(tmp_path / "scan.pat", scan.replace(acquisition=scan.acquisition.replace(sound_speed=0)))
    status, output, _ = run("calibrate", path, "--out", profile)
    assert status == 0 and "Inverted channels, numbered from 0: 5." in output
    assert Profile.load(profile).acquisition.sound_speed == pytest.approx(1480, abs=3)
    run("reconstruct", path, "--profile", profile, "--calibration", "none", "--out", tmp_path / "image.ome.tif")
    assert_same(tmp_path / "image.ome.tif", pat.reconstruct(pat.read(path), calibration=pat.calibrate(pat.read(path))))


def test_a_given_sound_speed_settles_a_conflict_of_file_and_profile(run, tmp_path):
    scan, path, profile = spot_scan(), tmp_path / "scan.npz", tmp_path / "ring.toml"
    np.savez(path, signals=scan.signals[0], sound_speed=1520.0)
    Profile(scan.acquisition, axes="wavelength,detector,time").save(profile)
    command = ["reconstruct", path, "--profile", profile, "--out", tmp_path / "image.ome.tif"]
    assert "states the sound speed 1520" in run(*command)[2]
    assert run(*command, "--sound-speed", 1490)[0] == 0
    assert pat.read(tmp_path / "image.ome.tif").provenance["sound_speed"] == 1490

from contextlib import closing

import numpy as np
import pandas as pd
import pytest
import twins

import napari_pat as pat
from napari_pat.cli import main
from napari_pat.core.stack import LazyStack
from napari_pat.io.overwriting import check_replaceable, write_bytes
from napari_pat.io.profile import Profile
from napari_pat.nets.model import Model
from napari_pat.training.checkpoint import lock_output
from napari_pat.workflows.recipe import Recipe

pytestmark = pytest.mark.filterwarnings("ignore::napari_pat.core.errors.PatWarning")
GRID = pat.Grid((4, 10), 1e-4)
SCAN = pat.Scan(twins.signals(3, 2), twins.acquisition())
IMAGE = pat.Image(np.ones(GRID.shape), GRID)
TRIANGLE = np.array([(0, 0), (1e-3, 0), (0, 1e-3)])


def make_labels(pixel_count, number=1):
    return pat.Labels((np.arange(GRID.size) < pixel_count).reshape(GRID.shape) * number, GRID)


def make_scan(**layers):
    return SCAN.replace(layers=layers)


def make_model(value):
    return Model(pat.load_model().description, {"weight": np.full(3, value, np.float32)})


def change_last_sample(scan):
    signals = np.array(scan.signals)
    signals[-1, -1, -1, -1] += np.abs(signals).max() / 100
    return scan.replace(signals=signals)


# The file's name, its content, a replacement that would lose a part of it, and the cause in the message.
LOSSES = {
    "another scan": ("a.pat", SCAN, change_last_sample(SCAN), "different signals"),
    "other IPASC signals": ("a.hdf5", SCAN, change_last_sample(SCAN), "different signals"),
    "fewer frames": ("a.pat", SCAN, SCAN.select(frames=[0]), "a part of them"),
    "one painted pixel": ("a.pat", make_scan(labels=make_labels(20)), make_scan(labels=make_labels(19)), "labels"),
    "labels by an image": ("a.pat", make_scan(labels=make_labels(20)), make_scan(labels=IMAGE), "labels"),
    "another class": ("a.ome.tif", make_labels(20), make_labels(20, number=2), "labels"),
    "a region": (
        "a.pat",
        make_scan(regions=(pat.Region("tumour", TRIANGLE),)),
        make_scan(regions=(pat.Region("tumour", 2 * TRIANGLE),)),
        "regions",
    ),
    "a model": ("a.safetensors", make_model(1), make_model(2), "different model"),
    "a profile": ("a.toml", Profile(SCAN.acquisition), Profile(SCAN.acquisition, polarity=-1), "different scanner"),
    "a column": ("a.csv", pd.DataFrame({"=a": [1], "group": ["x"]}), pd.DataFrame({"=a": [2]}), "column 'group'"),
}


@pytest.mark.parametrize(("name", "old", "new", "cause"), LOSSES.values(), ids=LOSSES)
def test_export_repeats_but_loses_content_only_on_request(tmp_path, name, old, new, cause):
    path = pat.write(tmp_path / name, old)
    content = pat.write(path, old).read_bytes()
    with pytest.raises(pat.PatError, match=cause):
        pat.write(path, new)
    assert path.read_bytes() == content
    assert pat.write(path, new, overwrite=True).read_bytes() != content
    pat.write(path, new)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.pat", SCAN),
        ("a.h5", SCAN),
        ("a.tif", IMAGE),
        ("a.safetensors", make_model(1)),
        ("a.toml", LOSSES["a profile"][1]),
    ],
)
def test_foreign_file_is_kept_even_on_request_and_empty_file_is_replaced(tmp_path, name, data):
    (path := tmp_path / name).write_text("[project]\nname = 'notes'\n")
    with pytest.raises(pat.PatError, match="another program"):
        pat.write(path, data, overwrite=True)
    path.write_bytes(b"")
    assert pat.write(path, data).stat().st_size > 0


def test_pat_file_keeps_its_other_layers(tmp_path):
    path = pat.write(tmp_path / "a.pat", make_scan(labels=make_labels(20)))
    scan = pat.read(path)
    pat.write(path, scan.replace(layers={"image": IMAGE}))
    pat.write(path, make_scan(second=IMAGE))
    layers = pat.read(path).layers
    assert list(layers) == ["labels", "image", "second"]
    assert layers["labels"].values.sum() == 20 and np.asarray(layers["image"]).sum() == GRID.size


def test_signals_of_the_source_are_kept_even_on_request(tmp_path):
    scan = pat.read(path := pat.write(tmp_path / "a.pat", SCAN))
    with pytest.raises(pat.PatError, match="different signals"):
        pat.write(path, change_last_sample(scan), overwrite=True)


def test_edit_may_erase_a_part_of_the_labels(tmp_path):
    path = pat.write(tmp_path / "a.pat", make_scan(labels=make_labels(20)))
    pat.write(path, make_scan(labels=make_labels(30)))
    pat.write(path, pat.read(path).replace(layers={"labels": make_labels(16)}))
    check_replaceable(path, make_scan(labels=make_labels(8)), is_edit=True)
    with pytest.raises(pat.PatError, match="holds labels"):
        pat.write(path, pat.read(path).replace(layers={"labels": make_labels(7)}))


def test_recipe_and_profile_never_replace_each_other(tmp_path):
    profile = pat.write(tmp_path / "ring.toml", Profile(SCAN.acquisition))
    Recipe({}).save(recipe := tmp_path / "recipe.toml")
    Recipe({"measure": {"regions": {"#1": TRIANGLE}}}).save(recipe)
    Recipe({"unmix": {}}).save(recipe)
    with pytest.raises(pat.PatError, match="is an input"):
        Recipe({"read": {"profile": profile}}).save(profile, overwrite=True)
    with pytest.raises(pat.PatError, match="holds a scanner profile, not a recipe"):
        Recipe({}).save(profile, overwrite=True)
    with pytest.raises(pat.PatError, match="holds a recipe, not a scanner profile"):
        pat.write(recipe, Profile(SCAN.acquisition), overwrite=True)
    recipe.write_text(recipe.read_text() + "threshold = 0.3  # from the pilot study\n")
    with pytest.raises(pat.PatError, match="comments"):
        Recipe({}).save(recipe)


def test_figure_replaces_only_our_figure(tmp_path):
    content = b"\x89PNG\r\n\x1a\ntEXtSoftware\0napari-pat"
    (photo := tmp_path / "photo.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    with pytest.raises(pat.PatError, match="another program"):
        write_bytes(photo, content)
    for version in (content, content + b"2"):
        write_bytes(tmp_path / "demo.png", version)
    assert (tmp_path / "demo.png").read_bytes() == content + b"2"


def test_positions_table_is_kept_by_a_process_that_never_read_it(tmp_path):
    for index, text in enumerate(["x,y\n0.01,0\n", "0.01,0\n0,0.01\n", "\ufeffx;y\r\n0,01;0\r\n"]):
        (path := tmp_path / f"{index}.csv").write_text(text, encoding="utf-8")
        with pytest.raises(pat.PatError, match="not replaced"):
            pat.write(path, pd.DataFrame({"psnr": [1.0]}))


def test_write_is_refused_if_another_writer_finishes_first(tmp_path):
    def read_planes(frames, wavelengths):
        pat.write(path, make_labels(20))
        return np.ones((1, 1, *GRID.shape))

    path = tmp_path / "a.ome.tif"
    with pytest.raises(pat.PatError, match="Another writer"):
        pat.write(path, pat.Image(LazyStack(read_planes, (1, 1, *GRID.shape)), GRID))
    assert pat.read(path).values.sum() == 20


def test_simulate_command_replaces_another_scan_only_on_request(tmp_path):
    def run_command(*options):
        with pytest.raises(SystemExit) as end:
            main(["simulate", "discs", "--array", "hsu", "--shape", "16", "--snr", "30", "--out", str(path), *options])
        return end.value.code

    path = pat.write(tmp_path / "mouse.pat", SCAN)
    assert run_command() == 1
    np.testing.assert_array_equal(pat.read(path).signals, SCAN.signals)
    assert (run_command("--overwrite"), run_command()) == (0, 0)


def test_second_training_run_on_one_file_is_refused(tmp_path):
    @lock_output
    def train_steps(out):
        yield

    with closing(train_steps(out=tmp_path / "a.safetensors")) as steps:
        next(steps)
        with pytest.raises(pat.PatError, match="Another run is training"):
            pat.train("unet", None, out=tmp_path / "a.safetensors")

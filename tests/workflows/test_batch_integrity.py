import os
import shutil
import sys
from contextlib import closing
from unittest.mock import MagicMock

import numpy as np
import pandas as pd
import pytest
import twins
from blood_study import RECIPE, scan_of, truth, write_study

import napari_pat as pat
from napari_pat.core.errors import warn
from napari_pat.io.profile import Profile
from napari_pat.io.study import find_scans
from napari_pat.methods import reconstruction
from napari_pat.workflows.batch import Batch
from napari_pat.workflows.contact_sheet import thumbnail

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="Links need privileges on Windows")


def test_second_batch_is_refused_until_the_first_has_ended(tmp_path):
    paths, output_directory = write_study(tmp_path / "study", [1], 1), tmp_path / "out"
    with closing(Batch(paths, RECIPE, output_directory).steps()) as steps:
        next(steps)
        with pytest.raises(pat.PatError, match="Another batch is running"):
            pat.batch(paths, {}, output_directory)
    assert pat.batch(paths, {}, output_directory)["status"].tolist() == ["done"]


def test_rerun_archives_an_edited_table_only(tmp_path):
    paths, table_path = write_study(tmp_path / "study", [1], 1), tmp_path / "out" / "measurements.csv"
    pat.batch(paths, RECIPE, table_path.parent)
    original = table_path.read_bytes()
    pd.read_csv(table_path).assign(group="treated").to_csv(table_path, index=False)
    with pytest.warns(pat.PatWarning, match="measurements.csv may have been edited"):
        pat.batch(paths, RECIPE, table_path.parent)
    pat.batch(paths, RECIPE, table_path.parent)
    (archived,) = table_path.parent.glob("earlier-*/*.csv")
    assert set(pd.read_csv(archived)["group"]) == {"treated"}
    assert table_path.read_bytes() == original


@posix_only
def test_linked_and_incomplete_scan_directories_get_one_row_each(tmp_path):
    study = tmp_path / "study"
    for directory in (study / "Scan_1", tmp_path / "archive", study / "Scan_3"):
        directory.mkdir(parents=True)
        header = twins.ithera(directory, twins.signals())
    header.unlink()
    (study / "Scan_4").mkdir()
    targets = {"Scan_2": "archive", "Scan_5": "unmounted", "latest": "study/Scan_1", "parent": ".", "twin": "archive"}
    for name, target in targets.items():
        (study / name).symlink_to(tmp_path / target)
    status = pat.batch(study, {"reconstruct": {"grid": twins.GRID}}, study / "out")
    assert status["scan"].tolist() == [f"Scan_{number}" for number in range(1, 6)]
    assert status["status"].tolist() == ["done", "done", "failed", "failed", "failed"]
    assert "header" in status["error"][2] and "header" in status["error"][3]
    assert len(find_scans(study, bare=True)) == 5  # the results are no scans


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems reject such names")
def test_file_name_in_latin_1_gets_its_rows(tmp_path):
    scan = scan_of(truth([0.5]))
    np.save(tmp_path / os.fsdecode(b"Gr\xfcn.npy"), scan.signals)
    (tmp_path / os.fsdecode(b"Wei\xdf.npy")).write_bytes(b"damaged")
    profile = pat.write(tmp_path / os.fsdecode(b"Ger\xe4t.toml"), Profile(scan.acquisition))
    status = pat.batch(tmp_path, RECIPE | {"read": {"profile": profile}}, tmp_path / "out")
    assert status["status"].tolist() == ["done", "failed"]
    saved = pd.read_csv(pat.write(tmp_path / "copy.csv", status))
    assert (saved["name"][0], saved["path"][0]) == (r"Gr\xfcn", r"Gr\xfcn.npy")
    assert set(pd.read_csv(tmp_path / "out" / "measurements.csv")["scan"]) == {"Gr_n"}


@pytest.mark.parametrize("steps", [{}, {"steady": {}}], ids=["plain", "steady"])
def test_interrupted_scan_resumes_after_its_last_finished_block(tmp_path, monkeypatch, steps):
    paths, recipe = write_study(tmp_path / "study", [1], frames=35), RECIPE | steps
    reconstruct_steps, first_frames = reconstruction.reconstruct_steps, []

    def record_block(scan, **arguments):
        first_frames.append(int(scan.frames["frame"][0]))
        if first_frames == [0, 10, 20, 30]:
            raise KeyboardInterrupt
        if first_frames[-1] == 0:
            warn("A warning about the first block.")
        return reconstruct_steps(scan, **arguments)

    monkeypatch.setattr(reconstruction, "reconstruct_steps", record_block)
    with pytest.raises(KeyboardInterrupt):
        pat.batch(paths, recipe, resumed := tmp_path / "resumed")
    (truncated,) = resumed.glob(".checkpoints/*/20.npz")
    os.truncate(truncated, 1000)
    assert "first block" in pat.batch(paths, recipe, resumed)["notices"][0]
    assert first_frames[4:] == [20, 30]
    assert not list(resumed.glob(".checkpoints/*"))
    pat.batch(paths, recipe, uninterrupted := tmp_path / "uninterrupted")
    for name in ("measurements.csv", "status.csv", "contact_sheet.png"):
        assert (resumed / name).read_bytes() == (uninterrupted / name).read_bytes()
    first, second = (pat.read(directory / "results/Scan_1/image.ome.tif") for directory in (resumed, uninterrupted))
    np.testing.assert_array_equal(first, second)
    assert first.provenance == second.provenance


def test_failed_pulse_is_nan_in_the_table_and_in_the_images(tmp_path):
    scan = scan_of(truth([0.4, 0.5, 0.6]))
    scan.signals[1, 0] = np.nan
    status = pat.batch(pat.write(tmp_path / "a.pat", scan), RECIPE, tmp_path / "out")
    assert status["error"][0] == ""
    table = pd.read_csv(tmp_path / "out" / "measurements.csv").query("region == 'vein' and quantity == 'sO2'")
    np.testing.assert_allclose(table["ratio_of_sums"], [0.4, np.nan, 0.6], atol=0.02)
    image = pat.read(tmp_path / "out" / "results" / "a" / "image.ome.tif")
    assert np.argwhere(np.isnan(image).all(axis=(2, 3))).tolist() == [[1, 0]]
    np.testing.assert_array_equal(thumbnail(image, None, 1), thumbnail(image.select(wavelengths=[760, 800]), None, 1))
    missing = thumbnail(image.select(wavelengths=[850]), None, 1).astype(int)
    assert (missing[..., 0] - missing[..., 2] > 100).all()  # yellow, unlike any grey


def test_results_repeat_from_their_own_recipe_after_its_files_are_gone(tmp_path):
    paths, output_directory = write_study(tmp_path / "study", [1], 1), tmp_path / "out"
    labels = pat.write(tmp_path / "masks" / "a.ome.tif", pat.Labels(np.ones((40, 48), int), truth([1]).grid))
    pat.batch(paths, {"measure": {"labels": labels}}, output_directory)
    shutil.rmtree(labels.parent)
    assert pat.batch(paths, output_directory / "recipe_used.toml", output_directory)["skipped"].all()
    with pytest.warns(pat.PatWarning, match="earlier-1"):
        pat.batch(paths, {}, output_directory)
    assert Batch(paths, output_directory / "earlier-1" / "recipe_used.toml", tmp_path / "again").recipe.files()


def test_workers_that_join_after_submission_take_different_gpus(monkeypatch):
    distributed = pytest.importorskip("distributed")
    from napari_pat.workflows import cluster

    workers, client, worker = {}, MagicMock(spec=distributed.Client), MagicMock()
    client.scheduler_info.side_effect = lambda **options: {"workers": dict(workers)}
    client.submit.side_effect = lambda *arguments, key: MagicMock(**{"done.return_value": False})
    client.status = "closed"
    for name, value in {"get_client": client, "get_worker": worker, "Event": None}.items():
        monkeypatch.setattr(distributed, name, MagicMock(return_value=value))
    monkeypatch.setattr(cluster, "worker_device", get_device := MagicMock())
    tasks = [MagicMock(**{"recorded.return_value": {"status": "done"}}) for _ in range(3)]
    with closing(cluster.cluster_steps(client, tasks, None, None, None)) as steps:
        next(steps)
    workers |= {address: {"host": "node"} for address in "abc"}
    for worker.address, call in zip(workers, client.submit.call_args_list, strict=True):
        call.args[0](*call.args[1:])
    assert [call.args[1] for call in get_device.call_args_list] == [0, 1, 2]

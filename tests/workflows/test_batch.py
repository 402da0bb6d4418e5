import csv
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from blood_study import GRID, RECIPE, REGIONS, scan_of, truth, write_study
from matplotlib.image import imread

import napari_pat as pat
from napari_pat.cli import main
from napari_pat.core.settings import Settings
from napari_pat.workflows import recipe as recipes
from napari_pat.workflows import streaming
from napari_pat.workflows.batch import Batch
from napari_pat.workflows.recipe import Recipe
from napari_pat.workflows.recipe_work import Step


def measured(out):
    return pd.read_csv(out / "measurements.csv")


def command(*arguments):
    with pytest.raises(SystemExit) as end:
        main(["batch", *map(str, arguments)])
    return end.value.code


def test_a_study_becomes_one_table_images_and_a_contact_sheet(tmp_path):
    paths, out = write_study(tmp_path / "étude 1", frames=25), tmp_path / "out"
    status = pat.batch(paths[0].parent, RECIPE, out)
    assert status[["scan", "status", "frames"]].to_numpy().tolist() == [["Scan_2", "done", 25], ["Scan_10", "done", 25]]
    vein = measured(out).query("scan == 'Scan_10' and region == 'vein' and quantity == 'sO2'")
    np.testing.assert_allclose(vein["ratio_of_sums"], np.linspace(0.4, 0.7, 25), atol=0.02)
    image = pat.reconstruct(pat.read(paths[1]))
    for name, made in (("image", image), ("total_Hb", pat.unmix(image).total_hb)):
        written = pat.read(out / "results" / "Scan_10" / f"{name}.ome.tif")
        np.testing.assert_allclose(np.asarray(written), made.values, atol=1e-5 * made.values.max())
        assert (written.grid, written.frames["time"].tolist()) == (GRID, made.frames["time"].tolist())
    sheet = imread(out / "contact_sheet.png")
    assert np.mean(sheet[..., 0] > sheet[..., 2] + 0.3) > 0.005  # the arteries are red


def test_one_corrupt_scan_among_ten_fails_alone(tmp_path, capsys):
    paths = write_study(tmp_path / "study", range(1, 11), frames=1)
    paths[6].write_bytes(paths[6].read_bytes()[:3000])
    Recipe(RECIPE).save(recipe := tmp_path / "recipe.toml")
    arguments = (tmp_path / "study", "--recipe", recipe, "--out", out := tmp_path / "out")
    assert command(*arguments, "--check") == 1
    assert not out.exists()
    assert command(*arguments) == 1
    assert "Scan_7: failed" in capsys.readouterr().err
    assert pd.read_csv(out / "status.csv")["status"].tolist() == ["done"] * 6 + ["failed"] + ["done"] * 3
    assert measured(out)["scan"].nunique() == 9
    shutil.copy(paths[0], paths[6])
    assert command(*arguments) == 0
    assert "10 done (9 from an earlier run)" in capsys.readouterr().out


def test_the_plan_names_scans_that_do_not_suit_the_recipe(tmp_path):
    paths = write_study(tmp_path)
    pat.write(tmp_path / "single.pat", pat.read(paths[0]).select(wavelengths=[800]))
    plan = Batch([*paths, tmp_path / "single.pat", tmp_path / "missing.pat"], RECIPE, tmp_path / "out")
    list(plan.check())
    assert plan.table()["status"].tolist() == ["waiting", "waiting", "failed", "failed"]
    assert "at least 2 different wavelengths" in plan.table()["error"][2]


def test_a_region_named_like_a_formula_stays_text(tmp_path):
    pat.batch(write_study(tmp_path, [1]), Path(__file__).with_name("recipe_v1.toml"), tmp_path / "out")
    with (tmp_path / "out" / "measurements.csv").open(newline="") as file:
        assert {row["region"] for row in csv.DictReader(file)} == {"'=1+1"}
    assert [path.name for path in (tmp_path / "out" / "results" / "Scan_1").glob("[!.]*")] == ["sO2.ome.tif"]


def test_a_rerun_redoes_only_what_changed_and_loses_nothing(tmp_path):
    paths, out = write_study(tmp_path), tmp_path / "out"
    pat.batch(tmp_path, RECIPE, out)
    first = (out / "measurements.csv").read_bytes()
    assert pat.batch(tmp_path, RECIPE, out)["skipped"].tolist() == [True, True]
    assert (out / "measurements.csv").read_bytes() == first
    paths[0].unlink()
    pat.write(paths[0], scan_of(truth([0.2])))
    with pytest.warns(pat.PatWarning, match="earlier-1"):
        assert pat.batch(tmp_path, RECIPE, out)["skipped"].tolist() == [False, True]
    assert pat.read(out / "earlier-1" / "results" / "Scan_2" / "sO2.ome.tif").shape[0] == 4
    second = (out / "measurements.csv").read_bytes()
    with pytest.warns(pat.PatWarning, match="earlier-2"):
        assert not pat.batch(tmp_path, {"unmix": {"threshold": 0.3}}, out)["skipped"].any()
    assert (out / "earlier-2" / "measurements.csv").read_bytes() == second


def test_another_study_in_the_same_folder_leaves_the_first_ones_table(tmp_path):
    first, second, out = write_study(tmp_path / "a", [1], 1), write_study(tmp_path / "b", [2], 1), tmp_path / "out"
    pat.batch(first, RECIPE, out)
    pat.batch(first + second, RECIPE, out)
    with pytest.warns(pat.PatWarning, match="earlier-1"):
        assert pat.batch(second, RECIPE, out)["skipped"].all()
    assert measured(out / "earlier-1")["scan"].unique().tolist() == ["Scan_1", "Scan_2"]
    assert measured(out)["scan"].unique().tolist() == ["Scan_2"]


def test_editing_the_recipe_in_the_results_leaves_each_run_its_own(tmp_path):
    paths, used = write_study(tmp_path / "study", [1], 1), tmp_path / "out" / "recipe_used.toml"
    pat.batch(paths, {"unmix": {"threshold": 0.2}}, used.parent)
    used.write_text(edited := "[unmix]\nthreshold = 0.3  # stricter\n")
    with pytest.warns(pat.PatWarning, match="earlier-1"):
        pat.batch(paths, used, used.parent)
    assert Recipe(used.parent / "earlier-1" / used.name).tables == {"unmix": {"threshold": 0.2}}
    assert used.read_text() == edited


def test_a_results_folder_of_the_first_version_is_known(tmp_path):
    (out := tmp_path / "out").mkdir()
    shutil.copy(Path(__file__).with_name("batch_mark_v1.json"), out / ".batch")
    (out / "measurements.csv").write_text("old")
    with pytest.warns(pat.PatWarning, match="earlier-1"):
        pat.batch(write_study(tmp_path, [1], 1), {}, out)
    assert (out / "earlier-1" / "measurements.csv").read_text() == "old"
    assert Recipe(out / "earlier-1" / "recipe_used.toml").tables == {"unmix": {}}


def test_files_that_no_batch_made_are_left_alone(tmp_path):
    paths = write_study(tmp_path / "study", [1])
    (tmp_path / "measurements.csv").write_text("by hand")
    with pytest.raises(pat.PatError, match="which no batch made"):
        pat.batch(paths, RECIPE, tmp_path)
    pat.batch(paths, RECIPE, out := tmp_path / "out")
    image = out / "results" / "Scan_1" / "image.ome.tif"
    with pytest.raises(pat.PatError, match="is an input"):
        pat.batch(image, {"unmix": {}}, out)
    pat.batch(image, {"unmix": {}, "measure": RECIPE["measure"]}, tmp_path / "again")
    pd.testing.assert_frame_equal(*(measured(x).drop(columns="scan") for x in (out, tmp_path / "again")))


def test_scans_of_one_name_are_told_apart(tmp_path):
    for animal in ("mouse 1", "mouse 2"):
        write_study(tmp_path / "study" / animal, [1], frames=1)
    assert pat.batch(tmp_path / "study", {}, tmp_path / "out")["scan"].tolist() == ["mouse_1_Scan_1", "mouse_2_Scan_1"]


def test_scans_that_share_a_folder_or_a_stem_go_by_their_files(tmp_path):
    for name in ("day 1/Scan_1.msot", "day 1/Scan_2.msot", "mouse 3/Scan_9.msot", "run.h5", "run.pat"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    names = Batch(tmp_path, {}, tmp_path / "out").table()["scan"].tolist()
    assert names == ["Scan_1", "Scan_2", "mouse_3", "run_h5", "run_pat"]


def test_each_scans_own_regions_are_measured_on_their_frames(tmp_path):
    regions = (pat.Region("late", REGIONS["vein"], (12, 20)),)
    pat.write(tmp_path / "a.pat", scan_of(truth(np.linspace(0, 1, 21))).replace(layers={"drawn": regions}))
    pat.write(tmp_path / "b.pat", scan_of(truth([0.5])))
    status = pat.batch(tmp_path, {"unmix": {}, "measure": {"stored": True, "quantities": ["sO2"]}}, tmp_path / "out")
    assert "lacks the regions" in status["error"][1]
    np.testing.assert_allclose(measured(tmp_path / "out")[["frame", "mean"]], [[12, 0.6], [20, 1]], atol=0.02)


def test_a_step_that_makes_labels_needs_only_its_entry(tmp_path, monkeypatch):
    class Threshold(Step):
        name, model = "threshold", Settings

        def open(self, work):
            work.products.append("labels")

        def apply(self, work, block):
            block.layers["labels"] = pat.Labels(block.image.values[:, 2] > 0.4 * peak, GRID, classes={1: "blood"})
            yield from ()

    (path,) = write_study(tmp_path, [1], frames=12)
    peak = pat.reconstruct(pat.read(path)).values[:, 2].max()
    steps, index = list(recipes.STEPS.items()), list(recipes.STEPS).index("reconstruct") + 1
    monkeypatch.setattr(recipes, "STEPS", dict([*steps[:index], ("threshold", Threshold), *steps[index:]]))
    assert pat.batch(path, {"threshold": {}, "unmix": {}}, tmp_path / "out")["error"][0] == ""
    labels = pat.read(tmp_path / "out" / "results" / "Scan_1" / "labels.ome.tif")
    table = measured(tmp_path / "out").query("quantity == 'Hb' and region == 'blood'")
    assert table["pixels"].tolist() == labels.values.sum(axis=(1, 2)).tolist()


def test_a_full_disk_fails_the_scan_and_leaves_no_part_of_a_file(tmp_path, monkeypatch):
    def write(path, thing, real=streaming.write):
        if "sO2" in path.name:
            raise pat.PatError("No space left on device")
        return real(path, thing)

    monkeypatch.setattr(streaming, "write", write)
    status = pat.batch(write_study(tmp_path, [1], frames=45), RECIPE, tmp_path / "out")
    assert status["error"].tolist() == ["No space left on device"]
    assert not list((tmp_path / "out" / "results" / "Scan_1").iterdir())


def test_a_background_job_can_be_cancelled_and_resumed(tmp_path, monkeypatch):
    paths, out = write_study(tmp_path, frames=45), tmp_path / "out"
    reached, go_on = threading.Event(), threading.Event()

    def add(stream, block, real=streaming.FileStream.add):
        if block.source == paths[1]:
            reached.set()
            go_on.wait(60)
        real(stream, block)

    monkeypatch.setattr(streaming.FileStream, "add", add)
    job = pat.batch(paths, RECIPE, out, background=True)
    assert reached.wait(60)
    assert "Scan_10 (2 of 2)" in repr(job)
    job.cancel()
    go_on.set()
    assert job.result(60)["status"].tolist() == ["done", "cancelled"]
    assert measured(out)["scan"].unique().tolist() == ["Scan_2"]
    assert not list((out / "results" / "Scan_10").iterdir())
    job = pat.batch([*paths, tmp_path / "gone.pat"], RECIPE, out, background=True)
    assert job.result(60)["skipped"].tolist() == [True, False, False]
    assert repr(job).startswith("BatchJob(2 done (1 from an earlier run), 1 failed)\n  gone: ")


def test_a_killed_batch_resumes_to_identical_results(tmp_path):
    paths, out = write_study(tmp_path / "study", range(4), frames=60), tmp_path / "out"
    Recipe(RECIPE).save(recipe := tmp_path / "recipe.toml")
    script = "from napari_pat.cli import main; main()"
    arguments = ["batch", tmp_path / "study", "--recipe", recipe, "--out", out]
    with subprocess.Popen([sys.executable, "-c", script, *arguments]) as process:
        while process.poll() is None and not list(out.glob("results/Scan_1/.*.partial")):
            time.sleep(0.002)
        process.kill()
    assert not (out / "measurements.csv").exists()
    assert pat.batch(paths, RECIPE, out)["skipped"].tolist()[::3] == [True, False]
    pat.batch(paths, RECIPE, whole := tmp_path / "whole")
    assert sorted(x.relative_to(out) for x in out.rglob("*")) == sorted(x.relative_to(whole) for x in whole.rglob("*"))
    for name in ("measurements.csv", "status.csv", "contact_sheet.png"):
        assert (out / name).read_bytes() == (whole / name).read_bytes()
    np.testing.assert_array_equal(*(pat.read(x / "results" / "Scan_1" / "sO2.ome.tif") for x in (out, whole)))


def test_real_scans(data, tmp_path):
    paths = [data / "patato", data / "ithera"]
    status = pat.batch(paths, {"unmix": {"nonnegative": True}}, tmp_path).set_index("scan")
    assert status.loc["mouse_700_730nm", ["status", "couplant_correction"]].tolist() == ["done", "as the scan records"]
    assert "at least 2 different wavelengths" in status["error"]["Scan_9"]
    assert ".bin" in status["error"]["Scan_1_no_signals"]
    assert 0 < measured(tmp_path).set_index("quantity")["mean"]["sO2"] < 1

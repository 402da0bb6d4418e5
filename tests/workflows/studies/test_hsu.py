import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import napari_pat as pat
from napari_pat.cli import main
from napari_pat.core.errors import collect_notices
from napari_pat.methods.registry import METHODS
from napari_pat.nets.registry import NETWORKS, architecture
from napari_pat.workflows.studies.hsu_data import HsuData
from napari_pat.workflows.studies.hsu_rows import ROWS
from napari_pat.workflows.studies.registry import load_study, study, study_steps

GRID = pat.Grid((24, 28), 1e-4)
RING = pat.array("ring", elements=10, radius=2.6e-3, wave_model="2d").replace(field_of_view=GRID)
TRUTH = pat.phantom("discs", GRID, count=2)
SCAN = pat.simulate(TRUTH, RING, snr=30)
QUICK = {"rows": ["backprojection"], "sweep": []}


@pytest.fixture
def settings(tmp_path):
    pat.write(tmp_path / "scan.pat", SCAN)
    return Path(shutil.copy(Path(__file__).with_name("study_v1.toml"), tmp_path))


def run(*arguments):
    with pytest.raises(SystemExit) as end:
        main(["study", *map(str, arguments)])
    return end.value.code


def test_the_command_writes_tables_and_figures_that_agree_with_its_models(settings, tmp_path, capsys):
    out = tmp_path / "out"
    assert run(settings, "--out", out, "--out-of-domain", tmp_path / "scan.pat") == 0
    assert "unet-pi" in capsys.readouterr().out
    assert len(list(out.glob("*.png"))) == 5
    results = pd.read_csv(out / "results.csv").set_index(["row", "test_set"])
    row = results.loc["unet-pi", "out_of_domain"]
    model = pat.load_model(out / "models" / "unet-pi.safetensors")
    own = pat.evaluate(pat.reconstruct(SCAN, model), TRUTH)
    expected = [own["psnr"].mean(), own["psnr"].std(), own["ssim_structure"].mean(), 23.676, 2, 18]
    np.testing.assert_allclose(
        list(row[["psnr", "psnr_sd", "ssim_structure", "paper_psnr", "images", "examples"]]), expected, rtol=1e-4
    )
    assert row["parameters"] == sum(values.size for values in model.weights.values()) and row["seconds"] > 0
    noise = pd.read_csv(out / "noise.csv").set_index(["row", "test_set", "snr"])["psnr"]
    assert len(noise) == 8 and noise["backprojection", "in_domain", 40] > noise["backprojection", "in_domain", 12] + 1


def test_the_sweep_can_be_left_out_by_its_flag(settings, tmp_path):
    assert run(settings, "--out", tmp_path / "out", "--rows", "backprojection", "--sweep", "[]") == 0
    assert not (tmp_path / "out" / "noise.csv").exists()


def test_a_stopped_study_resumes_to_the_same_scores_and_can_gain_rows(settings, tmp_path):
    whole = study(settings, out=tmp_path / "whole", rows=["unet-pi"], sweep=[], device="cpu")
    out = tmp_path / "stopped"
    job = study_steps(load_study(settings, rows=["unet-pi"], sweep=[]), out, "cpu")
    next(step for step in job if step.fraction > 0.5)
    job.close()
    with collect_notices() as notices:
        resumed = study(out / "study.toml", out=out, rows=["unet-pi"], device="cpu")
    assert "Resuming" in notices[0] and list(resumed["psnr"]) == list(whole["psnr"])

    written = (out / "scores" / "unet-pi.csv").stat().st_mtime_ns
    assert set(study(settings, out=out, sweep=[])["row"]) == {"unet-pi", "backprojection"}
    assert (out / "scores" / "unet-pi.csv").stat().st_mtime_ns == written


def test_a_folder_of_another_study_or_of_other_files_is_left_alone(settings, tmp_path):
    study(settings, out=tmp_path / "out", **QUICK)
    with pytest.raises(pat.PatError, match="differs in snr"):
        study(settings, out=tmp_path / "out", snr=30, **QUICK)
    (tmp_path / "scan.pat").unlink()
    pat.write(tmp_path / "scan.pat", SCAN.select(detectors=slice(8)))
    with pytest.raises(pat.PatError, match="differs in like"):
        study(settings, out=tmp_path / "out", **QUICK)
    with pytest.raises(pat.PatError, match="no study made"):
        study(settings, out=tmp_path, **QUICK)


def test_a_failing_row_does_not_stop_the_others(settings, tmp_path, capsys):
    out = tmp_path / "out"
    study(settings, out=out, rows=["backprojection"])
    (out / "models").mkdir()
    (out / "models" / "dgd.safetensors").write_bytes(b"cut short")
    assert run(settings, "--out", out, "--rows", "dgd,model-based") == 1
    assert "dgd: failed" in capsys.readouterr().err
    assert set(pd.read_csv(out / "results.csv").dropna(subset="psnr")["row"]) == {"backprojection", "model-based"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("epochs = 0", "epochs"),
        ("epoch = 3", "no setting 'epoch'"),
        ("rows = ['vnet']", "no row 'vnet'"),
        ("study = 'other'", "no study 'other'"),
        ("version = 2", "version 2"),
        ("source_image = 'missing.png'", "no such file"),
        ("source_image = 'study_v1.toml'", "as a picture"),
        ("in_domain = 'scan.pat'", "another array"),
        ("in_domain = 'empty.npz'", "truth, signals and detectors"),
        ("epochs: 3", "TOML"),
    ],
)
def test_bad_settings_are_named_before_anything_is_written(settings, tmp_path, text, cause):
    np.savez(tmp_path / "empty.npz", other=[1])
    (path := tmp_path / "bad.toml").write_text(text)
    with pytest.raises(pat.PatError, match=cause):
        study(path, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_paper_preset_has_the_published_budget_and_yields_to_given_settings():
    chosen = load_study(preset="paper", test_images=1)
    data = HsuData(chosen)
    assert (chosen.size, chosen.batch, chosen.test_images, data.grid.shape) == ("paper", 4, 1, (128, 128))
    assert round(data.epochs * len(data.training)) == 500 * 1000
    assert not np.array_equal(data.truth("in_domain").values[0], data.training[0].image.values[0])


def test_the_rows_hold_the_papers_eighteen_and_every_method():
    assert sum(row.published is not None for row in ROWS.values()) == 18
    assert {row.name for row in ROWS.values()} >= set(METHODS)
    assert all(row.name in METHODS or architecture(row.name, row.settings) for row in ROWS.values())
    assert {row.name for row in ROWS.values()} - set(METHODS) <= set(NETWORKS)


def test_the_real_test_sets_are_read(data, sparse_ring):
    sets = HsuData(load_study(in_domain=data / "sparse_ring" / "vessels.npz", test_images=2))
    np.testing.assert_array_equal(sets.truth("in_domain"), sparse_ring("vessels", count=2)[1])

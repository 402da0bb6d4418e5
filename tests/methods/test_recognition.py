import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from labelled_scans import CLASSES, GRID, RING, labelled_scans
from napari.components import ViewerModel
from viewing import settle, undocked

import napari_pat as pat
from napari_pat.cli import main
from napari_pat.nets.model import ARTERY
from napari_pat.plugin.sample import sample_path
from napari_pat.plugin.session import session_of
from napari_pat.plugin.widgets.recognize import RecognizeWidget
from napari_pat.training.experiments import Arteries
from napari_pat.training.loop import train_steps
from napari_pat.workflows.annotation_folder import AnnotationFolder
from napari_pat.workflows.recipe import Recipe


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    out = tmp_path_factory.mktemp("model") / "shapes.safetensors"
    return pat.train("irr-net", pat.Dataset.labelled(labelled_scans(30)), epochs=30, out=out)


def test_training_learns_shapes_that_brightness_cannot_tell_apart(model):
    summary = pat.score(model.path, pat.Dataset.labelled(labelled_scans(12, 300))).summary()
    assert summary["accuracy"] > 0.9 and summary["dice"] > 0.8 and summary["majority"] == pytest.approx(1 / 3)


def test_frames_keep_their_own_labels_and_the_image_keeps_the_signals_scale(model):
    _, disc, hoop = labelled_scans(3, 300)
    signals = np.concatenate([disc.signals, hoop.signals, 0 * disc.signals]) * np.array([1, 2e6])[:, None, None]
    with pytest.warns(pat.PatWarning, match="1 of 3 frame.s. are left unlabelled. Frame 2: no measurement"):
        found = pat.recognize(pat.Scan(signals, disc.acquisition), model)
    assert found.classes == CLASSES and found.table["class"].tolist() == ["disc", "hoop", "unlabelled"]
    assert found.labels.values.shape == (3, 24, 28) and not found.labels.values[2].any()
    image, confidence = np.asarray(found.image), np.asarray(found.confidence)
    np.testing.assert_allclose(image[:, 1] / 2e6, image[:, 0], atol=1e-3)
    assert np.abs(image[0, 0] - disc.layers["truth"].values[0, 0]).mean() < 0.08
    assert np.isnan(image[2]).all() and not confidence[2].any() and 0.8 < confidence[:2].mean() <= 1


def test_the_table_gives_each_class_area_in_square_millimetres(model):
    scan = labelled_scans(3, 300)[1]
    result = pat.recognize(scan, model)
    areas = result.table.loc[0, ["other (mm²)", "disc (mm²)", "hoop (mm²)"]]
    assert areas.tolist() == pytest.approx([0.09 * (result.labels.values == number).sum() for number in CLASSES])
    assert areas["disc (mm²)"] == pytest.approx(0.09 * (scan.layers["labels"].values == 2).sum(), rel=0.2)


def test_a_failed_pulse_has_no_vote_and_a_frame_without_any_pulse_is_unlabelled(model):
    disc = labelled_scans(3, 300)[1]
    signals = disc.signals * np.array([[1, np.nan], [np.nan, np.nan]])[..., None, None]
    with pytest.warns(pat.PatWarning, match="Frame 1: no measurement"):
        result = pat.recognize(pat.Scan(signals, disc.acquisition), model)
    expected = pat.recognize(disc, model)
    np.testing.assert_array_equal(result.labels.values[0], expected.labels.values[0])
    np.testing.assert_allclose(result.confidence.values[0], expected.confidence.values[0], atol=1e-5)
    assert np.isnan(result.image.values).all((2, 3)).tolist() == [[False, True], [True, True]]
    assert not result.labels.values[1].any() and result.table.loc[1, ["confidence", "disc (mm²)"]].isna().all()


def test_a_trained_model_leaves_noise_and_inverted_signals_unlabelled(model):
    rng = np.random.default_rng(0)
    inverted = -labelled_scans(3, 300)[1].signals
    signals = np.concatenate([rng.normal(size=(6, *inverted.shape[1:])), inverted])
    with pytest.warns(pat.PatWarning, match="7 of 7 frame"):
        result = pat.recognize(pat.Scan(signals, RING), model)
    assert not result.labels.values.any() and result.table["reason"].iloc[-1].startswith("unlike the training data")
    assert result.table["reason"].iloc[0].startswith("too little signal")


def test_a_model_without_calibration_labels_any_input_and_says_so(model):
    training = {name: value for name, value in model.description.training.items() if name != "calibration"}
    released = replace(model, description=model.description.model_copy(update={"training": training}))
    noise = np.random.default_rng(0).normal(size=(len(RING.detectors), RING.samples))
    result = pat.recognize(pat.Scan(noise, RING), released)
    assert result.labels.values.all() and "is not calibrated" in result.caveat


def test_a_rejected_lesion_counts_as_a_miss(model):
    disc = labelled_scans(3, 300)[1]
    noise = np.random.default_rng(0).normal(size=disc.signals.shape)
    with pytest.warns(pat.PatWarning, match="left unlabelled"):
        summary = pat.score(model, pat.Dataset.labelled([disc, disc.replace(signals=noise)])).summary()
    assert summary["images"] == 2 and summary["accuracy"] == 0.5


def test_training_reports_its_dice_and_previews_labels():
    steps = list(train_steps("irr-net", pat.Dataset.labelled(labelled_scans(3)), epochs=2))
    snapshot = steps[-1].preview()
    assert snapshot.labels.classes == CLASSES and snapshot.labels.grid == GRID
    assert f"Dice {snapshot.model.description.training['dice'][-1][1]:.2f}" in steps[-1].message


def test_predictions_reach_an_annotation_as_model_labelled_and_spare_its_strokes(model, tmp_path):
    _, disc, hoop = labelled_scans(3, 300)
    scan = pat.Scan(np.concatenate([disc.signals, np.nan * disc.signals, hoop.signals]), RING)
    with pytest.warns(pat.PatWarning, match="left unlabelled"):
        result = pat.recognize(scan, model)
    annotation = AnnotationFolder(tmp_path / "labelled").open(scan, arguments={"grid": GRID})
    annotation.subject, annotation.values[0, 0, 0] = "mouse", 2
    assert annotation.propose_recognition(result) == 2
    assert annotation.labels().values.sum() == 2 and not annotation.values[1].any()
    for frame in (0, 2):
        annotation.accept((frame,))
    stored = pat.read(annotation.save())
    labels = stored.layers["labels"]
    assert labels.classes[labels.values[0, 0, 0]] == "lesion" and labels.name == "model-labelled"
    np.testing.assert_array_equal(labels.values[1] == 4, result.labels.values[2] == 7)
    assert labels.classes[4] == "hoop"
    assert stored.provenance["annotation"]["model_labelled"] == dict.fromkeys("02", f"shapes ({model.digest})")
    assert pat.Dataset.open(tmp_path / "labelled").summary()["model_labelled"]

    # The mark survives the loss of the hidden directory, and an export with its import elsewhere.
    exported = annotation.export_labels(tmp_path / "labels.ome.tif")
    shutil.rmtree(tmp_path / "labelled" / ".annotate")
    assert AnnotationFolder(tmp_path / "labelled").open(scan).model_labelled.keys() == {0, 2}
    other = AnnotationFolder(tmp_path / "other").open(scan, arguments={"grid": GRID})
    other.replace_labels(other.read_labels(exported))
    assert other.model_labelled.keys() == {0, 2}


def test_the_shipped_model_finds_the_samples_lesion_and_refuses_another_array():
    scan = pat.read(sample_path("artery"))
    found, true = pat.recognize(scan), scan.layers["true labels"].values == 4
    assert found.table["class"].tolist() == ["fibrous cap"] and "simulations only" in found.caveat
    cap = found.labels.values == 4
    assert 2 * (cap & true).sum() / (cap.sum() + true.sum()) > 0.6 and ARTERY.stat().st_size < 5e6
    with pytest.raises(pat.PatError, match="trained for 64 detectors, but this scan has 24"):
        pat.recognize(labelled_scans(1)[0])


@pytest.mark.parametrize("snr", [10, None])
def test_the_shipped_model_finds_no_lesion_in_a_noisy_healthy_artery(snr):
    data = pat.Dataset.simulated("artery", snr=snr, count=20, seed=1)
    scan = data[next(index for index in range(20) if Arteries().number(1, index) == 1)].scan
    noise = np.random.default_rng(0).normal(size=scan.signals.shape)
    with pytest.warns(pat.PatWarning, match="too little signal"):
        result = pat.recognize(scan if snr else scan.replace(signals=noise))
    assert result.labels.values.max() <= 1 and "not calibrated" not in result.caveat


def test_what_cannot_recognise_or_teach_is_refused(model):
    scan = labelled_scans(1)[0]
    with pytest.raises(pat.PatError, match="only reconstructs"):
        pat.recognize(scan, pat.load_model())
    with pytest.raises(pat.PatError, match="learns from labels"):
        pat.train("irr-net", pat.Dataset.of_scans(scan), epochs=1)
    with pytest.raises(pat.PatError, match="knows other, disc, hoop, but the data has other, disc"):
        pat.train(model, pat.Dataset.labelled(labelled_scans(2)), epochs=1)


def test_the_command_the_recipe_and_its_script_agree(model, tmp_path):
    path = pat.write(tmp_path / "scan.pat", labelled_scans(3, 300)[2])
    expected = pat.recognize(pat.read(path), model).labels.values
    for out in ("found.ome.tif", "found.pat"):
        with pytest.raises(SystemExit) as end:
            main(["recognize", str(path), "--model", str(model.path), "--out", str(tmp_path / out)])
        assert not end.value.code
    recipe = {"recognize": {"model": model}}
    status = pat.batch([path], recipe, tmp_path / "batch")
    assert status[["status", "classes"]].to_numpy().tolist() == [["done", "hoop"]]
    exec(Recipe(recipe).python(path), names := {})
    written = [tmp_path / "found.ome.tif", *tmp_path.glob("batch/results/*/labels.ome.tif")]
    beside = pat.read(tmp_path / "found.pat").layers["recognised labels"]
    for labels in (*map(pat.read, written), beside, names["found"].labels):
        np.testing.assert_array_equal(labels.values, expected)
        assert labels.classes == CLASSES
    measured = pd.read_csv(tmp_path / "batch" / "measurements.csv")
    assert len(written) == 2 and measured["region"].tolist() == names["table"]["region"].tolist() == ["other", "hoop"]


def test_the_widget_offers_a_new_model_and_never_replaces_corrected_labels(model, qtbot):
    viewer = ViewerModel()
    pat.show(labelled_scans(3, 300)[1], viewer)
    widget = undocked(RecognizeWidget, viewer, qtbot)
    widget.start()
    settle(qtbot, widget)
    assert "trained for 64 detectors" in widget.status.text()
    session_of(viewer).add_model("shapes", model)
    widget.start()
    settle(qtbot, widget)
    labels, image = viewer.layers["scan 301 recognised labels"], viewer.layers["scan 301 recognised image"]
    assert (labels.data == 2).any() and np.allclose(labels.extent.world, image.extent.world)
    assert "scan 301 confidence" in viewer.layers and "disc" in widget.legend.text()
    labels.data[0, 0, 0, 0] = 7
    widget.start()
    settle(qtbot, widget)
    assert labels in viewer.layers and labels.data[0, 0, 0, 0] == 7 and not labels.visible

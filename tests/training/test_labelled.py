import numpy as np
import pytest
import torch
from labelled_scans import CLASSES, GRID, labelled_scans
from scipy.special import expit

import napari_pat as pat
from napari_pat.nets.base import Examples
from napari_pat.phantoms import arteries
from napari_pat.physics.conditioning import Filters
from napari_pat.training.confidence import fit_detection_limit, fit_platt_curve
from napari_pat.training.experiments import Arteries
from napari_pat.training.labelled import select_holdout_pixels

CPU = torch.device("cpu")


def test_an_artery_is_cached_and_a_damaged_cache_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setenv("NAPARI_PAT_CACHE", str(tmp_path))
    first = pat.Dataset.simulated("artery", count=200, seed=1)[0]
    (file,) = tmp_path.rglob("*.npz")
    made = file.stat().st_mtime_ns
    binary = pat.Dataset.simulated("artery", count=5, seed=1, binary=True)[0]
    assert file.stat().st_mtime_ns == made and binary.labels.classes == {1: "other", 2: "lesion"}
    np.testing.assert_array_equal(binary.labels.values > 1, first.labels.values > 1)
    file.write_bytes(file.read_bytes()[:999])
    np.testing.assert_array_equal(pat.Dataset.simulated("artery", seed=1)[0].scan.signals, first.scan.signals)

    acquisition, clean = first.scan.acquisition, pat.Dataset.simulated("artery", seed=1, snr=None)[0].scan.signals
    assert first.image.grid == pat.Grid((256, 256), 67e-3 / 256) and acquisition.directions is not None
    assert np.linalg.norm(acquisition.detectors, axis=1).max() < 3.001e-3
    assert 20 * np.log10(np.abs(clean).max() / np.std(first.scan.signals - clean)) == pytest.approx(30, abs=0.3)


def test_arteries_come_in_the_papers_shares_with_one_lesion_of_2_to_10_mm():
    assert np.bincount([Arteries().number(3, index) for index in range(200)]).tolist() == [0, 100, 30, 10, 20, 40]
    for seed in range(24):
        labels = arteries.artery(number := 2 + seed % 4, np.random.default_rng(seed)).labels
        points = arteries.GRID.points()[labels > 1]
        across = np.linalg.norm(points[:, None] - points, axis=-1).max() + arteries.GRID.spacing
        assert set(np.unique(labels)) == {1, number} and 2e-3 <= across <= 10.3e-3  # to a pixel


def test_diffusion_lights_the_wall_as_monte_carlo_does():
    from napari_pat.physics.light import transport
    from napari_pat.physics.light_sources import CentralSource

    artery, coarse = arteries.artery(3, np.random.default_rng(0)), pat.Grid((64, 64), 4 * arteries.GRID.spacing)

    def quartered(values):
        return values.reshape(64, 4, 64, 4).mean((1, 3))

    maps = quartered(artery.absorption), quartered(artery.scattering)
    traced, diffused = transport(coarse, CentralSource(), *maps, photons=8000).fluence, Arteries().fluence(artery, 0)
    radius = np.linalg.norm(coarse.points(), axis=-1)
    for inner in (7e-3, 11e-3, 15e-3):
        ring = (radius > inner) & (radius < inner + 4e-3)
        assert quartered(diffused)[ring].mean() == pytest.approx(traced[ring].mean(), rel=0.05)


def test_folds_and_validation_never_share_a_subject():
    data = pat.Dataset.labelled(labelled_scans(15))
    folds = data.folds(5)
    assert sorted(name for _, test in folds for name in test.subjects) == sorted(data.subjects)
    for training, test in folds:
        assert not set(training.subjects) & set(test.subjects) and len(training) == 12
        assert {test[i].scan.provenance["subject"] for i in range(3)} == set(test.subjects)
    kept, rest = ({data.subjects[i] for i in data.pool(validation)} for validation in (True, False))
    assert kept and not kept & rest
    with pytest.raises(pat.PatError, match=r"10 folds need as many subjects, but the data has 5"):
        data.folds(10)


def test_an_annotated_folder_matches_classes_by_name_and_skips_what_is_unpainted(tmp_path):
    plain, disc, hoop = labelled_scans(3)
    renumbered = pat.Labels((hoop.layers["labels"].values == 7) + 1, GRID, classes={1: "other", 2: "hoop"})
    for scan in (plain.replace(layers={}), disc, hoop.replace(layers={"labels": renumbered})):
        pat.write(tmp_path / f"{scan.name}.pat", scan)
    with pytest.warns(pat.PatWarning, match="1 of the 3 scans have no labels"):
        data = pat.Dataset.open(tmp_path)
    assert data.classes == {1: "other", 2: "disc", 3: "hoop"} and len(data) == 2
    np.testing.assert_array_equal(data[1].labels.values == 3, renumbered.values == 2)
    np.testing.assert_allclose(data[1].image, pat.reconstruct(hoop), atol=1e-5)
    assert pat.Dataset.labelled(disc, target="tv")[0].image.provenance["method"] == "tv"


def test_unlabelled_pixels_teach_nothing():
    scan = labelled_scans(3)[1]
    values = scan.layers["labels"].values * (np.arange(28) % 2)
    data = pat.Dataset.labelled([scan], [values], classes=CLASSES, augment=False)
    drawn = data.draw(1, np.random.default_rng(0), CPU, Filters(), False)
    assert (drawn.labels[0, :, ::2] == -1).all() and (drawn.labels[0, :, 1::2] >= 0).float().mean() > 0.85
    network = pat.build_network("irr-net", classes=2).eval()
    network.loss(Examples(drawn.signals, drawn.setup, drawn.truth, torch.full_like(drawn.labels, -1)), 0).backward()
    assert network.segmenter[1].weight.grad is None and network.unet.exit.weight.grad.any()


def test_few_subjects_hold_out_tiles_but_never_a_small_class():
    values = np.ones(GRID.shape, int)
    values[0, 0], values[8:20, 8:20] = 7, 2
    data = pat.Dataset.labelled(labelled_scans(3)[1], values, classes=CLASSES, augment=False)
    training, validation = (data.draw(1, np.random.default_rng(0), CPU, Filters(), flag) for flag in (False, True))
    is_holdout = select_holdout_pixels(validation.labels)
    assert torch.equal(training.labels < 0, is_holdout) and 0.05 < is_holdout.float().mean() < 0.12
    assert validation.labels[is_holdout].unique().tolist() == [0, 1] and training.labels[0, 0, 0] == 2


def test_augmentation_covers_noise_levels_and_empty_frames():
    scan = labelled_scans(3)[1]
    clean = pat.Dataset.labelled(scan, augment=False).draw(1, np.random.default_rng(0), CPU, Filters(), False).signals
    examples = pat.Dataset.labelled(scan).draw(200, np.random.default_rng(0), CPU, Filters(), False)
    is_empty = ~examples.truth.flatten(1).any(1)
    snr = 20 * (clean.abs().max() / (examples.signals[~is_empty] - clean).std((1, 2))).log10()
    assert 5 < snr.min() < 8 and 40 < snr.max() < 43 and 2 <= is_empty.sum() <= 14
    assert not examples.labels[is_empty].any()
    assert torch.cosine_similarity(examples.signals[is_empty].flatten(1), clean.flatten(1)).abs().max() < 0.1


def test_the_coherence_limit_lies_where_false_detections_begin():
    coherence = np.linspace(0, 1, 200) ** 0.1
    is_detection = (coherence < 0.8) | (np.arange(200) == 120)
    assert fit_detection_limit(coherence, is_detection) == pytest.approx(0.85, abs=0.01)
    assert fit_detection_limit(coherence, coherence > 0) == pytest.approx(np.median(coherence))
    assert fit_detection_limit(coherence, coherence < 0) == fit_detection_limit(coherence[:9], is_detection[:9]) == -1


def test_platt_scaling_recovers_a_known_overconfidence_and_distrusts_few_decisions():
    rng = np.random.default_rng(0)
    predictors = rng.uniform((-2, 0), (12, 4), (40_000, 2))
    is_right = rng.random(len(predictors)) < expit(predictors @ (0.3, -0.4) - 0.5)
    assert fit_platt_curve(predictors, is_right, len(predictors)) == pytest.approx((0.3, -0.4, -0.5), abs=0.05)
    slope, _, intercept = fit_platt_curve(np.tile([12.0, 0], (50, 1)), np.ones(50, bool), 3)
    assert expit(12 * slope + intercept) == pytest.approx(4 / 5, abs=0.03)  # Laplace's rule of succession


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([np.ones((5, 5), int)], r"shape \(5, 5\), but must be \(24, 28\)"),
        ([np.ones((2, 24, 28), int)], "the scan has 1 frame"),
        ([np.full(GRID.shape, 9)], "Class 9 in the labels of scan 0 has no name"),
        ([np.zeros(GRID.shape, int)], "No pixel"),
        ([np.full(GRID.shape, 2)], "not background"),
        ([None, None], "1 scans but 2 sets of labels"),
    ],
)
def test_bad_labels_are_named(labels, message):
    with pytest.raises(pat.PatError, match=message):
        pat.Dataset.labelled(labelled_scans(1), labels, classes=CLASSES)

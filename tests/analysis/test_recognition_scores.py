import numpy as np
import pytest
from sklearn import metrics

from napari_pat.analysis.recognition_scores import Scores, threshold_dice

CLASSES = {4: "other", 2: "a", 9: "b"}


def test_scores_equal_scikit_learns_and_ignore_unlabelled_pixels():
    true, found = np.random.default_rng(0).choice(list(CLASSES), (2, 300), p=(0.5, 0.3, 0.2))
    scores = Scores.of(CLASSES, (true, found), (np.r_[true, 0, 0], np.r_[found, 2, 9]))
    summary = scores.summary()
    np.testing.assert_array_equal(scores.confusion(), metrics.confusion_matrix(true, found, labels=list(CLASSES)))
    assert summary["accuracy"] == pytest.approx(metrics.accuracy_score(true, found))
    assert summary["majority"] == pytest.approx(np.mean(true == 4))
    assert summary["binary_accuracy"] == pytest.approx(metrics.accuracy_score(true != 4, found != 4))
    assert summary["sensitivity"] == pytest.approx(metrics.recall_score(true != 4, found != 4))
    assert summary["specificity"] == pytest.approx(metrics.recall_score(true == 4, found == 4))
    assert summary["binary_f1"] == pytest.approx(metrics.f1_score(true != 4, found != 4))
    assert summary["f1"] == pytest.approx(metrics.f1_score(true, found, average="macro"))
    assert summary["dice"] == pytest.approx(metrics.f1_score(true, found, labels=[2, 9], average="macro"))


def test_f1_of_two_classes_is_scored_against_positive_class():
    scores = Scores.of({1: "other", 2: "lesion"}, ([2] * 50 + [1] * 50, [2] * 25 + [1] * 75))
    assert scores.summary()["f1"] == pytest.approx(2 * 25 / (2 * 25 + 0 + 25))


def test_the_best_band_of_brightness_is_found():
    image = np.array([[[0.1, 0.4, 0.5, 0.45, 1.0]]])
    assert threshold_dice(image, np.array([[[0, 1, 1, 0, 0]]], bool)) == pytest.approx(0.8)

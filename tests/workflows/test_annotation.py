import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from viewing import GRID, SPOT, spot_scan

import napari_pat as pat
from napari_pat.io.annotation_draft import HIDDEN
from napari_pat.io.profile import Profile
from napari_pat.workflows.annotation_classes import FILLED, TissueClass, with_class
from napari_pat.workflows.annotation_folder import AnnotationFolder
from napari_pat.workflows.annotation_source import hash_signals

pytestmark = pytest.mark.filterwarnings("ignore:.*has no subject")


@pytest.fixture(scope="module")
def spot():
    return spot_scan()


@pytest.fixture
def scan(spot, tmp_path):
    return pat.read(pat.write(tmp_path / "raw" / "spot.pat", spot))


@pytest.fixture
def annotation(scan, tmp_path):
    annotation = AnnotationFolder(tmp_path / "é labels").open(scan, arguments={"sound_speed": 1481})
    annotation.values[1, 40, 5:30] = 1
    annotation.values[1][SPOT] = 2
    annotation.autosave()
    return annotation


def reopened(annotation):
    return AnnotationFolder(annotation.folder.path).reopen(annotation.draft.name)


def test_the_result_holds_the_labelled_frames_with_their_image_and_subject(annotation, scan):
    raw = scan.source.read_bytes()
    annotation.subject = "mouse 7"
    saved = pat.read(annotation.save())
    np.testing.assert_array_equal(saved.signals, scan.signals[1:2])
    np.testing.assert_array_equal(saved.layers["labels"], annotation.values[1:2])
    expected = pat.reconstruct(scan, sound_speed=1481).values[1:2]
    np.testing.assert_allclose(saved.layers["image"], expected, atol=1e-5 * expected.max())
    assert saved.layers["labels"].classes == {1: "other", 2: "lesion"}
    assert (saved.provenance["subject"], list(saved.frames["time"])) == ("mouse 7", [5])
    assert scan.source.read_bytes() == raw and not annotation.draft.unsaved
    assert len(pat.Dataset.open(annotation.folder.path)) == 1


def test_autosave_writes_no_signals_and_loses_nothing(annotation):
    annotation.fill((1,))
    annotation.subject = "m1"
    annotation.autosave()
    assert sum(path.stat().st_size for path in annotation.folder.path.rglob("*") if path.is_file()) < 3000
    again = reopened(annotation)
    np.testing.assert_array_equal(again.values, annotation.values)
    assert (again.subject, again.image.provenance["sound_speed"]) == ("m1", 1481)
    with pytest.warns(pat.PatWarning, match="accept"):
        assert AnnotationFolder(annotation.folder.path).save() == 1


def test_filled_pixels_count_only_once_accepted(annotation):
    painted = annotation.values.copy()
    annotation.fill((1,))
    assert (annotation.values[1][painted[1] == 0] > FILLED).all()
    with pytest.warns(pat.PatWarning, match="accept"):
        np.testing.assert_array_equal(pat.read(annotation.save()).layers["labels"], painted[1:2])
    again = reopened(annotation)
    np.testing.assert_array_equal(again.values, annotation.values)
    annotation.discard((1,))
    np.testing.assert_array_equal(annotation.values, painted)
    again.accept((1,))
    assert set(np.unique(pat.read(again.save()).layers["labels"])) == {1, 2}


def test_a_copy_spares_what_the_next_slice_has(annotation):
    annotation.values[2, 40, 5] = 2
    assert annotation.copy_to_next((1,)) == (2,)
    assert np.argwhere(annotation.values[2] != annotation.values[1]).tolist() == [[40, 5]]
    with pytest.raises(pat.PatError, match="last slice"):
        annotation.copy_to_next((2,))


def test_strokes_made_while_saving_and_in_another_window_are_kept(annotation):
    other = reopened(annotation)
    other.values[0, 3, 3] = 2
    other.save()

    def paint(_):
        annotation.values[1, 0, 0] = 2
        annotation.autosave()

    annotation.write_result(paint)
    assert annotation.draft.unsaved
    assert (reopened(annotation).values[[0, 1], [3, 0], [3, 0]] == 2).all()


def test_two_windows_on_one_folder_keep_each_others_classes(annotation, spot):
    mine, theirs = annotation.folder, AnnotationFolder(annotation.folder.path)
    theirs.classes = with_class(theirs.classes, "spleen")
    mine.open(spot.replace(signals=spot.signals * 2))
    mine.classes = with_class(mine.classes, "liver")
    assert [entry.name for entry in theirs.classes.values()] == ["other", "lesion", "spleen", "liver"]


def test_strokes_on_a_grid_that_was_given_up_never_reach_the_files(scan, tmp_path):
    folder = AnnotationFolder(tmp_path / "labels")
    old, new = folder.open(scan), folder.open(scan, arguments={"grid": pat.Grid(GRID.shape, 1e-4)})
    old.values[0, 5, 5] = 1
    with pytest.raises(pat.PatError, match="another grid"):
        old.autosave()
    assert not reopened(new).values.any()


def test_a_copy_of_a_scan_is_said_to_share_its_labels(annotation, scan, tmp_path):
    with pytest.warns(pat.PatWarning, match="same signals"):
        twin = annotation.folder.open(pat.read(shutil.copy(scan.source, tmp_path / "copy.pat")))
    np.testing.assert_array_equal(twin.values, annotation.values)


def test_a_synchronised_folders_stray_copies_are_passed_over(annotation):
    shutil.copy(annotation.draft.home / "1.npz", annotation.draft.home / "1 (conflicted copy).npz")
    np.testing.assert_array_equal(reopened(annotation).values, annotation.values)


def test_an_import_never_replaces_an_earlier_backup(annotation):
    (earlier := annotation.draft.home / "replaced-2.ome.tif").write_text("precious")
    with pytest.warns(pat.PatWarning, match="replaced-1"):
        annotation.replace_labels(pat.Labels(np.ones(GRID.shape, int), GRID), frame=1)
    assert earlier.read_text() == "precious"


def test_a_reopened_scan_gains_frames(annotation):
    annotation.save()
    again = reopened(annotation)
    again.copy_to_next((1,))
    assert pat.read(again.save()).provenance["annotation"]["frames"] == [1, 2]


def test_a_failed_save_leaves_the_work_unsaved_but_whole(annotation):
    def stop(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        annotation.write_result(stop)
    assert annotation.draft.unsaved and not annotation.draft.path.exists()
    np.testing.assert_array_equal(reopened(annotation).values, annotation.values)


def test_without_the_scan_and_the_hidden_folder_the_labelled_frames_go_on(annotation, scan):
    annotation.folder.classes |= {2: TissueClass("tumour", "#123456")}
    annotation.save()
    shutil.rmtree(annotation.folder.path / HIDDEN)
    with pytest.warns(pat.PatWarning, match="Only its labelled frames"):
        part = reopened(annotation)
    part.values[0, 0, 0] = 2
    part.save()
    whole = AnnotationFolder(annotation.folder.path).open(scan)
    assert whole.values[1, 0, 0] == 2 and whole.folder.classes[2] == ("tumour", "#123456")


def test_a_scan_in_memory_survives_and_one_of_the_same_name_has_its_own_file(spot, tmp_path):
    folder = AnnotationFolder(tmp_path)
    first, second = folder.open(spot), folder.open(spot.replace(signals=spot.signals * 2))
    first.values[2, 1, 1] = 1
    first.autosave()
    assert first.draft.path != second.draft.path
    np.testing.assert_array_equal(reopened(first).scan.signals, spot.signals)
    assert reopened(first).values.sum() == 1 and not reopened(second).values.any()
    assert second.save() is None


def test_one_frames_image_is_continued_and_another_grid_never_moves_the_labels(annotation, scan):
    one = pat.reconstruct(scan.select(frames=[2]), "model-based", iterations=2)
    again = annotation.folder.open(scan, one)
    np.testing.assert_array_equal(again.image.values[2], one.values[0])
    assert again.image.values[0].min() >= 0 < again.image.values[0].max()
    with pytest.warns(pat.PatWarning, match="painted on is shown"):
        again = annotation.folder.open(scan, pat.reconstruct(scan, grid=pat.Grid((20, 20), 2e-4)))
    assert again.image.grid == GRID and again.values[1][SPOT] == 2


def test_an_unnamed_class_is_a_message_until_it_is_named(annotation):
    annotation.values[0, 0, 0] = 7
    with pytest.raises(pat.PatError, match="Class 7 is painted on spot, but has no name"):
        annotation.save()
    with pytest.raises(pat.PatError, match="Two classes"):
        annotation.folder.classes |= {7: TissueClass(" Lesion", "red")}
    annotation.folder.classes |= {7: TissueClass("spleen", "red")}
    assert pat.read(annotation.save()).layers["labels"].classes[7] == "spleen"


def test_painted_classes_keep_their_meaning_and_a_new_name_reaches_every_file(annotation):
    folder, path = annotation.folder, annotation.save()
    folder.use_preset("mouse organs")
    assert [entry.name for entry in folder.classes.values()][:4] == ["other", "lesion", "mandible", "tongue"]
    with pytest.raises(pat.PatError, match="'lesion' is painted"):
        folder.classes = {1: folder.classes[1]}
    folder.classes |= {2: TissueClass("tumour", "red")}
    assert (folder.save(), folder.save()) == (1, 0)
    assert pat.read(path).layers["labels"].classes[2] == "tumour"


def test_labels_go_through_ome_tiff_by_name(annotation, scan, tmp_path):
    path = annotation.export_labels(tmp_path / "labels.ome.tif")
    folder = AnnotationFolder(tmp_path / "second")
    folder.use_preset("artery")
    other = folder.open(scan)
    other.values[0, 0, 0] = 3
    with pytest.warns(pat.PatWarning, match="kept in"):
        other.replace_labels(other.read_labels(path))
    assert folder.classes[other.values[1][SPOT]].name == "lesion" and other.values[1, 40, 5] == 1
    assert pat.read(other.draft.home / "replaced-1.ome.tif").values[0, 0, 0] == 3


def test_another_programs_mask_lands_on_the_frame_in_view(annotation, tmp_path):
    mask = np.eye(*GRID.shape, dtype=np.uint8) * 255
    tifffile.imwrite(tmp_path / "mask.tif", mask, colormap=np.zeros((3, 256), np.uint16))
    with pytest.warns(pat.PatWarning, match="255 has no name"):
        annotation.replace_labels(annotation.read_labels(tmp_path / "mask.tif"), frame=2)
    np.testing.assert_array_equal(annotation.values[2], mask // 85)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (np.ones(GRID.shape[::-1], np.uint8), r"shape \(64, 48\), but must be \(48, 64\)"),
        (np.ones((2, *GRID.shape), np.uint8), r"shape \(2, 48, 64\), but must be \(3, 48, 64\)"),
        (np.full(GRID.shape, 0.5), "an image, not labels"),
        (pat.Labels(np.ones(GRID.shape, int), pat.Grid(GRID.shape, 1e-4)), "100 µm.*but the image on.*200 µm"),
    ],
)
def test_labels_that_do_not_fit_are_a_message(annotation, tmp_path, content, message):
    (pat.write if isinstance(content, pat.Labels) else tifffile.imwrite)(tmp_path / "a.tif", content)
    with pytest.raises(pat.PatError, match=message):
        annotation.replace_labels(annotation.read_labels(tmp_path / "a.tif"))
    assert annotation.values.sum() == 27


def test_a_draft_of_the_first_version_is_read():
    folder = AnnotationFolder(Path(__file__).with_name("annotation_v1"))
    (draft,) = folder.drafts()
    assert (folder.classes[2].name, draft.state()["subject"]) == ("lesion", "m1")
    assert draft.frames()[1][0, :3].tolist() == [1, 2, 2 + FILLED]


def test_two_editors_of_one_frame_keep_each_others_strokes(annotation):
    other = reopened(annotation)
    annotation.values[1, 5, 5:50] = 1
    annotation.values[1, 40, 5] = 0
    annotation.save()
    other.values[1, 30, 5:15] = other.values[1, 5, 5:7] = 2
    other.values[1, 5, 7:] = 2 + FILLED
    with pytest.warns(pat.PatWarning, match="given 2 of these pixels"):
        other.autosave()
    other.discard((1,))
    expected = annotation.values[1].copy()
    expected[30, 5:15] = 2
    np.testing.assert_array_equal(pat.read(other.save()).layers["labels"].values[0], expected)
    np.testing.assert_array_equal(other.values[1], expected)


@pytest.mark.parametrize("variant", ["profile", "sound speed", "selection"])
def test_scan_that_differs_from_its_file_is_recovered(scan, tmp_path, variant):
    if variant == "profile":
        np.save(tmp_path / "run.npy", np.asarray(scan.signals).T)
        profile = Profile(scan.acquisition, axes="time, detector, wavelength, frame", polarity=-1)
        scan = pat.read(tmp_path / "run.npy", profile=profile)
    else:
        scan = scan.select(frames=[2]) if variant == "selection" else pat.read(scan.source, sound_speed=1450)
    annotation = AnnotationFolder(tmp_path / "labelled").open(scan)
    annotation.values[0, 5, 5:50] = 1
    annotation.autosave()
    recovered = reopened(annotation)
    assert recovered.values.sum() == 45 and recovered.scan.acquisition == scan.acquisition
    np.testing.assert_array_equal(recovered.scan.signals, scan.signals)
    assert annotation.draft.copy.exists() == (variant == "selection")


def test_scans_whose_first_pulse_failed_do_not_share_labels(spot):
    signals = np.array(spot.signals)
    signals[:, 0] = np.nan
    assert hash_signals(spot.replace(signals=signals)) != hash_signals(spot.replace(signals=2 * signals))

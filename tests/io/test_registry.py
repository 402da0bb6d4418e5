import subprocess
import sys

import numpy as np
import psutil
import pytest
import twins

import napari_pat as pat
from napari_pat.io.profile import Profile
from napari_pat.io.registry import recognises
from napari_pat.io.study import find_scans

pytestmark = pytest.mark.filterwarnings("ignore::napari_pat.core.errors.PatWarning")


@pytest.mark.parametrize("name", twins.WRITERS)
def test_every_format_gives_the_same_signals_and_the_spot_in_its_place(name, tmp_path):
    lead = (1 if name in twins.ONE_FRAME else 3, 1 if name in twins.ONE_PLANE else 2)
    data = twins.signals(*lead)
    (folder := tmp_path / "Données du 3 mai").mkdir()
    path = twins.WRITERS[name](folder, data)
    path = path.rename(path.with_suffix(path.suffix.upper()))
    known = twins.acquisition(wavelengths=twins.wavelengths(lead[1]))
    scan = pat.read(path, acquisition=known if name in twins.BARE else None)

    assert scan.signals.shape == data.shape
    np.testing.assert_array_equal(scan.signals, data)
    np.testing.assert_array_equal(scan.signals[::-1, -1], data[::-1, -1])
    np.testing.assert_allclose(scan.acquisition.detectors, twins.arc(), atol=1e-5 if name == "kwave-pair" else 1e-12)
    assert scan.acquisition.sampling_rate == twins.RATE
    assert scan.acquisition.sound_speed == pytest.approx(twins.SPEED, abs=0.5)
    assert name.startswith("kwave") or scan.acquisition.wavelengths == known.wavelengths
    assert recognises(path) == (name in (*twins.DESCRIBED, "oadat", "pyoat"))
    assert not [file for file in psutil.Process().open_files() if str(tmp_path) in file.path]
    first = scan.select(frames=[0]).replace(acquisition=scan.acquisition.replace(wave_model="slice"))
    np.testing.assert_allclose(twins.peak(pat.reconstruct(first, grid=twins.GRID)), twins.SPOT, atol=1e-9)


def test_reading_loads_neither_torch_nor_qt():
    script = "import sys, napari_pat as pat; pat.read; print({'torch', 'qtpy', 'napari'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_a_study_lists_its_scans_by_number_and_a_broken_one_fails_alone(tmp_path):
    for number in (10, 2, 9):
        twins.ithera(tmp_path / f"Scan_{number}", twins.signals())
    (tmp_path / "Scan_9" / "Scan_1.msot").write_text("<DataModelMsotProject><ScanNode>")
    (tmp_path / "Study_1.msot").write_text("<StudyNode/>")
    (tmp_path / "Scan_2" / "._Scan_1.msot").write_bytes(b"\0\5")
    pat.write(tmp_path / "Scan_2" / "export.pat", pat.read(tmp_path / "Scan_2"))

    study = pat.read(tmp_path)
    assert study.names == ["Scan_2: twin", "Scan_9", "Scan_10: twin"]
    assert list(study.paths) == find_scans(tmp_path)
    assert study[2].source == tmp_path / "Scan_10" / "Scan_1.msot"
    with pytest.raises(pat.PatError, match="broken XML"):
        study[1]


def test_what_is_no_scan_says_so(tmp_path):
    with pytest.raises(pat.PatError, match="holds no scan"):
        pat.read(tmp_path)
    with pytest.raises(pat.PatError, match="does not exist"):
        pat.read(tmp_path / "absent.mat")
    (tmp_path / "notes.docx").write_text("words")
    with pytest.raises(pat.PatError, match="no format"):
        pat.read(tmp_path / "notes.docx")
    assert not recognises(tmp_path)


def test_given_values_win_over_a_whole_file_but_a_profile_does_not(tmp_path):
    path = twins.patato(tmp_path, data := twins.signals())
    scan = pat.read(path, sound_speed=1480, polarity=-1)
    assert scan.acquisition.sound_speed == 1480
    assert "file" not in scan.acquisition.source_of("sound_speed")
    np.testing.assert_array_equal(scan.signals, -data.astype(float))
    with pytest.warns(pat.PatWarning, match="profile is not used"):
        assert pat.read(path, profile=Profile(twins.acquisition(sound_speed=1400))).acquisition.sound_speed == 1500
    with pytest.raises(pat.PatError, match="speed= does not apply"):
        pat.read(path, speed=1480)


def test_a_file_that_changes_under_a_scan_is_not_read_as_if_it_had_not(tmp_path):
    scan = pat.read(twins.patato(tmp_path, twins.signals()))
    twins.patato(tmp_path, twins.signals(2))
    with pytest.raises(pat.PatError, match="changed on disk"):
        scan.signals[0]

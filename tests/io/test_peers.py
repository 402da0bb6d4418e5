"""Round trips through real PATATO and PACFISH, each run by the interpreter that an environment variable names."""

import os
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
import twins

import napari_pat as pat

pytestmark = pytest.mark.filterwarnings("ignore::napari_pat.core.errors.PatWarning")
FRAMES = pd.DataFrame({"time": [0, 2.0, 4.5], "z": [0, 5e-4, 1e-3]})

PACFISH_SCRIPT = """
import numpy as np, pacfish as pf
data = pf.load_data("exported.hdf5")
checker = pf.ConsistencyChecker()
assert checker.check_acquisition_meta_data(data.meta_data_acquisition)
assert checker.check_device_meta_data(data.meta_data_device)
times, poses = data.get_measurement_time_stamps(), data.get_measurement_spatial_poses()
np.savez("loaded.npz", signals=data.binary_time_series_data, times=times, poses=poses,
         positions=data.get_detector_position(), responses=data.get_frequency_response())
pf.write_data("rewritten.hdf5", data, file_compression="gzip")
"""

PATATO_SCRIPT = """
import h5py, numpy as np, pacfish as pf, patato
from patato.io.ipasc.read_ipasc import IPASCInterface
reader = IPASCInterface("exported.hdf5")
np.savez("loaded.npz", signals=reader.get_pa_data().raw_data, times=reader.get_scan_times(),
         poses=reader.get_scanner_z_position(), positions=reader.get_sensor_geometry())
patato.PAData(patato.iTheraMSOT("Scan_9")).save_hdf5("converted.hdf5")
if hasattr(patato, "export_to_ipasc"):
    patato.export_to_ipasc("converted.hdf5", "ipasc.hdf5")
else:  # The adapter of 0.7 fails on the poses, and leaves out the sampling rate and the detectors.
    from patato.io.ipasc.ipasc_export import PatHDF5AdapterToIPASCFormat
    class Adapter(PatHDF5AdapterToIPASCFormat):
        def set_metadata_value(self, tag):
            if tag == pf.MetadataAcquisitionTags.MEASUREMENT_SPATIAL_POSES:
                return np.outer(self.hdf5_file["Z-POS"][:, 0] / 1e3, np.eye(6)[1])
            return super().set_metadata_value(tag)
    adapter = Adapter(file := h5py.File("converted.hdf5"))
    data = adapter.generate_pa_data()
    data.meta_data_device = adapter.generate_meta_data_device()
    data.meta_data_acquisition["ad_sampling_rate"] = float(file.attrs["fs"])
    pf.write_data("ipasc.hdf5", data)
"""


def run_peer(variable, script, directory):
    """Export a scan, run `script` beside it, check what the peer loaded, and return the scan and those values."""
    if not (python := os.environ.get(variable)):
        pytest.skip(f"{variable} does not name a Python with that package")
    acquisition = twins.acquisition(wavelengths=[700, 730], impulse_response=[0.2, 1, -0.5])
    scan = pat.Scan(twins.signals(3, 2), acquisition, frames=FRAMES)
    pat.write(directory / "exported.hdf5", scan)
    subprocess.run([python, "-I", "-c", script], cwd=directory, check=True)
    loaded = dict(np.load(directory / "loaded.npz"))
    np.testing.assert_array_equal(loaded["times"], FRAMES["time"])
    np.testing.assert_array_equal(loaded["poses"][:, 1], FRAMES["z"])
    np.testing.assert_array_equal(loaded["positions"][:, [0, 2]], twins.arc())
    return scan, loaded


def test_pacfish_round_trip(tmp_path):
    scan, loaded = run_peer("NAPARI_PAT_PACFISH_PYTHON", PACFISH_SCRIPT, tmp_path)
    np.testing.assert_array_equal(loaded["signals"], scan.signals.transpose(2, 3, 1, 0))
    assert loaded["responses"][23, 1, 0] == pytest.approx(0.7)
    result = pat.read(tmp_path / "rewritten.hdf5")
    np.testing.assert_array_equal(result.signals, scan.signals)
    np.testing.assert_array_equal(result.acquisition.detectors, twins.arc())
    np.testing.assert_array_equal(result.acquisition.impulse_response[109:112], [0.2, 1, -0.5])
    pd.testing.assert_frame_equal(result.frames, scan.frames)
    assert (result.acquisition.wavelengths, result.acquisition.sound_speed) == ((700, 730), 1500)


def test_patato_round_trip(tmp_path, data):
    """PATATO converts the real mouse, extended to two frames and to a vendor image of each layout."""
    directory = shutil.copytree(data / "ithera" / "Scan_9", tmp_path / "Scan_9", copy_function=shutil.copyfile)
    directory.chmod(0o755)
    (directory / "Scan_9.bin").write_bytes((directory / "Scan_9.bin").read_bytes() * 2)
    header = (directory / "Scan_9.msot").read_text(encoding="utf-8-sig")
    pulse = header[header.index("<DataModelScanFrame>") : header.index("</ScanFrames>")]
    second = pulse.replace("<IDOffset>0", "<IDOffset>1").replace("3560823431", "3565823431").replace("59.65", "60.15")
    view = {"PixelCount": (9, 7, 1), "Extents": (0.009, 0.007, 0), "Center": (0.001, -0.002, 0)}
    view = "".join(f"<{tag}><X>{x}</X><Y>{y}</Y><Z>{z}</Z></{tag}>" for tag, (x, y, z) in view.items())
    layouts = {"old": "<Resolution>9</Resolution><Roi>0.009</Roi>", "new": f"<FIELD-OF-VIEW>{view}</FIELD-OF-VIEW>"}
    frames = "".join(f"<F><ScanFramesID><int>{index}</int></ScanFramesID></F>" for index in (0, 1))
    nodes = "".join(
        f"<N><GUID>{name}</GUID><Name>{name}</Name><SingalFilterType>FIR</SingalFilterType>{layout}"
        f"<TrimSpeedOfSound>0</TrimSpeedOfSound><ReconFrames>{frames}</ReconFrames></N>"
        for name, layout in layouts.items()
    )
    header = header.replace(pulse, pulse + second).replace("<ReconNodes />", f"<ReconNodes>{nodes}</ReconNodes>")
    (directory / "Scan_9.msot").write_text(header, encoding="utf-8")
    (directory / "RECONs").mkdir()
    np.arange(2 * 81.0).tofile(directory / "RECONs" / "old.bin")
    np.arange(2 * 63, dtype=np.float32).tofile(directory / "RECONs" / "new.bin")

    exported, loaded = run_peer("NAPARI_PAT_PATATO_PYTHON", PATATO_SCRIPT, tmp_path)
    np.testing.assert_array_equal(loaded["signals"], exported.signals)
    original, converted, through_ipasc = (pat.read(tmp_path / x) for x in ("Scan_9", "converted.hdf5", "ipasc.hdf5"))
    for scan in (converted, through_ipasc):
        np.testing.assert_array_equal(scan.signals, original.signals)
        np.testing.assert_array_equal(scan.acquisition.detectors, original.acquisition.detectors)
        np.testing.assert_allclose(scan.frames["time"], [0, 0.5], atol=2e-5)
        np.testing.assert_allclose(scan.frames["z"], [0.05965, 0.06015])
    np.testing.assert_array_equal(converted.acquisition.impulse_response, original.acquisition.impulse_response)
    for name in layouts:
        actual, expected = (
            converted.layers[f"PATATO reconstruction (iThera {name}, 0)"],
            original.layers[f"iThera {name}"],
        )
        np.testing.assert_array_equal(actual, expected)
        np.testing.assert_allclose(actual.grid.bounds(), expected.grid.bounds(), atol=1e-12)
    polygon = converted.layers["PATATO regions"][-1]
    np.testing.assert_allclose(polygon.vertices, original.layers["iLabs regions"][-1].vertices)

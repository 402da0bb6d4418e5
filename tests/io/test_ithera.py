import base64
import json

import numpy as np
import pytest
import twins

import napari_pat as pat


def numbered(frames, colours):
    return np.broadcast_to(np.arange(frames * colours).reshape(frames, colours, 1, 1), (frames, colours, 24, 220))


def test_runs_positions_repetitions_and_shots_are_kept_apart(tmp_path):
    shots = [
        {"RUN": run, "Z-POS": z + noise, "REPETITION": 1, "WAVELENGTH": colour, "POWER": 2}
        for run in (1, 2)
        for z in (59.65, 60.15)
        for colour, noise in ((700, 1e-12), (730, -1e-12))
        for _ in range(2)
    ]
    scan = pat.read(twins.ithera(tmp_path, numbered(8, 2), shots))
    assert (2 * scan.signals[:4, :, 0, 0]).tolist() == [[0, 2], [1, 3], [4, 6], [5, 7]]
    assert scan.frames["run"].tolist() == [1] * 4 + [2] * 4
    assert scan.frames["shot"].tolist() == [1, 2] * 4
    np.testing.assert_allclose(scan.frames["z"][:4], [0.05965, 0.05965, 0.06015, 0.06015])
    np.testing.assert_allclose(scan.frames["time"][:4], [0, 0.1, 0.4, 0.5])


@pytest.mark.parametrize("cut", ["bin", "header"])
def test_whole_sweeps_of_a_stopped_scan_open(tmp_path, cut):
    shots = [{"REPETITION": 1 + n // 3, "WAVELENGTH": 700 + 30 * (n % 3), "POWER": 1} for n in range(9)]
    path = twins.ithera(tmp_path, numbered(3, 3), shots[:7] if cut == "header" else shots)
    with path.with_suffix(".bin").open("r+b") as file:
        file.truncate(7 * 24 * 220 * 2 + 100)
    with pytest.warns(pat.PatWarning, match="2 whole sweep"):
        assert pat.read(path).signals[:, :, 0, 0].tolist() == [[0, 1, 2], [3, 4, 5]]
    with path.with_suffix(".bin").open("r+b") as file:
        file.truncate(2 * 24 * 220 * 2)
    with pytest.raises(pat.PatError, match="cut short"):
        pat.read(path)


@pytest.mark.parametrize("layout", [lambda u, v: (-u, -v, 0 * u), lambda u, v: (u, 0 * u, v)])
def test_both_handheld_frames_put_the_array_on_top_unmirrored(tmp_path, layout):
    shots = [{"RUN": 0, "REPETITION": 1, "WAVELENGTH": 700, "POWER": 0}]
    geometry = np.transpose(layout(*twins.native(24).T[:2]))
    with pytest.warns(pat.PatWarning, match="no energy correction"):
        scan = pat.read(twins.ithera(tmp_path, twins.signals(), shots, geometry))
    np.testing.assert_allclose(scan.acquisition.detectors, twins.arc())
    np.testing.assert_array_equal(scan.signals, twins.signals())
    assert "assumed" in scan.acquisition.source_of("sound_speed")
    assert scan.frames["run"][0] == 1


def test_an_old_geometry_and_an_embedded_impulse_response(tmp_path):
    equal = '<EQUAL><START>0</START><STEP>0.1</STEP><END>2.3</END><CONSTANT axis-ref="2">0.04</CONSTANT></EQUAL>'
    response = np.eye(220)[110] + 1000 * np.eye(220)[0]
    nodes = f"<A><ImpulseResponse>true</ImpulseResponse></A><ImpulseResponse>{base64.b64encode(response).decode()}"
    path = twins.ithera(tmp_path, twins.signals(), geometry=[], hardware=equal, nodes=nodes + "</ImpulseResponse>")
    known = pat.read(path).acquisition
    np.testing.assert_allclose(known.detectors[10], 0.04 * np.array([np.cos(1), -np.sin(1)]))
    np.testing.assert_array_equal(known.impulse_response, np.eye(220)[110])
    assert known.field_of_view.shape == (400, 400)


def xyz(tag, *values):
    return f"<{tag}>" + "".join(f"<{a}>{v}</{a}>" for a, v in zip("XYZ", values, strict=True)) + f"</{tag}>"


def recon_node(guid, layout, offsets):
    entries = "".join(f"<F><ScanFramesID><int>{offset}</int></ScanFramesID></F>" for offset in offsets)
    return f"<Node><GUID>{guid}</GUID><Name>{guid}</Name>{layout}<ReconFrames>{entries}</ReconFrames></Node>"


def test_the_scanner_s_images_and_regions_lie_where_the_signals_put_the_spot(tmp_path):
    """SPOT is at u = 2 mm, v = 1 mm, and every image here has pixels of 1 mm."""
    view = xyz("PixelCount", 9, 7, 1) + xyz("Extents", 0.009, 0.007, 0) + xyz("Center", 0.001, 0, 0)
    old, new = np.zeros((2, 9, 9)), np.zeros((4, 7, 9), np.float32)
    old[:, 6, 3], new[:, 4, 5] = [1, 2], [1, 2, 3, 4]
    components = (
        f"<MspSliceComponent><ComponName>{name}</ComponName><IDOffset>{{{n}}}</IDOffset></MspSliceComponent>"
        for n, name in enumerate(["Hb", "HbO2"])
    )
    one_slice = f"<MspSliceFrame><ComponentList>{''.join(components)}</ComponentList></MspSliceFrame>"
    nodes = (
        f"<ReconNodes>{recon_node('old', '<Resolution>9</Resolution><Roi>0.009</Roi>', [0, 1])}"
        f"{recon_node('new', f'<FIELD-OF-VIEW>{view}</FIELD-OF-VIEW>', range(4))}"
        f"{recon_node('lost', '<Resolution>9</Resolution><Roi>0.009</Roi>', [0])}</ReconNodes>"
        "<MspNodes><Node><GUID>maps</GUID><Name>msp</Name><ReconGUID>new</ReconGUID>"
        f"<SlicesFrame>{one_slice.format(0, 1)}{one_slice.format(2, 3)}</SlicesFrame></Node></MspNodes>"
    )
    shots = [{"REPETITION": 1 + n // 2, "WAVELENGTH": 700 + 30 * (n % 2), "POWER": 1, "us": 2 - n} for n in range(4)]
    sound = f"<ULTRA-SOUND-FIELD-OF-VIEW>{view}</ULTRA-SOUND-FIELD-OF-VIEW>"
    path = twins.ithera(tmp_path, twins.signals(2, 2), shots, measurement=sound, nodes=nodes)
    for name, values in {"RECONs/old.bin": old, "RECONs/new.bin": new, "MSPs/maps.bin": new, "Scan_1.us": new}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        values.tofile(tmp_path / name)
    points = "<Point><X>70</X><Y>40</Y></Point><Point><X>80</X><Y>40</Y></Point>"
    path.with_suffix(".img").write_text(
        "<S><Items><I><Settings><DrawingRois2D><Regions><DataModel3DRegion><Name>tumour</Name><Region3D>"
        f"<DataModel3DRegionBase><Shape>Circle</Shape><RegionPoints>{points}</RegionPoints></DataModel3DRegionBase>"
        "</Region3D></DataModel3DRegion></Regions></DrawingRois2D></Settings><ReconPresets><DataModelReconPreset>"
        "<SystemReconPresets><P/><P><Resolution>100</Resolution><RoiLow>0.03</RoiLow><RoiHigh>0.04</RoiHigh></P>"
        "</SystemReconPresets><SelectedPresetIndex>1</SelectedPresetIndex></DataModelReconPreset></ReconPresets>"
        "</I></Items></S>"
    )
    with pytest.warns(pat.PatWarning) as notices:
        layers = pat.read(path).layers
    assert "lost.bin is missing" in str(notices[0].message)

    (region,) = layers.pop("ViewMSOT regions")
    np.testing.assert_allclose(np.linalg.norm(region.vertices - twins.SPOT, axis=1), 1e-3)
    expected = {
        "iThera old": [[1, 2], [np.nan, np.nan]],
        "iThera new": [[1, 2], [3, 4]],
        "iThera Hb (msp)": [[1], [3]],
        "iThera HbO2 (msp)": [[2], [4]],
        "ultrasound": [[3, 2], [1, np.nan]],
    }
    assert list(layers) == list(expected)
    for name, image in layers.items():
        np.testing.assert_array_equal(np.max(image, axis=(2, 3)), expected[name])
        np.testing.assert_allclose(twins.peak(image), twins.SPOT)


def write_scan(directory, replacements=(), frame_count=1, **parts):
    """Write a generated scan and apply (old, new) replacements to its header."""
    path = twins.ithera(directory, twins.signals(frame_count), **parts)
    text = path.read_text()
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new)
    path.write_text(text)
    return path


@pytest.mark.parametrize(
    ("step_element", "step"), [("", 200e-9), ("<DAQTriggerDelayStepSize>100</DAQTriggerDelayStepSize>", 100e-9)]
)
def test_trigger_delay_keeps_the_source_in_position(tmp_path, step_element, step):
    path = write_scan(tmp_path, [("<FRAME-DESC>", f"<DAQTriggerDelay>3</DAQTriggerDelay>{step_element}<FRAME-DESC>")])
    trace = twins.pulses(twins.arc(), twins.SPOT, 3 * step + np.arange(220) / twins.RATE)
    np.round(20_000 + 1000 * trace).astype("<u2").tofile(path.with_suffix(".bin"))
    scan = pat.read(path, blank_time=0, sound_speed=twins.SPEED)
    assert scan.acquisition.start_time == pytest.approx(3 * step)
    np.testing.assert_allclose(twins.peak(pat.reconstruct(scan, grid=twins.GRID)), twins.SPOT, atol=1e-9)


@pytest.mark.parametrize(
    ("version", "temperature", "base", "expected"),
    [
        ("1.1.0.24", 25, -10, 1530),
        ("1.1.0.25", 25, -10, 1499.7),
        ("1.2.0.2", 25, -10, 1530),
        ("1.2.0.3", 25, -10, 1499.7),
        ("3.8.1.08", 0, 82, 1497.4),
        ("3.8.1.08", 0, -90, None),
    ],
)
def test_sound_speed_follows_the_software_version(tmp_path, version, temperature, base, expected):
    replacements = [
        ("<ScanFrames>", f"<SW_Version>{version}</SW_Version><ScanFrames>"),
        ("<TEMPERATURE>25<", f"<TEMPERATURE>{temperature}<"),
        ("BASE>-10<", f"BASE>{base}<"),
    ]
    preset = "<OAMPreset><ReconPresets><ProdigySV>1530</ProdigySV></ReconPresets></OAMPreset>"
    acquisition = pat.read(write_scan(tmp_path, replacements, nodes=preset)).acquisition
    assert acquisition.speed_is_guessed == (expected is None)
    assert acquisition.sound_speed == pytest.approx(expected or 1540, abs=0.05)


@pytest.mark.parametrize("element", ['<C coefficient="2"/>', "<C>2</C>"])
def test_water_absorption_is_an_attribute_or_element_text(tmp_path, element):
    table = f"<WATER-ABSORPTION-COEFFICIENTS>{element}</WATER-ABSORPTION-COEFFICIENTS>"
    path = write_scan(tmp_path, measurement=table + "<PATH-LENGTH-IN-WATER>0.03</PATH-LENGTH-IN-WATER>")
    assert pat.read(path).acquisition.couplant_transmission == pytest.approx([np.exp(-0.06)])


def test_ilabs_regions_count_sweeps_from_zero_and_include_exports(tmp_path):
    path = write_scan(tmp_path, frame_count=3)
    rectangle = {"pos": "Point(0.001, -0.002)", "size": "Point(0.002, 0.002)"}
    annotations = [{"ROIList": [rectangle], "Sweeps": [index]} for index in (0, 2)]
    path.with_suffix(".iannotation").write_text(json.dumps({"Annotations": annotations}))
    exported = [
        {"type": "Crosshair", "pos": "Point(0, 0)"},
        {"type": "Segment", "points": [f"PyQt5.QtGui.QVector3D({x}, -0.001, 0.0)" for x in (0.001, 0.003)]},
        {"type": "Ellipse", "pos": "Point(-0.003, -0.006)"},
    ]
    for name in ("Scan_1 user 1a2b.iROI", "Scan_10 user 1a2b.iROI"):
        path.with_name(name).write_text(json.dumps({"__classname": "iROIListWrapper", "roilist": exported}))
    with pytest.warns(pat.PatWarning) as caught:
        regions = pat.read(path).layers["iLabs regions"]
    assert "'Crosshair' is not supported" in str(caught[0].message)
    assert "has no size" in str(caught[1].message)
    assert {region.name: region.frames for region in regions} == {
        "Rectangle 1": (0,),
        "Rectangle 2": (2,),
        "Segment 4": None,
        "Ellipse 5 (default size)": None,
    }
    for region in regions:
        np.testing.assert_allclose(region.vertices.mean(axis=0), twins.SPOT)

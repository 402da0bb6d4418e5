"""A damaged or hostile file gives a PatError: never another error, a crash, a hang or a huge allocation."""

import contextlib
import io
import pickle
import struct
import tracemalloc
import zipfile
import zlib
from unittest.mock import Mock

import h5py
import numpy as np
import pytest
import twins
from hypothesis import given
from hypothesis import strategies as st

import napari_pat as pat
from napari_pat.io.registry import read

pytestmark = pytest.mark.filterwarnings("ignore")
DATA = twins.signals(points=twins.arc(6), samples=12)
KNOWN = twins.acquisition(detectors=twins.arc(6), samples=12)
OURS = {
    "pat": lambda folder, data: pat.write(folder / "a.pat", pat.Scan(data, KNOWN)),
    "our-ipasc": lambda folder, data: pat.write(folder / "a.hdf5", pat.Scan(data, KNOWN)),
    "ome-tiff": lambda folder, data: pat.write(folder / "a.ome.tif", pat.Image(data, pat.Grid((6, 12), 1e-4))),
}


def load(path, bare=False):
    thing = read(path, acquisition=KNOWN if bare else None)
    return (thing.signals if isinstance(thing, pat.Scan) else thing.values)[0]


@pytest.fixture(scope="module", params=[*twins.WRITERS, *OURS])
def sound_file(request, tmp_path_factory):
    path = (twins.WRITERS | OURS)[request.param](tmp_path_factory.mktemp("damage"), DATA)
    # The tests accept a refusal, so a reader that refuses everything must fail here.
    np.testing.assert_array_equal(load(path, request.param in twins.BARE), DATA[0])
    return path, path.read_bytes(), request.param in twins.BARE


@given(st.floats(0, 0.999))
def test_a_cut_file_is_refused_unless_all_its_values_are_there(sound_file, share):
    path, content, bare = sound_file
    path.write_bytes(content[: int(share * len(content))])
    with contextlib.suppress(pat.PatError):
        values = load(path, bare)
        # Text has no mark at its end, so a cut within its last number cannot be seen.
        np.testing.assert_array_equal(values.ravel()[:-1], DATA.ravel()[:-1])


@given(st.integers(0, 2**32))
def test_a_file_with_wrong_bytes_opens_or_is_refused(sound_file, seed):
    path, content, bare = sound_file
    random, damaged = np.random.default_rng(seed), np.frombuffer(content, np.uint8).copy()
    damaged[random.choice(np.flatnonzero(damaged), 3)] = random.integers(256, size=3)
    path.write_bytes(damaged)
    with contextlib.suppress(pat.PatError):
        assert load(path, bare).dtype == np.float32


@pytest.mark.parametrize("name", ["npz-compressed", "mat-v7"])
def test_wrong_byte_in_checksummed_file_never_changes_values(tmp_path, name):
    content = (path := twins.WRITERS[name](tmp_path, DATA)).read_bytes()
    opened_count = 0
    for index in (offsets := range(0, len(content), 7)):
        path.write_bytes(content[:index] + bytes([content[index] ^ 0x10]) + content[index + 1 :])
        with contextlib.suppress(pat.PatError):
            np.testing.assert_array_equal(load(path, bare=True), DATA[0])
            opened_count += 1
    assert 0 < opened_count < len(offsets)  # every container has bytes that no reader uses


@pytest.mark.parametrize("name", ["npy", "npz", "npz-compressed", "mat-v6", "mat-v7", "mat-v7.3", "h5", "patato"])
def test_truncated_file_is_called_damaged(tmp_path, name):
    content = (path := twins.WRITERS[name](tmp_path, DATA)).read_bytes()
    path.write_bytes(content[: 2 * len(content) // 3])
    with pytest.raises(pat.PatError, match="damaged or cut short"):
        load(path, name in twins.BARE)


def test_intact_file_is_never_called_damaged(tmp_path, monkeypatch):
    with h5py.File(path := tmp_path / "run.h5", "w") as file:
        # 32015 is the ID of the Zstandard filter, which h5py does not include.
        dataset = file.create_dataset("rf", (6, 12), "u2", chunks=(6, 12), compression=32015, allow_unknown_filter=True)
        dataset.id.write_direct_chunk((0, 0), bytes(16))
    with pytest.raises(pat.PatError, match="not supported"):
        load(path, bare=True)
    monkeypatch.setattr("pandas.read_csv", Mock(side_effect=MemoryError))
    with pytest.raises(pat.PatError, match="out of memory"):
        load(twins.WRITERS["csv"](tmp_path, DATA), bare=True)


def npy_header(shape):
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), {"descr": "<f8", "fortran_order": False, "shape": shape})
    return file.getvalue()


def lying_npz(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("rf.npy", npy_header((10**9, 6, 12)))


def lying_mat(path):
    fields = struct.pack("<IIII II3i4x HH4s II", 6, 8, 6, 0, 5, 12, 12, 6, 7 * 10**6, 1, 2, b"rf", 9, 576 * 7 * 10**6)
    packed = zlib.compress(struct.pack("<II", 14, 2**32 - 8) + fields)
    path.write_bytes(b"MATLAB 5.0".ljust(124) + b"\0\1IM" + struct.pack("<II", 15, len(packed)) + packed)


def lying_hdf5(name, shape):
    def write(path):
        with h5py.File(twins.patato(path.parent, DATA).rename(path), "r+") as file:
            del file[name]
            file.create_dataset(name, shape, "f8", chunks=(1,) * len(shape))[(0,) * len(shape)] = 1

    return write


def lying_tiff(path):
    content = OURS["ome-tiff"](path.parent, DATA).read_bytes()
    path.write_bytes(content.replace(b'SizeT="1"', b'SizeT="9999999999"').replace(b' Name="image"', b" " * 4))


def lying_msot(path):
    path.write_text(twins.ithera(path.parent, DATA).read_text().replace("LENGTH>12<", "LENGTH>1e12<"))


def lying_text(path):
    content = twins.patato(path.parent, DATA).read_bytes()
    heap = content.index(b"GCOL")
    path.write_bytes(content.replace(struct.pack("<IQ", 4, heap), struct.pack("<IQ", 2**32 - 1, heap)))


LIES = [lambda path: path.write_bytes(npy_header((10**9, 6, 12))), lying_npz, lying_mat, lying_tiff, lying_msot]
LIES += [lying_text, lying_hdf5("raw_data", (10**9, 1, 6, 12)), lying_hdf5("GEOMETRY", (10**9, 3))]


@pytest.mark.parametrize("write", LIES)
def test_a_lying_header_allocates_nothing_of_its_size(tmp_path, write):
    write(path := tmp_path / "lie.dat")
    tracemalloc.start()
    try:
        with pytest.raises(pat.PatError, match=r"damaged|claims|must lie between"):
            load(path)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("entity", ['"twin"', 'SYSTEM "other.txt"'])
def test_xml_entities_are_never_expanded(tmp_path, entity):
    (tmp_path / "other.txt").write_text("twin")
    path = twins.ithera(tmp_path, DATA)
    path.write_text(path.read_text().replace("?>", f"?><!DOCTYPE x [<!ENTITY e {entity}>]>").replace("twin<", "&e;<"))
    with pytest.raises(pat.PatError, match="never expanded"):
        pat.read(path)


def test_pickles_are_never_loaded(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "loaded").touch, ()

    np.save(tmp_path / "a.npy", np.array([[Trap()]]))
    np.savez(tmp_path / "b.npz", rf=np.array([[Trap()]]))
    (tmp_path / "c.npy").write_bytes(pickle.dumps(Trap()))
    for path in list(tmp_path.iterdir()):
        with pytest.raises(pat.PatError):
            load(path, bare=True)
    assert not (tmp_path / "loaded").exists()


@pytest.mark.parametrize("kind", ["external", "soft", "virtual", "storage"])
def test_hdf5_links_to_other_files_are_never_followed(tmp_path, kind):
    other = str(twins.patato(tmp_path, DATA).rename(tmp_path / "other.hdf5"))
    with h5py.File(path := twins.patato(tmp_path, DATA), "r+") as file:
        del file["raw_data"]
        if kind == "external":
            file["raw_data"] = h5py.ExternalLink(other, "raw_data")
        elif kind == "soft":
            file.update({"a/b": h5py.ExternalLink(other, "/"), "raw_data": h5py.SoftLink("/a/b/raw_data")})
        elif kind == "virtual":
            layout = h5py.VirtualLayout(DATA.shape, DATA.dtype)
            layout[:] = h5py.VirtualSource(other, "raw_data", DATA.shape)
            file.create_virtual_dataset("raw_data", layout)
        else:
            file.create_dataset("raw_data", DATA.shape, DATA.dtype, external=other)
    with pytest.raises(pat.PatError, match="links to another file"):
        pat.read(path)


def test_a_foreign_hdf5_file_says_so(tmp_path):
    with h5py.File(path := tmp_path / "weights.h5", "w") as file:
        file["note"] = "text"
    with pytest.raises(pat.PatError, match="no photoacoustic format"):
        pat.read(path)


@pytest.mark.parametrize("fault", ["heap", "type"])
def test_damaged_hdf5_text_that_hangs_or_crashes_the_library_does_neither(tmp_path, fault):
    content = (path := twins.patato(tmp_path, DATA)).read_bytes()
    if fault == "heap":
        start = content.index(b"GCOL") + 16
        path.write_bytes(content[:start] + bytes(16) + content[start + 16 :])
        with pytest.raises(pat.PatError, match="damaged"):
            pat.read(path)
    else:
        path.write_bytes(content.replace(b"\x19\x01\x01\x00", b"\x19\x0e\x01\x00"))
        assert pat.read(path).name == "patato"

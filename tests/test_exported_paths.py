"""No output of any writer holds the name of a directory above the study."""

from pathlib import Path

import numpy as np
import pytest
from blood_study import GRID, scan_of, truth

import napari_pat as pat
from napari_pat.core.paths import strip_directories, strip_directories_from_text
from napari_pat.io.profile import Profile
from napari_pat.io.registry import FORMATS
from napari_pat.workflows.annotation_folder import AnnotationFolder
from napari_pat.workflows.recipe import Recipe

pytestmark = pytest.mark.filterwarnings("ignore::napari_pat.core.errors.PatWarning")


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    directory = tmp_path_factory.mktemp("private") / "Jane Doe" / "study"
    scan = scan_of(truth([0.5]))
    pat.write(directory / "files" / "ring.toml", Profile(scan.acquisition))
    pat.write(directory / "files" / "model.safetensors", pat.load_model())
    pat.write(directory / "files" / "labels.ome.tif", pat.Labels(np.ones(GRID.shape, int), GRID))
    (directory / "files" / "spectra.csv").write_text("wavelength (nm),dye\n750,1\n800,3\n860,2\n")
    np.save(directory / "run.npy", scan.signals)
    return directory


def read_scan(study):
    return pat.read(study / "run.npy", profile=study / "files" / "ring.toml")


def write_every_format(study, output_directory):
    scan = read_scan(study)
    image = pat.reconstruct(scan, str(study / "files" / "model.safetensors"))
    maps = pat.unmix(image, absorbers=["Hb", "dye"], spectra=study / "files" / "spectra.csv", spectra_unit="1/cm")
    phantom = pat.phantom(
        "frangi", GRID, source=pat.write(study / "files" / "picture.tif", truth([1]).select(wavelengths=[800]))
    )
    layers = {"image": image, "map": maps.residual, "labels": pat.read(study / "files" / "labels.ome.tif")}
    simulated = pat.simulate(phantom, scan.acquisition.replace(wavelengths=None))
    for index, data in enumerate([scan.replace(layers=layers), simulated, *layers.values()]):
        for entry in (entry for entry in FORMATS if isinstance(data, entry.holds)):
            pat.write(output_directory / f"{index}{entry.suffixes[0]}", data)
    pat.write(output_directory / "table.csv", pat.measure(maps))
    pat.write(output_directory / "profile.toml", Profile(scan.acquisition))


def write_batch(study, output_directory):
    files = study / "files"
    recipe = {"read": {"profile": files / "ring.toml"}, "measure": {"labels": files / "labels.ome.tif"}}
    (study / "empty").mkdir()
    for extra_steps in ({}, {"unmix": {}}):
        paths = [study / name for name in ("run.npy", "missing.npy", "empty")]
        status = pat.batch(paths, recipe | extra_steps, output_directory)
    assert status["status"].tolist() == ["done", "failed", "failed"]
    pat.write(output_directory / "returned.csv", status)


def write_recipe(study, output_directory):
    Recipe({"read": {"profile": study / "files" / "ring.toml"}}).save(path := study.parent / "recipes" / "a.toml")
    assert Recipe(path).files() == [study / "files" / "ring.toml"]
    path.parent.rename(output_directory)


def write_annotation(study, output_directory):
    annotation = AnnotationFolder(output_directory).open(read_scan(study))
    annotation.values[0, 0] = 1
    annotation.save()
    annotation.export_labels(output_directory / "labels.ome.tif")
    assert AnnotationFolder(output_directory).reopen(annotation.draft.name).scan.source == study / "run.npy"


def write_model(study, output_directory):
    source_path = pat.write(study / "files" / "source.tif", truth([1]).select(wavelengths=[800]))
    data = pat.Dataset.simulated("frangi", read_scan(study).acquisition, grid=GRID, source=source_path, count=1)
    pat.train("unet", data, epochs=1, size="small", out=output_directory / "model.safetensors")


@pytest.mark.parametrize(
    "write_outputs", [write_every_format, write_batch, write_recipe, write_annotation, write_model]
)
def test_output_names_no_directory_above_the_study(study, tmp_path, monkeypatch, write_outputs):
    monkeypatch.setattr("napari_pat.training.trainer._VALIDATION_BATCHES", 1)
    write_outputs(study, output_directory := tmp_path / "out")
    contents = {path.name: path.read_bytes() for path in output_directory.rglob("*") if path.is_file()}
    assert contents
    names = (b"Jane", b"Doe", study.parents[1].name.encode(), tmp_path.name.encode())
    assert [file for file, content in contents.items() if any(name in content for name in names)] == []


def test_only_paths_are_shortened():
    paths = ["/home/jane/a.toml", r"C:\Jane Doe\a.toml", "~/jane/a.toml", "jane/a.toml", Path("jane/a.toml")]
    assert strip_directories({"paths": paths}) == {"paths": ["a.toml"] * 5}
    texts = ["1/cm", "mouse 1/2", "dB/(MHz^1.5 cm)", "HbO2 / Hb", "https://doi.org/10.1/j.pacs", "1480.5 m/s"]
    assert strip_directories(texts) == texts
    message = "Cannot open '/opt/jane/lib/a.so' at 1480 m/s, in C:\\jane\\b.dll"
    assert strip_directories_from_text(message) == "Cannot open 'a.so' at 1480 m/s, in b.dll"

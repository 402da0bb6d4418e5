"""The studies by name, their settings files, and the folder that a study resumes from."""

from __future__ import annotations

import hashlib
import tomllib
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tomli_w

from napari_pat.core.errors import PatError
from napari_pat.core.files import acquire_lock, atomic_write
from napari_pat.core.paths import get_relative_path
from napari_pat.core.progress import Steps, finish
from napari_pat.workflows.studies.base import Study
from napari_pat.workflows.studies.hsu import HsuStudy
from napari_pat.workflows.studies.sun import SunStudy

if TYPE_CHECKING:
    import pandas as pd

    from napari_pat.physics.device import Device

STUDIES: dict[str, type[Study]] = {"hsu": HsuStudy, "sun": SunStudy}
VERSION = 1
RECORD = "study.toml"
_MAX_BYTES = 2**20
Source = str | PathLike[str]


def study(settings: Source = "hsu", *, out: Source, device: Device = None, **changes: Any) -> pd.DataFrame:
    """Run a paper's comparison into the folder `out`, and return its results. The same call resumes.

    Args:
        settings: "hsu" or "sun", or a TOML file of its settings. Files that it names are relative to it.
        changes: Settings that win over the file's, such as `preset="paper"`.
    """
    return finish(study_steps(load_study(settings, **changes), out, device))


def study_steps(chosen: Study, out: Source, device: Device = None) -> Steps[pd.DataFrame]:
    """`study` as a job."""
    folder = Path(out).expanduser()
    job = chosen.steps(folder, device)
    _claim(folder, chosen)
    with acquire_lock(folder / ".lock", f"Another run of this study is using {folder}. Wait for it to end."):
        return (yield from job)


def load_study(source: Source = "hsu", /, **changes: Any) -> Study:
    """The checked settings of a study: its preset's, then the file's, then `changes`."""
    path = Path(source).expanduser()
    given = {"study": source} if source in STUDIES else _read(path)
    name = given.pop("study", "hsu")
    if not isinstance(name, str) or name not in STUDIES:
        raise PatError(f"There is no study {name!r}. Choose from: {', '.join(STUDIES)}.")
    kind = STUDIES[name]
    given.pop("checksums", None)
    for key, field in kind.model_fields.items():
        if field.annotation == Path | None and isinstance(given.get(key), str):
            given[key] = str(path.parent / Path(given[key]).expanduser())
    given |= changes
    return kind.checked((kind.paper if given.get("preset") == "paper" else {}) | given, f"the study {name!r}")


def _read(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise PatError(f"{path} is neither a settings file nor a study. The studies are: {', '.join(STUDIES)}.")
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise ValueError("it is too large")
        given = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise PatError(f"Cannot read {path.name} as a study's settings, in TOML and UTF-8: {error}.") from error
    if (version := given.pop("version", VERSION)) != VERSION:
        raise PatError(f"{path.name} has version {version!r}, but only {VERSION} is known. Update napari-pat.")
    return given


def _claim(folder: Path, chosen: Study) -> None:
    """Record the settings in a new folder. An old one must hold this very study, so that its rows compare."""
    path = folder / RECORD
    files = {key: value for key, value in chosen if isinstance(value, Path)}
    # The rows are left out, as they may change; files count by their content, as they may move.
    record: dict[str, Any] = {
        "version": VERSION,
        "study": next(name for name, kind in STUDIES.items() if kind is type(chosen)),
        **chosen.model_dump(mode="json", exclude={"rows"}, exclude_none=True),
        **{key: get_relative_path(file.resolve(), folder.resolve()) for key, file in files.items()},
        "checksums": {key: _checksum(file) for key, file in files.items()},
    }
    if not path.exists():
        if folder.exists() and (not folder.is_dir() or any(folder.glob("[!.]*"))):
            raise PatError(f"{folder} holds something that no study made. Choose a new or empty folder.")
        with atomic_write(path) as partial:
            partial.write_text(tomli_w.dumps(record), encoding="utf-8")
        return
    before: dict[str, Any] = {"version": VERSION} | _read(path)
    if not isinstance(before.get("checksums"), dict):
        raise PatError(f"{path} is not the record of a study that ran. Choose a new or empty folder.")
    old, new = (values | values["checksums"] | {"checksums": None} for values in (before, record))
    if changed := [key for key in old | new if old.get(key) != new.get(key)]:
        raise PatError(
            f"{folder} holds a study that differs in {', '.join(changed)}. "
            f"Choose another folder, or resume that study by giving its {RECORD} as the settings."
        )


def _checksum(path: Path) -> str:
    """Of a file, or of the scans in a folder, which hold their labels."""
    from napari_pat.io.study import find_scans

    digests = []
    for scan in find_scans(path) if path.is_dir() else [path]:
        try:
            with scan.open("rb") as file:
                digests.append(hashlib.file_digest(file, "sha256").digest())
        except OSError as error:
            raise PatError(f"Cannot read {scan}: {error.strerror}.") from error
    return hashlib.sha256(b"".join(digests)).hexdigest()[:16]

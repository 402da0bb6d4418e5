"""The folder that a batch writes to, and the scans that go into it."""

import hashlib
import json
import os
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from napari_pat.core.errors import PatError, warn
from napari_pat.core.files import acquire_lock, atomic_write
from napari_pat.io.damage import reading
from napari_pat.io.study import BATCH_MARK, BATCH_OUTPUTS, Study, find_scans
from napari_pat.workflows.batch_scan import CHECKPOINTS, LOCKS, Row, Task
from napari_pat.workflows.naming import file_name, unused_path
from napari_pat.workflows.recipe import Recipe

MEASUREMENTS, STATUS, CONTACT_SHEET = "measurements.csv", "status.csv", "contact_sheet.png"
_RECIPE, _RECIPE_FILES, _RESULTS = "recipe_used.toml", "recipe_files", "results"
_SUMMARIES = (MEASUREMENTS, STATUS, CONTACT_SHEET)
_OURS = (*_SUMMARIES, _RECIPE, _RESULTS)
VERSION = 1


class BatchFolder:
    """Nothing in it is overwritten but what the same recipe made from the same scans.

    A hidden mark records the recipe of the last run, the scans that its table lists, and the summaries' checksums.
    """

    def __init__(self, path: str | os.PathLike[str], recipe: Recipe):
        self.path, self.recipe = Path(path).expanduser().resolve(), recipe
        self.fingerprint = recipe.fingerprint()
        nearest = next(folder for folder in (self.path, *self.path.parents) if folder.exists())
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise PatError(f"Cannot write the results in {nearest}. Choose a folder that you may write to.")
        if not (self.path / BATCH_MARK).exists() and (taken := [name for name in _OURS if (self.path / name).exists()]):
            raise PatError(f"{self.path} holds {', '.join(taken)}, which no batch made. Choose another folder.")

    def tasks(self, paths: Any) -> list[Task]:
        """One task for each scan in `paths`: a file, a folder, a study, or several of those."""
        given = [Path(path).expanduser().resolve() for path in _listed(paths)]
        recipe_files = [path for path in self.recipe.files() if not path.is_relative_to(self.path / _RECIPE_FILES)]
        if inside := [path for path in (*given, *recipe_files) if self._made(path)]:
            raise PatError(f"{inside[0]} is an input, and lies among this batch's results. Choose another folder.")
        if not any(os.access(path, os.F_OK) for path in given):
            raise PatError(
                f"There is no scan to run{f': {given[0]} does not exist' if given else ''}. Check the paths."
            )
        bare = "profile" in self.recipe.tables.get("read", {})
        found = []
        for path in given:
            below = find_scans(path, bare=bare) if os.access(path, os.F_OK) and path.is_dir() else []
            # An empty folder or a missing file stays in, to fail its row with the reader's message.
            found += [scan for scan in below if not self._made(scan) and scan not in self.recipe.files()] or [path]
        scans = list(dict.fromkeys(found))
        return [
            Task(name, scan, self.path / _RESULTS / name, self._stamp(scan))
            for name, scan in zip(_names(scans), scans, strict=True)
        ]

    def lock(self) -> AbstractContextManager[None]:
        """Exclude other batches from the directory."""
        message = f"Another batch is running in {self.path}. Wait for it to end, or choose another output directory."
        return acquire_lock(self.path / LOCKS / ".batch.lock", message)

    def claim(self, rows: Mapping[Task, Row]) -> None:
        """Make the folder, and move aside what this run would replace with something else."""
        last = self._last_run()
        changed = last.get("fingerprint", self.fingerprint) != self.fingerprint
        stale = [task.folder for task, row in rows.items() if row["status"] == "waiting" and task.finished]
        kept = {task.stamp for task, row in rows.items() if row["status"] == "done"}
        if changed:
            stale = [self.path / name for name in _OURS]
        elif not kept.issuperset(last.get("listed", ())):
            stale += [self.path / name for name in _SUMMARIES]
        if stale := [path for path in stale if path.exists()]:
            cause = "The recipe or the software has" if changed else "The scans have"
            warn(f"{cause} changed since the last run. What this run would replace is now in {self._archive(stale)}.")
        stamps = {task.stamp for task in rows} - kept
        for directory in self.path.glob(f"{CHECKPOINTS}/*"):
            if directory.name not in stamps:
                shutil.rmtree(directory, ignore_errors=True)
        recipe = self._copy_recipe_files()
        self._update_mark(
            fingerprint=self.fingerprint,
            recipe=recipe.toml(self.path),
            listed=[task.stamp for task in rows if task.stamp in kept],
        )
        if not (self.path / _RECIPE).exists():
            recipe.save(self.path / _RECIPE)

    def note_listed(self, tasks: Iterable[Task]) -> None:
        """Record which scans the table of measurements holds."""
        self._update_mark(listed=[task.stamp for task in tasks])

    @contextmanager
    def replace_summaries(self, *names: str) -> Iterator[None]:
        """Wrap the writing of these files. Any that differ from what the last run wrote are archived first."""
        checksums = self._last_run().get("checksums", {})
        paths = [self.path / name for name in names]
        if edited := [path for path in paths if path.exists() and _hash_file(path) != checksums.get(path.name)]:
            listing = " and ".join(path.name for path in edited)
            warn(f"{listing} may have been edited since the last run. That version is now in {self._archive(edited)}.")
        try:
            yield
        finally:
            self._update_mark(checksums=checksums | {path.name: _hash_file(path) for path in paths if path.exists()})

    def _archive(self, paths: list[Path]) -> Path:
        """Move `paths` to a new `earlier-N` directory with the last run's recipe, and return that directory."""
        earlier, recipe_text = unused_path(self.path, "earlier-"), self._last_run().get("recipe", "")
        # The recipe file may be the one that the user has edited for this run.
        self._move([path for path in paths if not self._is_recipe(path)], earlier)
        if (earlier / _RECIPE).exists():
            recipe_text = (earlier / _RECIPE).read_text(encoding="utf-8", errors="surrogateescape")
        with atomic_write(earlier / _RECIPE) as partial:
            text = recipe_text.replace(f'"{_RECIPE_FILES}/', f'"../{_RECIPE_FILES}/')
            partial.write_text(text, encoding="utf-8", errors="surrogateescape")
        return earlier

    def _copy_recipe_files(self) -> Recipe:
        """Copy the files that the recipe reads into the directory, and return the recipe that reads the copies.

        The results then name no directory outside their own, and can be repeated after the originals have changed.
        """
        copies = {}
        for path in self.recipe.files():
            name = path.name.encode(errors="replace").decode().replace("?", "_")
            copy = copies[str(path)] = self.path / _RECIPE_FILES / _hash_file(path)[:12] / name
            if not copy.exists():
                with atomic_write(copy) as partial:
                    shutil.copyfile(path, partial)
        tables = {step: dict(table) for step, table in self.recipe.tables.items()}
        for table in tables.values():
            table |= {key: copies[value] for key, value in table.items() if isinstance(value, str) and value in copies}
        return Recipe(tables)

    def _update_mark(self, **changes: Any) -> None:
        record = {"version": VERSION} | self._last_run() | changes
        with atomic_write(self.path / BATCH_MARK) as partial:
            partial.write_text(json.dumps(record), encoding="utf-8")

    def _last_run(self) -> dict[str, Any]:
        if not (mark := self.path / BATCH_MARK).exists():
            return {}
        with reading(mark):
            record: dict[str, Any] = json.loads(mark.read_text(encoding="utf-8"))
            if record["version"] != VERSION:
                raise PatError(f"Another version of napari-pat wrote {self.path}. Choose another folder.")
        return record

    def _is_recipe(self, path: Path) -> bool:
        return self.recipe.source is not None and self.recipe.source.resolve() == path

    def _move(self, paths: list[Path], earlier: Path) -> None:
        try:
            for path in paths:
                (moved := earlier / path.relative_to(self.path)).parent.mkdir(parents=True, exist_ok=True)
                path.rename(moved)
        except OSError as error:
            raise PatError(f"Cannot move {path} aside: {error.strerror}. Close it, or use another folder.") from error

    def _made(self, path: Path) -> bool:
        top = path.relative_to(self.path).parts[:1] if path.is_relative_to(self.path) else ()
        return any(map(BATCH_OUTPUTS.fullmatch, top))

    def _stamp(self, scan: Path) -> str:
        # An iThera scan is all the files that share its header's stem.
        state = []
        with suppress(OSError):  # reading the scan fails its row with the cause
            several = scan.suffix.lower() == ".msot" and scan.is_file()
            files = sorted(path for path in scan.parent.iterdir() if path.stem == scan.stem) if several else [scan]
            state = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files if path.is_file()]
        return hashlib.sha256(json.dumps([self.fingerprint, str(scan), state]).encode()).hexdigest()


def _hash_file(path: Path) -> str:
    with reading(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _listed(paths: Any) -> Sequence[str | os.PathLike[str]]:
    if isinstance(paths, Study):
        return paths.paths
    several = list(paths) if isinstance(paths, Iterable) and not isinstance(paths, str) else [paths]
    if wrong := [type(path).__name__ for path in several if not isinstance(path, str | os.PathLike)]:
        raise PatError(f"A batch takes the paths of scans, not a {wrong[0]}. Save it with pat.write first.")
    return several


def _names(scans: list[Path]) -> list[str]:
    """Each scan's own name, after as many of its folders as it takes to tell it from the others."""
    parts = [path.parent.parts if path.suffix.lower() == ".msot" else (*path.parent.parts, path.stem) for path in scans]
    # An iThera scan goes by its folder's name, and any other by its stem, unless that would fit two files.
    sharing = Counter(parts)
    parts = [
        own if sharing[own] == 1 else (*path.parent.parts, path.name.removesuffix(".msot"))
        for own, path in zip(parts, scans, strict=True)
    ]
    depths = [1] * len(scans)
    for _ in range(max(map(len, parts))):
        names = [file_name("_".join(own[-depth:])) for own, depth in zip(parts, depths, strict=True)]
        rivals = Counter(name for name, _ in {(name.casefold(), own) for name, own in zip(names, parts, strict=True)})
        depths = [depth + (rivals[name.casefold()] > 1) for name, depth in zip(names, depths, strict=True)]
    # What is left differs only in case or punctuation.
    counts = Counter(name.casefold() for name in names)
    return [
        name if counts[name.casefold()] == 1 else f"{name}_{hashlib.sha256(os.fsencode(path)).hexdigest()[:8]}"
        for name, path in zip(names, scans, strict=True)
    ]

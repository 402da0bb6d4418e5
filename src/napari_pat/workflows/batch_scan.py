"""Take one scan of a batch through a recipe, and keep the results in its own folder."""

import json
import shutil
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from napari_pat.analysis.measuring import check_covered
from napari_pat.core.errors import PatError, collect_notices
from napari_pat.core.files import WriteError, acquire_lock, atomic_write, describe_os_error
from napari_pat.core.memory import describe_memory_error, is_memory_error
from napari_pat.core.paths import escape_surrogates, strip_directories_from_text
from napari_pat.core.progress import Steps, within
from napari_pat.workflows.batch_checkpoint import Checkpoints
from napari_pat.workflows.contact_sheet import thumbnail
from napari_pat.workflows.recipe import Recipe
from napari_pat.workflows.recipe_work import Work
from napari_pat.workflows.streaming import read_ahead

VERSION = 1
_RECORD = ".done.npz"
# In the output directory.
CHECKPOINTS, LOCKS = ".checkpoints", ".locks"
# In seconds. A cluster's worker notices within about a second that its batch was cancelled.
_LOCK_TIMEOUT = 30
Row = dict[str, Any]


@dataclass(frozen=True)
class Task:
    """One scan of a batch. `stamp` changes with the recipe and with the scan's files."""

    name: str
    path: Path
    folder: Path
    stamp: str

    @property
    def finished(self) -> bool:
        """Whether the folder holds the results of some run, which may be of another recipe."""
        return (self.folder / _RECORD).is_file()

    @property
    def checkpoints(self) -> Checkpoints:
        return Checkpoints(self.folder.parents[1] / CHECKPOINTS / self.stamp)

    def recorded(self) -> Row | None:
        """The scan's row of the status table, if its results are all there and up to date."""
        try:
            record = json.loads(str(self._load("record")))
        except Exception:  # whatever is wrong with it, the scan is not done
            return None
        whole = all((self.folder / name).is_file() for name in record.get("files", ()))
        return record["row"] if whole and (record["version"], record.get("stamp")) == (VERSION, self.stamp) else None

    def table(self) -> pd.DataFrame:
        return pd.DataFrame(self._load("table"))

    def thumbnail(self) -> NDArray[np.uint8]:
        return self._load("thumbnail")

    def check(self, recipe: Recipe) -> Row:
        """Try the recipe on the scan's header."""
        try:
            with collect_notices():  # the run repeats them
                return {"status": "waiting", "frames": len(self._open(recipe, None).frames)}
        except Exception as error:
            return self.sanitize_row(failure(error), recipe)

    def steps(self, recipe: Recipe, device: str | None) -> Steps[Row]:
        """Do the work. Whatever goes wrong fails only this scan."""
        lock_path = self.folder.parents[1] / LOCKS / f"{self.name}.lock"
        with collect_notices() as said:
            try:
                # A worker can outlive the batch that started it.
                with acquire_lock(lock_path, "A worker of an earlier batch is still running this scan.", _LOCK_TIMEOUT):
                    return (yield from self._run(recipe, device, said))
            except Exception as error:
                if isinstance(error, WriteError):  # the other scans need the disk space
                    self.checkpoints.clear()
                return self.sanitize_row(failure(error) | {"notices": " ".join(said)}, recipe)

    def sanitize_row(self, row: Row, recipe: Recipe) -> Row:
        """Return `row` with valid Unicode in its text, and no directories in its messages."""
        paths = (self.path, self.folder, *recipe.files())
        messages = {key: strip_directories_from_text(row[key], paths) for key in ("error", "notices") if key in row}
        return {key: escape_surrogates(x) if isinstance(x, str) else x for key, x in (row | messages).items()}

    def _open(self, recipe: Recipe, device: str | None) -> Work:
        if self.path.suffix == ".msot" and self.path.parent.is_dir() and not self.path.exists():
            raise PatError(f"The scan is incomplete: its header {self.path.name} is missing. Copy the scan again.")
        work = Work(self.path, self.folder, device, self.checkpoints)
        work.steps = recipe.steps()
        for step in work.steps.values():
            step.open(work)
        return work

    def _run(self, recipe: Recipe, device: str | None, said: list[str]) -> Steps[Row]:
        work = self._open(recipe, device)
        work.notices = said
        self.folder.mkdir(parents=True, exist_ok=True)
        # What a killed run left behind.
        for partial in self.folder.glob(".*.partial"):
            partial.unlink(missing_ok=True)
        for scratch in self.folder.glob(".frames-*"):
            shutil.rmtree(scratch, ignore_errors=True)
        ready = 0.8 if "steady" in work.steps else 0.1 if work.steps.keys() & {"autofocus", "calibrate"} else 0
        with work.files:
            for step in work.steps.values():
                yield from within(step.prepare(work), 0, ready)
            total, done = len(work.frames), 0
            with closing(read_ahead(work.blocks())) as blocks:
                for block in blocks:
                    count = len((block.scan or block.image).frames)
                    start, stop = (ready + (1 - ready) * n / total for n in (done, done + count))
                    for step in work.steps.values():
                        yield from within(step.apply(work, block), start, stop)
                    work.save_checkpoint(block)
                    if done <= total // 2 < done + count:
                        picture = thumbnail(block.image, block.maps, total // 2 - done)
                    done += count
            check_covered(table := work.table())
        row = self.sanitize_row({"status": "done", "frames": total, **work.facts, "notices": " ".join(said)}, recipe)
        files = sorted(path.name for path in self.folder.glob("*.ome.tif"))
        record = json.dumps({"version": VERSION, "stamp": self.stamp, "files": files, "row": row})
        text = {name: f"U{table[name].str.len().max() + 1}" for name in ("region", "quantity")}
        rows = table.infer_objects().to_records(index=False, column_dtypes=text)
        # Written last and whole, so that a scan is either done or not.
        with atomic_write(self.folder / _RECORD) as partial, partial.open("wb") as file:
            np.savez(file, allow_pickle=False, record=record, table=rows, thumbnail=picture)
        self.checkpoints.clear()
        return row

    def _load(self, name: str) -> NDArray[Any]:
        with (self.folder / _RECORD).open("rb") as file, np.load(file) as arrays:
            return np.asarray(arrays[name])


def failure(error: BaseException) -> Row:
    """The row of a scan that failed."""
    if isinstance(error, PatError):
        reason = str(error)
    elif is_memory_error(error):
        reason = describe_memory_error()
    elif isinstance(error, OSError) and error.filename:
        reason = f"Cannot access {error.filename}: {describe_os_error(error)}."
    else:
        reason = f"This failed unexpectedly. {type(error).__name__}: {error}"
    return {"status": "failed", "error": reason}

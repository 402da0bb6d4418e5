"""Run a recipe on every scan of a study."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from os import PathLike
from typing import Any

import pandas as pd

from napari_pat.core.paths import find_common_directory
from napari_pat.core.progress import Progress, Steps, finish, within
from napari_pat.io.csv_export import PATH_ROOT, write_csv
from napari_pat.workflows.batch_folder import CONTACT_SHEET, MEASUREMENTS, STATUS, BatchFolder
from napari_pat.workflows.batch_scan import Row, Task
from napari_pat.workflows.contact_sheet import write_contact_sheet
from napari_pat.workflows.recipe import Recipe


def batch(
    paths: Any,
    recipe: Any,
    out: str | PathLike[str],
    *,
    device: str | None = None,
    client: Any = None,
    background: bool = False,
) -> "pd.DataFrame | BatchJob":
    """Take each scan through a recipe, and return one row a scan, with `status` "done" or "failed".

    Args:
        paths: A study's folder, a scan, or a list of those.
        recipe: A dict or a TOML file, with one table a step.
        out: The folder for `measurements.csv`, `status.csv`, `contact_sheet.png` and each scan's images.
            Scans that are already done there with the same recipe are skipped.
        client: A dask.distributed Client or a scheduler's address, whose workers see the same paths.
        background: Return a BatchJob at once, as napari's console needs.
    """
    work = Batch(paths, recipe, out, device=device, client=client)
    return BatchJob(work) if background else finish(work.steps())


class Batch:
    """The plan of a batch and its state. Building it checks the recipe and the folders, and writes nothing."""

    def __init__(
        self, paths: Any, recipe: Any, out: str | PathLike[str], *, device: str | None = None, client: Any = None
    ):
        self.recipe = Recipe(recipe)
        self.folder = BatchFolder(out, self.recipe)
        self.rows: dict[Task, Row] = {task: {"status": "waiting"} for task in self.folder.tasks(paths)}
        self._path_root = find_common_directory([task.path for task in self.rows])
        self.device, self.client = None if device is None else str(device), client

    def table(self) -> pd.DataFrame:
        """One row a scan. `skipped` marks those that an earlier run had done."""
        blank = {"status": "", "error": "", "skipped": False, "notices": ""}
        table = pd.DataFrame([{"scan": task.name, **blank, **row} for task, row in self.rows.items()])
        # As objects, since Arrow strings cannot hold a file name that is not UTF-8.
        table["path"] = pd.Series([str(task.path) for task in self.rows], dtype=object)
        table.attrs[PATH_ROOT] = self._path_root
        return table.astype(dict.fromkeys(table.filter(like="frames"), "Int64"))

    def check(self) -> Steps[pd.DataFrame]:
        """Find which scans are done, and which the recipe cannot work on, from their headers alone."""
        self._check_device()
        for index, task in enumerate(self.rows):
            yield Progress(index / len(self.rows), f"Checking {task.name}")
            done = task.recorded()
            self.rows[task] = done | {"skipped": True} if done else task.check(self.recipe)
        return self.table()

    def steps(self) -> Steps[pd.DataFrame]:
        """Check, then run. A preview is the status table. The tables are written even if it is cancelled."""
        self._check_device()
        # The check is under the lock too, since another batch could replace the results that it finds.
        with self.folder.lock():
            yield from self._check_and_run()
        return self.table()

    def _check_device(self) -> None:
        if self.client is None:
            from napari_pat.physics.device import choose_device

            choose_device(self.device)

    def _check_and_run(self) -> Steps[None]:
        yield from within(self.check(), 0, 0.01)
        self.folder.claim(self.rows)
        try:
            highest = 0.0
            with closing(within(self._run(self._with_status("waiting")), 0.01, 0.99)) as steps:
                for progress in steps:
                    # A recipe's steps share each stretch of the bar, as their costs are unknown.
                    yield Progress(highest := max(highest, progress.fraction), progress.message, self.table)
        finally:
            self.rows |= {task: {"status": "cancelled"} for task in self._with_status("waiting")}
            self._write_tables()
        yield Progress(0.99, "Drawing the contact sheet", self.table)
        tiles = [(task.name, task.thumbnail() if row["status"] == "done" else None) for task, row in self.rows.items()]
        with self.folder.replace_summaries(CONTACT_SHEET):
            write_contact_sheet(self.folder.path / CONTACT_SHEET, tiles, "unmix" in self.recipe.tables)

    def _run(self, tasks: list[Task]) -> Steps[None]:
        if self.client is not None and tasks:
            from napari_pat.workflows.cluster import cluster_steps

            yield from cluster_steps(self.client, tasks, self.recipe, self.device, self._record_row)
            return
        total, done = sum(self.rows[task]["frames"] for task in tasks), 0
        for number, task in enumerate(tasks, 1):
            start, done = done, done + self.rows[task]["frames"]
            message = f"{task.name} ({number} of {len(tasks)})"
            self.rows[task] = yield from within(
                task.steps(self.recipe, self.device), start / total, done / total, message
            )

    def _record_row(self, task: Task, row: Row) -> None:
        self.rows[task] = task.sanitize_row(row, self.recipe)

    def _with_status(self, status: str) -> list[Task]:
        return [task for task, row in self.rows.items() if row["status"] == status]

    def _write_tables(self) -> None:
        done = self._with_status("done")
        tables = [task.table().assign(scan=task.name) for task in done]
        table = pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=["scan"])
        table.insert(0, "scan", table.pop("scan"))
        with self.folder.replace_summaries(STATUS, MEASUREMENTS):
            write_csv(self.folder.path / STATUS, self.table().drop(columns=["skipped", "path"]), overwrite=True)
            self.folder.note_listed(done)
            write_csv(self.folder.path / MEASUREMENTS, table, overwrite=True)


class _Cancelled(Exception):
    pass


class BatchJob:
    """A batch that runs in a thread. Printing it shows how far it is, and at the end why scans have failed."""

    def __init__(self, work: Batch):
        self.progress = Progress(0, "Starting")
        self._work, self._cancelled = work, False
        thread = ThreadPoolExecutor(1, "napari-pat batch")
        self._future = thread.submit(self._run)
        thread.shutdown(wait=False)

    def table(self) -> pd.DataFrame:
        """Each scan's status at this moment."""
        return self._work.table()

    def done(self) -> bool:
        """Whether it has ended, in whatever way."""
        return self._future.done()

    def cancel(self) -> None:
        """Stop at the next step. Finished scans are kept, and a rerun goes on from there."""
        self._cancelled = True

    def result(self, timeout: float | None = None) -> pd.DataFrame:
        """Wait for the end, and return the status table."""
        return self._future.result(timeout)

    def _run(self) -> pd.DataFrame:
        def report(progress: Progress) -> None:
            self.progress = progress
            # Python waits for this thread when it exits.
            if self._cancelled or not threading.main_thread().is_alive():
                raise _Cancelled

        try:
            table = finish(self._work.steps(), report)
        except _Cancelled:
            return self.table().replace({"status": {"waiting": "cancelled"}})
        self.progress = Progress(1, "Finished")
        return table

    def __repr__(self) -> str:
        if not self.done():
            return f"BatchJob({self.progress.fraction:.0%}, {self.progress.message})"
        if error := self._future.exception():
            return f"BatchJob({error})"
        table = self.result()
        failed = table[table["status"] == "failed"].head(10).to_dict("records")
        return "\n".join([f"BatchJob({summary(table)})", *(f"  {row['scan']}: {row['error']}" for row in failed)])


def summary(table: pd.DataFrame) -> str:
    """A status table in a few words."""
    earlier = f" ({skipped} from an earlier run)" if (skipped := table["skipped"].sum()) else ""
    counts = table["status"].value_counts(sort=False)
    return ", ".join(f"{count} {status}{earlier * (status == 'done')}" for status, count in counts.items())

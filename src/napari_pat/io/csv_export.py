"""Tables for spreadsheets."""

from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from napari_pat.core.paths import escape_surrogates
from napari_pat.io.overwriting import InputPaths, write_file

# A key of `DataFrame.attrs`: the directory that the column `path` is written relative to.
PATH_ROOT = "path_root"
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_csv(
    path: str | PathLike[str], table: pd.DataFrame, *, inputs: InputPaths = (), overwrite: bool = False
) -> None:
    """Write a table without its index. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    if PATH_ROOT in table.attrs and "path" in table:
        root = table.attrs[PATH_ROOT]
        table = table.assign(path=[_export_path(Path(str(cell)), root) for cell in table["path"]])
    safe = table.apply(lambda column: column if pd.api.types.is_numeric_dtype(column) else column.map(_as_text))
    write_file(Path(path), safe.rename(columns=_as_text), _write_rows, inputs=inputs, overwrite=overwrite)


def _export_path(path: Path, root: str) -> str:
    return escape_surrogates(path.relative_to(root).as_posix() if root and path.is_relative_to(root) else path.name)


def _write_rows(path: Path, table: pd.DataFrame) -> None:
    # With CRLF as the line end, a lone CR in a cell is quoted too.
    table.to_csv(path, index=False, encoding="utf-8", errors="backslashreplace", lineterminator="\r\n")


def _as_text(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS) else cell

"""Tables of numbers as people and spreadsheets save them. The first rows give the layout, and pandas parses."""

import csv
import re
import unicodedata
from collections import Counter
from itertools import islice
from pathlib import Path

import pandas as pd

from napari_pat.core.errors import PatError
from napari_pat.io.damage import reading
from napari_pat.io.inference.table import Table

MAX_BYTES = 2**28
_SAMPLE_LINE_COUNT = 1000
_SAMPLE_SIZE = 2**17  # characters
_CHUNK_CELL_COUNT = 2**21
_NOTE_COLUMN_COUNT = 8  # for notes beside the rows below the sample
_NUMBER = re.compile(r"\s*[-+−]?((\d+[.,]?\d*|[.,]\d+)(e[-+−]?\d+)?|nan|inf)\s*", re.IGNORECASE)
_THOUSANDS = re.compile(r"\s*[-+−]?[1-9]\d{0,2}[.,]\d{3}\s*")
# A spreadsheet's errors, such as #N/A and #DIV/0!, are invalid cells, not comments.
_COMMENT = re.compile(r"%|#(?!N/?[AV]$|[A-Z/0]+[!?]$)")
_INVALID_NUMBER = re.compile(r"(?i)n/?a|#[A-Z/0]+[!?]?|null|none|(approx|about|ca)?\W*\d[\d\W]*|[a-z]+\W+\d+[.,]\d+")
_UNIT_CELL = re.compile(r"[(\[].*|[cmµμun]?[msV]|1/.*|.*-1|.*(met(er|re)|second|micron|inche)s?|in(ch)?|[-#]?")

Row = tuple[int, list[str]]  # (the number of rows above it, cells)


def read_table(path: Path) -> Table:
    """Return the cells of a text file, with the header's names. Empty rows, comments and titles are skipped."""
    with reading(path), path.open(encoding="utf-8-sig", errors="replace") as file:
        if path.stat().st_size > MAX_BYTES:
            raise PatError(f"{path.name} is past the limit of {MAX_BYTES >> 20} MB for text. Save it as .npy or .mat.")
        lines = [*islice(file, 8), *file.readlines(_SAMPLE_SIZE)][:_SAMPLE_LINE_COUNT]
        if any("\0" in line for line in lines):
            raise PatError(f"{path.name} is not UTF-8 text. Save it as 'CSV UTF-8'.")
        try:
            delimiter = _choose_delimiter(lines)
            rows = _split_rows(lines, delimiter)
            start, width = _find_body(rows, path)
            names = _parse_header(rows[:start], width, delimiter)
            width, skipped_count = len(names) or width, rows[start][0]
            decimal_mark, ambiguous_cell = _choose_decimal_mark(rows[start:], delimiter, path)
            cell_counts = [len(line.split(delimiter.strip(" ") or None)) for line in lines]
            file.seek(0)
            chunks = pd.read_csv(
                file, sep=r"\s+" if delimiter == " " else delimiter, decimal=decimal_mark, skiprows=skipped_count,
                names=range(max(width, *cell_counts) + _NOTE_COLUMN_COUNT), index_col=False,
                skipinitialspace=True, skip_blank_lines=False, keep_default_na=False, na_values=[""],
                chunksize=_CHUNK_CELL_COUNT // width + 1, low_memory=False,
            )  # fmt: skip
            cells = pd.concat(map(_drop_comments, chunks))
        except (csv.Error, pd.errors.ParserError) as error:
            if "out of memory" in str(error):
                raise MemoryError from error
            raise PatError(f"{path.name} is not a regular table ({str(error).split('error: ')[-1].strip()}).") from None
        cells.index += skipped_count + 1
        title = [" ".join(row) for _, row in rows[: start - (len(names) > 1 and delimiter != " ")]]
        return Table(path.name, "\n".join(title), names, cells, width, delimiter, decimal_mark, ambiguous_cell)


def _drop_comments(cells: pd.DataFrame) -> pd.DataFrame:
    if all(dtype.kind in "iuf" for dtype in cells.dtypes):
        cells = pd.DataFrame(cells.to_numpy(float), cells.index, copy=False)  # one block is faster than one a column
    return cells[[not _COMMENT.match(str(cell)) for cell in cells[0]]].dropna(how="all")


def _split_rows(lines: list[str], delimiter: str) -> list[Row]:
    """Return the rows that have content, without their trailing empty cells."""
    lines = [line.replace("\t", " ") for line in lines] if delimiter == " " else lines
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows = ("\0".join(cells).rstrip("\0\x1a \t") for cells in reader)
    return [(index, row.split("\0")) for index, row in enumerate(rows) if row.strip()]


def _find_numbers(cells: list[str]) -> tuple[int, ...]:
    return () if _COMMENT.match(cells[0]) else tuple(i for i, cell in enumerate(cells) if _NUMBER.fullmatch(cell))


def _choose_delimiter(lines: list[str]) -> str:
    """Return the delimiter that gives the most rows of numbers. The comma is last, as it may be the decimal mark."""
    sample = [line[:2000] for line in lines if re.search(r"\d", line)][-25:]
    scores = {}
    for delimiter in ";\t| ,":
        rows = (cells for line in sample for _, cells in _split_rows([line], delimiter))
        scores[delimiter] = sum(len(_find_numbers(cells)) >= max(2, sum(map(bool, cells)) / 3) for cells in rows)
    if any(re.search(r'[\d"],\s+\S', line) for line in sample[-3:]):
        scores[" "] = 0  # in "1, 2, 3" the cells "1," and "2," would be numbers too
    if not any(scores.values()):  # one column of numbers, which may be beside one of labels
        scores = {delimiter: sum(delimiter in line for line in sample) for delimiter in ";\t|,"}
    return next(delimiter for delimiter, score in scores.items() if score >= 0.6 * max(scores.values()))


def _choose_decimal_mark(rows: list[Row], delimiter: str, path: Path) -> tuple[str, tuple[int, str] | None]:
    """Return the mark, and the (line number, cell) of its first use if every use may instead separate thousands."""
    numbers = [(index + 1, cells[column]) for index, cells in rows for column in _find_numbers(cells)]
    points, commas = ([item for item in numbers if mark in item[1]] for mark in ".,")
    if points and commas:
        raise PatError(
            f"{path.name} has {points[0][1]!r} on line {points[0][0]} and {commas[0][1]!r} on line {commas[0][0]}, "
            "so one may mark thousands. Use one decimal mark, and none between thousands."
        )
    # Semicolons are the delimiter in the locales where a point separates thousands.
    suspects = commas or (points if delimiter == ";" else [])
    is_ambiguous = suspects and all(_THOUSANDS.fullmatch(cell) for _, cell in suspects)
    return "," if commas else ".", suspects[0] if is_ambiguous else None


def _find_body(rows: list[Row], path: Path) -> tuple[int, int]:
    """Return the index of the first data row, and the usual cell count. An invalid data row counts, to be reported."""
    patterns = [_find_numbers(cells) for _, cells in rows]
    counts = Counter(filter(None, reversed(patterns)))
    columns = max(counts, key=lambda pattern: counts[pattern] * len(pattern), default=())
    for index, ((row_index, cells), pattern) in enumerate(zip(rows, patterns, strict=True)):
        if not pattern or not (1 < len(pattern) == sum(map(bool, cells)) or 2 * len(pattern) >= len(columns)):
            continue
        numbers = [float(cells[column].replace(",", ".").replace("−", "-")) for column in pattern]
        if cells[0] and columns[0] not in pattern and sorted(numbers) in (numbers, numbers[::-1]):
            continue  # a header such as "time,1,2,3", or an export detail such as "Elements,128"
        if len(cells) > 1 and cells[not cells[0] :] == [str(number) for number in range(len(pattern))]:
            # pandas writes this header, and a decimal point in every float.
            if (
                not cells[0]
                or len(cells) > 3
                or all(re.search("[.,e]", x) for _, row in rows[index + 1 :] for x in row)
            ):
                continue
            raise PatError(f"Line {row_index + 1} of {path.name} may be a header or data. Add a header with names.")
        while index and len(rows[index - 1][1]) == len(cells) and _is_invalid_data(rows[index - 1][1]):
            index -= 1
        width = Counter(len(cells) for _, cells in rows[index:]).most_common(1)[0][0]
        if index and 1 < len(rows[index - 1][1]) == width / 2 and not re.search("[.,]", "".join(cells)):
            raise PatError(
                f"Line {row_index + 1} of {path.name} has {width} cells under {width // 2} names: commas seem to part "
                "both the columns and the decimals. Save it with semicolons between the columns, or decimal points."
            )
        return index, width
    raise PatError(f"{path.name} holds no rows of numbers. Check that it is the right file.")


def _is_invalid_data(cells: list[str]) -> bool:
    """Return whether a row above the first valid one is data with an invalid cell, and not a header."""
    is_numeric = all(_INVALID_NUMBER.fullmatch(cell.strip()) for cell in cells)
    return is_numeric and len(_find_numbers(cells)) < len(cells)


def _parse_header(rows: list[Row], width: int, delimiter: str) -> list[str]:
    """Return the names in the last of `rows`, or in the last two if the last holds units; none if it is a title."""
    texts = [unicodedata.normalize("NFKC", "\0".join(map(str.strip, cells))) for _, cells in rows[-2:]]
    if delimiter == " ":  # which also splits "# x (mm)"
        texts = [re.sub(r"^[#%]\0", "", re.sub(r"(?<![)\]])\0(?=[(\[])", " ", text)) for text in texts]
    above, names = (re.sub(r"^[#%] *(?=\w)", "", text).split("\0") if text else [] for text in ["", "", *texts][-2:])
    if len(above) >= width and all(map(_UNIT_CELL.fullmatch, names)):
        units = [f" [{unit.strip('()[]')}]" if unit.strip("-#") else "" for unit in names] + [""] * len(above)
        names = [name + unit for name, unit in zip(above, units, strict=False)]
    return names if len(names) == width or (len(names) > width and delimiter != " ") else []

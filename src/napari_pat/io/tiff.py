"""The first series of a TIFF file, read page by page."""

import io
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray

from napari_pat.core.errors import PatError, warn
from napari_pat.io.damage import reading
from napari_pat.io.safe_xml import Element, parse_xml
from napari_pat.io.source import Source
from napari_pat.io.stored import MAX_LOADED, MAX_PLANES, Key, Stored


@dataclass(frozen=True)
class Tiff:
    """An array, tifffile's letter for each of its axes, and the file's first OME `Image` element if it has one."""

    array: Stored
    axes: str
    ome: Element | None


def open_tiff(path: Path, *, indexed: bool = False) -> Tiff:
    """Read a file's structure, and none of its pixels. `indexed` admits a palette, as labels often have one."""
    # OME metadata can name other files, which tifffile would open.
    with reading(path), tifffile.TiffFile(path, _multifile=False) as file:
        first = file.pages.first
        ome = _ome_image(file, path) if file.is_ome else None
        palette = first.photometric == tifffile.PHOTOMETRIC.PALETTE and not indexed
        if (first.samplesperpixel > 1 and first.dtype == np.uint8) or palette:
            raise PatError(f"{path.name} is a colour picture, whose values cannot be measured. Export it in greyscale.")
        if first.dtype is None or first.dtype.kind not in "biuf" or first.size > MAX_LOADED:
            raise PatError(f"{path.name} has pages of {first.shape} {first.dtype} values, which cannot be read.")
        source = Source(path)
        if ome is not None and (sizes := _find_contiguous_sizes(file, ome)):
            dtype = first.dtype.newbyteorder(file.byteorder)
            return Tiff(Stored.binary(source, dtype, list(sizes.values()), first.dataoffsets[0]), "".join(sizes), ome)
        series = file.series[0]
        if series.dataoffset is not None:
            dtype = series.dtype.newbyteorder(file.byteorder)
            return Tiff(Stored.binary(source, dtype, series.shape, series.dataoffset), series.axes, ome)
        pages = [page for page in series if page is not None]
        ends = [max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))) for page in pages]
        if max(ends, default=0) > file.filehandle.size:
            raise PatError(f"{path.name} is cut short. Copy it again from its source.")
        if (page_count := math.prod(series.shape) // first.size) != len(pages):
            raise PatError(
                f"{path.name} holds {len(pages)} of its {page_count} planes. A series that is spread over several "
                "files is not supported: save it as one file."
            )
        offsets = np.reshape([page.offset for page in pages], series.shape[: series.ndim - series.keyframe.ndim])
        return Tiff(_paged(source, offsets, series.keyframe.shape), series.axes, ome)


def software(path: Path) -> str:
    """The program that wrote a file."""
    with reading(path), tifffile.TiffFile(path) as file:
        return str(file.pages.first.software)


def _ome_image(file: tifffile.TiffFile, path: Path) -> Element | None:
    """Vet the OME header before tifffile parses it and makes a list as long as it claims."""
    root = parse_xml(io.BytesIO(file.pages.first.description.encode()), f"The header of {path.name}")
    claims = [math.prod(int(x.get(f"Size{axis}", 1)) for axis in "ZCT") for x in root.iterfind(".//{*}Pixels")]
    claims += [int(x.get("PlaneCount", 0)) for x in root.iterfind(".//{*}TiffData")]
    if (planes := max(claims, default=0)) > min(MAX_PLANES, file.filehandle.size // 8):
        raise PatError(f"{path.name} claims {planes:,} planes, more than it holds or than the limit, {MAX_PLANES:,}.")
    if (series_count := len(root.findall("{*}Image"))) > 1:
        warn(f"{path.name} holds {series_count} images, and only the first is opened. Save each as its own file.")
    return root.find("{*}Image")


def _find_contiguous_sizes(file: tifffile.TiffFile, ome: Element) -> dict[str, int] | None:
    """Return the size of each axis if all planes lie in one block between the first two pages' headers.

    That is the layout of tifffile's writer. It is read without parsing every page's header, as `series` does.
    """
    pixels, first = ome.find("{*}Pixels"), file.pages.first
    if pixels is None or not first.is_final or first.samplesperpixel > 1 or ome.find("{*}AnnotationRef") is not None:
        return None
    order = pixels.get("DimensionOrder", "")
    sizes = {axis: int(pixels.get(f"Size{axis}", 1)) for axis in order[::-1]}
    if sorted(order[2:]) != ["C", "T", "Z"] or first.shape != (sizes.get("Y"), sizes.get("X")):
        return None
    plane_count = math.prod(sizes.values()) // first.size
    mapping = [entry.attrib for entry in pixels.iterfind("{*}TiffData")]
    if plane_count < 2 or mapping != [{"IFD": "0", "PlaneCount": str(plane_count)}]:
        return None
    try:
        second = file.pages[1]
    except IndexError:
        return None
    start = first.dataoffsets[0]
    if second.dataoffsets[0] != start + first.nbytes or second.offset < start + plane_count * first.nbytes:
        return None
    return {axis: size for axis, size in sizes.items() if size > 1 or axis in "YX"}


def _paged(source: Source, offsets: NDArray[np.intp], page: tuple[int, ...]) -> Stored:
    def read(key: Key) -> NDArray[Any]:
        chosen = np.asarray(offsets[key[: offsets.ndim]])
        planes = []
        with source.use() as target, tifffile.TiffFile(target, name=source.path.name) as file:
            for offset in chosen.flat:
                file.filehandle.seek(int(offset))
                planes.append(tifffile.TiffPage(file, index=0).asarray(maxworkers=1)[key[offsets.ndim :]])
            return np.reshape(planes, chosen.shape + planes[0].shape)

    return Stored(offsets.shape + page, read)

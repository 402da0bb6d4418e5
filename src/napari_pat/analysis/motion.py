"""Find the frames that breathing or a twitch has spoiled, and drop or average frames."""

import statistics
from collections import deque
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import Field

from napari_pat.core.errors import PatError, warn
from napari_pat.core.image import Image
from napari_pat.core.progress import Progress, Steps, blocking
from napari_pat.core.settings import Settings
from napari_pat.core.stack import Indices, LazyStack, take

_NEIGHBOURS = 6
_TILE = 16
# In noiseless images the scores hardly spread, and any change at all would stand out.
_LEAST_EXCESS = 0.003
_SAME_POSITION = 4e-5  # m; more than a stage's jitter, and less than its step
_MAD_TO_DEVIATION = 1.4826


class SteadySettings(Settings):
    """The settings of `steady`."""

    drop: bool = Field(True, title="Drop spoiled frames", description="Otherwise they are only marked.")
    average: int = Field(
        1,
        ge=1,
        description="Average this many frames in a row, within one position and run.",
        json_schema_extra={"unit": "frames"},
    )
    limit: float = Field(
        5,
        gt=0,
        description="A frame is spoiled this many deviations above the usual score.",
        json_schema_extra={"unit": "SD"},
    )


def steady_steps(image: Image, **settings: Any) -> Steps[Image]:
    """Score each frame's motion, drop the spoiled frames, and average the rest if asked to.

    The result's `frames` table gains `frame` (the number in the scan), `motion`, `spoiled` and `averaged`.
    `motion` is one minus the local correlation with the neighbouring frames at the same position, at the worst
    wavelength; it is NaN where a position has fewer than three frames. Missing planes are neither scored nor averaged.
    Further keywords are its settings.
    """
    chosen = SteadySettings.checked(settings, "steady")
    if not isinstance(image, Image):
        raise PatError(f"Motion is scored on a pat.Image, not {type(image).__name__}. Reconstruct the scan first.")
    frames = numbered_frames(image.frames)
    position = positions(frames)
    frames["motion"], frames["spoiled"], done = np.nan, False, 0
    for rows in map(np.asarray, frames.groupby(position).indices.values()):
        if len(rows) < 3:
            continue
        scores = yield from _scores(image, rows, done)
        excess = pd.Series(scores) - pd.Series(scores).median()
        deviation = _MAD_TO_DEVIATION * excess.abs().median()
        frames.loc[rows, "motion"] = scores
        frames.loc[rows, "spoiled"] = excess.to_numpy() > max(chosen.limit * deviation, _LEAST_EXCESS)
        done += len(rows)
    if done < len(frames):
        warn(f"{len(frames) - done} frames have no motion score, which takes three frames at the same position.")
    place = pd.DataFrame({"position": position, "run": frames["run"]})
    stretch = place.ne(place.shift()).any(axis=1).cumsum()
    group = (stretch.groupby(stretch).cumcount() % chosen.average == 0).cumsum()
    kept = frames[~frames["spoiled"]] if chosen.drop else frames
    grouped = kept.groupby(group)
    members = [rows.to_numpy() for rows in grouped.groups.values()]
    table = grouped.first().assign(
        time=grouped["time"].mean(),
        motion=grouped["motion"].max(),
        spoiled=grouped["spoiled"].any(),
        averaged=grouped.size(),
    )

    def read(rows: Indices, wavelengths: Indices) -> NDArray[np.float32]:
        return np.stack([_average_frames(take(image.values, members[row], wavelengths)) for row in rows])

    record = {"steady": chosen.model_dump(), "spoiled_frames": frames["frame"][frames["spoiled"]].tolist()}
    values = LazyStack(read, (len(members), *image.shape[1:]))
    return image.replace(values=values, frames=table, provenance=image.provenance | record)


steady = blocking(steady_steps)


def numbered_frames(frames: pd.DataFrame) -> pd.DataFrame:
    """A copy of a frame table with the column `frame`: each frame's number before any was dropped."""
    return frames.copy() if "frame" in frames else frames.assign(frame=np.arange(len(frames)))


def positions(frames: pd.DataFrame) -> pd.Series:
    """A number for each frame's position along z, and 0 where that is unknown."""
    z = frames["z"].to_numpy(float)
    # Rounding would part the frames of one position, and join neighbours, where z lies half-way between two values.
    starts: list[float] = []
    for value in np.unique(z[np.isfinite(z)]):
        if not starts or value - starts[-1] > _SAME_POSITION:
            starts.append(value)
    return pd.Series(np.where(np.isfinite(z), np.searchsorted(starts, z, "right"), 0), frames.index)


def _average_frames(block: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return the mean over the frames of a (frame, wavelength, ...) `block`, skipping planes that are all NaN."""
    mean: NDArray[np.float32] = block.mean(axis=0)
    for wavelength in np.flatnonzero(np.isnan(mean.reshape(len(mean), -1)[:, 0])):
        if planes := [plane for plane in block[:, wavelength] if not np.isnan(plane).all()]:
            mean[wavelength] = np.mean(planes, axis=0)
    return mean


def _scores(image: Image, rows: Indices, done: int) -> Steps[NDArray[np.float64]]:
    """Compare each frame with those nearest to it, at the wavelengths that are missing in neither."""
    unlike = np.full((len(rows), _NEIGHBOURS, 2), np.inf)
    recent: deque[tuple[int, NDArray[np.float32], NDArray[np.float32]]] = deque(maxlen=_NEIGHBOURS)
    for i, row in enumerate(rows):
        planes, lengths = _tiled(image.values[row])
        if not lengths.any():
            continue
        for gap, (other_index, other, other_lengths) in enumerate(recent):
            # The correlation within each tile, weighted by its energy: an organ may brighten without moving.
            correlation = np.vecdot(planes, other) / np.vecdot(lengths, other_lengths).clip(1e-30)
            is_present = lengths.any(axis=1) & other_lengths.any(axis=1)
            unlike[i, gap, 0] = unlike[other_index, gap, 1] = 1 - correlation[is_present].min(initial=np.inf)
        recent.appendleft((i, planes, lengths))
        yield Progress((done + i + 1) / image.shape[0], "Scoring motion")
    nearest = (scores[np.isfinite(scores)][:_NEIGHBOURS] for scores in unlike)
    # The lower median: a frame that resembles half its neighbours is steady, so a lasting change is not motion.
    return np.array([statistics.median_low(scores) if len(scores) else np.nan for scores in nearest]).clip(0)


def _tiled(frame: NDArray[np.float32]) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Each wavelength's pixels, at a peak of one, and the vector length of each of its tiles."""
    space = tuple(range(1, frame.ndim))
    planes = np.where(np.isfinite(frame), frame, 0)
    planes /= abs(planes).max(axis=space, keepdims=True).clip(1e-30)
    energy = planes * planes
    for axis in space:
        energy = np.add.reduceat(energy, np.arange(0, frame.shape[axis], _TILE), axis)
    return planes.reshape(len(frame), -1), np.sqrt(energy).reshape(len(frame), -1)

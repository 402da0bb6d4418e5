"""Score an image against the truth, between regions, and against the signals that it came from."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from napari_pat.analysis import metrics
from napari_pat.analysis.error_map import aligned
from napari_pat.analysis.masks import masks
from napari_pat.core import checks
from napari_pat.core.errors import PatError
from napari_pat.core.image import Image
from napari_pat.core.progress import Progress, Steps, blocking, within
from napari_pat.core.scan import Scan
from napari_pat.core.stack import blocks

if TYPE_CHECKING:
    from napari_pat.physics.device import Device

Row = dict[str, Any]


def evaluate_steps(
    image: Image,
    truth: Any = None,
    *,
    scan: Scan | None = None,
    regions: Any = None,
    background: str | None = None,
    data_range: float | None = None,
    rescale: bool = False,
    keep: int | None = None,
    device: "Device" = None,
) -> Steps[pd.DataFrame]:
    """A table with one row for each frame and wavelength, and the columns that its arguments allow.

    Args:
        truth: An image, or an array on the image's grid; by default a simulated scan's own. It gives `psnr`, `ssim`
            and its three terms, `rmse` and `correlation`.
        scan: Gives `residual`, the share of its signals that the image leaves unexplained.
        regions: Labels or named polygons. They give `contrast` and `cnr`, which otherwise come from the truth.
        background: The region that the others are set against; by default the one called "background", or else
            all pixels outside the regions.
        data_range: For PSNR and SSIM. By default the whole truth's range from zero; 1 if that is 0.1 to 1.
        rescale: Multiply each plane by the factor that fits the truth best, before scoring it against that.
        keep: Gives `left_out_score`: the image's method runs again on every `keep`-th detector, and predicts the rest.
    """
    if not isinstance(image, Image):
        if not isinstance(truth, Image):
            raise PatError("Only a pat.Image can be scored. Wrap an array in pat.Image(values, grid).")
        image = Image(image, truth.grid)
    if scan is not None and not isinstance(scan, Scan):
        raise PatError(f"`scan` must be a pat.Scan, not {type(scan).__name__}.")
    truth = own_truth(scan) if truth is None else truth
    if truth is None and scan is None and regions is None:
        raise PatError("There is nothing to score the image by. Give the truth, the scan or regions.")
    if keep is not None and (scan is None or "arguments" not in image.provenance):
        raise PatError("Leaving detectors out needs the scan, and an image that `reconstruct` made from it.")
    true = None if truth is None else aligned(truth, image)
    if true is not None:
        data_range = _range_of(true) if data_range is None else checks.number(data_range, "data range", 1e-30)
    between = None if regions is None else _contrast_between(regions, background, image)

    rows: list[Row] = []
    share = 1 if scan is None else 0.5 if keep is None else 0.1
    for frame, wavelength in np.ndindex(image.shape[:2]):
        yield Progress(share * len(rows) / (image.shape[0] * image.shape[1]), "Scoring")
        values = image.values[frame, wavelength]
        row: Row = {"frame": frame, "wavelength": image.wavelengths[wavelength] if image.wavelengths else np.nan}
        if true is not None and data_range:
            row |= _against_truth(values, true.values[frame, wavelength], data_range, rescale, between is None)
        rows.append(row | (between(values, frame) if between else {}))
    table = pd.DataFrame(rows)
    if scan is not None:
        table = table.assign(**(yield from within(_against_signals(image, scan, keep, device), share, 1, "Scoring")))
    return table


evaluate = blocking(evaluate_steps)


def own_truth(scan: Scan | None) -> Image | None:
    """The image that a scan was simulated from."""
    return scan.ground_truth if scan else None


def _range_of(truth: Image) -> float:
    extremes = np.array([(block.min(initial=0), block.max(initial=0)) for block in blocks(truth.values)])
    span = float(np.ptp(extremes))
    # A truth in [0, 1] keeps that range even where no pixel reaches 1, so that scores compare across sets.
    return 1.0 if span == 0 or (extremes.min() == 0 and 0.1 <= span <= 1) else span


def _against_truth(values: np.ndarray, truth: np.ndarray, data_range: float, rescale: bool, contrast: bool) -> Row:
    gain = metrics.best_gain(values, truth) if rescale else 1.0
    scaled = values * gain
    row = {"psnr": metrics.psnr(scaled, truth, data_range), **metrics.ssim_terms(scaled, truth, data_range)}
    row |= {"rmse": metrics.rmse(scaled, truth), "correlation": metrics.correlation(values, truth)}
    row |= {"data_range": data_range} | ({"gain": gain} if rescale else {})
    if contrast:
        row |= metrics.contrast_terms(values[truth > 0.5 * truth.max()], values[truth <= 0.05 * truth.max()])
    return row


def _against_signals(image: Image, scan: Scan, keep: int | None, device: "Device") -> Steps[Row]:
    """The columns that come from the signals."""
    from napari_pat.methods.residual import data_residual_steps, left_out_score_steps

    made = image.provenance
    if made.get("medium") and not made.get("arguments", {}).get("body_speed"):
        # An image keeps only a summary of a Medium's maps, so only the fit itself knew that residual.
        if keep is not None:
            raise PatError("An image does not keep its Medium. Use `compare` with `medium` and `keep`.")
        known = np.ravel(made.get("residual", np.nan))
        return {"residual": known if known.size == image.shape[0] * image.shape[1] else np.nan}
    residual = yield from within(data_residual_steps(scan, image, device), 0, 1 if keep is None else 0.1)
    if keep is None:
        return {"residual": residual.ravel()}
    score = yield from within(left_out_score_steps(scan, keep=keep, device=device, **made["arguments"]), 0.1, 1)
    return {"residual": residual.ravel(), "left_out_score": score.ravel()}


def _contrast_between(regions: Any, background: str | None, image: Image) -> Callable[[np.ndarray, int], Row]:
    """What scores one plane: all regions together against the background and, if there are several, each."""
    cover = masks(regions, image.grid)
    names = list(dict.fromkeys(name for frame in range(image.shape[0]) for name in cover(frame)))
    if background is None:
        background = next((name for name in names if name.strip().lower() == "background"), None)
    elif background not in names:
        raise PatError(f"There is no region {background!r}. Choose from: {', '.join(names)}.")
    targets = [name for name in names if name != background]
    if not targets:
        raise PatError("Contrast needs a region besides the background. Draw or paint one.")

    def score(values: np.ndarray, frame: int) -> Row:
        found, flat, none = cover(frame), values.ravel(), np.arange(0)
        marked = np.zeros(flat.size, bool)
        for name in targets:
            marked[found.get(name, none)] = True
        behind = flat[~marked] if background is None else flat[found.get(background, none)]
        row = metrics.contrast_terms(flat[marked], behind)
        for name in targets if len(targets) > 1 else ():
            terms = metrics.contrast_terms(flat[found.get(name, none)], behind)
            row |= {f"{term} {name}": value for term, value in terms.items()}
        return row

    return score

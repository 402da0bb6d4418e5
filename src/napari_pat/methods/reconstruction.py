"""`reconstruct`: any method on any scan."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import PurePath
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

import napari_pat
from napari_pat.backend.transfers import download_tensor, prefetch_planes
from napari_pat.core.errors import PatError
from napari_pat.core.grid import Grid
from napari_pat.core.image import Image
from napari_pat.core.medium import Medium
from napari_pat.core.memory import require_memory
from napari_pat.core.progress import Progress, Steps, blocking, finish, relay, within
from napari_pat.core.resampling import resample
from napari_pat.core.scan import Scan
from napari_pat.core.stack import Indices, LazyStack
from napari_pat.methods.plan import Batch, Plan
from napari_pat.methods.registry import choose_method
from napari_pat.nets.model import SUFFIX
from napari_pat.physics.device import Device, memory_errors
from napari_pat.physics.turns import in_turn

_SMALLER = "Use fewer pixels or a smaller field of view, or choose the device 'cpu'."


def reconstruct_steps(
    scan: Scan,
    method: Any = "backprojection",
    *,
    grid: Grid | None = None,
    sound_speed: float | None = None,
    medium: Medium | None = None,
    body_speed: float | None = None,
    outline: Any = None,
    exclude: Any = (),
    calibration: Any = "auto",
    device: Device = None,
    lazy: bool = False,
    **settings: Any,
) -> Steps[Image]:
    """Reconstruct every frame and wavelength of a scan.

    Args:
        method: A method's name, a trained model, or a model file's path. Further keywords are its settings.
        grid: By default the scan's own field of view, or else one that calibration fits to the object.
        sound_speed: In m/s. It wins over the medium's, and that over the scan's.
        medium: Numbers, or maps on `grid`.
        body_speed: A second sound speed, inside `outline`; `sound_speed` is then the couplant's.
        outline: The body's (x, y) vertices in metres. By default it is found in each frame.
        exclude: Detectors to leave out, besides the faulty ones that are found.
        calibration: "auto" estimates from the signals what the scan and these arguments do not state, once for each
            scan. A result of `calibrate` is applied as it is. None, or "none", estimates nothing.
        lazy: Return at once, and compute frames when they are indexed or written.
    """
    name, chosen = choose_method(method, settings)
    plan = Plan(
        scan,
        chosen,
        grid=grid,
        sound_speed=sound_speed,
        medium=medium,
        body_speed=body_speed,
        outline=outline,
        exclude=exclude,
        calibration=calibration,
        device=device,
    )
    frames, wavelengths = scan.signals.shape[:2]
    provenance = provenance_of(plan, name, sound_speed)
    is_automatic = isinstance(calibration, str) and calibration == "auto"
    provenance["arguments"]["calibration"] = "auto" if is_automatic else provenance["calibration"] or "none"
    shape = (frames, wavelengths, *plan.grid.shape)
    if lazy:
        return image_of(plan, LazyStack(lambda f, w: finish(_planes(plan, f, w, provenance))[0], shape), provenance)
    remedy = "Select fewer frames, or pass lazy=True and write the result to a file."
    require_memory(4 * np.prod(shape, dtype=float), "This stack of images", remedy)
    values, residual = yield from _planes(plan, np.arange(frames), np.arange(wavelengths), provenance)
    if not np.isnan(residual).all():
        provenance["residual"] = residual.round(5).tolist()
    if plan.found_outline is not None and frames == 1:
        provenance["outline"] = plan.found_outline.tolist()
    return image_of(plan, values, provenance)


reconstruct = blocking(reconstruct_steps)


@in_turn
def _planes(
    plan: Plan, frames: Indices, wavelengths: Indices, provenance: dict[str, Any]
) -> Steps[tuple[NDArray[np.float32], NDArray[np.float64]]]:
    """The images and residuals of these frames and wavelengths, computed a few planes at a time."""
    size = max(plan.grid.size, int(np.prod(plan.scan.signals.shape[2:])) // 4)
    # The working set of each plane, for the hungriest method.
    require_memory(100 * size, "One image on this grid", _SMALLER)
    planes = int(np.clip(2**23 // size, 1, 8 if plan.setup.device.type == "cpu" else 32))
    across = min(planes, len(wavelengths))
    down = planes // across
    values = np.full((len(frames), len(wavelengths), *plan.grid.shape), np.nan, np.float32)
    residual = np.full(values.shape[:2], np.nan)
    done = 0
    corners = list(product(range(0, len(frames), down), range(0, len(wavelengths), across)))
    blocks = [(frames[top : top + down], wavelengths[left : left + across]) for top, left in corners]
    with memory_errors(_SMALLER), closing(prefetch_planes(plan.scan.signals, blocks, plan.setup.device)) as uploads:
        for (top, left), (block_frames, columns), uploaded in zip(corners, blocks, uploads, strict=True):
            for batch in plan.batches(block_frames, columns, uploaded):
                rows, places = np.divmod(batch.planes, len(columns))
                where = (top + rows, left + places)
                start, done = done, done + len(batch.planes)
                if batch.setup.grid.spacing > plan.grid.spacing:
                    provenance["fit_spacing"] = batch.setup.grid.spacing
                job = _solve(plan, batch, int(frames[where[0][0]]), int(columns[places[0]]))
                values[where], residual[where] = yield from within(job, start / residual.size, done / residual.size)
            provenance["left_out"].update({str(detector): fault for detector, fault in plan.left_out.items()})
    return values, residual


def _solve(plan: Plan, batch: Batch, frame: int, wavelength: int) -> Steps[tuple[NDArray[np.float32], Any]]:
    """Run the method on one batch, and bring its images to the grid that was asked for. Previews show its first."""

    def cropped(images: torch.Tensor) -> NDArray[np.float32]:
        values = download_tensor(images)
        result = resample(values, batch.setup.grid, plan.grid)
        # Interpolation overshoots, and must not make a non-negative image negative.
        return result if result is values or values.min() < 0 else result.clip(min=0)

    def preview(images: Callable[[], torch.Tensor]) -> Image:
        known = plan.acquisition.wavelengths
        place: dict[str, Any] = {"frames": plan.scan.frames.iloc[[frame]], "wavelengths": known and [known[wavelength]]}
        return Image(cropped(images()[:1]), plan.grid, **place)

    def with_preview(step: Progress) -> Progress:
        return replace(step, preview=step.preview and partial(preview, step.preview))

    solution = yield from relay(plan.method.steps(batch.signals, batch.setup), with_preview, torch.no_grad)
    values = cropped(solution.images)
    if not np.isfinite(values).all():
        raise PatError("The image came out as NaN or infinite. Check the signals' scale and the medium.")
    return values, np.nan if solution.residual is None else solution.residual.cpu().numpy()


def provenance_of(plan: Plan, name: str, sound_speed: float | None) -> dict[str, Any]:
    settings = plan.method.model_dump()
    wavelengths, transmission = plan.acquisition.wavelengths, plan.acquisition.couplant_transmission
    arguments = {
        "method": name,
        "grid": plan.grid.to_dict(),
        "sound_speed": None if sound_speed is None else plan.acquisition.sound_speed,
        "body_speed": plan.body_speed,
        "outline": None if plan.outline is None else plan.outline.tolist(),
        "exclude": plan.exclude.tolist() or None,
    }
    return {
        "software": "napari-pat",
        "version": napari_pat.__version__,
        "scan": plan.scan.name,
        "method": PurePath(name).name.removesuffix(SUFFIX),
        **plan.method.record(),
        "settings": settings,
        "sound_speed": plan.acquisition.sound_speed,
        "sound_speed_source": plan.acquisition.source_of("sound_speed"),
        "wave_model": plan.acquisition.wave_model,
        "medium": plan.medium and plan.medium.summary(),
        "couplant_transmission": transmission and list(map(list, zip(wavelengths or (), transmission, strict=True))),
        "calibration": plan.calibration and plan.calibration.to_dict(),
        "device": plan.setup.device.type,
        "left_out": {},
        "arguments": {key: value for key, value in (arguments | settings).items() if value is not None},
    }


def image_of(plan: Plan, values: Any, provenance: dict[str, Any]) -> Image:
    scan = plan.scan
    return Image(
        values,
        plan.grid,
        wavelengths=scan.acquisition.wavelengths,
        frames=scan.frames,
        provenance=provenance,
        name=f"{scan.name} {provenance['method']}",
        source=scan.source,
    )

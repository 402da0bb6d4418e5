"""`train`: the one training loop."""

import math
import time
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from threading import Event
from typing import Any

import torch

import napari_pat
from napari_pat.core.errors import PatError
from napari_pat.core.image import Image
from napari_pat.core.labels import Labels
from napari_pat.core.progress import Progress, Steps, blocking, within
from napari_pat.nets.base import Network
from napari_pat.nets.irr_calibration import CALIBRATION_KEY
from napari_pat.nets.model import SUFFIX, Description, Model, load_model
from napari_pat.nets.raster import choose_downsampling
from napari_pat.nets.registry import Architecture, architecture
from napari_pat.physics.device import Device, choose_device, memory_errors
from napari_pat.physics.setup import Setup
from napari_pat.physics.turns import in_turn
from napari_pat.training import checkpoint
from napari_pat.training.dataset import Dataset
from napari_pat.training.labelled import Labelled
from napari_pat.training.run import DEFAULT_MINUTES, ENDLESS_EPOCH, Run
from napari_pat.training.trainer import Trainer

_CHECKS = 25  # validations in a run, at most
_CHECKPOINT_SECONDS = 60
_PATIENCE = 10  # steps in a row that are not finite


@dataclass(frozen=True)
class Snapshot:
    """The preview after each validation: the history, the best model so far and the latest image and labels."""

    history: list[tuple[int, float | None, float]]
    model: Model
    image: Image
    labels: Labels | None = None


@in_turn
@checkpoint.lock_output
def train_steps(
    network: str | Path | Model,
    data: Dataset,
    *,
    out: str | Path | None = None,
    overwrite: bool = False,
    stop: Event | None = None,
    device: Device = None,
    **options: Any,
) -> Steps[Model]:
    """Train a network, and return its best weights.

    Args:
        network: A network's name. To fine-tune, give "learned" (the shipped one), a model or a model's path.
        minutes, epochs: The budget; 5 minutes by default.
        out: A `.safetensors` file that always holds the best weights so far. After a kill, the same call resumes.
        overwrite: Replace a model that is at `out` already.
        stop: A `threading.Event`; setting it ends the run early, with its best weights.
        **options: The run's other settings, and the network's, as `build_network` takes them.
    """
    if not isinstance(data, Dataset):
        raise PatError(f"Training needs a pat.Dataset, not {type(data).__name__}.")
    parent = parent_of(network)
    given = {name: options.pop(name) for name in Run.model_fields if name in options}
    band = parent.description.conditioning if parent else {}
    run = Run.checked(band | {name: value for name, value in given.items() if value is not None}, "training")
    chosen = choose_device(device)
    module, description, data = _start(str(network), parent, data, run, options)
    trainer = Trainer(module, data, chosen, run.filters(), run.seed, fine_tuning=parent is not None)
    path = None if out is None else Path(out).expanduser()
    best = Model(description, trainer.weights(), path.stem if path else description.network, path)
    if path and parent and parent.path == path.resolve():
        raise PatError(f"{path.name} is the model that training starts from. Write the new one to another file.")
    best, log = checkpoint.resume(path, best, trainer, overwrite) if path else (best, checkpoint.Log())
    kept = f"The best weights so far are in {path}." if path else "Give `out` to keep the best weights on disk."
    size = run.batch or _batch(module.architecture, data) * (1 if chosen.type == "cpu" else 4)
    yield from data.prepare()

    def spent() -> float:
        if run.epochs:
            return min(1, log.examples / (run.epochs * (data.count or ENDLESS_EPOCH)))
        return min(1, log.seconds / (60 * (run.minutes or DEFAULT_MINUTES)))

    losses: list[float] = []
    checked_at, checked_step, saved_at = -math.inf, -math.inf, 0.0
    while True:
        began, ending = (time.monotonic(), time.process_time()), spent() == 1 or bool(stop and stop.is_set())
        snapshot = None
        with memory_errors(f"Lower `batch`, or use fewer pixels. {kept}"):
            # Counted in steps, not seconds, so that a budget in epochs always picks the same weights.
            if ending or (spent() - checked_at >= 1 / _CHECKS and log.steps - checked_step >= trainer.validation_gap):
                validation = trainer.validate(size)
                score = validation.score
                finite = [loss for loss in losses if math.isfinite(loss)]
                if not math.isfinite(score):
                    raise _diverged(log, kept)
                log.history.append((log.steps, sum(finite) / len(finite) if finite else None, score))
                if validation.dice is not None:
                    log.dice.append((log.steps, validation.dice))
                if log.best is None or score > log.best:
                    log.best, best = score, replace(best, weights=trainer.weights())
                record = asdict(log) | {"device": chosen.type, "threads": torch.get_num_threads()}
                if ending and description.classes and description.architecture["recognition"]:
                    calibration = yield from within(trainer.calibrate_steps(best, log.examples), 1, 1)
                    record[CALIBRATION_KEY] = calibration.model_dump()
                best = replace(
                    best, description=description.model_copy(update={"training": description.training | record})
                )
                snapshot, losses = Snapshot(list(log.history), best, validation.image, validation.labels), []
            else:
                losses.append(trainer.step(log.steps, size, spent()))
                log.steps, log.examples = log.steps + 1, log.examples + size
                if len(losses) >= _PATIENCE and not any(map(math.isfinite, losses[-_PATIENCE:])):
                    raise _diverged(log, kept)
        log.seconds += time.monotonic() - began[0]
        log.cpu_seconds += time.process_time() - began[1]
        if snapshot:
            checked_at, checked_step = spent(), log.steps
        if path and (snapshot or log.seconds - saved_at > _CHECKPOINT_SECONDS):
            checkpoint.save(path, best, description, trainer, log)
            saved_at = log.seconds
        message = f"step {log.steps}, best {log.best:.2f} dB" + (f", Dice {log.dice[-1][1]:.2f}" if log.dice else "")
        yield Progress(spent(), message, partial(replace, snapshot) if snapshot else None)
        if ending:
            if path and spent() == 1:
                checkpoint.checkpoint_of(path).unlink()
            return best


train = blocking(train_steps)


def _batch(settings: Architecture, data: Dataset) -> int:
    pixels = data.grid.size if data.grid else 64**2
    if settings.recognises:  # an image has only one class to teach
        # Few frames gain more from further steps than from larger batches of themselves.
        return max(2, min(8, 2**19 // pixels, len(data) // 2)) if settings.size == "small" else 2
    return min(8, max(1, 2**15 // pixels))


def _diverged(log: checkpoint.Log, kept: str) -> PatError:
    return PatError(f"Training diverged at step {log.steps}: the loss is not finite. Check the data's values. {kept}")


def parent_of(network: str | Path | Model) -> Model | None:
    """The model that is to be fine-tuned, or None for a network's name."""
    if isinstance(network, Model):
        return network
    if not isinstance(network, str | Path):
        raise PatError(f"Training needs a network's name, a model or its file, not a {type(network).__name__}.")
    if isinstance(network, Path) or network.lower().endswith(SUFFIX):
        return load_model(network)
    return load_model() if network == "learned" else None


def _start(
    name: str, parent: Model | None, data: Dataset, run: Run, settings: dict[str, Any]
) -> tuple[Network, Description, Dataset]:
    """The network to train, its description, and the data as it learns from them."""
    if parent is None:
        detectors = {"detectors": len(data.acquisition.detectors)} if data.acquisition else {}
        if (checked := architecture(name, settings)).recognises and isinstance(data, Labelled):
            settings = settings | {"classes": len(data.classes), "one_class": data.one_class}
            if checked.size == "small" and not settings.get("downsampling") and data.acquisition and data.grid:
                settings["downsampling"] = choose_downsampling(Setup(data.acquisition, data.grid, torch.device("cpu")))
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(run.seed)
            module = architecture(name, settings | detectors).build()
    elif settings:
        raise PatError(f"Fine-tuning keeps the model's architecture, so it takes no {', '.join(settings)}.")
    else:
        name, module = parent.description.network, parent.build()
    classes = _classes(name, data, parent) if module.architecture.recognises else {}
    data = data if classes else data.without_labels()
    description = Description(
        network=name,
        architecture=module.architecture.model_dump(),
        acquisition=data.acquisition.to_dict() if data.acquisition else None,
        grid=data.grid.to_dict() if data.grid else None,
        conditioning={"low_cut": run.low_cut, "high_cut": run.high_cut},
        classes=classes,
        training={
            "data": data.summary(),
            "run": run.model_dump(),
            "started_from": parent and {"name": parent.name, "digest": parent.digest},
            "version": napari_pat.__version__,
        },
    )
    return module, description, data


def _classes(name: str, data: Dataset, parent: Model | None) -> dict[int, str]:
    if not isinstance(data, Labelled):
        raise PatError(f"{name} learns from labels, and this data has none. Give it annotated scans, or 'artery'.")
    if parent and list(parent.description.classes.values()) != list(data.classes.values()):
        known, found = (", ".join(classes.values()) for classes in (parent.description.classes, data.classes))
        raise PatError(f"The model {parent.name} knows {known}, but the data has {found}. Train a new {name}.")
    return data.classes

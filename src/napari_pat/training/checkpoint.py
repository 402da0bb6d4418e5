"""What lies beside a model's file while it is trained, so that the same call can resume."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import wraps
from pathlib import Path

from napari_pat.core.errors import PatError, warn
from napari_pat.core.files import acquire_lock
from napari_pat.core.progress import P, Steps
from napari_pat.nets.model import Description, Model, check_model_name, read_tensors, write_tensors
from napari_pat.training.trainer import Trainer, part


@dataclass
class Log:
    """How far a run has come. A row of `history` is the step, the mean loss before it and the validation in dB.

    A recogniser also has a row of `dice` for each validation: the step, and the mean Dice.
    """

    steps: int = 0
    examples: int = 0
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    best: float | None = None
    history: list[tuple[int, float | None, float]] = field(default_factory=list)
    dice: list[tuple[int, float]] = field(default_factory=list)


def checkpoint_of(path: Path) -> Path:
    return path.with_suffix(".checkpoint")


def is_finished(path: Path) -> bool:
    """Whether a run has written this model and spent its budget."""
    return path.exists() and not checkpoint_of(path).exists()


def check_free(path: Path, overwrite: bool) -> None:
    """Raise unless a run may write a model here."""
    check_model_name(path)
    if is_finished(path) and not overwrite:
        raise PatError(f"{path} holds a model already. Choose another file, or overwrite it.")


def lock_output(job: Callable[P, Steps[Model]]) -> Callable[P, Steps[Model]]:
    """Make `job` exclude other runs from its keyword argument `out`, whose checkpoint they would resume and replace."""

    @wraps(job)
    def run_locked(*args: P.args, **kwargs: P.kwargs) -> Steps[Model]:
        if (out := kwargs.get("out")) is None:
            return (yield from job(*args, **kwargs))
        check_model_name(path := Path(str(out)).expanduser())
        lock_path = path.with_name(f".{path.name}.lock")
        with acquire_lock(lock_path, f"Another run is training {path.name}. Wait for it, or choose another file."):
            model = yield from job(*args, **kwargs)
        if is_finished(path):  # from now on `check_free` excludes other runs
            with suppress(OSError):
                lock_path.unlink()
        return model

    return run_locked


def save(path: Path, best: Model, job: Description, trainer: Trainer, log: Log) -> None:
    """The checkpoint goes first, as a model without one counts as finished."""
    state = trainer.state() | {f"best/{name}": values for name, values in best.weights.items()}
    write_tensors(checkpoint_of(path), state, json.dumps({"job": job.model_dump_json(), "log": asdict(log)}))
    write_tensors(path, best.weights, best.description.model_dump_json())  # `check_free` has allowed it


def resume(path: Path, fresh: Model, trainer: Trainer, overwrite: bool) -> tuple[Model, Log]:
    """The best model and the log of the run that was writing to `path`, if it is this one, or else a new start."""
    check_free(path, overwrite)
    if not checkpoint_of(path).exists():
        return fresh, Log()
    try:
        state, header = read_tensors(checkpoint_of(path))
        if (saved := json.loads(header))["job"] != fresh.description.model_dump_json():
            raise PatError(f"{path.name} is an unfinished run with other settings. Choose another file, or overwrite.")
    except PatError:
        if overwrite:
            return fresh, Log()
        raise
    trainer.restore(state)
    warn(f"Resuming {path.name} at step {saved['log']['steps']}.")
    return replace(fresh, weights=part(state, "best")), Log(**saved["log"])

"""Long work is a generator: each yield is progress, a preview and a place to cancel."""

from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, closing, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from functools import wraps
from inspect import signature
from typing import Any, ParamSpec, TypeVar, get_args

from napari_pat.core.errors import PatError
from napari_pat.core.memory import describe_memory_error, is_memory_error

P = ParamSpec("P")
T = TypeVar("T")


@dataclass(frozen=True)
class Progress:
    """How far a job is, from 0 to 1. `preview()` builds the result so far, and costs nothing unless called."""

    fraction: float
    message: str = ""
    preview: Callable[[], Any] | None = None


Steps = Generator[Progress, None, T]
# What stands in for a yield in work that is no generator.
Report = Callable[[Progress], object]
on_checkpoint: ContextVar[Callable[[], object]] = ContextVar("on_checkpoint", default=lambda: None)


def checkpoint() -> None:
    """A place to cancel in work that cannot yield, such as an operator. Whoever runs the job sets what it calls."""
    on_checkpoint.get()()


def finish(steps: Steps[T], report: Report | None = None) -> T:
    """Run a job to its end and return its result."""
    with closing(steps):
        while True:
            try:
                progress = next(steps)
            except StopIteration as end:
                result: T = end.value
                return result
            except (MemoryError, RuntimeError) as error:
                if is_memory_error(error):
                    raise PatError(describe_memory_error()) from error
                raise
            checkpoint()
            if report:
                report(progress)


def blocking(job: Callable[P, Steps[T]]) -> Callable[P, T]:
    """From `f_steps`, the function `f` that runs it to its end. It has the same arguments and help."""

    @wraps(job)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        return finish(job(*args, **kwargs))

    declared = signature(job)
    vars(run)["__signature__"] = declared.replace(return_annotation=get_args(declared.return_annotation)[-1])
    run.__name__ = run.__qualname__ = job.__name__.removesuffix("_steps")
    return run


def relay(
    steps: Steps[T],
    change: Callable[[Progress], Progress],
    during: Callable[[], AbstractContextManager[Any]] = nullcontext,
) -> Steps[T]:
    """Pass a job's progress on through `change`. `during()` holds while a step runs, and never between two."""
    with closing(steps):
        while True:
            try:
                with during():
                    progress = next(steps)
            except StopIteration as end:
                result: T = end.value
                return result
            yield change(progress)


def within(steps: Steps[T], start: float, stop: float, message: str = "") -> Steps[T]:
    """Run a job as the part of a larger one that lies between two fractions."""
    return relay(
        steps, lambda step: Progress(start + (stop - start) * step.fraction, message or step.message, step.preview)
    )

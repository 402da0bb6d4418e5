"""The pretraining loop: worker processes draw entries while the device trains on the newest ones."""

import itertools
import logging
import multiprocessing
import os
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch

from napari_pat.nets.model import Description, Model, load_model
from napari_pat.nets.muon import Muon
from napari_pat.nets.registry import UnrolledSettings
from napari_pat.nets.unrolled import Unrolled
from napari_pat.physics.device import Device, choose_device
from napari_pat.training.pretraining.examples import IMAGES_PER_SCANNER, REGIMES, Regime, draw_entry
from napari_pat.training.pretraining.step import EntryBuffer, TrainingStep

SHIPPED_SETTINGS = UnrolledSettings(
    stages=12, width=40, levels=3, noise_estimate="local", halve_dense=True, align_strides=True, restore_residual=True
)
_MUON_RATE, _ADAM_RATE, _WEIGHT_DECAY = 0.003, 2e-4, 0.04
_RAMP_STEPS = 100
_MAX_WORKERS = 14
_SAVE_INTERVAL = 30.0  # s
_LOGGER = logging.getLogger(__name__)


def pretrain(
    output: Path,
    seconds: float,
    *,
    initial: Path | None = None,
    rate_scale: float = 1.0,
    seed: int = 0,
    device: Device = None,
    settings: UnrolledSettings = SHIPPED_SETTINGS,
    regimes: Sequence[Regime] = REGIMES,
) -> Model:
    """Train for one learning-rate cycle of `seconds`, from the model file `initial` or from random weights.

    The weights are written to `output` at intervals, at the end and after an exception.
    """
    deadline, device = time.monotonic() + seconds, choose_device(device)
    worker_count = int(np.clip((os.cpu_count() or 1) - 2, 1, _MAX_WORKERS))
    context, rng = multiprocessing.get_context("spawn"), np.random.default_rng(seed)
    probabilities, task_numbers = [regime.probability for regime in regimes], itertools.count()
    pending: deque[tuple[EntryBuffer, Future[dict[str, np.ndarray]]]] = deque()
    executor = ProcessPoolExecutor(worker_count, context, torch.set_num_threads, (1,))

    def request_entry(buffer: EntryBuffer) -> None:
        pending.append((buffer, executor.submit(draw_entry, buffer.regime, (seed, next(task_numbers)))))

    def receive_entry() -> None:
        buffer, future = pending.popleft()
        buffer.add_entry(future.result())
        request_entry(buffers[rng.choice(len(buffers), p=probabilities)])

    buffers = [EntryBuffer(regime, device) for regime in regimes]
    for buffer in buffers * max(3 * worker_count // len(buffers), 1):
        request_entry(buffer)
    torch.manual_seed(seed)
    previous = load_model(initial) if initial else None
    network = (previous.build() if previous else settings.build()).to(device)
    assert isinstance(network, Unrolled)
    # Tensors, because a CUDA graph would keep the first value of a Python number.
    rates = [torch.zeros((), device=device) for _ in range(2)]
    inner, exits = network.split_parameters()
    adam = torch.optim.Adam(exits, rates[1], (0.9, 0.99), capturable=device.type == "cuda")
    optimizers = [Muon(inner, rates[0], weight_decay=_WEIGHT_DECAY), adam]
    cycle = {"seed": seed, "seconds": seconds, "rate_scale": rate_scale, "steps": 0, "examples": 0}
    cycles = [*(previous.description.training.get("cycles", []) if previous else []), cycle]

    def save_model() -> Model:
        name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
        training = {"images": "procedural", "arrays": "random", "device": name, "cycles": cycles}
        description = Description(network="unrolled", architecture=network.architecture.model_dump(), training=training)
        # The layers train in bfloat16, so half precision loses nothing and halves the file.
        weights = {key: values.half().cpu().contiguous().numpy() for key, values in network.state_dict().items()}
        model = Model(description, weights)
        model.save(output, overwrite=True)
        return model

    try:
        training_steps = []
        for buffer in buffers:
            while not buffer.written_count:
                receive_entry()
            training_steps.append(TrainingStep(network, optimizers, buffer))
            _LOGGER.info("prepared %s, %.0f s left", buffer.regime, deadline - time.monotonic())
        start = save_time = time.monotonic()
        while (now := time.monotonic()) < deadline or not cycle["steps"]:
            fraction = min((now - start) / max(deadline - start, 1e-9), 1)
            factor = rate_scale * network.rate(fraction) * min((cycle["steps"] + 1) / _RAMP_STEPS, 1)
            for rate, peak_rate in zip(rates, (_MUON_RATE, _ADAM_RATE), strict=True):
                rate.fill_(factor * peak_rate)
            index = rng.choice(len(regimes), p=probabilities)
            training_steps[index]()
            cycle["steps"] += 1
            cycle["examples"] += regimes[index].scanner_count * IMAGES_PER_SCANNER
            if pending[0][1].done():
                receive_entry()
            if now > save_time + _SAVE_INTERVAL:
                save_time = now
                save_model()
                scores = ", ".join(f"{float(step.psnr):.2f}" for step in training_steps)
                entry_count = sum(buffer.written_count for buffer in buffers)
                _LOGGER.info(
                    "%.0f %%: step %d, %d scanners, PSNR %s", 100 * fraction, cycle["steps"], entry_count, scores
                )
    finally:
        executor.shutdown(wait=False, cancel_futures=True)
        model = save_model()
    return model

"""Every call that computes gives the CPU's result on each GPU that is present, and on a pretend one."""

import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import cache, partial
from importlib.resources import files
from itertools import groupby
from pathlib import Path
from threading import Event
from unittest.mock import Mock, patch

import numpy as np
import pretend_gpu
import pytest
import torch
import yaml

import napari_pat as pat
from napari_pat.core.progress import Progress, finish
from napari_pat.methods.reconstruction import reconstruct_steps
from napari_pat.methods.registry import METHODS
from napari_pat.methods.residual import data_residual_steps, left_out_score_steps, residual_image_steps
from napari_pat.nets.registry import NETWORKS
from napari_pat.physics import device as devices
from napari_pat.physics import light, light_sources, turns
from napari_pat.physics.device import choose_device
from napari_pat.training.loop import train_steps

ROOT, PRETEND = Path(__file__).parents[1], pretend_gpu.NAME
GRID, VOLUME = pat.Grid((14, 18), 4e-4, (4e-4, 0)), pat.Grid((6, 7, 8), 4e-4)
RING = pat.array("ring", elements=12, radius=5e-3, sampling_rate=5e6, sound_speed=1500, wave_model="2d")
RING = RING.replace(field_of_view=GRID)
FACING = RING.replace(directions=-RING.detectors, wave_model="slice", impulse_response=np.array([0.2, 1, -0.3]))
CATHETER = RING.replace(detectors=RING.detectors / 10, directions=RING.detectors, samples=16)
CLOUD = pat.Acquisition(
    detectors=3e-3 * np.concatenate([np.eye(3), -np.eye(3)]),
    sampling_rate=5e6,
    samples=20,
    sound_speed=1500,
    wave_model="3d",
    field_of_view=VOLUME,
)
SQUARE = 1.6e-3 * np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])


def blobs(grid, frames):
    centres = np.random.default_rng(0).uniform(-8e-4, 8e-4, (frames, *[1] * grid.ndim, grid.ndim))
    return pat.Image(np.exp(-np.square((grid.points() - centres) / 8e-4).sum(-1)), grid)


def tissue(grid):
    inside = blobs(grid, 1).values[0, 0]
    return pat.Medium(sound_speed=1500 + 60 * inside, density=1000 + 100 * inside, attenuation=0.5)


@cache
def scan(array=RING, frames=1):
    return pat.simulate(blobs(array.field_of_view, frames), array, snr=30, device="cpu")


def simulated(array, device, **options):
    return [pat.simulate(blobs(array.field_of_view, 2), array, snr=30, device=device, **options).signals]


def reconstructed(method, device, array=RING, frames=1, **options):
    """With every preview, as the viewer asks for them."""
    job = reconstruct_steps(scan(array, frames), method, device=device, **options)
    image = finish(job, lambda step: step.preview and step.preview())
    return [image, image.provenance.get("residual", 0)]


def residuals(device):
    image = pat.reconstruct(scan(), device="cpu")
    jobs = [check(scan(), image, device=device) for check in (data_residual_steps, residual_image_steps)]
    return map(finish, [*jobs, left_out_score_steps(scan(), keep=2, device=device)])


def unmixed(device, **settings):
    values = np.random.default_rng(0).uniform(1, 1.2, (2, 3, *GRID.shape))
    maps = pat.unmix(pat.Image(values, GRID, wavelengths=[700, 760, 850]), device=device, **settings)
    return [np.asarray(image) for image in (maps.so2, maps.total_hb, maps.residual)]


def lit(source, device):
    found = light.transport(VOLUME, getattr(light_sources, source)(), 400, 500, 0.5, photons=30_000, device=device)
    return [found.fluence.sum((0, 2)), found.escaped]


def labelled(array):
    labels = 1 + (blobs(GRID, 2).values[:, 0] > 0.5)
    return pat.Dataset.labelled(scan(array, 2), labels, classes={1: "other", 2: "blob"})


def flawed():
    return pat.Dataset.simulated("discs", RING, grid=GRID, count=2, flaws=1, in_vivo=1)


def trained(network, data, device, array=RING, **options):
    """One step, then what the model makes of a scan."""
    model = pat.train(network, data(), epochs=1, batch=2, device=device, **options)
    (_, _, before), (steps, loss, after) = model.description.training["history"]
    assert steps == 1 and after != before
    if model.description.classes:
        found = pat.recognize(scan(array), model, device=device)
        return [[before, loss, after], found.image, found.table["confidence"]]
    return [[before, loss, after], pat.reconstruct(scan(array), model, device=device)]


def resumed(device):
    with tempfile.TemporaryDirectory() as folder:
        options, stop = {"epochs": 2, "batch": 2, "out": Path(folder, "m.safetensors"), "device": device}, Event()
        job = train_steps("unet", flawed(), stop=stop, **options)
        finish(job, lambda step: step.message.startswith("step 1") and stop.set())
        with pytest.warns(pat.PatWarning, match="Resuming .* step 1"):
            return [pat.train("unet", flawed(), **options).description.training["history"][-1]]


def recognized(device):
    found = pat.recognize(pat.read(ROOT / "sample_data" / "artery.pat"), device=device)
    return [found.image, found.table["confidence"], np.count_nonzero(found.labels.values > 1)]


FEW = {"model-based": {"iterations": 3}, "tv": {"iterations": 3}}
PHYSICS = {
    **{name: partial(reconstructed, name, **FEW.get(name, {})) for name in METHODS if name != "learned"},
    "envelope of a stack": partial(reconstructed, "backprojection", array=FACING, frames=3, envelope=True),
    "tv of a stack": partial(reconstructed, "tv", array=FACING, frames=3, weight=0.01, iterations=3, exclude=[2]),
    "a fit that stops itself": partial(reconstructed, "model-based"),
    "unfiltered envelope": partial(reconstructed, "backprojection", filtered=False, envelope=True),
    "a symmetric array": partial(reconstructed, "tv", iterations=2, grid=pat.Grid((420, 420), 2e-5)),
    "two speeds": partial(reconstructed, "backprojection", body_speed=1560, outline=SQUARE),
    "a found outline": partial(reconstructed, "backprojection", body_speed=1560, grid=pat.Grid((30, 30), 2e-4)),
    "a fit in a medium": partial(reconstructed, "model-based", medium=tissue(GRID), iterations=1),
    "time reversal in a medium": partial(reconstructed, "time-reversal", array=FACING, medium=tissue(GRID)),
    "rays in a volume": partial(reconstructed, "backprojection", array=CLOUD, body_speed=1560, outline=SQUARE / 2),
    "tv of a volume": partial(reconstructed, "tv", array=CLOUD, iterations=2),
    "simulate by arcs": partial(simulated, FACING.replace(element_width=5e-4), solver="arc"),
    "simulate by k-space": partial(simulated, FACING, medium=tissue(GRID)),
    "simulate a volume by k-space": partial(simulated, CLOUD, solver="kspace"),
    "residuals": residuals,
    "unmix": unmixed,
    "unmix lazily with any sign": partial(unmixed, lazy=True, nonnegative=False),
}
SMALL = {"unrolled": {"stages": 2}, "dgd": {"stages": 2, "greedy": False}, "y-net": {"inputs": "tr+raw"}}
LEARNED = {
    "learned": partial(reconstructed, "learned"),
    "recognize": recognized,
    **{name: partial(trained, name, flawed, **SMALL.get(name, {})) for name in NETWORKS if name != "irr-net"},
    "irr-net": partial(trained, "irr-net", partial(labelled, RING)),
    "irr-net on a catheter": partial(trained, "irr-net", partial(labelled, CATHETER), array=CATHETER, units=2),
    "resuming": resumed,
    "fine-tuning": partial(trained, "learned", lambda: pat.Dataset.of_scans(scan(RING, 2), target=None)),
}
LIGHT = {source: partial(lit, source) for source in ("CentralSource", "TopLight", "SurroundLight")}
CASES = PHYSICS | LEARNED | LIGHT
# A GPU's convolutions round to fewer bits, and it draws other photons.
TOLERANCES = dict.fromkeys(PHYSICS, 1e-4) | dict.fromkeys(LEARNED, 1e-2) | dict.fromkeys(LIGHT, 5e-2)


def computed(case, device):
    # The reference is float32, also on a CPU that trains in bfloat16.
    with patch("torch.cpu._is_avx512_bf16_supported", lambda: False):
        return [np.asarray(values, float) for values in CASES[case](device=device)]


def assert_agree(found, expected, tolerance):
    for values, reference in zip(found, expected, strict=True):
        np.testing.assert_allclose(values, reference, rtol=0, atol=tolerance * np.nanmax(np.abs(reference)))


@pytest.fixture(scope="module", autouse=True)
def _no_preferred_device():
    with pytest.MonkeyPatch.context() as changes:
        changes.delenv("NAPARI_PAT_DEVICE", raising=False)
        yield


@pytest.mark.skipif(os.environ.get("NAPARI_PAT_DEVICE") == "cpu", reason="NAPARI_PAT_DEVICE rules out the GPUs")
@pytest.mark.parametrize("device", ["cuda", "mps"])
def test_a_real_gpu_gives_the_cpus_results(device):
    try:
        choose_device(device)
    except pat.PatError as error:
        pytest.skip(str(error))
    failures = {}
    for case, tolerance in TOLERANCES.items():
        try:
            assert_agree(computed(case, device), computed(case, "cpu"), tolerance)
        except Exception as error:
            failures[case] = error
    if failures:
        raise ExceptionGroup(", ".join(failures), list(failures.values()))


def start_pretending():
    """Make the pretend GPU the default, in a process that behaves as on a Mac."""
    pretend_gpu.install(may_run=lambda: turns.holder is not None)
    devices.KINDS, turns.NEEDED = (PRETEND, "cpu"), True
    torch.set_num_threads(1)


@pytest.fixture(scope="module")
def pretending():
    """Call a function in the process that has the pretend GPU."""
    child = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), start_pretending)
    with pytest.MonkeyPatch.context() as changes, child:
        changes.syspath_prepend(ROOT)  # where the child finds this module
        yield lambda *call: child.submit(*call).result()


def on_both(case):
    pretend_gpu.ran.clear()
    expected = computed(case, "cpu")
    assert not pretend_gpu.ran, "Asked for the CPU, it used the GPU."
    if case not in LIGHT:
        return computed(case, PRETEND), expected, dict(pretend_gpu.ran)
    # Of the GPUs, only CUDA traces light.
    with patch.object(pretend_gpu, "MISSING_TYPES", ()):
        return turns.in_turn(computed)(case, PRETEND), expected, dict(pretend_gpu.ran)


@cache
def operators():
    """Torch's own list of its operators, by name."""
    text = (files("torchgen") / "packaged/ATen/native/native_functions.yaml").read_text(encoding="utf-8")
    return {entry["func"].partition("(")[0]: entry for entry in yaml.load(text, yaml.CSafeLoader)}


def has_kernel(name, backend):
    entry = operators()[name]
    if delegate := entry.get("structured_delegate"):
        return has_kernel(delegate, backend) or backend in _backends(entry)
    generated = backend == "CUDA" and "ufunc_inner_loop" in entry
    return generated or any(key == backend or key.startswith("Composite") for key in _backends(entry) or ["Composite"])


def _backends(entry):
    return [key.strip() for keys in entry.get("dispatch", ()) for key in keys.split(",")]


@pytest.mark.parametrize("case", CASES)
def test_the_pretend_gpu_agrees_and_real_ones_have_its_operators(pretending, case):
    found, expected, ran = pretending(on_both, case)
    assert_agree(found, expected, 1e-4)
    assert ran["download"], "Asked for the GPU, it used the CPU."
    # In torch 2.11, MPS lacks this one. Only an irr-net of several units trains with it, and `memory_errors` explains.
    names = ran.keys() - {"upload", "download"} - ({"grid_sampler_2d_backward"} if "catheter" in case else set())
    for backend in ["CUDA"] if case in LIGHT else ["CUDA", "MPS"]:
        assert not [name for name in names if not has_kernel(name, backend)], backend


def test_an_operator_without_a_kernel_is_noticed():
    assert has_kernel("mkldnn_max_pool2d", "MkldnnCPU") and not has_kernel("mkldnn_max_pool2d", "CUDA")
    assert has_kernel("cudnn_convolution", "CUDA") and not has_kernel("cudnn_convolution", "MPS")


MISTAKES = {
    "add a CPU tensor": (lambda x: x + torch.ones(2), "is on the CPU"),
    "join a CPU tensor": (lambda x: torch.cat([x, x.cpu()]), "is on the CPU"),
    "add into a CPU number": (lambda x: torch.zeros(()).add_(x.sum()), "is on the CPU"),
    "select by CPU indices": (lambda x: x.index_select(0, torch.tensor([0])), "is on the CPU"),
    "index a CPU tensor": (lambda x: torch.ones(2)[x.long()], "is on the CPU"),
    "numpy": (lambda x: x.numpy(), "numpy"),
    "a CPU generator": (lambda x: torch.rand(2, generator=torch.Generator(), device=x.device), "CPU generator"),
    "float64": (lambda x: torch.tensor(np.ones(2), device=x.device), "no torch.float64"),
    "complex128": (lambda x: x.to(torch.complex128), "no torch.complex128"),
    "channels last": (lambda x: torch.max_pool2d(x.contiguous(memory_format=torch.channels_last), 2), "channels"),
    "five axes": (lambda x: torch.fft.rfft(x[None]), "four axes"),
    "an imaginary mean": (lambda x: torch.fft.irfft(1j * x), "real signal"),
}


@turns.in_turn
def make_mistake(name):
    MISTAKES[name][0](torch.ones(2, 2, 2, 2, device=PRETEND))


@pytest.mark.parametrize("name", MISTAKES)
def test_the_pretend_gpu_refuses(pretending, name):
    with pytest.raises((RuntimeError, TypeError), match=MISTAKES[name][1]):
        pretending(make_mistake, name)


@turns.in_turn
def mix_as_torch_allows():
    x = torch.arange(3.0, device=PRETEND, requires_grad=True)
    with torch.autocast(PRETEND, torch.bfloat16):
        (x[torch.tensor([2])].square() * torch.tensor(5.0)).sum().backward()
    return x.grad.device.type, x.grad.tolist()


def test_the_pretend_gpu_takes_the_cpus_numbers_and_indices_but_no_work_out_of_turn(pretending):
    assert pretending(mix_as_torch_allows) == (PRETEND, [0, 0, 20])
    with pytest.raises(RuntimeError, match="out of turn"):
        pretending(partial(torch.ones, 2, device=PRETEND))


def test_threads_take_turns_step_by_step(monkeypatch):
    monkeypatch.setattr(turns, "NEEDED", True)
    log = []

    @turns.in_turn
    def job(name):
        for _ in range(20):
            log.append(name)
            time.sleep(1e-3)
            turns.in_turn(log.append)(name)
            yield Progress(0)
        return name

    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(lambda name: finish(job(name)), "ab")) == ["a", "b"]
    assert log[::2] == log[1::2] and len(list(groupby(log))) > 2


def test_a_gpu_that_cannot_compute_is_passed_over_unless_it_is_asked_for(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    fault = RuntimeError("CUDA error: no kernel image is available for execution on the device\nFor debugging...")
    monkeypatch.setattr(devices, "_try_out", Mock(side_effect=fault))
    with pytest.warns(pat.PatWarning, match=r"no kernel image .* device\)\. The CPU is used"):
        assert choose_device() == torch.device("cpu")
    with pytest.raises(pat.PatError, match=r"no kernel image.*Choose 'cpu'"):
        choose_device("cuda")


@pytest.mark.parametrize(("version", "kind"), [(14, "cpu"), (15, "mps")])
def test_apples_gpu_is_chosen_from_macos_15(monkeypatch, version, kind):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.mps, "device_count", lambda: 1)
    monkeypatch.setattr(torch.backends.mps, "is_macos_or_newer", lambda major, minor: version >= major)
    monkeypatch.setattr(devices, "_try_out", Mock())
    assert choose_device().type == kind
    monkeypatch.setenv("NAPARI_PAT_DEVICE", "cpu")
    assert [choose_device(asked).type for asked in (None, "auto", kind)] == ["cpu", "cpu", kind]


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (RuntimeError("Invalid buffer size: 20.00 GiB"), "out of memory. Use less"),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED"), "out of memory. Use less"),
        (NotImplementedError("'take' is not implemented for the MPS device. If"), "MPS device. Update PyTorch"),
    ],
)
def test_a_gpus_failure_is_explained(error, message):
    with pytest.raises(pat.PatError, match=message), devices.memory_errors("Use less."):
        raise error

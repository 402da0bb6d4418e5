"""The coarse-to-fine solver, against FISTA from zero and against itself in other batches."""

from itertools import islice

import numpy as np
import pytest
import torch
from numpy.linalg import norm

import napari_pat as pat
from napari_pat.core.progress import finish
from napari_pat.methods import iterative
from napari_pat.methods.model_based import ModelBased
from napari_pat.methods.tv import TV
from napari_pat.optim.primal_dual import PrimalDual, SquaredGradient
from napari_pat.physics import pyramid
from napari_pat.physics.conditioning import Filters
from napari_pat.physics.descent import descend
from napari_pat.physics.fit import Fit, normalised
from napari_pat.physics.setup import Setup

RING = pat.array("ring", elements=23, radius=8e-3, sampling_rate=10e6, sound_speed=1500)
BOWL = pat.array("hemisphere", elements=40, radius=8e-3, sampling_rate=6e6, sound_speed=1500)
PLANE, VOLUME = pat.Grid((31, 36), 3e-4, (2e-4, 0)), pat.Grid((12, 13, 14), 5e-4)


@pytest.fixture(autouse=True)
def _coarsen_small_grids(monkeypatch):
    monkeypatch.setattr(pyramid, "_MIN_PAIRS", 0)
    monkeypatch.setattr(pyramid, "_MIN_SIDE", 6)


def simulate_discs(acquisition, grid, count=1):
    """Return signals and their set-up."""
    centres = np.random.default_rng(0).uniform(-1.5e-3, 1.5e-3, (count, 2, *[1] * grid.ndim, grid.ndim))
    truth = pat.Image((norm(grid.points() - centres, axis=-1) < 1.4e-3).sum(1), grid)
    signals = torch.tensor(pat.simulate(truth, acquisition, snr=25, seed=0, device="cpu").signals[:, 0])
    return signals, Setup(acquisition, grid, torch.device("cpu"))


def solve_with_fista(fit, signals):
    data, scale = normalised(fit.data(signals))
    iterates = descend(fit, data, lambda x, _: x.clamp_(min=0), 0.15 * float(fit.sensitivity.mean()))
    return next(islice(iterates, 200, None))[0] * scale


@pytest.mark.parametrize(("acquisition", "grid"), [(RING, PLANE), (BOWL, VOLUME)])
def test_model_based_stops_within_two_per_cent_of_the_minimiser(acquisition, grid):
    signals, setup = simulate_discs(acquisition, grid)
    expected = solve_with_fista(Fit.of(setup), signals)
    assert len(pyramid.build_pyramid(Fit.of(setup))) > 1
    assert norm(finish(ModelBased().steps(signals, setup)).images - expected) < 0.02 * norm(expected)
    assert norm(finish(ModelBased(iterations=150).steps(signals, setup)).images - expected) < 1e-3 * norm(expected)


def test_the_solver_recovers_from_dual_steps_that_are_far_too_large():
    signals, setup = simulate_discs(RING, PLANE)
    fit, (data, scale) = Fit.of(setup), normalised(Fit.of(setup).data(signals))
    solver = PrimalDual(fit, fit.adjoint, fit.sensitivity, 10 * pyramid.Level(fit).dual_steps)
    state, weights = solver.start(torch.zeros(1, *PLANE.shape), data), torch.tensor([0.15 * fit.sensitivity.mean(), 0])
    for _ in range(150):
        state = solver.step(state, SquaredGradient(), data, weights)
    expected = solve_with_fista(fit, signals)
    assert norm(state.x * scale - expected) < 0.02 * norm(expected)


@pytest.mark.parametrize("method", [ModelBased(), TV(), TV(iterations=6)])
def test_a_plane_depends_on_neither_its_batch_nor_the_iterations_in_a_graph(monkeypatch, method):
    signals, setup = simulate_discs(RING, PLANE, 2)
    expected = torch.cat([finish(method.steps(plane[None], setup)).images for plane in signals])
    monkeypatch.setattr(iterative, "can_capture", lambda *_: True)
    images = finish(method.steps(torch.cat([signals, 0 * signals[:1]]), setup)).images
    assert norm(images[:2] - expected) < 1e-4 * norm(expected)
    assert not images[2].any()


def test_a_high_pass_does_not_let_the_level_drift():
    signals, setup = simulate_discs(RING.replace(band=(5e5, 3e6)), PLANE)
    stopped, converged = (finish(ModelBased(iterations=n).steps(signals, setup)).images for n in (None, 300))
    assert float(stopped.sum()) == pytest.approx(float(converged.sum()), rel=0.05)


def test_coarsening_ends_at_pixels_too_large_for_the_pass_band():
    assert len(pyramid.build_pyramid(Fit(Setup(RING, PLANE, torch.device("cpu"), Filters(low=2.3e6))))) == 1


@pytest.mark.parametrize("shape", [(24, 25), (13, 14, 15)])
def test_prolongation_keeps_a_ramp_in_place(shape):
    grid = pat.Grid(shape, 3e-4)
    coarse = pyramid.build_pyramid(Fit(Setup(RING if len(shape) == 2 else BOWL, grid, torch.device("cpu"))))[1]
    slopes, interior = np.arange(1, grid.ndim + 1) * 1e3, (slice(3, -3),) * grid.ndim
    prolonged = coarse.prolong(torch.tensor(coarse.fit.grid.points() @ slopes).float()[None])[0]
    np.testing.assert_allclose(prolonged[interior], (grid.points() @ slopes)[interior], atol=1e-4)

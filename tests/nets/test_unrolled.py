import numpy as np
import pytest
import torch

import napari_pat as pat
from napari_pat.nets.model import Description, Model
from napari_pat.physics.setup import Setup

GRID = pat.Grid((22, 27), 2e-4)
RING = pat.Acquisition(
    detectors=0.005 * np.column_stack([np.cos(np.arange(12) * np.pi / 6), np.sin(np.arange(12) * np.pi / 6)]),
    sampling_rate=10e6,
    samples=70,
    sound_speed=1500,
    field_of_view=GRID,
)
SIGNALS = np.asarray(pat.simulate(pat.Image(np.pad(np.ones((5, 3)), ((6, 11), (14, 10))), GRID), RING).signals)[0]


def run_released_architecture():
    """Run seeded random weights under the header that version 0.1.0 wrote."""
    architecture = {"size": "small", "detectors": None, "stages": 3}
    shapes = {name: values.shape for name, values in pat.build_network("unrolled", **architecture).state_dict().items()}
    rng = np.random.default_rng(0)
    weights = {name: rng.normal(0, 0.04, shapes[name]).astype(np.float32) for name in sorted(shapes)}
    model = Model(Description(network="unrolled", architecture=architecture), weights)
    return np.asarray(pat.reconstruct(pat.Scan(SIGNALS, RING), model, smoothness=2, calibration=None))[0, 0]


def test_a_released_model_gives_its_released_result():
    image = run_released_architecture()
    # Computed by version 0.1.0.
    expected = [0.0472, 0.248, 0.1329, 0.952, 1.2883, 1.051, 0.5826, 0.0]
    np.testing.assert_allclose([image.mean(), *image[8, 12:19]], expected, atol=2e-3)


@pytest.mark.parametrize(("left_out", "expected"), [((), [1, 3]), ((0, 5), [0, 1, 2, 3])])
def test_a_dense_array_takes_every_second_stage_and_ends_on_the_last(left_out, expected):
    network = pat.build_network("unrolled", stages=4, width=8, levels=3, noise_estimate="local", halve_dense=True)
    called = []
    for index, stage in enumerate(network.stages):
        stage.register_forward_hook(lambda *_, index=index: called.append(index))
    network(torch.tensor(SIGNALS), Setup(RING, pat.Grid((22, 23), 2e-4), torch.device("cpu"), left_out=left_out))
    assert called == expected

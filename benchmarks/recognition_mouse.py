"""A minute of training on three sections of the real mouse, scored on others. Needs NAPARI_PAT_DATA and 2 cores.

A section is the mouse's model-based image, deformed at random and simulated in its own array with noise at 30 dB.
"""

import numpy as np
from harness import conclude, data_folder, report
from scipy.ndimage import gaussian_filter, map_coordinates
from skimage.draw import polygon2mask

import napari_pat as pat

# Model-labelled outlines, as (x, y) pixels. Later ones cover earlier ones.
OUTLINES = {
    "body": [
        *[(84, 78), (105, 96), (130, 94), (165, 57), (205, 45), (245, 44), (290, 78), (302, 120), (283, 175)],
        *[(295, 225), (270, 270), (205, 305), (150, 315), (115, 280), (68, 218), (50, 172), (37, 140), (50, 105)],
    ],
    "tumour": [(165, 62), (243, 48), (286, 80), (297, 122), (275, 174), (220, 170), (182, 145), (160, 95)],
    "limb": [(82, 84), (103, 102), (100, 125), (60, 168), (42, 142), (52, 108)],
    "spine": [(140, 102), (165, 130), (168, 160), (140, 166), (114, 160), (114, 130)],
}
CLASSES = dict(enumerate(["other", *OUTLINES], 1))


def draw_labels(grid):
    values = np.ones(grid.shape, np.uint8)
    for number, outline in enumerate(OUTLINES.values(), 2):
        values[polygon2mask(grid.shape, np.fliplr(outline))] = number
    return values


def simulate_section(image, acquisition, seed):
    """Return a labelled scan of `image`: rotated by up to 30°, scaled, shifted, warped and unevenly brightened."""
    rng, grid = np.random.default_rng(seed), image.grid

    def draw_smooth_field():
        field = gaussian_filter(rng.normal(size=grid.shape), 30)
        return (field - field.mean()) / field.std()

    center = (grid.shape[0] - 1) / 2
    y, x = np.indices(grid.shape) - center
    points = (x + 1j * y) * rng.uniform(1, 1.2) * np.exp(1j * np.radians(rng.uniform(-30, 30)))
    points += complex(*rng.uniform(-12, 12, 2)) + 5 * (draw_smooth_field() + 1j * draw_smooth_field())
    coordinates, labels = [points.imag + center, points.real + center], draw_labels(grid)
    body = image.values[0, 0].clip(min=0) * gaussian_filter(1.0 * (labels > 1), 3)
    pressure = map_coordinates(body, coordinates, order=1) * np.exp(0.15 * draw_smooth_field())
    scan = pat.simulate(pat.Image(pressure, grid), acquisition, snr=30, seed=seed)
    warped = pat.Labels(map_coordinates(labels, coordinates, order=0, cval=1), grid, classes=CLASSES)
    return scan.replace(layers={"labels": warped}, name=f"section {seed}")


if __name__ == "__main__":
    mouse = pat.read(data_folder() / "ithera" / "Scan_9")
    image = pat.reconstruct(mouse, "model-based")
    sections = [simulate_section(image, mouse.acquisition, seed) for seed in range(100, 108)]
    model = pat.train("irr-net", pat.Dataset.labelled(sections[:3]), minutes=1)
    scores = pat.score(model, pat.Dataset.labelled(sections[3:]))
    print(scores.by_class()["dice"].round(3).to_string(), end="\n\n")
    report("Mean Dice on five other sections, after three", scores.summary()["dice"], at_least=0.85)
    real = pat.Dataset.labelled(mouse, draw_labels(image.grid), classes=CLASSES)
    dice = pat.score(pat.train("irr-net", real, minutes=1), real).summary()["dice"]
    report("Mean Dice on the real frame, after itself", dice, at_least=0.85)
    conclude()

"""The shipped network's image quality beside TV's. Give a model's file to score that on the two test sets instead.

`--picture FILE` draws the mice, with a square-root display.
"""

import sys
from functools import partial

import numpy as np
from harness import conclude, data_folder, report
from scipy.ndimage import maximum_filter
from scipy.stats import spearmanr
from skimage.feature import peak_local_max
from skimage.filters import difference_of_gaussians
from skimage.transform import downscale_local_mean

import napari_pat as pat
from napari_pat.methods.residual import left_out_score

WEIGHTS = (0.0005, 0.0015, 0.004, 0.01, 0.025, 0.06, 0.15)


def scores(scan, truth, method, **settings):
    table = pat.evaluate(pat.reconstruct(scan, method, grid=truth.grid, **settings), truth)
    return table["psnr"].mean(), table["ssim"].mean()


def lead_over_tv(scan, truth):
    """In dB, over TV with the weight that is best for these very images."""
    best = max(scores(scan, truth, "tv", weight=weight)[0] for weight in (None, *WEIGHTS))
    return scores(scan, truth, "learned")[0] - best


def test_set(name):
    with np.load(data_folder() / "sparse_ring" / f"{name}.npz") as file:
        ring = pat.array("hsu").replace(detectors=file["detectors"])
        return pat.Scan(file["signals"], ring), pat.Image(file["truth"] / 255, ring.field_of_view)


def test_sets(method, targets):
    for name, (least_psnr, least_ssim) in targets.items():
        psnr, ssim = scores(*test_set(name), method)
        report(f"{method}, {name}: PSNR", psnr, "dB", at_least=least_psnr)
        report(f"{method}, {name}: SSIM", ssim, at_least=least_ssim)


def other_arrays():
    """Signals from the wave solver on pixels of half the size, so that neither method is given its own model."""
    grid, fine = pat.Grid((96, 96), 1e-4), pat.Grid((192, 192), 5e-5)
    drawn = pat.phantom("vessels", fine, seed=900, count=4, width=7)
    truth = pat.Image(downscale_local_mean(drawn.values, (1, 1, 2, 2)), grid)
    common = {"sampling_rate": 40e6, "wave_model": "2d"}
    line = pat.array("line", elements=64, pitch=2e-4, **common)
    arrays = {
        "an arc of 180°, 48 elements": pat.array("arc", elements=48, radius=7.5e-3, **common),
        "a line, 64 elements": line.replace(detectors=line.detectors - (0, 5.5e-3)),
        "a ring, 192 elements": pat.array("ring", elements=192, radius=7.5e-3, **common),
    }
    for name, array in arrays.items():
        signals = pat.simulate(drawn, array, solver="kspace", snr=24).signals
        scan = pat.Scan(signals, array.replace(field_of_view=grid))
        report(f"Over the best TV on {name}", lead_over_tv(scan, truth), "dB", at_least=2)


def noise_sweep():
    scan, truth = test_set("vessels")
    truth = truth.select(frames=range(5))
    for snr in (12, 18, 24, 32, 40):
        lead = lead_over_tv(pat.simulate(truth, scan.acquisition, snr=snr), truth)
        report(f"Over the best TV at {snr} dB", lead, "dB", at_least=0)


def report_uncertainty():
    for name in ("vessels", "retina"):
        scan, truth = (item.select(frames=range(10)) for item in test_set(name))
        error = np.abs(pat.reconstruct(scan, "learned").values - truth.values)
        uncertainty = pat.estimate_uncertainty(scan).values
        correlations = [spearmanr(a.ravel(), b.ravel()).statistic for a, b in zip(uncertainty, error, strict=True)]
        report(f"Uncertainty against the error, {name}: rank correlation", np.mean(correlations), at_least=0.6)
        report("  ratio of their norms", np.linalg.norm(uncertainty) / np.linalg.norm(error))


def load_mice():
    """`Scan_9` is cut to samples 600 to 1600, on pixels of 100 µm that carry 7.3 MHz."""
    full = pat.read(data_folder() / "ithera" / "Scan_9")
    cut = full.acquisition.replace(samples=1000, start_time=600 / 40e6, field_of_view=pat.Grid((256, 256), 100e-6))
    return {
        "Scan_9": pat.Scan(full.signals[..., 600:1600], cut),
        "ring512": pat.read(data_folder() / "ring512" / "mouse.npz"),
    }


def reconstruct_subset(scan, method, keep):
    """Reconstruct from every `keep`-th detector."""
    exclude = np.flatnonzero(np.arange(len(scan.acquisition.detectors)) % keep)
    return pat.reconstruct(scan, method, grid=scan.acquisition.field_of_view, exclude=exclude).values[0, 0]


def compute_vessel_recall(image, reference):
    """Return the fraction of the 50 strongest peaks of `reference` that keep a third of their contrast in `image`."""
    contrast, expected = (difference_of_gaussians(values, 1.2, 4) for values in (image, reference))
    peaks = tuple(peak_local_max(expected, 5, num_peaks=50).T)
    return np.mean(maximum_filter(contrast, 3)[peaks] > expected[peaks] / 3)


def compute_mean_errors(image, reference):
    """Return the relative differences of the means of 32² blocks, over the brighter half of the blocks."""
    actual, expected = (downscale_local_mean(values[:256, :256], 32) for values in (image, reference))
    return np.abs(actual / expected - 1)[expected > np.median(expected)]


def report_mice():
    for name, scan in load_mice().items():
        count, grid = len(scan.acquisition.detectors), scan.acquisition.field_of_view
        for keep in (2, 4, 8):
            score = partial(left_out_score, scan, keep=keep, grid=grid)
            best = max(score("tv", weight=weight).item() for weight in (None, 0.025, 0.04, 0.06, 0.1))
            report(f"{name} from {count // keep} detectors, left-out score: best TV", best)
            report("  learned", score("learned").item(), at_least=round(best, 3))
        reference = reconstruct_subset(scan, "model-based", 1)
        for keep in (1, 4, 8):
            image = reconstruct_subset(scan, "learned", keep)
            recall, errors = compute_vessel_recall(image, reference), compute_mean_errors(image, reference)
            report(f"{name} from {count // keep} detectors: model-based's vessels shown", recall, at_least=1)
            report("  median difference of regional means", 100 * np.median(errors), "%", at_most=3)


def draw_mice(path):
    from matplotlib.figure import Figure

    figure = Figure((12, 6.4), layout="constrained", facecolor="black")
    columns = (("model-based", 1), ("learned", 1), ("model-based", 4), ("learned", 4))
    for row, scan in zip(figure.subplots(2, 4), load_mice().values(), strict=True):
        for axes, (method, keep) in zip(row, columns, strict=True):
            image = reconstruct_subset(scan, method, keep)
            axes.imshow(np.sqrt(image / np.percentile(image, 99.9)), "gray", vmin=0, vmax=1)
            axes.set_title(f"{method}, {len(scan.acquisition.detectors) // keep} detectors", color="white", fontsize=11)
            axes.set_axis_off()
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--picture"]:
        draw_mice(sys.argv[2])
    elif sys.argv[1:]:
        test_sets(sys.argv[1], {"vessels": (28.3, None), "retina": (None, None)})
    else:
        test_sets("tv", {"vessels": (23.7, None), "retina": (21.5, None)})
        test_sets("learned", {"vessels": (28.2, 0.92), "retina": (25.7, None)})
        other_arrays()
        noise_sweep()
        report_uncertainty()
        report_mice()
    conclude()

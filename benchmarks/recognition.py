"""The shipped artery model on fresh arteries, and the time from signals to labels. Run it on two idle cores.

The first run simulates the arteries, which takes about two minutes. `--count N` scores fewer, and
`--model FILE` another model. Given
`--cylinders MODEL`, it also scores a model from `napari-pat train irr-net --images cylinders`.
"""

import argparse
import warnings

import numpy as np
from harness import conclude, report, seconds

import napari_pat as pat
from napari_pat.analysis.recognition_scores import threshold_dice
from napari_pat.nets.model import ARTERY, Model

FRESH = 101  # a seed that no model was trained on


def compute_calibration_error(confidence, is_right, bin_count=10):
    """Return the expected calibration error: the mean gap between confidence and accuracy over equal bins."""
    bins = np.minimum(confidence * bin_count, bin_count - 1).astype(int)
    return np.abs(np.bincount(bins, confidence - is_right)).sum() / len(confidence)


def recognize_frames(signals, acquisition, model):
    with warnings.catch_warnings(action="ignore", category=pat.PatWarning):
        return pat.recognize(pat.Scan(signals, acquisition), model)


def report_noise_level(snr, count, model):
    examples = list(pat.Dataset.simulated("artery", snr=snr, count=count, seed=FRESH))
    truth = np.concatenate([example.labels.values for example in examples])
    signals = np.concatenate([example.scan.signals for example in examples])
    result = recognize_frames(signals, examples[0].scan.acquisition, model)
    labels, confidence = result.labels.values, result.confidence.values[:, 0]
    numbers, true_numbers = result.table["number"].to_numpy(), truth.max((1, 2))
    is_labelled = numbers > 0
    report(f"{snr} dB: five-class accuracy", np.mean(numbers == true_numbers))
    report(f"{snr} dB: lesions detected", np.mean(numbers[true_numbers > 1] > 1))
    report(f"{snr} dB: frames left unlabelled", np.mean(~is_labelled), at_most=0.05 if snr >= 30 else None)
    report(f"{snr} dB: healthy arteries given a lesion", np.mean(numbers[true_numbers == 1] > 1), at_most=0.05)
    if is_labelled.sum() < 50:  # too few to fill the bins
        return
    error = compute_calibration_error(result.table["confidence"][is_labelled], (numbers == true_numbers)[is_labelled])
    report(f"{snr} dB: calibration error of frames", error, at_most=0.05)
    for name, mask in (("all pixels", confidence > 0), ("lesion pixels", labels > 1)):
        error = compute_calibration_error(confidence[mask], (labels == truth)[mask])
        report(f"{snr} dB: calibration error of {name}", error, at_most=0.05)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--count", type=int, default=300)
parser.add_argument("--cylinders", metavar="MODEL")
parser.add_argument("--model", default=ARTERY)
arguments = parser.parse_args()

data, model = pat.Dataset.simulated("artery", count=arguments.count, seed=FRESH), pat.load_model(arguments.model)
scores = pat.score(model, data)
summary = scores.summary()
print(scores, end="\n\n")
report(f"Binary accuracy (majority class {summary['binary_majority']:.2f})", summary["binary_accuracy"], at_least=0.96)
report(f"Five-class accuracy (majority class {summary['majority']:.2f})", summary["accuracy"], at_least=0.93)
report("Mean Dice of the four lesions", summary["dice"], at_least=0.75)
for snr in (30, 20, 10):
    report_noise_level(snr, arguments.count, model)
noise = np.random.default_rng(FRESH).normal(size=(50, *data[0].scan.signals.shape[1:]))
lesion_count = (recognize_frames(noise, data.acquisition, model).table["number"] > 1).sum()
report("Frames of noise alone given a lesion, of 50", lesion_count, at_most=0)
images, labels = map(np.stack, zip(*((one.image.values[0, 0], one.labels.values[0]) for one in data), strict=True))
# The thresholds get whichever scaling suits them better.
scaled = [images / level(images, (1, 2), keepdims=True) for level in (np.max, np.mean)]
best = {name: max(threshold_dice(x, labels == n) for x in scaled) for n, name in list(data.classes.items())[1:]}
for name, dice in best.items():
    report(f"Dice of the best band of true brightness, {name}", dice)
report("Their mean", np.mean(list(best.values())), at_most=0.5)
report("The model's file", ARTERY.stat().st_size / 1e6, "MB", at_most=5)

# Weights do not change the time, so the paper's size is left untrained.
large = pat.build_network("irr-net", size="paper", one_class=True)
described = model.description.model_copy(update={"architecture": large.architecture.model_dump()})
paper = Model(described, {name: values.numpy() for name, values in large.state_dict().items()})
scan = data[0].scan
for size, chosen, limit in (("small", model, 0.25), ("paper's", paper, 2)):
    pat.recognize(scan, chosen)
    taken = seconds(lambda chosen=chosen: pat.recognize(scan, chosen), 3)
    report(f"Signals to labels at the {size} size", taken, "s", at_most=limit)

if arguments.cylinders:
    cylinders = pat.Dataset.simulated("cylinders", count=40, seed=FRESH)
    report(
        "Dice of the cylinders' inclusions", pat.score(arguments.cylinders, cylinders).summary()["dice"], at_least=0.9
    )
conclude()

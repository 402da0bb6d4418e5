"""Faults of real scanners, added to signals without any of the package's code."""

import numpy as np

import napari_pat as pat


def rotate_phase(signals, degrees):
    signals = np.asarray(signals) - np.mean(signals, axis=-1, keepdims=True)
    length = signals.shape[-1]
    return np.fft.irfft(np.fft.rfft(signals, 2 * length) * np.exp(1j * np.radians(degrees)))[..., :length]


def add_trigger_pulse(signals, acquisition):
    """Add a pulse at 1.3 to 1.6 µs that clips in about half of the channels."""
    times = acquisition.times()
    rail = 3 * np.abs(signals[..., times > 5e-6]).max()
    gains = np.random.default_rng(0).uniform(0.4, 2.5, (signals.shape[-2], 1))
    return np.clip(signals + rail * gains * np.exp(-(((times - 1.45e-6) / 0.15e-6) ** 2)), -rail, rail)


def read_ring512(data, name, wave_model="slice"):
    """Return a scan with positions and timing only, and the file's other arrays."""
    arrays = dict(np.load(data / "ring512" / f"{name}.npz"))
    acquisition = pat.Acquisition(
        detectors=arrays["detectors"],
        sampling_rate=float(arrays["sampling_rate"]),
        samples=arrays["signals"].shape[1],
        start_time=float(arrays.get("start_time", 0)),
        wave_model=wave_model,
    )
    return pat.Scan(arrays["signals"], acquisition), arrays


def measure_angle(radians, degrees):
    """Return the distance in degrees between two angles."""
    return abs((np.degrees(radians) - degrees + 180) % 360 - 180)

"""Synthetic examples of typical inputs: a tune, a seabed, a glider's sensor series and a table of CTD casts."""

from pathlib import Path

import numpy as np
import soundfile
from scipy.ndimage import gaussian_filter

from streamer.types import Array, Samples

_SAMPLE_RATE = 48_000
_MELODY_SEMITONES = (0, 4, 7, 12, 11, 7, 9, 4, 5, 9, 7, 0)  # above middle C
_NOTE_SECONDS = 0.28


def write_examples(directory: Path) -> None:
    """Write tune.wav, seabed.npy, dive.csv and casts.csv in `directory`."""
    rng = np.random.default_rng(0)
    soundfile.write(directory / "tune.wav", make_tune(rng), _SAMPLE_RATE)
    np.save(directory / "seabed.npy", make_seabed(rng).astype(np.float32))
    _write_table(directory / "dive.csv", "t_s,depth_m,temperature_c,heading_deg", make_dive(rng))
    depths = np.arange(0, 200, 5)
    _write_table(directory / "casts.csv", ",".join(map(str, depths)), make_casts(rng, depths))


def make_tune(rng: np.random.Generator) -> Samples:
    """Return four seconds of overlapping plucked-string notes, over a low noise floor."""
    times = np.arange(4 * _SAMPLE_RATE) / _SAMPLE_RATE
    signal = rng.normal(0, 2e-4, len(times))
    for note_index, semitones in enumerate(_MELODY_SEMITONES):
        elapsed_seconds = (times - note_index * _NOTE_SECONDS).clip(0)
        for partial in range(1, 9):
            frequency_hz = 261.63 * 2 ** (semitones / 12) * partial * (1 + 2e-4 * partial**2)
            envelope = (
                -np.expm1(-elapsed_seconds / 0.004) * np.exp(-elapsed_seconds * (2 + 0.6 * partial)) / partial**1.5
            )
            signal += envelope * np.sin(2 * np.pi * frequency_hz * elapsed_seconds + rng.uniform(0, 2 * np.pi))
    return 0.6 * signal / np.abs(signal).max()


def make_seabed(rng: np.random.Generator, ping_count: int = 300, beam_count: int = 128) -> Samples:
    """Return depths in metres: banks, sand waves and a trench, with more noise at the outer beams."""
    pings, beams = np.indices((ping_count, beam_count))
    banks = 60 * gaussian_filter(rng.normal(size=(ping_count, beam_count)), 14)
    sand_waves = 0.5 * np.sin(0.45 * pings + 0.2 * beams + 1.5 * banks)
    trench = 4 * np.exp(-(((beams - beam_count / 2 - 25 * np.sin(pings / 45)) / 12) ** 2))
    noise = rng.normal(size=(ping_count, beam_count)) * (0.01 + 0.03 * (2 * beams / beam_count - 1) ** 2)
    return 40 + banks + sand_waves + trench + noise


def make_dive(rng: np.random.Generator) -> Samples:
    """Return columns of time, depth, temperature and a compass heading that crosses north, with a few gaps."""
    times = np.arange(0, 1200, 2.0)
    depth = 52 - 50 * np.cos(2 * np.pi * times / 300) + rng.normal(0, 0.03, len(times))
    temperature = 11 - 4 * np.tanh((depth - 35) / 15) + rng.normal(0, 0.005, len(times))
    heading = (350 + 25 * np.sin(times / 70) + rng.normal(0, 0.2, len(times))) % 360
    series = np.column_stack((times, depth, temperature, heading))
    for start in rng.choice(np.arange(20, len(times) - 20, 12), 18, replace=False):
        series[start : start + rng.integers(1, 7), rng.integers(1, 4)] = np.nan
    return series


def make_casts(rng: np.random.Generator, depths: Array, cast_count: int = 36) -> Samples:
    """Return temperatures at `depths`, with a thermocline of varying depth. Every fourth cast is truncated."""
    parameters = rng.normal((16, 70, 22), (0.8, 14, 3), (cast_count, 3))
    surface_temperature, thermocline_depth, thickness = parameters.T[..., None]
    curves = 7 + (surface_temperature - 7) * (1 - np.tanh((depths - thermocline_depth) / thickness)) / 2
    curves += rng.normal(0, 0.04, curves.shape)
    curves[::4][depths > rng.uniform(70, 130, (len(curves[::4]), 1))] = np.nan
    return curves


def _write_table(path: Path, header: str, rows: Samples) -> None:
    lines = (",".join("" if np.isnan(cell) else f"{cell:.3f}" for cell in row) for row in rows)
    path.write_text("\n".join((header, *lines, "")))

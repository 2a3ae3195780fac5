import numpy as np
import pytest
from scipy.linalg import toeplitz
from scipy.signal import lfilter

from streamer.estimators.audio.music import Music
from streamer.estimators.audio.spectrum import ARModel
from streamer.estimators.audio.speech import Speech

RATE = 16000


def test_eigenvalues_approximate_those_of_the_toeplitz_covariance():
    coefficients = np.r_[1, -0.8, np.zeros(197), 1e-12]
    expected = np.linalg.eigvalsh(toeplitz(9 * 0.8 ** np.arange(200)))[::-1]
    spectrum = ARModel(coefficients, 3.0).compute_spectrum()
    assert spectrum.eigenvalues == pytest.approx(expected, rel=0.06)
    assert spectrum.component_count == pytest.approx(np.sum(expected > 2 * 9 * (1 - 0.8**2)), abs=1)


def estimate_gap(profile, signal, gap_length, mode):
    """Return the estimate of a gap at frame 8000, after a live stream has gone on to fill a gap in another signal."""
    fill_mask = np.zeros((len(signal), 1), bool)
    fill_mask[8000 : 8000 + gap_length] = True
    samples = np.where(fill_mask, np.nan, signal[:, None])
    if mode == "offline":
        return profile.estimate_missing(samples, fill_mask, None)
    estimator = profile.create_online_estimator(1)
    estimator.push_frames(samples, None)
    estimate = estimator.pull_estimate(len(samples), fill_mask)
    estimator.push_frames(100 * samples, None)
    estimator.pull_estimate(len(samples), fill_mask)
    return estimate


@pytest.mark.parametrize("mode", ["live", "offline"])
@pytest.mark.parametrize("gap_length", [3, 64, 320])
@pytest.mark.parametrize("profile", [Music(rate=RATE), Speech(rate=RATE)], ids=["music", "speech"])
def test_spectrum_describes_the_signal_that_was_filled(profile, gap_length, mode):
    noise = np.random.default_rng(0).normal(size=12000)
    signal = 5 * lfilter([1], [1, -0.9], noise)
    eigenvalues, component_count = estimate_gap(profile, signal, gap_length, mode).compute_spectrum()
    assert eigenvalues.mean() == pytest.approx(signal[7300:8700].var(), rel=0.3)
    # The power spectrum of this process exceeds twice its excitation variance at 24% of the frequencies.
    assert component_count / len(eigenvalues) == pytest.approx(0.24, abs=0.1)

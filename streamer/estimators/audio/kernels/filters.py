"""Correlations and linear filters over one channel.

`coefficients` are those of an AR model, with `coefficients[0] == 1`; `lattice` fits them. The analysis filter turns a
signal into its *excitation*, or prediction error, and the synthesis filter is its inverse. The most likely continuation
of a signal has zero excitation. A *sparse* model is applied with its coefficients `stride` samples apart.

Indices in inner loops are unsigned, because numba does not vectorise a loop whose index might be negative.
"""

import numpy as np
from numpy import uint64

from streamer.estimators.audio.kernels.simd_fir import filter_strip_pair, get_strip_length
from streamer.estimators.kernel import jit_kernel
from streamer.types import Array, Samples

_MAX_DIRECT_PRODUCTS = 1_000_000  # an autocorrelation with more products is faster by FFT

# Synthesised samples outside this range become zero, before they reach denormals, which are slow, or infinity.
_MIN_MAGNITUDE, _MAX_MAGNITUDE = 1e-100, 1e100


def compute_autocorrelation(signal: Samples, lag_count: int) -> Samples:
    """Return the sum of `signal[t] * signal[t + k]` over t, for each lag k below `lag_count`."""
    if len(signal) * lag_count <= _MAX_DIRECT_PRODUCTS:
        return compute_correlation(signal, signal, lag_count, 1)
    return _compute_fft_autocorrelation(signal, lag_count)


def compile_fft_kernels() -> None:
    """Compile the kernels that only a long autocorrelation calls."""
    _compute_fft_autocorrelation(np.zeros(2), 2)


def _compute_fft_autocorrelation(signal: Samples, lag_count: int) -> Samples:
    """Compute the autocorrelation block by block, because short FFTs are faster.

    No block is shorter than the maximum lag, so each is correlated only with itself and the next.
    """
    from scipy import fft  # slow to import, but it caches its plans, which NumPy does not

    spectra = fft.rfft(_split_padded_blocks(signal, 1 << (lag_count - 2).bit_length()))
    return fft.irfft(_sum_cross_spectra(spectra))[:lag_count]


@jit_kernel
def _split_padded_blocks(signal: Samples, block_length: int) -> Samples:
    """Return one row per block of `signal`: `block_length` samples followed by as many zeros."""
    blocks = np.zeros((-(-len(signal) // block_length), 2 * block_length))
    for row in range(len(blocks)):
        block = signal[row * block_length : (row + 1) * block_length]
        for i in range(len(block)):
            blocks[row, i] = block[i]
    return blocks


@jit_kernel
def _sum_cross_spectra(spectra: Array) -> Array:
    """Sum the cross-spectrum of each block with the concatenation of itself and the next block.

    A delay of half the transform length negates each odd bin.
    """
    running_sum = np.zeros(spectra.shape[1], np.complex128)
    for row in range(len(spectra)):
        for k in range(len(running_sum)):
            running_sum[k] += spectra[row, k].real ** 2 + spectra[row, k].imag ** 2
        for k in range(len(running_sum) if row else 0):
            product = spectra[row - 1, k].conjugate() * spectra[row, k]
            running_sum[k] += -product if k & 1 else product
    return running_sum


@jit_kernel
def compute_correlation(weights: Samples, signal: Samples, output_length: int, stride: int) -> Samples:
    """Return the sum of `weights[i] * signal[t + i * stride]` over i, for each t below `output_length`.

    Samples after the end of `signal` count as zero.
    """
    strip_length = get_strip_length()
    block_length = 2 * strip_length * stride
    padded_length = -(-output_length // block_length) * block_length
    signal, sums = pad_with_zeros(signal, 0, padded_length + len(weights) * stride), np.empty(padded_length)
    for start in range(0, padded_length, block_length):
        for t in range(start, min(start + strip_length * stride, output_length), strip_length):
            filter_strip_pair(weights, signal, stride, sums, t)
    return sums[:output_length]


@jit_kernel
def apply_analysis_filter(coefficients: Samples, signal: Samples, output_length: int, stride: int) -> Samples:
    """Return the last `output_length` samples of the excitation of `signal`. Samples before it count as zero."""
    return compute_correlation(
        reverse_tail(coefficients, len(coefficients)),
        _pad_tail(signal, output_length + (len(coefficients) - 1) * stride, 0),
        output_length,
        stride,
    )


@jit_kernel
def apply_synthesis_filter(coefficients: Samples, history: Samples, excitation: Samples) -> Samples:
    """Return the samples after `history` that have this `excitation`. Samples before `history` count as zero."""
    order, sample_count, block_length = len(coefficients) - 1, len(excitation), 2 * get_strip_length()
    while order > 0 and coefficients[order] == 0:
        order -= 1
    weights = reverse_tail(coefficients[1 : order + 1], order)
    feedback_weights = pad_with_zeros(coefficients[1:], 0, block_length)
    sums = np.empty(block_length)
    signal = _pad_tail(history, order, sample_count + block_length)
    for start in range(0, sample_count, block_length):
        # First the vectorised contribution of the samples before this block, then the feedback within it.
        filter_strip_pair(weights, signal[start:], 1, sums, 0)
        for t in range(uint64(min(block_length, sample_count - start))):
            sample, next_index = excitation[uint64(start) + t] - sums[t], t + uint64(1)
            if _MIN_MAGNITUDE < abs(sample) < _MAX_MAGNITUDE:
                signal[uint64(order + start) + t] = sample
                for j in range(next_index, min(next_index + uint64(order), uint64(block_length))):
                    sums[j] += feedback_weights[j - next_index] * sample
    return signal[order : order + sample_count]


def extrapolate_signal(coefficients: Samples, history: Samples, sample_count: int) -> Samples:
    """Return the most likely `sample_count` samples after `history`."""
    return apply_synthesis_filter(coefficients, history, np.zeros(sample_count))


def compute_impulse_response(coefficients: Samples, sample_count: int) -> Samples:
    """Return the first `sample_count` samples of the synthesis filter's impulse response."""
    return apply_synthesis_filter(coefficients, np.zeros(0), pad_with_zeros(np.ones(1), 0, sample_count))


@jit_kernel
def cascade_filters(sparse_coefficients: Samples, stride: int, dense_coefficients: Samples, output: Samples) -> None:
    """Write the convolution of a sparse filter and a dense filter to the start of `output`."""
    for phase in range(min(stride, len(dense_coefficients))):
        weights = np.empty((len(dense_coefficients) - phase - 1) // stride + 1)
        for i in range(len(weights)):
            weights[len(weights) - 1 - i] = dense_coefficients[phase + i * stride]
        length = len(sparse_coefficients) + len(weights) - 1
        convolution = compute_correlation(
            weights, pad_with_zeros(sparse_coefficients, len(weights) - 1, length), length, 1
        )
        for i in range(uint64(length)):
            output[uint64(phase) + i * uint64(stride)] = convolution[i]


@jit_kernel
def decimate_signal(signal: Samples, stride: int) -> Samples:
    """Return the sums of consecutive groups of `stride` samples, aligned with the end of `signal`.

    Aliasing is harmless, because an aliased partial is still a sinusoid.
    """
    sums = np.zeros(len(signal) // stride)
    for offset in range(len(signal) % stride, len(signal) % stride + stride):
        for i in range(uint64(len(sums))):
            sums[i] += signal[uint64(offset) + i * uint64(stride)]
    return sums


@jit_kernel
def compute_power(signal: Samples) -> float:
    """Return the mean square of `signal`."""
    running_sum = 0.0
    for i in range(len(signal)):
        running_sum += signal[i] * signal[i]
    return running_sum / len(signal)


@jit_kernel
def pad_with_zeros(values: Samples, offset: int, length: int) -> Samples:
    """Return `length` zeros, overwritten from index `offset` with as many of `values` as fit."""
    padded_values = np.zeros(length)
    for i in range(uint64(min(len(values), length - offset))):
        padded_values[uint64(offset) + i] = values[i]
    return padded_values


@jit_kernel
def reverse_tail(values: Samples, length: int) -> Samples:
    """Return the last `length` of `values` in reverse order, followed by zeros if there are too few."""
    reversed_values = np.zeros(length)
    for i in range(uint64(min(length, len(values)))):
        reversed_values[i] = values[uint64(len(values) - 1) - i]
    return reversed_values


@jit_kernel
def _pad_tail(values: Samples, length: int, padding_length: int) -> Samples:
    """Return the last `length` of `values`, preceded by zeros if there are too few, then `padding_length` zeros."""
    return pad_with_zeros(values[max(len(values) - length, 0) :], max(length - len(values), 0), length + padding_length)

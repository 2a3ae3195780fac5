"""The principal components of a mosaic covariance, and the bounds that Oliveira and Gomes derive from them."""

from typing import NamedTuple

import numpy as np

from streamer.profile import Spectrum
from streamer.types import Samples

_NOISE_FLOOR_MEDIANS = 2.0  # the noise floor of a spectrum, in multiples of its median eigenvalue


class Eigenbasis(NamedTuple):
    """Equation 1: the eigenvalues λ in descending order, and the matrix U with one eigenvector per column."""

    eigenvalues: Samples
    vectors: Samples

    def compute_residual_variance(self, component_count: int) -> float:
        """Return the mean eigenvalue after the first `component_count`: a truncated basis's noise per sample."""
        discarded_eigenvalues = self.eigenvalues[component_count:]
        return float(discarded_eigenvalues.mean()) if len(discarded_eigenvalues) else 0.0


def compute_eigenbasis(covariance: Samples) -> Eigenbasis:
    """Return the eigenbasis of one `covariance` matrix, or of each in a stack.

    The negative eigenvalues that Lemma 1 can give are estimation noise, and are set to 0.
    """
    eigenvalues, vectors = np.linalg.eigh(covariance)
    return Eigenbasis(np.maximum(eigenvalues[..., ::-1], 0.0), np.ascontiguousarray(vectors[..., ::-1]))


def make_spectrum(eigenvalues: Samples, max_component_count: int | None) -> Spectrum:
    """Return the spectrum whose components are the `eigenvalues` above the noise floor."""
    signal_count = int(np.count_nonzero(eigenvalues > _NOISE_FLOOR_MEDIANS * np.median(eigenvalues)))
    return Spectrum(eigenvalues, min(signal_count, max_component_count or signal_count))

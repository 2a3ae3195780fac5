"""Functional principal component analysis (fPCA), and the paper's model of the amplitude of complete curves."""

from typing import NamedTuple

import numpy as np

from streamer.curves.prior.registration import (
    align_to_template,
    compute_srvf,
    integrate_srvf,
    invert_warps,
    register_curves,
    resample_cubic,
    resample_linear,
)
from streamer.types import Samples

_MIN_POINTS = 51
"""Coarser curves are interpolated to this many points, so that a warp can move a feature by a fraction of a cell."""


class Components(NamedTuple):
    mean: Samples
    directions: Samples
    """(components, points): each eigenfunction, times the standard deviation along it."""
    scores: Samples
    """(curves, components), each of variance 1: the curves are approximately `mean + scores @ directions`."""
    variance_fractions: Samples
    """(components,): the fraction of the variance that each component explains."""


class Draws(NamedTuple):
    """Joint draws, one per row, for which curve(t) = amplitude(phase(t))."""

    curve: Samples
    amplitude: Samples
    phase: Samples


def compute_principal_components(rows: Samples, variance_fraction: float) -> Components:
    """Return the minimal set of principal components that explains `variance_fraction` of the variance of `rows`."""
    mean, normalizer = rows.mean(axis=0), np.sqrt(len(rows) - 1)
    scores, singular_values, directions = np.linalg.svd(rows - mean, full_matrices=False)
    fractions = singular_values**2 / (np.sum(singular_values**2) or 1.0)
    rank = min(np.searchsorted(np.cumsum(fractions), variance_fraction) + 1, max(np.count_nonzero(fractions), 1))
    directions = directions[:rank] * singular_values[:rank, None] / normalizer
    return Components(mean, directions, scores[:, :rank] * normalizer, fractions[:rank])


class Amplitudes:
    """The principal components that explain 95% of the SRVF variance of smooth `curves`, after registration."""

    def __init__(self, curves: Samples) -> None:
        self._places = np.linspace(0, 1, max(curves.shape[1], _MIN_POINTS))
        """The positions at which curves are registered."""
        curves = resample_cubic(curves, self._places)
        aligned_curves = resample_cubic(curves, register_curves(curves))
        self.components = mean, directions, scores, _ = compute_principal_components(compute_srvf(aligned_curves), 0.95)
        self.starts = curves[:, 0]
        """Each curve's first value: its translation, T in the paper."""
        self.misfit = np.var(aligned_curves - integrate_srvf(mean + scores @ directions), axis=1).mean()
        """The residual variance of the aligned curves about their reconstruction, apart from a constant offset."""

    def compute_mode_curves(self, component_index: int, z_scores: Samples) -> Samples:
        """Return the mean amplitude, displaced along one component by each of `z_scores` standard deviations."""
        offsets = np.outer(z_scores, self.components.directions[component_index])
        return self.starts.mean() + integrate_srvf(self.components.mean + offsets)

    def decompose_curves(self, curves: Samples) -> Draws:
        """Return `curves` with their amplitudes and phases, as defined by alignment to the Karcher mean."""
        warps = align_to_template(resample_cubic(curves, self._places), self.components.mean)
        return Draws(curves, resample_linear(curves, warps), invert_warps(warps))

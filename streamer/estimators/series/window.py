"""The input and output types of the series estimator."""

from collections.abc import Iterable
from typing import NamedTuple

from streamer.estimators.series.kernels.training import RidgeSpectra
from streamer.profile import Estimate
from streamer.types import Mask, Samples


class SeriesWindow(NamedTuple):
    """Consecutive frames of a stream, with NaN where a sample is missing."""

    samples: Samples
    positions: Samples | None
    start: int
    """The stream index of the first frame."""

    def slice_frames(self, start: int, stop: int, channels: slice = slice(None)) -> SeriesWindow:
        """Return a view of the frames of this window that lie between the stream indices `start` and `stop`."""
        rows = slice(max(start - self.start, 0), max(stop - self.start, 0))
        positions = None if self.positions is None else self.positions[rows]
        return SeriesWindow(self.samples[rows, channels], positions, self.start + rows.start)

    @property
    def stop(self) -> int:
        return self.start + len(self.samples)

    def copy_transposed(self) -> tuple[Samples, Samples | None]:
        """Return copies of the samples, as (channels, frames), and of the positions."""
        return self.samples.T.copy(), None if self.positions is None else self.positions.copy()


class SeriesFills(NamedTuple):
    """The values and standard deviations of the samples that a fill mask selects within `region`."""

    region: tuple[slice, slice]
    values: Samples
    std: Samples
    spectra: RidgeSpectra | None = None
    """Those of the AR model that made the fills, if one did."""


def assemble_estimate(all_fills: Iterable[SeriesFills], fill_mask: Mask, values: Samples, std: Samples) -> Estimate:
    """Write `all_fills` into `values` and `std`. The spectrum is that of the model that made the most fills."""
    estimate = Estimate(values, std)
    for fills in sorted(all_fills, key=lambda fills: len(fills.values)):
        region_mask = fill_mask[fills.region]
        values[fills.region][region_mask], std[fills.region][region_mask] = fills.values, fills.std
        if fills.spectra:
            estimate = Estimate(values, std, compute_spectrum=fills.spectra.compute_mean_spectrum)
    return estimate

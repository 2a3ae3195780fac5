"""The constants that differ between the surface profiles."""

from typing import NamedTuple

from streamer.estimators.surface.kernels.variograms import InitialVariogram


class SurfacePreset(NamedTuple):
    """How one type of surface is trained and solved."""

    variograms: tuple[InitialVariogram, ...]
    """One for each mixture component."""
    mosaic_shape: tuple[int, int]
    initial_batch_sizes: tuple[int, ...]
    """The number of mosaics in each training iteration of the first fit."""
    update_batch_size: int
    """The number of mosaics in each later iteration, which updates the model of a stream."""
    strides: tuple[int, int]
    """The spacing of the mosaics that are solved, in frames and channels."""

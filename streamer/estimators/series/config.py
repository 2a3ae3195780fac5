"""The settings of the series estimator, resolved for one stream."""

from typing import NamedTuple

from streamer.estimators.series.kernels.training import TrainingConfig


class SeriesConfig(NamedTuple):
    training: TrainingConfig
    max_gap: float
    memory_frames: int
    refresh_frames: int | None
    """The maximum number of frames between two models, or None for the driver's default."""

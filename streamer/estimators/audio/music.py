"""The `music` profile: high-order AR models, fitted when a gap starts."""

from dataclasses import dataclass
from functools import partial

from streamer.estimators.audio.kernels import filters
from streamer.estimators.audio.music_predictor import MusicPredictor
from streamer.estimators.audio.offline import fill_recording
from streamer.estimators.audio.online import OnlineAudioEstimator, compile_online_kernels
from streamer.estimators.audio.profile import AudioProfile
from streamer.estimators.audio.refit import FitWindow, TwoSidedFit
from streamer.estimators.audio.shrinkage import ShrinkageEstimator, fill_with_shrinkage
from streamer.profile import Estimate, OnlineEstimator, declare_setting
from streamer.types import Mask, Samples

_DEFAULT_MOSAIC_SECONDS, _DEFAULT_MEMORY_MOSAICS = 0.0435, 5.4
_MIN_MOSAIC_LENGTH, _MAX_MOSAIC_LENGTH = 64, 16384
_REFIT_WINDOWS = (0.1, 0.26), (0.33, 0.9), (0.8, 3.1)  # the order and side length of each offline fit, in mosaics
_MAX_REFIT_ORDER = 2048


@dataclass(frozen=True, kw_only=True)
class Music(AudioProfile):
    """Fills a gap with the most likely waveform under the covariance of long mosaics. See `docs/method/audio.md`."""

    mosaic: int | None = declare_setting(None, ge=_MIN_MOSAIC_LENGTH, le=_MAX_MOSAIC_LENGTH)
    """The number of frames from which the next frame is predicted. None means 43.5 ms."""
    memory: float | None = declare_setting(None, ge=_MIN_MOSAIC_LENGTH, le=16 * _MAX_MOSAIC_LENGTH)
    """The number of frames over which the weight of past samples decays by a factor of e. None means 5.4 mosaics."""

    def estimate_missing(self, samples: Samples, fill_mask: Mask, positions: Samples | None) -> Estimate:
        mosaic_length, memory = self._get_mosaic_and_memory()
        windows = [
            FitWindow(
                min(int(order_mosaics * mosaic_length), _MAX_REFIT_ORDER),
                int(side_mosaics * memory / _DEFAULT_MEMORY_MOSAICS),
            )
            for order_mosaics, side_mosaics in _REFIT_WINDOWS
        ]
        predictor = MusicPredictor(self.rate, mosaic_length, memory, with_refit=False)
        return fill_with_shrinkage(
            partial(fill_recording, predictor=predictor, refit=TwoSidedFit(windows)), samples, fill_mask, self.rate
        )

    def create_online_estimator(self, channel_count: int) -> OnlineEstimator:
        predictor = MusicPredictor(self.rate, *self._get_mosaic_and_memory(), with_refit=True)
        compile_online_kernels(predictor)
        filters.compile_fft_kernels()
        create_estimator = partial(OnlineAudioEstimator, predictor, channel_count, self.std or self.max_std is not None)
        return ShrinkageEstimator(create_estimator, self.rate, channel_count)

    def _get_mosaic_and_memory(self) -> tuple[int, float]:
        mosaic_length = self.mosaic or min(
            max(round(_DEFAULT_MOSAIC_SECONDS * self.rate), _MIN_MOSAIC_LENGTH), _MAX_MOSAIC_LENGTH
        )
        return mosaic_length, self.memory or _DEFAULT_MEMORY_MOSAICS * mosaic_length

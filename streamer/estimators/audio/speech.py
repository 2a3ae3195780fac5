"""The `speech` profile: a low-order AR model and the last pitch period, fitted when a gap starts."""

from dataclasses import dataclass

from streamer.estimators.audio.offline import fill_recording
from streamer.estimators.audio.online import OnlineAudioEstimator, compile_online_kernels
from streamer.estimators.audio.profile import AudioProfile
from streamer.estimators.audio.refit import FitWindow, TwoSidedFit
from streamer.estimators.audio.speech_predictor import SpeechPredictor, compile_speech_kernels
from streamer.profile import Estimate, OnlineEstimator
from streamer.types import Mask, Samples

# Offline, the most likely waveform is the better fill if the gap is too short for it to decay. Each fit's order and
# side length, and the maximum gap length, are fractions of the history length.
_REFIT_WINDOWS, _MAX_REFIT_GAP_FRACTION = ((0.07, 0.3), (0.3, 0.6)), 0.145


@dataclass(frozen=True, kw_only=True)
class Speech(AudioProfile):
    """Fills a gap with a plausible voice, not the most likely waveform. See `docs/method/speech.md`."""

    def estimate_missing(self, samples: Samples, fill_mask: Mask, positions: Samples | None) -> Estimate:
        predictor = SpeechPredictor(self.rate)
        windows = [
            FitWindow(
                int(order_fraction * predictor.max_history_length), int(side_fraction * predictor.max_history_length)
            )
            for order_fraction, side_fraction in _REFIT_WINDOWS
        ]
        return fill_recording(
            samples, fill_mask, predictor, TwoSidedFit(windows, _MAX_REFIT_GAP_FRACTION * predictor.max_history_length)
        )

    def create_online_estimator(self, channel_count: int) -> OnlineEstimator:
        compile_speech_kernels()
        compile_online_kernels(SpeechPredictor(self.rate))
        return OnlineAudioEstimator(SpeechPredictor(self.rate), channel_count, self.std or self.max_std is not None)

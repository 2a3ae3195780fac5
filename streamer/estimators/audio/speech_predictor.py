"""Synthesises a voice across a gap.

A waveform error is less audible than a drop in level, a click or a constant pitch. So a gap is filled with a plausible
voice rather than the most likely samples: the last pitch period is repeated, at its amplitude and with its pitch still
changing. If post-gap samples are available, they are extended backwards in the same way, and the two are cross-faded.
"""

import math
from functools import cache, lru_cache

import numpy as np

from streamer.estimators.audio import tones
from streamer.estimators.audio.envelope import apply_cross_fade
from streamer.estimators.audio.forecast import Forecast
from streamer.estimators.audio.kernels import filters, lattice, pitch, posterior, voice
from streamer.estimators.audio.kernels.pitch import PitchEstimate
from streamer.estimators.audio.spectrum import ARModel, create_ar_model
from streamer.types import Samples

_MIN_MODEL_RATE, _MAX_MODEL_RATE = 8000.0, 192000.0  # outside this range, lengths in samples stay constant
_HISTORY_SECONDS = 0.042  # covers the maximum period, its similarity window, and the interval for its slope
_ORDER_SECONDS, _MEMORY_SECONDS, _FIT_SECONDS = 0.00175, 0.007, 0.022  # the AR model, and the history for its fit
_BANDWIDTH_EXPANSION_HZ = 40.0  # a sharper resonance would sustain one harmonic while the pitch changes

_GLIDE_SLOPE = 2.2  # the slope to which an extrapolated pitch tends: about a semitone in 30 ms
_TREND_GAIN = 0.2  # the fraction of the difference between the last two periods that is extrapolated
_DECAY_RATE, _DECAY_SECONDS = 7.5, 0.025  # amplitude decay per second, added to the measured one; its time constant
_NOISE_RATE = 600.0  # per second: how fast a completely unvoiced excitation is replaced by noise
_NOISE_EXPONENT = 6  # of (1 - voicing), so that even a rough voice gets little noise

_PITCH_MARGIN_SECONDS = 0.004  # the post-gap samples give a pitch estimate only if they exceed a period by this
_MAX_COMPENSATED_SECONDS = 0.035  # the power dip of a longer cross-fade is not heard as a dropout
_BLEND_ORDER_SECONDS, _BLEND_FIT_SECONDS = 0.004, 0.0125  # a blend's AR model, and the signal on each side for its fit

# Factors on the variance of a stationary voice, calibrated so that 1.96 standard deviations cover 95% of the errors in
# real speech.
_ONE_SIDED_FACTOR, _TWO_SIDED_FACTOR, _DISAGREEMENT_FACTOR = 6.0, 2.0, 2.8
_PHASE_DRIFT_SECONDS, _PHONEME_SECONDS, _SYLLABLE_SECONDS = 0.004, 0.018, 0.06  # the time scale on which each changes
_UNPREDICTABLE_FRACTION = 0.03  # of the excitation power, even with a voicing of 1

_MAX_REFERENCE_PITCHES = 64  # gaps whose pitch is kept for the channels that have not processed them yet
_EMPTY_ARRAY = np.empty(0)


class SpeechPredictor:
    """Fits a `VoiceForecast` to each gap. Channels with the same speaker and the same gap share one pitch estimate."""

    needs_revision = False  # the model's memory is so short that the previous gap has little weight

    def __init__(self, rate: float) -> None:
        self.rate, self._model_rate = rate, min(max(float(rate), _MIN_MODEL_RATE), _MAX_MODEL_RATE)
        self.max_history_length = self.max_post_gap_length = int(_HISTORY_SECONDS * self._model_rate)
        self._reference_pitches: dict[int, PitchEstimate] = {}

    def fit_forecast(
        self, history: Samples, frame_index: int, frame_budget: float, previous_forecast: Forecast | None
    ) -> Forecast:
        forecast = VoiceForecast(history, self._model_rate, frame_index, self._reference_pitches.get(frame_index))
        self._reference_pitches.setdefault(frame_index, forecast.pitch)
        if len(self._reference_pitches) > _MAX_REFERENCE_PITCHES:
            del self._reference_pitches[next(iter(self._reference_pitches))]
        return tones.fit_forecast(history) if forecast.is_tone() else forecast


class VoiceForecast:
    """The `Forecast` of a voice from `history`. Another channel's `reference_pitch` is used if it fits as well."""

    def __init__(self, history: Samples, rate: float, seed: int, reference_pitch: PitchEstimate | None = None) -> None:
        signal, self._offset, self._scale = lattice.standardize_signal(history)
        self._rate, self._seed, self._signal, self._gap_start = rate, seed, signal, len(signal)
        tail = signal[-int(_FIT_SECONDS * rate) :]
        self._order = order = min(round(_ORDER_SECONDS * rate), len(signal) // 3)
        self._coefficients = lattice.fit_short_signal(
            tail, _make_exponential_decay(len(tail), -_MEMORY_SECONDS * rate), order
        )
        self._coefficients *= _make_exponential_decay(order + 1, rate / (math.pi * _BANDWIDTH_EXPANSION_HZ))
        self._excitation = filters.apply_analysis_filter(self._coefficients, signal, len(signal) - order, 1)
        self.pitch = pitch.estimate_pitch(signal, voice.get_max_period(self._excitation), rate, reference_pitch)
        period, voicing, _ = self.pitch
        self._decay_rate = (_DECAY_RATE / rate - min(voice.compute_amplitude_slope(signal, round(period)), 0)) * voicing
        self._noise_rate = _NOISE_RATE * (1 - voicing) ** _NOISE_EXPONENT / rate
        self._blend_order = round(_BLEND_ORDER_SECONDS * rate)
        self._is_cross_fading = False
        self._two_sided_length = 0  # the samples at the end of an interpolation that were synthesised from both sides
        self._disagreement = 0.0  # the mean squared difference between the forward and backward syntheses

    def is_tone(self) -> bool:
        return tones.is_tone(self._signal[: self._gap_start], self.pitch.voicing, self._order, self._rate)

    def extrapolate_gap(self, sample_count: int) -> Samples:
        return self._extend_signal(sample_count)[self._gap_start :] * self._scale + self._offset

    def interpolate_gap(self, gap_length: int, post_gap: Samples, played_count: int) -> Samples:
        """Cross-fade this voice with that of `post_gap`, synthesised backwards.

        If `post_gap` is too short for a pitch estimate, only correct the end of the extrapolation.
        """
        if len(post_gap) < _PITCH_MARGIN_SECONDS * self._rate + self.pitch.period * self.pitch.voicing:
            return self._correct_tail(
                self._extend_signal(gap_length + len(post_gap))[self._gap_start :].copy(), post_gap, played_count
            )
        signal = self._extend_signal(played_count) * self._scale + self._offset
        history, remaining_count = signal[-int(_HISTORY_SECONDS * self._rate) :], gap_length - played_count
        forward_model = VoiceForecast(history, self._rate, self._seed + played_count) if played_count else self
        backward_model = VoiceForecast(post_gap[::-1].copy(), self._rate, self._seed + gap_length)
        log_period_ratio = pitch.compute_log_period_ratio(forward_model.pitch.period, backward_model.pitch.period)
        forward_fill = forward_model._synthesize_gap(remaining_count, post_gap, log_period_ratio)
        backward_fill = (
            backward_model._synthesize_gap(remaining_count, history[::-1], -log_period_ratio)[::-1]
            if np.ptp(post_gap)
            else post_gap[0]
        )
        ramp = (np.arange(remaining_count) + 0.5) / remaining_count
        offset = forward_model._offset + ramp * (backward_model._offset - forward_model._offset)
        forward_fill, backward_fill = (forward_fill - offset) / self._scale, (backward_fill - offset) / self._scale
        self._two_sided_length, self._disagreement = (
            remaining_count,
            float(np.mean((forward_fill - backward_fill) ** 2)),
        )
        mixed_fill = forward_fill + ramp * (backward_fill - forward_fill)
        if remaining_count < _MAX_COMPENSATED_SECONDS * self._rate:
            mixed_fill /= _compute_cross_fade_gain(forward_fill, backward_fill, ramp)
        return np.concatenate((signal[self._gap_start :], mixed_fill * self._scale + offset))

    def blend_post_gap(self, gap_length: int, post_gap: Samples, blend_length: int) -> Samples:
        order = self._blend_order
        side_length = int(_BLEND_FIT_SECONDS * self._rate)
        gap_stop = self._gap_start + gap_length
        # The least-squares blend needs all of its samples at once, but short packets deliver them in parts.
        self._is_cross_fading |= len(post_gap) < max(blend_length, order)
        if self._is_cross_fading:
            return apply_cross_fade(
                self.extrapolate_gap(gap_length + min(blend_length, len(post_gap)))[gap_length:], post_gap, blend_length
            )
        signal = self._extend_signal(gap_length + order)
        received_samples = (post_gap[:side_length] - self._offset) / self._scale
        context = np.concatenate((signal[max(gap_stop - side_length, 0) : gap_stop], received_samples))
        weights = np.ones(len(context))
        weights[-len(received_samples) :][:order] = 0  # the model must not fit the discontinuity that it is to remove
        first_row, rhs = voice.build_blend_equations(
            lattice.fit_short_signal(context, weights, order),
            signal[gap_stop:] - received_samples[:order],
            blend_length,
        )
        return (
            post_gap[:blend_length]
            + posterior.solve_covariance_system(first_row, _EMPTY_ARRAY, rhs, _EMPTY_ARRAY) * self._scale
        )

    def compute_std(self, gap_length: int, post_gap_length: int) -> Samples:
        """Return the standard deviations for a stationary voice, inflated with the time since the gap's edge."""
        period, voicing, _ = self.pitch
        innovation_variance = np.mean(self._excitation[-max(round(period), 3 * self._order) :] ** 2) * (
            1 + _UNPREDICTABLE_FRACTION - voicing
        )
        impulse_response = filters.compute_impulse_response(self._coefficients, gap_length)
        stationary_variance = innovation_variance * np.cumsum(impulse_response**2)
        elapsed_seconds = np.minimum(np.arange(gap_length) / self._rate, _SYLLABLE_SECONDS)
        variance = (
            _ONE_SIDED_FACTOR
            * stationary_variance
            * (1 + elapsed_seconds / _PHASE_DRIFT_SECONDS)
            * (1 + elapsed_seconds / _SYLLABLE_SECONDS) ** 2
        )
        if post_gap_length and (tail_length := min(self._two_sided_length, gap_length)):
            ramp = (np.arange(tail_length) + 0.5) / tail_length
            edge_distances = np.minimum(np.arange(tail_length), np.arange(tail_length)[::-1])
            variance[-tail_length:] *= (1 - ramp) ** 2 * (tail_length < gap_length)
            tail_variance = _TWO_SIDED_FACTOR * stationary_variance[
                edge_distances
            ] + _DISAGREEMENT_FACTOR * self._disagreement * ramp * (1 - ramp)
            variance[-tail_length:] += tail_variance * (1 + (elapsed_seconds[edge_distances] / _PHONEME_SECONDS) ** 2)
        return np.sqrt(variance) * self._scale

    def get_ar_model(self) -> ARModel:
        return create_ar_model(self._coefficients, self._signal[: self._gap_start], self._scale)

    def _extend_signal(self, sample_count: int) -> Samples:
        """Return the standardised history followed by `sample_count` synthesised samples."""
        synthesized_count = len(self._signal) - self._gap_start
        if sample_count > synthesized_count:
            slope = self.pitch.slope
            phases = pitch.extrapolate_phases(
                synthesized_count,
                sample_count + self._blend_order,
                slope,
                math.copysign(_GLIDE_SLOPE, slope),
                self._rate,
            )
            self._signal = np.concatenate(
                (self._signal, self._synthesize_samples(phases, synthesized_count, _TREND_GAIN))
            )
        return self._signal[: self._gap_start + sample_count]

    def _synthesize_gap(self, gap_length: int, post_gap: Samples, log_period_ratio: float) -> Samples:
        """Return this model's fill of a gap, with its pitch interpolated towards that of `post_gap`."""
        post_gap = post_gap[: self._order]
        phases = pitch.interpolate_phases(gap_length + len(post_gap), gap_length, log_period_ratio, self._rate)
        return self._correct_tail(self._synthesize_samples(phases, 0, 0.0), post_gap, 0)

    def _synthesize_samples(self, phases: Samples, start: int, trend_gain: float) -> Samples:
        """Return one standardised sample for each of `phases`, from sample `start` of the gap."""
        excitation = voice.repeat_period(self._excitation, self.pitch.period, phases, start, trend_gain)
        voice.randomize_excitation(excitation, start, self._noise_rate, self._seed)
        voice.attenuate_excitation(excitation, start, self._decay_rate, _DECAY_SECONDS * self._rate)
        return filters.apply_synthesis_filter(self._coefficients, self._signal[: self._gap_start + start], excitation)

    def _correct_tail(self, values: Samples, post_gap: Samples, played_count: int) -> Samples:
        """Return a fill in the signal's units, with its last samples corrected to join `post_gap`.

        `values` are standardised, and cover the gap and `len(post_gap)` samples more.
        """
        gap_length = len(values) - len(post_gap)
        post_gap_error = (post_gap - self._offset) / self._scale - values[gap_length:]
        tail_length = min(gap_length - played_count, 3 * self._order)
        values[gap_length - tail_length : gap_length] += posterior.compute_correction(
            self._coefficients, post_gap_error, tail_length, _EMPTY_ARRAY
        )
        return values[:gap_length] * self._scale + self._offset


@cache
def compile_speech_kernels() -> None:
    """Exercise the forecasts of a voice and of a tone, so that no kernel is compiled during a real gap."""
    chirp = np.sin(np.arange(256.0) ** 1.5)
    for forecast in (VoiceForecast(chirp, 8000.0, 0), tones.fit_forecast(chirp)):
        forecast.blend_post_gap(64, chirp, 16)
        forecast.blend_post_gap(64, chirp[:8], 16)
        forecast.interpolate_gap(64, chirp, 16)
        forecast.compute_std(64, len(chirp))


def _compute_cross_fade_gain(outgoing: Samples, incoming: Samples, ramp: Samples) -> Samples:
    """Return the amplitude gain of a cross-fade along `ramp`. It is below 1 unless the signals are fully correlated."""
    overlap = ramp * (1 - ramp)
    norm_product = math.sqrt((overlap @ outgoing**2) * (overlap @ incoming**2))
    correlation = max(float(overlap @ (outgoing * incoming)), 0) / norm_product if norm_product else 1.0
    return np.sqrt(1 - 2 * (1 - correlation) * overlap)


@lru_cache(maxsize=8)
def _make_exponential_decay(length: int, time_constant: float) -> Samples:
    """Return `length` weights that decay by a factor of e every `time_constant` samples, or grow if it is negative."""
    return np.exp(np.arange(length) / -time_constant)

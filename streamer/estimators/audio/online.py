"""Conceals gaps in live audio, with any profile's predictor.

Arriving samples are only buffered, and a model is fitted to the buffer when a gap starts. A stream without loss
therefore costs one copy, and an outlier stops affecting the models when it leaves the buffer.
"""

import numpy as np

from streamer.estimators.audio.channel_concealer import ChannelConcealer
from streamer.estimators.audio.forecast import GapPredictor
from streamer.estimators.audio.gap import PullWindow
from streamer.profile import Estimate
from streamer.types import Mask, Samples

_compiled_predictor_types: set[type] = set()


class OnlineAudioEstimator:
    """Buffers each channel's history and lookahead in one row, with NaN where missing, for its `ChannelConcealer`."""

    def __init__(self, predictor: GapPredictor, channel_count: int, with_std: bool) -> None:
        self._concealers = [ChannelConcealer(predictor, channel) for channel in range(channel_count)]
        self._history_length, self._with_std = self._concealers[0].history_length, with_std
        self._signals = np.empty((channel_count, 2 * self._history_length))
        self._origin_frame = 0  # the frame index of column 0
        self._read_index = self._write_index = 0  # the columns of the next frame to pull, and to push
        self._is_blending = False

    def push_frames(self, frames: Samples, positions: Samples | None) -> None:
        stop = self._write_index + len(frames)
        if stop > self._signals.shape[1]:
            stop = self._ensure_capacity(len(frames))
        self._signals[:, self._write_index : stop] = frames.T
        self._write_index = stop

    def pull_estimate(self, frame_count: int, fill_mask: Mask | None) -> Estimate | None:
        start = self._read_index
        self._read_index = start + frame_count
        if fill_mask is None and not self._is_blending:
            return None
        shape = frame_count, len(self._concealers)
        output = Estimate(np.empty(shape), np.zeros(shape) if self._with_std else None, np.zeros(shape, np.bool_))
        channel_mask: list[bool] = [False] * shape[1] if fill_mask is None else np.logical_or.reduce(fill_mask).tolist()
        intact_channels = [channel for channel, has_gap in enumerate(channel_mask) if not has_gap]
        window = PullWindow(
            self._signals[:, : self._write_index],
            self._origin_frame,
            start,
            start + frame_count,
            fill_mask,
            intact_channels,
        )
        self._is_blending = False
        for concealer, has_gap in zip(self._concealers, channel_mask, strict=True):
            if concealer.is_blending:
                concealer.blend_post_gap(window, output)
            if has_gap:
                concealer.conceal_gaps(window, output)
            self._is_blending |= concealer.is_blending
        if not any(channel_mask):
            return output
        return Estimate(*output[:3], self._concealers[channel_mask.index(True)].ar_model.compute_spectrum)

    def get_buffered_frames(self) -> tuple[Samples, Samples]:
        """Return views of the pulled frames, with their fills, and of the pending frames, with NaN where missing."""
        return (
            self._signals[:, max(self._read_index - self._history_length, 0) : self._read_index].T,
            self._signals[:, self._read_index : self._write_index].T,
        )

    def _ensure_capacity(self, frame_count: int) -> int:
        """Discard expired history, grow the buffer if needed, and return the stop index of `frame_count` new frames."""
        expired_count = max(self._read_index - self._history_length, 0)
        retained_signals = self._signals[:, expired_count : self._write_index]
        if 3 * (retained_signals.shape[1] + frame_count) > 2 * self._signals.shape[1]:
            self._signals = np.empty((len(retained_signals), 2 * (retained_signals.shape[1] + frame_count)))
        for signal, samples in zip(self._signals, retained_signals, strict=True):
            signal[: len(samples)] = samples
        self._origin_frame += expired_count
        self._read_index -= expired_count
        self._write_index -= expired_count
        return self._write_index + frame_count


def compile_online_kernels(predictor: GapPredictor) -> None:
    """Conceal a synthetic stream with every kind of gap, so that no kernel is compiled during a real gap."""
    if type(predictor) in _compiled_predictor_types:
        return
    _compiled_predictor_types.add(type(predictor))
    estimator = OnlineAudioEstimator(predictor, 2, with_std=True)
    frames = np.sin(np.arange(2048.0) ** 1.1).reshape(-1, 2)
    frames[700:702] = frames[740:760] = frames[800:832] = frames[864:896, 0] = np.nan
    for block in np.split(frames, [816, 896]):
        missing_mask = np.isnan(block)
        estimator.push_frames(block, None)
        estimator.pull_estimate(len(block), missing_mask if missing_mask.any() else None)

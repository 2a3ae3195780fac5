"""The settings and traits that the `music` and `speech` profiles share."""

from dataclasses import dataclass

from streamer import limits
from streamer.profile import Profile, Traits, declare_setting

_MAX_GAP_SECONDS, _CONTEXT_SECONDS, _PACKET_SECONDS, _EXCERPT_SECONDS = 0.25, 0.5, 0.005, 5


@dataclass(frozen=True, kw_only=True)
class AudioProfile(Profile):
    rate: float = declare_setting(gt=0, le=limits.MAX_RATE)

    def get_traits(self, channel_count: int) -> Traits:
        return Traits(
            default_max_gap=_MAX_GAP_SECONDS * self.rate,
            context_length=_CONTEXT_SECONDS * self.rate,
            typical_gap_frames=max(round(_PACKET_SECONDS * self.rate), 1),
            max_excerpt_shape=(round(_EXCERPT_SECONDS * self.rate), channel_count),
            max_excerpt_samples=1 << 19,
            has_common_unit=True,
            unfilled_value=0.0,
            outlier_filter=None,  # a transient is valid audio
            has_live_std=False,
            max_live_channels=limits.MAX_AUDIO_CHANNELS,
            max_live_rate=limits.MAX_AUDIO_RATE,
            is_audible=True,
            alternatives=("music", "speech"),
        )

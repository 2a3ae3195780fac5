"""Flags a packet's invalid samples when it arrives, so that the jitter buffer treats them as any other dropout."""

import copy
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from streamer.containers.arrays import compute_initial_flags
from streamer.errors import InputError
from streamer.profile import Profile
from streamer.repair.reconstructor import create_live_profile
from streamer.types import Layout, Packet


def add_layout_settings(settings: Mapping[str, Any], layout: Layout) -> dict[str, Any]:
    """Return the user's `settings` with the channel specifications and the rate of `layout`."""
    return {"channel_specs": layout.channel_specs, **settings, **({"rate": layout.rate} if layout.rate else {})}


class DropoutFlagger:
    """Applies the no-data values and validity fields of one stream. If `profile` is None, it flags nothing."""

    def __init__(self, profile: str | None, settings: Mapping[str, Any]) -> None:
        self._profile_name, self._settings = profile, settings
        self._layout: Layout | None = None
        self._profile: Profile | None = None  # None if no finite sample of the layout can be invalid
        self._has_validity_field = False

    def flag_packet(self, packet: Packet) -> Packet:
        """Return `packet`, or a copy of it with its initial flags."""
        if (layout := packet.block.layout) is not self._layout:
            if layout != self._layout:
                self._update_profile(layout)
            self._layout = layout
        if self._profile is None or (packet.codec and packet.codec.is_stateful):
            return packet  # a stateful payload cannot be decoded yet, so the reconstructor flags its samples
        block = packet.codec.decode_payload(packet.payload) if packet.codec else packet.block
        block = copy.replace(block, flags=compute_initial_flags(block.samples, None, block.flags, self._profile))
        if self._has_validity_field and block.originals is None:  # an output then has their columns from its start
            block.originals = np.full(block.samples.shape, np.nan)
        return copy.replace(packet, block=block, codec=None)

    def _update_profile(self, layout: Layout) -> None:
        self._profile, channel_count = None, layout.channel_count
        if self._profile_name is None:
            return
        with suppress(InputError):  # the receiver reports an unsupported layout when it starts a session
            profile = create_live_profile(self._profile_name, add_layout_settings(self._settings, layout))
            specs = [spec for _, spec in profile.get_channel_slices(channel_count)]
            self._has_validity_field = any(spec.validity_channels for spec in specs)
            self._profile = profile if profile.has_invalid_values(channel_count) else None

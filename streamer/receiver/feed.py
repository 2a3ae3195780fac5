"""The receiver of one *feed*: the messages that one decoder reads, which may contain several streams.

A format such as NMEA names the stream of each packet, and a name is known only when its first packet arrives. Each name
gets its own `StreamReceiver`. The feed's *main stream*, whose key is the empty name, takes the packets that have no
name or have the selected name, and counts the messages that cannot be decoded.
"""

import logging
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from streamer import limits
from streamer.errors import InputError, MalformedPacket, escape_text, format_names
from streamer.estimators.registry import create_profile
from streamer.receiver.config import PLACEHOLDER_RATE, StreamConfig
from streamer.receiver.stream import SessionEnd, StreamReceiver
from streamer.types import Block, Layout, Message, Packet
from streamer.wire import FIELDS_SUFFIX, FieldDecoder, create_decoder, get_message_format, is_fields_stream
from streamer.wire.fields import FieldOptions

log = logging.getLogger(__name__)

_NAME_CHECK_MESSAGES = 100  # a channel may be absent from the first few messages
_FIELDS_PROFILE, _FIELDS_SETTINGS = "sensors", ("nodata", "channel_types", "validity_fields")

type FeedOutput = tuple[str, float, Block | SessionEnd]
"""The stream's key in `FeedReceiver.streams`, the time at which the output was released, and the output."""


class FeedReceiver:
    """Decodes messages and repairs their streams. As for `StreamReceiver`, the caller must exhaust each iterator."""

    def __init__(self, config: StreamConfig) -> None:
        self.config, self._unchecked_count = config, _NAME_CHECK_MESSAGES
        self.main_stream = self._create_stream("")
        self.streams = {"": self.main_stream}
        self._profile = (
            create_profile(config.profile, {"rate": PLACEHOLDER_RATE} | config.settings) if config.profile else None
        )
        validity_fields = tuple(self._profile.validity_fields.items()) if self._profile else ()
        options = FieldOptions(
            config.time,
            config.timezone,
            config.id_column,
            validity_fields,
            config.selected_stream,
            config.selected_type,
        )
        self._decoder = create_decoder(config.format, config.format_query, options)
        self._field_decoder = self._decoder if isinstance(self._decoder, FieldDecoder) else None
        self._unselected_names = self._field_decoder.unselected_names if self._field_decoder else set()
        self._layouts: dict[str, Layout] = {}  # the latest of each stream, until the settings' names are checked

    @property
    def main_stream_name(self) -> str:
        """The id or the message type of the main stream, if it has one."""
        return self._field_decoder.main_stream_name if self._field_decoder else ""

    def get_main_name(self) -> str:
        """Return the id of the main stream if the feed has other series too, or else an empty string."""
        has_other_series = any(name and not is_fields_stream(name) for name in self.streams.copy())
        return self.main_stream_name if has_other_series else ""

    @property
    def is_complete(self) -> bool:
        """Whether the output is a file or a pipe, and every stream that started has closed. A live sink never ends."""
        closed_states = [
            stream.has_closed for stream in self.streams.values() if stream.has_closed or stream.stats.sessions
        ]
        return any(closed_states) and all(closed_states) and not self.config.playout_policy.is_live

    def receive_message(self, message: Message, arrival_time: float) -> Iterator[FeedOutput]:
        """Decode `message` and insert its packets. A malformed message is counted, and has no other effect."""
        try:
            # ZeroMQ's source substitutes an empty payload for an oversized one.
            if not 0 < len(message.payload) <= limits.MAX_MESSAGE_BYTES:
                raise MalformedPacket("the message is empty, or exceeds the size limit")
            packets = self._decoder.decode_message(message, arrival_time)
        except MalformedPacket as error:
            self.main_stream.report_malformed(error)
            return
        yield from self._insert_packets(packets, arrival_time)
        if self._unchecked_count:
            self._unchecked_count -= 1
            if not self._unchecked_count:
                self._check_setting_names()

    def get_next_deadline(self) -> float:
        return min(map(StreamReceiver.get_next_deadline, self.streams.values()))

    def advance_clock(self, now: float) -> Iterator[FeedOutput]:
        """Yield every output that is due by `now`."""
        for name, stream in self.streams.items():
            if stream.get_next_deadline() <= now:  # cheaper, and few of a feed's streams are due at one time
                for output in stream.advance_clock(now):
                    yield name, now, output

    def simulate_clock(self, start_time: float, end_time: float) -> Iterator[FeedOutput]:
        """Advance from `start_time` to `end_time` one deadline at a time, as a live run does."""
        while (deadline := self.get_next_deadline()) <= end_time:
            start_time = max(start_time, deadline)
            yield from self.advance_clock(start_time)

    def end_sessions(self, now: float) -> Iterator[FeedOutput]:
        """End each stream's session, and yield all buffered frames."""
        if self._field_decoder:
            yield from self._insert_packets(self._field_decoder.flush_packets(), now)
        if self._unchecked_count:
            self._unchecked_count = 0
            self._check_setting_names()
        for name, stream in self.streams.items():
            for output in stream.end_session(now):
                yield name, now, output

    def raise_if_rejected(self) -> None:
        """Raise `InputError`, with the cause, if messages arrived but none of them started a stream."""
        streams = self.streams.values()
        if any(stream.stats.sessions for stream in streams):
            return
        for stream in streams:
            if stream.layout_error:
                raise stream.layout_error
        if self._unselected_names:
            raise InputError(
                f'no message is from the stream "{escape_text(self.config.name)}", so nothing was written: '
                f'--stream must name one of the feed\'s, such as "{escape_text(min(self._unselected_names))}"'
            )
        for stream in streams:
            if stream.first_error_text:
                raise InputError(f"every message was rejected, so nothing was written: {stream.first_error_text}")

    def get_stats(self, include_self_check: bool = False) -> dict[str, dict[str, Any]]:
        """Return the statistics of each stream. Any thread may call this.

        Beside named streams, a main stream with no session only counts the feed's malformed and discarded messages. Its
        entry then lists those streams under "named_streams", or is omitted if both counts are 0.
        """
        main_stats = self.main_stream.stats
        stats_by_stream = {name: stream.get_stats(include_self_check) for name, stream in self.streams.copy().items()}
        if len(stats_by_stream) > 1 and not main_stats.sessions:
            if main_stats.packets_malformed or main_stats.packets_discarded:
                stats_by_stream[""]["named_streams"] = list(filter(None, stats_by_stream))
            else:
                del stats_by_stream[""]
        return stats_by_stream

    def _create_stream(self, name: str) -> StreamReceiver:
        profile, settings = self.config.profile, self.config.settings
        if profile and profile != _FIELDS_PROFILE and is_fields_stream(name):
            profile, settings = _FIELDS_PROFILE, {key: settings[key] for key in _FIELDS_SETTINGS if key in settings}
        has_session_ids = get_message_format(self.config.format).has_session_ids
        return StreamReceiver(self.config.playout_policy, profile, settings, has_session_ids)

    def _insert_packets(self, packets: Iterable[Packet], arrival_time: float) -> Iterator[FeedOutput]:
        while self._field_decoder and self._field_decoder.errors:
            self.main_stream.report_malformed(self._field_decoder.errors.pop(0))
        for packet in packets:
            if (name := self._route_packet(packet)) is not None:
                if self._unchecked_count:
                    self._layouts[name] = packet.block.layout
                for output in self.streams[name].insert_packet(packet, arrival_time):
                    yield name, arrival_time, output

    def _route_packet(self, packet: Packet) -> str | None:
        """Return the key of the stream of `packet`, creating the stream if it is new, or None to ignore the packet."""
        name = packet.stream
        if (selected_name := self.config.selected_stream) is not None:
            series_name, name = (name.rpartition(".")[0], FIELDS_SUFFIX) if is_fields_stream(name) else (name, "")
            if (series_name := series_name or self.main_stream_name or selected_name) != selected_name:
                if len(self._unselected_names) < limits.MAX_STREAMS:
                    self._unselected_names.add(series_name)
                return None
        if name not in self.streams:
            if len(self.streams) > limits.MAX_STREAMS:
                self.main_stream.report_malformed(MalformedPacket(f"the feed has over {limits.MAX_STREAMS} streams"))
                return None
            self.streams[name] = self._create_stream(name)
        return name

    def _check_setting_names(self) -> None:
        """Warn of a setting that names a stream, a channel or a field that none of the first messages had."""
        names = [name for layout in self._layouts.values() for name in layout.names or [""] * layout.channel_count]
        field_names = self._field_decoder.field_names if self._field_decoder else set()
        try:
            if self._profile and names:
                self._profile.check_channel_names([*names, *field_names])
        except InputError as error:
            log.warning("%s so far, so the setting has had no effect", error)
        if self._unselected_names and not self._layouts:
            log.warning(
                '--stream: no message so far is of the stream "%s"; the feed has %s',
                escape_text(self.config.name),
                format_names(sorted(self._unselected_names), limits.MAX_STREAMS),
            )
        for option, setting in (("--time", self.config.time), ("--id-column", self.config.id_column)):
            keys = {setting, *re.split(r" *[,+] *", setting)} if setting and setting.lower() != "none" else set()
            if keys and field_names and not {*keys, *(f"{key}.0" for key in keys)} & field_names:
                log.warning('%s: no message so far has the field "%s"', option, escape_text(setting or ""))


def extract_blocks(outputs: Iterable[FeedOutput], mark_outage: Callable[[], None] = lambda: None) -> Iterator[Block]:
    """Yield the blocks in `outputs`, for a caller that handles one stream. Raise `InputError` if there are several.

    The named numbers beside a stream's samples do not count as another stream. `mark_outage` is called between two
    blocks that are separated by an outage that is too long to write.
    """
    first_name = None
    for name, _, output in outputs:
        if is_fields_stream(name):
            continue
        if first_name not in (None, name):
            raise InputError(
                f'the feed has several streams, such as "{escape_text(first_name or name)}": choose one with --stream'
            )
        first_name = name
        if isinstance(output, Block):
            yield output
        elif output is SessionEnd.INTERRUPTED:
            mark_outage()

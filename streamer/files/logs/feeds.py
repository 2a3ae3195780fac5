"""Reads the logs that store a feed's messages, through the decoders of the live feeds."""

import logging
from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import partial
from itertools import chain
from pathlib import Path

from streamer import limits
from streamer.blocks import concatenate_blocks, list_large_integer_channels
from streamer.errors import InputError, escape_text
from streamer.files.logs.reader import LogReader
from streamer.files.reader import ReadOptions
from streamer.files.truncation import warn_of_truncation
from streamer.receiver.config import StreamConfig
from streamer.receiver.feed import FeedOutput, FeedReceiver
from streamer.types import Block, Message
from streamer.wire.fields import FieldOptions
from streamer.wire.fields.rows import Row, RowDecoder, RowStream
from streamer.wire.framing import TRUNCATION_ERROR

log = logging.getLogger(__name__)

_CHUNK_BYTES = 1 << 20
_MAX_LOGGED_ERRORS = 3
_UNNAMED_STREAM = "default"


class TlogReader(LogReader):
    format_name, supported_options = "MAVLink", (*LogReader.supported_options, "time")

    @classmethod
    def decode_streams(cls, path: Path, options: ReadOptions) -> Mapping[str, Block]:
        from streamer.wire.mavlink.decoder import MavlinkDecoder

        decoder = MavlinkDecoder({}, FieldOptions(options.time), is_log=True)
        blocks = _read_rows(path, decoder)
        if options.time and blocks and decoder.field_names.isdisjoint(map(str.strip, options.time.split(","))):
            raise InputError(f'{path}: --time: no message has the field "{escape_text(options.time)}"')
        return blocks


class NmeaReader(LogReader):
    format_name, supported_options = "NMEA", (*LogReader.supported_options, "timezone")

    @classmethod
    def decode_streams(cls, path: Path, options: ReadOptions) -> Mapping[str, Block]:
        from streamer.wire.nmea.decoder import NmeaDecoder

        return _read_rows(path, NmeaDecoder({}, FieldOptions(timezone=options.timezone)))


class JsonLinesReader(LogReader):
    """The lines pass through a receiver, which orders them by their `index` and flags the frames that it skips."""

    format_name, supported_options = "JSON", (*LogReader.supported_options, "time", "timezone", "id_column")

    def __init__(self, path: Path, options: ReadOptions, stream_name: str, block: Block) -> None:
        super().__init__(path, options, stream_name, block)
        if not block.layout.channels:  # `samples` may be a ping or audio
            self.default_profile = None

    @classmethod
    def decode_streams(cls, path: Path, options: ReadOptions) -> Mapping[str, Block]:
        field_settings = {"time": options.time, "timezone": options.timezone, "id_column": options.id_column}
        latency = limits.MAX_LATENCY_SECONDS
        feed = FeedReceiver(
            StreamConfig(name="", url="", format="json", profile=None, latency=latency, **field_settings)
        )
        outputs, line_count = list[FeedOutput](), 0
        with path.open("rb") as file:
            for line_count, line in enumerate(file, 1):  # the receiver's clock counts lines
                if line.endswith(b"\n") or line.rstrip().endswith(b"}"):
                    outputs += feed.receive_message(Message("", line), line_count)
                elif line.strip():
                    warn_of_truncation(path)
        outputs += feed.end_sessions(line_count)
        blocks_by_name: dict[str, list[Block]] = defaultdict(list)
        for name, _, block in outputs:
            if isinstance(block, Block):
                blocks = blocks_by_name[name or feed.main_stream_name or _UNNAMED_STREAM]
                if blocks and not blocks[0].layout.is_compatible(block.layout):
                    raise InputError(f'{path}: "rate" changes within the file: split it where it does')
                blocks.append(block)
        if malformed_count := feed.main_stream.stats.packets_malformed:
            log.warning("%s: %s of its lines cannot be read", path, f"{malformed_count:,}")
        return _concatenate_streams(path, blocks_by_name)


def _read_rows(path: Path, decoder: RowDecoder) -> dict[str, Block]:
    """Return the streams that `decoder` finds in `path`, and warn of what it skips."""
    blocks_by_name: dict[str, list[Block]] = defaultdict(list)
    error_counts = Counter[str]()
    with path.open("rb") as file:
        for chunk in chain(iter(partial(file.read, _CHUNK_BYTES), b""), [b""]):
            rows_by_stream: dict[RowStream, list[Row]] = defaultdict(list)
            for row in decoder.parse_chunk(chunk):
                rows_by_stream[row.stream].append(row)
            for stream, rows in rows_by_stream.items():
                blocks_by_name[stream.name].append(stream.build_block(rows))
            error_counts.update(map(str, decoder.errors))
            decoder.errors.clear()
    if blocks_by_name:
        if error_counts.pop(TRUNCATION_ERROR, 0):
            warn_of_truncation(path)
        for text, error_count in error_counts.most_common(_MAX_LOGGED_ERRORS):
            log.warning("%s: skipped %s of its records: %s", path, f"{error_count:,}", text)
    return _concatenate_streams(path, blocks_by_name)


def _concatenate_streams(path: Path, blocks_by_name: Mapping[str, list[Block]]) -> dict[str, Block]:
    streams = {name: concatenate_blocks(blocks) for name, blocks in blocks_by_name.items()}
    for name, block in streams.items():
        for channel_name in sorted(list_large_integer_channels(block)):
            log.warning(
                '%s: "%s" of %s has integers above 2**53, which are left empty',
                path,
                escape_text(channel_name),
                escape_text(name),
            )
    return streams

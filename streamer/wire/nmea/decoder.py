"""Decodes NMEA 0183 into one stream for each sentence type and talker. A logger's prefix may precede each sentence."""

import math
import re
from datetime import UTC, datetime
from itertools import count
from typing import NamedTuple

from streamer import limits
from streamer.containers.time.local_time import load_zone
from streamer.errors import MalformedPacket
from streamer.times import SECONDS_PER_DAY, convert_time
from streamer.wire.fields import FieldOptions
from streamer.wire.fields.rows import ARRIVAL_TIME, LOG_TIME, Row, RowDecoder, RowStream, TimeColumn
from streamer.wire.framing import TRUNCATION_ERROR
from streamer.wire.nmea.sentences import Payload, SentenceFormat, describe_sentence, identify_sentence, nmea
from streamer.wire.url import Query, UrlQuery, parse_query

_MAX_LINE_BYTES = 2048
_SENTENCE = re.compile(r"\$([A-Z][A-Z0-9]{2,15},[ -#%-)+-~]*)(?:\*([0-9A-Fa-f]{2}))?")
_ENCAPSULATED_SENTENCE = re.compile(r"![A-Z]{5},")  # AIS, which is valid but has no samples
_FINAL_CHECKSUM = re.compile(rb"[$!][^$*]*\*[0-9A-Fa-f]{2}\Z")
_LOG_DATE = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:?\d\d)?", re.ASCII)
_LOG_UNIX_TIME = re.compile(r"\b(?P<seconds>[12]\d{9})(\.\d+|(?P<milliseconds>\d{3}))?\b", re.ASCII)
_TIME_OF_DAY, _DATE = TimeColumn("time"), TimeColumn("time", has_dates=True)


class _Source(NamedTuple):
    stream: RowStream
    format: SentenceFormat


class NmeaDecoder(RowDecoder):
    def __init__(self, query: Query, options: FieldOptions) -> None:
        super().__init__()
        parse_query(UrlQuery, query)
        self._log_zone = load_zone(options.timezone) if options.timezone else UTC
        self._sources: dict[tuple[str, str, tuple[str, ...]], _Source | None] = {}  # by address, type and variant
        self._checksum_talkers: set[str] = set()
        self._last_time = math.nan  # the latest sentence's, in seconds since the first midnight
        self._first_midnight = 0.0  # in Unix time, once a sentence has given a date

    def parse_bytes(self, data: bytes, is_final: bool) -> tuple[list[Row], int]:
        end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        # A datagram often has no line ending. A checksum or the next sentence then shows that one is complete.
        if len(data) - end > _MAX_LINE_BYTES or _FINAL_CHECKSUM.search(data, end):
            end = len(data)
        elif data.count(b"$", end) > 1:
            end = data.rfind(b"$")
        rows: list[Row] = []
        for line in data[:end].splitlines():
            self._parse_line(line.decode("latin-1"), rows)
        if is_final and data[end:].strip():
            self.report_error(TRUNCATION_ERROR)
        return rows, end

    def _parse_line(self, line: str, rows: list[Row]) -> None:
        match = None
        for match in _SENTENCE.finditer(line):
            try:
                if row := self._parse_sentence(match):
                    rows.append(row)
            except MalformedPacket as error:
                self.errors.append(error)
        if match is None and line.strip() and not _ENCAPSULATED_SENTENCE.search(line):
            self.report_error("the line has no NMEA sentence")

    def _parse_sentence(self, match: re.Match[str]) -> Row | None:
        content, checksum = match.groups()
        address, *payload = content.split(",")
        if len(content) > _MAX_LINE_BYTES:
            raise MalformedPacket(f"an NMEA sentence must have at most {_MAX_LINE_BYTES} bytes")
        if checksum:
            self._checksum_talkers.add(address[:2])
            if checksum.upper() != nmea.calc_checksum(content):
                raise MalformedPacket("an NMEA sentence has a wrong checksum")
        elif address[:2] in self._checksum_talkers or match.string[match.end() :][:1] not in ("", "$"):
            raise MalformedPacket("an NMEA sentence is incomplete: it has no checksum")
        prefix = match.string[: match.start()]
        if not (source := self._find_source(address, payload, prefix)):
            return None
        stream, sentence_format = source
        payload += [""] * (sentence_format.field_count - len(payload))  # older versions of a sentence are shorter
        if sentence_format.time_position is not None:
            time = self._parse_time(sentence_format, payload, sentence_format.time_position)
        elif stream.time_column is LOG_TIME:
            time = self._parse_log_time(prefix)
        else:
            time = self.elapsed_seconds if stream.time_column is ARRIVAL_TIME else self._last_time
        invalid_channels = [
            channel
            for position, pattern, channels in sentence_format.validity_rules
            if pattern.fullmatch(payload[position])
            for channel in channels
        ]
        return Row(
            stream, time, [channel.parse_value(payload) for channel in sentence_format.channels], invalid_channels
        )

    def _find_source(self, address: str, payload: Payload, prefix: str) -> _Source | None:
        """Return the source of a sentence, or None if it has no channels."""
        type_name, variant = identify_sentence(address, payload)
        if (key := (address, type_name, variant)) in self._sources:
            return self._sources[key]
        sentence_format, source = describe_sentence(type_name, payload), None
        if specs := [channel.spec for channel in sentence_format.channels]:
            if sentence_format.time_position is not None:
                time_column = _DATE if sentence_format.parse_date else _TIME_OF_DAY
            elif math.isfinite(self._parse_log_time(prefix)):
                time_column = LOG_TIME
            else:  # in a file, the preceding sentence's time is the only one
                time_column = _TIME_OF_DAY if math.isnan(self.elapsed_seconds) else ARRIVAL_TIME
            talker = "" if address.startswith("P") else address[:2]
            full_name = ".".join(filter(None, (type_name, talker, *variant)))[: limits.MAX_NAME_BYTES // 2]
            names = (f"{full_name}.{index}" if index > 1 else full_name if index else type_name for index in count())
            source = _Source(self.create_stream(names, specs, time_column), sentence_format)
        if source or len(self._sources) < limits.MAX_STREAMS:
            self._sources[key] = source
        return source

    def _parse_time(self, sentence_format: SentenceFormat, payload: Payload, position: int) -> float:
        """Return a sentence's Unix time if its type has a date, and otherwise its seconds since the first midnight."""
        if (time := nmea.time2utc(payload[position])) == "":
            return math.nan
        seconds = time.hour * 3600 + time.minute * 60 + time.second + time.microsecond / 1e6
        day_count = 0 if math.isnan(self._last_time) else round((self._last_time - seconds) / SECONDS_PER_DAY)
        self._last_time = round(seconds + day_count * SECONDS_PER_DAY, 6)
        if sentence_format.parse_date is None:
            return self._last_time
        if date := sentence_format.parse_date(payload):
            self._first_midnight = convert_time(date) - day_count * SECONDS_PER_DAY
        return self._first_midnight + self._last_time

    def _parse_log_time(self, prefix: str) -> float:
        """Return the ISO 8601 date or the Unix time in a logger's `prefix`, or NaN."""
        if match := _LOG_DATE.search(prefix):
            try:
                date = datetime.fromisoformat(match[0])
            except ValueError:
                return math.nan
            return convert_time(date.replace(tzinfo=date.tzinfo or self._log_zone))
        if match := _LOG_UNIX_TIME.search(prefix):
            return float(match[0]) / (1000 if match["milliseconds"] else 1)
        return math.nan

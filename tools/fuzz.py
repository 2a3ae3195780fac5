"""Coverage-guided fuzzing of every parser in this project: `python -m tools.fuzz [TARGET...] [--runs N]`.

A parser may raise `MalformedPacket` or `InputError`. Any other exception, a warning, a timeout or exceeding the memory
limit is a failure: the input is saved as crash-*, timeout-* or oom-*, and the exit code is 1.
"""

import argparse
import io
import logging
import struct
import subprocess
import sys
import tempfile
import warnings
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, get_args

import atheris
import numpy as np
import pydantic  # noqa: F401  (imported first, so that only the parsers and their libraries are instrumented)

with atheris.instrument_imports(include=["streamer", "sdp_transform"]):
    import dpkt

    from streamer.errors import InputError, MalformedPacket
    from streamer.files.capture import read_capture
    from streamer.files.recording import Arrival, Recording, RecordingTrailer, RecordingWriter
    from streamer.receiver.config import StreamConfig
    from streamer.receiver.feed import FeedReceiver, extract_blocks
    from streamer.receiver.playout_clock import SinkType
    from streamer.transports.endpoint import parse_endpoint
    from streamer.types import Block, Layout, Message, make_channel_specs
    from streamer.wire.fields import FieldOptions
    from streamer.wire.gnuradio import GnuRadioDecoder
    from streamer.wire.json import JsonDecoder
    from streamer.wire.kmall import KmallDecoder
    from streamer.wire.mavlink.decoder import MavlinkDecoder
    from streamer.wire.nmea.decoder import NmeaDecoder
    from streamer.wire.packet import PacketDecoder, PacketEncoder
    from streamer.wire.rtp.datagram import RtpPacket
    from streamer.wire.rtp.decoder import RtpDecoder
    from streamer.wire.rtp.encoder import RtpEncoder
    from streamer.wire.rtp.sdp import convert_sdp_to_url

from tests.instrument_messages import MavlinkSender, encode_sentence, encode_swath, split_datagram

MAX_MEMORY_MB, TIMEOUT_SECONDS, MAX_INPUT_BYTES = 1024, 10, 4096
MESSAGE_SEPARATOR = b"\xfe\xed\n"
"""Splits one input into a sequence of messages, because decoders are stateful."""

PROJECT_ROOT = Path(__file__).parent.parent
RTP_QUERY = {"rate": "8000", "encoding": "L24"}
MAX_RTP_PACKETS = 16  # a live sink gets up to a second of concealment after each, which limits the fuzzer's speed
RTP_STEP = struct.Struct("BbbB")
"""A packet's delay, the errors of its sequence number and timestamp, and bits that select its other fields."""
AUDIO_BLOCK = Block(Layout(1, np.dtype(np.int16), 8000.0), np.arange(8, dtype=np.int16)[:, None])


class FuzzTarget(NamedTuple):
    process_input: Callable[[bytes], None]
    make_seeds: Callable[[], list[bytes]]


def split_messages(data: bytes, append_crc: bool = False) -> list[tuple[Message, float]]:
    """Return the messages in `data`, with their arrival times. Each one's first byte encodes its sender and its delay.

    `append_crc` appends a valid CRC-32, which a fuzzer would not find.
    """
    arrivals, now = [], 0.0
    for chunk in filter(None, data.split(MESSAGE_SEPARATOR)):
        now += (chunk[0] >> 1) ** 2 / 4000
        payload = chunk[1:] + zlib.crc32(chunk[1:]).to_bytes(4, "little") * append_crc
        arrivals.append((Message("", payload, f"127.0.0.1:{4000 + chunk[0] % 2}"), now))
    return arrivals


def join_payloads(payloads: list[bytes]) -> bytes:
    return MESSAGE_SEPARATOR.join(b"\x04" + payload for payload in payloads)


def make_decoder_harness(create_decoder: Callable[[], Any], append_crc: bool = False) -> Callable[[bytes], None]:
    def fuzz_decoder(data: bytes) -> None:
        decoder = create_decoder()
        for message, arrival_time in split_messages(data, append_crc):
            with suppress(MalformedPacket):
                for packet in decoder.decode_message(message, arrival_time):
                    block = packet.codec.decode_payload(packet.payload) if packet.codec else packet.block
                    assert len(block) == len(packet.block)
                    assert block.samples.shape[1:] == (block.layout.channel_count,)
                    assert 0 <= packet.sequence_number < 2**32
                    assert block.samples.dtype == block.layout.dtype
                    assert block.times is None or len(block.times) == len(block)

    return fuzz_decoder


def make_chunk_harness(create_decoder: Callable[[], Any], seed: bytes) -> Callable[[bytes], None]:
    fuzz_decoder = make_decoder_harness(create_decoder)

    def fuzz_framing(data: bytes) -> None:
        """Whatever precedes the message `seed`, which has a checksum, it must be parsed."""
        fuzz_decoder(data)
        decoder = create_decoder()
        assert decoder.parse_chunk(data[:64] + seed) + decoder.parse_chunk(b"")

    return fuzz_framing


def make_receiver_harness(
    make_arrivals: Callable[[bytes], list[tuple[Message, float]]], **config_fields: Any
) -> Callable[[bytes], None]:
    def fuzz_receiver(data: bytes) -> None:
        """Run a decoder and the receiver together, without an estimator. Every frame in the output must be counted."""
        latency, sink_type = (None, 0.02, 1.0)[len(data) % 3], get_args(SinkType)[len(data) // 3 % 4]
        config = StreamConfig(name="a", url="", profile=None, latency=latency, sink_type=sink_type, **config_fields)
        receiver, now, frame_count = FeedReceiver(config), 0.0, 0
        for message, now in make_arrivals(data):
            frame_count += sum(map(len, extract_blocks(receiver.receive_message(message, now))))
        frame_count += sum(map(len, extract_blocks(receiver.end_sessions(now))))
        stats = receiver.main_stream.stats
        assert stats.frames == frame_count and stats.packets_lost >= 0

    return fuzz_receiver


def make_rtp_arrivals(data: bytes) -> list[tuple[Message, float]]:
    """Return one valid RTP packet for each `RTP_STEP` in `data`, so that the fuzzer varies only their relations."""
    arrivals, now, sequence_number, timestamp = [], 0.0, 0, 0
    steps = RTP_STEP.iter_unpack(data[: min(len(data) // RTP_STEP.size, MAX_RTP_PACKETS) * RTP_STEP.size])
    for delay, sequence_step, timestamp_step, options in steps:
        frame_count, payload_type = (160, 200, 441, 960)[options & 3], (0, 0, 11, 101)[options >> 2 & 3]
        now, sequence_number = now + delay**3 / 4e6, (sequence_number + 1 + sequence_step**3 // 64) % 2**16
        timestamp = (timestamp + timestamp_step**3) % 2**32
        payload = bytes(frame_count * (1 + (payload_type == 11)))
        packet = RtpPacket(payload_type, sequence_number, timestamp, options >> 4 & 3, payload, bool(options & 64))
        arrivals.append((Message("", packet.to_bytes(), f"127.0.0.1:{4000 + (options >> 7)}"), now))
        timestamp += frame_count
    return arrivals


def fuzz_sdp_parser(data: bytes) -> None:
    with suppress(InputError):
        RtpDecoder(parse_endpoint(convert_sdp_to_url(data.decode(errors="replace"))).format_query)


def make_reader_harness(read_file: Callable[[Path], Any]) -> Callable[[bytes], None]:
    def fuzz_reader(data: bytes) -> None:
        with tempfile.NamedTemporaryFile() as file, suppress(InputError):
            file.write(data)
            file.flush()
            for _ in read_file(Path(file.name)):
                pass

    return fuzz_reader


def make_packet_seeds() -> list[bytes]:
    series_layout = Layout(2, np.dtype(float), channels=make_channel_specs(("a", "b")), time_name="t")
    series_block = Block(series_layout, np.ones((2, 2)), times=np.arange(2.0))
    series_block.flags, series_block.std = np.eye(2, dtype=np.uint8), np.eye(2)
    seeds = []
    for block in (AUDIO_BLOCK, series_block):
        encoder = PacketEncoder(1, is_clocked=True)
        payloads = (
            encoder.encode_opening(block)
            + [encoder.encode_block(block)[0] for _ in range(4)]
            + encoder.encode_closing()[:1]
        )
        seeds += [
            join_payloads([payload[:-4] for payload in subset]) for subset in (payloads, payloads[1:2], payloads[::2])
        ]
    return seeds


def make_rtp_packets() -> list[bytes]:
    encoder = RtpEncoder(RTP_QUERY, seed=0)
    return [encoder.encode_block(AUDIO_BLOCK)[0] for _ in range(4)]


def make_gnuradio_seeds() -> list[bytes]:
    hex_lines = (PROJECT_ROOT / "tests/wire/captures/gnuradio.hex").read_text().split()
    return [join_payloads([bytes.fromhex(line)[:-392] for line in hex_lines[i : i + 2]]) for i in range(10)]


def make_json_seeds() -> list[bytes]:
    return [
        join_payloads([b'{"t": 1.5, "a": 3, "b": null, "v": [1, {"x": true}]}', b'{"t": 2, "c": NaN, "d": "x"}']),
        join_payloads([b'{"index": 7, "samples": [1e3, null]}', b'{"index": 9, "samples": [[1], [2]], "rate": 8}']),
        join_payloads([b'{"time": ["2024-01-01T00:00:01.5+02:00"], "samples": [1]}']),
        join_payloads([b'{"type": "a", "x": 1}\n{"type": "b", "id": "c", "x": 1}', b'{"x": 2}']),
    ]


def make_nmea_seeds() -> list[bytes]:
    """Return sentences that have no checksum, so that the fuzzer can vary their fields."""
    sentences = (
        b"$GPRMC,010203.5,A,3351.0,S,15112.6,W,2,8,290224,3,W\r\n$GPGGA,010204,48.0,N,11.0,E,0,8,,5,M,,M,,\n",
        b"2024-03-01T08:00:00.5Z $HEHDT,1,T\n1709280000500 $IIXDR,A,2,D,PITCH\n$GPZDA,010203,29,02,2024,,\n",
        b"$PSXN,23,1,2,3,4\n$PUBX,00,010203\n$GPGSA,A,3,1,2,,,,,,,,,,,1,2,3\n$VDVBW,1,2,V\n!AIVDM,1\n",
    )
    return [join_payloads([text, text]) for text in sentences]


def make_mavlink_seeds() -> list[bytes]:
    sender = MavlinkSender()
    frames = [sender.encode_attitude(50 * index, is_v1=index == 2) for index in range(1, 7)]
    return [join_payloads([*frames[:4], frames[5], sender.encode_message("named_value_float", 5, b"Gain", 1)])]


def make_kmall_seeds() -> list[bytes]:
    return [join_payloads([encode_swath(1, [5.0]), *split_datagram(encode_swath(2, [5.0, 6.0]), 2, True)])]


def make_sdp_seeds() -> list[bytes]:
    return [
        b"v=0\nc=IN IP4 127.0.0.1\nm=audio 5004 RTP/AVP 97 0\na=rtpmap:97 L24/48000/2\na=ptime:1\n",
        b"c=IN IP4 127.0.0.1\nm=audio 5004/2 RTP/AVP 0\na=source-filter: incl IN IP4 * 127.0.0.2\n",
        b"v=0\nm=video 0 RTP/SAVP 96\nm=audio 5004 RTP/AVP 10\nc=IN IP6 ::1/2\n",
    ]


def make_capture_seeds() -> list[bytes]:
    seeds = []
    for writer_class in (dpkt.pcap.Writer, dpkt.pcapng.Writer):
        for link_type, link_header in ((1, bytes(12) + b"\x08\0"), (101, b""), (113, bytes(14) + b"\x08\0")):
            writer = writer_class(file := io.BytesIO(), linktype=link_type)
            for payload in make_rtp_packets()[:2]:
                datagram = struct.pack(">4H", 4000, 5004, 8 + len(payload), 0) + payload
                writer.writepkt(link_header + bytes(dpkt.ip.IP(p=17, data=datagram)), ts=1)
            seeds.append(file.getvalue())
    return seeds


def make_recording_seeds() -> list[bytes]:
    config = StreamConfig(name="a", url="rtp://", format="rtp", format_query=RTP_QUERY, profile="music", latency=0.02)
    writer = RecordingWriter(file := io.BytesIO(), [config], 0)
    for index, payload in enumerate(make_rtp_packets()):
        writer.write_arrival(index, Arrival(0, index, Message("a", payload, "127.0.0.1:4000")))
    writer.write_trailer(RecordingTrailer(time_ns=9, arrivals=4, discarded=[0]))
    return [file.getvalue()]


TARGETS = {
    "packet": FuzzTarget(make_decoder_harness(PacketDecoder, append_crc=True), make_packet_seeds),
    "rtp": FuzzTarget(make_decoder_harness(lambda: RtpDecoder(RTP_QUERY)), lambda: [join_payloads(make_rtp_packets())]),
    "gnuradio": FuzzTarget(make_decoder_harness(lambda: GnuRadioDecoder({})), make_gnuradio_seeds),
    "json": FuzzTarget(make_decoder_harness(lambda: JsonDecoder({})), make_json_seeds),
    "nmea": FuzzTarget(
        make_chunk_harness(lambda: NmeaDecoder({}, FieldOptions()), encode_sentence("HEHDT,1,T")), make_nmea_seeds
    ),
    "mavlink": FuzzTarget(
        make_chunk_harness(lambda: MavlinkDecoder({}, FieldOptions()), MavlinkSender().encode_attitude(1)),
        make_mavlink_seeds,
    ),
    "kmall": FuzzTarget(make_decoder_harness(lambda: KmallDecoder({})), make_kmall_seeds),
    "sdp": FuzzTarget(fuzz_sdp_parser, make_sdp_seeds),
    "capture": FuzzTarget(make_reader_harness(read_capture), make_capture_seeds),
    "recording": FuzzTarget(make_reader_harness(Recording), make_recording_seeds),
    "receiver": FuzzTarget(make_receiver_harness(partial(split_messages, append_crc=True)), make_packet_seeds),
    "rtp_receiver": FuzzTarget(
        make_receiver_harness(make_rtp_arrivals, format="rtp"), lambda: [RTP_STEP.pack(43, 0, 0, 0) * 8]
    ),
}


def run_fuzzer(name: str, run_count: int, corpus_directory: Path) -> None:
    """Fuzz the target `name`. This never returns, because libFuzzer exits the process."""
    logging.disable()
    warnings.simplefilter("error")
    for index, seed in enumerate(TARGETS[name].make_seeds()):
        (corpus_directory / f"seed-{index}").write_bytes(seed)
    limits = [f"-rss_limit_mb={MAX_MEMORY_MB}", f"-timeout={TIMEOUT_SECONDS}", f"-max_len={MAX_INPUT_BYTES}"]
    flags = [*limits, f"-runs={run_count}", "-seed=1", "-verbosity=0", "-print_final_stats=1"]
    atheris.Setup([name, str(corpus_directory), *flags], TARGETS[name].process_input)
    atheris.Fuzz()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"any of {', '.join(TARGETS)}; all by default")
    parser.add_argument("--runs", type=int, default=1_000_000)
    parser.add_argument("--corpus", type=Path, help="fuzz one target, and keep its corpus in this directory")
    options = parser.parse_args()
    if options.corpus:
        options.corpus.mkdir(exist_ok=True)
        run_fuzzer(options.targets[0], options.runs, options.corpus)
    failed_targets = []
    for name in options.targets or TARGETS:
        print(name, file=sys.stderr)
        with tempfile.TemporaryDirectory() as corpus:
            command = [sys.executable, "-m", "tools.fuzz", name, f"--runs={options.runs}", f"--corpus={corpus}"]
            failed_targets += [name] * bool(subprocess.call(command))
    sys.exit(f"failed targets: {', '.join(failed_targets)}" if failed_targets else 0)


if __name__ == "__main__":
    main()

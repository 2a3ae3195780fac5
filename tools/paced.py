"""Measures the socket-to-socket delay of frames through a paced `streamer run`, and compares its start and its end."""

import argparse
import time
from contextlib import closing
from pathlib import Path

import numpy as np

from streamer.pipeline.threads import WorkerThread
from streamer.transports.endpoint import parse_endpoint
from streamer.transports.keys import ZmqCredentials
from streamer.transports.network import find_free_port
from streamer.transports.zeromq import ZmqSender, ZmqSource
from streamer.types import Block, Layout
from streamer.wire.packet import PacketDecoder, PacketEncoder
from tools.processes import RATE, CliProcess, load_music

PACKET_FRAMES = 128


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--latency", type=float, default=20, help="in milliseconds")
    options = parser.parse_args()

    music = load_music(options.data, options.seconds)[:, None]
    input_url, output_url = (f"tcp://127.0.0.1:{find_free_port()}" for _ in range(2))
    relay = CliProcess(
        *("run", "--from", input_url, "--to", output_url, "--profile", "music"),
        *("--latency", f"{options.latency}ms", "--idle-timeout", "1s"),
    ).wait_until_listening()
    start_time = time.monotonic() + 1
    sender_thread = WorkerThread("sender", lambda: _send_music(music, input_url, start_time))
    delays_ms = 1000 * _measure_delays(output_url, start_time, len(music))
    sender_thread.raise_if_failed()
    relay.wait_for_exit()

    tenth_length = len(delays_ms) // 10
    initial_delay_ms, final_delay_ms = np.median(delays_ms[:tenth_length]), np.median(delays_ms[-tenth_length:])
    print(f"{options.seconds:g} s of 48 kHz music, 10% packet loss, with a latency of {options.latency:g} ms")
    print(f"frames within the latency plus 2 ms: {np.mean(delays_ms <= options.latency + 2):.2%}")
    print("delay, ms: median {:.2f}, 99% {:.2f}, maximum {:.2f}".format(*np.percentile(delays_ms, [50, 99, 100])))
    print(f"median delay, ms: first tenth {initial_delay_ms:.2f}, last tenth {final_delay_ms:.2f}")


def _send_music(music: np.ndarray, url: str, start_time: float) -> None:
    encoder, layout, rng = PacketEncoder(1, is_clocked=True), Layout(1, music.dtype, RATE), np.random.default_rng(0)
    with closing(ZmqSender(parse_endpoint(url), "default", ZmqCredentials())) as sender:
        sender.wait_for_subscriber(60)
        for frame_index in range(0, len(music), PACKET_FRAMES):
            (payload,) = encoder.encode_block(Block(layout, music[frame_index : frame_index + PACKET_FRAMES]))
            time.sleep(max(start_time + frame_index / RATE - time.monotonic(), 0))
            if not frame_index or rng.random() >= 0.1:
                sender.send_payload(payload)
        for payload in encoder.encode_closing():
            sender.send_payload(payload)


def _measure_delays(url: str, start_time: float, frame_count: int) -> np.ndarray:
    """Return, for each input packet, the seconds from its scheduled send time to the arrival of its frames at `url`."""
    delays, decoder = np.full(-(-frame_count // PACKET_FRAMES), np.inf), PacketDecoder()
    with closing(ZmqSource(parse_endpoint(url), ["default"], ZmqCredentials())) as source:
        while messages := source.receive_messages(5.0):
            now = time.monotonic()
            for packet in (decoder.decode_message(message, now)[0] for message in messages):
                stop = min(packet.frame_index + len(packet.block), frame_count)
                frame_indices = np.arange(packet.frame_index, stop, PACKET_FRAMES)
                delays[frame_indices // PACKET_FRAMES] = now - start_time - frame_indices / RATE
    return delays


if __name__ == "__main__":
    main()

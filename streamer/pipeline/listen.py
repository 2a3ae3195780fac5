"""Receives a live stream's frames in order but unrepaired, for callers that run their own estimator."""

from collections.abc import Iterator
from contextlib import closing

from streamer.pipeline.consumer import Consumer
from streamer.pipeline.input_stage import InputStage
from streamer.pipeline.settings import create_feed_config, parse_source
from streamer.receiver.feed import extract_blocks
from streamer.signals import stop_on_signal
from streamer.transports.keys import ZmqCredentials
from streamer.transports.network import DEFAULT_STREAM
from streamer.types import Block


def receive_blocks(
    url: str, stream: str | None = None, idle_timeout: float | None = None, duration: float | None = None
) -> Iterator[Block]:
    """Yield the blocks of `stream` at `url`, with lost frames flagged.

    Stop when the sender closes, when `idle_timeout` or `duration` (in seconds) expires, or on a signal to the command.
    """
    source = parse_source(url)
    config = create_feed_config(source, stream or DEFAULT_STREAM, profile=None)
    consumer = Consumer([config], idle_timeout or None, duration or None)
    with (
        closing(InputStage([source], [config], ZmqCredentials())) as input_stage,
        stop_on_signal(consumer.request_stop),
    ):
        consumer.start_listening(input_stage)
        yield from extract_blocks(output for _, output in consumer.iter_outputs(input_stage))

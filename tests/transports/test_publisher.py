import time
from contextlib import closing

import numpy as np
import pytest
import zmq

from streamer import InputError, Publisher
from streamer.pipeline.threads import WorkerThread
from streamer.types import Message
from streamer.wire.packet import PacketDecoder
from tests.loopback import run_in_thread

PACKET_COUNT = 7000  # more than the queues and socket buffers hold
FRAME = np.zeros((1, 1000))


@pytest.fixture
def subscriber(url):
    with zmq.Context() as context, closing(context.socket(zmq.SUB)) as socket:
        socket.rcvhwm, socket.rcvbuf, socket.rcvtimeo = 1, 4096, 30_000
        socket.subscribe(b"")
        socket.connect(url)
        yield socket


def receive_session(subscriber):
    """Return the number of data packets that arrive, and the number that the closing packet reports."""
    decoder, received_count = PacketDecoder(), 0
    while not (packet := decoder.decode_message(Message("", subscriber.recv_multipart()[1]), 0)[0]).is_closing:
        received_count += len(packet.block)
    return received_count, packet.sequence_number


@pytest.mark.parametrize("rate", [None, 100])
def test_publisher_blocks_while_its_subscriber_is_slow(url, subscriber, rate):
    def publish_frames():
        with Publisher(url, rate=rate) as publisher:
            for _ in range(PACKET_COUNT):
                publisher.send(FRAME)

    worker = WorkerThread("publisher thread", publish_frames)
    time.sleep(1)
    assert receive_session(subscriber) == (PACKET_COUNT, PACKET_COUNT)
    worker.join()


def test_both_ends_count_the_packets_that_are_dropped_after_the_timeout(url, subscriber, caplog):
    publisher = Publisher(url, patience=1)
    for _ in range(PACKET_COUNT):
        publisher.send(FRAME)
    worker = WorkerThread("publisher thread", publisher.close)
    received_count, sent_count = receive_session(subscriber)
    worker.join()
    assert sent_count - received_count == publisher.packets_dropped > 0
    assert f"{publisher.packets_dropped} packets were dropped" in caplog.text


def test_integer_that_a_double_would_round_is_refused_by_name(url):
    with Publisher(url, names=["x", "ticks"], patience=0) as publisher:
        publisher.send([0.5, 2**60])
        with pytest.raises(InputError, match=f'"ticks" has the integer {2**53 + 1}'):
            publisher.send([0.5, 2**53 + 1])


def test_channel_called_valid_rejects_the_samples_beside_it(url, tmp_path):
    with run_in_thread(url, tmp_path / "out.npy", "sensors"), Publisher(url, names=["x", "valid"]) as publisher:
        for index in range(9):
            publisher.send([-1 if index == 4 else 2.5, index != 4])
    assert (np.load(tmp_path / "out.npy")[4, 0], np.load(tmp_path / "out.original.npy")[4, 0]) == (2.5, -1)

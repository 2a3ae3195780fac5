"""Simulated network impairment: independent or bursty packet loss, and a random delay for each packet."""

import heapq
import math
import random
from collections.abc import Iterator
from itertools import count

from streamer.pipeline.threads import sleep_until
from streamer.transports import PacketSender


class NetworkImpairment:
    """Drops and delays packets on their way to `sender`. For a given `seed`, the losses do not depend on the jitter."""

    def __init__(
        self, sender: PacketSender, loss_rate: float, mean_burst_length: float, jitter_seconds: float, seed: int
    ) -> None:
        self._sender, self._jitter_seconds = sender, jitter_seconds
        self._losses = _generate_losses(loss_rate, mean_burst_length, seed)
        self._delay_rng = random.Random(f"jitter {seed}")
        self._in_flight: list[tuple[float, int, bytes]] = []  # a heap of (delivery time, send order, payload)
        self._send_counter = count()

    def schedule_packet(self, payload: bytes, now: float) -> bool:
        """Schedule `payload` for delivery and return True, or drop it and return False."""
        if next(self._losses):
            return False
        delivery_time = now + self._delay_rng.random() * self._jitter_seconds
        heapq.heappush(self._in_flight, (delivery_time, next(self._send_counter), payload))
        return True

    def deliver_until(self, deadline: float) -> None:
        """Send each scheduled packet at its delivery time, and return at `deadline`."""
        while self._in_flight and self._in_flight[0][0] <= deadline:
            delivery_time, _, payload = heapq.heappop(self._in_flight)
            sleep_until(delivery_time)
            self._sender.send_payload(payload, math.inf)
        sleep_until(deadline)

    def send_unimpaired(self, payloads: list[bytes]) -> None:
        """Send `payloads` with no loss or jitter, after all scheduled packets."""
        if self._in_flight:
            self.deliver_until(max(self._in_flight)[0])
        for payload in payloads:
            self._sender.send_payload(payload, math.inf)


def _generate_losses(loss_rate: float, mean_burst_length: float, seed: int) -> Iterator[bool]:
    """Yield whether each packet is lost, from a two-state Gilbert model with `loss_rate` and `mean_burst_length`."""
    rng, is_lost = random.Random(f"loss {seed}"), False
    stay_probability, entry_probability = (
        (1 - 1 / mean_burst_length, loss_rate / (1 - loss_rate) / mean_burst_length)
        if mean_burst_length > 1
        else (loss_rate, loss_rate)
    )
    while True:
        is_lost = rng.random() < (stay_probability if is_lost else entry_probability)
        yield is_lost

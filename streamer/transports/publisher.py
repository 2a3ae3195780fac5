"""The public API for sending a stream from a Python program."""

import logging
import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from numbers import Integral
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from streamer import limits
from streamer.containers import arrays
from streamer.errors import InputError, escape_text
from streamer.times import convert_to_seconds
from streamer.transports.endpoint import parse_endpoint
from streamer.transports.keys import ZmqCredentials
from streamer.transports.network import DEFAULT_STREAM, SUBSCRIBER_TIMEOUT_SECONDS, EncodingSink
from streamer.types import MAX_EXACT_INTEGER, Array, Block, Layout, make_channel_specs

log = logging.getLogger(__name__)

type AnyPath = str | PathLike[str]


class Publisher(AbstractContextManager["Publisher"]):
    """Publishes packets on a `tcp://` or `ipc://` URL, for `streamer run` to repair.

    With a `rate` the stream is clocked: send it in real time, or pass `clocked=False`. The first packet waits up to
    5 s for a subscriber. `send` blocks while a connected subscriber is too slow. `patience` sets a timeout
    in seconds for both waits, after which packets are dropped and counted in `packets_dropped`.

    >>> with Publisher("tcp://127.0.0.1:5555", names=["depth", "heading"]) as publisher:  # doctest: +SKIP
    ...     publisher.send([12.4, 271.0], times=[0.0])
    """

    def __init__(
        self,
        url: str,
        stream: str = DEFAULT_STREAM,
        *,
        rate: float | None = None,
        names: Sequence[str] = (),
        clocked: bool = True,
        patience: float | None = None,
        key: AnyPath | None = None,
        allow: AnyPath | Sequence[AnyPath] = (),
        server_key: AnyPath | None = None,
        insecure: bool = False,
    ) -> None:
        endpoint = parse_endpoint(url, is_output=True)
        if not endpoint.transport.is_multiplexed:
            raise InputError(f"url must be tcp://HOST:PORT or ipc://PATH, not {url!r}")
        if rate is not None and not 1 / limits.MAX_RATE <= rate <= limits.MAX_RATE:
            raise InputError(f"rate must be above 0 and at most {limits.MAX_RATE:g}, not {rate!r}")
        key_path, server_key_path = (None if path is None else Path(path) for path in (key, server_key))
        allowed_paths = tuple(map(Path, [allow] if isinstance(allow, str | PathLike) else allow))
        self._channels = make_channel_specs([names] if isinstance(names, str) else map(str, names))
        self._rate, self._is_clocked, self._is_closed = rate, clocked and rate is not None, False
        credentials = ZmqCredentials(key_path, allowed_paths, server_key_path, insecure)
        timeouts = (SUBSCRIBER_TIMEOUT_SECONDS, math.inf) if patience is None else (patience, patience)
        self._sink = EncodingSink(endpoint, stream, credentials, *timeouts)

    @property
    def packets_dropped(self) -> int:
        """The packets that a slow subscriber did not accept within `patience`. It counts them as lost."""
        return int(self._sink.get_stats().get("packets_dropped", 0))

    def send(self, samples: ArrayLike, missing: ArrayLike | None = None, *, times: ArrayLike | None = None) -> None:
        """Send `samples`, shaped (frames, channels), as one packet.

        NaN, a masked array's mask and `missing` mark dropouts. A 1-D array is one channel, or one frame if `names` has
        several entries. `times` has one timestamp per frame.
        """
        if self._is_closed:
            raise InputError("this Publisher is closed: create a new one")
        array = arrays.validate_samples(samples)
        if not hasattr(samples, "dtype"):  # otherwise a NaN would change a list's dtype and start a new session
            array = array.astype(np.float64)
        frames = array[None] if array.ndim == 1 and len(self._channels) > 1 else arrays.view_as_frames(array)
        if not array.size:
            return
        if not hasattr(samples, "dtype"):
            self._check_integers_exact(samples, frames)
        block = Block(Layout(frames.shape[1], frames.dtype, self._rate, self._channels), frames)
        if missing is not None or isinstance(samples, np.ma.MaskedArray):
            block.flags = arrays.compute_initial_flags(samples, missing, None).reshape(frames.shape)
        if times is not None:
            timestamps = convert_to_seconds(np.atleast_1d(times), len(frames))
            block.times = np.where(np.isinf(timestamps), np.nan, timestamps)  # infinity makes a packet malformed
        block.deadline = 0.0 if self._is_clocked else None
        self._sink.wait_for_subscriber()
        self._sink.write(block)

    def close(self) -> None:
        """Send the closing packet, which holds the totals and ends a run that writes to a file."""
        if not self._is_closed:
            self._is_closed = True
            self._sink.close()
            if self.packets_dropped:
                log.warning("%d packets were dropped, because a receiver was too slow", self.packets_dropped)

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _check_integers_exact(self, samples: ArrayLike, frames: Array) -> None:
        """Raise `InputError` if converting `samples` to the doubles `frames` has rounded an integer."""
        for frame, channel in np.argwhere(np.abs(frames) >= MAX_EXACT_INTEGER):
            value = np.asarray(samples, object).reshape(frames.shape)[frame, channel]
            if isinstance(value, Integral) and float(value) != int(value):
                name = self._channels[channel].name if channel < len(self._channels) else str(channel)
                raise InputError(
                    f'channel "{escape_text(name)}" has the integer {value}, which a double would round: '
                    "send it in a NumPy array of dtype int64"
                )

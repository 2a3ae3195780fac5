"""The data types that pass between the layers."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type Samples = NDArray[np.float64]
type Mask = NDArray[np.bool_]
type Flags = NDArray[np.uint8]
type ChannelType = Literal["continuous", "angle", "quaternion", "categorical", "counter", "ignore"]

Z_SCORE_95 = 1.96
"""The half-width of a fill's 95% interval, in standard deviations."""
TIME_COLUMN = -1
"""The key of a frame's timestamp in `Block.exact_values`."""
MAX_EXACT_INTEGER = 2**53
"""A double represents every integer up to this magnitude."""

TIMESTAMP_TOLERANCE_SECONDS = 0.002
"""The maximum rounding error between two RTP timestamps. Matroska, for example, stores times in milliseconds."""


@dataclass(frozen=True, slots=True)
class ChannelSpec:
    """What is known about one channel.

    Readers and parsers produce it, `Profile.get_channel_specs` overrides it with the user's settings, and estimators
    and writers read it.
    """

    name: str = ""
    unit: str = ""
    nodata: tuple[float, ...] = ()
    """Values that denote a missing sample."""
    period: float | None = None
    """The period at which the channel wraps, or 0 if it does not. None means that it is not declared."""
    attributes: Mapping[str, str] = field(default_factory=dict, hash=False)
    """Other CF attributes, such as `long_name`, for the output formats that can store them."""
    type: ChannelType | None = None
    """None means that it is not declared, and is inferred from the samples."""
    group: tuple[int, ...] = ()
    """The channels of the quaternion that this channel is a component of."""
    dtype: np.dtype[Any] | None = None
    """The type in which the channel is stored, if it is integer or boolean and the block's dtype is wider."""
    storage_range: tuple[float, float] = (-np.inf, np.inf)
    """The values that the output can hold, if packing or a bit depth limits them more than the dtype does."""
    valid_range: tuple[float, float] = (-np.inf, np.inf)
    """The declared range of the quantity. A sample far outside it is kept, but no model is fitted to it."""
    validity_channels: tuple[int, ...] = ()
    """This channel's sample is invalid in each frame where one of these channels is 0."""


def make_channel_specs(names: Iterable[str]) -> tuple[ChannelSpec, ...]:
    """Return the specifications of channels of which only the `names` are known."""
    return tuple(map(ChannelSpec, names))


@dataclass(frozen=True, slots=True)
class Layout:
    """The properties that are constant across the blocks of a stream or file."""

    channel_count: int
    dtype: np.dtype[Any]
    rate: float | None = None
    """Frames per second."""
    channels: tuple[ChannelSpec, ...] = ()
    """One entry per channel, or empty if all channels measure `quantity`."""
    bit_depth: int = 0
    """24 for audio stored in the top three bytes of an int32; 0 if `dtype` determines the bit depth."""
    time_name: str = ""
    """The name of the column that the times were read from."""
    has_dates: bool = False
    """Whether times are seconds since the Unix epoch, to be written as dates in UTC."""
    quantity: ChannelSpec = field(default_factory=ChannelSpec)
    """What every channel measures if they have no individual descriptions, as for the beams of a sonar."""
    time_unit: float = 0.0
    """The seconds per unit of the time column, or 0 if its name determines that."""
    series_name: str = ""
    """The name of the column in which a text output numbers the series, if the frames are those of several."""
    revision: int = 0
    """Above 0 if messages reveal the layout gradually. A later revision may append channels and widen their dtypes."""

    def is_compatible(self, other: Layout) -> bool:
        """Return whether `other` is this layout or another revision of it, so that both can be in one session."""
        if self is other or not (self.revision and other.revision):
            return self is other or self == other
        return self.rate == other.rate and bool(self.channels) == bool(other.channels)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(channel.name for channel in self.channels)

    @property
    def channel_specs(self) -> tuple[ChannelSpec, ...]:
        """The value for `Profile.channel_specs`."""
        return self.channels or (self.quantity,)


@dataclass(slots=True)
class Block:
    """Consecutive frames. `samples`, `flags` and `std` are (frames, channels); `times` is (frames,)."""

    layout: Layout
    samples: Array
    flags: Flags | None = None
    """None when every sample is measured."""
    std: Array | None = None
    times: Samples | None = None
    """The instrument's timestamps, in seconds."""
    deadline: float | None = None
    """The playout time of the first frame, on the clock that timestamps arrivals. Clocked streams only."""
    series_ids: Array | None = None
    """One integer per frame, if a file holds several series. Frames with different values are repaired separately."""
    originals: Array | None = None
    """In a live stream, the received value of each `REJECTED` sample, and NaN elsewhere."""
    exact_values: Array | None = None
    """For each frame, None or a dictionary of the received numbers that `samples` and `times` cannot hold exactly.

    A key is a channel, or `TIME_COLUMN`. Such a sample is NaN, so only an output that reads this field has its value.
    """

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, frame_slice: slice | Array) -> Block:
        return Block(
            self.layout,
            self.samples[frame_slice],
            None if self.flags is None else self.flags[frame_slice],
            None if self.std is None else self.std[frame_slice],
            None if self.times is None else self.times[frame_slice],
            None,
            None if self.series_ids is None else self.series_ids[frame_slice],
            None if self.originals is None else self.originals[frame_slice],
            None if self.exact_values is None else self.exact_values[frame_slice],
        )


class PayloadCodec(Protocol):
    """Decodes the payloads of one session, after the jitter buffer has put them in order."""

    @property
    def is_stateful(self) -> bool:
        """Whether a result depends on earlier calls. If so, the calls cover the session's frames once, in order."""

    def decode_payload(self, payload: bytes) -> Block:
        """Return as many frames as the packet declared. Flag the samples that cannot be decoded as `UNFILLED`."""

    def skip_frames(self, frame_count: int) -> None:
        """Advance the state over `frame_count` frames that were lost or late."""


@dataclass(slots=True)
class Packet:
    """A block, with its position in one session of one sender."""

    session_id: int
    """Changes when the sender restarts."""
    sequence_number: int
    """Counts the packets that carry frames, modulo 2**32."""
    frame_index: int
    """The index of the first frame. It does not wrap."""
    block: Block
    is_clocked: bool = False
    """Whether the sender emits frames in real time, at the layout's rate."""
    is_opening: bool = False
    """No frames: the session starts at `sequence_number` and `frame_index`, so a loss at its start is detectable."""
    is_closing: bool = False
    """No frames: the session ends before `sequence_number` and `frame_index`, so a loss at its end is detectable."""
    stream: str = ""
    """The name of the packet's stream, if its message format has several in one feed."""
    codec: PayloadCodec | None = None
    """If set, it decodes the frames from `payload`, and `block` holds zeros that give only their layout and count."""
    payload: bytes = b""
    is_timestamped: bool = False
    """`frame_index` is a reading of the sender's clock, as in RTP, and not a count of frames.

    It may be rounded, and may stand still during a pause. The decoder has checked it against the sequence number.
    """
    is_marked: bool = False
    """The sender has marked this packet as the first after a pause."""


class Message(NamedTuple):
    """The received bytes, before decoding. A recording stores these."""

    stream: str
    payload: bytes
    sender_address: str = ""
    """The source address of a datagram, as HOST:PORT."""


class Sink:
    """A destination for repaired blocks: a file, a socket or an audio device. One thread calls it; calls may block."""

    def write(self, block: Block) -> None:
        """Write the next `block`. Its layout may differ from the previous block's after a sender restarts."""
        raise NotImplementedError

    def skip_frames(self, frame_count: int) -> None:
        """Record that `frame_count` frames were dropped before they reached the sink."""

    def end_session(self, is_closed: bool) -> None:
        """Handle the end of the session: closed by its sender if `is_closed`, otherwise replaced by a new session."""

    def mark_outage(self) -> None:
        """Record that the next block follows an outage that is too long to write."""

    def flush(self) -> None:
        """Write any buffered output, because no further block is queued."""

    def get_stats(self) -> dict[str, float]:
        return {}

    def close(self) -> None:
        """Finalise the output and release its resources."""

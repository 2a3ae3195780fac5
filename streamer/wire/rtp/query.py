"""The keys of an RTP URL's query, which give the formats of dynamic payload types and select among senders."""

from ipaddress import IPv4Address, IPv6Address
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, IPvAnyAddress

from streamer.wire.pcm import AudioChannelCount, AudioRate
from streamer.wire.rtp.payloads import COMPANDING_LAWS, PayloadFormat
from streamer.wire.url import UrlQuery

_DEFAULT_G711_RATE = 8000


class RtpQuery(UrlQuery):
    """One payload type and its format."""

    rate: AudioRate | None = None
    channels: AudioChannelCount | None = None
    encoding: Annotated[Literal["L16", "L24", "PCMU", "PCMA"], BeforeValidator(str.upper)] | None = None
    payload: int | None = Field(None, ge=0, le=127)

    def create_format(self) -> PayloadFormat | None:
        """Return the format that a receiver assumes, or None if the rate is not known."""
        rate = self.rate or (_DEFAULT_G711_RATE if self.encoding in COMPANDING_LAWS else None)
        return PayloadFormat(self.encoding or "L16", rate, self.channels or 1) if rate else None


def _parse_rtpmap(text: str) -> list[dict[str, str]]:
    """Return the keys of an `RtpQuery` for each PAYLOAD:ENCODING/RATE[/CHANNELS] in the comma-separated `text`."""
    entries = [entry.replace(":", "/", 1).split("/") for entry in text.split(",")]
    if any(len(fields) not in (3, 4) for fields in entries):
        raise ValueError("must be a list of PAYLOAD:ENCODING/RATE/CHANNELS, such as 96:L16/48000/2,97:L24/48000/2")
    return [dict(zip(("payload", "encoding", "rate", "channels"), fields, strict=False)) for fields in entries]


type _Addresses = Annotated[frozenset[IPvAnyAddress], BeforeValidator(lambda text: text.split(","))]


class RtpSourceQuery(RtpQuery):
    rtpmap: Annotated[tuple[RtpQuery, ...], BeforeValidator(_parse_rtpmap)] = ()
    """Further payload types."""
    sources: _Addresses = frozenset()
    """The only senders to receive, if any are given."""
    block: _Addresses = frozenset()
    """Senders to ignore."""
    ssrc: Annotated[int, Field(ge=0, lt=2**32), BeforeValidator(lambda text: int(text, 0))] | None = None

    def is_selected(self, host: IPv4Address | IPv6Address | None, ssrc: int) -> bool:
        """Return whether packets from `host` with `ssrc` are to be received."""
        return self.ssrc in (None, ssrc) and host not in self.block and (not self.sources or host in self.sources)

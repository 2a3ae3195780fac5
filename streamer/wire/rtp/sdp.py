"""Converts a session description (RFC 8866), which gives an RTP stream's address and format, to an `rtp://` URL."""

import re
from typing import Any
from urllib.parse import urlencode

import sdp_transform

from streamer.errors import InputError, escape_text
from streamer.wire.rtp.payloads import BYTES_PER_SAMPLE, STATIC_PAYLOAD_FORMATS
from streamer.wire.url import format_address

_SOURCE_FILTER = re.compile(r"(?m)^a=source-filter: *(incl|excl) +IN +\S+ +(\S+) +(.+)")  # RFC 4570


def convert_sdp_to_url(sdp_text: str) -> str:
    """Return the URL of the first audio stream in `sdp_text` that has a supported format, with all such formats."""
    lines = [line.strip() for line in sdp_text.removeprefix("\ufeff").splitlines()]
    # sdp_transform rejects a port count, as in "m=audio 5004/2", and keeps only a section's last source filter.
    text = re.sub(r"(?m)^(m=\w+ \d+)/\d+", r"\1", "\n".join(lines))
    session = sdp_transform.parse(text)
    for section, section_text in zip([session, *session["media"]], re.split(r"(?m)^m=", text), strict=False):
        section["filters"] = _SOURCE_FILTER.findall(section_text)
    audio_streams = [media for media in session["media"] if media.get("type") == "audio" and media.get("port")]
    if not audio_streams:
        raise InputError('the SDP has no audio stream: it requires a line such as "m=audio 5004 RTP/AVP 96"')
    unsupported_formats = []
    for media in audio_streams:
        if media["protocol"] not in ("RTP/AVP", "RTP/AVPF"):
            unsupported_formats.append(str(media["protocol"]))
            continue
        rtpmaps = {str(rtpmap["payload"]): rtpmap for rtpmap in media["rtp"]}
        formats, has_static_format = [], False
        for payload_type in str(media.get("payloads", "")).split():
            rtpmap = rtpmaps.get(payload_type, {})
            encoding = str(rtpmap.get("codec", "")).upper()
            if encoding in BYTES_PER_SAMPLE and "rate" in rtpmap:
                parameters = {"rate": rtpmap["rate"], "channels": rtpmap.get("encoding", 1), "encoding": encoding}
                formats.append(parameters | {"payload": payload_type})
            elif not rtpmap and payload_type in map(str, STATIC_PAYLOAD_FORMATS):
                has_static_format = True
            else:
                unsupported_formats.append(encoding or f"payload type {payload_type}")
        if formats or has_static_format:
            return _build_url(session, media, formats)
    format_list = escape_text(", ".join(unsupported_formats)) or "no format"
    raise InputError(f"the SDP offers {format_list}: send L16, L24, PCMU or PCMA over RTP/AVP, with an a=rtpmap line")


def _build_url(session: dict[str, Any], media: dict[str, Any], formats: list[dict[str, Any]]) -> str:
    connection = media.get("connection") or session.get("connection")
    if not connection:
        raise InputError('the SDP has no address: it requires a line such as "c=IN IP4 127.0.0.1"')
    host = str(connection["ip"]).partition("/")[0]  # a multicast address is followed by its TTL
    query = formats[0] if formats else {}
    query["rtpmap"] = ",".join("{payload}:{encoding}/{rate}/{channels}".format_map(entry) for entry in formats[1:])
    filters = media.get("filters") or session["filters"]
    for key, selected_mode in (("sources", "incl"), ("block", "excl")):
        query[key] = ",".join(
            source
            for mode, destination, sources in filters
            if mode == selected_mode and destination.partition("/")[0].lower() in ("*", host.lower())
            for source in sources.split()
        )
    query_string = urlencode({key: value for key, value in query.items() if value != ""}, safe=",:/")
    return f"rtp://{format_address(host, media['port'])}{'?' * bool(query_string)}{query_string}"

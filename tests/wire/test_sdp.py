import pytest

from streamer.errors import InputError
from streamer.transports.endpoint import parse_endpoint
from streamer.wire.rtp.decoder import RtpDecoder
from streamer.wire.rtp.sdp import convert_sdp_to_url

SESSION_SECTION = "v=0\no=- 0 0 IN IP4 127.0.0.1\ns=No Name\nc=IN IP4 127.0.0.1\nt=0 0\n"
L24_MEDIA = "m=audio 5004 RTP/AVP 97\na=rtpmap:97 L24/48000/2\n"
L24_URL = "rtp://127.0.0.1:5004?rate=48000&channels=2&encoding=L24&payload=97"


@pytest.mark.parametrize(
    ("media", "expected_url"),
    [
        (L24_MEDIA, L24_URL),
        ("m=audio 5004 RTP/AVP 10\nb=AS:1411\n", "rtp://127.0.0.1:5004"),
        ("m=audio 5004 RTP/AVP 0\n", "rtp://127.0.0.1:5004"),
        ("m=video 6000 RTP/AVP 96\na=rtpmap:96 H264/90000\n" + L24_MEDIA, L24_URL),
        ("m=audio 5004 RTP/AVP 111 97\na=rtpmap:111 opus/48000/2\na=rtpmap:97 l24/48000/2\n", L24_URL),
        (L24_MEDIA + "c=IN IP4 239.69.1.2/32\n", L24_URL.replace("127.0.0.1", "239.69.1.2")),
        (L24_MEDIA + "c=IN IP6 ::1\n", L24_URL.replace("127.0.0.1", "[::1]")),
        (L24_MEDIA.replace("/2", ""), L24_URL.replace("channels=2", "channels=1")),
        (L24_MEDIA.replace("5004", "5004/2"), L24_URL),
        (L24_MEDIA.replace("AVP 97", "AVP 0 97 101 98") + "a=rtpmap:98 L16/8000\n", f"{L24_URL}&rtpmap=98:L16/8000/1"),
        ("a=source-filter: incl IN IP4 * 127.0.0.5 127.0.0.6\n" + L24_MEDIA, f"{L24_URL}&sources=127.0.0.5,127.0.0.6"),
        (
            (
                f"a=source-filter: incl IN IP4 * 127.0.0.5\n{L24_MEDIA}a=source-filter:excl IN IP4 127.0.0.1 127.0.0.7\n"
                "a=source-filter: excl IN IP4 127.0.0.9 127.0.0.8\n"
            ),
            f"{L24_URL}&block=127.0.0.7",
        ),
    ],
)
def test_sdp_is_converted_to_url(media, expected_url):
    assert convert_sdp_to_url(SESSION_SECTION + media) == expected_url


def test_byte_order_mark_crlf_prefix_line_and_indentation_are_accepted():
    assert convert_sdp_to_url("\ufeffSDP:\r\n" + (SESSION_SECTION + L24_MEDIA).replace("\n", " \r\n  ")) == L24_URL


@pytest.mark.parametrize(
    ("sdp_text", "expected_error"),
    [
        ("hello", "no audio stream"),
        (L24_MEDIA, "no address"),
        (SESSION_SECTION + "m=audio 5004 RTP/AVP 111\na=rtpmap:111 opus/48000/2\n", "offers OPUS"),
        (SESSION_SECTION + "m=audio 5004 RTP/AVP 96\n", "payload type 96"),
        (SESSION_SECTION + L24_MEDIA.replace("AVP", "SAVP"), "RTP/SAVP"),
        (SESSION_SECTION + L24_MEDIA.replace("5004", "99999"), "port"),
        (SESSION_SECTION + L24_MEDIA.replace("48000", "1"), "rate"),
    ],
)
def test_error_for_unusable_sdp_names_the_cause(sdp_text, expected_error):
    with pytest.raises(InputError, match=expected_error):
        endpoint = parse_endpoint(convert_sdp_to_url(sdp_text))
        endpoint.get_host_port()
        RtpDecoder(endpoint.format_query)

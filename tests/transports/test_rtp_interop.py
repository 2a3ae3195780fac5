"""RTP interoperability with ffmpeg and GStreamer, for each encoding and direction."""

import subprocess
import time
from contextlib import closing

import numpy as np
import pytest
import soundfile

from streamer.transports.endpoint import parse_endpoint
from streamer.transports.udp import UdpSender, UdpSource
from streamer.types import Block, Layout
from streamer.wire.rtp.encoder import RtpEncoder
from streamer.wire.rtp.sdp import convert_sdp_to_url
from tests.receiver.harness import ReceiverHarness

FFMPEG = ["ffmpeg", "-nostdin", "-v", "error", "-y"]
PARAMETRIZE_FORMATS = pytest.mark.parametrize(
    ("encoding", "subtype", "rate", "channel_count"),
    [("L16", "PCM_16", 44100, 2), ("L24", "PCM_24", 48000, 2), ("PCMU", "ULAW", 8000, 1), ("PCMA", "ALAW", 8000, 1)],
)
FFMPEG_CODECS = {"L16": "pcm_s16be", "L24": "pcm_s24be", "PCMU": "pcm_mulaw", "PCMA": "pcm_alaw"}
GSTREAMER_ELEMENTS = {"L16": "rtpL16", "L24": "rtpL24", "PCMU": "rtppcmu", "PCMA": "rtppcma"}


@pytest.fixture
def noise(tmp_path, encoding, subtype, rate, channel_count):
    """The samples of noise.wav, which is written in `encoding` and decoded by libsndfile."""
    soundfile.write(
        tmp_path / "noise.wav", np.random.default_rng(0).uniform(-1, 1, (4000, channel_count)), rate, subtype
    )
    return soundfile.read(tmp_path / "noise.wav", dtype="int32" if encoding == "L24" else "int16", always_2d=True)[0]


def receive_samples(source, url, sender=None):
    """Return the samples that a file gets from `source`, once the `sender` process has exited."""
    harness, start_time = (
        ReceiverHarness(1.0, "file", format="rtp", format_query=parse_endpoint(url).format_query),
        time.monotonic(),
    )
    while True:
        is_sending = sender is not None and sender.poll() is None
        if not (messages := source.receive_messages(0.02)) and not is_sending:
            break
        for message in messages:
            harness.deliver_at(time.monotonic() - start_time, message)
    stats = harness.end_session().stats
    assert (stats.sessions, stats.packets_lost, stats.packets_malformed, stats.samples_unfilled) == (1, 0, 0, 0)
    return harness.output.samples


def send_until_exit(receiver, url, samples, rate):
    """Send `samples` repeatedly until the `receiver` process exits, since it does not signal when it is listening."""
    encoder, block = (
        RtpEncoder(parse_endpoint(url).format_query, seed=0),
        Block(Layout(samples.shape[1], samples.dtype, rate), samples),
    )
    with receiver, closing(UdpSender(parse_endpoint(url))) as sender:
        for _ in range(1200):
            for payload in encoder.encode_block(block):
                sender.send_payload(payload)
            try:
                assert receiver.wait(0.05) == 0
                return
            except subprocess.TimeoutExpired:
                continue
        receiver.kill()


def contains_samples(path, samples):
    return samples.tobytes() in soundfile.read(path, dtype=samples.dtype.name)[0].tobytes()


@PARAMETRIZE_FORMATS
@pytest.mark.needs("ffmpeg")
def test_ffmpeg_rtp_is_decoded_using_its_sdp(tmp_path, port, noise, encoding):
    url = f"rtp://127.0.0.1:{port}"
    with closing(UdpSource(parse_endpoint(url))) as source:
        output = ["-c:a", FFMPEG_CODECS[encoding], "-f", "rtp", "-seq", "65534", "-rtpflags", "skip_rtcp", url]
        sdp = subprocess.check_output([*FFMPEG, "-i", tmp_path / "noise.wav", *output], text=True)
        assert convert_sdp_to_url(sdp).startswith(url)
        np.testing.assert_array_equal(receive_samples(source, convert_sdp_to_url(sdp)), noise)


@pytest.mark.parametrize("output_arguments", ["in.wav", "in.mp3", "-c:a pcm_s16le in.mka", "-c:a libvorbis in.mkv"])
@pytest.mark.needs("ffmpeg")
def test_ffmpeg_gives_exactly_the_samples_that_it_decodes(tmp_path, port, output_arguments):
    """Matroska stores times in milliseconds, so ffmpeg's timestamps differ from its frame count by up to 44 ticks."""
    url, noise_source = f"rtp://127.0.0.1:{port}", "-f lavfi -i anoisesrc=duration=0.6:sample_rate=44100:seed=1"
    subprocess.run([*FFMPEG, *f"{noise_source} {output_arguments}".split()], cwd=tmp_path, check=True)
    outputs = f"-f s16be sent.raw -c:a pcm_s16be -f rtp -rtpflags skip_rtcp -sdp_file out.sdp {url}"
    with (
        closing(UdpSource(parse_endpoint(url))) as source,
        subprocess.Popen([*FFMPEG, "-i", output_arguments.split()[-1], *outputs.split()], cwd=tmp_path) as sender,
    ):
        samples = receive_samples(source, url, sender)
    np.testing.assert_array_equal(samples[:, 0], np.fromfile(tmp_path / "sent.raw", ">i2"))


@pytest.mark.parametrize("is_perfect", ["true", "false"])
@pytest.mark.needs("gst-launch-1.0")
def test_gstreamer_gives_exactly_its_samples_whether_or_not_its_timestamps_are_perfect(tmp_path, port, is_perfect):
    url, samples = (
        f"rtp://127.0.0.1:{port}?rate=44100",
        np.random.default_rng(0).integers(-9999, 9999, 30_000, np.int16),
    )
    soundfile.write(tmp_path / "in.wav", samples, 44100)
    pipeline = f"""filesrc location=in.wav ! wavparse ! audioconvert dithering=none !
        rtpL16pay perfect-rtptime={is_perfect} ! udpsink host=127.0.0.1 port={port} sync=false"""
    with (
        closing(UdpSource(parse_endpoint(url))) as source,
        subprocess.Popen(["gst-launch-1.0", "-q", *pipeline.split()], cwd=tmp_path) as sender,
    ):
        np.testing.assert_array_equal(receive_samples(source, url, sender)[:, 0], samples)


@PARAMETRIZE_FORMATS
@pytest.mark.needs("gst-launch-1.0")
def test_gstreamer_rtp_is_decoded_across_sequence_and_timestamp_wraparound(
    tmp_path, port, noise, encoding, rate, channel_count
):
    url = f"rtp://127.0.0.1:{port}?rate={rate}&channels={channel_count}&encoding={encoding}"
    converter = "audioconvert dithering=none !" if encoding.startswith("L") else ""
    pipeline = f"""filesrc location=noise.wav ! wavparse ! {converter} {GSTREAMER_ELEMENTS[encoding]}pay
        seqnum-offset=65534 timestamp-offset={2**32 - 2000} ! udpsink host=127.0.0.1 port={port} sync=false"""
    with closing(UdpSource(parse_endpoint(url))) as source:
        subprocess.run(["gst-launch-1.0", "-q", *pipeline.split()], cwd=tmp_path, check=True)
        np.testing.assert_array_equal(receive_samples(source, url), noise)


@PARAMETRIZE_FORMATS
@pytest.mark.needs("gst-launch-1.0")
def test_gstreamer_decodes_sent_rtp(tmp_path, port, noise, encoding, rate, channel_count):
    caps = f"application/x-rtp,media=audio,clock-rate={rate},channels={channel_count},encoding-name={encoding}"
    g711_decoder = {"PCMU": "mulawdec !", "PCMA": "alawdec !"}.get(encoding, "")
    pipeline = f"""udpsrc address=127.0.0.1 port={port} num-buffers=60 caps={caps} !
        {GSTREAMER_ELEMENTS[encoding]}depay ! {g711_decoder}
        audioconvert dithering=none ! audio/x-raw,format=S32LE ! wavenc ! filesink location=received.wav"""
    receiver = subprocess.Popen(["gst-launch-1.0", "-q", *pipeline.split()], cwd=tmp_path)
    send_until_exit(receiver, f"rtp://127.0.0.1:{port}?encoding={encoding}", noise, rate)
    assert contains_samples(tmp_path / "received.wav", noise)

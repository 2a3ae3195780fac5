"""`streamer report`: the contents of the page, and that it renders in an offline browser."""

import html
import json
import os
import re
import subprocess
import tracemalloc
from base64 import b64decode
from io import BytesIO

import numpy as np
import pytest
import soundfile

from streamer import Flag, InputError, fill
from streamer.files.recording import Arrival, RecordingTrailer, RecordingWriter
from streamer.receiver.config import StreamConfig
from streamer.report import data, figures
from streamer.report.page import write_report
from streamer.types import Block, Layout, Message
from streamer.wire.packet import PacketEncoder

UNSAFE_NAME = r"<script>console.error('ran')</script>$\oops$"
RATE, PACKET_FRAMES = 8000, 80

# The report has no script of its own, so an enclosing page inspects it in an iframe.
INSPECTOR_HTML = """<iframe src="{name}" onload="inspectPage(this.contentWindow)"></iframe><script>
async function inspectPage(page) {
  const countColors = image => {
    const context = new OffscreenCanvas(image.naturalWidth, image.naturalHeight).getContext("2d");
    context.drawImage(image, 0, 0);
    return new Set(new Uint32Array(context.getImageData(0, 0, image.naturalWidth, image.naturalHeight).data.buffer)).size;
  };
  document.body.append(Object.assign(document.createElement("output"), {textContent: JSON.stringify({
    text: page.document.body.innerText,
    scriptCount: page.document.scripts.length,
    colorCounts: [...page.document.images].map(countColors),
    audioLoaded: [...page.document.querySelectorAll("audio")].map(audio => audio.error === null),
    fetchedUrls: page.performance.getEntriesByType("resource").map(entry => entry.name),
  })}));
}
</script>"""


def make_tone(frame_count):
    return 0.5 * np.sin(np.arange(frame_count) * 0.21) + 0.003 * np.random.default_rng(0).normal(size=frame_count)


def write_recording(path, lost_packets=(30, 61, 62), late_packets=(80,)):
    """Record one second of audio with a latency of 20 ms, in which `late_packets` are delayed by 50 ms."""
    encoder, audio = PacketEncoder(1, is_clocked=True), Block(Layout(1, np.dtype("f8"), RATE), make_tone(RATE)[:, None])
    arrivals = [(0.0, payload) for payload in encoder.encode_opening(audio)]
    for index in range(RATE // PACKET_FRAMES):
        (payload,) = encoder.encode_block(audio[index * PACKET_FRAMES : (index + 1) * PACKET_FRAMES])
        arrivals += [((index + 1) / 100 + 0.05 * (index in late_packets), payload)] * (index not in lost_packets)
    arrivals = sorted(arrivals) + [(1.001, payload) for payload in encoder.encode_closing()]
    with path.open("wb") as file:
        config = StreamConfig(name=UNSAFE_NAME, url="tcp://127.0.0.1:5555", profile="music", latency=0.02)
        writer = RecordingWriter(file, [config], 0)
        for index, (seconds, payload) in enumerate(arrivals):
            writer.write_arrival(index, Arrival(0, round(seconds * 1e9), Message(UNSAFE_NAME, payload)))
        writer.write_trailer(RecordingTrailer(time_ns=2 * 10**9, arrivals=len(arrivals), discarded=[0]))
    return path


def write_repaired_series(path):
    depth = 10 + make_tone(300)
    depth[50:55] = depth[200:230] = np.nan
    depth[120] = 9999
    result = fill(depth, profile="sensors")
    rows = np.column_stack((np.arange(300), result.values, result.flags, result.std))
    np.savetxt(path, rows, "%g", ",", header=f"t_s,{UNSAFE_NAME},{UNSAFE_NAME}_flag,{UNSAFE_NAME}_std", comments="")
    return path


def write_repaired_swath(path):
    result = fill(np.add.outer(make_tone(40), make_tone(60)), np.isin(np.arange(40), (9, 20, 21)), profile="swath")
    for suffix, array in ((".npy", result.values), (".flags.npy", result.flags), (".std.npy", result.std)):
        np.save(path.with_suffix(suffix), array)
    return path


@pytest.fixture(scope="module")
def report_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("reports")
    for path in (
        write_recording(directory / "run.mcap"),
        write_repaired_series(directory / "series.csv"),
        write_repaired_swath(directory / "swath.npy"),
    ):
        write_report(path, path.with_suffix(".html"))
    return directory


def extract_text(page_path):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", page_path.read_text())).split())


@pytest.mark.needs("chromium")
@pytest.mark.parametrize(("name", "image_count", "audio_count"), [("run", 5, 2), ("series", 3, 0)])
def test_offline_browser_renders_plots_and_shows_names_as_text(
    report_directory, tmp_path, name, image_count, audio_count
):
    (report_directory / "inspector.html").write_text(INSPECTOR_HTML.replace("{name}", f"{name}.html"))
    options = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    options += " disable-sync allow-file-access-from-files enable-logging=stderr dump-dom"
    options += " no-sandbox" * (os.geteuid() == 0)
    browser = subprocess.run(
        [
            "chromium",
            *(f"--{option}" for option in options.split()),
            "--host-resolver-rules=MAP * ~NOTFOUND",
            f"--user-data-dir={tmp_path}",
            (report_directory / "inspector.html").as_uri(),
        ],
        capture_output=True,
        text=True,
        timeout=240,
        check=True,
    )
    assert "CONSOLE" not in browser.stderr
    observations = json.loads(html.unescape(re.search("<output>(.*)</output>", browser.stdout, re.DOTALL)[1]))
    assert UNSAFE_NAME in observations["text"] and not observations["scriptCount"] and not observations["fetchedUrls"]
    assert len(observations["colorCounts"]) == image_count and min(observations["colorCounts"]) > 50
    assert observations["audioLoaded"] == [True] * audio_count


def test_pages_show_sample_and_packet_counts(report_directory):
    assert "4% filled: 320 samples" in extract_text(report_directory / "run.html")
    assert "3 packets lost, and 1 late" in extract_text(report_directory / "run.html")
    assert "filled: 5 samples 10% left unfilled: 30 samples" in extract_text(report_directory / "series.html")
    assert "--nodata 9999" in extract_text(report_directory / "series.html")
    assert "7.5% filled: 180 samples" in extract_text(report_directory / "swath.html")
    assert "swath 0." in extract_text(report_directory / "swath.html")


def test_received_audio_has_silent_gaps_and_repaired_audio_has_none(report_directory):
    clips = re.findall('data:audio/wav;base64,([^"]*)', html.unescape((report_directory / "run.html").read_text()))
    received_audio, repaired_audio = (soundfile.read(BytesIO(b64decode(clip)))[0] for clip in clips)
    missing_mask = np.repeat(np.isin(np.arange(100), (30, 61, 62, 80)), PACKET_FRAMES)
    np.testing.assert_allclose(received_audio, np.where(missing_mask, 0, make_tone(RATE)), atol=0.02)
    np.testing.assert_allclose(repaired_audio, make_tone(RATE), atol=0.05)


def test_loss_fraction_counts_lost_and_late_packets(report_directory):
    network = data.summarize_recording(report_directory / "run.mcap", None, None, {}).network
    assert figures.compute_loss_fractions(network, np.array([0.02, 0.049, 0.051])) == pytest.approx([0.04, 0.04, 0.03])


def test_peak_memory_does_not_grow_with_file_length(tmp_path):
    peak_bytes = []
    for seconds in (100, 400):
        soundfile.write(tmp_path / "long.wav", make_tone(seconds * RATE), RATE)
        np.save(
            tmp_path / "long.flags.npy", (np.arange(seconds * RATE) % 5000 < 50).astype(np.uint8) * Flag.FILLED.value
        )
        tracemalloc.start()
        report = data.summarize_file(tmp_path / "long.wav", None, {}, {}, lambda done, total: None)
        peak_bytes.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert report.overview["filled_count"].sum() == seconds * RATE / 100
    assert peak_bytes[1] < 1.2 * peak_bytes[0]


def test_command_reports_on_file_without_measured_samples(tmp_path, run_cli):
    np.save(tmp_path / "all_nan.npy", np.full(3, np.nan))
    run_cli("report", "all_nan.npy", "--out", "all_nan.html")
    assert "100% left unfilled" in extract_text(tmp_path / "all_nan.html")


@pytest.mark.parametrize(
    ("input_name", "output_name", "message"),
    [
        ("nonexistent.csv", "x.html", "no such file"),
        ("series.csv", "series.csv", "overwrite the input"),
        ("series.csv", "swath.npy", "must end in .html"),
        ("series.csv", "nonexistent/x.html", "no directory"),
    ],
)
def test_invalid_path_raises_error_and_writes_nothing(report_directory, input_name, output_name, message):
    initial_paths = sorted(report_directory.iterdir())
    with pytest.raises(InputError, match=message):
        write_report(report_directory / input_name, report_directory / output_name)
    assert sorted(report_directory.iterdir()) == initial_paths

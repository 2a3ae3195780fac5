import struct
import subprocess

import numpy as np
import pytest
import soundfile

from streamer import InputError, files
from streamer.jobs.fill import FillOptions, fill_file

SAMPLES = np.random.default_rng(5).integers(-9000, 9000, (30_001, 2)).astype(np.int16)
INFO = b"INFOINAM\6\0\0\0Scene\0"
ID3V1 = b"TAG" + b"Scene".ljust(125, b"\0")
W64_GUID_TAIL = bytes.fromhex("f3acd3118cd100c04f8edb8a")


def encode_chunk(chunk_id, body):
    return chunk_id + struct.pack("<I", len(body)) + body + bytes(len(body) % 2)


def write_audio(path, samples=SAMPLES, subtype="PCM_16", **options):
    soundfile.write(path, samples, 16_000, subtype, **options)
    return path


def add_chunks(path, before=b"", after=b""):
    content = path.read_bytes()
    body = content[8 : (index := content.index(b"data"))] + before + content[index:] + after
    path.write_bytes(b"RIFF" + struct.pack("<I", len(body)) + body)
    return path


def append_bytes(path, content):
    path.write_bytes(path.read_bytes() + content)
    return path


def run_fill(source, name):
    summary = fill_file(source, source.with_name(name), FillOptions(self_check=False))
    return source.with_name(name), "\n".join(summary.notes)


@pytest.mark.parametrize("stated_count", [0, 7000])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.wav", {}),
        ("a.wav", {"format": "WAVEX"}),
        ("a.wav", {"endian": "BIG"}),
        ("a.wav", {"subtype": "PCM_24"}),
        ("a.wav", {"subtype": "ULAW"}),
        ("a.wav", {"subtype": "IMA_ADPCM"}),
        ("a.rf64", {}),
        ("a.w64", {}),
        ("a.aiff", {}),
    ],
    ids=str,
)
def test_audio_beyond_a_stale_header_is_read(tmp_path, caplog, name, options, stated_count):
    expected_samples = files.read_file(path := write_audio(tmp_path / name, **options)).samples
    content = path.read_bytes()
    assert not caplog.text
    stale_content = write_audio(path, SAMPLES[:stated_count], **options).read_bytes()
    header_length = content.index(b"SSND" if name == "a.aiff" else b"data") + {"a.w64": 24}.get(name, 8)
    path.write_bytes(stale_content[:header_length] + content[header_length:])
    assert np.array_equal(files.read_file(path).samples, expected_samples)
    assert f"all {len(expected_samples)} frames are read" in caplog.text


@pytest.mark.parametrize("stated_size", [0, 4000, 0x7FFF0000, 0xFFFFFFFF])
def test_chunks_after_audio_of_a_wrong_size_are_not_samples(tmp_path, stated_size):
    content = add_chunks(path := write_audio(tmp_path / "a.wav"), after=encode_chunk(b"LIST", INFO)).read_bytes()
    path.write_bytes(content[:40] + struct.pack("<I", stated_size) + content[44:])
    assert run_fill(path, "b.wav")[0].read_bytes() == content


@pytest.mark.parametrize(
    "trailer",
    [ID3V1, b"ID3\3\0\0\0\0\0\0", bytes(300), encode_chunk(b"Xyz1", b"odd"), encode_chunk(b"LIST", INFO)[:-5]],
    ids=["ID3v1", "ID3v2", "padding", "unknown chunk", "truncated chunk"],
)
def test_trailer_is_not_read_as_samples(tmp_path, caplog, trailer):
    assert np.array_equal(files.read_file(append_bytes(write_audio(tmp_path / "a.wav"), trailer)).samples, SAMPLES)
    assert not caplog.text


@pytest.mark.parametrize("padding", [b"", b" "])
def test_chunk_with_wrong_padding_does_not_hide_the_next(tmp_path, padding):
    chunks = encode_chunk(b"Xyz1", b"odd")[:-1] + padding + encode_chunk(b"LIST", INFO)
    output, _ = run_fill(add_chunks(write_audio(tmp_path / "a.wav"), after=chunks), "b.wav")
    assert output.read_bytes().endswith(encode_chunk(b"Xyz1", b"odd") + encode_chunk(b"LIST", INFO))


def test_incomplete_last_frame_is_dropped_with_a_warning(tmp_path, caplog):
    (path := write_audio(tmp_path / "a.wav")).write_bytes(path.read_bytes()[:-401])
    assert np.array_equal(files.read_file(path).samples, SAMPLES[:-101]) and "header states" in caplog.text


def test_concatenated_files_are_refused(tmp_path):
    path = write_audio(tmp_path / "a.wav")
    with pytest.raises(InputError, match="a second recording starts at byte 120048"):
        files.read_file(append_bytes(path, path.read_bytes()))


@pytest.mark.parametrize(("removed_bytes", "frame_count"), [(0, 30_001), (100, 7 * 4096)])
def test_flac_of_unknown_length_is_read_to_its_last_complete_frame(tmp_path, removed_bytes, frame_count):
    content = bytearray((path := write_audio(tmp_path / "a.flac")).read_bytes())
    content[22:42] = bytes(20)  # STREAMINFO's sample count and checksum
    path.write_bytes(content[: len(content) - removed_bytes])
    assert np.array_equal(files.read_file(path).samples, SAMPLES[:frame_count])


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24"])
def test_wav_keeps_its_chunks_in_their_order(tmp_path, subtype):
    before = encode_chunk(b"bext", b"take 12".ljust(603, b"\0")) + encode_chunk(b"iXML", b"<BWFXML/>")
    after = encode_chunk(b"cue ", struct.pack("<3I4s3I", 1, 4, 500, b"data", 0, 0, 500)) + encode_chunk(b"LIST", INFO)
    source = append_bytes(add_chunks(write_audio(tmp_path / "a.wav", SAMPLES[:, 0], subtype), before, after), ID3V1)
    output, notes = run_fill(source, "b.wav")
    assert output.read_bytes() == source.read_bytes() and "omits" not in notes
    assert run_fill(source, "c.flac")[1].endswith("omits the bext chunk; the iXML chunk; the cue points; the tags")


def test_rf64_output_keeps_the_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr("streamer.files.audio._MAX_WAV_BYTES", 1000)
    output, _ = run_fill(add_chunks(write_audio(tmp_path / "a.wav"), after=encode_chunk(b"LIST", INFO)), "b.wav")
    with soundfile.SoundFile(output) as file:
        assert (file.format, file.title) == ("RF64", "Scene") and np.array_equal(file.read(dtype="int16"), SAMPLES)
    assert struct.unpack_from("<Q", output.read_bytes(), 20)[0] == output.stat().st_size - 8


def test_wave64_keeps_a_trailing_chunk_and_does_not_play_it(tmp_path):
    chunk = b"bext" + W64_GUID_TAIL + struct.pack("<Q", 24 + 608) + b"take 12".ljust(608, b"\0")
    source = append_bytes(write_audio(tmp_path / "a.w64", SAMPLES[1:]), chunk)
    output, _ = run_fill(source, "b.w64")
    assert chunk in output.read_bytes() and np.array_equal(soundfile.read(output, dtype="int16")[0], SAMPLES[1:])


def run_ffprobe(path):
    command = "ffprobe -v error -show_entries stream=codec_name,channel_layout:format_tags=title,artist,take -of csv"
    return subprocess.check_output([*command.split(), path], text=True)


@pytest.mark.needs("ffmpeg")
@pytest.mark.parametrize(
    ("name", "codec"), [("a.wav", "pcm_s16le"), ("a.wav", "pcm_f32le"), ("a.w64", "pcm_s24le"), ("a.flac", "flac")]
)
def test_ffmpeg_finds_the_same_speakers_and_tags(tmp_path, name, codec):
    command = "ffmpeg -v error -f lavfi -i sine=d=0.1 -af aformat=channel_layouts=2.1 -metadata artist=Åsa"
    subprocess.run([*command.split(), "-metadata", "take=3", "-c:a", codec, source := tmp_path / name], check=True)
    output, notes = run_fill(source, "b" + source.suffix)
    assert run_ffprobe(output) == run_ffprobe(source) and "2.1" in run_ffprobe(output) and "omits" not in notes
    assert np.array_equal(soundfile.read(output)[0], soundfile.read(source)[0])
    assert "omits the sample rate; the " in run_fill(source, "c.npy")[1]

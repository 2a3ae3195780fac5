from operator import attrgetter

import pytest
from mcap.reader import make_reader
from mcap.writer import CompressionType, Writer

from streamer.files import recording
from streamer.files.recording import Arrival, Recording, RecordingTrailer, RecordingWriter
from streamer.receiver.config import StreamConfig
from streamer.types import Message

NAMES = ("port", "starboard")
ARRIVALS = [Arrival(i % 2, 1000 * i + 1500 * (i % 2), Message(NAMES[i % 2], bytes([i]) * 90)) for i in range(60)]


def write_recording(path):
    with path.open("wb") as file:
        writer = RecordingWriter(file, [StreamConfig(name=n, url="tcp://", profile=None, latency=1) for n in NAMES], 5)
        for index, arrival in enumerate(ARRIVALS):
            writer.write_arrival(index, arrival)
        writer.write_trailer(RecordingTrailer(time_ns=10**6, arrivals=len(ARRIVALS), discarded=[0, 0]))
    return path


def rewrite_recording(source, compression, is_metadata_first=True, skipped_count=0):
    """Copy `source` as MCAP tools do: in chunks, sorted by time, with all metadata at one end."""
    with source.open("rb") as input_file, (path := source.with_name("copy.mcap")).open("wb") as output_file:
        reader, writer = make_reader(input_file), Writer(output_file, 1000, compression)
        writer.start()
        metadata_records = list(reader.iter_metadata())
        for record in metadata_records if is_metadata_first else ():
            writer.add_metadata(record.name, record.metadata)
        for channel in reader.get_summary().channels.values():
            writer.register_channel(channel.topic, channel.message_encoding, 0, channel.metadata)
        for message in sorted((item[2] for item in reader.iter_messages()), key=attrgetter("log_time"))[skipped_count:]:
            writer.add_message(message.channel_id, message.log_time, message.data, 0, message.sequence)
        for record in () if is_metadata_first else metadata_records:
            writer.add_metadata(record.name, record.metadata)
        writer.finish()
    return path


def test_summary_of_a_finished_recording_indexes_its_metadata(tmp_path):
    with write_recording(tmp_path / "a.mcap").open("rb") as file:
        indexes = make_reader(file).get_summary().metadata_indexes
    assert [index.name for index in indexes] == ["streamer.run", "streamer.end"]


@pytest.mark.parametrize("is_metadata_first", [True, False])
@pytest.mark.parametrize("compression", CompressionType)
def test_rewritten_recording_has_the_same_arrivals(tmp_path, compression, is_metadata_first):
    copy = Recording(rewrite_recording(write_recording(tmp_path / "a.mcap"), compression, is_metadata_first))
    assert sorted(copy) == sorted(ARRIVALS) and copy.trailer and not copy.inexact_reason


def test_messages_that_a_tool_removed_are_counted(tmp_path):
    copy = Recording(rewrite_recording(write_recording(tmp_path / "a.mcap"), CompressionType.ZSTD, skipped_count=7))
    assert len(list(copy)) == 53 and copy.inexact_reason.startswith("7 records")


def test_chunk_over_the_size_limit_is_not_decompressed(tmp_path, monkeypatch):
    copy = Recording(rewrite_recording(write_recording(tmp_path / "a.mcap"), CompressionType.ZSTD))
    monkeypatch.setattr(recording, "_MAX_CHUNK_BYTES", 900)
    assert not list(copy) and copy.inexact_reason

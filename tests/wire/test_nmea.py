from datetime import UTC, datetime

import pytest

from streamer import Flag, InputError
from tests.instrument_messages import encode_sentence, get_channel, receive_streams, split_bytes

GGA = b"$GPGGA,123519,4807.038,N,01131.000,E,1,08,0.9,545.4,M,46.9,M,,*47\r\n"
RMC = "GPRMC,{time},{status},3351.000,S,15112.600,W,022.4,084.4,{date},003.1,W"


def decode_sentences(*contents, **config_fields):
    streams, malformed_count = receive_streams("nmea", list(map(encode_sentence, contents)), **config_fields)
    assert not malformed_count
    return streams


@pytest.mark.parametrize(
    "chunks", [[GGA * 3], split_bytes(GGA * 3, 1), split_bytes(GGA * 3, 50), [GGA.strip()] * 3, [GGA[:-5]] * 2 + [GGA]]
)
def test_sentences_are_decoded_from_any_chunks(chunks):
    streams, malformed_count = receive_streams("nmea", chunks)
    assert get_channel(streams["GGA"], "latitude") == [48.1173] * 3 and not malformed_count
    assert streams["GGA"].times[0] == 12 * 3600 + 35 * 60 + 19


def test_south_and_west_are_negative_and_the_date_is_combined_with_the_time():
    block = decode_sentences(RMC.format(time="010203.25", status="A", date="290224"))["RMC"]
    assert dict(zip(block.layout.names, block.samples[0], strict=True)) == {
        "status": 1,
        "latitude": -33.85,
        "longitude": -151.21,
        "spd": 22.4,
        "cog": 84.4,
        "mv": -3.1,
    }
    assert block.layout.has_dates and block.times[0] == datetime(2024, 2, 29, 1, 2, 3, 250_000, UTC).timestamp()


def test_time_of_day_continues_past_midnight():
    block = decode_sentences(*(f"GPGLL,4916.45,N,12311.12,W,{time},A" for time in ("235959", "000001")))["GLL"]
    assert block.times.tolist() == [86_399, 86_401]


@pytest.mark.parametrize(
    ("content", "expected_names"),
    [
        (RMC.format(time="010203", status="V", date="290224"), {"latitude", "longitude", "spd", "cog", "mv"}),
        (RMC.format(time="010203", status="A", date="290224") + ",A,V", set()),
        ("GPGGA,010203,4807.038,N,01131.000,E,0,00,,5.4,M,,M,,", {"latitude", "longitude", "alt"}),
        ("VDVBW,1.1,0.1,A,0.0,0.0,V", {"longgroundspd", "transgroundspd"}),
        ("HETHS,12.5,V", {"headt"}),
    ],
)
def test_measurements_that_the_sentence_marks_invalid_are_rejected(content, expected_names):
    [block] = decode_sentences(content).values()
    flags = [0] * block.layout.channel_count if block.flags is None else block.flags[0]
    assert {
        name for name, flag in zip(block.layout.names, flags, strict=True) if flag & Flag.REJECTED
    } == expected_names


@pytest.mark.parametrize("bad_line", [GGA.replace(b"545", b"546"), GGA[:45] + b"\n", GGA[:45], b"\xff\x00noise\n"])
def test_corrupt_or_incomplete_sentence_is_counted(bad_line):
    streams, malformed_count = receive_streams("nmea", [GGA, bad_line, GGA])
    assert get_channel(streams["GGA"], "alt") == [545.4] * 2 and malformed_count == 1


@pytest.mark.parametrize(
    "prefix", [b"2024-03-01 09:00:00.5 | DEBUG | ", b"2024-03-01T08:00:00.500Z ", b"1709280000.5,", b"1709280000500;"]
)
def test_sentence_without_a_time_takes_that_of_the_logger(prefix):
    streams, _ = receive_streams("nmea", [prefix + encode_sentence("HEHDT,359.5,T")], timezone="Europe/Oslo")
    assert streams["HDT"].times.tolist() == [1709280000.5] and streams["HDT"].layout.channels[0].period == 360


def test_talkers_variants_and_proprietary_sentences_are_separate_streams():
    streams = decode_sentences(
        *("HEHDT,1,T", "GPHDT,2,T", "WIMWV,3,R,4,N,A", "WIMWV,5,T,6,N,A", "PSXN,23,0.5,-1.2,120.1,0.02"),
        *("PSXN,20,0,0,0,0", "PRDID,-1.1,2.2,33.3", "PXYZ,ok,7.5", "IIXDR,A,-2.5,D,PITCH,C,11,C,WATER"),
    )
    assert set(streams) == {"HDT", "HDT.GP", "MWV", "MWV.WI.T.N", "PSXN23", "PSXN20", "PRDID", "PXYZ", "XDR"}
    channels = ("PSXN23", "pitch"), ("PRDID", "pitch"), ("PXYZ", "field_02"), ("XDR", "WATER")
    assert [get_channel(streams[stream], name) for stream, name in channels] == [[-1.2], [-1.1], [7.5], [11]]


def test_option_that_the_format_cannot_honour_is_an_error():
    with pytest.raises(InputError, match="--id-column"):
        receive_streams("nmea", [], id_column="talker")

"""Reads a file of Kongsberg's KMALL datagrams, with each beam's position and the extra detections."""

import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from streamer.errors import InputError, MalformedPacket
from streamer.files.sonar.pings import EXTRA_DETECTION_DTYPE, Ping, PingReader
from streamer.files.sonar.positions import wrap_longitude
from streamer.files.truncation import iter_records
from streamer.wire.kmall import DEPTH, Swath, get_position, get_receiver_name, mark_rejected_soundings, parse_swath

_HEADER = struct.Struct("<I4s")  # the datagram's size and type


class KmallReader(PingReader):
    format_name = "KMALL"
    quantity = DEPTH

    @staticmethod
    def decode_pings(path: Path) -> Iterator[Ping]:
        # The library's index silently skips corrupt data, so the datagrams are iterated here.
        with path.open("rb") as file:
            for offset, size, header in iter_records(path, "KMALL datagram", _HEADER.size, _parse_size):
                if header.endswith(b"#MRZ"):
                    file.seek(offset)
                    try:
                        swath = parse_swath(file.read(size))
                    except MalformedPacket as error:
                        raise InputError(f"{path}, byte {offset}: {error}") from None
                    yield _convert_datagram(swath)


def _parse_size(header: bytes) -> int:
    size, datagram_type = _HEADER.unpack(header)
    return size if datagram_type.startswith(b"#") else 0


def _convert_datagram(datagram: Swath) -> Ping:
    info, soundings, time = datagram["pingInfo"], datagram["sounding"], datagram["header"]["dgtime"]
    longitude, latitude = get_position(datagram)
    detections = np.empty(len(soundings["detectionType"]), EXTRA_DETECTION_DTYPE)
    detections["time"], detections["depth"] = time, soundings["z_reRefPoint_m"]
    detections["vendor_flag"] = soundings["detectionType"]
    detections["longitude"] = wrap_longitude(np.add(longitude, soundings["deltaLongitude_deg"]))
    detections["latitude"] = np.add(latitude, soundings["deltaLatitude_deg"])
    detections["rejected"] = mark_rejected_soundings(datagram)
    beams, extras = np.split(detections, [datagram["rxInfo"]["numSoundingsMaxMain"]])
    ancillary = {
        "vessel_longitude": longitude,
        "vessel_latitude": latitude,
        "heading": info["headingVessel_deg"],
        "water_level": info["z_waterLevelReRefPoint_m"],
        **{name: beams[name] for name in ("longitude", "latitude", "vendor_flag")},
        "uncertainty": np.array(soundings["detectionUncertaintyVer_m"][: len(beams)], np.float32),
    }
    part_name = get_receiver_name(datagram)
    return Ping(time, beams["depth"], beams["rejected"], ancillary, part_name, extras if len(extras) else None)

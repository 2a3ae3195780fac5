"""The base class of the sonar readers.

A vendor's file declares neither its ping count nor its beam count, and is slow to decode. It is therefore decoded once,
into blocks in a temporary file, when it is opened. A corrupt file thus raises an error before any block is used.
"""

import copy
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from streamer.errors import InputError
from streamer.files.block import FileBlock
from streamer.files.metadata import Metadata, MetadataItems, select_present
from streamer.files.npy import Spool
from streamer.files.reader import Reader, ReadOptions, check_size, get_block_length, translate_parse_errors
from streamer.flags import REJECTED, UNFILLED
from streamer.types import Array, ChannelSpec, Layout, Mask

EXTRA_DETECTION_DTYPE = np.dtype(
    [("time", "f8"), ("longitude", "f8"), ("latitude", "f8"), ("depth", "f4"), ("vendor_flag", "u1"), ("rejected", "?")]
)


@dataclass
class Ping:
    time: float
    samples: Array
    rejected_mask: Mask
    ancillary: dict[str, Any]
    """Per-ping scalars and per-beam arrays, by name."""
    part_name: str = ""
    """Identifies the receiver or the frequency, in a file that has several."""
    extra_detections: Array | None = None


class PingReader(Reader):
    """Reads the pings of one receiver. A new block starts wherever the beam count changes."""

    format_name: ClassVar[str]
    quantity: ChannelSpec
    default_profile, dimension_names = "swath", ("ping", "beam")
    frame_count: int

    def __init__(self, path: Path, options: ReadOptions, first_ping: Ping) -> None:
        super().__init__(path, options)
        self.part_name, self.frame_count = first_ping.part_name, 0
        self.layout = Layout(
            len(first_ping.samples), first_ping.samples.dtype, time_name="time", has_dates=True, quantity=self.quantity
        )
        self._block_spool, self._detection_spool = Spool(), Spool()
        self._pending_pings: list[Ping] = []
        self._ancillary_names = first_ping.ancillary.keys()

    @staticmethod
    @abstractmethod
    def decode_pings(path: Path) -> Iterator[Ping]:
        """Yield the pings of every part of `path`, in file order."""

    @classmethod
    def create_part_readers(cls, path: Path, options: ReadOptions) -> list[Self]:
        readers: dict[str, Self] = {}
        for ping in cls._read_nonempty_pings(path):
            if ping.part_name not in readers:
                readers[ping.part_name] = cls(path, options, ping)
            readers[ping.part_name]._add_ping(ping)
        if not readers:
            raise InputError(f"{path}: contains no {cls.format_name} pings")
        for reader in readers.values():
            reader._flush_pings()
        return list(readers.values())

    def __iter__(self) -> Iterator[FileBlock]:
        for pings in self._block_spool:
            arrays = {name: np.ascontiguousarray(pings[name]) for name in pings.dtype.names or ()}
            samples, rejected_mask, times = (arrays.pop(name) for name in ("samples", "rejected", "time"))
            layout = copy.replace(self.layout, channel_count=samples.shape[1])
            flags = rejected_mask * np.uint8(REJECTED | UNFILLED)
            samples = samples.astype(layout.dtype, copy=False)
            yield FileBlock(layout, samples, flags, arrays.get("uncertainty"), times, ancillary_arrays=arrays)

    def describe_structure(self) -> list[str]:
        return ["times from the pings", "filled along pings and beams"]

    def list_metadata(self) -> MetadataItems:
        names, point_formats = self._ancillary_names, Metadata.NETCDF | Metadata.XYZ
        candidates = [
            ("longitude" in names, "the beams' positions", point_formats),
            (names & {"vessel_longitude", "easting"}, "the vessel's track", Metadata.NETCDF),
            ("vendor_flag" in names, "the vendor's flags", Metadata.NETCDF),
            ("uncertainty" in names, "the uncertainty", Metadata.UNCERTAINTY),
            (any(map(len, self._detection_spool)), "the extra detections", point_formats),
            (True, f"the other {self.format_name} fields and records", Metadata.NONE),
        ]
        return super().list_metadata() | select_present(candidates)

    def iter_extra_detections(self) -> Iterator[Array]:
        """Yield arrays of `EXTRA_DETECTION_DTYPE`."""
        return iter(self._detection_spool)

    @classmethod
    def _read_nonempty_pings(cls, path: Path) -> Iterator[Ping]:
        with translate_parse_errors(path, cls.format_name):
            yield from (ping for ping in cls.decode_pings(path) if len(ping.samples))

    def _add_ping(self, ping: Ping) -> None:
        pings, beam_count = self._pending_pings, len(ping.samples)
        if pings and (
            len(pings[-1].samples) != beam_count
            or pings[-1].ancillary.keys() != ping.ancillary.keys()
            or len(pings) >= get_block_length(beam_count)
        ):
            self._flush_pings()
        self._pending_pings.append(ping)

    def _flush_pings(self) -> None:
        """Write the pending pings to the spool as one structured array."""
        pings, self._pending_pings = self._pending_pings, []
        self.frame_count += len(pings)
        channel_count = max(self.layout.channel_count, len(pings[0].samples))
        dtype = np.result_type(self.layout.dtype, *{ping.samples.dtype for ping in pings})
        self.layout = copy.replace(self.layout, channel_count=channel_count, dtype=dtype)
        check_size(self.path, self.frame_count, self.layout.channel_count, self.layout.dtype)
        records = [
            {
                "time": ping.time,
                "samples": ping.samples.astype(dtype, copy=False),
                "rejected": ping.rejected_mask,
                **ping.ancillary,
            }
            for ping in pings
        ]
        fields = [(name, np.asarray(value).dtype, np.shape(value)) for name, value in records[0].items()]
        self._block_spool.append_array(np.array([tuple(record.values()) for record in records], fields))
        if detections := [ping.extra_detections for ping in pings if ping.extra_detections is not None]:
            self._detection_spool.append_array(np.concatenate(detections))

"""Converts the offsets of beams from their vessel to geographic positions."""

from typing import Any

import numpy as np

from streamer.errors import require_extra
from streamer.types import Array

with require_extra("sonar", "a multibeam file"):
    from pyproj import Geod

_WGS84 = Geod(ellps="WGS84")


def locate_beams(
    longitude: float, latitude: float, heading: float, across_track: Array, along_track: Array
) -> dict[str, Any]:
    """Return a ping's ancillary arrays for the vessel and the beams. The offsets are metres to starboard and forward."""
    bearings = heading + np.degrees(np.arctan2(across_track, along_track))
    origin = np.full(len(bearings), longitude), np.full(len(bearings), latitude)
    beam_longitudes, beam_latitudes, _ = _WGS84.fwd(*origin, bearings, np.hypot(across_track, along_track))
    return {
        "vessel_longitude": longitude,
        "vessel_latitude": latitude,
        "heading": heading,
        "longitude": beam_longitudes,
        "latitude": beam_latitudes,
    }

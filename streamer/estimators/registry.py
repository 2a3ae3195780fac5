"""Loads a profile by name, so that a run imports and compiles only the one that it uses."""

from contextlib import suppress
from datetime import timedelta
from pkgutil import resolve_name
from typing import Any

import numpy as np

from streamer.channels import parse_nodata
from streamer.errors import InputError, escape_text
from streamer.profile import Profile
from streamer.times import convert_to_seconds, parse_duration

PROFILES = {
    "music": "streamer.estimators.audio.music:Music",
    "speech": "streamer.estimators.audio.speech:Speech",
    "sensors": "streamer.estimators.series.sensors:Sensors",
    "swath": "streamer.estimators.surface.swath:Swath",
    "grid": "streamer.estimators.surface.grid:Grid",
    "paper": "streamer.estimators.paper.profile:Paper",
}
"""Each profile's class as MODULE:NAME. Its key is the class's name in lower case."""


def load_profile_class(name: str | None) -> type[Profile]:
    if name not in PROFILES:
        reason = "profile is required" if name is None else f"unknown profile {name!r}"
        raise InputError(f"{reason}: choose one of {', '.join(PROFILES)}")
    return resolve_name(PROFILES[name])


def create_profile(name: str | None, settings: dict[str, Any]) -> Profile:
    """Return the profile `name` with `settings` overriding its defaults. A setting whose value is None is ignored."""
    from streamer.validation import validate_settings

    overrides = {key: value for key, value in settings.items() if value is not None}
    overrides["nodata"] = parse_nodata(overrides.get("nodata", ()))
    if isinstance(overrides.get("max_gap"), str | timedelta | np.timedelta64):
        overrides |= _parse_max_gap(overrides.pop("max_gap"))
    return validate_settings(load_profile_class(name), overrides, f"profile {name}")


def _parse_max_gap(max_gap: Any) -> dict[str, float]:
    """Return the setting for `max_gap`, which is a duration, or the text of a duration or of a number."""
    if not isinstance(max_gap, str):
        return {"max_gap_seconds": convert_to_seconds([max_gap], 1)[0]}
    with suppress(ValueError):
        return {"max_gap": float(max_gap)}
    with suppress(InputError):
        return {"max_gap_seconds": parse_duration(max_gap)}
    raise InputError(f'max_gap must be a number of frames, or a duration such as 2s, not "{escape_text(max_gap)}"')

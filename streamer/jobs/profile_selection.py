"""The first steps of `fill`, `evaluate` and `report`: configure a profile for a file, and flag its missing samples."""

from collections.abc import Mapping, Sequence
from typing import Any

from streamer import limits
from streamer.containers.arrays import compute_initial_flags
from streamer.estimators.audio.dropouts import find_dropouts
from streamer.estimators.registry import create_profile, load_profile_class
from streamer.files.reader import Reader
from streamer.profile import Profile
from streamer.types import Block, Flags, Layout

_MAX_DEFAULT_SERIES_CHANNELS = 8


def select_profile(name: str | None, layout: Layout, settings: Mapping[str, Any]) -> Profile:
    """Return the profile `name`, configured with the file's metadata and with `settings`, which take precedence.

    If `name` is None, the profile is `sensors` for few channels and `swath` for many.
    """
    name = name or ("sensors" if layout.channel_count <= _MAX_DEFAULT_SERIES_CHANNELS else "swath")
    profile_class = load_profile_class(name)
    metadata: dict[str, Any] = {"rate": layout.rate and float(layout.rate), "channel_specs": layout.channel_specs}
    is_rate_optional = profile_class.__dataclass_fields__["rate"].default is None
    has_valid_rate = is_rate_optional if layout.rate is None else 0 < layout.rate <= limits.MAX_RATE
    if has_valid_rate and not settings:  # nothing needs validation, so the slow import of pydantic is avoided
        return profile_class(**metadata)
    return create_profile(name, metadata | dict(settings))


def check_channel_names(parts: Sequence[Reader], profile_name: str | None, settings: Mapping[str, Any]) -> None:
    """Raise `InputError` if one of `settings` names a channel or column that none of a file's `parts` has."""
    names: list[str] = []
    for part in parts:
        profile = select_profile(profile_name or part.default_profile, part.layout, settings)
        names += [spec.name for spec in profile.get_channel_specs(part.layout.channel_count)]
        names += [*part.skipped_columns, part.layout.time_name]
    profile.check_channel_names(names)


def flag_missing(block: Block, profile: Profile, quantization_step: float | None) -> Flags:
    """Return the initial flags of `block`. In audio without flags, `quantization_step` is used to detect dropouts."""
    dropout_mask = (
        find_dropouts(block.samples, quantization_step)
        if quantization_step and profile.get_traits(block.layout.channel_count).is_audible and block.flags is None
        else None
    )
    return compute_initial_flags(block.samples, dropout_mask, block.flags, profile)

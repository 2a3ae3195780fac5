"""The settings that, with its arrivals, determine a feed's output. Recordings store them, so they hold no secrets."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from streamer import limits
from streamer.receiver.playout_clock import PlayoutPolicy, SinkType

PLACEHOLDER_RATE = 48_000
"""Stands in for a stream's rate until a packet gives it."""


class StreamConfig(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", ser_json_inf_nan="constants", validate_by_name=True, serialize_by_alias=True
    )

    name: str
    url: str
    """The source address."""
    format: str = "native"
    """A key of `MESSAGE_FORMATS`."""
    format_query: dict[str, str] = {}
    selected_stream: str | None = None
    """The only stream to repair, if the format has named streams. None selects all."""
    selected_type: str | None = None
    """The only type of message to repair, beside the messages that have no type. None selects all."""
    profile: str | None
    settings: dict[str, Any] = {}
    latency: float | None = Field(ge=0, le=limits.MAX_LATENCY_SECONDS)
    """In seconds. None adapts the latency to the jitter."""
    sink_type: SinkType = Field("file", validation_alias="audience", serialization_alias="audience")
    """A recording stores it under the key `audience`."""
    insert_missing: bool = False
    time: str | None = None
    timezone: str | None = None
    id_column: str | None = None

    @property
    def playout_policy(self) -> PlayoutPolicy:
        return PlayoutPolicy(self.latency, self.sink_type, self.insert_missing)

"""Validates the query of a URL, which holds the parameters of a transport or a message format."""

from collections.abc import Mapping
from types import MappingProxyType

from pydantic import BaseModel, ConfigDict

from streamer.validation import validate_settings

type Query = Mapping[str, str]

EMPTY_QUERY: Query = MappingProxyType({})


class UrlQuery(BaseModel):
    """The base class for the parameters of one transport or message format. It accepts none."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def parse_query[Model: UrlQuery](model: type[Model], query: Query) -> Model:
    """Return `query` as an instance of `model`, or raise `InputError`."""
    return validate_settings(model, dict(query), "URL query")


def format_address(host: str, port: int) -> str:
    """Return HOST:PORT in URL syntax, with an IPv6 `host` in brackets."""
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"

"""Validates settings with pydantic, and reports the first error in one line that names its key."""

from collections.abc import Callable, Mapping
from dataclasses import fields
from difflib import get_close_matches
from functools import cache
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from streamer.errors import InputError, escape_text

_get_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def validate_settings[Model](model: type[Model], values: Mapping[str, Any], location: str) -> Model:
    """Build `model`, a pydantic model or a dataclass, from `values`, or raise `InputError` prefixed by `location`."""
    try:
        return _get_adapter(model).validate_python(dict(values))
    except ValidationError as error:
        details = error.errors()[0]
        key = escape_text(str(details["loc"][0])) if details["loc"] else ""
        if details["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
            valid_keys = _get_keys(model)
            matches = get_close_matches(key, valid_keys, 1)
            hint = f'did you mean "{matches[0]}"?' if matches else f"the settings are {', '.join(valid_keys)}"
            raise InputError(f'{location}: unknown setting "{key}"; {hint}') from None
        if details["type"] == "missing" and len(details["loc"]) == 1:
            raise InputError(f'{location}: the setting "{key}" is required') from None
        reason = details["msg"].removeprefix("Value error, ")
        assignment = f"{key} = {escape_text(repr(details['input']))}: " if key else ""
        raise InputError(f"{location}: {assignment}{reason[0].lower()}{reason[1:]}") from None


def _get_keys(model: Any) -> list[str]:
    if issubclass(model, BaseModel):
        return [field.alias or name for name, field in model.model_fields.items()]
    return [field.name for field in fields(model) if field.repr]

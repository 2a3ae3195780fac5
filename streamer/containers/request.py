"""The arguments of `fill`, and their conversion from a labelled container to arrays."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple


class FillRequest(NamedTuple):
    """The arguments of `fill`."""

    samples: Any
    missing: Any
    profile: str | None
    times: Any
    flags: Any
    uncertainty: Any
    settings: dict[str, Any]
    series_ids: Any = None
    """As in `Block`. A container's conversion derives it from the container's structure."""
    timezone: str | None = None
    exclude_mask: Any = None
    id_column: Hashable = None
    other_names: Sequence[str] = ()
    """The names of a table's columns, which a setting may refer to even if they are not channels."""


class ContainerConversion(NamedTuple):
    """A request with its container removed, and the inverse of that conversion."""

    array_request: FillRequest
    wrap_arrays: Callable[[Any, Any, Any], tuple[Any, ...]]
    """Converts the repaired values, flags and standard deviations to the input's container type."""

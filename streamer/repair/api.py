"""`fill`: offline repair of an array, or of a container that converts to one."""

import sys
from collections.abc import Hashable
from typing import Any, Protocol, overload

from numpy.typing import ArrayLike

from streamer.containers import arrays
from streamer.containers.request import ContainerConversion, FillRequest
from streamer.errors import InputError
from streamer.estimators.registry import create_profile
from streamer.repair.diagnostics import Diagnostics, LazySpectrum
from streamer.repair.offline import repair_frames
from streamer.repair.result import Result
from streamer.times import convert_to_seconds
from streamer.types import Array


class _LabeledContainer(Protocol):
    """Matches a Series, a DataFrame or a DataArray without importing pandas or xarray."""

    @property
    def attrs(self) -> Any: ...


class _ArrowContainer(Protocol):
    """Matches a table or a column of Arrow or Polars."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


class _DaskCollection(Protocol):
    def __dask_graph__(self) -> Any: ...


@overload
def fill[Container: _LabeledContainer | _ArrowContainer | _DaskCollection](
    samples: Container,
    missing: ArrayLike | None = None,
    *,
    profile: str | None = None,
    times: ArrayLike | None = None,
    timezone: str | None = None,
    id_column: Hashable = None,
    flags: ArrayLike | None = None,
    uncertainty: ArrayLike | None = None,
    exclude_mask: ArrayLike | None = None,
    **settings: Any,
) -> Result[Container]: ...


@overload
def fill(
    samples: ArrayLike,
    missing: ArrayLike | None = None,
    *,
    profile: str | None = None,
    times: ArrayLike | None = None,
    timezone: str | None = None,
    id_column: Hashable = None,
    flags: ArrayLike | None = None,
    uncertainty: ArrayLike | None = None,
    exclude_mask: ArrayLike | None = None,
    **settings: Any,
) -> Result[Array]: ...


def fill(
    samples: Any,
    missing: ArrayLike | None = None,
    *,
    profile: str | None = None,
    times: ArrayLike | None = None,
    timezone: str | None = None,
    id_column: Hashable = None,
    flags: ArrayLike | None = None,
    uncertainty: ArrayLike | None = None,
    exclude_mask: ArrayLike | None = None,
    **settings: Any,
) -> Result[Any]:
    """Fill the gaps in `samples`, which is (frames,) or (frames, channels), and flag every fill.

    A container of pandas, Polars, Arrow, xarray or Dask gives a `Result` of its type. A sample is missing if it is NaN or
    infinite, or if `missing` is true for it. `times` holds the timestamps of unevenly spaced frames, or names their
    columns, and `timezone` is the IANA zone of a table's dates that have none. `flags` are those of an earlier repair,
    whose fills are kept but excluded from the fit. `uncertainty` is each measurement's standard deviation, which
    propagates to the adjacent fills. Nothing is filled where `exclude_mask` is true. Any other keyword is a
    setting of the profile.

    `id_column` names the column or index level that separates a table's series. None detects it, and False means that
    the table is one series.

    >>> fill([0.0, 1.0, 2.0, float("nan"), 4.0, 5.0], profile="sensors").flags
    array([0, 0, 0, 1, 0, 0], dtype=uint8)
    """
    return _fill_request(
        FillRequest(
            samples,
            missing,
            profile,
            times,
            flags,
            uncertainty,
            settings,
            timezone=timezone,
            exclude_mask=exclude_mask,
            id_column=id_column,
        )
    )


def _fill_request(request: FillRequest) -> Result[Any]:
    if conversion := _convert_container(request):
        result = _fill_request(conversion.array_request)
        values, flags, std = conversion.wrap_arrays(result.values, result.flags, result.std)
        return Result(values, flags, std, result.diagnostics)
    if _is_instance(request.samples, "dask.array", "Array"):
        from streamer.repair.lazy import fill_lazily

        return fill_lazily(request)
    return _fill_array(request)


def _convert_container(request: FillRequest) -> ContainerConversion | None:
    """Return the conversion of a table or an xarray request to arrays, or None for any other `request.samples`."""
    if _is_instance(request.samples, "pandas", "DataFrame", "Series"):
        from streamer.containers.tabular.pandas import convert_pandas

        return convert_pandas(request)
    if _is_instance(request.samples, "polars", "DataFrame", "Series") or _is_instance(
        request.samples, "pyarrow", "Table", "ChunkedArray"
    ):
        from streamer.containers.tabular.arrow import convert_arrow

        return convert_arrow(request)
    if _is_instance(request.samples, "pyarrow", "RecordBatch") or _is_instance(request.samples, "polars", "LazyFrame"):
        raise InputError(f"samples cannot be a {type(request.samples).__name__}: pass a pyarrow.Table or a DataFrame")
    if request.timezone:
        raise InputError("timezone applies to the dates of a table; convert these times to UTC instead")
    if _is_instance(request.samples, "xarray", "DataArray", "Dataset"):
        from streamer.containers.labeled.xarray import convert_xarray

        return convert_xarray(request)
    if request.id_column is not None:
        raise InputError("id_column applies to a table or a DataArray")
    return None


def _is_instance(samples: object, module_name: str, *class_names: str) -> bool:
    """Test the type of `samples` without importing `module_name`: a module that is not loaded has no instances."""
    return any(isinstance(samples, getattr(sys.modules.get(module_name), name, ())) for name in class_names)


def _fill_array(request: FillRequest) -> Result[Array]:
    profile = create_profile(request.profile, request.settings)
    array = arrays.validate_samples(request.samples)
    frames = arrays.view_as_frames(array)
    profile.check_channel_names(
        [*(spec.name for spec in profile.get_channel_specs(frames.shape[1])), *request.other_names]
    )
    flags = arrays.compute_initial_flags(request.samples, request.missing, request.flags, profile)
    if request.exclude_mask is not None:
        arrays.exclude_samples(flags, arrays.validate_aligned_array("exclude_mask", request.exclude_mask, array, "biu"))
    times = None if request.times is None else convert_to_seconds(request.times, len(frames))
    measurement_std = (
        None
        if request.uncertainty is None
        else arrays.validate_aligned_array("uncertainty", request.uncertainty, array, "iuf")
    )
    result = repair_frames(profile, frames, flags, times, measurement_std, request.series_ids)
    values, std, compute_spectrum = result.values, result.std, result.compute_spectrum
    shape = array.shape
    return Result(
        values.reshape(shape),
        flags.reshape(shape),
        std.reshape(shape),
        Diagnostics(
            profile,
            values,
            flags,
            times,
            std,
            compute_spectrum and LazySpectrum(compute_spectrum),
            result.excluded_mask,
            result.notes,
            series_ids=request.series_ids,
        ),
    )

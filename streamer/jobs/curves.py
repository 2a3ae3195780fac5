"""`streamer curves`: reads a table, an array or a stream of curves, and writes one long table of estimates.

A table of curves is estimated in one call. Any other input may be unbounded, so it is estimated in batches. The
training curves of one batch stay in a bounded buffer, and the next prior's training curves are selected from both that
buffer and the next batch.
"""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from streamer.containers.arrays import match_nodata
from streamer.curves import Curve, Fit, Prior, estimate
from streamer.curves.segmentation import RawCurve, SegmentationOptions, segment_blocks
from streamer.errors import InputError
from streamer.files import open_reader
from streamer.files.curves import OUTPUT_COLUMN_NAMES, format_curve_rows, read_curves
from streamer.files.formats import find_format, find_output_format, list_suffixes
from streamer.files.outputs import write_output
from streamer.files.sidecars import list_data_paths
from streamer.flags import FILLED, UNFILLED
from streamer.jobs import ProgressCallback
from streamer.transports.endpoint import parse_endpoint
from streamer.types import Block

log = logging.getLogger(__name__)

_PLOT_SUFFIXES = (".png", ".svg", ".pdf")
_PLOT_DPI = 110
_MAX_BATCH_CURVES, _MAX_BATCH_VALUES = 500, 2_000_000  # a batch ends when it reaches either limit


@dataclass(frozen=True)
class CurvesJob:
    source: str
    """A path or a URL."""
    output_path: Path
    segmentation: SegmentationOptions = field(default_factory=SegmentationOptions)
    training_path: Path | None = None
    plot_path: Path | None = None
    nodata: Sequence[float] = ()
    receive_options: dict[str, Any] = field(default_factory=dict)
    """Keyword arguments of `receive_blocks`: the stream's name and, for a URL, its time limits."""
    estimate_options: dict[str, Any] = field(default_factory=dict)
    """Keyword arguments of `estimate`."""


def run_curves_job(job: CurvesJob, progress: ProgressCallback) -> None:
    """Estimate the curves in `job.source`, and write the table and the optional plot atomically."""
    _validate_job(job)
    curve_count = filled_count = unfilled_count = 0
    plot_arguments = None
    source = parse_endpoint(job.source)
    input_paths = [
        path for name in (source.input_path, job.training_path) if name for path in list_data_paths(Path(name))
    ]
    with ExitStack() as stack:
        temp_output_path = stack.enter_context(
            write_output(job.output_path, input_paths, is_reproducible=source.is_file)
        )
        temp_plot_path = (
            stack.enter_context(write_output(job.plot_path, input_paths, is_reproducible=source.is_file))
            if job.plot_path
            else None
        )
        file = stack.enter_context(temp_output_path.open("w", encoding="utf-8", newline=""))
        separator = find_output_format(job.output_path).separator
        file.write(separator.join(OUTPUT_COLUMN_NAMES) + "\n")
        for raw_curves, fit in _estimate_batches(job, progress):
            previous_filled_count = filled_count
            for row, raw_curve in enumerate(raw_curves):
                curve = fit.curve(row) if fit else _make_unfilled_curve(raw_curve)
                file.writelines(format_curve_rows(raw_curve.name, curve, separator))
                filled_count += int(np.sum(curve.flag == FILLED))
                unfilled_count += int(np.sum(curve.flag == UNFILLED)) if fit else 0
            curve_count += len(raw_curves)
            if fit and (filled_count > previous_filled_count or not plot_arguments):
                plot_arguments = fit, [raw_curve.name for raw_curve in raw_curves]
        if temp_plot_path and plot_arguments:
            from streamer.jobs.curve_figure import draw_fit

            draw_fit(*plot_arguments).savefig(temp_plot_path, dpi=_PLOT_DPI)
    unfilled_note = f", {unfilled_count:,} left unfilled where no training curve has a value" * bool(unfilled_count)
    log.info(
        "%s: %s curves, %s points estimated%s", job.output_path, f"{curve_count:,}", f"{filled_count:,}", unfilled_note
    )


def _validate_job(job: CurvesJob) -> None:
    for path, suffixes in (
        (job.output_path, list_suffixes(lambda entry: entry.separator)),
        (job.plot_path, _PLOT_SUFFIXES),
    ):
        if path and path.suffix.lower() not in suffixes:
            raise InputError(f"{path}: the file name must end in one of {' '.join(suffixes)}")
    if job.segmentation.length and job.segmentation.split_on:
        raise InputError("--length and --split-on are mutually exclusive")
    if (job.segmentation.column or job.segmentation.against) and not job.segmentation.is_series:
        raise InputError("--column and --against apply to a series, and require --length or --split-on")


def _estimate_batches(job: CurvesJob, progress: ProgressCallback) -> Iterator[tuple[list[RawCurve], Fit | None]]:
    """Yield each batch of curves with a fit whose first rows correspond to them.

    The fit is None if `estimate` rejected the curves, for example as too few to train on.
    """
    prior = (
        _estimate_curves(list(_read_raw_curves(str(job.training_path), job)), job, None, None).prior
        if job.training_path
        else None
    )
    curves = _read_raw_curves(job.source, job)
    if _is_table_of_curves(job.source, job.segmentation):
        yield (all_curves := list(curves)), _estimate_curves(all_curves, job, prior, progress)
        return
    rejected_counts, has_fit = Counter[str](), False  # the number of curves that `estimate` rejected, by its reason
    # Pings with a different beam count are a different kind of curve, and need their own prior.
    for _, group in groupby(curves, lambda curve: job.segmentation.is_series or len(curve.points)):
        buffer: list[RawCurve] = []
        for batch in _split_into_batches(group):
            try:
                fit = _estimate_curves(batch + buffer, job, prior, progress)
            except InputError as error:
                rejected_counts[str(error)] += len(batch)
                yield batch, None
                continue
            buffer, has_fit = [] if prior else [(batch + buffer)[row] for row in fit.prior.rows], True
            yield batch, fit
    if not has_fit:
        raise InputError(next(reversed(rejected_counts), f"{job.source}: there are no curves"))
    for reason, curve_count in rejected_counts.items():
        log.warning("%s: no estimate for %s of the curves: %s", job.source, f"{curve_count:,}", reason)


def _estimate_curves(
    curves: list[RawCurve], job: CurvesJob, prior: Prior | None, progress: ProgressCallback | None
) -> Fit:
    names, grids, values = zip(*curves, strict=True) if curves else ((), (), ())
    return estimate(values, grids, prior=prior, names=names, progress=progress, **job.estimate_options)


def _is_table_of_curves(source: str, segmentation: SegmentationOptions) -> bool:
    return find_format(Path(source)).is_table and parse_endpoint(source).is_file and not segmentation.is_series


def _read_raw_curves(source: str, job: CurvesJob) -> Iterator[RawCurve]:
    is_table = _is_table_of_curves(source, job.segmentation)
    for curve in read_curves(Path(source)) if is_table else segment_blocks(_read_blocks(source, job), job.segmentation):
        nodata_mask = match_nodata(curve.values, job.nodata) if job.nodata else False
        yield curve._replace(values=np.where(nodata_mask, np.nan, curve.values))


def _read_blocks(source: str, job: CurvesJob) -> Iterable[Block]:
    if not parse_endpoint(source).is_file:
        from streamer.pipeline.listen import receive_blocks

        return receive_blocks(source, **job.receive_options)
    if find_format(Path(source)).is_recording:
        from streamer.files.recording import read_received_blocks

        return read_received_blocks(Path(source), job.receive_options.get("stream"))
    return open_reader(source)


def _split_into_batches(curves: Iterable[RawCurve]) -> Iterator[list[RawCurve]]:
    batch, value_count = [], 0
    for curve in curves:
        batch.append(curve)
        value_count += len(curve.values)
        if len(batch) == _MAX_BATCH_CURVES or value_count >= _MAX_BATCH_VALUES:
            yield batch
            batch, value_count = [], 0
    if batch:
        yield batch


def _make_unfilled_curve(curve: RawCurve) -> Curve:
    """Return the measurements of `curve` unchanged, with no estimate."""
    nans, observed_mask = np.full(len(curve.points), np.nan), np.isfinite(curve.values)
    flags = np.where(observed_mask, 0, UNFILLED).astype(np.uint8)
    return Curve(curve.points, np.where(observed_mask, curve.values, np.nan), nans, nans, nans, flags)

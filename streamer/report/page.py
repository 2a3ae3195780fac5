"""Renders the report of a recording or a repaired file: one page with no script or link, and all its media embedded."""

import warnings
from base64 import b64encode
from datetime import timedelta
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import soundfile
from matplotlib.figure import Figure

from streamer.errors import InputError, escape_text
from streamer.estimators.outliers.screening import make_working_copy
from streamer.files.formats import find_format
from streamer.files.outputs import write_output
from streamer.files.sidecars import list_data_paths
from streamer.flags import FILLED, UNFILLED
from streamer.jobs import ProgressCallback
from streamer.plotting.panels import draw_overview
from streamer.repair.diagnostics import Diagnostics
from streamer.repair.offline import repair_excerpt
from streamer.repair.reconstructor import repair_live
from streamer.repair.self_check import run_self_check
from streamer.report import figures
from streamer.report.data import NetworkData, ReportData, summarize_file, summarize_recording
from streamer.types import Samples

_FIGURE_DPI = 150  # gives more pixels than an overview has bins, so that none is skipped
_MAX_LISTED_CHANNELS = 64


def write_report(
    input_path: Path,
    output_path: Path,
    *,
    profile: str | None = None,
    read_options: dict[str, Any] | None = None,
    settings: dict[str, Any] | None = None,
    progress: ProgressCallback = lambda done, total: None,
) -> None:
    """Write the report of `input_path` to `output_path`, atomically."""
    with write_output(output_path, list_data_paths(input_path)) as temp_path:
        if output_path.suffix.lower() not in (".html", ".htm"):
            raise InputError(f"{output_path}: a report's file name must end in .html")
        if (file_format := find_format(input_path)).is_recording or file_format.is_capture:
            report = summarize_recording(input_path, profile, (read_options or {}).get("stream"), settings or {})
        else:
            report = summarize_file(input_path, profile, read_options or {}, settings or {}, progress)
        if not report.overview.frame_count:
            raise InputError(f"{input_path}: there are no samples to report on")
        temp_path.write_text(render_page(input_path.name, report), encoding="utf-8")


def render_page(title: str, report: ReportData) -> str:
    """Return the HTML for `report`, from the template page.html."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {
        "escape_text": escape_text,
        "encode_png": _encode_png,
        "format_count": "{:,.0f}".format,
        "format_percent": _format_percent,
    }
    block, overview = report.excerpt.block, report.overview
    assert block.flags is not None
    eigenvalues = Diagnostics(report.profile, block.samples, block.flags, series_ids=block.series_ids).eigenvalues
    repair_samples = partial(repair_live if report.network else repair_excerpt, report.profile)
    counts = {name: overview[name].sum(axis=0) for name in ("sample_count", "filled_count", "unfilled_count")}
    channel_names = () if overview.is_surface else report.layout.names[:_MAX_LISTED_CHANNELS]
    return environment.get_template("page.html").render(
        title=title,
        report=report,
        duration=_format_duration(report),
        totals={name: channel_counts.sum() for name, channel_counts in counts.items()},
        channels=[
            (name, counts["filled_count"][channel], counts["unfilled_count"][channel])
            for channel, name in enumerate(channel_names)
        ],
        overview_figure=draw_overview(Figure(), overview),
        longest_gaps=_make_gaps_context(report) if (block.flags & FILLED).any() else None,
        audio=_make_audio_context(report) if report.traits.is_audible else None,
        jitter=_make_jitter_context(report.network) if report.network and len(report.network.delays) else None,
        spectrum_figure=figures.plot_spectrum(eigenvalues) if eigenvalues.any() else None,
        self_check=run_self_check(
            repair_samples, report.profile, block.samples, block.flags, block.times, block.series_ids
        ),
    )


def _format_duration(report: ReportData) -> str:
    times = report.overview["time"][:, 0]
    seconds = report.overview.frame_count / report.layout.rate if report.layout.rate else times[-1] - times[0]
    if not 0 < seconds < 1e10:
        return ""
    return f"{seconds:.3g} s" if seconds < 100 else str(timedelta(seconds=round(seconds)))


def _make_gaps_context(report: ReportData) -> dict[str, Any]:
    """Return the template context for the longest gaps.

    If the input stores no `std`, as with an audio file, it is computed by repairing the excerpt again.
    """
    block = report.excerpt.block
    assert block.flags is not None
    std = block.std
    if std is None:
        samples_with_gaps = make_working_copy(block.samples, block.flags & (FILLED | UNFILLED) > 0)
        std = repair_excerpt(report.profile, samples_with_gaps, block.times).std
    return {"figure": figures.plot_longest_gaps(report, std), "is_std_recomputed": block.std is None}


def _make_audio_context(report: ReportData) -> dict[str, Any]:
    """Return the template context for the excerpt's audio, with its gaps silent and with them filled.

    It uses the stereo pair that includes the channel with the most missing samples.
    """
    block, rate = report.excerpt.block, report.profile.rate
    assert block.flags is not None and rate is not None
    missing_mask = block.flags & (FILLED | UNFILLED) > 0
    channel = int(missing_mask.sum(axis=0).argmax())
    stereo_pair = slice(channel - channel % 2, channel - channel % 2 + 2)
    repaired_audio = np.where(block.flags & UNFILLED, 0.0, block.samples)[:, stereo_pair]
    repaired_audio = repaired_audio / max(
        np.abs(repaired_audio).max(), np.iinfo(block.samples.dtype).max if block.samples.dtype.kind == "i" else 1
    )
    received_audio = np.where(missing_mask[:, stereo_pair], 0.0, repaired_audio)
    return {
        "received_url": _encode_wav(received_audio, rate),
        "repaired_url": _encode_wav(repaired_audio, rate),
        "figure": figures.plot_spectrograms(
            received_audio[:, channel % 2], repaired_audio[:, channel % 2], rate, report.excerpt.start_frame / rate
        ),
    }


def _make_jitter_context(network: NetworkData) -> dict[str, Any]:
    latencies_seconds = np.unique(np.ceil(1000 * np.quantile(network.delays[:, 1], [0.5, 0.9, 0.99, 1]))) / 1000
    return {
        "figure": figures.plot_jitter(network),
        "loss_by_latency": list(
            zip(1000 * latencies_seconds, figures.compute_loss_fractions(network, latencies_seconds), strict=True)
        ),
    }


def _format_percent(fraction: float) -> str:
    return "under 0.01%" if 0 < fraction < 1e-4 else f"{100 * fraction:.3g}%"


def _encode_png(figure: Figure) -> str:
    """Return `figure` as a data URL."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the table of channels shows such a name in full
        figure.savefig(buffer := BytesIO(), format="png", dpi=_FIGURE_DPI)
    return f"data:image/png;base64,{b64encode(buffer.getvalue()).decode()}"


def _encode_wav(samples: Samples, rate: float) -> str:
    """Return `samples` as a data URL."""
    soundfile.write(buffer := BytesIO(), samples, max(round(rate), 1), "PCM_16", format="WAV")
    return f"data:audio/wav;base64,{b64encode(buffer.getvalue()).decode()}"

"""The report's figures."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from streamer.flags import FILLED
from streamer.plotting import panels
from streamer.plotting.overview import Overview
from streamer.plotting.panels import FIGURE_WIDTH_INCHES, FILLED_COLOR, MEASURED_COLOR, UNFILLED_COLOR
from streamer.report.data import NetworkData, ReportData
from streamer.runs import find_channel_runs
from streamer.types import Array, Mask, Samples

_MAX_GAP_PANELS = 3
_MAX_JITTER_BINS = 1000
_DYNAMIC_RANGE_DB = 90


def plot_longest_gaps(report: ReportData, std: Array | None) -> Figure:
    """Plot the excerpt's longest filled gaps, each in its own channel, with 95% intervals if `std` is given."""
    block, rate = report.excerpt.block, report.layout.rate
    assert block.flags is not None
    gaps = _find_longest_gaps(block.flags & FILLED > 0)
    figure = Figure((FIGURE_WIDTH_INCHES, 2.9), layout="constrained")
    for axes, (channel, start, stop) in zip(figure.subplots(1, len(gaps), squeeze=False)[0], gaps, strict=True):
        margin_frames = max(stop - start, 15)
        window = slice(max(start - margin_frames, 0), stop + margin_frames), channel
        name = report.layout.names[channel] if report.layout.names else f"channel {channel}"
        overview = Overview(1, names=[name])
        overview.add_frames(block.samples[window], block.flags[window], None if std is None else std[window])
        first_frame, frame_offsets = report.excerpt.start_frame + window[0].start, overview.compute_axis()[0]
        if report.traits.is_audible and rate:
            panels.draw_channel(axes, overview, 0, 1000 * frame_offsets / rate)
            axes.set_xlabel(f"milliseconds from {first_frame / rate:.3f} s")
        else:
            panels.draw_channel(axes, overview, 0, first_frame + frame_offsets)
            axes.set_xlabel("frame")
            axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
            axes.ticklabel_format(axis="x", style="plain", useOffset=False)
    panels.add_legend(figure, has_band=std is not None, has_unfilled=False)
    return figure


def _find_longest_gaps(filled_mask: Mask) -> list[list[int]]:
    """Return the channel, start and stop of the longest runs in `filled_mask`, no two with the same start."""
    channels, starts, stops = find_channel_runs(filled_mask)
    order = np.argsort(starts - stops, kind="stable")
    selected_runs = order[np.sort(np.unique(starts[order], return_index=True)[1])][:_MAX_GAP_PANELS]
    return np.column_stack((channels, starts, stops))[np.sort(selected_runs)].tolist()


def plot_spectrograms(received_audio: Samples, repaired_audio: Samples, rate: float, start_seconds: float) -> Figure:
    """Plot one channel before and after the repair, on the same colour scale. A click shows as a vertical line."""
    figure = Figure((FIGURE_WIDTH_INCHES, 5), layout="constrained")
    fft_size = min(2 ** round(np.log2(max(rate / 90, 16))), len(repaired_audio))
    windows_by_signal = (
        np.lib.stride_tricks.sliding_window_view(signal, fft_size)[:: max(fft_size // 4, 1)]
        for signal in (received_audio, repaired_audio)
    )
    spectrograms_db = [
        20 * np.log10(np.abs(np.fft.rfft(windows * np.hanning(fft_size))).T + 1e-12) for windows in windows_by_signal
    ]
    peak_db, extent = (
        spectrograms_db[1].max(),
        (start_seconds, start_seconds + len(repaired_audio) / rate, 0, rate / 2000),
    )
    for axes, levels_db, title in zip(
        figure.subplots(2, sharex=True), spectrograms_db, ("as it arrived", "repaired"), strict=True
    ):
        image = axes.imshow(
            levels_db - peak_db, "magma", vmin=-_DYNAMIC_RANGE_DB, vmax=0, origin="lower", extent=extent, aspect="auto"
        )
        panels.style_axes(axes, title)
        axes.set_ylabel("kHz")
    axes.set_xlabel("seconds")
    figure.colorbar(image, ax=figure.axes, pad=0.01, label="dB")
    return figure


def plot_jitter(network: NetworkData) -> Figure:
    """Plot each packet's delay, and the fraction of packets that would be lost or late at each latency."""
    arrival_seconds, delays_ms = network.delays[:, 0] - network.delays[0, 0], 1000 * network.delays[:, 1]
    figure = Figure((FIGURE_WIDTH_INCHES, 3.2), layout="constrained")
    delay_axes, loss_axes = figure.subplots(1, 2, width_ratios=(3, 2))
    bin_starts = np.arange(0, len(delays_ms), -(-len(delays_ms) // _MAX_JITTER_BINS))
    min_ms, max_ms = np.minimum.reduceat(delays_ms, bin_starts), np.maximum.reduceat(delays_ms, bin_starts)
    delay_axes.vlines(arrival_seconds[bin_starts], min_ms, max_ms, MEASURED_COLOR, linewidth=0.6, alpha=0.5)
    delay_axes.plot(arrival_seconds[bin_starts], max_ms, ".", color=MEASURED_COLOR, markersize=2.5)
    delay_axes.set(xlabel="seconds", ylabel="ms above the minimum delay")
    panels.style_axes(delay_axes, "delay")

    latencies_ms = np.linspace(0, 1.1 * max(delays_ms.max(), 1000 * (network.latency_seconds or 0), 1), 300)
    loss_axes.plot(latencies_ms, 100 * compute_loss_fractions(network, latencies_ms / 1000), color=FILLED_COLOR)
    loss_axes.set(xlabel="latency, ms", ylabel="packets lost or late, %", xlim=(0, None))
    loss_axes.set_yscale("symlog", linthresh=0.1, linscale=0.5)
    loss_axes.set_yticks(ticks := [0, 0.1, 0.3, 1, 3, 10, 30, 100], [f"{tick:g}" for tick in ticks])
    loss_axes.set_ylim(0, 100)
    loss_axes.grid(color="0.92")
    panels.style_axes(loss_axes, "the loss that each latency would give")
    if network.latency_seconds is not None:
        loss_axes.axvline(
            1000 * network.latency_seconds, color=UNFILLED_COLOR, linestyle="--", linewidth=1, label="this run"
        )
        loss_axes.legend(frameon=False, fontsize=9)
    return figure


def compute_loss_fractions(network: NetworkData, latencies_seconds: Samples) -> Samples:
    """Return the fraction of all packets that were lost, or delayed by more than each of `latencies_seconds`."""
    delays, lost_count = np.sort(network.delays[:, 1]), network.stats["packets_lost"]
    return (lost_count + len(delays) - np.searchsorted(delays, latencies_seconds, "right")) / (lost_count + len(delays))


def plot_spectrum(eigenvalues: Samples) -> Figure:
    figure = Figure((FIGURE_WIDTH_INCHES / 2, 2.8), layout="constrained")
    axes, fractions = figure.subplots(), eigenvalues / eigenvalues.sum()
    fractions = fractions[fractions > 1e-14]
    axes.semilogy(1 + np.arange(len(fractions)), fractions, color=MEASURED_COLOR, marker="o", markersize=3, linewidth=1)
    axes.set(xlabel="principal component", ylabel="fraction of the variance")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    panels.style_axes(axes)
    return figure

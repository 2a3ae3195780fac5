"""Runs the benchmarks, and prints a Markdown table for each suite."""

import argparse
from importlib import import_module
from pathlib import Path

from streamer.estimators.kernel import limit_blas_threads
from tools.bench import SUITES, BenchmarkRow


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=SUITES, help=f"any of {', '.join(SUITES)}; all by default")
    parser.add_argument("--data", type=Path, required=True, help="the data directory described in docs/benchmarks.md")
    parser.add_argument("--seed", type=int, default=0, help="the random seed of the losses")
    options = parser.parse_args()
    for suite in options.suites:
        print(f"\n### {suite}\n\n| Case | Unit | streamer | Peer | Peer's | Ratio |\n|---|---|--:|---|--:|--:|")
        with limit_blas_threads():
            for row in import_module(f"tools.bench.{suite}").run_suite(options.data, options.seed):
                print(_format_row(row), flush=True)


def _format_row(row: BenchmarkRow) -> str:
    case, unit, value, peer_name, peer_value = row
    peer_text = "" if peer_value is None else f"{peer_value:.4g}"
    ratio_text = ""
    if peer_value:
        ratio_text = f"{value - peer_value:+.2f} dB" if unit.endswith("dB") else f"{value / peer_value:.3g}"
    return f"| {case} | {unit} | {value:.4g} | {peer_name} | {peer_text} | {ratio_text} |"


if __name__ == "__main__":
    main()

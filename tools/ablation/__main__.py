"""Disables each correction of each estimator in turn, and prints a Markdown table for each suite."""

import argparse
from importlib import import_module
from pathlib import Path

from streamer.estimators.kernel import limit_blas_threads
from tools.ablation import measure_ablations

SUITES = sorted(path.stem for path in Path(__file__).parent.glob("[!_]*.py"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=SUITES, help=f"any of {', '.join(SUITES)}; all by default")
    parser.add_argument("--data", type=Path, required=True, help="the data directory described in docs/benchmarks.md")
    parser.add_argument("--seed", type=int, default=0, help="the random seed of the losses")
    parser.add_argument("--only", default="", help="run only the ablations whose name contains this text")
    options = parser.parse_args()
    for name in options.suites:
        suite = import_module(f"tools.ablation.{name}")
        ablations = [ablation for ablation in suite.ABLATIONS if options.only in ablation.name]
        print(f"\n### {name}\n\n| Disabled | Cases | Mean loss, {suite.UNIT} | Worst loss | Worst case | CPU |")
        print("|---|--:|--:|--:|---|--:|")
        with limit_blas_threads():
            for row in measure_ablations(suite.load_cases(options.data, options.seed), ablations, suite.UNIT):
                print("| {} | {} | {:+.3f} | {:+.3f} | {} | {:+.0f}% |".format(*row), flush=True)


if __name__ == "__main__":
    main()

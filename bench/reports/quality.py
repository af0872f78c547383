"""Prints the table of docs/calibration.md and draws its plot, from bench.models.calibration's lines.

Needs matplotlib.
"""

import argparse
import json
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

from bench.reports.figures import BENCH
from bench.reports.plot import save_plot

WAYS = {"llama.cpp": "#d94801", "--calibrate": "#41b6c4", "--bits": "#08306b"}
# By model, mix and way.
Results: TypeAlias = dict[str, dict[str, dict[str, Any]]]


def draw(results: Results, figure: Any) -> None:
    for axes, (model, mixes) in zip(
        figure.subplots(1, len(results), squeeze=False)[0], results.items(), strict=True
    ):
        for way, colour in WAYS.items():
            points = [(ways[way]["bytes"] / 1e6, ways[way]["kl"]) for ways in mixes.values()]
            axes.plot(*zip(*points, strict=True), "o-", color=colour, label=way)
        for mix, ways in mixes.items():
            place = (ways["llama.cpp"]["bytes"] / 1e6, ways["llama.cpp"]["kl"])
            axes.annotate(mix, place, (4, 4), textcoords="offset points")
        axes.set(title=model, yscale="log", xlabel="Megabytes", ylabel="KL (lower is better)")
        axes.margins(0.15)
        axes.grid(alpha=0.3, which="both")
        axes.legend(frameon=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="?", default=BENCH / "models/calibration.jsonl")
    parser.add_argument("--plot", type=Path, default=BENCH.parent / "docs/calibration.svg")
    given = parser.parse_args()
    results: Results = defaultdict(lambda: defaultdict(dict))
    for row in map(json.loads, given.results.read_text().splitlines()):
        results[row["model"]][row["mix"]][row["way"]] = row
    print("| Model | Mix | MB | llama.cpp | `--calibrate` | `--bits` |\n|---|---|---|---|---|---|")
    for model, mixes in results.items():
        for mix, ways in mixes.items():
            theirs, *ours = (ways[way] for way in WAYS)
            cells = " | ".join(f"{row['kl']:.4f} ({row['kl'] / theirs['kl']:.2f})" for row in ours)
            print(f"| {model} | {mix} | {theirs['bytes'] / 1e6:.1f} | {theirs['kl']:.4f} | {cells} |")
    save_plot(given.plot, 4, partial(draw, results))


if __name__ == "__main__":
    main()

"""Draws the plots and rewrites the tables of docs/measurements.md from a baseline. Needs matplotlib."""

import argparse
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from bench.reports.figures import BENCH, TOKENS, Baseline, Curve, Series
from bench.reports.tables import measured_formats, with_tables

PLOTTED_FORMATS = {"q4_0": "#08306b", "kU4B8": "#2171b5", "q4_K": "#41b6c4", "q8_0": "#6a51a3"}
PEER_COLOURS = ("#d94801", "#238b45", "#c51b7d", "#8c6d31", "#999999", "#e6ab02", "#666666")


def draw_batches(data: Baseline, figure: Any) -> None:
    axes = figure.subplots()

    def line(label: str, curve: Curve, style: str, colour: str, width: float = 1.2) -> None:
        if curve:
            axes.plot(list(curve), list(curve.values()), style, label=label, color=colour, lw=width, ms=4)

    for name, colour in PLOTTED_FORMATS.items():
        line(f"QuixiCore {name}", data.curve(Series(name)), "o-", colour, 2)
    line("cuBLAS fp16", data.cublas(), "s-", "black")
    for i, (name, curve) in enumerate(data.peers().items()):
        # A line through a few distant points would claim what was not measured.
        line(name, curve, "^--" if len(curve) > 2 else "^", PEER_COLOURS[i])
    for i, (name, curve) in enumerate(data.published().items()):
        line(name, curve, "x:", PEER_COLOURS[-1 - i])

    axes.set(xscale="log", yscale="log", xlabel="M (tokens)", ylabel="Microseconds (lower is better)")
    axes.set_title(f"Quantized matmul on an {data.device}: geometric mean of four shapes")
    axes.set_xticks(TOKENS, [str(m) for m in TOKENS])
    low, high = axes.get_ylim()
    ticks = [step * 10**power for power in range(5) for step in (1, 2, 5) if low <= step * 10**power <= high]
    axes.set_yticks(ticks, [str(tick) for tick in ticks])
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right center", frameon=False)


def draw_formats(data: Baseline, figure: Any) -> None:
    axes = figure.subplots()
    places = {
        name: (us, error)
        for name in data.formats()
        if (BENCH.parent / "manifests" / "formats" / f"{name}.yaml").exists()
        and (us := data.curve(Series(name)).get(1))
        and (error := data.error(name))
    }
    times, errors = zip(*places.values(), strict=True)
    dots = axes.scatter(times, errors, c=[data.bits(name) for name in places], cmap="viridis", zorder=2)
    figure.colorbar(dots, label="Bits a weight")
    axes.set(yscale="log", xlabel="Microseconds at M = 1", ylabel="Relative RMSE on normal weights")
    axes.set_title(f"The bundled formats by speed and error on an {data.device}: lower left is better")
    axes.margins(x=0.1)
    axes.grid(alpha=0.3)

    # Each label takes the nearest free place beside its dot.
    figure.draw_without_rendering()
    taken = [
        axes.annotate("oo", place, ha="center", va="center", size=4, alpha=0) for place in places.values()
    ]
    offsets = [
        (side * (6 + 3 * abs(step)), 9 * step) for step in sorted(range(-9, 10), key=abs) for side in (1, -1)
    ]
    for name, place in places.items():
        for offset in offsets:
            align = "left" if offset[0] > 0 else "right"
            label = axes.annotate(
                name, place, offset, textcoords="offset points", ha=align, va="center", size=8
            )
            if not any(label.get_window_extent().overlaps(other.get_window_extent()) for other in taken):
                break
            label.remove()
        taken.append(label)
        if offset[1] != 0:
            line = {"arrowstyle": "-", "lw": 0.4, "color": "grey", "shrinkA": 0}
            axes.annotate("", place, offset, textcoords="offset points", arrowprops=line)


def save_plot(path: Path, height: float, fill: Callable[[Any], None]) -> None:
    import matplotlib
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    # Text stays text and ids are fixed, so a file is small and changes only with the figures.
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "quixicore", "font.size": 10})
    figure = Figure(figsize=(10, height), layout="constrained")
    FigureCanvasAgg(figure)
    fill(figure)
    figure.savefig(path, metadata={"Date": None})


def draw(data: Baseline, docs: Path) -> None:
    save_plot(docs / "performance.svg", 5.5, partial(draw_batches, data))
    save_plot(docs / "formats.svg", 7, partial(draw_formats, data))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "baseline", type=Path, nargs="?", help="a folder of bench/baselines, if it has several"
    )
    parser.add_argument("--docs", type=Path, default=BENCH.parent / "docs", help="where the page is")
    parser.add_argument("--tables-only", action="store_true", help="leave the plots, and need no matplotlib")
    arguments = parser.parse_args()
    folders = [arguments.baseline] if arguments.baseline else sorted(BENCH.glob("baselines/*"))
    if len(folders) != 1:
        parser.error(f"bench/baselines has {len(folders)} folders; name one")
    page = arguments.docs / "measurements.md"
    try:
        data = Baseline(folders[0])
        rewritten = with_tables(page.read_text(encoding="utf-8"), data)
        if not arguments.tables_only:
            draw(data, arguments.docs)
        page.write_text(rewritten, encoding="utf-8")
        if arguments.docs == parser.get_default("docs"):
            (BENCH.parent / "hosttools/model/data/measured.jsonc").write_text(measured_formats(data))
    except KeyError as error:
        sys.exit(f"{folders[0]}: a record lacks the key {error}")
    except (ImportError, OSError, ValueError) as error:
        sys.exit(f"cannot update {page}: {error}")


if __name__ == "__main__":
    main()

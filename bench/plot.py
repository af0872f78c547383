"""Draws docs/performance.svg and rewrites the tables of docs/performance.md, from a committed baseline.

A table goes between `<!-- table:NAME -->` and `<!-- /table -->`. Needs matplotlib.
"""

import argparse
import csv
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

from baseline import Record, read_run, settings_of

BENCH = Path(__file__).resolve().parent
FOUR_SHAPES = {(4096, 4096), (28672, 4096), (4096, 14336), (16384, 16384)}
TOKENS = (1, 16, 32, 64, 128, 512, 2048)
PLOTTED_FORMATS = {"q4_0": "#08306b", "kU4B8": "#2171b5", "q4_K": "#41b6c4", "q8_0": "#6a51a3"}
PEER_COLOURS = ("#d94801", "#238b45", "#c51b7d", "#8c6d31", "#999999", "#e6ab02", "#666666")
PEER_NAMES = {
    "gemlite": "GemLite int4",
    "humming": "Humming int4",
    "torch_int4": "PyTorch int4",
    "torch_unfused": "PyTorch, unfused",
}
# Our format with the peers' bits: 4, and a scale for every 128.
LIKE_THE_PEERS = "kU4B8"

Curve = dict[int, float]  # microseconds by M
Table = list[list[str]]


class Series(NamedTuple):
    format: str
    dtype: str = "f16"
    settings: str = ""
    peer: str = ""


def mean_us(rows: list[Record], reference: str = "") -> float | None:
    """Of our times, or of the reference that was timed beside them, if it always was."""
    if not reference:
        return 1e3 * geometric_mean(row["target_ms"] for row in rows)
    if any(reference not in row.get("baselines", {}) for row in rows):
        return None
    return 1e3 * geometric_mean(row["baselines"][reference]["ms"] for row in rows)


def time_cell(us: float | None) -> str:
    return "-" if us is None else f"{us:.{1 if us < 100 else 0}f}"


def ratio_cell(theirs: float | None, ours: float | None) -> str:
    if theirs is None or ours is None:
        return "-"
    return f"{theirs / ours:.{2 if theirs >= ours / 10 else 3}f}"


class Baseline:
    def __init__(self, folder: Path) -> None:
        run, self.rows = read_run(folder)
        self.device: str = run["device"]
        found: dict[tuple[Series, int], list[Record]] = defaultdict(list)
        for row in self.rows:
            if row["kernel"] == "qgemm" and (row["shape"]["N"], row["shape"]["K"]) in FOUR_SHAPES:
                series = Series(row["format"], row["dtype"], settings_of(row), row.get("peer", ""))
                found[series, row["shape"]["M"]].append(row)
        # A mean over fewer shapes would not compare with the rest.
        self.points = {key: rows for key, rows in found.items() if len(rows) == len(FOUR_SHAPES)}
        self.series = sorted({series for series, _ in self.points})
        self.defaults = [series for series in self.series if not series.settings and not series.peer]

    def curve(self, series: Series, reference: str = "") -> Curve:
        means = {m: mean_us(self.points[series, m], reference) for m in TOKENS if (series, m) in self.points}
        return {m: us for m, us in means.items() if us is not None}

    def cublas(self) -> Curve:
        curves = [self.curve(series, "cublas_f16") for series in self.defaults]
        times = {m: [curve[m] for curve in curves if m in curve] for m in TOKENS}
        return {m: geometric_mean(each) for m, each in times.items() if each}

    def peers(self) -> dict[str, Curve]:
        return {PEER_NAMES.get(each.peer, each.peer): self.curve(each) for each in self.series if each.peer}

    def published(self) -> dict[str, Curve]:
        lines = (BENCH / "peers_h100.csv").read_text().splitlines()
        source = "earlier run" if "H100" in self.device else "on an H100"
        return {
            f"{row['peer']} ({source})": {m: float(row[str(m)]) for m in TOKENS}
            for row in csv.DictReader(line for line in lines if not line.startswith("#"))
        }

    def cells(self, series: Series, reference: str, tokens: Iterable[int]) -> list[str]:
        ours, theirs = self.curve(series), self.curve(series, reference)
        return [
            f"{time_cell(ours[m])} ({ratio_cell(theirs.get(m), ours[m])})" if m in ours else "-"
            for m in tokens
        ]


def headings(tokens: Iterable[int], ratio: str = "") -> list[str]:
    return [f"M = {m}" + (f": µs{ratio}" if i == 0 else "") for i, m in enumerate(tokens)]


def decode_table(data: Baseline) -> Table:
    return [["Format", "dtype", *headings(TOKENS[:2], " (floor/ours)")]] + [
        [series.format, series.dtype, *data.cells(series, "read_floor", TOKENS[:2])]
        for series in data.defaults
    ]


def batch_table(data: Baseline) -> Table:
    return [["Format", *headings(TOKENS[2:], " (cuBLAS/ours)")]] + [
        [series.format, *data.cells(series, "cublas_f16", TOKENS[2:])]
        for series in data.defaults
        if series.dtype == "f16"
    ]


def forced_table(data: Baseline) -> Table:
    forced = sorted((series for series in data.series if series.settings), key=lambda series: series.settings)
    return [["Setting", "Format", "dtype", *headings(TOKENS, " (cuBLAS/ours)")]] + [
        [f"`{series.settings}`", series.format, series.dtype, *data.cells(series, "cublas_f16", TOKENS)]
        for series in forced
    ]


def peers_table(data: Baseline) -> Table:
    curves = {f"QuixiCore {name}": data.curve(Series(name)) for name in (LIKE_THE_PEERS, "q4_0")}
    curves |= {"cuBLAS fp16": data.cublas()} | data.peers() | data.published()
    return [["Kernel", *headings(TOKENS)]] + [
        [name, *(time_cell(curve.get(m)) for m in TOKENS)] for name, curve in curves.items() if curve
    ]


def other_table(data: Baseline) -> Table:
    groups: dict[tuple[str, str, str, int], list[Record]] = defaultdict(list)
    for row in data.rows:
        if row["kernel"] != "qgemm":
            name = f"`{row['kernel']}` {settings_of(row)}".strip()
            groups[name, row.get("format") or "-", row["dtype"], row["shape"].get("M", -1)].append(row)
    table = [["Operation", "Format", "dtype", "M", "Shapes", "µs", "Reference/ours"]]
    for (name, format_name, dtype, m), rows in sorted(groups.items()):
        shapes = ["x".join(str(size) for axis, size in row["shape"].items() if axis != "M") for row in rows]
        listed = "the four" if set(shapes) == {f"{n}x{k}" for n, k in FOUR_SHAPES} else ", ".join(shapes)
        ours = mean_us(rows)
        ratios = [f"{each} {ratio_cell(mean_us(rows, each), ours)}" for each in rows[0].get("baselines", {})]
        table.append(
            [name, format_name, dtype, "-" if m < 0 else str(m), listed, time_cell(ours), ", ".join(ratios)]
        )
    return table


TABLES: dict[str, Callable[[Baseline], Table]] = {
    "decode": decode_table,
    "batch": batch_table,
    "forced": forced_table,
    "peers": peers_table,
    "other": other_table,
}


def with_tables(page: str, data: Baseline) -> str:
    def rewrite(match: re.Match[str]) -> str:
        if match[1] not in TABLES:
            raise ValueError(f"there is no table {match[1]}; there are {', '.join(TABLES)}")
        heading, *body = TABLES[match[1]](data)
        lines = "".join(f"| {' | '.join(cells)} |\n" for cells in (heading, ["---"] * len(heading), *body))
        return f"<!-- table:{match[1]} -->\n\n{lines}\n<!-- /table -->"

    page, count = re.subn(r"<!-- table:(\w+) -->.*?<!-- /table -->", rewrite, page, flags=re.DOTALL)
    if count != page.count("<!-- table:") or count != page.count("<!-- /table -->"):
        raise ValueError("a table's markers do not pair up")
    return page


def draw(data: Baseline, path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    # Text stays text and ids are fixed, so the file is small and changes only with the figures.
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "quixicore", "font.size": 10})
    figure = Figure(figsize=(10, 5.5), layout="constrained")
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
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "baseline", type=Path, nargs="?", help="a folder of bench/baselines, if it has several"
    )
    parser.add_argument("--docs", type=Path, default=BENCH.parent / "docs", help="where the page is")
    parser.add_argument("--tables-only", action="store_true", help="leave the plot, and need no matplotlib")
    arguments = parser.parse_args()
    folders = [arguments.baseline] if arguments.baseline else sorted(BENCH.glob("baselines/*"))
    if len(folders) != 1:
        parser.error(f"bench/baselines has {len(folders)} folders; name one")
    page = arguments.docs / "performance.md"
    try:
        data = Baseline(folders[0])
        rewritten = with_tables(page.read_text(encoding="utf-8"), data)
        if not arguments.tables_only:
            draw(data, page.with_suffix(".svg"))
        page.write_text(rewritten, encoding="utf-8")
    except KeyError as error:
        sys.exit(f"{folders[0]}: a record lacks the key {error}")
    except (ImportError, OSError, ValueError) as error:
        sys.exit(f"cannot update {page}: {error}")


if __name__ == "__main__":
    main()

"""The tables of docs/measurements.md. One goes between `<!-- table:NAME -->` and `<!-- /table -->`."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial

from bench.reports.baseline import Record, settings_of
from bench.reports.figures import FOUR_SHAPES, RATES, TOKENS, Baseline, Series, mean_us

# Our format with the peers' bits: 4, and a scale for every 128.
LIKE_THE_PEERS = "kU4B8"
INT8 = "activations=int8"
SEQUENCE_LAYERS = {
    *("linear_attention", "based_attention", "hedgehog_attention", "gdn_recurrence"),
    *("ssd_prefill", "selective_scan", "fft_convolution"),
}

Table = list[list[str]]


def time_cell(us: float | None) -> str:
    return "-" if us is None else f"{us:.{1 if us < 100 else 0}f}"


def ratio_cell(theirs: float | None, ours: float | None) -> str:
    if theirs is None or ours is None:
        return "-"
    return f"{theirs / ours:.{2 if theirs >= ours / 10 else 3}f}"


def cells(data: Baseline, series: Series, reference: str, tokens: Iterable[int]) -> list[str]:
    ours, theirs = data.curve(series), data.curve(series, reference)
    return [
        f"{time_cell(ours[m])} ({ratio_cell(theirs.get(m), ours[m])})" if m in ours else "-" for m in tokens
    ]


def headings(tokens: Iterable[int], ratio: str = "") -> list[str]:
    return [f"M = {m}" + (f": µs{ratio}" if i == 0 else "") for i, m in enumerate(tokens)]


def formats_table(data: Baseline) -> Table:
    table = [["Format", "Bits", "Error", *headings(TOKENS), "int8: 512", "2048", "bf16", "Dequantize"]]
    for name in data.formats():
        f16, bf16 = data.curve(Series(name)), data.curve(Series(name, "bf16"))
        decoding: dict[str, list[Record]] = defaultdict(list)
        for row in data.rows:
            if row["kernel"] == "dequantize" and row["format"] == name:
                decoding[settings_of(row)].append(row)
        error = data.error(name)
        table.append(
            [
                name,
                f"{data.bits(name):g}",
                "-" if error is None else f"{error:.3f}",
                *cells(data, Series(name), "read_floor", TOKENS[:2]),
                *cells(data, Series(name), "cublas_f16", TOKENS[2:]),
                *cells(data, Series(name, settings=INT8), "cublas_f16", TOKENS[-2:]),
                min((ratio_cell(f16.get(m), bf16[m]) for m in bf16), default="-"),
                min(
                    (ratio_cell(mean_us(rows, "copy"), mean_us(rows)) for rows in decoding.values()),
                    default="-",
                ),
            ]
        )
    return table


def forced_table(data: Baseline) -> Table:
    forced = sorted(
        (each for each in data.series if each.settings not in ("", INT8)), key=lambda each: each.settings
    )
    return [["Setting", "Format", "dtype", *headings(TOKENS, " (cuBLAS/ours)")]] + [
        [f"`{series.settings}`", series.format, series.dtype, *cells(data, series, "cublas_f16", TOKENS)]
        for series in forced
    ]


def peers_table(data: Baseline) -> Table:
    curves = {f"QuixiCore {name}": data.curve(Series(name)) for name in (LIKE_THE_PEERS, "q4_0")}
    curves |= {"cuBLAS fp16": data.cublas()} | data.peers() | data.published()
    return [["Kernel", *headings(TOKENS)]] + [
        [name, *(time_cell(curve.get(m)) for m in TOKENS)] for name, curve in curves.items() if curve
    ]


def topic_of(row: Record) -> str | None:
    """The table of a row that bench.families timed."""
    if "format" in row:
        return None
    if row["kernel"] in SEQUENCE_LAYERS:
        return "sequences"
    by_axis = {"L": "attention", "R": "serving", "T": "memory", "M": "dense"}
    return next((topic for axis, topic in by_axis.items() if axis in row["shape"]), None)


def transformer_table(data: Baseline, topic: str) -> Table:
    table = [["Operation", "Sizes", "µs", "Rate", "Reference/ours"]]
    for row in data.rows:
        if topic_of(row) == topic:
            ours = row["target_ms"]
            rates = [f"{row[key] / per:.0f} {unit}" for key, per, unit in RATES if key in row]
            references = row.get("baselines", {}).items()
            ratios = [f"{name} {ratio_cell(each['ms'], ours)}" for name, each in references]
            sizes = " ".join(f"{name}={size}" for name, size in row["shape"].items())
            name = f"`{row['kernel']}` {settings_of(row)}".strip()
            table.append([name, sizes, time_cell(1e3 * ours), ", ".join(rates), ", ".join(ratios)])
    return table


def other_table(data: Baseline) -> Table:
    groups: dict[tuple[str, str, str, int], list[Record]] = defaultdict(list)
    for row in data.rows:
        if row["kernel"] not in ("qgemm", "dequantize") and topic_of(row) is None:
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
    "formats": formats_table,
    "forced": forced_table,
    "peers": peers_table,
    "other": other_table,
    **{
        topic: partial(transformer_table, topic=topic)
        for topic in ("attention", "serving", "memory", "dense", "sequences")
    },
}


def with_tables(page: str, data: Baseline) -> str:
    def rewrite(match: re.Match[str]) -> str:
        if match[1] not in TABLES:
            raise ValueError(f"there is no table {match[1]}; there are {', '.join(TABLES)}")
        heading, *body = TABLES[match[1]](data)
        lines = "".join(f"| {' | '.join(line)} |\n" for line in (heading, ["---"] * len(heading), *body))
        return f"<!-- table:{match[1]} -->\n\n{lines}\n<!-- /table -->"

    page, count = re.subn(r"<!-- table:(\w+) -->.*?<!-- /table -->", rewrite, page, flags=re.DOTALL)
    if count != page.count("<!-- table:") or count != page.count("<!-- /table -->"):
        raise ValueError("a table's markers do not pair up")
    return page


def measured_formats(data: Baseline) -> str:
    """What `quixi list formats` shows."""
    lines = []
    for name in sorted(data.formats()):
        error, us = data.error(name), data.curve(Series(name)).get(1)
        figures = {"error": error and round(error, 4), "microseconds": us and round(us, 1)}
        lines.append(f"  {json.dumps(name)}: {json.dumps(figures)}")
    heading = "// Written by bench.reports.plot, from the baseline. docs/performance.md has the method."
    return f'{heading}\n{{"device": {json.dumps(data.device)}, "formats": {{\n' + ",\n".join(lines) + "\n}}\n"

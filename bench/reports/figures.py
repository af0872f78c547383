"""A committed baseline, as geometric means over the four shapes."""

import csv
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

from bench.reports.baseline import Record, read_run, settings_of

BENCH = Path(__file__).resolve().parents[1]
FOUR_SHAPES = {(4096, 4096), (28672, 4096), (4096, 14336), (16384, 16384)}
TOKENS = (1, 16, 32, 64, 128, 512, 2048)
RATES = (("gbps", 1, "GB/s"), ("gflops", 1e3, "TFLOP/s"))
PEER_NAMES = {
    "gemlite": "GemLite int4",
    "humming": "Humming int4",
    "torch_int4": "PyTorch int4",
    "torch_unfused": "PyTorch, unfused",
}

Curve = dict[int, float]  # microseconds by M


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


def earlier_peers() -> dict[str, Curve]:
    lines = (BENCH / "peers/h100.csv").read_text().splitlines()
    rows = csv.DictReader(line for line in lines if not line.startswith("#"))
    return {row["peer"]: {m: float(row[str(m)]) for m in TOKENS} for row in rows}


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
        source = "earlier run" if "H100" in self.device else "on an H100"
        return {f"{name} ({source})": curve for name, curve in earlier_peers().items()}

    def formats(self) -> list[str]:
        """Those timed in f16, the smallest first."""
        return sorted((each.format for each in self.defaults if each.dtype == "f16"), key=self.bits)

    def _any_row(self, name: str) -> Record:
        return next(rows[0] for (series, _), rows in self.points.items() if series == Series(name))

    def bits(self, name: str) -> float:
        row = self._any_row(name)
        weights: int = row["shape"]["N"] * row["shape"]["K"]
        return round(float(8e6 * row.get("weight_gbps", 0) * row["target_ms"] / weights), 2)

    def error(self, name: str) -> float | None:
        return self._any_row(name).get("quantization_error")

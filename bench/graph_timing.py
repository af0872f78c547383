"""The timing method of `quixi bench`, for work that is launched through PyTorch."""

import platform
import statistics
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timezone
from pathlib import Path

import torch
from baseline import Record

# As in hosttools/common/timing.cpp.
COLD_BYTES = 400 << 20
WARMUP, ITERS, LONG_ITERS = 1, 9, 5
LEAST_BRIEF_LAUNCHES = 8
LONG_LAUNCH_MS, LONG_GRAPH_MS = 0.2, 2.0
REST_SECONDS = 0.2


Launch = Callable[[int], object]  # takes the number of the launch


def time_graph(launch: Launch, launches: int, iters: int) -> list[float]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for index in range(launches):
            launch(index)
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    samples = []
    for _ in range(WARMUP + iters):
        graph.replay()  # Keeps the GPU busy while the timed replay is submitted.
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        samples.append(start.elapsed_time(end) / launches)
    return samples[WARMUP:]


def time_launches(launch: Launch, copies: int, rests: bool = False) -> Record:
    """Large products reach the power limit. A rest keeps one from paying for the heat of the last."""
    launches, iters = max(copies, LEAST_BRIEF_LAUNCHES), ITERS
    if (rough_ms := min(time_graph(launch, 2, 2))) > LONG_LAUNCH_MS:
        launches, iters = min(launches, max(2, round(LONG_GRAPH_MS / rough_ms))), LONG_ITERS
    time.sleep(REST_SECONDS if rests else 0)
    samples = time_graph(launch, launches, iters)
    fifths = statistics.quantiles(samples, n=5, method="inclusive")
    return {
        "target_ms": statistics.median(samples),
        "target_p20_ms": fifths[0],
        "target_p80_ms": fifths[-1],
        "target_cv": statistics.pstdev(samples) / statistics.fmean(samples),
        "batch": launches,
    }


def describe_run() -> Record:
    commit = "unknown"
    with suppress(OSError, subprocess.CalledProcessError):
        command = ["git", "-C", str(Path(__file__).parent), "rev-parse", "--short", "HEAD"]
        commit = subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    major, minor = torch.cuda.get_device_capability()
    return {
        "schema": 1,
        "backend": "cuda",
        "repo": "quixicore-cuda/quixicore-cuda",
        "contract": "v0.1",
        "git": commit,
        "timestamp": datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ"),
        "warmup": WARMUP,
        "iters": ITERS,
        "os": f"{platform.system()} {platform.release()}",
        "arch": f"sm{major}{minor}",
        "device": torch.cuda.get_device_name(),
    }

"""The method and the files of `quixi bench`, for work that is launched through PyTorch."""

import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import TextIO

import torch
from quixicore import _native
from quixicore._registry import registry

COLD_BYTES = _native.cold_bytes
REST_SECONDS = 0.2

Launch = Callable[[int], object]  # takes the number of the launch
Measurement = _native.Measurement


def time_launches(launch: Launch, copies: int, rests: bool = False) -> _native.Timing:
    """Large products reach the power limit. A rest keeps one from paying for the heat of the last."""

    def capture(launches: int) -> Callable[[], None]:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            for index in range(launches):
                launch(index)
        time.sleep(REST_SECONDS if rests else 0)
        return lambda: graph.replay()

    return _native.time_replays(registry(), copies, capture)


def start_run(folder: Path, peer: str = "") -> TextIO:
    """Writes run.json, and opens results.jsonl."""
    command = "git rev-parse --short HEAD 2>/dev/null || echo unknown"
    commit = subprocess.check_output(command, shell=True, cwd=Path(__file__).parent, text=True).strip()
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "run.json").write_text(_native.run_json(registry(), commit, peer))
    return (folder / "results.jsonl").open("w", buffering=1)

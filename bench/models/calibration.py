"""Compares calibrated files with llama.cpp's, by its own llama-perplexity. Prints a line of JSON for each.

Both sides calibrate on one text, and are scored on another. `python3 -m bench.reports.quality` turns the
lines into the table and the plot of docs/calibration.md.
"""

import argparse
import json
import math
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

MIXES = ("Q4_K_M", "Q3_K_M", "IQ2_M")
LENGTH = 512


def output_of(*words: object) -> str:
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, errors="replace")
    if done.returncode != 0:
        sys.exit(f"{words[0]} failed:\n{done.stderr[-2000:]}")
    return done.stdout


class Study:
    def __init__(self, given: argparse.Namespace, model: Path, folder: Path) -> None:
        self.given, self.model = given, model
        self.importance, self.logits, self.packed = (folder / name for name in ("i.gguf", "logits", "q.gguf"))
        self.llama("imatrix", model, "-f", given.calibration, "-o", self.importance, "--no-ppl")
        base = ("--chunks", given.chunks, "--kl-divergence-base", self.logits)
        self.llama("perplexity", model, "-f", given.text, *base)

    def llama(self, program: str, model: Path, *words: object) -> str:
        return output_of(self.given.programs / f"llama-{program}", "-m", model, "-c", LENGTH, *words)

    def quixi(self, *words: object) -> Any:
        return json.loads(output_of(self.given.quixi, "quantize", self.model, self.packed, "--json", *words))

    def make(self, mix: str, way: str) -> None:
        if way == "llama.cpp":
            program = self.given.programs / "llama-quantize"
            output_of(program, "--imatrix", self.importance, self.model, self.packed, mix)
            return
        choice: tuple[str, object] = ("--mix", mix)
        if way == "--bits":
            sizes = self.quixi(*choice, "--importance", self.importance, "--dry-run")
            choice = ("--bits", math.floor(1000 * sizes["bits_per_weight"]) / 1000)
        self.quixi(*choice, "--calibrate", self.given.calibration, "--tokens", 1 << 30)

    def row(self, mix: str, way: str) -> dict[str, Any]:
        start = time.monotonic()
        self.make(mix, way)
        cost = {"bytes": self.packed.stat().st_size, "seconds": round(time.monotonic() - start)}
        report = self.llama("perplexity", self.packed, "--kl-divergence", "--kl-divergence-base", self.logits)
        kl, error = map(float, re.findall(r"Mean +KLD: +(\S+) ± +(\S+)", report)[0])
        return {"model": self.model.stem, "mix": mix, "way": way, "kl": kl, "kl_error": error} | cost


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+", metavar="GGUF", help="dense models")
    parser.add_argument("--calibration", type=Path, required=True, metavar="TEXT")
    parser.add_argument("--text", type=Path, required=True, help="to score on")
    parser.add_argument("--chunks", type=int, default=40, help=f"of {LENGTH} tokens, to score")
    parser.add_argument("--mix", action="append", help=f"default: {', '.join(MIXES)}")
    parser.add_argument("--programs", type=Path, required=True, help="llama.cpp's, with llama-imatrix")
    parser.add_argument("--quixi", default="quixi")
    given = parser.parse_args()
    for model in given.models:
        with tempfile.TemporaryDirectory() as folder:
            study = Study(given, model, Path(folder))
            for mix in given.mix or MIXES:
                for way in ("llama.cpp", "--calibrate", "--bits"):
                    print(json.dumps(study.row(mix, way)), flush=True)


if __name__ == "__main__":
    main()

"""Times llama.cpp on your model and GPU, with our back end and without, and prints tokens a second.

It uses llama.cpp's own llama-bench and llama-batched-bench, with flash attention. Each side gets the better
of two sizes of micro-batch. Run scripts/llama-cpp first.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

MICRO_BATCHES = "512,2048"


def numbers(text: str) -> list[int]:
    return [int(word) for word in text.split(",") if word]


def add_programs_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--programs", type=Path, default=Path(__file__).resolve().parents[2] / "build-llama/bin"
    )


def benchmark_rows(programs: Path, with_ours: bool, program: str, *words: object) -> list[dict[str, Any]]:
    if not (programs / "libggml-quixi.so").exists():
        sys.exit(f"{programs} has no back end; run scripts/llama-cpp first")
    environment = {name: value for name, value in os.environ.items() if name != "GGML_BACKEND_PATH"}
    if with_ours:
        environment["GGML_BACKEND_PATH"] = str(programs / "libggml-quixi.so")
    command = list(map(str, [programs / program, "-ngl", 999, "-fa", "on", *words]))
    done = subprocess.run(command, env=environment, capture_output=True, text=True, errors="replace")
    if done.returncode != 0:
        sys.exit(f"{program} failed:\n{done.stderr[-2000:]}")
    if with_ours and "QUIXI0 runs" not in done.stderr:
        sys.exit(f"{program} did not use the back end:\n{done.stderr[-2000:]}")
    return [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]


class Side:
    """llama.cpp as it is, or with the back end."""

    def __init__(self, given: argparse.Namespace, is_ours: bool) -> None:
        self.given, self.is_ours, self.card = given, is_ours, ""

    def rows(self, program: str, *words: object) -> list[dict[str, Any]]:
        return benchmark_rows(self.given.programs, self.is_ours, program, "-m", self.given.model, *words)

    def decoding(self) -> dict[str, float]:
        given = self.given
        # The first warms up. The program may end before it has printed the last.
        batches = ",".join(map(str, [1, *given.batches, 1]))
        cache = max(given.batches) * (given.context + given.steps + 256)
        sizes = ("-c", cache, "-npp", given.context, "-ntg", given.steps, "-npl", batches)
        rows = self.rows("llama-batched-bench", *sizes, "--output-format", "jsonl")
        return {f"batch {row['pl']}": row["speed_tg"] for row in rows[1 : 1 + len(given.batches)]}

    def prompts(self) -> dict[str, float]:
        rates: dict[str, float] = {}
        lengths = ",".join(map(str, self.given.prompts))
        for row in self.rows(
            "llama-bench", "-p", lengths, "-n", 0, "-ub", MICRO_BATCHES, "-r", 4, "-o", "jsonl"
        ):
            case = f"prompt {row['n_prompt']}"
            rates[case] = max(rates.get(case, 0), row["avg_ts"])
            self.card = self.card or row["gpu_info"] or row["cpu_info"]
        return rates


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/llama-cpp-compare", description=__doc__)
    parser.add_argument("model", type=Path, help="a GGUF file")
    parser.add_argument("--batches", type=numbers, default="1,4,16,64", help="sequences that decode together")
    parser.add_argument("--prompts", type=numbers, default="512,2048,16384", help="their lengths")
    parser.add_argument("--context", type=int, default=512, help="tokens before decoding starts")
    parser.add_argument("--steps", type=int, default=64, help="tokens to decode")
    add_programs_option(parser)
    parser.add_argument("--json", action="store_true")
    given = parser.parse_args()
    if not given.model.is_file():
        sys.exit(f"{given.model} is not a file")
    if not (given.batches and given.prompts):
        parser.error("give at least one batch and one prompt")

    stock, ours = Side(given, False), Side(given, True)
    rows: list[dict[str, Any]] = []
    for measure in (Side.decoding, Side.prompts):
        before, after = measure(stock), measure(ours)
        rows += [
            {"case": case, "stock": rate, "quixi": after[case], "ratio": after[case] / rate}
            for case, rate in before.items()
        ]
    if given.json:
        print(json.dumps({"model": given.model.name, "device": stock.card, "rows": rows}))
        return
    print(f"{given.model.name} on {stock.card}, in tokens a second")
    print(f"{'':14}{'stock':>10}{'QUIXI':>10}{'ratio':>8}")
    for row in rows:
        print(f"{row['case']:14}{row['stock']:10.1f}{row['quixi']:10.1f}{row['ratio']:8.2f}")


if __name__ == "__main__":
    main()

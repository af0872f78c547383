"""Times llama.cpp with our back end and without, in each of ggml's types, and prints ours over stock.

The models are a few layers of Llama-3-8B and of Qwen3-30B-A3B, and a step takes that many tokens of one
sequence. Needs this package and gguf, 30 GB for the models, and the build of scripts/llama-cpp.
"""

import argparse
import statistics
import tempfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import quixicore as qc

from bench.models.llama_cpp import add_programs_option, benchmark_rows
from bench.models.seeded import LLAMA_8B, QWEN3_30B_A3B, write_model

MODELS = {
    "dense": replace(LLAMA_8B, layers=4, vocabulary=4096),
    "experts": replace(QWEN3_30B_A3B, layers=3, vocabulary=4096),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", help="default: all that have a type in ggml")
    parser.add_argument("--tokens", default="1,2,4,8,16,24,32,64,512", help="in a step")
    parser.add_argument("--folder", type=Path, help="keeps the models for another run")
    add_programs_option(parser)
    given = parser.parse_args()
    formats = given.formats or [name for name in qc.formats() if qc.describe_format(name)["gguf_type"]]
    times: dict[str, dict[int, dict[str, float]]] = defaultdict(lambda: defaultdict(dict))
    with tempfile.TemporaryDirectory() as scratch:
        paths = []
        for kind, shapes in MODELS.items():
            for format in formats:
                paths.append((given.folder or Path(scratch)) / f"{kind} {format}.gguf")
                if not paths[-1].exists():
                    write_model(paths[-1], shapes, format)
        words = (
            "-m",
            ",".join(map(str, paths)),
            "-dev",
            "CUDA0,QUIXI0",
            "-p",
            given.tokens,
            "-n",
            0,
            "-r",
            9,
        )
        for row in benchmark_rows(given.programs, True, "llama-bench", *words, "-o", "jsonl"):
            sides = times[Path(row["model_filename"]).stem][row["n_prompt"]]
            sides[row["devices"]] = statistics.median(row["samples_ns"])
    print(f"{'Tokens':20}", *(f"{tokens:>6}" for tokens in given.tokens.split(",")))
    for model, steps in times.items():
        print(f"{model:20}", *(f"{each['CUDA0'] / each['QUIXI0']:6.2f}" for each in steps.values()))


if __name__ == "__main__":
    main()

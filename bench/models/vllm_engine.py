"""Times vLLM's whole engine with `--quantization quixi` and without, on seeded models of Llama-3-8B's shapes.

GGUF in Q4_K_M is set against vllm-gguf-plugin, and 4-bit GPTQ against vLLM's default kernels. Needs both of
those, this package installed, gguf, 11 GB for a temporary folder and 55 GB on the GPU. All the engines start
at once, and then take turns. A figure is the best of the rounds.
"""

import argparse
import multiprocessing
import sys
import tempfile
import time
import traceback
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from typing import Any

from .vllm_models import OURS, PEERS, choose, report, shapes_of, write

BATCHES = {"GGUF": [1, 32], "GPTQ": [1, 16, 64]}
SHORT_PROMPT = 16
_engines: list[Any] = []  # of this process


def import_vllm() -> None:
    """It takes a while, in which the models are written."""
    import_module("vllm.entrypoints.llm")


def start(path: str, way: str, batches: list[int], prompt: int) -> None:
    import vllm

    engine = vllm.LLM(
        path,
        quantization=choose(way),
        dtype="float16",
        skip_tokenizer_init=True,
        max_model_len=prompt + 1,
        max_num_seqs=max(batches),
        max_num_batched_tokens=prompt + 1,
        enable_prefix_caching=False,
        kv_cache_memory_bytes=2 * 2**30,
        gpu_memory_utilization=0.1,
        compilation_config={"cudagraph_capture_sizes": batches},
    )
    _engines.append(engine)


def stop() -> None:
    while _engines:
        _engines.pop().llm_engine.engine_core.shutdown()


def seconds(batch: int, prompt: int, tokens: int) -> float:
    import vllm

    prompts = [{"prompt_token_ids": [3 + (row + at) % 1000 for at in range(prompt)]} for row in range(batch)]
    sampling = vllm.SamplingParams(temperature=0, max_tokens=tokens, ignore_eos=True, detokenize=False)
    begin = time.perf_counter()
    results = _engines[0].generate(prompts, sampling, use_tqdm=False)
    elapsed = time.perf_counter() - begin
    assert [len(each.outputs[0].token_ids) for each in results] == [tokens] * batch
    return elapsed


def compare(kind: str, engines: dict[str, ProcessPoolExecutor], given: argparse.Namespace) -> None:
    def best(*case: int) -> dict[str, float]:
        times: dict[str, list[float]] = {way: [] for way in engines}
        for _ in range(1 + given.rounds):  # The first warms up.
            for way, process in engines.items():
                times[way].append(process.submit(seconds, *case).result())
        return {way: min(own[1:]) for way, own in times.items()}

    for batch in BATCHES[kind]:
        # The difference leaves out the prompts, and the steps in which the batch is still filling.
        short, long = (best(batch, SHORT_PROMPT, steps) for steps in (4, 4 + given.steps))
        rates = {way: batch * given.steps / (long[way] - short[way]) for way in engines}
        report(f"{kind}, batch {batch}", "tokens/s", rates, more_is_better=True)
    rates = {way: given.prompt / each for way, each in best(1, given.prompt, 1).items()}
    report(f"{kind}, prefill of {given.prompt}", "tokens/s", rates, more_is_better=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kinds", nargs="+", choices=list(PEERS), default=list(PEERS))
    for option, default in {"layers": 32, "prompt": 2048, "steps": 64, "rounds": 3}.items():
        parser.add_argument(f"--{option}", type=int, default=default, help=f"default: {default}")
    parser.add_argument("--shrink", type=int, default=1, help="divides the shapes, for a quick check")
    given = parser.parse_args()
    spawn = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        engines = {
            kind: {way: stack.enter_context(ProcessPoolExecutor(1, spawn)) for way in (OURS, *PEERS[kind])}
            for kind in given.kinds
        }
        for process in (process for own in engines.values() for process in own.values()):
            process.submit(import_vllm)
            stack.callback(process.submit, stop)
        starts: dict[tuple[str, str], Future[None]] = {}
        for kind, own in engines.items():
            path = write(kind, Path(folder), shapes_of(given.layers, given.shrink))
            starts |= {
                (kind, way): own[way].submit(start, path, way, BATCHES[kind], given.prompt) for way in own
            }
        failures = {key: error for key, job in starts.items() if (error := job.exception())}
        for (kind, way), error in failures.items():
            traceback.print_exception(error)
            del engines[kind][way]
        print("The engines are ready", flush=True)
        for kind, own in engines.items():
            compare(kind, own, given)
    if failures:
        sys.exit(f"These did not start: {', '.join(f'{way} on {kind}' for kind, way in failures)}")


if __name__ == "__main__":
    main()

"""Times `quixi generate` on seeded weights of a real model's shapes, in llama.cpp's Q4_K_M mix.

Needs this package, PyTorch, transformers and gguf, and 5 or 19 GB for a temporary file.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import transformers

from bench.models.seeded import HEAD, LLAMA_8B, QWEN3_30B_A3B, Shapes, write_model

MODELS = {"llama-8b": LLAMA_8B, "qwen3-30b-a3b": QWEN3_30B_A3B}


def generate(path: Path, device: str, batch: int, prompt: int, new: int, *options: str) -> dict[str, Any]:
    """The best of three runs."""
    tokens = [
        f"--tokens={','.join(str((first + index) % 100) for index in range(prompt))}"
        for first in range(batch)
    ]
    command = [
        sys.executable,
        "-m",
        "quixicore",
        "generate",
        str(path),
        *tokens,
        "-n",
        str(new),
        "--device",
        device,
        *options,
    ]
    runs: list[dict[str, Any]] = [json.loads(subprocess.check_output([*command, "--json"])) for _ in range(3)]
    return runs[0] | {key: min(run[key] for run in runs) for key in ("load_ms", "prefill_ms", "decode_ms")}


def best_ms(work: Callable[[], torch.Tensor]) -> float:
    times = []
    for _ in range(4):
        start = time.perf_counter()
        work().flatten()[0].item()
        times.append(time.perf_counter() - start)
    return 1e3 * min(times)


def torch_prefill_ms(shapes: Shapes, tokens: int) -> float:
    """Without the head, as ours is."""
    config = transformers.LlamaConfig(
        vocab_size=shapes.vocabulary,
        num_hidden_layers=shapes.layers,
        hidden_size=shapes.width,
        intermediate_size=shapes.inner,
        num_attention_heads=shapes.heads,
        num_key_value_heads=shapes.kv_heads,
    )
    model, ids = (
        transformers.AutoModel.from_config(config, dtype=torch.bfloat16),
        torch.arange(tokens)[None] % 100,
    )
    with torch.no_grad():
        return best_ms(lambda: model(ids).last_hidden_state)


def report_decoding(path: Path, shapes: Shapes, weights: int, given: argparse.Namespace) -> None:
    one, sixteen = (generate(path, given.device, batch, given.context, given.steps) for batch in (1, 16))
    cache = shapes.layers * (given.context + given.steps // 2) * 2 * shapes.kv_heads * HEAD * 2
    floor, step = best_ms(torch.ones((weights + cache) // 4).sum), one["decode_ms"] / given.steps
    size = path.stat().st_size
    print(f"On {one.get('gpu', 'the CPU')}")
    print(f"Batch 1: {1e3 / step:.0f} tokens/s, {floor / step:.0%} of the speed of summing as many bytes")
    print(f"Batch 16: {16e3 * given.steps / sixteen['decode_ms']:.0f} tokens/s")
    print(f"Memory: {one['memory_bytes'] / (size + cache):.3f} times the file and the cache")
    print(f"Loading: {size / one['load_ms'] / 1e6:.1f} GB/s")


def report_prefill(path: Path, shapes: Shapes, device: str, tokens: int) -> None:
    for activations in ("auto", "int8"):
        time_ms = generate(path, device, 1, tokens, 0, "--activations", activations)["prefill_ms"]
        print(f"Prefill of {tokens}, activations {activations}: {time_ms:.1f} ms")
    if shapes.experts == 0:
        print(f"PyTorch in bf16: {torch_prefill_ms(shapes, tokens):.1f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=MODELS, default="llama-8b")
    for name in ("layers", "vocabulary"):
        parser.add_argument(f"--{name}", type=int, help="default: the model's")
    for name, default in {"context": 1024, "steps": 128}.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
    parser.add_argument("--only-decoding", action="store_true")
    parser.add_argument("--device", default="cuda")
    given = parser.parse_args()
    torch.set_default_device(given.device)
    shapes = MODELS[given.model]
    shapes = replace(
        shapes, layers=given.layers or shapes.layers, vocabulary=given.vocabulary or shapes.vocabulary
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.gguf"
        report_decoding(path, shapes, write_model(path, shapes), given)
        if not given.only_decoding:
            report_prefill(path, shapes, given.device, 2 * given.context)


if __name__ == "__main__":
    main()

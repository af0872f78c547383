"""Times `quixi generate` on seeded weights of Llama-3-8B's shapes, in llama.cpp's Q4_K_M mix.

Needs this package, PyTorch, transformers and gguf, and 5 GB for a temporary file.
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

from bench.models.seeded import HEAD, LLAMA_8B, Shapes, write_model


def generate(path: Path, device: str, batch: int, prompt: int, new: int, *options: str) -> dict[str, Any]:
    """The best of three runs."""
    tokens = ["--tokens", ",".join(str(index % 100) for index in range(prompt))] * batch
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"layers": 32, "vocabulary": 128256, "context": 1024, "steps": 128}.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
    parser.add_argument("--device", default="cuda")
    given = parser.parse_args()
    torch.set_default_device(given.device)
    shapes = replace(LLAMA_8B, layers=given.layers, vocabulary=given.vocabulary)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.gguf"
        weights, size = write_model(path, shapes), path.stat().st_size
        one, sixteen = (generate(path, given.device, batch, given.context, given.steps) for batch in (1, 16))
        prefill = generate(path, given.device, 1, 2 * given.context, 0)["prefill_ms"]
        in_int8 = generate(path, given.device, 1, 2 * given.context, 0, "--activations", "int8")["prefill_ms"]

    cache = given.layers * (given.context + given.steps // 2) * 2 * shapes.kv_heads * HEAD * 2
    floor, step = best_ms(torch.ones((weights + cache) // 4).sum), one["decode_ms"] / given.steps
    peer = torch_prefill_ms(shapes, 2 * given.context)
    print(f"On {one.get('gpu', 'the CPU')}")
    print(f"Batch 1: {1e3 / step:.0f} tokens/s, {floor / step:.0%} of the speed of summing as many bytes")
    print(f"Batch 16: {16 * one['decode_ms'] / sixteen['decode_ms']:.1f} times the tokens/s of batch 1")
    print(f"Prefill of {2 * given.context}: {prefill:.1f} ms, {peer / prefill:.2f} times PyTorch in bf16")
    print(f"The same in int8: {in_int8:.1f} ms")
    print(f"Memory: {one['memory_bytes'] / (size + cache):.3f} times the file and the cache")
    print(f"Loading: {size / one['load_ms'] / 1e6:.1f} GB/s")


if __name__ == "__main__":
    main()

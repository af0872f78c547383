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
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import quixicore as qc
import torch
import transformers

WIDTH, INNER, HEADS, KV_HEADS, HEAD = 4096, 14336, 32, 8, 128
PATTERN_ROWS = 384


def matrices(layers: int, vocabulary: int) -> dict[str, tuple[str, int, int]]:
    found = {"token_embd": ("q4_K", vocabulary, WIDTH), "output": ("q6_K", vocabulary, WIDTH)}
    for layer in range(layers):
        finer = "q6_K" if layer % 2 == 0 else "q4_K"
        own = {
            "attn_q": ("q4_K", WIDTH, WIDTH),
            "attn_k": ("q4_K", KV_HEADS * HEAD, WIDTH),
            "attn_v": (finer, KV_HEADS * HEAD, WIDTH),
            "attn_output": ("q4_K", WIDTH, WIDTH),
            "ffn_gate": ("q4_K", INNER, WIDTH),
            "ffn_up": ("q4_K", INNER, WIDTH),
            "ffn_down": (finer, WIDTH, INNER),
        }
        found |= {f"blk.{layer}.{name}": each for name, each in own.items()}
    return found


def write_model(path: Path, layers: int, vocabulary: int) -> int:
    """Gives the bytes of weights that a step reads. Rows repeat, to save encoding them all."""
    writer = gguf.GGUFWriter(path, "llama")
    sizes = {
        "block_count": layers,
        "context_length": 8192,
        "embedding_length": WIDTH,
        "feed_forward_length": INNER,
    }
    for key, size in (sizes | {"attention.head_count": HEADS, "attention.head_count_kv": KV_HEADS}).items():
        writer.add_uint32(f"llama.{key}", size)
    writer.add_layer_norm_rms_eps(1e-5)
    for name in ("output", *(f"blk.{layer}.{part}" for layer in range(layers) for part in ("attn", "ffn"))):
        writer.add_tensor(f"{name}_norm.weight", np.ones(WIDTH, np.float32))
    random, read = np.random.default_rng(1), 0
    for name, (format, rows, cols) in matrices(layers, vocabulary).items():
        pattern = qc.quantize(
            random.standard_normal((PATTERN_ROWS, cols), np.float32) / 200, format, prepare=False
        ).data
        data = pattern[random.integers(PATTERN_ROWS, size=rows)]
        writer.add_tensor(f"{name}.weight", data, raw_dtype=gguf.GGMLQuantizationType[format.upper()])
        read += 0 if name == "token_embd" else data.nbytes
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return read


def generate(path: Path, device: str, batch: int, prompt: int, new: int) -> dict[str, Any]:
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


def torch_prefill_ms(layers: int, vocabulary: int, tokens: int) -> float:
    """Without the head, as ours is."""
    sizes = {
        "hidden_size": WIDTH,
        "intermediate_size": INNER,
        "num_attention_heads": HEADS,
        "num_key_value_heads": KV_HEADS,
    }
    config = transformers.LlamaConfig(vocab_size=vocabulary, num_hidden_layers=layers, **sizes)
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
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.gguf"
        weights, size = write_model(path, given.layers, given.vocabulary), path.stat().st_size
        one, sixteen = (generate(path, given.device, batch, given.context, given.steps) for batch in (1, 16))
        prefill = generate(path, given.device, 1, 2 * given.context, 0)["prefill_ms"]

    cache = given.layers * (given.context + given.steps // 2) * 2 * KV_HEADS * HEAD * 2
    floor, step = best_ms(torch.ones((weights + cache) // 4).sum), one["decode_ms"] / given.steps
    peer = torch_prefill_ms(given.layers, given.vocabulary, 2 * given.context)
    print(f"On {one.get('gpu', 'the CPU')}")
    print(f"Batch 1: {1e3 / step:.0f} tokens/s, {floor / step:.0%} of the speed of summing as many bytes")
    print(f"Batch 16: {16 * one['decode_ms'] / sixteen['decode_ms']:.1f} times the tokens/s of batch 1")
    print(f"Prefill of {2 * given.context}: {prefill:.1f} ms, {peer / prefill:.2f} times PyTorch in bf16")
    print(f"Memory: {one['memory_bytes'] / (size + cache):.3f} times the file and the cache")
    print(f"Loading: {size / one['load_ms'] / 1e6:.1f} GB/s")


if __name__ == "__main__":
    main()

"""GGUF files with a real model's shapes and seeded weights, for timing. They have no tokenizer."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import quixicore as qc

HEAD = 128
# Weights are drawn from this many encoded runs of this length, to save encoding them all.
RUNS, RUN_LENGTH = 4096, 256


@dataclass(frozen=True)
class Shapes:
    architecture: str
    layers: int
    vocabulary: int
    width: int
    inner: int
    heads: int
    kv_heads: int
    experts: int = 0
    active: int = 0

    def settings(self) -> dict[str, int]:
        sizes = {
            "block_count": self.layers,
            "vocab_size": self.vocabulary,
            "context_length": 131072,
            "embedding_length": self.width,
            "feed_forward_length": self.inner,
            "attention.head_count": self.heads,
            "attention.head_count_kv": self.kv_heads,
            "attention.key_length": HEAD,
            "attention.value_length": HEAD,
        }
        of_experts = {
            "expert_count": self.experts,
            "expert_used_count": self.active,
            "expert_feed_forward_length": self.inner,
        }
        return sizes | of_experts if self.experts else sizes

    def matrices(self) -> dict[str, tuple[str, tuple[int, ...]]]:
        """Each with its format in the mix Q4_K_M."""
        table = (self.vocabulary, self.width)
        found: dict[str, tuple[str, tuple[int, ...]]] = {
            "token_embd": ("q4_K", table),
            "output": ("q6_K", table),
        }
        stack, suffix = ((self.experts,), "_exps") if self.experts else ((), "")
        for layer in range(self.layers):
            finer = "q6_K" if layer % 2 == 0 else "q4_K"
            own = {
                "attn_q": ("q4_K", (self.heads * HEAD, self.width)),
                "attn_k": ("q4_K", (self.kv_heads * HEAD, self.width)),
                "attn_v": (finer, (self.kv_heads * HEAD, self.width)),
                "attn_output": ("q4_K", (self.width, self.heads * HEAD)),
                f"ffn_gate{suffix}": ("q4_K", (*stack, self.inner, self.width)),
                f"ffn_up{suffix}": ("q4_K", (*stack, self.inner, self.width)),
                f"ffn_down{suffix}": (finer, (*stack, self.width, self.inner)),
            }
            found |= {f"blk.{layer}.{name}": each for name, each in own.items()}
        return found


LLAMA_8B = Shapes("llama", 32, 128256, width=4096, inner=14336, heads=32, kv_heads=8)
QWEN3_30B_A3B = Shapes(
    "qwen3moe", 48, 151936, width=2048, inner=768, heads=32, kv_heads=4, experts=128, active=8
)


@cache
def encoded_runs(format: str) -> Any:
    values = np.random.default_rng(1).standard_normal((RUNS, RUN_LENGTH), np.float32) / 100
    return qc.quantize(values, format, prepare=False).data


def write_model(path: Path, shapes: Shapes, only_format: str | None = None) -> int:
    """Gives the bytes of the matrices that one token is multiplied by."""
    writer, random, multiplied = gguf.GGUFWriter(path, shapes.architecture), np.random.default_rng(1), 0
    for key, size in shapes.settings().items():
        writer.add_uint32(f"{shapes.architecture}.{key}", size)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("no_vocab")
    writer.add_tensor("output_norm.weight", np.ones(shapes.width, np.float32))
    norms = {"attn": shapes.width, "ffn": shapes.width} | (
        {"attn_q": HEAD, "attn_k": HEAD} if shapes.experts else {}
    )
    for layer in range(shapes.layers):
        for name, size in norms.items():
            writer.add_tensor(f"blk.{layer}.{name}_norm.weight", np.ones(size, np.float32))
        if shapes.experts:
            router = random.standard_normal((shapes.experts, shapes.width), np.float32) / 50
            writer.add_tensor(f"blk.{layer}.ffn_gate_inp.weight", router)
    for name, (in_mix, shape) in shapes.matrices().items():
        format = only_format if only_format and name != "token_embd" else in_mix
        data = encoded_runs(format)[random.integers(RUNS, size=np.prod(shape) // RUN_LENGTH)]
        # As int8, or the writer would look up a type that may be newer than itself.
        writer.add_tensor(
            f"{name}.weight", data.view(np.int8), shape, qc.describe_format(format)["gguf_type"]
        )
        multiplied += (
            0
            if name == "token_embd"
            else data.nbytes // shape[0] * (shapes.active if len(shape) == 3 else shape[0])
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return multiplied

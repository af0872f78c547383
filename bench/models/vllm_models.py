"""What the vLLM benchmarks compare: seeded models of Llama-3-8B's shapes, and the ways to serve each."""

import json
import os
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save_file

from .seeded import HEAD, LLAMA_8B, Shapes, write_model

GROUP = 128
OURS = "quixi"
PEERS = {"GGUF": ["vllm-gguf-plugin in CUDA", "vllm-gguf-plugin in Triton"], "GPTQ": ["vLLM's default"]}


def choose(way: str) -> str | None:
    """Readies this process for our kernels or a peer's, and gives the value of --quantization."""
    if way not in PEERS["GGUF"]:
        return OURS if way == OURS else None
    in_cuda = way.endswith("CUDA")
    os.environ["VLLM_GGUF_USE_CUDA"] = str(int(in_cuda))
    if in_cuda:  # The plugin would pass over a library that does not load, and run Triton under this name.
        import_module("vllm_gguf_plugin._C_gguf")
    vars(import_module("vllm_gguf_plugin.ops"))["_CUDA_ENABLED"] = in_cuda
    return "gguf"


def shapes_of(layers: int, shrink: int) -> Shapes:
    names = ("vocabulary", "width", "inner", "heads", "kv_heads")
    sizes: dict[str, Any] = {name: getattr(LLAMA_8B, name) // shrink for name in names}
    return replace(LLAMA_8B, layers=layers, **sizes)


def _config(shapes: Shapes) -> dict[str, Any]:
    return {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "num_hidden_layers": shapes.layers,
        "vocab_size": shapes.vocabulary,
        "hidden_size": shapes.width,
        "intermediate_size": shapes.inner,
        "num_attention_heads": shapes.heads,
        "num_key_value_heads": shapes.kv_heads,
        "max_position_embeddings": 8192,
        "rms_norm_eps": 1e-5,
    }


def _gptq_block(shapes: Shapes, random: np.random.Generator) -> dict[str, Any]:
    width, inner, keys = shapes.width, shapes.inner, shapes.kv_heads * HEAD
    attention = {"q": (width, width), "k": (keys, width), "v": (keys, width), "o": (width, width)}
    mlp = {"gate": (inner, width), "up": (inner, width), "down": (width, inner)}
    block: dict[str, Any] = {
        f"{norm}_layernorm.weight": np.ones(width, np.float16) for norm in ("input", "post_attention")
    }
    for owner, matrices in (("self_attn", attention), ("mlp", mlp)):
        for name, (rows, cols) in matrices.items():
            parts = {
                "qweight": random.integers(-(2**31), 2**31, (cols // 8, rows), np.int32),
                "qzeros": np.full((cols // GROUP, rows // 8), 0x77777777, np.int32),  # One less than 8.
                "scales": random.uniform(1e-3, 3e-3, (cols // GROUP, rows)).astype(np.float16),
                "g_idx": np.arange(cols, dtype=np.int32) // GROUP,
            }
            block |= {f"{owner}.{name}_proj.{part}": each for part, each in parts.items()}
    return block


def _write_gptq(folder: Path, shapes: Shapes) -> None:
    """Every block has the same values, to save drawing them."""
    random = np.random.default_rng(1)
    block = _gptq_block(shapes, random)
    for layer in range(shapes.layers):
        tensors = {f"model.layers.{layer}.{name}": each for name, each in block.items()}
        save_file(tensors, folder / f"layer{layer}.safetensors")
    rows = (random.standard_normal((1024, shapes.width), np.float32) / 100).astype(np.float16)
    table = rows[random.integers(len(rows), size=shapes.vocabulary)]
    rest = {"model.embed_tokens.weight": table, "lm_head.weight": table}
    save_file(rest | {"model.norm.weight": np.ones(shapes.width, np.float16)}, folder / "rest.safetensors")


def write(kind: str, parent: Path, shapes: Shapes) -> str:
    """Gives the model's path. vllm-gguf-plugin needs a config beside its file."""
    folder, config = parent / kind, _config(shapes)
    folder.mkdir()
    if kind == "GGUF":
        write_model(folder / "model.gguf", shapes)
    else:
        _write_gptq(folder, shapes)
        scheme = {"quant_method": "gptq", "bits": 4, "group_size": GROUP, "sym": True, "desc_act": False}
        config["quantization_config"] = scheme
    (folder / "config.json").write_text(json.dumps(config))
    return str(folder / "model.gguf" if kind == "GGUF" else folder)


def report(case: str, unit: str, figures: dict[str, float], more_is_better: bool) -> None:
    """In brackets after a peer's figure is how many times as fast ours is."""
    cells = []
    for way, figure in figures.items():
        cells.append(f"{way} {figure:.1f}")
        if way != OURS and OURS in figures:
            cells[-1] += f" ({(figures[OURS] / figure) ** (1 if more_is_better else -1):.2f})"
    print(f"{case}, in {unit}: {'; '.join(cells)}", flush=True)

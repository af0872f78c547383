"""Times the `apply` methods of a block's four linear layers in vLLM, with `--quantization quixi` and without.

The models and peers are those of vllm_engine.py, loaded by vLLM without its engine. The calls are replayed
from a CUDA graph, on enough blocks that no weights stay in the L2 cache.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import vllm
from vllm import distributed
from vllm.config import set_current_vllm_config
from vllm.model_executor.model_loader import get_model

from ..method.timing import time_launches
from .vllm_models import OURS, PEERS, choose, report, shapes_of, write

BLOCKS = 4
TOKENS = {"GGUF": [1, 32, 2048], "GPTQ": [1, 16, 64, 2048]}


def load_blocks(path: str, way: str, store: str) -> list[list[Any]]:
    arguments = vllm.EngineArgs(
        path, quantization=choose(way), dtype="float16", skip_tokenizer_init=True, enforce_eager=True
    )
    config = arguments.create_engine_config()
    with set_current_vllm_config(config):
        if not distributed.model_parallel_is_initialized():
            distributed.init_distributed_environment(1, 0, f"file://{store}", 0, "gloo")
            distributed.initialize_model_parallel(backend="gloo")
        model = get_model(vllm_config=config)
    return [
        [each.self_attn.qkv_proj, each.self_attn.o_proj, each.mlp.gate_up_proj, each.mlp.down_proj]
        for each in model.model.layers
    ]


def microseconds(blocks: list[list[Any]], tokens: int) -> float:
    inputs = [
        torch.randn(tokens, layer.input_size, dtype=torch.float16, device="cuda") for layer in blocks[0]
    ]

    def launch(index: int) -> None:
        for layer, x in zip(blocks[index % BLOCKS], inputs, strict=True):
            layer.quant_method.apply(layer, x)

    for index in range(BLOCKS):
        launch(index)
    return 1000 * time_launches(launch, BLOCKS, rests=True).median_ms


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kinds", nargs="+", choices=list(PEERS), default=list(PEERS))
    parser.add_argument("--shrink", type=int, default=1, help="divides the shapes, for a quick check")
    given = parser.parse_args()
    torch.set_grad_enabled(False)
    print(f"On {torch.cuda.get_device_name()}, with vLLM {vllm.__version__}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        for kind in given.kinds:
            path = write(kind, Path(folder), replace(shapes_of(BLOCKS, given.shrink), vocabulary=1024))
            times: dict[int, dict[str, float]] = {tokens: {} for tokens in TOKENS[kind]}
            for way in (OURS, *PEERS[kind]):
                blocks = load_blocks(path, way, f"{folder}/store")
                for tokens, own in times.items():
                    own[way] = microseconds(blocks, tokens)
            for tokens, own in times.items():
                report(f"{kind}, {tokens} tokens", "µs a block", own, more_is_better=False)


if __name__ == "__main__":
    main()

"""Times transformers' `generate` at batch 1 on seeded weights of Llama-3-8B's shapes: in bf16, and quantized.

Needs this package, PyTorch, transformers, accelerate, and 16 GB for a temporary folder. torchao and
bitsandbytes take part if they are installed. Each model loads and compiles in a process of its own, and
they are timed in turn once all are ready. A figure is the best of the rounds.
"""

import argparse
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from typing import Any

import quixicore.torch as qt
import torch
import transformers

SIZES = {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 8192,
}
PEERS = {"torchao int4": "torchao", "bitsandbytes NF4": "bitsandbytes"}
MODES = ("eager", "compiled")


def save_dense_model(folder: str, layers: int) -> None:
    torch.manual_seed(1)
    config = transformers.LlamaConfig(num_hidden_layers=layers, eos_token_id=None, **SIZES)
    with torch.device("cuda"):
        transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(
            folder, max_shard_size="2GB"
        )
    torch.cuda.empty_cache()


def quantization_config(name: str) -> Any:
    if name == "torchao int4":
        from torchao.quantization import Int4WeightOnlyConfig

        return transformers.TorchAoConfig(Int4WeightOnlyConfig(int4_packing_format="tile_packed_to_4d"))
    if name == "bitsandbytes NF4":
        return transformers.BitsAndBytesConfig(
            load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=torch.bfloat16
        )
    return None if name == "bf16" else qt.QuixiConfig(name)


def options_of(model: Any, given: argparse.Namespace, mode: str) -> dict[str, Any]:
    if mode == "eager":
        return {"max_new_tokens": given.eager_steps}
    return {
        "max_new_tokens": given.compiled_steps,
        "compile_config": transformers.CompileConfig(fullgraph=True),
        # One for all runs: a new cache may lie elsewhere, and then its CUDA graph is recorded again.
        "past_key_values": transformers.StaticCache(model.config, given.prompt + given.compiled_steps),
    }


def tokens_per_second(model: Any, prompt: int, options: dict[str, Any]) -> float:
    """The prompt's time counts too."""
    if "past_key_values" in options:
        options["past_key_values"].reset()
    start = time.perf_counter()
    tokens = model.generate(torch.arange(prompt, device="cuda")[None], do_sample=False, **options).cpu()
    return float((tokens.shape[1] - prompt) / (time.perf_counter() - start))


def measure(name: str, folder: str, given: argparse.Namespace, ready: Any, turn: Any) -> dict[str, float]:
    figures, modes = {}, {}
    ready.wait()  # for the folder
    try:
        start = time.perf_counter()
        model = transformers.AutoModelForCausalLM.from_pretrained(
            folder, dtype=torch.bfloat16, device_map="cuda", quantization_config=quantization_config(name)
        )
        figures["load s"] = time.perf_counter() - start
        figures["model GB"] = torch.cuda.memory_allocated() / 1e9
        figures["peak GB"] = torch.cuda.max_memory_allocated() / 1e9
        if name == "bitsandbytes NF4":  # It compiles, though transformers would not try.
            type(model.hf_quantizer).is_compileable = True
        for mode in MODES:
            tokens_per_second(model, given.prompt, options := options_of(model, given, mode))
            modes[mode] = options
    except Exception as error:
        if name not in PEERS:
            raise
        print(f"{name} does not run in full: {error}")
    finally:
        ready.wait()
    for _ in range(given.rounds):
        for mode, options in modes.items():
            with turn:
                figures[mode] = max(figures.get(mode, 0), tokens_per_second(model, given.prompt, options))
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for option, default in {
        "layers": 32,
        "prompt": 16,
        "eager-steps": 24,
        "compiled-steps": 192,
        "rounds": 4,
    }.items():
        parser.add_argument(f"--{option}", type=int, default=default, help=f"default: {default}")
    parser.add_argument("--format", default="q4_K")
    given = parser.parse_args()
    names = ["bf16", given.format, *(name for name, package in PEERS.items() if find_spec(package))]
    spawn = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as folder,
        spawn.Manager() as manager,
        ProcessPoolExecutor(len(names), spawn) as pool,
    ):
        ready, turn = manager.Barrier(len(names) + 1), manager.Lock()
        jobs = {name: pool.submit(measure, name, folder, given, ready, turn) for name in names}
        try:
            save_dense_model(folder, given.layers)
        finally:
            ready.wait()
            ready.wait()
        results = {name: job.result() for name, job in jobs.items()}
    print(f"On {torch.cuda.get_device_name()}, with PyTorch {torch.__version__}; the modes are in tokens/s")
    for name, figures in results.items():
        cells = [
            f"{key} {value:.2f}" + (f" ({value / results['bf16'][key]:.2f} x bf16)" if key in MODES else "")
            for key, value in figures.items()
        ]
        print(f"{name}: {', '.join(cells)}")


if __name__ == "__main__":
    main()

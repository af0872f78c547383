"""Compares vLLM's whole engine, on a small seeded model, with transformers on the decoded weights."""

import gc
import os
from contextlib import contextmanager
from unittest import mock

import vllm_host  # noqa: F401

# isort: split
import models
import quixicore.torch as qt
import test_loading
import torch
import vllm
from support import DEVICE, Case
from vllm.distributed import cleanup_dist_env_and_memory

DTYPE = os.environ.get("QUIXICORE_TEST_DTYPE", "float32" if DEVICE == "cpu" else "float16")
PROMPTS, STEPS = (1, 5, 23, 70), 4 if DTYPE == "float32" else 24
PROCESSES = int(os.environ.get("WORLD_SIZE", 1))
# The share of tokens that must be transformers' choice, and the median error of the top log-probabilities.
# A seeded model has near ties, among tokens and among experts, which 16 bits may decide the other way.
LIMITS = {"float32": (1, 1e-4), "float16": (0.95, 5e-3), "bfloat16": (0.85, 3e-2)}
# vLLM takes no f16 for Gemma 3, nor for gpt-oss's sinks.
WIDE_DTYPE = "bfloat16" if DTYPE == "float16" else DTYPE
SETTINGS = {
    "quantization": "quixi",
    "dtype": DTYPE,
    "skip_tokenizer_init": True,
    "max_model_len": 128,
    "max_num_seqs": len(PROMPTS),
    "max_num_batched_tokens": 128,
    "kv_cache_memory_bytes": 2**25,
    "gpu_memory_utilization": 0.02,
    "enforce_eager": DEVICE == "cpu",
    "tensor_parallel_size": PROCESSES,
    "distributed_executor_backend": "external_launcher" if PROCESSES > 1 else "uni",
    "seed": 0,
}


def imported(*arguments, **named):
    """Each process writes its own copy, which transformers would leave to the first."""
    with mock.patch("torch.distributed.is_initialized", lambda: False):
        return test_loading.imported(*arguments, **named)


def inspect_here(model_class):
    """vLLM would start a process to look at each class, which takes longer than a test."""
    return model_class()


@contextmanager
def engine(path, **changes):
    try:
        with mock.patch("vllm.model_executor.models.registry._run_in_subprocess", inspect_here):
            llm = vllm.LLM(str(path), **(SETTINGS | changes))
        yield llm
    finally:
        llm = None
        gc.collect()
        torch.compiler.reset()
        if PROCESSES == 1:
            cleanup_dist_env_and_memory()


class EngineCase(Case):
    def check(self, path, reference, packed_share=0.95, adapter=None, **changes):
        prompts = [torch.randint(3, 300, (length,)).tolist() for length in PROMPTS]
        sampling = vllm.SamplingParams(temperature=0, max_tokens=STEPS, ignore_eos=True, logprobs=5)
        with engine(path, **changes) as llm:
            (shares,) = llm.apply_model(qt.format_shares)
            results = llm.generate(
                [{"prompt_token_ids": each} for each in prompts],
                sampling,
                use_tqdm=False,
                lora_request=adapter,
            )
        self.assertGreater(1 - shares["dense"], packed_share)
        agreed, errors = [], []
        for prompt, result in zip(prompts, results, strict=True):
            tokens, steps = list(result.outputs[0].token_ids), result.outputs[0].logprobs
            with torch.no_grad():
                expected = reference(torch.tensor([prompt + tokens])).logits[0, len(prompt) - 1 : -1]
            agreed += (expected.argmax(-1) == torch.tensor(tokens)).tolist()
            for row, step in zip(expected.log_softmax(-1), steps, strict=True):
                errors += [abs(row[token].item() - each.logprob) for token, each in step.items()]
        least_share, limit = LIMITS[changes.get("dtype", DTYPE)]
        error = torch.tensor(errors).median().item()
        print(f"{self.id()}: {sum(agreed)} of {len(agreed)} tokens are transformers'; error {error:.1e}")
        self.assertEqual(len(agreed), STEPS * len(PROMPTS))
        self.assertGreaterEqual(sum(agreed), least_share * len(agreed))
        self.assertLessEqual(error, limit)
        return shares

    def gguf(self, kind, *recipe, **changes):
        dense = models.seeded(kind, **changes)
        models.write_gguf(dense, self.folder / "f16.gguf")
        self.quixi("quantize", "f16.gguf", "out.gguf", *recipe)
        return self.folder / "out.gguf", models.adopt_weights(
            dense, models.decoded_tensors(self.folder / "out.gguf")
        )

"""vLLM's whole engine on small seeded models, against transformers on the decoded weights."""

import gc
import json
import os
import unittest
from contextlib import contextmanager
from unittest import mock

import vllm_host  # noqa: F401

# isort: split
import gguf_families
import models
import quixicore as qc
import quixicore.torch as qt
import schemes
import test_loading
import torch
import vllm
from schemes import Integers
from support import DEVICE, Case
from test_loading import LLAMA3, YARN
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
    def check(self, path, reference, packed_share=0.95, **changes):
        prompts = [torch.randint(3, 300, (length,)).tolist() for length in PROMPTS]
        sampling = vllm.SamplingParams(temperature=0, max_tokens=STEPS, ignore_eos=True, logprobs=5)
        with engine(path, **changes) as llm:
            (shares,) = llm.apply_model(qt.format_shares)
            results = llm.generate([{"prompt_token_ids": each} for each in prompts], sampling, use_tqdm=False)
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


class Sharded(EngineCase):
    """These also run in two processes."""

    def test_gguf_in_a_mix(self):
        changes = {"intermediate_size": 768, "attention_bias": True}
        shares = self.check(*self.gguf("llama", "--mix", "Q4_K_M", **changes))
        self.assertEqual(shares.keys(), {"q4_K", "q6_K", "dense"})

    def test_gptq_with_act_order(self):
        pack = lambda *shape: schemes.gptq(Integers(*shape, 128, act_order=True))  # noqa: E731
        self.check(*imported(self, "llama", pack), 0.8)

    def test_awq_experts(self):
        pack = lambda *shape: schemes.awq(Integers(*shape, 32))  # noqa: E731
        self.check(*imported(self, "qwen3_moe", pack, moe_intermediate_size=128), 0.8)

    def test_gguf_experts_in_parallel(self):
        self.check(*self.gguf("mixtral", "--format", "q4_0"), enable_expert_parallel=True)


class Models(EngineCase):
    def test_compressed_tensors(self):
        pack = lambda *shape: schemes.pack_quantized(Integers(*shape, 128, symmetric=True))  # noqa: E731
        self.check(*imported(self, "qwen2", pack), 0.8, dtype=WIDE_DTYPE)

    def test_a_packed_folder_needs_no_option(self):
        dense = models.seeded("qwen3", tie_word_embeddings=True, head_dim=64)
        dense.save_pretrained(self.folder / "dense")
        self.quixi("quantize", "dense", "packed", "--format", "nvfp4")
        self.check(self.folder / "packed", qt.quantize_model(dense, "nvfp4"), quantization=None)

    def test_what_transformers_saved(self):
        model = qt.quantize_model(models.seeded("mixtral"), "q8_0")
        model.save_pretrained(self.folder / "saved")
        self.check(self.folder / "saved", model)

    def test_transposed_layers_and_fused_qkv(self):
        dense = models.seeded("gpt2", max_position_embeddings=128)
        self.check(gguf_families.write(dense, self.folder / "out.gguf"), dense, 0.9)

    def test_scaled_rope(self):
        def louder(writer):
            writer.add_rope_scaling_attn_factors(1.3)

        real = LLAMA3 | {"original_max_position_embeddings": 8192}
        for rope, edit in ((real, None), (LLAMA3, louder), (YARN, louder)):
            dense = models.seeded(
                "llama",
                num_hidden_layers=1,
                max_position_embeddings=4 * rope["original_max_position_embeddings"],
                rope_parameters=dict(rope),
            )
            models.write_gguf(dense, self.folder / "f16.gguf", edit)
            self.quixi("quantize", "f16.gguf", "out.safetensors", "--format", "q8_0")
            self.check(self.folder / "out.safetensors", qt.load_model(self.folder / "out.safetensors"))

    def test_shared_experts(self):
        self.check(*self.gguf("qwen2_moe", "--format", "q8_0"), 0.9)

    def test_dense_experts(self):
        self.check(*self.gguf("qwen3_moe", "--format", "q8_0", "--tensor", "blk.0.ffn_down_exps*=keep"), 0.7)

    def test_gemma(self):
        dense = models.seeded("gemma3_text")
        self.check(gguf_families.write(dense, self.folder / "out.gguf"), dense, dtype=WIDE_DTYPE)

    def test_gpt_oss_in_gguf(self):
        dense = models.seeded("gpt_oss", max_position_embeddings=131072)
        self.check(gguf_families.write(dense, self.folder / "out.gguf"), dense, 0.9, dtype=WIDE_DTYPE)

    def test_gpt_oss_in_mxfp4(self):
        dense = models.seeded("gpt_oss", max_position_embeddings=131072)
        tensors = dense.state_dict()
        for name in [name for name in tensors if name.endswith("_proj")]:
            parts, settings, values = schemes.mxfp4(*tensors[name].mT.shape)
            tensors.pop(name).copy_(values.mT)
            tensors |= {f"{name}_{part}": each for part, each in parts.items()}
        more = {"quantization_config": settings, "architectures": [type(dense).__name__]}
        self.check(self.save(tensors, dense.config.to_dict() | more), dense, 0.7, dtype=WIDE_DTYPE)


@unittest.skipIf((DEVICE, DTYPE) != ("cpu", "float32"), "that format has kernels only for f32 on the CPU")
class ThirdParty(EngineCase):
    def test_a_format_from_outside_the_tree(self):
        plugins = self.outside_format()
        qc.add_plugins(plugins)
        models.seeded("llama").save_pretrained(self.folder / "dense")
        with mock.patch.dict(os.environ, QUIXICORE_PLUGIN_PATH=str(plugins)):
            self.quixi("quantize", "dense", "packed", "--format", "row8")
        shares = self.check(self.folder / "packed", qt.load_model(self.folder / "packed"), 0.9)
        self.assertEqual(shares.keys(), {"row8", "dense"})  # It has no kernel for the table.

        models.seeded("mixtral").save_pretrained(self.folder / "experts")
        with mock.patch.dict(os.environ, QUIXICORE_PLUGIN_PATH=str(plugins)):
            self.quixi("quantize", "experts", "packed", "--format", "row8")
        with self.refused("row8 has no kernel for moe_grouped_qswiglu"), engine(self.folder / "packed"):
            pass


class Compiled(EngineCase):
    def test_a_cached_graph_serves_only_the_formats_that_it_was_made_for(self):
        dense = models.seeded("llama", num_hidden_layers=1)
        dense.save_pretrained(self.folder / "dense")
        # The first engine changes variables that the cache goes by, so the second is the one that fills it.
        for format in ("q4_0", "q4_0", "q8_0", "q4_0"):
            self.quixi("quantize", "dense", "packed", "--format", format, "--tensor", "*v_proj*=q4_K")
            reference = qt.load_model(self.folder / "packed")
            self.check(self.folder / "packed", reference, enforce_eager=False)


class Refusals(EngineCase):
    def refuses(self, pattern, path, **changes):
        with self.refused(pattern), engine(path, **changes):
            pass

    def gptq(self, **settings):
        folder, _ = imported(self, "llama", lambda *shape: schemes.gptq(Integers(*shape, 128)))
        config = json.loads((folder / "config.json").read_text())
        config["quantization_config"] |= settings
        (folder / "config.json").write_text(json.dumps(config))
        return folder

    def test_schemes(self):
        self.refuses("aqlm", self.gptq(quant_method="aqlm"))
        self.refuses("marlin", self.gptq(checkpoint_format="marlin"))
        self.refuses("has no quantized weights", self.folder / "dense")

    def test_settings(self):
        folder = self.gptq()
        self.refuses("does not support --load-format dummy", folder, load_format="dummy")
        self.refuses("does not support --cpu-offload-gb", folder, cpu_offload_gb=1)
        with mock.patch.dict(os.environ, VLLM_BATCH_INVARIANT="1"):
            self.refuses("does not support VLLM_BATCH_INVARIANT", folder)

    def test_the_scales_of_a_cache(self):
        def pack(*shape):
            tensors, settings, values = schemes.fp8(*shape, "tensor")
            return (
                tensors | {"k_scale": torch.tensor(0.1), "input_scale": torch.tensor(1.0)},
                settings,
                values,
            )

        folder, reference = imported(self, "llama", pack)
        self.refuses("does not apply the cache's scales, such as .*k_scale", folder, kv_cache_dtype="fp8")
        self.check(folder, reference, 0.8)

    def test_a_file_without_a_tokenizer(self):
        path, _ = self.gguf("llama", "--format", "q8_0", num_hidden_layers=1)
        self.refuses("name one with --tokenizer", path, skip_tokenizer_init=False)

    def test_another_release(self):
        from quixicore.vllm import register

        folder, arguments = self.gptq(), vllm.EngineArgs
        with (
            mock.patch.object(arguments, "create_engine_config", lambda _: "vLLM's own"),
            mock.patch("importlib.metadata.version", lambda _: "0.27.1"),
        ):
            register.__wrapped__()
            self.assertEqual(arguments(str(folder)).create_engine_config(), "vLLM's own")
            with self.refused(r"needs vLLM 0\.26, but this is 0\.27\.1"):
                arguments(str(folder), quantization="quixi").create_engine_config()

"""Each kind of checkpoint and model, in vLLM's whole engine."""

import json
import os
import unittest
from unittest import mock

import vllm_host  # noqa: F401

# isort: split
import gguf_families
import models
import quixicore as qc
import quixicore.torch as qt
import schemes
import torch
from quixicore.torch._text import open_tokenizer
from safetensors.torch import save_file
from schemes import Integers
from support import DEVICE
from test_gguf_tokenizer import add_tokenizer, byte_level, seeded_text
from test_loading import LLAMA3, YARN
from vllm.lora.request import LoRARequest
from vllm_engine import DTYPE, WIDE_DTYPE, EngineCase, engine, imported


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

    def test_a_file_keeps_its_tokenizer_whatever_its_model_usually_has(self):
        settings, text = byte_level("llama-bpe"), seeded_text(1, 30)
        dense = models.seeded("qwen2", num_hidden_layers=1, vocab_size=len(settings["tokens"]) + 4)
        models.write_gguf(dense, self.folder / "f16.gguf", lambda writer: add_tokenizer(writer, settings))
        self.quixi("quantize", "f16.gguf", path := self.folder / "out.gguf", "--format", "q8_0")
        with engine(path, skip_tokenizer_init=False) as llm:
            (result,) = llm.generate(text, use_tqdm=False)
        self.assertEqual(result.prompt_token_ids, open_tokenizer(os.fspath(path))(text).input_ids)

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

    def test_a_lora_adapter(self):
        path, dense = self.gguf("llama", "--mix", "Q4_K_M", intermediate_size=512)
        rank, tensors, targets = 8, {}, ["v_proj", "up_proj", "down_proj"]
        for name, layer in dense.named_modules():
            if name.rpartition(".")[2] in targets:
                a, b = torch.randn(rank, layer.in_features) / 8, torch.randn(layer.out_features, rank) / 8
                tensors |= {
                    f"base_model.model.{name}.lora_A.weight": a,
                    f"base_model.model.{name}.lora_B.weight": b,
                }
                layer.weight += b @ a
        (self.folder / "lora").mkdir()
        save_file(tensors, self.folder / "lora/adapter_model.safetensors")
        settings = {"r": rank, "lora_alpha": rank, "target_modules": targets}
        (self.folder / "lora/adapter_config.json").write_text(json.dumps(settings))
        self.check(path, dense, adapter=LoRARequest("lora", 1, str(self.folder / "lora")), enable_lora=True)

    def test_a_model_that_is_not_ours_loads_as_usual(self):
        """A draft model gets its target's loader."""
        dense = models.seeded("llama", num_hidden_layers=1)
        dense.save_pretrained(self.folder / "dense")
        self.check(self.folder / "dense", dense, -1, quantization=None, load_format="quixi")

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
        tensors, settings = schemes.with_mxfp4_experts(dense)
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

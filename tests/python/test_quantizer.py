"""QuixiConfig, through from_pretrained and save_pretrained."""

import copy
import io
import json
import subprocess
import sys

import models
import quixicore as qc
import quixicore.torch as qt
import tiny_models
import torch
import transformers
from every_model import quietly, with_decoded_weights
from safetensors.torch import load_file
from support import DEVICE, Case, normal
from tiny_models import logits_of
from transformers import AutoModelForCausalLM as Causal

setUpModule = quietly


def formats_of(model):
    return {
        name: each.format
        for name, each in model.named_modules(remove_duplicate=False)
        if hasattr(each, "format")
    }


class QuantizerCase(Case):
    def saved(self, kind="llama", **changes):
        model = models.seeded(
            kind, **{"max_position_embeddings": 131072} if kind == "gpt_oss" else {}, **changes
        )
        model.save_pretrained(self.folder / kind)
        return model, self.folder / kind

    def load(self, folder, *format, model_class=Causal, dtype=torch.float32, **settings):
        options = {"quantization_config": qt.QuixiConfig(*format, **settings)} if format else {}
        with_gpu = {} if DEVICE == "cpu" else {"device_map": DEVICE}
        return model_class.from_pretrained(folder, dtype=dtype, **options, **with_gpu)


class Packing(QuantizerCase):
    def test_it_packs_as_quantize_model_does(self):
        importance = {"model.layers.0.self_attn.o_proj.weight": torch.rand(256) ** 4}
        settings = {
            "rules": {"*.v_proj.weight": "q6_K", "*.0.*.q_proj.*": "keep", "*.k_proj.*": "bf16"},
            "importance": importance,
        }
        for kind in ("llama", "mixtral", "gpt_oss"):
            with self.subTest(kind):
                dense, folder = self.saved(kind, tie_word_embeddings=True)
                keys = dense.model.layers[1].self_attn.k_proj.weight.bfloat16().float()
                model = self.load(folder, "q4_K", **settings)
                expected = qt.quantize_model(dense.to(DEVICE), "q4_K", **settings)
                torch.testing.assert_close(model.state_dict(), expected.state_dict(), rtol=0, atol=0)
                self.assertEqual(formats_of(model)["model.layers.1.self_attn.v_proj.weight"], "q6_K")
                self.assert_same(model.model.layers[1].self_attn.k_proj.weight.detach(), keys)
                self.assertIs(model.lm_head.weight, model.model.embed_tokens.weight)

    def test_what_matches_nothing_is_refused(self):
        dense, folder = self.saved("mixtral")
        for pattern, settings in (
            ("matches the rule '\\*.dwon", {"rules": {"*.dwon_proj": "q8_0"}}),
            ("matches the rule", {"rules": {"*.mlp.gate.weight": "q8_0"}}),  # The router is no layer.
            ("none of the weights", {"importance": {"blk.0.attn_q.weight": torch.ones(256)}}),
            ("none of the weights", {"importance": self.save({"x": torch.ones(256)}) / "model.safetensors"}),
            ("has 3 values", {"importance": {"lm_head.weight": torch.ones(3)}}),
            ("absent.gguf: cannot open", {"importance": "absent.gguf"}),
        ):
            with self.refused(pattern):
                self.load(folder, "q4_0", **settings)
            with self.refused(pattern):
                qt.quantize_model(dense, "q4_0", **settings)
        with self.refused('did you mean "q4_0"'):
            qt.QuixiConfig("q40")

    def test_a_rule_for_either_name_of_a_tie_holds(self):
        model = self.load(self.saved(tie_word_embeddings=True)[1], "q4_0", rules={"lm_head.weight": "keep"})
        self.assertIs(model.lm_head.weight, model.model.embed_tokens.weight)
        self.assertIs(type(model.lm_head), torch.nn.Linear)

    def test_weights_beyond_a_formats_scales_stay_whole(self):
        for size in (1e-7, 1e8):
            dense = normal(64, 256) * size
            model = torch.nn.Sequential(torch.nn.Linear(256, 64, bias=False, device=DEVICE))
            model[0].weight.data.copy_(dense)
            self.assert_same(qt.quantize_model(model, "q4_0")[0].weight.detach(), dense)
            self.assert_close(qt.quantize_model(model, "mxfp8")[0].weight.dequantize(), dense, 0.04)

    def test_pytorchs_own_files(self):
        dense, folder = self.saved("mixtral")
        torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
        (folder / "model.safetensors").unlink()
        expected = logits_of(qt.quantize_model(dense.to(DEVICE), "q5_0"))
        self.assert_same(logits_of(self.load(folder, "q5_0")), expected)
        options = {"quantization_config": qt.QuixiConfig("q5_0"), "dtype": torch.float32, "device": DEVICE}
        self.assert_same(logits_of(qt.load_model(folder, **options)), expected)

    def test_a_format_from_outside_the_tree(self):
        dense, folder = self.saved("mixtral")
        script = f"""
import os, quixicore as qc, quixicore.torch as qt, tiny_models, torch, transformers
os.environ["ROW8_UNPREPARES"] = "1"
qc.add_plugins({str(self.outside_format("unprepare"))!r})
load = transformers.AutoModelForCausalLM.from_pretrained
model = load({str(folder)!r}, quantization_config=qt.QuixiConfig("row8"))
model.save_pretrained({str(self.folder / "out")!r})
model = load({str(self.folder / "out")!r})
torch.save((qt.format_shares(model), tiny_models.logits_of(model)), {str(self.folder / "result")!r})
"""
        subprocess.run(
            [sys.executable, "-c", script],
            check=True,
            cwd=tiny_models.__file__.rpartition("/")[0],
        )
        shares, logits = torch.load(self.folder / "result")
        self.assertGreater(shares["row8"], 0.95)  # It has no embedding kernel, so the table stays dense.
        self.assert_close(logits, logits_of(dense), 0.1)

    def test_the_dense_share_is_reported(self):
        with self.assertLogs("quixicore", "WARNING") as logged:
            self.load(self.saved()[1], "q4_0", rules={"lm_head.*": "keep"})
        self.assertRegex(logged.output[0], r"7\.\d% of the weights of LlamaForCausalLM stayed dense.*lm_head")

    def test_a_wrong_shape_is_refused(self):
        _, folder = self.saved()
        with self.refused(r"is \[256, 352\], but the model wants \[256, 320\]"):
            Causal.from_pretrained(folder, quantization_config=qt.QuixiConfig("q4_0"), intermediate_size=320)

    def test_transformers_own_sharding_is_refused(self):
        dense, folder = self.saved("llama")
        dense.config.distributed_config = transformers.distributed.DistributedConfig(tp_size=2)
        with self.refused("cannot shard packed weights"):
            Causal.from_pretrained(folder, config=dense.config, quantization_config=qt.QuixiConfig("q4_0"))

    def test_what_must_be_f32_stays_so(self):
        tiny_models.tiny_model("deepseek_v3", Causal).save_pretrained(self.folder / "moe")
        tiny_models.tiny_model("t5", transformers.AutoModelForSeq2SeqLM).save_pretrained(self.folder / "t5")
        self.quixi("quantize", "moe", "moe.safetensors", "--format", "q8_0")
        dense = Causal.from_pretrained(self.folder / "moe", dtype=torch.bfloat16)
        for model in (
            self.load(self.folder / "moe", "q8_0", dtype=torch.bfloat16),
            qt.load_model(self.folder / "moe.safetensors", dtype=torch.bfloat16),
        ):
            gate = model.model.layers[1].mlp.gate
            self.assertEqual(
                (gate.e_score_correction_bias.dtype, gate.weight.dtype, model.model.norm.weight.dtype),
                (torch.float32, dense.model.layers[1].mlp.gate.weight.dtype, torch.bfloat16),
            )
        t5 = self.load(
            self.folder / "t5", "q8_0", model_class=transformers.AutoModelForSeq2SeqLM, dtype=torch.float16
        )
        self.assertEqual(t5.encoder.block[0].layer[1].DenseReluDense.wo.weight.dtype, torch.float32)


class Saving(QuantizerCase):
    def test_a_saved_model_comes_back_whole(self):
        for kind, format in (
            ("llama", "q4_K"),
            ("gpt2", "fp8_raw"),
            ("qwen3_moe", "nvfp4"),
            ("gpt_oss", "mxfp4"),
            ("gpt_oss", "fp8_raw"),
        ):
            with self.subTest(kind, format=format):
                model = self.load(
                    self.saved(kind, tie_word_embeddings=True, intermediate_size=128)[1], format
                )
                model.generation_config.eos_token_id = [2, 7]
                model.save_pretrained(out := self.folder / f"{kind}-{format}", max_shard_size="300KB")
                self.assertNotIn("lm_head.weight", qc.Checkpoint(out))
                for other in (self.load(out), qt.load_model(out, device=DEVICE, dtype=torch.float32)):
                    torch.testing.assert_close(other.state_dict(), model.state_dict(), rtol=0, atol=0)
                    self.assertIs(other.lm_head.weight, other.get_input_embeddings().weight)
                    self.assertEqual(other.generation_config.eos_token_id, [2, 7])

    def test_the_command_line_reads_it(self):
        dense, folder = self.saved("gpt_oss")
        self.load(folder, "q8_0").save_pretrained(self.folder / "saved")
        self.assertTrue(self.quixi("run", "saved")["passed"])
        self.quixi("quantize", "saved", "back", "--format", "f32")
        expected = with_decoded_weights(dense, self.folder / "saved").state_dict()
        torch.testing.assert_close(
            load_file(self.folder / "back/model.safetensors"), expected, rtol=0, atol=0
        )

    def test_without_the_package_it_does_not_load(self):
        _, folder = self.saved(intermediate_size=128)
        self.load(folder, "q4_0").save_pretrained(self.folder / "q4_0")
        self.load(folder, "fp8_raw").save_pretrained(self.folder / "fp8_raw")
        self.quixi("quantize", folder, "converted", "--format", "fp8_raw")
        qt.quantize_model(
            tiny_models.tiny_model("qwen3_5", transformers.AutoModelForImageTextToText), "q8_0"
        ).save_pretrained(self.folder / "composite")
        script = """
import transformers
for name in ("q4_0", "fp8_raw", "converted", "composite"):
    for options in ({}, {"ignore_mismatched_sizes": True}):
        try:
            transformers.AutoModelForCausalLM.from_pretrained(name, **options)
        except ValueError as error:
            print(error)
"""
        printed = subprocess.run(
            [sys.executable, "-c", script], cwd=self.folder, capture_output=True, text=True
        ).stdout
        self.assertEqual(printed.count("import quixicore.torch"), 8, printed)
        self.assertGreater(qt.format_shares(self.load(self.folder / "composite"))["q8_0"], 0.9)

    def test_a_second_config_is_refused(self):
        self.load(self.saved()[1], "q8_0").save_pretrained(self.folder / "saved")
        with self.refused("quantized with PackedModelConfig", ValueError):
            self.load(self.folder / "saved", "q4_0")
        model = qt.load_model(self.folder / "saved", quantization_config=qt.QuixiConfig("q4_0"))
        self.assertEqual(set(formats_of(model).values()), {"q4_0"})

    def test_a_head_that_differs_from_its_table_stays_apart(self):
        """flan-t5's config says that they are tied."""
        Seq2Seq = transformers.AutoModelForSeq2SeqLM
        dense = tiny_models.tiny_model("t5", Seq2Seq)
        tensors = {
            name: each.clone() for name, each in dense.state_dict().items() if "embed_tokens" not in name
        }
        folder = self.save(
            tensors | {"lm_head.weight": torch.randn(160, 64)}, json.loads(dense.config.to_json_string())
        )
        model = self.load(folder, "q8_0", model_class=Seq2Seq)
        model.save_pretrained(self.folder / "saved")
        expected = logits_of(with_decoded_weights(Seq2Seq.from_pretrained(folder), self.folder / "saved"))
        for each in (model, self.load(self.folder / "saved", model_class=Seq2Seq)):
            self.assertTrue(
                each.encoder.embed_tokens.weight
                is each.decoder.embed_tokens.weight
                is not each.lm_head.weight
            )
            self.assert_close(logits_of(each), expected, 1e-4 if DEVICE == "cpu" else 1e-2)

    def test_another_class_takes_it(self):
        model = self.load(self.saved("mixtral")[1], "q8_0")
        model.save_pretrained(self.folder / "saved")
        ids = torch.arange(9, device=DEVICE)[None]
        options = {"model_class": transformers.AutoModel, "dtype": torch.float32}
        for base in (
            self.load(self.folder / "saved", **options),
            qt.load_model(self.folder / "saved", device=DEVICE, **options),
        ):
            self.assert_same(base(ids).last_hidden_state, model.model(ids).last_hidden_state)

    def test_a_dense_model_that_shares_the_config_stays_as_it_is(self):
        dense = models.seeded("llama")
        qt.quantize_model(type(dense)(dense.config), "q8_0").save_pretrained(self.folder / "packed")
        self.assertNotIn("quantization_config", dense.config.to_dict())


class AsWeights(QuantizerCase):
    def test_layers_of_a_models_own_classes_are_packed(self):
        for kind in ("falcon", "llama4_text", "gemma3_text", "mamba", "nemotron_h", "olmo"):
            with self.subTest(kind):
                model = tiny_models.tiny_model(kind, Causal).to(DEVICE)
                dense = logits_of(model)
                self.assertGreater(qt.format_shares(qt.quantize_model(model, "q8_0"))["q8_0"], 0.85)
                self.assert_close(logits_of(model), dense, 0.25)
                torch.save(model, file := io.BytesIO())
                for other in (
                    copy.deepcopy(model),
                    torch.load(io.BytesIO(file.getvalue()), weights_only=False),
                ):
                    self.assert_same(logits_of(other), logits_of(model))
                self.assertEqual(
                    (model.bfloat16().dtype, logits_of(model).isfinite().all()), (torch.bfloat16, True)
                )

    def test_a_weight_reads_as_a_tensor(self):
        layer = qt.QuantLinear.from_linear(torch.nn.Linear(64, 32, device=DEVICE), "q8_0").half()
        x = normal(3, 64).half()
        weight, dense = layer.weight, layer.weight.dequantize(torch.float16)
        self.assertEqual(
            (weight.dtype, weight.shape, weight.device, weight.size(1)),
            (dense.dtype, dense.shape, dense.device, 64),
        )
        for read in (
            lambda w: x @ w.T,
            lambda w: w @ x.T,
            lambda w: w[3:5],
            lambda w: 2 * w.float(),
            lambda w: torch.cat([w, w]),
        ):
            self.assert_same(read(weight), read(dense))
        self.assertEqual(weight.dtype, torch.float16)
        self.assert_same(torch.nn.functional.linear(x, weight, layer.bias), layer(x))

    def test_a_write_is_packed_again_or_refused(self):
        weight, values = qt.QuantLinear(64, 32, device=DEVICE, format="q8_0").weight, normal(32, 64)
        weight.data += values
        self.assert_same(weight.dequantize(), qc.quantize(values, "q8_0").dequantize())
        weight.data[:16] = 0
        self.assertEqual(weight.dequantize().any(1).tolist(), [False] * 16 + [True] * 16)
        with self.refused("view of a packed weight cannot be written"):
            weight[20].zero_()

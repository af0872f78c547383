"""Calibrating whole models, in Python and with `quixi quantize`."""

import copy
import json
import math
import os
import shutil
import signal
import subprocess
import sys
import threading

import gguf
import gguf_families
import models
import quixicore as qc
import quixicore.torch as qt
import tokenizers
import torch
import transformers
from every_model import quietly
from support import DEVICE, QUIXI, Case, divergence, llama_cpp_program
from tiny_models import tiny_model

setUpModule = quietly
os.environ["QUIXICORE_PYTHON"] = sys.executable
# Like a real text, ours uses few of the tokens, so a layer's inputs are far from white.
WORDS = 12


def tokens(sequences=16, length=48):
    return torch.randint(3, 3 + WORDS, (sequences, length))


class CalibrationCase(Case):
    def harm(self, dense, packed):
        ids = torch.randint(3, 3 + WORDS, (4, 48), generator=torch.Generator().manual_seed(9))
        return divergence(*(each(ids.to(each.device)).logits for each in (dense, packed)))


class InPython(CalibrationCase):
    def test_each_kind_of_layer_gains(self):
        for kind, changes, only in (
            ("llama", {"tie_word_embeddings": True}, "*"),
            ("gpt2", {}, "*.h.*"),
            ("qwen3_moe", {}, "*.experts.*"),
            ("gpt_oss", {}, "*.experts.*"),
            ("llama4_text", {"num_local_experts": 2, "intermediate_size_mlp": 64}, "*.experts.*"),
        ):
            dense = models.seeded(kind, **changes).to(DEVICE)
            plain, calibrated = (
                qt.quantize_model(copy.deepcopy(dense), "keep", rules={only: "q4_0"}, search=True, **options)
                for options in ({}, {"calibrate": tokens()})
            )
            with self.subTest(kind):
                self.assertEqual(qt.format_shares(plain), qt.format_shares(calibrated))
                self.assertLess(self.harm(dense, calibrated), 0.7 * self.harm(dense, plain))

    def test_experts_that_see_few_tokens_or_none_lose_nothing(self):
        dense = models.seeded("qwen3_moe", num_experts=16).to(DEVICE)
        packed = qt.quantize_model(copy.deepcopy(dense), "q4_0", calibrate=tokens(1, 3))
        exact = dense.model.layers[0].mlp.experts.gate_up_proj
        errors = packed.model.layers[0].mlp.experts.gate_up.dequantize() - exact
        plain = qc.quantize(exact, "q4_0").dequantize() - exact
        self.assertLess((errors.norm(dim=(1, 2)) / plain.norm(dim=(1, 2))).max(), 1.05)

    def test_from_pretrained_gives_the_same_and_it_is_saved(self):
        dense, ids = models.seeded("qwen3_moe"), tokens()
        dense.save_pretrained(self.folder / "dense")
        loaded = transformers.AutoModelForCausalLM.from_pretrained(
            self.folder / "dense", quantization_config=qt.QuixiConfig("q4_K", calibrate=ids)
        )
        loaded.save_pretrained(self.folder / "packed")
        expected = qt.quantize_model(dense, "q4_K", calibrate=ids)(ids).logits
        for each in (loaded, qt.load_model(self.folder / "packed")):
            self.assert_same(each(ids).logits, expected)

    def test_offloaded_blocks_are_calibrated_too(self):
        dense, ids = models.seeded("llama"), tokens()
        dense.save_pretrained(self.folder / "dense")
        places = dict.fromkeys(("model.embed_tokens", "model.layers.0", "model.norm", "lm_head"), "cpu")
        loaded = transformers.AutoModelForCausalLM.from_pretrained(
            self.folder / "dense",
            quantization_config=qt.QuixiConfig("q4_0", calibrate=ids),
            device_map=places | {"model.rotary_emb": "cpu", "model.layers.1": "disk"},
            offload_folder=self.folder / "offloaded",
        )
        self.assert_same(loaded(ids).logits, qt.quantize_model(dense, "q4_0", calibrate=ids)(ids).logits)

    def test_sampling_leaves_the_models_settings_and_the_random_state(self):
        dense = models.seeded("llama", hidden_size=32, intermediate_size=32, num_hidden_layers=1).train()
        dense.config.max_position_embeddings, dense.generation_config.temperature = 16, 0.5
        state = torch.get_rng_state()
        first, second = (qt.quantize_model(copy.deepcopy(dense), "q4_0", calibrate=True) for _ in range(2))
        self.assert_same(torch.get_rng_state(), state)
        self.assertEqual((first.generation_config.temperature, first.training), (0.5, True))
        self.assert_same(first.lm_head.weight.dequantize(), second.lm_head.weight.dequantize())

    def test_a_model_that_needs_more_than_tokens(self):
        dense = tiny_model("t5", transformers.AutoModelForSeq2SeqLM)
        with self.refused("needs more than tokens"):
            qt.quantize_model(dense, "q4_0", calibrate=True)
        given, unseen = ({"input_ids": tokens(), "decoder_input_ids": tokens()} for _ in range(2))
        plain, calibrated = (
            divergence(dense(**unseen).logits, each(**unseen).logits)
            for each in (
                qt.quantize_model(copy.deepcopy(dense), "q4_0", **options)
                for options in ({"search": True}, {"calibrate": given})
            )
        )
        self.assertLess(calibrated, 0.7 * plain)

    def test_a_failure_leaves_the_model_as_it_was(self):
        dense, ids = models.seeded("qwen3_moe"), tokens()
        before, threads = dense(ids).logits, threading.active_count()
        way = dense.config._experts_implementation
        with self.refused("out of range", IndexError):
            qt.quantize_model(dense, "q4_0", calibrate=torch.cat([ids, ids + 1000]))
        norm = dense.model.layers[1].input_layernorm.weight
        kept, norm[0] = norm[0].item(), torch.inf
        with self.refused("inputs of model.layers.1.self_attn.q_proj.weight are not finite"):
            qt.quantize_model(dense, "q4_0", calibrate=ids)
        norm[0] = kept
        self.assert_same(dense(ids).logits, before)
        self.assertEqual((threading.active_count(), dense.config._experts_implementation), (threads, way))
        self.assertFalse(any(each._forward_pre_hooks for each in dense.modules()))

    def test_refusals(self):
        for cause, options in {
            "nowhere is not a file": {"calibrate": "nowhere"},
            "integers": {"calibrate": torch.ones(2, 3)},
            "a row for every sequence": {"calibrate": {"input_ids": tokens(2), "labels": tokens(3)}},
            "not a int": {"calibrate": 5},
            "leave out importance": {"calibrate": True, "importance": {}},
        }.items():
            with self.refused(cause):
                qt.QuixiConfig("q4_0", **options)


class Command(CalibrationCase):
    def setUp(self):
        super().setUp()
        words = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{i}": i for i in range(300)}, "w0"))
        words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
        transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(self.folder / "words")
        self.ids = tokens(2, 512)
        text = "\r\n".join(f"w{i}" for i in self.ids.flatten())
        (self.folder / "text").write_text(text, encoding="utf-8-sig")
        self.calibrate = ("--calibrate", "text", "--tokenizer", "words", "--device", "cpu")

    def test_a_folder_gets_what_python_gives_and_an_importance_matrix(self):
        dense = models.seeded("qwen3_moe")
        dense.save_pretrained(self.folder / "dense")
        words = ("--format", "q4_K", "--write-importance", "importance.gguf", "--tensor", "*q_proj*=nvfp4")
        report = self.quixi("quantize", "dense", "packed", *words, *self.calibrate)
        plain = {each["name"] for each in report["tensors"] if each["error"] and not each["calibrated"]}
        self.assertEqual(plain, {"model.embed_tokens.weight"})
        self.assertFalse((self.folder / "packed.unfinished").exists())

        seen, path = [], models.write_gguf(dense, self.folder / "dense.gguf")
        hook = dense.model.layers[1].self_attn.o_proj.register_forward_pre_hook(
            lambda _, x: seen.append(x[0])
        )
        dense(self.ids)
        hook.remove()
        written = models.decoded_tensors(self.folder / "importance.gguf")
        self.assert_close(written["blk.1.attn_output.weight.in_sum2"][0], seen[0].square().sum((0, 1)))
        self.assertEqual(written["blk.1.attn_output.weight.counts"].item(), 1024)
        self.assertEqual(written["blk.0.ffn_up_exps.weight.counts"].sum(), 2 * 1024)
        for source, stacks in (("dense", 2 * 3 * 4), (path, 2 * 3)):
            again = self.quixi(
                "quantize", source, "o", "--format", "q4_0", "--importance", words[3], "--dry-run"
            )
            self.assertEqual(sum(each["importance"] for each in again["tensors"]), 2 * 4 + 1 + stacks)
        if program := llama_cpp_program("llama-quantize"):
            theirs = [program, "--imatrix", words[3], path, "theirs.gguf", "IQ2_XS"]
            subprocess.run(theirs, cwd=self.folder, check=True, capture_output=True)

        qt.quantize_model(dense, "q4_K", rules={"*q_proj*": "nvfp4"}, calibrate=self.ids)
        self.assert_same(qt.load_model(self.folder / "packed")(self.ids).logits, dense(self.ids).logits)

    def test_a_packed_gguf_whose_rows_and_columns_are_reordered(self):
        dense = models.seeded("qwen3_5_moe_text")
        path = gguf_families.write(dense, self.folder / "q8_0.gguf", merged=True)
        words = ("--format", "keep", "--tensor", "*ssm_out*=q4_0", "--tensor", "*_exps*=q4_0", "--search")
        words += ("--tensor", "*attn_qkv_gate*=q4_0")
        self.quixi("quantize", path, "plain.gguf", *words)
        report = self.quixi("quantize", path, "calibrated.gguf", *words, *self.calibrate)
        self.assertTrue(all(each["calibrated"] for each in report["tensors"] if each["type"] == "q4_0"))
        plain, calibrated = (qt.load_model(self.folder / name) for name in ("plain.gguf", "calibrated.gguf"))
        self.assertLess(self.harm(dense, calibrated), 0.7 * self.harm(dense, plain))

    def test_a_strangers_format_that_has_only_an_encoder_and_a_decoder(self):
        dense, plugins = models.seeded("gpt2", hidden_size=64), self.outside_format()
        dense.save_pretrained(self.folder / "dense")
        environment = os.environ | {"QUIXICORE_PLUGIN_PATH": str(plugins)}
        words = ("dense", "packed", "--format", "keep", "--tensor", "*c_attn.weight=row8", *self.calibrate)
        done = self.run_quixi("quantize", *words, "--json", env=environment)
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertEqual(sum(each["calibrated"] for each in json.loads(done.stdout)["tensors"]), 2)

    def test_it_goes_on_after_an_interruption_and_only_with_the_same_text(self):
        path = models.write_gguf(models.seeded("llama", num_hidden_layers=6), self.folder / "dense.gguf")
        words = ("--format", "iq3_s", *self.calibrate)
        command = [QUIXI, "quantize", path, "out.gguf", *words]
        with subprocess.Popen(command, cwd=self.folder, stderr=subprocess.PIPE, text=True) as running:
            next(line for line in running.stderr if "rounded 7 of 43" in line)
            running.send_signal(signal.SIGKILL)
            running.stderr.read()  # It ends when Python has.
        self.assertFalse((self.folder / "out.gguf").exists())
        shutil.copytree(self.folder / "out.gguf.unfinished", self.folder / "whole.gguf.unfinished")
        (self.folder / "out.gguf.unfinished/notes").write_text("mine")
        self.assertRegex(self.run_quixi(*command[1:]).stderr, r"going on from \d+ tensors")
        self.assertEqual([each.name for each in (self.folder / "out.gguf.unfinished").iterdir()], ["notes"])

        (self.folder / "text").write_text((self.folder / "text").read_text("utf-8-sig") + " ")
        self.assertNotIn("going on", self.run_quixi("quantize", path, "whole.gguf", *words).stderr)
        self.assertEqual(*((self.folder / name).read_bytes() for name in ("out.gguf", "whole.gguf")))

    def test_bits_go_where_they_matter(self):
        dense = models.seeded("qwen3_moe")
        dense.model.layers[1].self_attn.o_proj.weight *= 1e-3
        path = models.write_gguf(dense, self.folder / "dense.gguf")
        words = ("--bits", 4.3, "--tensor", "*0.attn_k.*=q8_0", "--tokens", 512, "--device", "cpu")
        report = self.quixi("quantize", path, "out.gguf", *words)
        self.assertTrue(4.25 < report["bits_per_weight"] <= 4.3, report["bits_per_weight"])
        bits = {
            each.name: 8 * each.n_bytes / each.n_elements
            for each in gguf.GGUFReader(self.folder / "out.gguf").tensors
        }
        self.assertEqual(bits["blk.0.attn_k.weight"], 8.5)
        self.assertFalse({each["type"] for each in report["tensors"]} & {"q1_0", "q2_0", "nvfp4_gguf"})
        self.assertLess(bits["blk.1.attn_v.weight"] + 2, bits["blk.0.attn_v.weight"])
        self.assertEqual(bits["blk.0.ffn_gate_exps.weight"], bits["blk.0.ffn_up_exps.weight"])

        before = self.contents()
        plan = self.quixi("quantize", path, "other.gguf", *words, "--dry-run")
        self.assertEqual((plan["bytes"], self.contents()), (report["bytes"], before))

    def test_a_matrix_that_has_no_gradient_gets_its_share_of_the_bits(self):
        tiny_model("deepseek_v32", transformers.AutoModelForCausalLM).save_pretrained(self.folder / "dense")
        report = self.quixi("quantize", "dense", "out", "--bits", 6, "--tokens", 32, "--dry-run")
        pickers = [each for each in report["tensors"] if each["name"].endswith("indexer.wk.weight")]
        self.assertGreater(min(8 * each["bytes"] / math.prod(each["shape"]) for each in pickers), 4)

    def test_refusals(self):
        models.write_gguf(models.seeded("llama"), self.folder / "dense.gguf")
        start, q4 = ("quantize", "dense.gguf", "out.gguf"), ("--format", "q4_0")
        for cause, words in {
            "--tokens needs --calibrate": (*q4, "--tokens", 99),
            "--write-importance needs --calibrate": (*q4, "--write-importance", "i"),
            "--tokenizer needs a text": ("--calibrate", *q4, "--tokenizer", "words"),
            "leave out --importance": (*q4, "--calibrate", "--importance", "i"),
            "no --format": (*q4, "--bits", 4),
            'such as 4.3, not "4,3"': ("--bits", "4,3"),
        }.items():
            self.quixi_refuses(cause, *start, *words, status=2)
        for cause, words in {
            "nowhere is not a file": (*q4, "--calibrate", "nowhere"),
            r"too few; this model needs at least \d\.\d\d": ("--bits", 0.5),
            "part of the output": (*q4, "--calibrate", "--write-importance", "out.gguf"),
            "text.* input": (*q4, *self.calibrate, "--write-importance", "text"),
            "nothing to do": ("--format", "keep", "--calibrate"),
            "needs a tokenizer": (*q4, "--calibrate", "text"),
        }.items():
            self.quixi_refuses(cause, *start, *words)
        for cause, setting in (("cannot start nowhere", "QUIXICORE_PYTHON"), ("pip install", "PYTHONPATH")):
            self.quixi_refuses(cause, *start, *q4, "--calibrate", env=os.environ | {setting: "nowhere"})
        self.assertFalse((self.folder / "out.gguf.unfinished").exists())

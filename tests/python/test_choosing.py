"""Choosing a format or a mix, and measuring the choice."""

import json
import math
import os
import sys

import models
import quixicore.torch as qt
import tokenizers
import torch
import transformers
from support import ROOT, Case

WITH_PYTHON = os.environ | {"QUIXICORE_PYTHON": sys.executable}


class Names(Case):
    def test_formats_are_sorted_by_their_figures(self):
        for order, key in (("bits", "bits_per_weight"), ("error", "error"), ("speed", "microseconds")):
            figures = [each[key] for each in self.quixi("list", "formats", "--sort", order)]
            self.assertEqual(
                figures, sorted(figures, key=lambda figure: math.inf if figure is None else figure)
            )
            self.assertGreater(len(set(figures)), 10)
        self.assertRegex(self.run_quixi("list", "formats").stdout, r"\nq4_K +4\.50 +\d\.\d% +\d+\.\d ")
        self.quixi_refuses("did you mean .speed", "list", "formats", "--sort", "sped", status=2)

    def test_the_figures_are_the_baselines(self):
        sys.path.append(str(ROOT))
        from bench.reports.figures import Baseline
        from bench.reports.tables import measured_formats

        (folder,) = (ROOT / "bench/baselines").iterdir()
        self.assertEqual(
            measured_formats(Baseline(folder)), (ROOT / "hosttools/model/data/measured.jsonc").read_text()
        )

    def test_familiar_names_lead_somewhere(self):
        for name, advice in {
            "INT4": "q4_K",
            "awq": "quixi import",
            "gptq": "quixi import",
            "nf4": "iq4_nl",
            "q4_k_m": "--mix Q4_K_M",
        }.items():
            self.quixi_refuses(advice, "run", "--format", name)
            self.quixi_refuses(advice, "info", name)
            with self.refused(advice):
                qt.quantize_model(torch.nn.Sequential(torch.nn.Linear(32, 32)), name)

    def test_a_gpu_by_its_name(self):
        names = {
            "H100": 90,
            "NVIDIA H200": 90,
            "GH200": 90,
            "A100-SXM4-80GB": 80,
            "NVIDIA GeForce RTX 4090": 89,
            "3090": 86,
        }
        names |= {
            "L40S": 89,
            "RTX 6000 Ada": 89,
            "RTX A6000": 86,
            "a10g": 86,
            "B200": 100,
            "rtx5080": 120,
            "RTX PRO 6000": 120,
        }
        for name, arch in names.items():
            words = ("explain", "qgemm", "--format", "q4_0", "-n", 64, "-k", 64, "--json", "--arch")
            by_name, by_number = (self.run_quixi(*words, each) for each in (name, f"sm{arch}"))
            self.assertEqual((by_name.stdout, by_name.stderr), (by_number.stdout, by_number.stderr), name)

    def test_the_nearest_format_is_suggested(self):
        (self.folder / "values").write_bytes(bytes(4 * 576))
        for wanted, nearest in (
            ("q4_K", "iq4_nl or nvfp4_gguf or q4_0"),
            ("q6_K", "affine6 or mxfp6"),
            ("q5_K", "q5_0"),
        ):
            self.quixi_refuses(
                f"576.*; {nearest}.* would fit", "pack", "--format", wanted, "--cols", 576, "values", "packed"
            )


class Mixes(Case):
    def types(self, source, *words):
        return {
            each["name"]: each["type"] for each in self.quixi("quantize", source, "out", *words)["tensors"]
        }

    def test_a_folder_gets_the_types_that_its_gguf_does(self):
        for kind in ("llama", "qwen3_moe"):
            model = models.seeded(kind, num_hidden_layers=9)
            model.save_pretrained(self.folder / kind)
            path = models.write_gguf(model, self.folder / f"{kind}.gguf")
            for mix in ("Q4_K_M", "Q3_K_M", "IQ3_XS"):
                of_folder, of_file = (self.types(each, "--mix", mix, "--dry-run") for each in (kind, path))
                for ours, theirs in (
                    ("v_proj", "attn_v"),
                    ("q_proj", "attn_q"),
                    ("o_proj", "attn_output"),
                    ("down_proj", "ffn_down"),
                ):
                    for layer in range(9):
                        found = [
                            {
                                each
                                for name, each in types.items()
                                if f"{layers}.{layer}." in name and part in name and "norm" not in name
                            }
                            for types, layers, part in ((of_folder, "layers", ours), (of_file, "blk", theirs))
                        ]
                        self.assertEqual(len(found[1]), 1)
                        self.assertEqual(*found, (kind, mix, layer, ours))

    def test_a_dry_run_foretells_the_file_and_writes_nothing(self):
        path = models.write_gguf(models.seeded("llama"), self.folder / "model.gguf")
        words = ("quantize", path, "out.gguf", "--format", "Q4_K_M", "--tensor", "*attn_q*=q8_0")
        before = self.contents()
        plan = self.quixi(*words, "--dry-run")
        self.assertEqual((self.contents(), plan["error"]), (before, None))
        done = self.quixi(*words)
        self.assertEqual(plan["bytes"], (self.folder / "out.gguf").stat().st_size)
        self.assertEqual(
            *([(each["name"], each["type"]) for each in report["tensors"]] for report in (plan, done))
        )
        self.assertEqual({each["type"] for each in done["tensors"] if "attn_q" in each["name"]}, {"q8_0"})

    def test_refusals(self):
        self.save({"layer.weight": torch.ones(4, 256)})
        self.quixi_refuses(
            "needs the number of layers", "quantize", "in", "out.safetensors", "--mix", "Q4_K_M"
        )
        self.quixi_refuses('unknown mix "Q4_K_X"', "quantize", "in", "out", "--mix", "Q4_K_X")
        self.quixi_refuses("not both", "quantize", "in", "out", "--mix", "Q4_0", "--format", "q4_0", status=2)


class Comparing(Case):
    def setUp(self):
        super().setUp()
        self.model = models.seeded("llama").requires_grad_(False)
        self.model.save_pretrained(self.folder / "dense")
        self.quixi("quantize", "dense", "packed", "--format", "q4_0")

    def compare(self, *words):
        done = self.run_quixi("compare", *words, "--device", "cpu", "--json", env=WITH_PYTHON)
        self.assertEqual(done.returncode, 0, done.stderr)
        return json.loads(done.stdout)

    def test_the_figures_of_a_text(self):
        size = self.model.config.vocab_size
        words = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{i}": i for i in range(size)}, "w0"))
        words.pre_tokenizer = tokenizers.pre_tokenizers.Split(" ", "removed")
        transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(self.folder / "dense")
        ids = torch.randint(size, (6, 20))
        (self.folder / "text").write_text(
            " ".join(f"w{i}" for i in [*ids.flatten(), 1]), encoding="utf-8-sig"
        )
        result = self.compare("dense", "packed", "--text", "text", "--length", 20)

        p, q = (
            each(ids).logits[:, :-1].double().log_softmax(-1)
            for each in (self.model, qt.load_model(self.folder / "packed"))
        )
        divergences = (p.exp() * (p - q)).sum(-1).mean(1)
        expected = {
            "tokens": 6 * 19,
            "kl": divergences.mean(),
            "kl_error": divergences.std() / 6**0.5,
            "top1_agreement": (p.argmax(-1) == q.argmax(-1)).double().mean(),
            "dense_perplexity": self.model(ids, labels=ids).loss.exp(),
            "perplexity": (-q.gather(2, ids[:, 1:, None])).mean().exp(),
        }
        self.assertGreater(result["kl"], 0)
        for name, value in expected.items():
            self.assertAlmostEqual(result[name] / float(value), 1, 3, name)

    def test_a_model_is_no_distance_from_itself_on_sampled_text(self):
        result = self.compare("packed", "packed", "--tokens", 40)
        self.assertEqual(
            (result["kl"], result["top1_agreement"], result["perplexity_ratio"], result["tokens"]),
            (0, 1, 1, 38),
        )

    def test_refusals(self):
        (self.folder / "text").write_text("a b c")
        self.quixi_refuses(
            "needs a tokenizer", "compare", "dense", "packed", "--text", "text", env=WITH_PYTHON
        )
        self.quixi_refuses(
            "cannot start nowhere",
            "compare",
            "dense",
            "packed",
            env=os.environ | {"QUIXICORE_PYTHON": "nowhere"},
        )
        self.quixi_refuses("pip install", "compare", "dense", "packed", env=WITH_PYTHON | {"PYTHONPATH": ""})

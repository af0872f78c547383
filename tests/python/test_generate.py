"""quixi generate on small seeded models, against transformers with the same decoded weights."""

import os
import shutil
from pathlib import Path

import models
import numpy as np
import quixicore as qc
import torch
from support import DEVICE, QUIXI, Case, divergence
from test_loading import VARIANTS

MOST_DIVERGENCE = 1e-3


def prompt_options(*prompts):
    return [word for prompt in prompts for word in ("--tokens", ",".join(map(str, prompt)))]


class GenerateCase(Case):
    def generate(self, model, prompts, *options, device=DEVICE):
        return self.quixi("generate", model, *prompt_options(*prompts), "--device", device, *options)[
            "tokens"
        ]

    def logits(self, model, prompt, *options, device=DEVICE):
        self.generate(model, [prompt], "-n", 0, "--logits", "logits.f32", *options, device=device)
        return torch.from_numpy(np.fromfile(self.folder / "logits.f32", np.float32)).view(len(prompt), -1)

    def check(self, model, reference, prompt):
        logits = self.logits(model, prompt)
        found = divergence(reference(torch.tensor([prompt])).logits[0], logits)
        self.assertLess(found, MOST_DIVERGENCE)
        if DEVICE != "cpu":
            self.assertLess(divergence(self.logits(model, prompt, device="cpu"), logits), MOST_DIVERGENCE)
        return found

    def check_greedy(self, reference, prompt, tokens):
        """Rounding may decide between two that nearly tie."""
        logits = reference(torch.tensor([prompt + tokens[:-1]])).logits[0, len(prompt) - 1 :]
        self.assertLess((logits.amax(1) - logits[range(len(tokens)), tokens]).max(), 0.03)


class Seeded(GenerateCase):
    def quantized(self, kind="llama", rules=(), edit=None, **changes):
        dense = models.seeded(kind, **changes)
        models.write_gguf(dense, self.folder / "f16.gguf", edit)
        self.quixi(
            "quantize",
            "f16.gguf",
            "model.gguf",
            "--format",
            "q4_K",
            *(word for rule in rules for word in ("--tensor", rule)),
        )
        return models.adopt_weights(dense, models.decoded_tensors(self.folder / "model.gguf"))

    def prompt(self, length):
        return torch.randint(300, (length,)).tolist()

    def test_each_architecture(self):
        for kind, changes in VARIANTS:
            with self.subTest(kind, **changes):
                reference = self.quantized(kind, ["*attn_v*=q6_K"], **changes)
                prompt = models.clearly_routed_ids(reference, 1, 300)[0].tolist()
                self.check("model.gguf", reference, prompt)
                self.check_greedy(
                    reference, prompt[:5], self.generate("model.gguf", [prompt[:5]], "-n", 20)[0]
                )

    def test_any_mix_of_formats_and_dense_tensors(self):
        for rules in (
            ["*.0.ffn_up*=q8_0", "*.1.attn_k*=keep"],
            ["*=f16"],
            ["output*=f32", "*ffn_down*=bf16"],
        ):
            reference, prompt = self.quantized("qwen2", rules), self.prompt(20)
            self.check("model.gguf", reference, prompt)
            self.check_greedy(reference, prompt, self.generate("model.gguf", [prompt], "-n", 4)[0])

    def test_a_format_with_planes(self):
        reference = self.quantized()
        self.quixi("quantize", "f16.gguf", "planes.safetensors", "--format", "nvfp4")
        stored = qc.Checkpoint(self.folder / "planes.safetensors", "torch")
        decoded = {
            name: each.dequantize() if isinstance(each, qc.Weights) else each for name, each in stored.items()
        }
        self.check("planes.safetensors", models.adopt_weights(reference, decoded), self.prompt(20))

    def test_a_batch_of_uneven_prompts(self):
        reference = self.quantized(num_hidden_layers=1)
        prompts = [self.prompt(length) for length in (1, 2100, 16, 15)]  # One is prefilled in two parts.
        for prompt, tokens in zip(prompts, self.generate("model.gguf", prompts, "-n", 18), strict=True):
            self.assertEqual(len(tokens), 18)
            self.check_greedy(reference, prompt, tokens)

    def test_bf16(self):
        reference, prompt = self.quantized(), self.prompt(30)
        logits = self.logits("model.gguf", prompt, "--dtype", "bf16")
        self.assert_close(
            logits, reference(torch.tensor([prompt])).logits[0], 0.03
        )  # 1e-2 for each of many roundings

    def test_draws_follow_the_model(self):
        logits = self.quantized(num_hidden_layers=1)(torch.tensor([[7]])).logits[0, 0] / 0.5
        ranked, order = logits.softmax(0).sort(descending=True)
        kept_by = {
            (): 300,
            ("--top-k", 5): 5,
            ("--top-p", 0.3): int((ranked.cumsum(0) < 0.3).sum()) + 1,
            ("--min-p", 0.3): int((ranked >= 0.3 * ranked[0]).sum()),
        }
        for options, kept in kept_by.items():
            draws = self.generate("model.gguf", [[7]] * 600, "-n", 1, "--temperature", 0.5, *options)
            counts = torch.tensor(draws).flatten().bincount(minlength=300)[order]
            expected = 600 * ranked[:kept] / ranked[:kept].sum()
            self.assertEqual(counts[kept:].sum(), 0)
            self.assertLess(((counts[:kept] - expected).abs() / (expected + 1).sqrt()).max(), 5)
        runs = [self.generate("model.gguf", [[7]], "--seed", seed) for seed in (1, 1, 2)]
        self.assertTrue(runs[0] == runs[1] != runs[2])

    def test_it_stops_at_the_end_token(self):
        self.quantized()
        [tokens] = self.generate("model.gguf", [[5]], "-n", 8)
        self.quantized(edit=lambda writer: writer.add_eos_token_id(tokens[3]))
        self.assertEqual(self.generate("model.gguf", [[5]], "-n", 8), [tokens[: tokens.index(tokens[3]) + 1]])
        printed = self.run_quixi(
            "generate", "model.gguf", "--tokens", "[5]", "-n", 8, "--ignore-eos", "--device", DEVICE
        ).stdout
        self.assertEqual(printed, ",".join(map(str, tokens)) + "\n")

    def test_faults_are_found_before_any_work(self):
        words = ("generate", "f16.gguf", "--tokens", "1,2", "--logits", "logits.f32", "--device", DEVICE)
        for pattern, kind, edit in (
            (
                'the architecture "gemma" is not supported',
                "llama",
                lambda writer: writer.add_string("general.architecture", "gemma"),
            ),
            (
                "blk.1.ffn_up.weight is missing",
                "llama",
                lambda writer: writer.tensors[0].pop("blk.1.ffn_up.weight"),
            ),
            (
                "llama.block_count is missing",
                "llama",
                lambda writer: writer.kv_data[0].pop("llama.block_count"),
            ),
            (
                r"attn_k.weight is \[128, 256\], but the metadata calls for \[64, 256\]",
                "llama",
                lambda writer: writer.add_head_count_kv(1),
            ),
            (
                'no use for the tensor "sinks"',
                "llama",
                lambda writer: writer.add_tensor("sinks", np.ones(4, np.float32)),
            ),
            ("experts of blk.0.* must be quantized", "mixtral", None),
        ):
            models.write_gguf(models.seeded(kind), self.folder / "f16.gguf", edit)
            self.quixi_refuses(pattern, *words)

    def test_requests_that_cannot_be_met(self):
        self.quantized(edit=lambda writer: writer.add_context_length(1 << 24))
        words = ("generate", "model.gguf", "--device", DEVICE, "--tokens")
        self.quixi_refuses("token 300 is outside the vocabulary of 300", *words, "1,300")
        self.quixi_refuses("pass the model's context", *words, "1", "-n", 1 << 24)
        self.quixi_refuses(
            r"need \d+ MiB, but .* has only", *words, "1", *prompt_options(*[[1]] * 300), "-n", 16_000_000
        )
        self.quixi_refuses('not "x"', *words, "1,x", status=2)
        self.quixi_refuses("from 0 to 1", *words, "1", "--top-p", 2, status=2)

    def test_a_missing_plugin_is_named(self):
        self.quantized()
        prefix = Path(QUIXI).resolve().parents[1]
        for missing, pattern in (
            ("q4_K.yaml", "type Q4_K, which no plugin provides"),
            ("norms.yaml", "rms_norm"),
        ):
            (self.folder / missing / "quixicore").mkdir(parents=True)
            shutil.copy(prefix / "lib/libquixicore.so.1", self.folder / missing)
            for file in (prefix / "lib/quixicore").iterdir():
                if file.name != missing:
                    (self.folder / missing / "quixicore" / file.name).symlink_to(file)
            done = self.run_quixi(
                "generate",
                "model.gguf",
                "--tokens",
                "1",
                env=os.environ | {"LD_PRELOAD": str(self.folder / missing / "libquixicore.so.1")},
            )
            self.assertEqual(done.returncode, 1)
            self.assertIn(pattern, done.stderr)

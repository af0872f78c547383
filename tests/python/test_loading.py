"""Checkpoints load into transformers models with their weights still packed."""

import models
import quixicore.torch as qt
import schemes
import torch
from safetensors.torch import load_file
from schemes import Integers
from support import DEVICE, Case, divergence

YARN = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 4.0, "original_max_position_embeddings": 1024}
LLAMA3 = YARN | {
    "rope_type": "llama3",
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
VARIANTS = [
    *((kind, {}) for kind in models.ARCHITECTURES),
    ("llama", {"tie_word_embeddings": True, "attention_bias": True, "rope_parameters": LLAMA3}),
    ("llama", {"rope_parameters": {"rope_type": "linear", "rope_theta": 1e4, "factor": 4.0}}),
    ("qwen2", {"rope_parameters": YARN}),
]


def imported(case, kind, pack, **changes):
    """Gives a folder in which `pack` made each projection, and the model with those weights."""
    models.seeded(kind, intermediate_size=256, **changes).save_pretrained(case.folder / "dense")
    dense, packed = load_file(case.folder / "dense/model.safetensors"), {}
    for name, tensor in dense.items():
        if not name.endswith("_proj.weight"):
            packed[name] = tensor
            continue
        parts, settings, dense[name] = pack(*tensor.shape)
        packed |= {name.removesuffix("weight") + part: each for part, each in parts.items()}
    expected = models.transformers.AutoModelForCausalLM.from_pretrained(case.save(dense, name="dense"))
    return case.save(packed, expected.config.to_dict() | {"quantization_config": settings}), expected


class Loading(Case):
    def check(self, path, expected, packed_share=0.99):
        model = qt.load_model(path, device=DEVICE, dtype=torch.float32)
        ids = models.clearly_routed_ids(expected, 2, 40)
        self.assertGreater(1 - qt.format_shares(model)["dense"], packed_share)
        self.assertLess(
            divergence(expected(ids).logits, model(ids.to(DEVICE)).logits), 1e-8 if DEVICE == "cpu" else 1e-3
        )
        return model

    def test_gguf_of_each_architecture(self):
        for kind, changes in VARIANTS:
            with self.subTest(kind, **changes):
                dense = models.seeded(kind, **changes)
                models.write_gguf(dense, self.folder / "f16.gguf")
                self.check(
                    self.folder / "f16.gguf",
                    models.adopt_weights(dense, models.decoded_tensors(self.folder / "f16.gguf")),
                    -1,
                )
                for out in ("out.gguf", "out.safetensors"):
                    self.quixi("quantize", "f16.gguf", out, "--format", "q4_K")
                    self.check(
                        self.folder / out,
                        models.adopt_weights(dense, models.decoded_tensors(self.folder / "out.gguf")),
                    )

    def test_a_quantized_folder_is_the_quantized_model(self):
        for kind in ("llama", "gpt2", "mixtral", "qwen3_moe"):
            with self.subTest(kind):
                dense = models.seeded(kind, max_position_embeddings=64, tie_word_embeddings=True)
                dense.save_pretrained(self.folder / kind)
                self.quixi("quantize", kind, "out.safetensors", "--format", "q5_1")
                model = self.check(self.folder / "out.safetensors", qt.quantize_model(dense, "q5_1"), 0.97)
                self.assertIs(model.lm_head.weight, model.get_input_embeddings().weight)

    def test_a_packed_model_that_saved_itself(self):
        for kind in ("llama", "gpt2", "mixtral", "gpt_oss"):
            with self.subTest(kind):
                dense = models.seeded(
                    kind,
                    max_position_embeddings=131072 if kind == "gpt_oss" else 64,
                    tie_word_embeddings=True,
                )
                qt.quantize_model(dense, "nvfp4").save_pretrained(self.folder / kind)
                self.check(self.folder / kind, dense, 0.97)

    def test_dense_experts_stay_dense(self):
        dense = models.seeded("qwen3_moe")
        dense.save_pretrained(self.folder / "dense")
        self.check(self.folder / "dense", dense, -1)

    def test_imported_schemes(self):
        for kind, pack in (
            ("llama", lambda *shape: schemes.gptq(Integers(*shape, 128, act_order=True))),
            ("qwen2", lambda *shape: schemes.fp8(*shape, "channel")),
            ("qwen3_moe", lambda *shape: schemes.awq(Integers(*shape, 32))),
            ("qwen3_moe", lambda *shape: schemes.nvfp4(*shape, divides=True)),  # Gate and up differ in scale.
        ):
            with self.subTest(kind):
                self.check(*imported(self, kind, pack), packed_share=0.8)

    def test_gpt_oss(self):
        dense = models.seeded("gpt_oss", max_position_embeddings=131072)
        tensors, settings = schemes.with_mxfp4_experts(dense)
        self.check(self.save(tensors, dense.config.to_dict() | {"quantization_config": settings}), dense, 0.7)

    def test_what_is_missing_is_named(self):
        dense = models.seeded("llama")
        tensors, config = dense.state_dict(), dense.config.to_dict()
        with self.refused("no config.json"):
            qt.load_model(self.save(tensors))
        with self.refused(r"lm_head.weight is \[300, 256\], but the model wants \[301, 256\]"):
            qt.load_model(self.save(tensors, config | {"vocab_size": 301}))
        del tensors["model.norm.weight"]
        with self.refused("has no model.norm.weight"):
            qt.load_model(self.save(tensors, config))

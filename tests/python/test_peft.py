"""LoRA on packed models."""

import unittest
from importlib.util import find_spec

import quixicore.torch as qt
import torch
from every_model import quietly, with_decoded_weights
from support import DEVICE
from test_quantizer import QuantizerCase, formats_of
from tiny_models import logits_of

setUpModule = quietly
LIMIT = 1e-4 if DEVICE == "cpu" else 2e-2


@unittest.skipUnless(find_spec("peft"), "PEFT is not installed")
class Lora(QuantizerCase):
    def adapted(self, model, **settings):
        import peft

        torch.manual_seed(3)
        return peft.get_peft_model(
            model, peft.LoraConfig(**{"target_modules": ["q_proj", "v_proj"]} | settings)
        )

    def test_gradients_are_the_dense_models(self):
        ids = torch.randint(300, (2, 9), device=DEVICE)
        for kind in ("llama", "qwen3_moe", "gpt_oss"):
            with self.subTest(kind):
                dense, folder = self.saved(kind)
                packed = self.load(folder, "q8_0")
                packed.save_pretrained(self.folder / "saved")
                gradients = []
                for base in (packed, with_decoded_weights(dense, self.folder / "saved").to(DEVICE)):
                    model = self.adapted(base, init_lora_weights=False)
                    model(ids, labels=ids).loss.backward()
                    gradients.append(
                        torch.cat([each.grad.flatten() for each in model.parameters() if each.requires_grad])
                    )
                self.assert_close(*gradients, LIMIT)

    def test_it_learns(self):
        model = self.adapted(self.load(self.saved("mixtral")[1], "q4_K"))
        ids = torch.randint(300, (1, 9), device=DEVICE)
        model.gradient_checkpointing_enable()
        optimizer = torch.optim.Adam(
            [each for each in model.train().parameters() if each.requires_grad], 0.02
        )
        losses = []
        for _ in range(15):
            optimizer.zero_grad()
            losses.append(model(ids, labels=ids).loss)
            losses[-1].backward()
            optimizer.step()
        self.assertLess(losses[-1], 0.3 * losses[0])

    def test_merging_packs_again(self):
        _, folder = self.saved()
        for safe in (False, True):
            base = self.load(folder, "q8_0")
            before, formats = logits_of(base), formats_of(base)
            model = self.adapted(
                base, init_lora_weights=False, target_modules=["q_proj", "down_proj", "embed_tokens"]
            )
            layer = base.model.layers[0].mlp.down_proj
            exact = layer.weight.dequantize() + layer.get_delta_weight("default")
            expected = logits_of(model.eval())
            merged = model.merge_and_unload(safe_merge=safe)
            self.assertEqual(formats_of(merged), formats)
            self.assert_close(merged.model.layers[0].mlp.down_proj.weight.dequantize(), exact.detach(), 0.007)
            self.assertLess((logits_of(merged) - expected).norm(), 0.05 * (before - expected).norm())
            merged.save_pretrained(self.folder / "merged")
            self.assert_same(logits_of(self.load(self.folder / "merged")), logits_of(merged))

    def test_a_layer_that_is_trained_whole_must_be_dense(self):
        _, folder = self.saved()
        with self.refused("modules_to_save names a QuantLinear"):
            self.adapted(self.load(folder, "q8_0"), modules_to_save=["lm_head"])
        base = self.load(folder, "q8_0", rules={"lm_head.weight": "keep"})
        self.adapted(base, modules_to_save=["lm_head"])
        self.assertTrue(base.lm_head.modules_to_save.default.weight.requires_grad)

    def test_an_adapter_saves_and_loads(self):
        self.load(self.saved()[1], "q4_0").save_pretrained(self.folder / "base")
        model = self.adapted(
            qt.load_model(self.folder / "base", device=DEVICE, dtype=torch.float32), init_lora_weights=False
        )
        model.save_pretrained(self.folder / "adapter")
        self.assert_close(logits_of(self.load(self.folder / "adapter")), logits_of(model.eval()), 1e-5)

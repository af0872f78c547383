"""activations="int8" in PyTorch, transformers and quixi generate."""

import copy
import pickle

import models
import quixicore as qc
import quixicore.torch as qt
import torch
from support import DEVICE, Case, divergence, normal
from test_generate import GenerateCase
from transformers import AutoModelForCausalLM

MOST_DIVERGENCE = 5e-3


class Layers(Case):
    def layer(self, rows=64, format="q4_K"):
        layer = qt.QuantLinear.from_linear(torch.nn.Linear(256, rows, device=DEVICE), format)
        qt.set_activations(layer, "int8")
        return layer

    def product(self, layer, x, activations):
        return qc.qgemm(x, layer.weight.weights, bias=layer.bias.detach(), activations=activations)

    def test_over_16_tokens_take_int8_on_every_path(self):
        layer = self.layer()
        compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
        for tokens, activations in ((16, "auto"), (17, "int8")):
            x = normal(tokens, 256)
            expected = self.product(layer, x, activations)
            self.assertFalse(expected.equal(self.product(layer, x, "auto" if tokens > 16 else "int8")))
            self.assert_same(layer(x).detach(), expected)
            with torch.no_grad():
                for each in (layer, compiled, pickle.loads(pickle.dumps(layer))):
                    self.assert_same(each(x[None])[0], expected)

    def test_layers_share_a_launch_only_with_their_like(self):
        layers, x = [self.layer(), self.layer(32), self.layer(96)], normal(20, 256)
        qt.set_activations(layers[1], "auto")
        with torch.no_grad():
            found = torch.compile(lambda x: [layer(x) for layer in layers], fullgraph=True)(x)
            for layer, y in zip(layers, found, strict=True):
                self.assert_close(y, layer(x), 1e-5)

    def test_another_word_is_refused(self):
        for call in (
            lambda: qt.set_activations(self.layer(), "fp8"),
            lambda: qt.QuixiConfig("q4_K", activations="fp8"),
            lambda: qt.quantize_model(models.seeded("llama"), "q4_K", activations="fp8"),
        ):
            with self.refused('must be "auto" or "int8"'):
                call()


class Models(GenerateCase):
    @torch.no_grad()
    def test_transformers(self):
        for kind in ("llama", "mixtral"):
            with self.subTest(kind):
                dense = models.seeded(kind)
                dense.save_pretrained(self.folder / kind)
                usual = qt.quantize_model(copy.deepcopy(dense).to(DEVICE), "q4_K")
                ids = torch.randint(300, (1, 40), device=DEVICE)
                loaded = AutoModelForCausalLM.from_pretrained(
                    self.folder / kind,
                    dtype=torch.float32,
                    device_map=None if DEVICE == "cpu" else DEVICE,
                    quantization_config=qt.QuixiConfig("q4_K", activations="int8"),
                )
                logits = loaded(ids).logits
                self.assert_same(
                    qt.quantize_model(dense.to(DEVICE), "q4_K", activations="int8")(ids).logits, logits
                )
                self.assertTrue(1e-5 < divergence(usual(ids).logits, logits) < MOST_DIVERGENCE)
                self.assertEqual(loaded.lm_head.weight.activations, "auto")
                qt.set_activations(loaded, "auto")
                self.assert_same(loaded(ids).logits, usual(ids).logits)

    def test_generate(self):
        models.write_gguf(models.seeded("llama"), self.folder / "f16.gguf", None)
        self.quixi("quantize", "f16.gguf", "model.gguf", "--format", "q4_K")
        prompt = torch.randint(300, (40,)).tolist()
        usual, rounded = (
            self.logits("model.gguf", prompt, "--activations", each) for each in ("auto", "int8")
        )
        self.assertTrue(1e-5 < divergence(usual, rounded) < MOST_DIVERGENCE)
        self.quixi_refuses(
            "int8", "generate", "model.gguf", "--tokens", "1", "--activations", "int9", status=2
        )

"""Packed modules behave as PyTorch's own do."""

import copy
import io
import pickle

import models
import quixicore as qc
import quixicore.torch as qt
import safetensors.torch
import torch
from support import DEVICE, Case, divergence, normal
from torch import nn


def small_layer(format="nvfp4"):
    """Its tensor scale is below f16's range."""
    dense = nn.Linear(128, 40, device=DEVICE)
    dense.weight.data *= 1e-4
    return qt.QuantLinear.from_linear(dense, format)


class Linear(Case):
    def test_it_multiplies_in_each_dtype_and_shape(self):
        layer = qt.QuantLinear.from_linear(nn.Linear(128, 40, device=DEVICE), "q5_0")
        for dtype in (torch.float16, torch.bfloat16, torch.float32):
            for x in (normal(128), normal(3, 128), normal(2, 3, 128), normal(128, 3).T):
                x = x.to(dtype)
                self.assert_close(layer(x), x.float() @ layer.weight.dequantize().T + layer.bias)
        self.assertEqual(layer(normal(0, 5, 128)).shape, (0, 5, 40))
        with torch.autocast(DEVICE, torch.bfloat16):
            self.assertEqual(layer(normal(3, 128)).dtype, torch.bfloat16)

    def test_casts_leave_the_packed_data_alone(self):
        layer = small_layer()
        dense = layer.weight.dequantize()
        for cast in (
            nn.Module.half,
            nn.Module.bfloat16,
            lambda m: m.type(torch.float16),
            lambda m: m.to(DEVICE, torch.float16),
        ):
            self.assertIn(cast(layer).bias.dtype, (torch.float16, torch.bfloat16))
            self.assert_same(layer.weight.dequantize(), dense)

    def test_the_state_dict_holds_canonical_bytes(self):
        dense = nn.Linear(128, 40, device=DEVICE)
        state = qt.QuantLinear.from_linear(dense, "q4_0").state_dict()
        self.assertEqual(set(state), {"bias", "weight.format", "weight.data"})
        self.assert_same(state["weight.data"], qc.quantize(dense.weight.detach(), "q4_0", prepare=False).data)

    def test_a_state_dict_loads_in_place(self):
        source, target, x = (
            small_layer(),
            qt.QuantLinear(128, 40, device=DEVICE, format="nvfp4"),
            normal(3, 128),
        )
        address = target.weight.data.data_ptr()
        target.load_state_dict(safetensors.torch.load(safetensors.torch.save(source.state_dict())))
        self.assert_same(target.weight.dequantize(), source.weight.dequantize())
        self.assert_same(target(x), source(x))
        self.assertEqual(target.weight.data.data_ptr(), address)

    def test_a_wrong_state_dict_is_refused(self):
        state = small_layer("q4_0").state_dict()
        with self.refused(r"has q4_0, \[40, 128\], not iq4_nl", RuntimeError):
            qt.QuantLinear(128, 40, format="iq4_nl").load_state_dict(state)
        with self.refused(r"not q4_0, \[80, 64\]", RuntimeError):
            qt.QuantLinear(64, 80, format="q4_0").load_state_dict(state)
        with self.refused("Missing key.*weight.data", RuntimeError):
            qt.QuantLinear(128, 40, format="q4_0").load_state_dict(nn.Linear(128, 40).state_dict())

    def test_meta_initialisation(self):
        source = small_layer()
        for assign in (False, True):
            with torch.device("meta"):
                target = qt.QuantLinear(128, 40, format="nvfp4")
                self.assertEqual(target(torch.empty(3, 128)).shape, (3, 40))
            self.assertEqual(target.state_dict()["weight.data"].shape, (40, 72))
            (target if assign else target.to_empty(device=DEVICE)).load_state_dict(
                source.state_dict(), assign=assign
            )
            self.assert_same(target.weight.dequantize(), source.weight.dequantize())

    def test_copies_are_whole_and_separate(self):
        layer, x, file = small_layer(), normal(3, 128), io.BytesIO()
        torch.save(layer, file)
        file.seek(0)
        for other in (
            copy.deepcopy(layer),
            pickle.loads(pickle.dumps(layer)),
            torch.load(file, weights_only=False),
        ):
            self.assertTrue(other.weight.weights.prepared)
            self.assert_same(other(x), layer(x))
            self.assert_same(other.weight.dequantize(), layer.weight.dequantize())
            self.assertNotEqual(other.weight.data.data_ptr(), layer.weight.data.data_ptr())
        self.assertEqual(layer.weight.__getstate__()["_buffers"]["data"].shape, (40, 72))


class Models(Case):
    def test_each_kind_of_model_stays_close_to_its_dense_self(self):
        ids = torch.randint(300, (2, 24), device=DEVICE)
        for kind in ("llama", "gpt2", "mixtral", "qwen2_moe", "gpt_oss"):
            with self.subTest(kind):
                model = models.seeded(kind, max_position_embeddings=131072 if kind == "gpt_oss" else 64).to(
                    DEVICE
                )
                expected = model(ids).logits
                self.assertIs(qt.quantize_model(model, "q8_0"), model)
                self.assertGreater(qt.format_shares(model)["q8_0"], 0.97)
                self.assertLess(divergence(expected, model(ids).logits), 0.01)

    def test_rules_and_fallbacks(self):
        model = qt.quantize_model(
            models.seeded("llama"), "q4_K", rules={"lm_head.*": "keep", "*.v_proj.*": "q6_K"}
        )
        layer = model.model.layers[1]
        formats = [
            each.weight.format
            for each in (layer.self_attn.q_proj, layer.self_attn.v_proj, layer.mlp.down_proj)
        ]
        self.assertEqual(formats, ["q4_K", "q6_K", "q5_0"])
        self.assertIs(type(model.lm_head), nn.Linear)

    def test_tied_embeddings_stay_tied(self):
        model = qt.quantize_model(models.seeded("llama", tie_word_embeddings=True), "q4_0")
        self.assertEqual(model.lm_head.weight.format, "q8_0")
        for each in (model.half().to(DEVICE), copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
            each.tie_weights()
            self.assertIs(each.lm_head.weight, each.model.embed_tokens.weight)
            self.assertEqual(each(torch.tensor([[5, 6]], device=DEVICE)).logits.dtype, torch.float16)

    def test_a_meta_model_takes_a_state_dict(self):
        def build():
            return nn.Sequential(nn.Embedding(50, 64), nn.Linear(64, 32))

        source, ids = qt.quantize_model(build().to(DEVICE), "q4_1"), torch.arange(9, device=DEVICE)
        with torch.device("meta"):
            target = qt.quantize_model(build(), "q4_1")
        target.load_state_dict(source.state_dict(), assign=True)
        self.assert_same(target(ids), source(ids))

    def test_a_failure_leaves_the_model_as_it_was(self):
        model = nn.Sequential(nn.Linear(32, 32), nn.Linear(32, 32))
        model[1].weight.data[3, 4] = torch.inf
        with self.refused("1.weight: .*infinity at row 3, column 4"):
            qt.quantize_model(model, "q4_0")
        self.assertEqual(qt.format_shares(model), {"dense": 1})

    def test_layers_whose_parent_reads_their_weights_stay_dense(self):
        encoder = nn.TransformerEncoderLayer(64, 2, 64, batch_first=True).eval()
        model = qt.quantize_model(nn.Sequential(encoder, nn.Linear(64, 32)), "q8_0")
        with torch.no_grad():
            self.assertEqual(model(torch.randn(1, 3, 64)).shape, (1, 3, 32))
        self.assertIs(type(model[1]), qt.QuantLinear)

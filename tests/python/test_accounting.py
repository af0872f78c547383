"""Every tensor and setting of a safetensors model is used, copied, harmless or refused."""

import json

import models
import quixicore as qc
import quixicore.torch as qt
import schemes
import torch
import transformers
from every_model import quietly
from safetensors.torch import load_file
from schemes import E4M3, Integers
from support import Case
from tiny_models import logits_of

setUpModule = quietly
FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}


def in_fp8(dense, tile):
    """The codes and scales. The dense tensor takes their values."""
    rows, cols = (
        extent if side is None else side for extent, side in zip(dense.shape[-2:], tile, strict=True)
    )
    tiles = dense.unflatten(-1, (-1, cols)).unflatten(-3, (-1, rows))
    scales = tiles.abs().amax((-3, -1), keepdim=True) / 448
    codes = (tiles / scales).to(E4M3)
    dense.copy_((codes.float() * scales).reshape(dense.shape))
    return codes.reshape(dense.shape), scales.squeeze(-1).squeeze(-2)


class Applied(Case):
    def check(self, tensors, config, expected, packed_share):
        """Directly, once imported, and once saved."""
        source = self.save(tensors, config)
        self.quixi("import", source, "imported.safetensors")
        qt.load_model(source).save_pretrained(self.folder / "saved")
        for path in (source, self.folder / "imported.safetensors", self.folder / "saved"):
            model = qt.load_model(path)
            self.assertGreater(1 - qt.format_shares(model)["dense"], packed_share)
            self.assert_close(logits_of(model), logits_of(expected), 1e-4)

    def test_fp8_scales_under_each_producers_name(self):
        for kind, part, scale_name, tile in (
            ("llama", "_proj", lambda name: name.replace(".weight", ".scale"), (128, 128)),
            ("llama", "_proj", lambda name: name.replace(".weight", ".scale_weight"), (None, None)),
            ("llama", "_proj", lambda name: name.replace(".weight", ".qscale_weight"), (1, None)),
            ("qwen3_moe", "experts", lambda name: name + "_scale_inv", (128, 128)),
            ("qwen3_moe", "experts", lambda name: name + "_scale", (1, None)),
            ("llama4_text", "experts", lambda name: name + "_scale", (None, 1)),  # Its stacks are [E, K, N].
            ("llama4_text", "experts", lambda name: name + "_scale_inv", (128, 128)),
        ):
            with self.subTest(kind, scale=scale_name("a.weight"), tile=tile):
                sizes = (
                    {"moe_intermediate_size": 128}
                    if kind == "qwen3_moe"
                    else {"num_local_experts": 4, "head_dim": 64}
                )
                model = models.seeded(kind, intermediate_size=384, **sizes)
                tensors = model.state_dict()
                for name in [name for name, each in tensors.items() if part in name and each.dim() > 1]:
                    tensors[name], tensors[scale_name(name)] = in_fp8(tensors[name], tile)
                tensors["model.layers.0.self_attn.q_proj.input_scale"] = torch.ones(1)
                self.check(tensors, model.config.to_dict() | {"quantization_config": FP8}, model, 0.5)

    def test_fp8_with_no_scales_is_its_values(self):
        for dtype in (E4M3, torch.float8_e5m2):
            codes = torch.arange(256).byte().view(dtype).float().nan_to_num(0, 0, 0).view(8, 32).to(dtype)
            self.quixi("quantize", self.save({"a.weight": codes}), "out.safetensors", "--format", "f32")
            self.assert_same(
                qc.Checkpoint(self.folder / "out.safetensors", "torch")["a.weight"], codes.float()
            )

    def test_gptq_with_mixed_groups_a_packed_router_and_spare_biases(self):
        models.seeded("qwen3_moe", moe_intermediate_size=128, num_experts=8).save_pretrained(
            self.folder / "dense"
        )
        dense, tensors = load_file(self.folder / "dense/model.safetensors"), {}
        for name, values in dense.items():
            if values.dim() < 2 or ".layers." not in name:
                tensors[name] = values
                continue
            parts, settings, dense[name] = schemes.gptq(
                Integers(*values.shape, 32 if "experts.1." in name else 128)
            )
            parts["bias"] = torch.zeros(len(values))
            tensors |= {name.removesuffix("weight") + part: each for part, each in parts.items()}
        expected = transformers.AutoModelForCausalLM.from_pretrained(self.save(dense, name="dense"))
        self.check(tensors, expected.config.to_dict() | {"quantization_config": settings}, expected, 0.8)

    def test_settings_wherever_they_are_kept(self):
        tensors, settings, expected = schemes.gptq(Integers(8, 128, 32), version=2)
        folder = self.save(tensors, {"text_config": {"quantization_config": settings}})
        self.assert_same(qc.Checkpoint(folder, "torch")["weight"].dequantize(), expected)
        self.assertEqual(qc.Checkpoint(folder).config, {"text_config": {}})
        (folder / "quantize_config.json").write_text(json.dumps(settings))
        del settings["checkpoint_format"]
        self.assert_same(
            qc.Checkpoint(self.save(tensors, {"quantization_config": settings}), "torch")[
                "weight"
            ].dequantize(),
            expected,
        )
        with self.refused('quantize_config.json: group_size is "32", but .* "64"'):
            qc.Checkpoint(self.save(tensors, {"quantization_config": settings | {"group_size": 64}}))


class Refused(Case):
    def refuses(self, pattern, tensors, config):
        source = self.save({f"layer.{name}": each for name, each in tensors.items()}, config)
        self.quixi_refuses(pattern, "quantize", source, "out.safetensors", "--format", "q4_0")
        with self.refused(pattern):
            qc.Checkpoint(source)

    def test_codes_of_an_unknown_scheme(self):
        scales = torch.ones(4, 1)
        for tensors in (
            {"weight": torch.ones(4, 8, dtype=torch.uint32), "scales": scales, "biases": scales + 1},
            {"weight": torch.ones(64, 1).byte(), "weight.absmax": scales},
            {"weight": torch.ones(4, 32).char(), "SCB": scales},
            {"weight._data": torch.ones(4, 32).char(), "weight._scale": scales},
            {"codes": torch.ones(4, 4, 1).short(), "codebooks": scales},
        ):
            self.refuses("holds [UI].* codes, but no supported scheme", tensors, {})
        self.refuses("F8_E4M3 codes", {"weight": torch.ones(4, 32).to(E4M3)}, {"quantization_config": FP8})

    def test_a_tensor_that_no_importer_takes(self):
        gptq, fp8 = schemes.gptq(Integers(8, 128, 32)), schemes.fp8(4, 128, "tensor")
        for (tensors, settings, _), extra in (
            (gptq, "lora_A.weight"),
            (fp8, "weight_zero_point"),
            (fp8, "pre_quant_scale"),
            (fp8, "scale"),
        ):
            self.refuses(
                f'"layer.{extra}" goes with',
                tensors | {extra: torch.ones(1)},
                {"quantization_config": settings},
            )
        self.refuses('"layer.amax" goes with', {"weight": fp8[0]["weight"], "amax": torch.ones(1)}, {})
        self.refuses(
            '"layer.weight_scale" goes with', {"weight": torch.ones(4, 32), "weight_scale": torch.ones(1)}, {}
        )

    def test_settings_that_are_not_applied(self):
        tensors, settings, _ = schemes.gptq(Integers(8, 128, 32))
        self.refuses(
            'setting "rotation"', tensors, {"quantization_config": settings | {"rotation": "hadamard"}}
        )
        dense = {"weight": torch.ones(4, 32)}
        self.refuses("name no quant_method", dense, {"quantization": {"levels": 16}})
        self.refuses(
            'quant_method "bitnet"',
            dense,
            {"llm_config": {"quantization_config": {"quant_method": "bitnet"}}},
        )

    def test_a_tensor_that_the_model_has_no_place_for(self):
        model = models.seeded("llama")
        for name in (
            "model.layers.0.mlp.up_proj.bias",
            "model.layers.0.mlp.act.scales",
            "model.layers.2.input_layernorm.weight",
            "extra",
        ):
            with self.refused(f"no place for the checkpoint's {name}"):
                qt.load_model(self.save(model.state_dict() | {name: torch.ones(352)}, model.config.to_dict()))

    def test_from_pretrained_does_not_pack_an_unknown_schemes_codes(self):
        model = models.seeded("llama")
        source = self.save(
            model.state_dict(), model.config.to_dict() | {"quantization_config": {"quant_method": "exl9"}}
        )
        with self.refused('quant_method "exl9"'):
            transformers.AutoModelForCausalLM.from_pretrained(
                source, quantization_config=qt.QuixiConfig("q4_0")
            )

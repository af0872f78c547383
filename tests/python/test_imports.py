"""Other programs' quantized checkpoints are imported exactly, or refused by name."""

import json
from functools import partial
from itertools import product

import models
import quixicore as qc
import quixicore.torch as qt
import schemes
import torch
from schemes import Integers
from support import Case
from tiny_models import logits_of


class ImportCase(Case):
    def save_layer(self, tensors, settings, prefix="layer."):
        named = {prefix + name: tensor for name, tensor in tensors.items()}
        key = "quantization" if "mode" in settings else "quantization_config"  # MLX has its own.
        return self.save(named | {"norm.weight": torch.ones(4)}, {key: settings})

    def check(self, tensors, settings, expected, format=None, prefix="layer.", name="layer.weight"):
        """Directly, and through the file that `quixi import` writes."""
        folder = self.save_layer(tensors, settings, prefix)
        self.quixi("import", folder, "out.safetensors")
        for path in (folder, self.folder / "out.safetensors"):
            checkpoint = qc.Checkpoint(path, "torch")
            self.assertEqual(set(checkpoint), {name, "norm.weight"})
            w = checkpoint[name]
            self.assertEqual(w.format, format or w.format)
            self.assert_same(w.dequantize(), expected)
        if expected.dim() == 2:
            x = torch.randn(3, expected.shape[1])
            self.assert_close(qc.qgemm(x, w.prepare()), x.double() @ expected.double().T)


class Exact(ImportCase):
    def test_integers_get_the_smallest_format_that_holds_them(self):
        formats = {32: ("u4_g32", "q4_0"), 64: ("hqq", "q4_0"), 128: ("kU4", "kU4B8"), -1: ("kU4", "kU4B8")}
        packers = (schemes.gptq, lambda layer: schemes.gptq(layer, 2), schemes.awq, schemes.pack_quantized)
        for pack, group, symmetric in product(packers, formats, (False, True)):
            with self.subTest(pack=pack.__name__, group=group, symmetric=symmetric):
                self.check(*pack(Integers(24, 256, group, symmetric)), formats[group][symmetric])

    def test_other_widths(self):
        formats = {
            (2, 32): ("u2_g32", "u2_g32"),
            (2, 128): ("u2_g32", "u2_g32"),
            (3, 32): ("u4_g32", "q4_0"),
            (3, 128): ("u3_g128", "u3_g128"),
            (8, 128): ("u8_f32", "q8_0"),
        }
        packers = {
            "gptq": schemes.gptq,
            "gptq_v2": partial(schemes.gptq, version=2),
            "pack-quantized": schemes.pack_quantized,
            "in whole words": partial(schemes.pack_quantized, crossing=False),
        }
        for name, (bits, group), symmetric in product(packers, formats, (False, True)):
            with self.subTest(name, bits=bits, group=group, symmetric=symmetric):
                layer = Integers(32, 256, group, symmetric, bits=bits)
                self.check(*packers[name](layer), formats[bits, group][symmetric])

    def test_a_layer_whose_width_is_not_the_model_s(self):
        for bits in (2, 3, 8):
            layer = Integers(32, 128, 64, bits=bits)
            tensors, settings, expected = schemes.gptq(layer)
            self.check(tensors, settings | {"bits": 4, "dynamic": {"layer": {"bits": bits}}}, expected)
            tensors, settings, expected = schemes.pack_quantized(layer)
            settings["config_groups"]["other"] = {"weights": {"type": "int", "num_bits": 4}}
            self.check(tensors, settings, expected)
            tensors, own, expected = schemes.mlx(layer)
            own["group_size"] = None  # As mlx-lm's mixes have it.
            settings = {"group_size": 32, "bits": 4, "mode": "affine", "layer": own, "a.b": True, "c": False}
            self.check(tensors, settings, expected)

    def test_gptq_of_a_model_whose_dense_weights_are_transposed(self):
        dense = models.seeded("gpt2").cpu()
        state = {name: each for name, each in dense.state_dict().items() if name != "lm_head.weight"}
        for name in ("transformer.h.0.attn.c_attn", "transformer.h.0.attn.c_proj"):
            weight = state.pop(f"{name}.weight")
            tensors, settings, values = schemes.gptq(Integers(*weight.shape[::-1], 64, act_order=True))
            state |= {f"{name}.{suffix}": tensor for suffix, tensor in tensors.items()}
            weight.copy_(values.T)
        folder = self.save(state, dense.config.to_dict() | {"quantization_config": settings})
        self.quixi("import", folder, "out")
        for path in (folder, self.folder / "out"):
            self.assert_close(logits_of(qt.load_model(path)), logits_of(dense))

    def test_w8a8(self):
        for group, symmetric, dtype in product((-1, 64), (False, True), (torch.bfloat16, torch.float32)):
            layer = Integers(9, 192, group, symmetric, dtype=dtype, bits=8)
            narrow = symmetric and dtype == torch.bfloat16
            self.check(*schemes.int_quantized(layer), "q8_0" if narrow else "u8_f32")
        layer = Integers(9, 64, -1, bits=8)
        layer.scales, layer.zeros = layer.scales[:1], layer.zeros[:1]
        self.check(*schemes.int_quantized(layer))

    def test_mlx(self):
        formats = {2: "affine3", 3: "affine3", 4: "q4_1", 5: "q5_1", 6: "affine6", 8: "affine8_f32"}
        for bits, format in formats.items():
            self.check(*schemes.mlx(Integers(9, 256, 64, bits=bits)), format)
            self.check(*schemes.mlx(Integers(9, 96, 32, bits=bits)))
        self.check(*schemes.mlx(Integers(9, 256, 128, dtype=torch.bfloat16, size=1e-7)), "affine8_f32")
        tensors, settings, expected = schemes.mlx(Integers(12, 128, 64))
        stacked = {name: tensor.unflatten(0, (3, 4)) for name, tensor in tensors.items()}
        self.check(stacked, settings, expected.unflatten(0, (3, 4)), "q4_1")

    def test_bitsandbytes(self):
        for block, nested in product((64, 128, 1024), (False, True)):
            self.check(*schemes.bitsandbytes(101, 192, block, nested), "bnb_fp4")
        tensors, settings, expected = schemes.bitsandbytes(4, 64)
        self.check(
            tensors | {"weight": tensors["weight"].view(-1, 2).view(torch.bfloat16)}, settings, expected
        )

    def test_act_order_and_a_short_last_group(self):
        for pack, act_order in product((schemes.gptq, schemes.pack_quantized), (False, True)):
            self.check(*pack(Integers(16, 576, 128, act_order=act_order)), "hqq")
            self.check(*pack(Integers(16, 544, -1, act_order=act_order)), "u4_g32")
        tensors, settings, expected = schemes.gptq(Integers(16, 576, 128))
        del tensors["g_idx"]
        self.check(tensors, settings, expected)

    def test_scales_that_f16_cannot_hold(self):
        self.check(*schemes.pack_quantized(Integers(8, 256, 128, dtype=torch.bfloat16)), "kU4")
        self.check(*schemes.pack_quantized(Integers(8, 256, 128, dtype=torch.bfloat16, size=1e-6)), "u4_f32")
        self.check(*schemes.hqq(Integers(8, 256, 64, dtype=torch.float32)), "u4_f32")

    def test_hqq(self):
        for group, format in ((32, "u4_g32"), (64, "hqq"), (128, "kU4")):
            self.check(*schemes.hqq(Integers(7, 256, group)), format)
        tensors, settings, expected = schemes.hqq(Integers(8, 256, -1))
        self.check(tensors | {"W_q": tensors["W_q"].view(torch.float16)}, settings, expected, "kU4")

    def test_fp8(self):
        for tile, dtype in product(("tensor", "channel", (128, 128)), (torch.float32, torch.bfloat16)):
            self.check(*schemes.fp8(200, 256, tile, dtype), "fp8_raw")
            self.check(*schemes.fp8(200, 576, tile, dtype), "fp8_f32")
        for tile in ((64, 64), (1, 32), (1, 128)):
            self.check(*schemes.fp8(200, 256, tile), "fp8_f32")

    def test_fp4(self):
        for divides in (False, True):
            self.check(*schemes.nvfp4(9, 80, divides), "nvfp4")
        self.check(*schemes.mxfp4(3, 10, 96), "mxfp4", "experts.down_proj_", "experts.down_proj")
        self.check(*schemes.mxfp4(3, 10, 96), "mxfp4", "mlp.mlp2_weight.", "mlp.mlp2_weight")

    def test_seeded_layers_of_any_size(self):
        for seed in range(40):
            torch.manual_seed(seed)
            rows, blocks, group, flags = (int(torch.randint(1, top, ())) for top in (40, 12, 5, 9))
            bits = (2, 3, 4, 8)[seed % 4]
            layer = Integers(8 * rows, 32 * blocks, 32 * group, bool(flags & 1), bool(flags & 2), bits=bits)
            with self.subTest(seed):
                self.check(*(schemes.gptq(layer) if flags & 4 else schemes.pack_quantized(layer)))

    def test_settings_in_a_file_of_their_own(self):
        tensors, settings, expected = schemes.gptq(Integers(8, 128, 32), version=2)
        folder = self.save(
            {f"layer.{name}": tensor for name, tensor in tensors.items()}, {"note": float("inf")}
        )
        del settings["quant_method"]
        (folder / "quantize_config.json").write_bytes(
            b"\xef\xbb\xbf" + json.dumps(settings, indent=1).replace("\n", "\r\n").encode()
        )
        self.assert_same(
            qc.Checkpoint(folder / "model.safetensors", "torch")["layer.weight"].dequantize(), expected
        )

    def test_run_multiplies_by_imported_weights(self):
        report = self.quixi("run", self.save_layer(*schemes.gptq(Integers(16, 256, 128, act_order=True))[:2]))
        self.assertEqual(
            [(each["type"], each["format"], each["passed"]) for each in report["results"]],
            [("gptq", "kU4", True)],
        )


class Refused(ImportCase):
    def refuses(self, pattern, layer, changed_tensors=None, /, **changed_settings):
        tensors = {
            name: tensor
            for name, tensor in (layer[0] | (changed_tensors or {})).items()
            if tensor is not None
        }
        self.quixi_refuses(
            pattern, "import", self.save_layer(tensors, layer[1] | changed_settings), "out.safetensors"
        )

    def test_other_variants_by_name(self):
        layer = Integers(16, 128, 64)
        gptq, packed = schemes.gptq(layer), schemes.pack_quantized(layer)
        self.refuses('config.json: quant_method "aqlm"', gptq, quant_method="aqlm")
        self.refuses('GPTQ with bits "5"', gptq, bits=5)
        self.refuses('GPTQ with the format "marlin"', gptq, format="marlin")
        self.refuses("GPTQ with 6 bits", gptq, {"qzeros": torch.zeros(2, 3).int()})
        self.refuses("group size of 16", schemes.gptq(Integers(16, 128, 16)))
        self.refuses('AWQ with the version "gemv"', schemes.awq(layer), version="gemv")
        self.refuses('format "marlin-24"', packed, format="marlin-24")
        self.refuses('type "int5"', packed, config_groups={"a": {"weights": {"type": "int", "num_bits": 5}}})
        self.refuses("transform_config", packed, transform_config={"config_groups": {}})
        self.refuses('sparsity "sparse-24-bitmask"', packed, sparsity_config={"format": "sparse-24-bitmask"})
        self.refuses("HQQ with axis 0", schemes.hqq(layer), {"axis": torch.tensor(0).int()})
        self.refuses("HQQ with 2 bits", schemes.hqq(layer), {"nbits": torch.tensor(2).int()})
        self.refuses('quant_algo "W4A8_AWQ"', schemes.nvfp4(4, 32, False), quant_algo="W4A8_AWQ")
        self.refuses('"weight" is I8', schemes.fp8(4, 32, (4, 32)), {"weight": torch.zeros(4, 32).char()})
        self.refuses("load_in_8bit", schemes.bitsandbytes(4, 64), load_in_8bit=True)
        self.refuses("block size of 32", schemes.bitsandbytes(4, 64, 32))
        self.refuses('setting "zero_point"', schemes.bitsandbytes(4, 64, zero_point=1))
        self.refuses('setting "quant_type"', schemes.bitsandbytes(4, 64, quant_type="nf4"))
        self.refuses(
            "quant_map holds 0.75", schemes.bitsandbytes(4, 64), {"weight.quant_map": torch.full((16,), 0.75)}
        )
        self.refuses('MLX with the mode "mxfp4"', schemes.mlx(layer), mode="mxfp4")
        self.refuses('MLX with bits "7"', schemes.mlx(layer), layer={"bits": 7, "group_size": 64})
        self.refuses('mlx with the setting "rotate"', schemes.mlx(layer), rotate=True)

    def test_a_mislabelled_gptq_version(self):
        for bits in (2, 3, 4, 8):
            layer = Integers(32, 128, 64, symmetric=True, bits=bits)
            self.refuses("set checkpoint_format to gptq_v2", schemes.gptq(layer, 2), checkpoint_format="gptq")
            self.refuses(
                "set checkpoint_format to gptq\n", schemes.gptq(layer, 1), checkpoint_format="gptq_v2"
            )

    def test_a_width_that_the_size_leaves_open(self):
        packed = schemes.pack_quantized(Integers(8, 32, 32, symmetric=True))
        groups = {str(bits): {"weights": {"type": "int", "num_bits": bits}} for bits in (2, 3, 4)}
        self.refuses("4 words for 32 inputs, which fits several", packed, config_groups=groups)
        self.refuses("which fits none", packed, config_groups={"only": groups["2"]})

    def test_tensors_that_do_not_fit_together(self):
        gptq = schemes.gptq(Integers(16, 128, 64, act_order=True))
        self.refuses('layer "layer": "scales" is missing', gptq, {"scales": None})
        self.refuses('"g_idx" is missing', gptq, {"g_idx": None})
        self.refuses(r'"scales" is \[2, 8\], but must be \[any, 16\]', gptq, {"scales": torch.ones(2, 8)})
        self.refuses("column 0 is in group 5, but there are 2", gptq, {"g_idx": torch.full((128,), 5).int()})
        self.refuses("row 0, group 0 is not finite", gptq, {"scales": torch.full((2, 16), torch.nan)})
        self.refuses("both dense and quantized", gptq, {"weight": torch.ones(16, 128)})
        self.refuses("K is 40, but must be a multiple of 32", schemes.fp8(4, 40, "tensor"))
        self.refuses(r'"weight" is \[4, 8\], but must be \[4, 16\]', schemes.mlx(Integers(4, 64, 64)), bits=8)
        self.refuses('"biases" is missing', schemes.mlx(Integers(4, 64, 64)), {"biases": None})
        self.refuses("does not fit the 128 bytes", schemes.bitsandbytes(4, 64, shape=[8, 64]))
        self.refuses("blocksize is 0", schemes.bitsandbytes(4, 64, blocksize=0))
        self.refuses("K is 96, but must be a multiple of 64", schemes.bitsandbytes(4, 96))
        self.refuses(
            "scale 0 is not finite", schemes.bitsandbytes(1, 64), {"weight.absmax": torch.tensor([torch.inf])}
        )
        self.refuses("one finite factor", schemes.nvfp4(4, 32, True), {"weight_global_scale": torch.zeros(1)})

    def test_settings_that_are_absent_or_broken(self):
        folder = self.save_layer(*schemes.awq(Integers(16, 128, 64))[:2])
        for text, pattern in (
            ("{}", "no config.json beside the file says which"),
            ("{", "invalid JSON"),
            ('{"a":' + "[" * 10**5, "nesting"),
        ):
            (folder / "config.json").write_text(text)
            self.quixi_refuses(pattern, "import", folder, "out.safetensors")

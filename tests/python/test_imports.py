"""Other programs' quantized checkpoints are imported exactly, or refused by name."""

import json
from itertools import product

import quixicore as qc
import schemes
import torch
from schemes import Int4
from support import Case


class ImportCase(Case):
    def save_layer(self, tensors, settings, prefix="layer."):
        named = {prefix + name: tensor for name, tensor in tensors.items()}
        return self.save(named | {"norm.weight": torch.ones(4)}, {"quantization_config": settings})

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
                self.check(*pack(Int4(24, 256, group, symmetric)), formats[group][symmetric])

    def test_act_order_and_a_short_last_group(self):
        for pack, act_order in product((schemes.gptq, schemes.pack_quantized), (False, True)):
            self.check(*pack(Int4(16, 576, 128, act_order=act_order)), "hqq")
            self.check(*pack(Int4(16, 544, -1, act_order=act_order)), "u4_g32")
        tensors, settings, expected = schemes.gptq(Int4(16, 576, 128))
        del tensors["g_idx"]
        self.check(tensors, settings, expected)

    def test_scales_that_f16_cannot_hold(self):
        self.check(*schemes.pack_quantized(Int4(8, 256, 128, dtype=torch.bfloat16)), "kU4")
        self.check(*schemes.pack_quantized(Int4(8, 256, 128, dtype=torch.bfloat16, size=1e-6)), "u4_f32")
        self.check(*schemes.hqq(Int4(8, 256, 64, dtype=torch.float32)), "u4_f32")

    def test_hqq(self):
        for group, format in ((32, "u4_g32"), (64, "hqq"), (128, "kU4")):
            self.check(*schemes.hqq(Int4(7, 256, group)), format)
        tensors, settings, expected = schemes.hqq(Int4(8, 256, -1))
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
            layer = Int4(8 * rows, 32 * blocks, 32 * group, bool(flags & 1), bool(flags & 2))
            with self.subTest(seed):
                self.check(*(schemes.gptq(layer) if flags & 4 else schemes.pack_quantized(layer)))

    def test_settings_in_a_file_of_their_own(self):
        tensors, settings, expected = schemes.gptq(Int4(8, 128, 32), version=2)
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
        report = self.quixi("run", self.save_layer(*schemes.gptq(Int4(16, 256, 128, act_order=True))[:2]))
        self.assertEqual(
            [(each["type"], each["format"], each["passed"]) for each in report["results"]],
            [("gptq", "kU4", True)],
        )


class Refused(ImportCase):
    def refuses(self, pattern, layer, changed_tensors=None, **changed_settings):
        tensors = {
            name: tensor
            for name, tensor in (layer[0] | (changed_tensors or {})).items()
            if tensor is not None
        }
        self.quixi_refuses(
            pattern, "import", self.save_layer(tensors, layer[1] | changed_settings), "out.safetensors"
        )

    def test_other_variants_by_name(self):
        layer = Int4(16, 128, 64)
        gptq, packed = schemes.gptq(layer), schemes.pack_quantized(layer)
        self.refuses('config.json: quant_method "bitsandbytes"', gptq, quant_method="bitsandbytes")
        self.refuses('GPTQ with bits "3"', gptq, bits=3)
        self.refuses('GPTQ with the format "marlin"', gptq, format="marlin")
        self.refuses("GPTQ with 8 bits", gptq, {"qzeros": gptq[0]["qzeros"].repeat(1, 2)})
        self.refuses("group size of 16", schemes.gptq(Int4(16, 128, 16)))
        self.refuses('AWQ with the version "gemv"', schemes.awq(layer), version="gemv")
        self.refuses('format "marlin-24"', packed, format="marlin-24")
        self.refuses('type "int8"', packed, config_groups={"a": {"weights": {"type": "int", "num_bits": 8}}})
        self.refuses("transform_config", packed, transform_config={"config_groups": {}})
        self.refuses('sparsity "sparse-24-bitmask"', packed, sparsity_config={"format": "sparse-24-bitmask"})
        self.refuses("HQQ with axis 0", schemes.hqq(layer), {"axis": torch.tensor(0).int()})
        self.refuses("HQQ with 2 bits", schemes.hqq(layer), {"nbits": torch.tensor(2).int()})
        self.refuses('quant_algo "W4A8_AWQ"', schemes.nvfp4(4, 32, False), quant_algo="W4A8_AWQ")
        self.refuses(
            '"weight" is I8', schemes.fp8(4, 32, "channel"), {"weight": torch.zeros(4, 32, dtype=torch.int8)}
        )

    def test_a_mislabelled_gptq_version(self):
        layer = Int4(16, 128, 64, symmetric=True)
        self.refuses("set checkpoint_format to gptq_v2", schemes.gptq(layer, 2), checkpoint_format="gptq")
        self.refuses("set checkpoint_format to gptq\n", schemes.gptq(layer, 1), checkpoint_format="gptq_v2")

    def test_tensors_that_do_not_fit_together(self):
        gptq = schemes.gptq(Int4(16, 128, 64, act_order=True))
        self.refuses('layer "layer": "scales" is missing', gptq, {"scales": None})
        self.refuses('"g_idx" is missing', gptq, {"g_idx": None})
        self.refuses(r'"scales" is \[2, 8\], but must be \[any, 16\]', gptq, {"scales": torch.ones(2, 8)})
        self.refuses("column 0 is in group 5, but there are 2", gptq, {"g_idx": torch.full((128,), 5).int()})
        self.refuses("row 0, group 0 is not finite", gptq, {"scales": torch.full((2, 16), torch.nan)})
        self.refuses("both dense and quantized", gptq, {"weight": torch.ones(16, 128)})
        self.refuses("K is 40, but must be a multiple of 32", schemes.fp8(4, 40, "tensor"))
        self.refuses("one finite factor", schemes.nvfp4(4, 32, True), {"weight_global_scale": torch.zeros(1)})

    def test_settings_that_are_absent_or_broken(self):
        folder = self.save_layer(*schemes.awq(Int4(16, 128, 64))[:2])
        for text, pattern in (
            ("{}", "no config.json beside the file says which"),
            ("{", "invalid JSON"),
            ('{"a":' + "[" * 10**5, "nesting"),
        ):
            (folder / "config.json").write_text(text)
            self.quixi_refuses(pattern, "import", folder, "out.safetensors")

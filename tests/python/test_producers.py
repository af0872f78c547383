"""Imports, against the packages that write such checkpoints. Each class is skipped without its package."""

import unittest
from importlib.util import find_spec
from itertools import product
from types import SimpleNamespace

import models
import quixicore as qc
import quixicore.torch as qt
import schemes
import torch
import transformers
from safetensors.torch import load_file
from schemes import Integers
from test_imports import ImportCase
from tiny_models import logits_of


def needs(package):
    return unittest.skipUnless(find_spec(package), f"{package} is not installed")


def dense_layer(weights):
    layer = torch.nn.Linear(*weights.shape[::-1], bias=False)
    layer.weight.data = weights
    return layer


class ProducerCase(ImportCase):
    def imported(self, tensors, settings):
        return qc.Checkpoint(self.save_layer(tensors, settings), "torch")["layer.weight"].dequantize()


@needs("gptqmodel")
class GptqModel(ProducerCase):
    def test_both_versions_and_act_order(self):
        from gptqmodel.nn_modules.qlinear.torch import TorchLinear
        from gptqmodel.utils.model import convert_gptq_v2_to_v1_format_module

        for bits, group, symmetric, act_order in product(
            (2, 3, 4, 8), (32, 64, 128, -1), *[(False, True)] * 2
        ):
            layer = Integers(64, 256, group, symmetric, act_order, bits=bits)
            module = TorchLinear(bits, group, symmetric, act_order, 256, 64)
            module.pack_original(
                dense_layer(layer.weights()), layer.scales.float(), layer.zeros.float(), layer.index.int()
            )
            theirs = module.dequantize_weight().T
            for version in (2, 1):
                if version == 1:
                    convert_gptq_v2_to_v1_format_module(
                        module, SimpleNamespace(bits=bits, pack_dtype=torch.int32, format="gptq")
                    )
                tensors = {name: getattr(module, name) for name in ("qweight", "qzeros", "scales", "g_idx")}
                ours = self.imported(tensors, schemes.gptq(layer, version)[1])
                self.assert_same(ours, layer.weights())
                self.assert_same(ours.to(theirs.dtype), theirs)


@needs("awq")
class AutoAwq(ProducerCase):
    def test_gemm(self):
        from awq.modules.linear.gemm import WQLinear_GEMM
        from awq.utils.packing_utils import dequantize_gemm

        for group in (32, 64, 128, 256):
            layer = Integers(64, 256, group)
            module = WQLinear_GEMM.from_linear(
                dense_layer(layer.weights()), 4, group, False, layer.scales.T.float(), layer.zeros.T
            )
            ours = self.imported(module.state_dict(), schemes.awq(layer)[1])
            self.assert_same(ours, layer.weights())
            self.assert_same(
                ours.half(), dequantize_gemm(module.qweight, module.qzeros, module.scales, 4, group).T
            )


@needs("hqq")
class Hqq(ProducerCase):
    def test_each_group_and_dtype(self):
        from hqq.core.quantize import BaseQuantizeConfig, HQQLinear

        for group, dtype, as_float in product(
            (32, 64, 128, None), (torch.float16, torch.bfloat16, torch.float32), (False, True)
        ):
            settings = BaseQuantizeConfig(nbits=4, group_size=group, axis=1, view_as_float=as_float)
            module = HQQLinear(
                dense_layer(torch.randn(24, 256) * 0.02), settings, compute_dtype=dtype, device="cpu"
            )
            tensors = {name: tensor.detach() for name, tensor in module.state_dict().items()}
            module.meta |= {"compute_dtype": torch.float32}  # So that it rounds no result.
            self.check(tensors, {"quant_method": "hqq"}, module.dequantize())


@needs("compressed_tensors")
class CompressedTensors(ProducerCase):
    def both(self, format, state, **weights):
        """Our weights and theirs."""
        from compressed_tensors.compressors import BaseCompressor
        from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme

        scheme = QuantizationScheme(targets=["Linear"], weights=QuantizationArgs(**weights))
        compressor = BaseCompressor.get_value_from_registry(format)
        tensors = compressor.compress(state, scheme)
        settings = schemes.compressed_settings(format, **scheme.weights.model_dump(mode="json"))
        return self.imported(tensors, settings), compressor.decompress(tensors, scheme)["weight"]

    def test_integers(self):
        kinds = [*(("pack-quantized", bits) for bits in (2, 3, 4, 8)), ("int-quantized", 8)]
        for (format, bits), group, symmetric in product(kinds, (32, 64, 128, -1), (False, True)):
            layer = Integers(20, 256, group, symmetric, dtype=torch.bfloat16, bits=bits)
            state = {
                "weight": layer.weights(),
                "weight_scale": layer.scales,
                "weight_zero_point": (layer.zeros - layer.middle).char(),
            }
            strategy = {"strategy": "channel"} if group < 0 else {"strategy": "group", "group_size": group}
            with self.subTest(format, bits=bits, group=group, symmetric=symmetric):
                ours, theirs = self.both(format, state, num_bits=bits, symmetric=symmetric, **strategy)
                self.assert_same(ours, layer.weights())
                self.assert_same(ours.to(theirs.dtype), theirs)

    def test_fp8(self):
        for strategy, shape in (("tensor", (1,)), ("channel", (256, 1)), ("block", (2, 3))):
            state = {"weight": torch.randn(256, 384), "weight_scale": torch.rand(shape) / 100 + 0.01}
            block = {"block_structure": [128, 128]} if strategy == "block" else {}
            self.assert_same(
                *self.both("float-quantized", state, num_bits=8, type="float", strategy=strategy, **block)
            )

    def test_nvfp4(self):
        scales = (torch.rand(8, 4) * 400 + 10).to(schemes.E4M3).float()
        state = {
            "weight": torch.randn(8, 64),
            "weight_scale": scales,
            "weight_global_scale": torch.tensor([777.0]),
        }
        kind = {
            "num_bits": 4,
            "type": "float",
            "strategy": "tensor_group",
            "group_size": 16,
            "scale_dtype": schemes.E4M3,
        }
        ours, theirs = self.both("nvfp4-pack-quantized", state, **kind)
        self.assert_same(ours.to(theirs.dtype), theirs)


@needs("bitsandbytes")
class Bitsandbytes(ProducerCase):
    def test_both_types_with_and_without_nested_scales(self):
        from bitsandbytes.functional import dequantize_4bit, quantize_4bit

        for kind, block, nested in product(("nf4", "fp4"), (64, 128), (False, True)):
            codes, state = quantize_4bit(
                torch.randn(200, 192) * 0.02, blocksize=block, compress_statistics=nested, quant_type=kind
            )
            tensors = {f"weight.{name}": tensor for name, tensor in state.as_dict(packed=True).items()}
            settings = {"quant_method": "bitsandbytes"}
            self.check(tensors | {"weight": codes}, settings, dequantize_4bit(codes, state), f"bnb_{kind}")

    def test_models_that_transformers_saved(self):
        from bitsandbytes.functional import dequantize_4bit

        options = {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4", "bnb_4bit_use_double_quant": True}
        for kind in ("llama", "gpt2"):
            dense = models.seeded(kind, intermediate_size=384).cpu()
            dense.save_pretrained(self.folder / kind)
            theirs = transformers.AutoModelForCausalLM.from_pretrained(
                self.folder / kind,
                quantization_config=transformers.BitsAndBytesConfig(**options),
                device_map="cpu",
            )
            theirs.save_pretrained(self.folder / f"{kind} nf4")
            for name, weight in theirs.named_parameters():
                if hasattr(weight, "quant_state"):
                    values = dequantize_4bit(weight.data, weight.quant_state)
                    dense.get_parameter(name).data = values.T if kind == "gpt2" else values
            ours = qt.load_model(self.folder / f"{kind} nf4")
            self.assertIn("bnb_nf4", qt.format_shares(ours))
            self.assert_close(logits_of(ours), logits_of(dense))


@needs("mlx")
class Mlx(ProducerCase):
    def test_every_width_group_and_dtype(self):
        import mlx.core as mx

        for bits, group, dtype in product((2, 3, 4, 5, 6, 8), (32, 64, 128), (mx.float16, mx.bfloat16)):
            dense = torch.randn(10, 256) * 0.02
            dense[0] *= bits % 2  # A dead row's scales are too small for f16.
            codes, scales, biases = mx.quantize(mx.array(dense.numpy()).astype(dtype), group, bits)
            wide = (each.astype(mx.float32) for each in (scales, biases))
            theirs = torch.tensor(mx.dequantize(codes, *wide, group, bits).tolist())
            path = str(self.folder / "mlx.safetensors")
            mx.save_safetensors(path, {"weight": codes, "scales": scales, "biases": biases})
            self.check(load_file(path), {"group_size": group, "bits": bits, "mode": "affine"}, theirs)


@needs("modelopt")
class ModelOpt(ProducerCase):
    def test_nvfp4(self):
        from modelopt.torch.quantization.qtensor.nvfp4_tensor import NVFP4QTensor

        packed, scale, second = NVFP4QTensor.quantize(torch.randn(24, 128) * 0.02, 16)
        tensors = {"weight": packed._quantized_data, "weight_scale": scale, "weight_scale_2": second}
        theirs = packed.dequantize(torch.float32, scale=scale, double_scale=second, block_sizes={-1: 16})
        # They multiply the two scales first, which rounds once more.
        torch.testing.assert_close(
            self.imported(tensors, {"quant_method": "modelopt"}), theirs, rtol=2**-22, atol=0
        )


class Transformers(ProducerCase):
    def test_gpt_oss(self):
        from transformers.integrations.mxfp4 import convert_moe_packed_tensors

        tensors, settings, _ = schemes.mxfp4(3, 64, 96)
        theirs = convert_moe_packed_tensors(tensors["blocks"], tensors["scales"], dtype=torch.float32)
        self.check(tensors, settings, theirs.cpu().mT, "mxfp4", "experts.down_proj_", "experts.down_proj")

"""Seeded layers as each producer stores them. A function gives the tensors, settings and weights."""

import json

import torch
from torch.nn.functional import pad

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
E4M3 = torch.float8_e4m3fn


def words(codes, bits=4, crossing=True):
    """The last axis, from the low bits up. Without crossing, a word takes only whole codes."""

    def in_runs(stream, length):
        return pad(stream, (0, -stream.shape[-1] % length)).unflatten(-1, (-1, length))

    stream = (codes.long()[..., None] >> torch.arange(bits) & 1).flatten(-2)
    runs = in_runs(stream, 32 if crossing else 32 // bits * bits)
    return (runs << torch.arange(runs.shape[-1])).sum(-1).int()


def pairs(codes):
    return (codes[..., ::2] | codes[..., 1::2] << 4).to(torch.uint8)


class Integers:
    def __init__(
        self, rows, cols, group, symmetric=False, act_order=False, dtype=torch.float16, size=0.01, bits=4
    ):
        self.group, self.symmetric, self.act_order, self.bits = group, symmetric, act_order, bits
        self.index = torch.arange(cols) // (cols if group < 0 else group)
        groups = int(self.index.max()) + 1
        self.index = self.index[torch.randperm(cols)] if act_order else self.index
        self.codes = torch.randint(2**bits, (rows, cols))
        self.scales = ((torch.rand(rows, groups) + 0.1) * size).to(dtype)
        self.middle = 2 ** (bits - 1)
        shape = (rows, groups)
        self.zeros = torch.full(shape, self.middle) if symmetric else torch.randint(2**bits, shape)

    def weights(self):
        return (self.codes - self.zeros[:, self.index].float()) * self.scales[:, self.index].float()


def gptq(layer, version=1):
    zeros = words(layer.zeros.T, layer.bits)
    if version == 1:
        ones = words(torch.ones(32), layer.bits)[0]
        zeros = words(layer.zeros.T - 1, 3) if layer.bits == 3 else zeros - ones
    tensors = {
        "qweight": words(layer.codes, layer.bits).T,
        "qzeros": zeros,
        "scales": layer.scales.T,
        "g_idx": layer.index.int(),
    }
    settings = {"quant_method": "gptq", "bits": layer.bits, "group_size": layer.group, "sym": layer.symmetric}
    return (
        tensors,
        settings | {"desc_act": layer.act_order} | ({"checkpoint_format": "gptq_v2"} if version == 2 else {}),
        layer.weights(),
    )


def awq(layer):
    order = torch.arange(len(layer.codes)).view(-1, 4, 2).mT.flatten()
    tensors = {
        "qweight": words(layer.codes[order].T),
        "qzeros": words(layer.zeros[order].T),
        "scales": layer.scales.T,
    }
    return (
        tensors,
        {"quant_method": "awq", "bits": 4, "group_size": layer.group, "version": "GEMM"},
        layer.weights(),
    )


def compressed_settings(format, **weights):
    return {
        "quant_method": "compressed-tensors",
        "format": format,
        "config_groups": {"group_0": {"weights": weights}},
    }


def pack_quantized(layer, crossing=True):
    tensors = {
        "weight_packed": words(layer.codes, layer.bits, crossing),
        "weight_scale": layer.scales,
        "weight_shape": torch.tensor(layer.codes.shape),
    }
    if not layer.symmetric:
        tensors["weight_zero_point"] = words(layer.zeros.T, layer.bits, crossing).T
    if layer.act_order:
        tensors["weight_g_idx"] = layer.index.int()
    settings = compressed_settings(
        "pack-quantized", type="int", num_bits=layer.bits, symmetric=layer.symmetric, group_size=layer.group
    )
    return tensors, settings, layer.weights()


def int_quantized(layer):
    tensors = {"weight": (layer.codes - layer.middle).char(), "weight_scale": layer.scales}
    if not layer.symmetric:
        tensors["weight_zero_point"] = (layer.zeros - layer.middle).char()
    settings = compressed_settings(
        "int-quantized", type="int", num_bits=layer.bits, symmetric=layer.symmetric
    )
    return tensors, settings, layer.weights()


def mlx(layer):
    scales = layer.scales * (2 * torch.randint_like(layer.scales, 2) - 1)
    biases = -scales * (layer.zeros + 0.5).to(scales.dtype)
    tensors = {
        "weight": words(layer.codes, layer.bits).view(torch.uint32),
        "scales": scales,
        "biases": biases,
    }
    weights = layer.codes * scales[:, layer.index].float() + biases[:, layer.index].float()
    return tensors, {"group_size": layer.group, "bits": layer.bits, "mode": "affine"}, weights


def bitsandbytes(rows, cols, block=64, nested=False, **changed_state):
    """FP4, since its table is short to write, and is not stored in order."""
    table = torch.tensor([0, 0.0625, 8, 12, 4, 6, 2, 3]) / 12
    table, codes = torch.cat([table, -table]), torch.randint(16, (rows * cols,))
    scales = torch.rand(-(-rows * cols // block)) / 10
    state = {"quant_type": "fp4", "blocksize": block, "dtype": "float16", "shape": [rows, cols]}
    own = {"absmax": scales, "quant_map": table}
    if nested:
        levels, outer = torch.linspace(-1, 1, 256), torch.rand(-(-len(scales) // 256)) / 32
        own |= {
            "absmax": torch.randint(256, scales.shape).byte(),
            "nested_absmax": outer,
            "nested_quant_map": levels,
        }
        state |= {"nested_blocksize": 256, "nested_dtype": "float32", "nested_offset": 0.0625}
        scales = levels[own["absmax"].long()] * outer.repeat_interleave(256)[: len(scales)] + 0.0625
    own["quant_state.bitsandbytes__fp4"] = torch.tensor(
        list(json.dumps(state | changed_state).encode())
    ).byte()
    tensors = {"weight": (codes[::2] << 4 | codes[1::2]).byte()[:, None]}
    tensors |= {f"weight.{name}": tensor for name, tensor in own.items()}
    weights = table[codes] * scales.repeat_interleave(block)[: len(codes)]
    return tensors, {"quant_method": "bitsandbytes", "load_in_4bit": True}, weights.view(rows, cols)


def hqq(layer):
    layer.zeros = (layer.zeros + torch.rand(layer.zeros.shape)).to(layer.scales.dtype)
    high, low = layer.codes.view(layer.scales.numel(), -1).chunk(2)
    tensors = {
        "W_q": (high << 4 | low).to(torch.uint8),
        "scale": layer.scales.view(-1, 1),
        "zero": layer.zeros.view(-1, 1),
    }
    settings = {
        "nbits": torch.tensor(4).int(),
        "axis": torch.tensor(1).int(),
        "shape": torch.tensor(layer.codes.shape),
    }
    return (
        tensors | settings | {"packing": torch.tensor(list(b"4bit_u8")).byte()},
        {"quant_method": "hqq"},
        layer.weights(),
    )


def fp8(rows, cols, tile, dtype=torch.float32):
    """The tile is "tensor", "channel" or its two sides."""
    codes = (torch.randn(rows, cols) * 100).clamp(-448, 448).to(E4M3)
    down, across = {"tensor": (rows, cols), "channel": (1, cols)}.get(tile, tile)
    scales = ((torch.rand(-(-rows // down), -(-cols // across)) + 0.1) * 1e-3).to(dtype)
    weights = (
        codes.float() * scales.float().repeat_interleave(down, 0).repeat_interleave(across, 1)[:rows, :cols]
    )
    if isinstance(tile, str):
        settings = compressed_settings("float-quantized", type="float", num_bits=8, strategy=tile)
        return (
            {"weight": codes, "weight_scale": scales.reshape(()) if tile == "tensor" else scales},
            settings,
            weights,
        )
    return (
        {"weight": codes, "weight_scale_inv": scales},
        {"quant_method": "fp8", "weight_block_size": list(tile)},
        weights,
    )


def nvfp4(rows, cols, divides):
    codes, scales = torch.randint(16, (rows, cols)), (torch.rand(rows, cols // 16) * 448).to(E4M3)
    unscaled, divisor = (
        E2M1[codes] * scales.float().repeat_interleave(16, 1),
        2688 / (torch.rand(1) / 8 + 0.1),
    )
    if divides:
        tensors = {"weight_packed": pairs(codes), "weight_scale": scales, "weight_global_scale": divisor}
        return (
            tensors,
            compressed_settings("nvfp4-pack-quantized", type="float", num_bits=4),
            unscaled * (1 / divisor),
        )
    tensors = {"weight": pairs(codes), "weight_scale": scales, "weight_scale_2": 1 / divisor[0]}
    return tensors, {"quant_method": "modelopt", "quant_algo": "NVFP4"}, unscaled * (1 / divisor)


def mxfp4(experts, rows, cols):
    codes, exponents = (
        torch.randint(16, (experts, rows, cols // 32, 32)),
        torch.randint(119, 123, (experts, rows, cols // 32)),
    )
    weights = (E2M1[codes] * 2.0 ** (exponents[..., None] - 127)).flatten(2)
    return {"blocks": pairs(codes), "scales": exponents.byte()}, {"quant_method": "mxfp4"}, weights


def with_mxfp4_experts(dense):
    """A gpt-oss model's tensors as released, and their settings. The model takes the same values."""
    tensors = dense.state_dict()
    for name in [name for name in tensors if name.endswith("_proj")]:
        parts, settings, values = mxfp4(*tensors[name].mT.shape)
        tensors.pop(name).copy_(values.mT)
        tensors |= {f"{name}_{part}": each for part, each in parts.items()}
    return tensors, settings

"""Seeded layers as each producer stores them. A function gives the tensors, settings and weights."""

import torch

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
E4M3 = torch.float8_e4m3fn


def words(codes, order=range(8)):
    """Eight codes of the last axis in each, from the low bits."""
    eights = codes.long().unflatten(-1, (-1, 8))[..., list(order)]
    return (eights << 4 * torch.arange(8)).sum(-1).int()


def pairs(codes):
    return (codes[..., ::2] | codes[..., 1::2] << 4).to(torch.uint8)


class Int4:
    def __init__(self, rows, cols, group, symmetric=False, act_order=False, dtype=torch.float16, size=0.01):
        self.group, self.symmetric, self.act_order = group, symmetric, act_order
        self.index = torch.arange(cols) // (cols if group < 0 else group)
        groups = int(self.index.max()) + 1
        self.index = self.index[torch.randperm(cols)] if act_order else self.index
        self.codes = torch.randint(16, (rows, cols))
        self.scales = ((torch.rand(rows, groups) + 0.1) * size).to(dtype)
        self.zeros = torch.full((rows, groups), 8) if symmetric else torch.randint(16, (rows, groups))

    def weights(self):
        return (self.codes - self.zeros[:, self.index].float()) * self.scales[:, self.index].float()


def gptq(layer, version=1):
    zeros = words(layer.zeros.T) - (0x11111111 if version == 1 else 0)
    tensors = {
        "qweight": words(layer.codes).T,
        "qzeros": zeros,
        "scales": layer.scales.T,
        "g_idx": layer.index.int(),
    }
    settings = {"quant_method": "gptq", "bits": 4, "group_size": layer.group, "sym": layer.symmetric}
    return (
        tensors,
        settings | {"desc_act": layer.act_order} | ({"checkpoint_format": "gptq_v2"} if version == 2 else {}),
        layer.weights(),
    )


def awq(layer):
    order = (0, 2, 4, 6, 1, 3, 5, 7)
    tensors = {
        "qweight": words(layer.codes.T, order),
        "qzeros": words(layer.zeros.T, order),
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


def pack_quantized(layer):
    tensors = {
        "weight_packed": words(layer.codes),
        "weight_scale": layer.scales,
        "weight_shape": torch.tensor(layer.codes.shape),
    }
    if not layer.symmetric:
        tensors["weight_zero_point"] = words(layer.zeros.T).T
    if layer.act_order:
        tensors["weight_g_idx"] = layer.index.int()
    settings = compressed_settings(
        "pack-quantized", type="int", num_bits=4, symmetric=layer.symmetric, group_size=layer.group
    )
    return tensors, settings, layer.weights()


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

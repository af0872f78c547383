import torch
import torch.nn.functional as F
from checks import (
    E4M3,
    FLOATS,
    Case,
    angle_table,
    dynamic_scales,
    ints,
    like,
    misaligned,
    normal,
    poisoned,
    rope,
)

from bench.method.calls import FAULT_INDEX, FAULT_VALUE

LENGTHS = (1, 7, 128, 4104, 20008)


def normed(kind, x, weight, bias=None, eps=None):
    if kind == "rms":
        return F.rms_norm(x.double(), x.shape[-1:], weight.double(), eps or 1e-6)
    return F.layer_norm(
        x.double(), x.shape[-1:], weight.double(), None if bias is None else bias.double(), eps or 1e-5
    )


def uniform_draws(seed, count):
    x = (seed * 0x9E3779B9 + torch.arange(count) * 0x85EBCA77) & 0xFFFFFFFF
    for shift, factor in ((16, 0x7FEB352D), (15, 0x846CA68B)):
        x = ((x ^ x >> shift) * factor) & 0xFFFFFFFF
    return ((x ^ x >> 16) >> 8) / 2**24


class Forward(Case):
    def test_values(self):
        def check(kind, dtype, length):
            x, weight = normal(3, length, dtype=dtype), normal(length, dtype=dtype)
            bias = normal(length, dtype=dtype) if kind == "layer" else None
            y = like(x)
            self.call(f"{kind}_norm", x=x, weight=weight, bias=bias, y=y)
            self.assert_elements(y, normed(kind, x, weight, bias))

        self.each(check, kind=("rms", "layer"), dtype=FLOATS, length=LENGTHS)

    def test_with_a_router(self):
        def check(dtype, length):
            x, residual, w = (normal(rows, length, dtype=dtype) for rows in (3, 3, 40))
            weight, total, y, projected = (
                normal(length, dtype=dtype),
                like(x),
                like(x),
                poisoned(3, 40, dtype=dtype),
            )
            self.call(
                "rms_norm_linear",
                x=x,
                residual=residual,
                weight=weight,
                w=w,
                y=y,
                projected=projected,
                residual_out=total,
            )
            self.assert_bits(total, x + residual)
            self.assert_elements(y, normed("rms", total, weight))
            self.assert_rows(projected, y.double() @ w.double().T)

        self.each(check, dtype=FLOATS, length=LENGTHS)

    def test_a_result_in_another_dtype(self):
        def check(dtype, y_dtype, length):
            x, residual = (normal(3, length, dtype=dtype) for _ in range(2))
            weight, total, y = normal(length, dtype=dtype), x + residual, like(x.to(y_dtype))
            self.call("rms_norm", x=x, residual=residual, residual_out=x, weight=weight, y=y)
            self.assert_bits(x, total)
            self.assert_elements(y, normed("rms", total, weight))

        self.each(check, dtype=FLOATS, y_dtype=FLOATS, length=LENGTHS)

    def test_rows_of_f32_have_the_same_bits_alone(self):
        def check(length):
            x, weight = normal(600, length), normal(length)
            among_many, alone = like(x), like(x[:2])
            self.call("rms_norm", x=x, weight=weight, y=among_many)
            self.call("rms_norm", x=x[:2], weight=weight, y=alone)
            self.assert_bits(among_many[:2], alone)

        self.each(check, length=(576, 2880, 4096, 5120, 16384, 16392))

    def test_residual_in_place(self):
        def check(kind, dtype, length, place):
            x, residual = (place(normal(2, length, dtype=dtype)) for _ in range(2))
            weight, total = normal(length, dtype=dtype), x + residual
            named = {"x": x, "y": x, "residual": residual, "residual_out": residual}
            self.call(f"{kind}_norm", weight=weight, weight_offset=1.0, eps=0.5, **named)
            self.assert_bits(residual, total)
            self.assert_elements(x, normed(kind, total, weight.double() + 1, eps=0.5))

        self.each(
            check, kind=("rms", "layer"), dtype=FLOATS, length=(256, 20008), place=(torch.clone, misaligned)
        )

    def test_variance_survives_a_large_mean(self):
        x, weight = normal(4, 4096) + 30000, torch.ones(4096)
        y = like(x)
        self.call("layer_norm", x=x, weight=weight, y=y)
        self.assert_elements(y, normed("layer", x, weight))

    def test_values_beyond_f16_and_rows_of_nan(self):
        def check(kind, dtype, size):
            x, weight = normal(3, 64, dtype=dtype, size=size), normal(64, dtype=dtype)
            x[1] = torch.nan
            y = like(x)
            self.call(f"{kind}_norm", x=x, weight=weight, y=y)
            self.assert_elements(y[::2], normed(kind, x[::2], weight))
            self.assertTrue(y[1].isnan().all())

        self.each(check, kind=("rms", "layer"), dtype=(torch.bfloat16,), size=(1e8,))
        self.each(check, kind=("rms", "layer"), dtype=(torch.float16,), size=(3000,))

    def test_dropout(self):
        self.assertEqual(uniform_draws(1, 1).item(), (0x01FCE552 >> 8) / 2**24)

        def check(on_device, length):
            x, residual, weight = normal(5, length), normal(5, length), normal(length)
            y, total = like(x), like(x)
            seed = ints([99]).view(torch.uint32) if on_device else 99
            named = {"x": x, "residual": residual, "weight": weight, "y": y, "residual_out": total}
            self.call("layer_norm", dropout_p=0.25, seed=seed, **named)
            kept = uniform_draws(99, x.numel()).view(x.shape) >= 0.25
            self.assert_elements(total, x.double() * kept / 0.75 + residual)
            self.assert_elements(y, normed("layer", total, weight))
            self.assert_refused("dropout_p", "layer_norm", dropout_p=1.0, **named)

        self.each(check, on_device=(False, True), length=(50, 512))


class Quantized(Case):
    def test_epilogues(self):
        def check(kind, dtype, length):
            x, residual, weight = (
                normal(3, length, dtype=dtype),
                normal(3, length, dtype=dtype),
                normal(length, dtype=dtype),
            )
            bias = normal(length, dtype=dtype) if kind == "layer" else None
            exact = normed(kind, x + residual, weight, bias)
            self.check_quantizing(
                "norm_quant", exact, norm=kind, x=x, residual=residual, weight=weight, bias=bias
            )

        self.each(check, kind=("rms", "layer"), dtype=FLOATS, length=(60, 640))

    def test_long_rows_and_many(self):
        def check(sizes):
            x, weight = normal(*sizes, dtype=torch.bfloat16), normal(sizes[1], dtype=torch.bfloat16)
            self.check_quantizing("norm_quant", normed("rms", x, weight), x=x, weight=weight)

        self.each(check, sizes=((2, 14336), (300, 5120)))

    def test_groups_in_place_with_powers_of_two(self):
        def check(length):
            x, residual, weight = normal(2, length), normal(2, length), normal(length)
            total = x + residual
            groups = normed("rms", total, weight).view(2, -1, 128)
            codes, scale = poisoned(2, length, dtype=E4M3), poisoned(2, length // 128)
            named = {"x": x, "weight": weight, "residual": residual, "residual_out": residual, "codes": codes}
            self.call("residual_rms_norm_quant", granularity="group", pow2_scale=True, scale=scale, **named)
            self.assert_bits(residual, total)
            self.assert_bits(scale, dynamic_scales(groups, E4M3, pow2=True))
            self.assert_codes(codes.view(groups.shape), groups / scale[..., None])

        self.each(check, length=(512, 20096))

    def test_many_rows_in_groups_of_each_size(self):
        """Their rows have the bits that they have alone, when other threads hold them."""

        def check(size, code_dtype):
            x, weight = normal(700, 1280, dtype=torch.bfloat16), normal(1280, dtype=torch.bfloat16)
            x[1, 256:512], x[2, :256] = 0, x[2, :256] * 1e-25
            codes, scale = poisoned(2, *x.shape, dtype=code_dtype), poisoned(2, 700, 1280 // size)
            named = {"weight": weight, "granularity": "group", "group_size": size}
            self.call("norm_quant", x=x, codes=codes[0], scale=scale[0], **named)
            self.call("norm_quant", x=x[:4], codes=codes[1, :4], scale=scale[1, :4], **named)
            self.assert_bits(codes[0, :4], codes[1, :4])
            self.assert_bits(scale[0, :4], scale[1, :4])
            groups = normed("rms", x, weight).view(700, -1, size)
            self.assert_elements(scale[0], dynamic_scales(groups, code_dtype))
            self.assert_codes(codes[0].view(groups.shape), (groups / scale[0, ..., None]).nan_to_num())

        self.each(check, size=(8, 16, 32, 128, 256), code_dtype=(E4M3, torch.int8))

    def test_zeros_and_faults(self):
        x, codes, scale = torch.zeros(2, 64), poisoned(2, 64, dtype=torch.int8), poisoned(2)
        named = {"x": x, "weight": torch.ones(64), "codes": codes}
        self.call("norm_quant", scale=scale, **named)
        self.assertFalse(codes.any() or scale.any())
        self.assert_fault(
            FAULT_VALUE, "static_scale[1]", "norm_quant", static_scale=torch.tensor([1.0, -1]), **named
        )
        x[1, 3] = torch.inf
        self.assert_fault(FAULT_VALUE, "x[1]", "norm_quant", scale=scale, **named)


class Backward(Case):
    def test_gradients(self):
        def check(kind, dtype, shape, given):
            x, dy, weight = (
                normal(*shape, dtype=dtype),
                normal(*shape, dtype=dtype),
                normal(shape[1], dtype=dtype),
            )
            leaves = [part.double().requires_grad_() for part in (x, weight, weight)]
            normed(kind, leaves[0], leaves[1] + 1, leaves[2], eps=0.01).backward(dy.double())
            named = {"dx": like(x), "dweight": poisoned(shape[1])}
            if kind == "layer":
                named["dbias"] = poisoned(shape[1])
            outputs = list(named.values())
            if given:
                mean = x.double().mean(-1, keepdim=True) * (kind == "layer")
                named["rstd"] = ((x - mean).square().mean(-1) + 0.01).rsqrt().float()
                named["mean"] = mean[:, 0].float() if kind == "layer" else None
            self.call(
                f"{kind}_norm_backward", x=x, weight=weight, dy=dy, eps=0.01, weight_offset=1.0, **named
            )
            for output, leaf in zip(outputs, leaves, strict=False):
                self.assert_rows(output, leaf.grad)

        shapes = ((3, 7), (530, 64), (1100, 1096), (2, 20008))
        self.each(check, kind=("rms", "layer"), dtype=FLOATS, shape=shapes, given=(False, True))

    def test_no_tokens_give_zero_gradients(self):
        x, dweight = normal(0, 16), poisoned(16)
        self.call("rms_norm_backward", x=x, weight=normal(16), dy=x, dx=like(x), dweight=dweight)
        self.assertFalse(dweight.any())


class HeadNorm(Case):
    def test_values(self):
        def check(dtype, sizes, interleaved, weighted):
            length, width, offset = sizes
            x, weight = normal(5, 3, length, dtype=dtype), normal(length, dtype=dtype)
            table, positions = angle_table(50, width), torch.randint(50, (5,))
            expected = rope(
                normed("rms", x, weight if weighted else torch.ones(length)),
                table[positions],
                interleaved,
                offset,
            )
            named = {
                "positions": positions,
                "cos_sin": table,
                "interleaved": interleaved,
                "rotary_offset": offset,
            }
            self.call("qk_norm_rope", x=x, y=x, weight=weight if weighted else None, **named)
            self.assert_elements(x, expected)

        sizes = ((128, 128, 0), (96, 96, 0), (512, 512, 0), (512, 64, 448), (23, 10, 3))
        self.each(check, dtype=FLOATS, sizes=sizes, interleaved=(False, True), weighted=(False, True))

    def test_a_position_outside_the_table(self):
        x = normal(2, 1, 8)
        named = {"x": x, "y": like(x), "cos_sin": angle_table(4, 8), "positions": torch.tensor([3, 4])}
        self.assert_fault(FAULT_INDEX, "positions[1] has the value 4", "qk_norm_rope", **named)

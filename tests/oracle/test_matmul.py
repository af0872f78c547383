import unittest

import torch
import torch.nn.functional as F
from checks import (
    DEVICE,
    E4M3,
    FLOATS,
    HALVES,
    Case,
    far_apart,
    gpu_variants,
    like,
    misaligned,
    normal,
    poisoned,
)

from bench.method.calls import FAULT_VALUE, Call

# M, N and K. They reach every tile and pairing, several tiles a block, and more steps than stages.
SHAPES = [(1, 40, 96), (24, 1200, 80), (136, 72, 1424), (392, 776, 144), (120, 1528, 48), (248, 328, 208)]
if DEVICE == "cuda":
    SHAPES += [(2304, 4104, 656), (24, 16000, 1552), (64, 16600, 1296), (120, 33400, 656), (504, 4000, 1040)]
ODD_SHAPES = [(1, 1, 1), (33, 21, 77), (5, 96, 544), (3, 9, 1)]
VARIANTS = gpu_variants("tile_sm80")
WITH_LIBRARY = (*VARIANTS, "cublaslt") if DEVICE == "cuda" else VARIANTS


def turned(matrix):
    return matrix.T.contiguous().T


def codes(*shape):
    return torch.randint(-128, 128, shape, dtype=torch.int8)


class Dense(Case):
    def check(self, a, b, **named):
        y = poisoned(len(a), b.shape[1], dtype=a.dtype)
        self.call("dense_gemm", a=a, b=b, y=y, **named)
        self.assert_rows(y, a.double() @ b.double())
        return y

    def test_every_layout(self):
        def check(shape, place_a, place_b, variant):
            (m, n, k), dtype = shape, HALVES[SHAPES.index(shape) % 2]
            self.check(
                place_a(normal(m, k, dtype=dtype)), place_b(normal(k, n, dtype=dtype)), variant=variant
            )

        places = (torch.clone, turned)
        self.each(check, shape=SHAPES, place_a=places, place_b=places, variant=WITH_LIBRARY)

    def test_odd_sizes_and_places(self):
        def check(shape, dtype, place):
            m, n, k = shape
            self.check(place(normal(m, k, dtype=dtype)), place(normal(k, n, dtype=dtype)))

        self.each(check, shape=ODD_SHAPES, dtype=FLOATS, place=(torch.clone, turned, misaligned))

    def test_a_router_in_f32(self):
        def check(tokens, experts, length):
            self.check(normal(tokens, length), normal(experts, length).T)

        self.each(check, tokens=(1, 7, 16, 300), experts=(6, 128), length=(4, 2880, 12288))

    def test_long_sums_keep_their_range_and_precision(self):
        self.check(normal(4, 12288), normal(12288, 64))
        self.check(
            normal(4, 64, dtype=torch.bfloat16, size=1e15), normal(64, 64, dtype=torch.bfloat16, size=1e6)
        )
        a = torch.full((2, 512), 3000.0).half()
        b = torch.cat((torch.ones(256, 64), -torch.ones(255, 64), torch.zeros(1, 64))).half()
        self.check(a, b)

    def test_rows_are_apart_and_nothing_else_is_written(self):
        def check(variant):
            a, b = normal(70, 72, dtype=torch.bfloat16), normal(72, 40, dtype=torch.bfloat16)
            expected = self.check(a, b, variant=variant)
            a[50:] = torch.nan
            room = poisoned(72, 64, dtype=a.dtype)
            self.call("dense_gemm", a=a, b=b, y=room[:70, 8:48], variant=variant)
            self.assert_bits(room[:50, 8:48], expected[:50])
            room[:70, 8:48] = like(expected)
            self.assert_bits(room, like(room))

        self.each(check, variant=VARIANTS)

    def test_offsets_past_32_bits(self):
        a, b = normal(3, 64, dtype=torch.bfloat16), normal(64, 64, dtype=torch.bfloat16)
        far = far_apart(a)
        self.each(lambda variant: self.check(far, b, variant=variant), variant=VARIANTS)
        self.call("dense_gemm", a=a, b=b, y=far)
        self.assert_rows(far, a.double() @ b.double())

    def test_empty_sums_and_results(self):
        for m, n, k in ((3, 8, 0), (0, 8, 8), (3, 0, 8)):
            self.check(normal(m, k).half(), normal(k, n).half())

    def test_views_with_no_contiguous_axis(self):
        for dtype in FLOATS:
            self.check(normal(70, 80, dtype=dtype)[:, ::2], normal(40, 1, dtype=dtype).expand(-1, 24))
            self.check(normal(3, 40, dtype=dtype), normal(40, 72, dtype=dtype)[:, ::3])


class EightBits(Case):
    def test_int8_is_exact(self):
        def check(shape, variant):
            m, n, k = shape
            a, b, y = codes(m, k), codes(n, k), poisoned(m, n, dtype=torch.int32)
            self.call("int8_gemm", a=a, b=b, y=y, variant=variant)
            self.assert_bits(y, (a.double() @ b.double().T).int())

        self.each(check, shape=SHAPES + ODD_SHAPES, variant=VARIANTS)

    def test_int8_sums_past_what_f32_holds(self):
        a, y = torch.full((2, 4112), 127, dtype=torch.int8), poisoned(2, 2, dtype=torch.int32)
        a[:, 0] = 2
        self.call("int8_gemm", a=a, b=a, y=y)
        self.assertEqual(y.unique().tolist(), [4111 * 127 * 127 + 4])

    def test_fp8(self):
        def check(shape, variant):
            m, n, k = shape
            turn = (SHAPES + ODD_SHAPES).index(shape)
            a, b = normal(m, k, size=30).to(E4M3), normal(n, k, size=0.1).to(E4M3)
            scale_a = (torch.rand(m) + 0.1, torch.rand(1) + 0.1, None)[turn % 3]
            scale_b = (torch.rand(n) + 0.1, None, torch.rand(1) + 0.1, torch.rand(n) + 0.1)[turn % 4]
            expected = a.double() @ b.double().T
            expected *= 1 if scale_a is None else scale_a[:, None]
            expected *= 1 if scale_b is None else scale_b
            for dtype in (HALVES[turn % 2], torch.float32)[: 2 if variant == "auto" else 1]:
                y = poisoned(m, n, dtype=dtype)
                self.call("fp8_gemm", a=a, b=b, scale_a=scale_a, scale_b=scale_b, y=y, variant=variant)
                self.assert_rows(y, expected)

        self.each(check, shape=SHAPES + ODD_SHAPES, variant=WITH_LIBRARY)

    def test_every_fp8_code(self):
        a = torch.arange(256, dtype=torch.uint8).view(E4M3)[:, None].repeat(1, 16)
        y = poisoned(256, 1)
        self.call("fp8_scaled_gemm", a=a, b=torch.ones(1, 16).to(E4M3), y=y)
        torch.testing.assert_close(y, 16 * a[:, :1].float(), rtol=0, atol=0, equal_nan=True)

    def test_a_bad_scale_is_a_fault(self):
        a, y = normal(4, 16).to(E4M3), poisoned(4, 4, dtype=torch.float16)
        for name, bad in (("scale_a", -1), ("scale_b", torch.inf)):
            scales = {name: torch.tensor([1.0, 1, bad, 1])}
            self.assert_fault(FAULT_VALUE, f"{name}[2]", "fp8_scaled_gemm", a=a, b=a, y=y, **scales)


@unittest.skipUnless(DEVICE == "cuda", "cuBLASLt needs a GPU")
class Library(Case):
    def test_large_products_take_it(self):
        x, w = normal(2048, 2048, dtype=torch.float16), normal(4104, 2048, dtype=torch.float16, size=0.02)
        bias, y = normal(4104, dtype=x.dtype), poisoned(2048, 4104, dtype=x.dtype)
        for activation, variant in (("none", "cublaslt"), ("gelu_tanh", "cublaslt"), ("gelu_erf", "tile")):
            named = {"x": x, "w": w, "bias": bias, "y": y, "activation": activation}
            self.assertIn(variant, Call("linear_epilogue", **named).variant)
            self.call("linear_epilogue", **named)
            sums = F.linear(x.double(), w.double(), bias.double())
            approximate = "tanh" if activation == "gelu_tanh" else "none"
            self.assert_rows(y, sums if activation == "none" else F.gelu(sums, approximate=approximate))
        self.assertIn("tile", Call("linear_epilogue", x=x[:64], w=w, y=y[:64]).variant)

    def test_its_scales_are_checked(self):
        a, y = normal(256, 512).to(E4M3), poisoned(256, 256, dtype=torch.bfloat16)
        named = {"a": a, "b": a, "y": y, "scale_a": torch.tensor([0.5]), "variant": "cublaslt"}
        self.call("fp8_gemm", scale_b=torch.tensor([3.0]), **named)
        self.assert_rows(y, 1.5 * a.double() @ a.double().T)
        self.assert_fault(FAULT_VALUE, "scale_b[0]", "fp8_gemm", scale_b=torch.tensor([-1.0]), **named)


class Epilogues(Case):
    def cases(self, check):
        self.each(check, shape=SHAPES[1:4], dtype=HALVES, variant=VARIANTS)
        self.each(check, shape=ODD_SHAPES[1:], dtype=FLOATS, variant=("auto",))

    def operands(self, shape, dtype):
        m, n, k = shape
        named = {"x": normal(m, k, dtype=dtype), "w": normal(n, k, dtype=dtype, size=k**-0.5)}
        named |= {"bias": normal(n, dtype=dtype)} if m % 5 else {}
        return named, F.linear(*(tensor.double() for tensor in named.values()))

    def test_activations(self):
        def check(shape, dtype, variant):
            named, sums = self.operands(shape, dtype)
            results = {"none": sums, "gelu_tanh": F.gelu(sums, approximate="tanh"), "gelu_erf": F.gelu(sums)}
            for activation, expected in results.items():
                y = poisoned(*sums.shape, dtype=dtype)
                self.call("linear_epilogue", y=y, activation=activation, variant=variant, **named)
                self.assert_rows(y, expected)

        self.cases(check)

    def test_gate_and_residual(self):
        def check(shape, dtype, variant):
            named, sums = self.operands(shape, dtype)
            gate, residual = normal(shape[1], dtype=dtype), normal(*sums.shape, dtype=dtype)
            expected = sums * gate + residual
            for given, y in ((misaligned(residual), like(residual)), (residual, residual)):
                self.call("gemm_gate_residual", gate=gate, residual=given, y=y, variant=variant, **named)
                self.assert_rows(y, expected)

        self.cases(check)

    def test_complex(self):
        def check(shape, dtype, variant):
            m, n, k = shape
            a, b, y = (
                normal(2, m, k, dtype=dtype),
                normal(2, k, n, dtype=dtype),
                poisoned(2, m, n, dtype=dtype),
            )
            self.call("complex_gemm", a=a, b=b, y=y, variant=variant)
            expected = torch.complex(*a.double()) @ torch.complex(*b.double())
            self.assert_rows(y, torch.stack((expected.real, expected.imag)))

        self.cases(check)
        self.each(check, shape=((1, 16, 8), (9, 16, 1)), dtype=HALVES, variant=("auto",))

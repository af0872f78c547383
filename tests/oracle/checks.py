"""What the tests share. All their tensors, the expected ones too, are on DEVICE."""

import itertools
import math
import os
import unittest

import torch
from quixicore import Error

from bench.method.calls import Call

DEVICE = os.environ.get("QUIXICORE_DEVICE", "cpu")
HALVES = (torch.float16, torch.bfloat16)
FLOATS = (*HALVES, torch.float32)
E4M3 = torch.float8_e4m3fn

# The contract's, relative and absolute. bf16 has half a unit in the last place more, for its one rounding.
ELEMENT_TOLERANCES = {
    torch.float32: (1e-5, 1e-6),
    torch.float16: (1e-3, 1e-3),
    torch.bfloat16: (2e-3 + 2**-8, 2e-3),
}
ROW_TOLERANCES = {torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 1e-2}
LARGEST_CODES = {torch.int8: 127, E4M3: 448, torch.float8_e5m2: 57344}

torch.set_default_device(DEVICE)


def normal(*shape, dtype=torch.float32, size=1.0):
    return (torch.randn(shape) * size).to(dtype)


def poisoned(*shape, dtype=torch.float32):
    """Every byte is 0xFF, which is NaN or -1."""
    count = math.prod(shape) * dtype.itemsize
    return torch.full((count,), 255, dtype=torch.uint8).view(dtype).view(shape)


def like(tensor):
    return poisoned(*tensor.shape, dtype=tensor.dtype)


def ints(values, dtype=torch.int32):
    return torch.tensor(values, dtype=dtype)


def offsets(lengths):
    return ints([0, *itertools.accumulate(lengths)])


def misaligned(tensor):
    """The same values, one element into a wider buffer."""
    view = poisoned(*tensor.shape[:-1], tensor.shape[-1] + 3, dtype=tensor.dtype)[..., 1:-2]
    return view.copy_(tensor)


def far_apart(tensor):
    """The same values, with the last index of the first axis over 2^31 elements from the first."""
    step = (2**31 // (len(tensor) - 1) // 64 + 1) * 64
    memory = torch.empty(step * (len(tensor) - 1) + tensor[0].numel(), dtype=tensor.dtype)
    return memory.as_strided(tensor.shape, (step, *tensor[0].contiguous().stride())).copy_(tensor)


def gpu_variants(*names):
    """The CPU has one code path."""
    return ("auto",) if DEVICE == "cpu" else ("auto", *names)


def bits(tensor):
    return tensor.contiguous().view(torch.uint8)


def divided(a, b):
    """A true f32 division. PyTorch multiplies by the inverse of a plain number."""
    return a.float() / torch.as_tensor(b, dtype=torch.float32)


def encoded(quotients, dtype):
    top = LARGEST_CODES[dtype]
    return (quotients.round() if dtype == torch.int8 else quotients).clamp(-top, top).to(dtype)


def dynamic_scales(groups, dtype, floor=0.0, pow2=False):
    scales = divided(groups.abs().amax(-1).clamp_min(floor), LARGEST_CODES[dtype])
    return torch.exp2(torch.log2(scales.double()).ceil()).float() if pow2 else scales


def rope(x, angles, interleaved=False, offset=0):
    """As complex products. x is [T, H, D] and angles are [T, R]."""
    width = angles.shape[-1]
    turn = torch.complex(*angles.double()[:, None].chunk(2, -1))
    part = x.double()[..., offset : offset + width]
    turned = torch.complex(*((part[..., 0::2], part[..., 1::2]) if interleaved else part.chunk(2, -1))) * turn
    y = x.double().clone()
    halves = (turned.real, turned.imag)
    y[..., offset : offset + width] = (
        torch.stack(halves, -1).flatten(-2) if interleaved else torch.cat(halves, -1)
    )
    return y


def angle_table(positions, width, dtype=torch.float32):
    angles = torch.arange(positions)[:, None] * 10000 ** (-torch.arange(0, width, 2) / width)
    return torch.cat((angles.cos(), angles.sin()), -1).to(dtype)


class Case(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(1)

    def each(self, check, **choices):
        """Calls check with every combination."""
        for values in itertools.product(*choices.values()):
            named = dict(zip(choices, values, strict=True))
            with self.subTest(**named):
                check(**named)

    def call(self, operation, **named):
        call = Call(operation, **named)
        call.run()
        self.assertEqual(call.status.item(), 0, "valid inputs set the status word")

    def assert_fault(self, fault, cause, operation, **named):
        """The status word says so on either device, and on the CPU an error names the cause."""
        call = Call(operation, **named)
        try:
            call.run()
        except Error as error:
            self.assertIn(cause, str(error))
        else:
            self.assertNotEqual(DEVICE, "cpu", "the CPU kernel returned no error")
        self.assertEqual(call.status.item(), fault)

    def assert_refused(self, cause, operation, **named):
        with self.assertRaises(Error) as caught:
            Call(operation, **named).run()
        self.assertIn(cause, str(caught.exception))

    def assert_elements(self, actual, expected, dtype=None):
        rtol, atol = ELEMENT_TOLERANCES[dtype or actual.dtype]
        torch.testing.assert_close(actual.double(), expected.double(), rtol=rtol, atol=atol)

    def assert_rows(self, actual, expected, dtype=None):
        """By the relative L2 error of each row."""
        self.assertEqual(actual.shape, expected.shape)
        error = (actual.double() - expected).norm(dim=-1)
        ratios = torch.where(error == 0, 0, error / expected.norm(dim=-1)).nan_to_num(math.inf)
        worst = ratios.max().item() if ratios.numel() else 0
        self.assertLessEqual(worst, ROW_TOLERANCES[dtype or actual.dtype])

    def assert_bits(self, actual, expected):
        self.assertEqual((actual.dtype, actual.shape), (expected.dtype, expected.shape))
        torch.testing.assert_close(bits(actual), bits(expected), rtol=0, atol=0)

    def assert_codes(self, codes, quotients):
        """Each is the code of a number within f32's error of its quotient."""
        slack = 1e-5 * quotients.abs() + 1e-6 * quotients.abs().amax(-1, keepdim=True)
        low, high = (encoded((quotients + side * slack).float(), codes.dtype).double() for side in (-1, 1))
        self.assertEqual(((codes.double() >= low) & (codes.double() <= high)).logical_not().sum().item(), 0)

    def check_quantizing(self, operation, exact, **named):
        """Tries every epilogue of an operation whose unquantized result is `exact`."""
        tokens, length = exact.shape

        def check(code_dtype, granularity, static):
            size = (
                next(size for size in (128, 20, 1) if length % size == 0)
                if granularity == "group"
                else length
            )
            groups = exact.view(tokens, -1, size)
            shape = {"token": (tokens,), "group": groups.shape[:2], "tensor": (1,)}[granularity]
            dynamic = not static and granularity != "tensor"
            scale = poisoned(*shape) if dynamic else (torch.rand(shape) + 1) / LARGEST_CODES[code_dtype]
            codes = poisoned(tokens, length, dtype=code_dtype)
            scales = {"scale" if dynamic else "static_scale": scale}
            self.call(operation, codes=codes, granularity=granularity, group_size=size, **scales, **named)
            if dynamic:
                self.assert_rows(scale.view(-1, 1), dynamic_scales(groups, code_dtype).double().view(-1, 1))
            self.assert_codes(codes.view(groups.shape), groups / scale.double().view(shape[0], -1, 1))

        self.each(
            check, code_dtype=LARGEST_CODES, granularity=("token", "group", "tensor"), static=(False, True)
        )

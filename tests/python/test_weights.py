"""Packing, cutting and building weights."""

import pickle

import quixicore as qc
import torch
from quixicore._cutting import COLUMNS, EXPERTS, ROWS, join, narrow, seams
from support import DEVICE, Case, normal


class Packing(Case):
    def test_every_format_multiplies_pickles_and_cuts(self):
        x = normal(3, 512, dtype=torch.float16)
        for format in qc.formats():
            with self.subTest(format):
                w = qc.quantize(normal(160, 512) * 0.05, format)
                dense = w.dequantize()
                self.assert_close(qc.qgemm(x, w), x.float() @ dense.T)
                copy = pickle.loads(pickle.dumps(w))
                self.assertEqual((w.prepared, copy.prepared), (True, False))
                self.assert_same(copy.dequantize(), dense)
                self.assert_same(narrow(w, ROWS, 128, 160).dequantize(), dense[128:])
                self.assert_same(narrow(w, COLUMNS, 256, 512).dequantize(), dense[:, 256:])
                self.assert_same(
                    join([narrow(w, ROWS, 0, 128), narrow(w, ROWS, 128, 160)], ROWS).dequantize(), dense
                )

    def test_experts_keep_their_own_planes(self):
        w = qc.quantize(
            normal(3, 8, 64) * torch.tensor([1e-3, 1, 1e3], device=DEVICE)[:, None, None], "nvfp4"
        )
        self.assert_same(narrow(w, EXPERTS, 1, 3).dequantize(), w.dequantize()[1:])
        self.assert_same(narrow(w, EXPERTS, 2, 3).dequantize(), w.dequantize()[2:])

    def test_cuts_respect_blocks_and_planes(self):
        w = qc.quantize(normal(300, 256), "fp8_raw")
        self.assertEqual((seams(w, ROWS), seams(w, COLUMNS)), ([0, 128, 256, 300], [0, 128, 256]))
        with self.refused("at row 64, within an entry of tile_scale"):
            narrow(w, ROWS, 0, 64)
        with self.refused("at column 32, within a block of 128"):
            narrow(w, COLUMNS, 32, 256)
        with self.refused("differ in tensor_scale"):
            join([qc.quantize(normal(4, 16), "nvfp4") for _ in range(2)], ROWS)

    def test_importance_lowers_the_error_where_it_is_high(self):
        dense, importance = normal(64, 256), torch.ones(256, device=DEVICE)
        importance[::8] = 100
        errors = [
            (qc.quantize(dense, "q4_K", importance=each).dequantize() - dense)[:, ::8].norm()
            for each in (None, importance)
        ]
        self.assertLess(errors[1], 0.9 * errors[0])

    def test_bad_input_is_refused(self):
        dense = normal(4, 64)
        with self.refused("K of .* is 64, which is not a multiple of the block length 256"):
            qc.quantize(dense, "q4_K")
        with self.refused("did you mean"):
            qc.quantize(dense, "q4_00")
        with self.refused(r"\[N, K\] or \[E, N, K\]"):
            qc.quantize(dense[0], "q4_0")
        with self.refused("take 144 bytes"):
            qc.Weights("q4_0", (4, 64), torch.zeros(143, dtype=torch.uint8))
        with self.refused("needs the plane tile_scale"):
            qc.Weights("fp8_raw", (1, 128), torch.zeros(128, dtype=torch.uint8))
        with self.refused(r"tensor_scale is \[2\], but must be \[1\]"):
            qc.Weights("nvfp4", (1, 16), torch.zeros(9, dtype=torch.uint8), {"tensor_scale": torch.ones(2)})
        dense[2, 5] = torch.nan
        with self.refused("NaN at row 2, column 5" if DEVICE == "cpu" else "not finite"):
            qc.quantize(dense, "q4_0")


class OwnEncoders(Case):
    def codes(self, limit, *shape):
        return torch.randint(limit, shape, dtype=torch.uint8, device=DEVICE)

    def test_scales_and_zero_points(self):
        codes, scale, zero = self.codes(16, 2, 6, 256), normal(2, 6, 2).half(), normal(2, 6, 2).half()
        expected = scale.float()[..., None] * (codes.view(2, 6, 2, 128) - zero.float()[..., None])
        self.assert_same(
            qc.Weights.from_codes("kU4", codes, [scale, zero]).dequantize(), expected.view(2, 6, 256)
        )

    def test_codes_that_lie_in_two_fields_before_their_scales(self):
        codes, d = self.codes(64, 3, 256), normal(3, 1).half()
        multiples = torch.randint(-128, 128, (3, 1, 16), dtype=torch.int8, device=DEVICE)
        expected = (d.float() * multiples[:, 0])[..., None] * (codes.view(3, 16, 16) - 32.0)
        self.assert_same(
            qc.Weights.from_codes("q6_K", codes, [multiples, d]).dequantize(), expected.view(3, 256)
        )

    def test_planes_and_numpy(self):
        values = torch.randn(4, 128).to(torch.float8_e4m3fn)
        planes = {"tile_scale": torch.full((1, 1), 2.0).numpy(), "row_scale": torch.arange(4.0).numpy()}
        w = qc.Weights.from_codes("fp8_raw", values.view(torch.uint8).numpy(), planes=planes)
        self.assert_same(torch.from_numpy(w.dequantize()), 2 * values.float() * torch.arange(4.0)[:, None])

    def test_mistakes_are_named(self):
        codes, scale = self.codes(16, 2, 32), normal(2, 1).half()
        with self.refused("4 bytes for each block, but q4_0 has 2"):
            qc.Weights.from_codes("q4_0", codes, scale.float())
        with self.refused("one for each block"):
            qc.Weights.from_codes("q4_0", codes, scale.T)
        with self.refused("must be u8"):
            qc.Weights.from_codes("q4_0", codes.long(), scale)
        with self.refused("no code for each weight"):
            qc.Weights.from_codes("iq2_xs", codes, scale)
        codes[1, 7] = 16
        with self.refused("row 1, column 7 is 16, but must be below 16"):
            qc.Weights.from_codes("q4_0", codes, scale)

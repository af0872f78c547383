"""`recode`, and the error feedback and budgets that are built on it."""

import itertools
import random

import quixicore as qc
import torch
from quixicore._registry import has_kernel
from quixicore.torch._calibration.budget import allot
from quixicore.torch._calibration.rounding import Rounder
from support import Case

ROWS, COLUMNS = 32, 512


def encoded_formats():
    return [name for name in qc.formats() if has_kernel(name, "quantize")]


def recode(weights, columns, wanted, reference=None, feedback=None):
    return qc.ops.recode(
        w=weights,
        columns=columns.int(),
        wanted=wanted.contiguous(),
        reference=(wanted if reference is None else reference).contiguous(),
        feedback=torch.zeros(len(columns), len(columns)) if feedback is None else feedback,
        importance=torch.ones(len(columns)),
    )


def shuffled_octets(count):
    return torch.arange(COLUMNS).view(-1, 8)[torch.randperm(COLUMNS // 8)[:count]].flatten()


def correlated_hessian():
    mixing = torch.randn(COLUMNS, COLUMNS) / torch.arange(1, COLUMNS + 1) ** 0.75
    return mixing @ mixing.T + 0.01 * torch.eye(COLUMNS)


class Recode(Case):
    def test_every_format_gives_what_it_then_decodes_to_and_changes_nothing_else(self):
        for format in encoded_formats():
            dense, columns = torch.randn(ROWS, COLUMNS), shuffled_octets(20)
            weights = qc.quantize(dense, format, prepare=False)
            expected, wanted = weights.dequantize(), torch.randn(ROWS, len(columns))
            before = (expected[:, columns] - wanted).norm()
            expected[:, columns] = rounded = recode(weights, columns, wanted)
            with self.subTest(format):
                self.assert_same(weights.dequantize(), expected)
                self.assertLess((rounded - wanted).norm(), 0.7 * before)

    def test_each_weight_gets_the_nearest_of_all_its_codes(self):
        for format, codes in {
            "q4_K": 16,
            "q3_K": 8,
            "iq4_nl": 16,
            "nvfp4": 16,
            "q5_1": 32,
            "tq2_0": 3,
        }.items():
            weights, wanted = (
                qc.quantize(torch.randn(ROWS, COLUMNS), format, prepare=False),
                torch.randn(ROWS, COLUMNS),
            )
            rounded, values = recode(weights, torch.arange(COLUMNS), wanted), []
            for code in range(codes):
                qc.ops.put_codes(
                    codes=torch.full((ROWS, COLUMNS), code, dtype=torch.uint8),
                    w=qc.Weights(format, weights.shape, weights.data),
                )
                values.append(weights.dequantize())
            least = (torch.stack(values) - wanted).abs().amin(0)
            self.assertLess(((rounded - wanted).abs() - least).max(), 1e-5, format)

    def test_errors_reach_the_later_columns(self):
        dense, columns, feedback = torch.randn(ROWS, COLUMNS), shuffled_octets(3), 0.3 * torch.randn(24, 24)
        at_once, one_by_one = (qc.quantize(dense, "q4_0", prepare=False) for _ in range(2))
        wanted, errors = dense[:, columns] + 0.1, torch.zeros(ROWS, 24)
        for i, column in enumerate(columns):
            shifted = (wanted[:, i] + errors @ feedback[:, i])[:, None].expand(-1, 8)
            errors[:, i] = dense[:, column] - recode(one_by_one, column.repeat(8), shifted)[:, 0]
        recode(at_once, columns, wanted, dense[:, columns], feedback)
        self.assert_same(at_once.data, one_by_one.data)


class Feedback(Case):
    def test_every_format_does_better_than_with_importance_alone(self):
        hessian, dense = correlated_hessian(), torch.randn(ROWS, COLUMNS)
        rounder = Rounder(hessian)
        for format in encoded_formats():
            plain = qc.quantize(dense, format, importance=hessian.diagonal().contiguous(), search=True)
            ours, theirs = (
                (error @ hessian * error).sum()
                for error in (dense - each.dequantize() for each in (rounder.round(dense, format), plain))
            )
            with self.subTest(format):
                self.assertLess(ours, 0.6 * theirs)

    def test_zeros_stay_zeros(self):
        for format in ("q4_K", "iq2_s", "nvfp4"):
            zeros = torch.zeros(ROWS, COLUMNS)
            self.assert_same(Rounder(correlated_hessian()).round(zeros, format).dequantize().abs(), zeros)


class Budgets(Case):
    def test_the_choice_fits_and_no_single_change_would_help(self):
        draw = random.Random(1)
        for _ in range(200):
            items = [
                {f"f{bits}": (size * bits, weight * draw.uniform(0.5, 2) / 4**bits) for bits in range(1, 6)}
                for size, weight in ((draw.randint(1, 50), draw.lognormvariate(0, 2)) for _ in range(6))
            ]
            room = draw.uniform(1, 5.5) * sum(options["f1"][0] for options in items)
            chosen = [options[format] for options, format in zip(items, allot(items, room), strict=True)]
            left = room - sum(size for size, _ in chosen)
            self.assertGreaterEqual(left, 0)
            for (size, harm), options in zip(chosen, items, strict=True):
                self.assertFalse(
                    [each for each in options.values() if each[0] - size <= left and each[1] < harm]
                )

    def test_items_of_one_size_get_the_best_choice(self):
        items = [{f"f{bits}": (bits, weight / 4**bits) for bits in range(1, 6)} for weight in (1, 7, 90, 300)]

        def total(formats, part):
            return sum(options[format][part] for options, format in zip(items, formats, strict=True))

        for room in range(4, 21):
            best = min(total(each, 1) for each in itertools.product(*items) if total(each, 0) <= room)
            self.assertEqual(total(allot(items, room), 1), best)

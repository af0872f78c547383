import itertools
import random

import torch
from attending import attend
from checks import E4M3, FLOATS, Case, angle_table, ints, like, misaligned, normal, poisoned, rope

from bench.method.calls import FAULT_INDEX, FAULT_VALUE


class Rope(Case):
    def test_values_in_place(self):
        def check(dtype, sizes, interleaved, table_dtype):
            length, width, offset = sizes
            x = normal(5, 3, length, dtype=dtype)
            table, positions = angle_table(5000, width, table_dtype), torch.randint(5000, (5,))
            expected = rope(x, table[positions], interleaved, offset)
            named = {
                "positions": positions,
                "cos_sin": table,
                "interleaved": interleaved,
                "rotary_offset": offset,
            }
            self.call("rope", x=x, y=x, **named)
            self.assert_elements(x, expected)

        sizes = ((64, 64, 0), (80, 40, 0), (192, 64, 128), (23, 10, 3), (2048, 2048, 0))
        self.each(check, dtype=FLOATS, sizes=sizes, interleaved=(False, True), table_dtype=FLOATS[1:])

    def test_bad_arguments(self):
        x = normal(2, 1, 8)
        named = {"x": x, "y": like(x), "cos_sin": angle_table(4, 8), "positions": torch.tensor([-1, 0])}
        self.assert_fault(FAULT_INDEX, "positions[0] has the value -1", "rotary_positioned", **named)
        self.assert_refused("within the head", "rope", rotary_offset=2, **named)


class Merge(Case):
    def test_two_halves_give_the_whole(self):
        def check(dtype, place):
            q, k, v = (normal(20, 3, 64) for _ in range(3))
            (o_a, lse_a), (o_b, lse_b) = attend(q, k[:7], v[:7]), attend(q, k[7:], v[7:])
            o, lse = place(o_a.to(dtype).contiguous()), lse_a.float().T.contiguous().T
            self.call(
                "merge_attn_states", o_a=o, lse_a=lse, o_b=o_b.to(dtype), lse_b=lse_b.float(), o=o, lse=lse
            )
            self.assert_rows(o, attend(q, k, v)[0])
            self.assert_elements(lse, attend(q, k, v)[1])

        self.each(check, dtype=FLOATS, place=(torch.clone, misaligned))

    def test_empty_sides_and_fp8(self):
        o_a, o_b = normal(5, 1, 16), normal(5, 1, 16)
        lse_a, lse_b = torch.tensor(
            [[-torch.inf, torch.inf, 1e4, -torch.inf, 5], [2, 3, torch.inf, -torch.inf, -1e4]]
        )
        expected = torch.stack((o_b[0], o_b[1], o_a[2], 0 * o_a[3], o_b[4]))
        o_a[:2] = o_a[3:] = o_b[2:4] = torch.nan
        named = {"o_a": o_a, "o_b": o_b, "lse_a": lse_a[:, None], "lse_b": lse_b[:, None], "prefix_tokens": 4}
        o, lse, codes = like(o_a), poisoned(5, 1), poisoned(5, 1, 16, dtype=E4M3)
        self.call("merge_attn_states", o=o, lse=lse, **named)
        self.assert_elements(o, expected)
        self.assertEqual(lse[:, 0].tolist(), [2, 3, 1e4, -torch.inf, -1e4])
        self.call("merge_attn_states", o=codes, out_scale=torch.tensor([0.003]), **named)
        self.assert_codes(codes, expected.double() / 0.003)
        self.assert_fault(
            FAULT_VALUE, "out_scale", "merge_attn_states", o=codes, out_scale=torch.tensor([-1.0]), **named
        )


class TauGate(Case):
    def test_values(self):
        def check(dtype, length):
            qkv, lin, tau = (
                normal(5, 3, 4, length, dtype=dtype),
                normal(5, 2, 4, dtype=dtype),
                normal(9, 4, dtype=dtype),
            )
            named = {"qkv": qkv, "lin": lin, "tau": tau}
            positions, expected = torch.randint(9, (5,)), qkv.to(torch.float64)
            expected[:, ::2] *= (lin.double().tanh() + tau[positions][:, None])[..., None]
            self.call("attention_tau_gate", positions=positions, **named)
            self.assert_elements(qkv, expected)
            self.assert_fault(
                FAULT_INDEX, "positions[0]", "attention_tau_gate", positions=positions + 9, **named
            )

        self.each(check, dtype=FLOATS, length=(7, 128))


class VerticalSlash(Case):
    def index(self, queries, keys, verticals, slashes, blocks, **named):
        outputs = {
            "block_count": poisoned(1, 1, blocks, dtype=torch.int32),
            "block_offset": poisoned(1, 1, blocks, len(slashes), dtype=torch.int32),
            "column_count": poisoned(1, 1, blocks, dtype=torch.int32),
            "column_index": poisoned(1, 1, blocks, len(verticals), dtype=torch.int32),
        }
        lists = {"vertical": ints([[verticals]]), "slash": ints([[slashes]])}
        return {"q_lens": ints([queries]), "kv_lens": ints([keys]), **lists, **outputs, **named}

    def listed(self, named):
        self.call("vertical_slash_index", **named)
        return [
            [
                row[:count]
                for row, count in zip(named[rows][0, 0].tolist(), named[counts][0, 0].tolist(), strict=True)
            ]
            for rows, counts in (("block_offset", "block_count"), ("column_index", "column_count"))
        ]

    def test_a_worked_example(self):
        starts, columns = self.listed(self.index(8, 20, [1, 3, 9, 19, -1], [13, 11, 0, -1], 3, block=4))
        self.assertEqual(starts, [[0, 4, 12], [3, 7, 16], []])
        self.assertEqual(columns, [[9], [1], []])

    def test_every_selected_key_appears_once(self):
        draw = random.Random(1)
        for causal, _ in itertools.product((False, True), range(60)):
            block, queries, keys = draw.choice((1, 4, 64)), draw.randint(1, 150), draw.randint(1, 300)
            verticals = sorted(draw.sample(range(320), 20))
            slashes = sorted(draw.sample(range(400), 12), reverse=True)
            named = self.index(
                queries, keys, verticals, slashes, -(-queries // block), block=block, causal=causal
            )
            shift = keys - queries if causal else keys
            for m, (starts, columns) in enumerate(zip(*self.listed(named), strict=True)):
                limit = min((m + 1) * block + shift, keys) if causal else keys
                covered = [start + i for start in starts for i in range(block)] + columns
                selected = {i + shift - s for i in range(m * block, (m + 1) * block) for s in slashes} | set(
                    verticals
                )
                self.assertEqual(len(covered), len(set(covered)))
                self.assertLessEqual({key for key in selected if 0 <= key < limit}, set(covered))
                self.assertTrue(all(0 <= first < limit for first in starts + columns))

    def test_bad_lists(self):
        operation = "vertical_slash_index"
        self.assert_fault(FAULT_VALUE, "vertical[0]", operation, **self.index(8, 8, [3, 3], [0], 1))
        self.assert_fault(FAULT_VALUE, "slash[0]", operation, **self.index(8, 8, [3], [0, 1], 1))
        self.assert_fault(FAULT_INDEX, "q_lens[0]", operation, **self.index(65, 65, [3], [0], 1))

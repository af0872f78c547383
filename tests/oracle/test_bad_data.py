"""Exactly which rows bad data spoils. The harness tries every operation, but leaves that to the reference."""

import torch
from attending import attend
from caches import BLOCK_BYTES, Pages, decoded, stored
from checks import E4M3, Case, angle_table, gpu_variants, ints, normal, offsets, rope

from bench.method.calls import FAULT_INDEX, FAULT_VALUE, packed_weights

BF16 = torch.bfloat16


def dirty(*shape, dtype=torch.float32):
    """Neither NaN nor zero, so that it passes for neither."""
    return torch.full(shape, 77, dtype=dtype)


class BadDataCase(Case):
    def assert_spoilt(self, tensor, rows):
        """Those rows are all NaN, and no other has any."""
        is_nan = tensor.float().isnan().reshape(len(tensor), -1)
        self.assertEqual(is_nan.all(1).nonzero().flatten().tolist(), list(rows))
        self.assertEqual(is_nan.any(1).nonzero().flatten().tolist(), list(rows))


class Attention(BadDataCase):
    def results(self, run, cu, variant, length):
        q, k, v, do = (normal(400, 2, length, dtype=BF16) for _ in range(4))
        named = {"q": q, "k": k, "v": v, "cu_q": ints(cu), "cu_k": ints(cu), "variant": variant}
        named |= {"o": dirty(*q.shape, dtype=BF16), "lse": dirty(400, 2)}
        run("attention", **named)
        gradients = {name: dirty(*q.shape, dtype=BF16) for name in ("dq", "dk", "dv")}
        run("attention_backward", do=do, **named, **gradients)
        first = slice(cu[0], cu[1])
        self.assert_rows(named["o"][first], attend(q[first], k[first], v[first])[0])
        return named["o"], named["lse"], *gradients.values()

    def test_padding_is_zero(self):
        def check(variant, length):
            for tensor in self.results(self.call, [3, 20, 20, 151], variant, length):
                self.assertFalse(tensor[:3].any() or tensor[151:].any())
                self.assertTrue(tensor[3:151].isfinite().all() and tensor[3:151].flatten(1).any(1).all())

        self.each(check, variant=gpu_variants("tile_sm80"), length=(64, 128))

    def test_a_bad_offset_spoils_the_rows_that_no_other_sequence_has(self):
        def run(operation, **named):
            self.assert_fault(FAULT_INDEX, "cu_", operation, **named)

        def check(variant, wrong):
            for tensor in self.results(run, [0, 20, wrong, 390, 400], variant, 64):
                self.assert_spoilt(tensor, range(20, 390))

        self.each(check, variant=gpu_variants("tile_sm80"), wrong=(-1, 401))

    def test_a_bad_length_or_page_spoils_its_sequence(self):
        def check(name, is_prefill):
            lengths = (40, 700, 9)
            pages = Pages(lengths, 16)
            k, v = (normal(sum(lengths), 1, 64, dtype=BF16) for _ in range(2))
            named = {"block_table": pages.table, "seq_lens": ints(lengths)}
            named[name].view(3, -1)[1, -1 if name == "seq_lens" else 30] = 10_000
            each = 3 if is_prefill else 1
            q, o = normal(3 * each, 4, 64, dtype=BF16), dirty(3 * each, 4, 64, dtype=BF16)
            named |= {"k_cache": pages.holding(k), "v_cache": pages.holding(v)}
            named["cu_q"] = offsets([each] * 3) if is_prefill else None
            self.assert_fault(FAULT_INDEX, name, "paged_attention_advanced", q=q, o=o, **named)
            self.assert_spoilt(o, range(each, 2 * each))
            self.assert_rows(o[:each], attend(q[:each], k[:40], v[:40], causal=True)[0])

        self.each(check, name=("seq_lens", "block_table"), is_prefill=(False, True))

    def test_a_position_past_the_table(self):
        x, table, y = normal(4, 2, 64), angle_table(16, 64), dirty(4, 2, 64)
        positions = torch.tensor([0, 2**32 + 1, 16, 3])
        self.assert_fault(FAULT_INDEX, "positions[1]", "rope", x=x, positions=positions, cos_sin=table, y=y)
        self.assert_spoilt(y, (1, 2))
        self.assert_elements(y[::3], rope(x[::3], table[positions[::3]]))


class Narrowing(BadDataCase):
    def test_nan_replaces_what_a_packed_cache_held(self):
        def check(name, invalid, value, is_prefill):
            earlier = normal(2, 16, 1, 64, dtype=BF16)
            caches = {"k_cache": stored(earlier, name), "v_cache": stored(earlier, name), "kv_format": name}
            new = {"k": normal(1, 1, 64, dtype=BF16), "v": normal(1, 1, 64, dtype=BF16)}
            new[invalid][0, 0, 5] = value
            slot = torch.tensor([19])
            self.assert_fault(
                FAULT_VALUE, f"{invalid}[0]", "kv_cache_scatter", slot_mapping=slot, **new, **caches
            )
            held = decoded(caches[f"{invalid}_cache"], name).view(64, 32)
            self.assert_spoilt(held, [2 * 19])
            q, o = normal(2, 1, 64, dtype=BF16), dirty(2, 1, 64, dtype=BF16)
            batch = {"block_table": ints([[0], [1]]), "seq_lens": ints([16, 16])}
            batch["cu_q"] = ints([0, 1, 2]) if is_prefill else None
            self.call("paged_attention_advanced", q=q, o=o, **batch, **caches)
            self.assertEqual(o.isnan().flatten(1).any(1).tolist(), [False, True])

        self.each(
            check, name=BLOCK_BYTES, invalid="kv", value=(torch.nan, torch.inf), is_prefill=(False, True)
        )

    def test_nan_and_infinity_reach_an_int8_product(self):
        def check(length, asymmetric):
            x = normal(4, length, dtype=BF16)
            x[0, 5], x[2, -1] = torch.nan, -torch.inf
            codes, scale = dirty(4, length, dtype=torch.int8), dirty(4)
            zero = dirty(4, dtype=torch.int32) if asymmetric else None
            self.assert_fault(
                FAULT_VALUE, "x", "act_quant", x=x, codes=codes, scale=scale, zero=zero, asymmetric=asymmetric
            )
            w, y = torch.randint(-9, 9, (16, length)).to(torch.int8), dirty(4, 16)
            named = {"xq": codes, "x_scale": scale, "w": w, "w_scale": torch.ones(16)}
            self.assert_fault(FAULT_VALUE, "x_scale", "qgemm_int", y=y, **named)
            self.assert_spoilt(y, (0, 2))

        self.each(check, length=(1024, 20_000), asymmetric=(False, True))

    def test_nan_keeps_its_fp8_code_when_the_scale_is_zero(self):
        x, codes = torch.zeros(2, 256), dirty(2, 256).to(E4M3)
        x[1] = torch.nan
        self.call("act_quant", x=x, codes=codes, scale=dirty(2))
        self.assert_spoilt(codes, [1])


class Training(BadDataCase):
    def test_a_bad_target(self):
        named = {"logits": normal(4, 512), "target": torch.tensor([1, 512, -100, -1]), "lse": dirty(4)}
        loss, dlogits = dirty(4), dirty(4, 512)
        self.assert_fault(FAULT_INDEX, "target[1]", "cross_entropy", loss=loss, **named)
        self.assert_fault(
            FAULT_INDEX, "target[1]", "cross_entropy_backward", dloss=torch.ones(4), dlogits=dlogits, **named
        )
        for tensor in (loss, dlogits):
            self.assert_spoilt(tensor, (1, 3))
            self.assertFalse(tensor[2].any())


class Experts(BadDataCase):
    def test_a_bad_id_spoils_its_token_and_a_negative_one_is_skipped(self):
        def check(tokens):
            (w_up, _), (w_down, _) = (
                packed_weights(normal(3, rows, 128) / 8, "mxfp4") for rows in (256, 128)
            )
            ids = torch.randint(0, 3, (tokens, 2)).int()
            named = {"x": normal(tokens, 128, dtype=BF16), "weights": torch.ones(tokens, 2), "ids": ids}
            named |= {"w_up": w_up, "w_down": w_down, "E": 3}
            right, out = (dirty(tokens, 128, dtype=BF16) for _ in range(2))
            ids[0] = -1
            self.call("moe_layer", out=right, **named)
            ids[1, 1] = 3
            self.assert_fault(FAULT_INDEX, "ids[1]", "moe_layer", out=out, **named)
            self.assert_spoilt(out, [1])
            self.assertFalse(out[0].any())
            self.assert_rows(out[2:], right[2:].double())

        self.each(check, tokens=(3, 70))

import itertools

import torch
import torch.nn.functional as F
from attending import SCORINGS, AttentionCase, attend, with_tensors
from caches import BLOCK_BYTES, KV_FORMATS, Pages, decoded, head_scales, stored
from checks import (
    DEVICE,
    E4M3,
    HALVES,
    angle_table,
    bits,
    divided,
    dynamic_scales,
    encoded,
    gpu_variants,
    ints,
    like,
    misaligned,
    normal,
    offsets,
    poisoned,
    rope,
)

from bench.method.calls import FAULT_INDEX, FAULT_VALUE

LENGTHS = (70, 0, 1, 333, 16)
QUERIES = (70, 2, 1, 40, 0)


class Paged(AttentionCase):
    def check_paged(
        self,
        ragged,
        dtype=torch.bfloat16,
        name="auto",
        length=64,
        heads=(4, 2),
        rows=16,
        lengths=LENGTHS,
        place=torch.clone,
        scoring=None,
        hides=False,
        queries=QUERIES,
    ):
        pages, scales = Pages(lengths, rows), head_scales(name, heads[1])
        queries = queries if ragged else (1,) * len(lengths)
        q, scoring = (
            normal(sum(queries), heads[0], length, dtype=dtype),
            with_tensors(scoring or {}, heads[0]),
        )
        held = [stored(normal(sum(lengths), heads[1], length, dtype=dtype), name, scale) for scale in scales]
        k, v = (decoded(own, name, scale).split(lengths) for own, scale in zip(held, scales, strict=True))
        k_cache, v_cache = (place(pages.holding(own)) for own in held)
        mask = (torch.rand(pages.table.shape) < 0.7) if hides else None
        table = pages.table.masked_fill(torch.rand(pages.table.shape) < 0.2 * hides, -1)
        visible = (table >= 0) & (mask if hides else True)
        # Hopper decodes by another kernel when the table has no room for long sequences.
        spares = (0, 20000 // rows) if name == "auto" and not ragged else (0,)
        for spare, variant in itertools.product(spares, gpu_variants("tile_sm80") if ragged else ("auto",)):
            o, lse = like(q), poisoned(len(q), heads[0])
            self.call(
                "paged_attention_advanced",
                q=q,
                k_cache=k_cache,
                v_cache=v_cache,
                k_scale=scales[0],
                v_scale=scales[1],
                kv_format=name,
                block_table=F.pad(table, (0, spare), value=-1),
                seq_lens=ints(lengths),
                cu_q=offsets(queries) if ragged else None,
                page_mask=F.pad(mask, (0, spare)) if hides else None,
                o=o,
                lse=lse,
                variant=variant,
                **scoring,
            )
            for b, parts in enumerate(
                zip(q.split(queries), o.split(queries), lse.split(queries), strict=True)
            ):
                present = visible[b].repeat_interleave(rows)[: lengths[b]]
                self.assert_attends(
                    *parts[1:], attend(parts[0], k[b], v[b], causal=True, present=present, **scoring)
                )

    def test_formats_and_head_sizes(self):
        self.each(self.check_paged, ragged=(False, True), dtype=HALVES, name=KV_FORMATS, length=(96, 128))
        self.each(self.check_paged, ragged=(False, True), dtype=HALVES, name=KV_FORMATS, length=(64, 256))
        self.each(self.check_paged, ragged=(False, True), name=KV_FORMATS, place=(misaligned,))
        self.each(
            self.check_paged,
            ragged=(False, True),
            dtype=HALVES,
            name=("auto", "fp8"),
            length=(20, 40, 80, 200),
        )

    def test_head_ratios(self):
        self.each(
            self.check_paged, ragged=(False, True), heads=((2, 2), (10, 2), (6, 1), (7, 1), (16, 1), (40, 1))
        )
        self.each(
            self.check_paged,
            ragged=(False,),
            name=("fp8", "q8_0"),
            length=(128,),
            heads=((8, 1), (11, 1), (60, 3)),
        )

    def test_packed_heads_that_are_fetched_together(self):
        fixed = {"ragged": (False,), "name": BLOCK_BYTES, "length": (128,)}
        self.each(self.check_paged, dtype=HALVES, heads=((8, 8), (32, 4), (48, 16)), **fixed)
        self.each(self.check_paged, heads=((16, 8),), rows=(1, 5), hides=(False, True), **fixed)
        self.each(self.check_paged, heads=((16, 8),), lengths=((9000, 0, 3),), **fixed)
        self.each(self.check_paged, heads=((16, 8),), place=(misaligned,), **fixed)

    def test_page_sizes_and_hidden_pages(self):
        self.each(self.check_paged, ragged=(False, True), rows=(1, 5, 256), hides=(False, True))

    def test_scorings(self):
        self.each(self.check_paged, ragged=(False, True), dtype=(torch.float16,), scoring=SCORINGS)

    def test_prefill_with_every_scoring_and_hidden_pages(self):
        fixed = {"ragged": (True,), "name": ("auto", "fp8", "q8_0")}
        self.each(self.check_paged, length=(128,), scoring=SCORINGS[1:], **fixed)
        self.each(self.check_paged, length=(64, 128, 256), rows=(5, 16), hides=(True,), **fixed)

    def test_chunks_in_more_tiles_than_multiprocessors(self):
        fixed = {"ragged": (True,), "lengths": ((700, 130, 0, 515),), "queries": ((300, 130, 1, 259),)}
        self.each(self.check_paged, heads=((32, 8),), name=("auto", "q4_0"), length=(64, 128, 256), **fixed)

    def test_uneven_batches(self):
        self.each(self.check_paged, ragged=(False,), heads=((4, 1),), lengths=((5000, *range(70)), (0, 0)))
        many = tuple(i * 37 % 50 for i in range(1100))
        self.check_paged(ragged=False, heads=(8, 8), name="fp8", length=128, lengths=many)

    def test_a_few_short_sequences(self):
        fixed = {"ragged": (False,), "lengths": ((2000, 3), (650,))}
        self.each(self.check_paged, length=(128,), heads=((32, 8),), hides=(False, True), **fixed)
        self.each(self.check_paged, length=(64, 200), heads=((19, 1), (16, 1)), **fixed)

    def test_pages_before_the_window_are_not_read(self):
        pages, k = Pages((100,), 4), normal(100, 1, 64, dtype=torch.float16)
        q, cache = normal(1, 1, 64, dtype=torch.float16), pages.holding(k)
        cache.flatten(0, 1)[pages.all_slots[:70]] = torch.nan
        pages.table[0, :17] = 10**6
        named = {
            "k_cache": cache,
            "v_cache": cache,
            "block_table": pages.table,
            "seq_lens": ints([100]),
            "window": 30,
        }
        for cu_q in (None, ints([0, 1])):
            o = like(q)
            self.call("prefix_append_attention", q=q, o=o, cu_q=cu_q, **named)
            self.assert_rows(o, attend(q, k[70:], k[70:])[0])

    def test_faults(self):
        q, cache, one = (
            normal(1, 1, 64, dtype=torch.float16),
            torch.zeros(2, 4, 1, 64).to(E4M3),
            torch.ones(1),
        )
        named = {"q": q, "o": like(q), "k_cache": cache, "v_cache": cache, "kv_format": "fp8", "k_scale": one}
        named |= {"v_scale": one, "block_table": ints([[1, 0]]), "seq_lens": ints([8])}
        for cu_q in (None, ints([0, 1])):
            for fault, name, wrong in (
                (FAULT_INDEX, "seq_lens", ints([9])),
                (FAULT_INDEX, "seq_lens", ints([-1])),
                (FAULT_INDEX, "block_table", ints([[1, 2]])),
                (FAULT_VALUE, "k_scale", -one),
            ):
                self.assert_fault(
                    fault, f"{name}[0]", "paged_attention_advanced", cu_q=cu_q, **named | {name: wrong}
                )


class Unpaged(AttentionCase):
    def test_packed_rows(self):
        def check(dtype, name, causal, length, size):
            q = normal(2, 40, 6, length, dtype=dtype, size=size)
            k, v = (stored(normal(2, 75, 2, length), name) for _ in range(2))
            o, lse = like(q), poisoned(2, 6, 40)
            self.call("quantized_attention", q=q, k=k, v=v, o=o, lse=lse, kv_format=name, causal=causal)
            for b in range(2):
                self.assert_attends(
                    o[b], lse[b].T, attend(q[b], decoded(k[b], name), decoded(v[b], name), causal)
                )

        self.each(check, dtype=HALVES, name=BLOCK_BYTES, causal=(False, True), length=(96, 128), size=(1,))
        # With scores this large, keys that were rounded to 16 bits would fail.
        self.each(check, dtype=HALVES, name=BLOCK_BYTES, causal=(True,), length=(64, 128, 256), size=(30,))


def latent_rows(x, name):
    """The cache's rows, the arguments that go with them, and what they decode to."""
    if name != "fp8_ue8m0":
        scale = torch.tensor([0.02]) if name == "fp8" else None
        rows = stored(x[:, None], name, scale)[:, 0] if name == "fp8" else x.bfloat16()
        return rows, None, scale, rows.float() * (scale if name == "fp8" else 1)
    groups, rotary = x[:, :448].float().view(-1, 7, 64), x[:, 448:].bfloat16()
    scales = dynamic_scales(groups, E4M3, 1e-4, pow2=True)
    codes = encoded(divided(groups, scales[..., None]), E4M3)
    exponents = F.pad(scales.view(torch.int32) >> 23, (0, 1)).to(torch.uint8)
    values = torch.cat(((codes.float() * scales[..., None]).flatten(1), rotary), -1)
    return torch.cat((bits(codes).flatten(1), bits(rotary)), -1), exponents, None, values


class Latent(AttentionCase):
    def test_decode(self):
        def check(name, heads=16, rows=64, sparse=False, place=torch.clone, variant="auto"):
            pages, width = Pages(LENGTHS, rows), 512 if name == "fp8_ue8m0" else 576
            held, exponents, scale, values = latent_rows(normal(sum(LENGTHS), width), name)
            q, sinks = (
                normal(len(LENGTHS), heads, width, dtype=torch.bfloat16),
                normal(heads) if sparse else None,
            )
            indices = torch.stack([torch.randperm(350)[:150] - 5 for _ in LENGTHS]).int() if sparse else None
            o, lse = poisoned(len(q), heads, 512, dtype=q.dtype), poisoned(len(q), heads)
            self.call(
                "mla_decode",
                q=q,
                cache=place(pages.holding(held)),
                cache_scale=scale,
                kv_format=name,
                cache_exponents=None if exponents is None else pages.holding(exponents),
                block_table=pages.table,
                seq_lens=ints(LENGTHS),
                indices=indices,
                sinks=sinks,
                scale=0.07,
                variant=variant,
                o=o,
                lse=lse,
            )
            for b, k in enumerate(values[:, None].split(LENGTHS)):
                present = torch.isin(torch.arange(len(k)), indices[b]) if sparse else None
                expected = attend(q[b, None], k, k[..., :512], scale=0.07, sinks=sinks, present=present)
                self.assert_attends(o[b, None], lse[b, None], expected)

        names = ("auto", "fp8", "fp8_ue8m0")
        self.each(check, name=names, heads=(16, 128), sparse=(False, True))
        self.each(check, name=names, heads=(5, 70), rows=(1,), place=(misaligned,))
        self.each(check, name=("auto", "fp8"), heads=(128,), variant=("tile_sm80",))
        if DEVICE == "cpu" or torch.cuda.get_device_capability() == (9, 0):
            self.each(check, name=("auto",), heads=(5, 128), rows=(16, 64), variant=("pipeline_sm90",))

    def test_uneven_batches(self):
        """A GPU takes some sequences whole and cuts others. Scores grow, and q is beyond f16's range."""
        lengths = (1100, 0, 200, *range(1, 600, 3 if DEVICE == "cuda" else 290))

        def check(case, size):
            name, heads = case
            pages = Pages(lengths, 16)
            x = normal(sum(lengths), 576, size=0.5)
            x[:1100] *= torch.linspace(0.1, 4, 1100)[:, None]
            held, _, scale, values = latent_rows(x, name)
            q, sinks = normal(len(lengths), heads, 576, dtype=torch.bfloat16, size=size), normal(heads)
            pages.table[0, 4:9], pages.table[2, :5], pages.table[-1, 1] = -1, -1, -1
            o, lse = poisoned(len(q), heads, 512, dtype=q.dtype), poisoned(len(q), heads)
            cache = {"cache": pages.holding(held), "cache_scale": scale, "kv_format": name}
            table = {"block_table": pages.table, "seq_lens": ints(lengths)}
            self.call("mla_decode", q=q, sinks=sinks, scale=0.1 / size, o=o, lse=lse, **cache, **table)
            for b, k in enumerate(values[:, None].split(lengths)):
                present = pages.table[b, torch.arange(len(k)) // 16] >= 0
                expected = attend(q[b, None], k, k[..., :512], scale=0.1 / size, sinks=sinks, present=present)
                self.assert_attends(o[b, None], lse[b, None], expected)

        self.each(check, case=(("auto", 70), ("fp8", 21)), size=(1e-9, 1e9))

    def test_insert(self):
        def check(name, weighted, place):
            pages, width = Pages((5, 17), 4), 448 if name == "fp8_ue8m0" else 512
            latent, k_pe, weight = (
                normal(*shape, dtype=torch.bfloat16) for shape in ((22, width), (22, 64), (width,))
            )
            latent[3] = 0
            table, positions = angle_table(40, 64), torch.randint(40, (22,))
            first = (
                F.rms_norm(latent.double(), (width,), weight.double(), 1e-6) if weighted else latent.double()
            )
            exact = torch.cat((first, rope(k_pe[:, None], table[positions], interleaved=True)[:, 0]), -1)
            held, exponents, scale, _ = latent_rows(exact.float(), name)
            cache = place(like(pages.holding(held)))
            written = None if exponents is None else like(pages.holding(exponents))
            self.call(
                "mla_kv_insert",
                latent=latent,
                k_pe=k_pe,
                norm_weight=weight if weighted else None,
                cos_sin=table,
                positions=positions,
                slot_mapping=pages.all_slots,
                cache=cache,
                cache_scale=scale,
                cache_exponents=written,
                kv_format=name,
            )
            # Only a value at the very edge between two codes may go either way.
            self.assertLessEqual((bits(cache) != bits(pages.holding(held))).sum().item(), 4)
            if exponents is not None:
                self.assert_bits(written, pages.holding(exponents))

        self.each(
            check, name=("auto", "fp8", "fp8_ue8m0"), weighted=(False, True), place=(torch.clone, misaligned)
        )

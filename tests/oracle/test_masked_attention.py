import torch
from attending import AttentionCase, attend, with_tensors
from checks import HALVES, gpu_variants, ints, like, misaligned, normal, offsets, poisoned

from bench.method.calls import FAULT_INDEX

DTYPES = (
    (torch.float16, torch.float16, torch.float16),
    (torch.float32, torch.float16, torch.bfloat16),
    (torch.float32, torch.bfloat16, torch.float32),
    (torch.bfloat16, torch.bfloat16, torch.float16),
)
KINDS = ("causal", "window", "holes", "bias", "least")


def mask_of(kind, batch, queries, keys):
    """Each sequence uses less of its cache than the one before. Some queries see nothing."""
    ends = keys - 9 - 57 * torch.arange(batch)[:, None, None] % keys
    distance = torch.arange(keys) - (ends - queries + torch.arange(queries)[:, None])
    hidden = distance > 0
    if kind == "window":
        hidden |= distance < -150
    if kind == "holes":
        hidden |= (torch.rand(hidden.shape) < 0.5) & (torch.rand(batch, queries, 1) < 0.6)
    values = 3 * torch.randn(hidden.shape) if kind == "bias" else torch.zeros(hidden.shape)
    if kind == "least":  # as transformers hides keys
        hidden[..., 0] = False
        return values.masked_fill(hidden, torch.finfo(torch.bfloat16).min).bfloat16()
    return values.masked_fill(hidden, -torch.inf).half()


class Masked(AttentionCase):
    def ranges_of(self, mask):
        ranges = poisoned(*mask.shape[:2], 3, dtype=torch.int32)
        self.call("mask_ranges", mask=mask, ranges=ranges)
        return ranges

    def assert_attends_in(self, dtype, o, lse, expected):
        """The narrower of the two dtypes sets the tolerance."""
        narrowest = torch.bfloat16 if torch.bfloat16 in (dtype, o.dtype) else torch.float16
        self.assert_attends(o.to(narrowest), lse, expected)


class Ranges(Masked):
    def test_values(self):
        def check(kind, keys, place):
            mask = mask_of(kind, 3, 21, keys)
            for row, found in zip(mask.flatten(0, 1), self.ranges_of(place(mask)).flatten(0, 1), strict=True):
                seen = (row != -torch.inf).nonzero().flatten().tolist()
                begin, end = (seen[0], seen[-1] + 1) if seen else (0, 0)
                self.assertEqual(found.tolist(), [begin, end, row[begin:end].any().item()])

        self.each(check, kind=KINDS, keys=(24, 777, 20008), place=(torch.clone, misaligned))


class Prompts(Masked):
    def check(self, mask, dtypes=DTYPES[1], length=128, with_ranges=True, **scoring):
        batch, queries, keys = mask.shape[0], *mask.shape[-2:]
        q = normal(batch, queries, 6, length, dtype=dtypes[0])
        k, v = (normal(batch, keys, 2, length, dtype=dtypes[1]) for _ in range(2))
        named = {"mask": mask, "mask_ranges": self.ranges_of(mask) if with_ranges else None}
        for variant in gpu_variants("tile_sm80"):
            o, lse = poisoned(*q.shape, dtype=dtypes[2]), poisoned(batch, 6, queries)
            self.call("attention", q=q, k=k, v=v, o=o, lse=lse, variant=variant, **named, **scoring)
            for b in range(batch):
                expected = attend(q[b].to(k.dtype), k[b], v[b], mask=mask[b], **scoring)
                self.assert_attends_in(k.dtype, o[b], lse[b].T, expected)

    def test_kinds(self):
        def check(kind, length, with_ranges):
            self.check(mask_of(kind, 2, 150, 420), length=length, with_ranges=with_ranges)

        self.each(check, kind=KINDS, length=(64, 80, 128, 256), with_ranges=(False, True))

    def test_dtypes(self):
        self.each(lambda dtypes: self.check(mask_of("causal", 3, 70, 100), dtypes), dtypes=DTYPES)

    def test_with_other_scoring(self):
        def check(kind, scoring):
            self.check(mask_of(kind, 1, 70, 300), **with_tensors(scoring, 6))

        scorings = (
            {"causal": True, "window": 37},
            {"softcap": 1.5},
            {"sinks": True},
            {"scale": 1.0},
            {"alibi": True},
        )
        self.each(check, kind=("window", "bias"), scoring=scorings)

    def test_a_bias_for_each_head(self):
        def check(dtype, keys, length):
            bias = normal(1, 6, 70, keys, dtype=dtype).expand(2, -1, -1, -1)
            self.check(bias, length=length, with_ranges=False)

        # Only rows of a multiple of 8 keys are read in chunks.
        self.each(check, dtype=HALVES, keys=(135, 296), length=(64, 128, 256, 512))

    def test_more_tiles_than_multiprocessors(self):
        self.check(mask_of("causal", 9, 400, 500), length=64)

    def test_ranges_alone_are_clamped(self):
        q, k, v = (normal(1, tokens, 2, 64, dtype=torch.float16) for tokens in (4, 90, 90))
        ranges, o = ints([[[-5, 30, 1], [80, 2**31 - 1, 0], [50, 40, 0], [3, 4, 7]]]), like(q)
        self.call("attention", q=q, k=k, v=v, o=o, mask_ranges=ranges)
        is_seen = (torch.arange(90) >= ranges[0, :, :1]) & (torch.arange(90) < ranges[0, :, 1:2])
        self.assert_rows(o[0], attend(q[0], k[0], v[0], mask=torch.where(is_seen, 0, -torch.inf))[0])

    def test_refusals(self):
        q = normal(1, 4, 2, 64, dtype=torch.float16)
        self.assert_refused("dtype of k or f32", "attention", q=q.bfloat16(), k=q, v=q, o=like(q))
        ragged = {
            "q": q[0],
            "k": q[0],
            "v": q[0],
            "o": like(q[0]),
            "cu_q": offsets([4]),
            "cu_k": offsets([4]),
        }
        self.assert_refused("takes no mask", "attention", mask=mask_of("causal", 1, 4, 4), **ragged)


class Decoding(Masked):
    def check(self, mask, dtypes=DTYPES[1], length=128, is_listed=False, with_ranges=True, **scoring):
        batch, _, keys = mask.shape
        q = normal(batch, 6, length, dtype=dtypes[0])
        k, v = (normal(batch, keys, 2, length, dtype=dtypes[1]) for _ in range(2))
        named = {"k": k, "v": v}
        if is_listed:
            order = torch.randperm(batch * keys)
            named = {name: each.flatten(0, 1)[order] for name, each in named.items()}
            named["block_table"] = (
                order.argsort().int().view(batch, keys).masked_fill(mask[:, 0].isneginf(), -1)
            )
        o, lse = poisoned(*q.shape, dtype=dtypes[2]), poisoned(batch, 6)
        ranges = self.ranges_of(mask)[:, 0] if with_ranges else None
        self.call(
            "decode_attention", q=q, o=o, lse=lse, mask=mask[:, 0], mask_ranges=ranges, **named, **scoring
        )
        for b in range(batch):
            expected = attend(q[b, None].to(k.dtype), k[b], v[b], mask=mask[b], **scoring)
            self.assert_attends_in(k.dtype, o[b, None], lse[b, None], expected)

    def test_kinds(self):
        """Hopper has a kernel of its own for a few short sequences."""

        def check(kind, sizes, is_listed, with_ranges):
            self.check(mask_of(kind, sizes[0], 1, sizes[1]), is_listed=is_listed, with_ranges=with_ranges)

        sizes = ((2, 300), (1, 5000), (40, 290))
        self.each(check, kind=KINDS, sizes=sizes, is_listed=(False, True), with_ranges=(False, True))

    def test_dtypes_and_heads(self):
        def check(dtypes, length, batch):
            self.check(mask_of("window", batch, 1, 300), dtypes, length)

        self.each(check, dtypes=DTYPES, length=(20, 64, 96, 256), batch=(1, 20))

    def test_with_other_scoring(self):
        def check(scoring, batch):
            self.check(mask_of("bias", batch, 1, 300), **with_tensors(scoring, 6))

        self.each(
            check, scoring=({"softcap": 1.5, "sinks": True}, {"scale": 0.0}, {"scale": 1.0}), batch=(1, 20)
        )

    def test_keys_outside_the_range_may_be_nan(self):
        def check(dtype):
            q, k, v = (normal(1, *sizes, 64, dtype=dtype) for sizes in ((2,), (99, 1), (99, 1)))
            expected, o = attend(q, k[0, 7:50], v[0, 7:50])[0], like(q)
            k[:, :7] = v[:, :7] = k[:, 50:] = v[:, 50:] = torch.nan
            self.call("decode_attention", q=q, k=k, v=v, o=o, mask_ranges=ints([[7, 50, 0]]))
            self.assert_rows(o, expected)

        self.each(check, dtype=HALVES)

    def test_a_row_past_the_cache(self):
        q, k = normal(2, 2, 64, dtype=torch.float16), normal(9, 1, 64, dtype=torch.float16)
        named = {"q": q, "k": k, "v": k, "o": like(q), "block_table": ints([[0, 9], [1, 2]])}
        self.assert_fault(FAULT_INDEX, "block_table", "decode_attention", **named)
        self.assertEqual(named["o"].isnan().flatten(1).all(1).tolist(), [True, False])

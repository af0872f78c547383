import itertools

import torch
from attending import SCORINGS, AttentionCase, attend, with_tensors
from checks import DEVICE, HALVES, ints, like, misaligned, normal, offsets, poisoned

from bench.method.calls import FAULT_INDEX

VARIANTS = ("auto",) if DEVICE == "cpu" else ("auto", "tile_sm80")


def heads_first(tensor):
    """The same values in PyTorch's own layout, [B, H, L, D]."""
    return tensor.transpose(1, 2).contiguous().transpose(1, 2)


def inputs(dtype, queries, keys, heads, length, batch=()):
    return (
        normal(*batch, queries, heads[0], length, dtype=dtype),
        normal(*batch, keys, heads[1], length, dtype=dtype),
        normal(*batch, keys, heads[1], length, dtype=dtype),
    )


def runs(lengths):
    return [slice(*ends) for ends in itertools.pairwise(offsets(lengths).tolist())]


class Forward(AttentionCase):
    def check_dense(self, q, k, v, place=torch.clone, **scoring):
        for variant in VARIANTS:
            o = place(poisoned(*q.shape[:-1], v.shape[-1], dtype=q.dtype))
            lse = poisoned(len(q), q.shape[2], q.shape[1])
            named = {"q": place(q), "k": place(k), "v": place(v), "o": o, "lse": lse, "variant": variant}
            length = None if v.shape == k.shape else v.shape[-1]
            self.call("attention", value_length=length, **named, **scoring)
            for b in range(len(q)):
                self.assert_attends(o[b], lse[b].T, attend(q[b], k[b], v[b], **scoring))

    def test_head_sizes_and_layouts(self):
        def check(dtype, length, place):
            self.check_dense(*inputs(dtype, 70, 135, (4, 2), length, (2,)), place, causal=True)

        lengths = (20, 64, 96, 128, 160, 256, 320, 512)
        self.each(check, dtype=HALVES, length=lengths, place=(torch.clone, heads_first, misaligned))

    def test_values_of_another_length(self):
        def check(dtype, lengths, scoring):
            q, k, _ = inputs(dtype, 140, 300, (2, 2), lengths[0], (1,))
            v = normal(1, 300, 2, lengths[1], dtype=dtype)
            self.check_dense(q, k, v, causal=True, **with_tensors(scoring, 2))

        lengths = ((192, 128), (128, 64), (40, 264), (512, 20))
        self.each(check, dtype=HALVES, lengths=lengths, scoring=(SCORINGS[0], SCORINGS[3]))
        q, k, v = inputs(torch.float16, 8, 8, (1, 1), 192, (1,))
        self.assert_refused("value_length", "attention", q=q, k=k, v=v[..., :128], o=like(q)[..., :128])

    def test_scores_that_keep_growing(self):
        """Hopper's kernel moves a row's base only when a score passes it by 8 powers of two."""

        def check(dtype, length, rise):
            q, k, v = inputs(dtype, 40, 900, (2, 1), length, (1,))
            q[..., 0] = torch.linspace(0, 1, 40)[:, None] * length**0.5
            k[..., 0] = torch.linspace(0, rise, 900)[:, None]
            self.check_dense(q, k, v)

        self.each(check, dtype=HALVES, length=(64, 128, 256), rise=(5, 30, 300))

    def test_lengths(self):
        def check(sizes, causal):
            self.check_dense(*inputs(torch.float16, *sizes, (2, 1), 64, (1,)), causal=causal)

        self.each(
            check, sizes=((1, 1), (1, 700), (128, 128), (129, 257), (300, 40), (5, 0)), causal=(False, True)
        )

    def test_head_ratios(self):
        def check(heads):
            self.check_dense(*inputs(torch.bfloat16, 45, 45, heads, 128, (1,)), causal=True)

        self.each(check, heads=((3, 3), (10, 2), (6, 1), (14, 2), (16, 1)))

    def test_scorings(self):
        def check(dtype, scoring, causal):
            self.check_dense(
                *inputs(dtype, 150, 290, (3, 1), 64, (1,)), causal=causal, **with_tensors(scoring, 3)
            )

        self.each(check, dtype=HALVES, scoring=SCORINGS, causal=(False, True))

    def test_more_tiles_than_multiprocessors(self):
        def check(causal, length):
            self.check_dense(*inputs(torch.bfloat16, 140, 140, (24, 8), length, (5,)), causal=causal)

        self.each(check, causal=(False, True), length=(16, 64, 128, 256))

    def test_sums_and_scores_beyond_f16(self):
        q, k, v = inputs(torch.float16, 3, 300, (1, 1), 64, (1,))
        self.check_dense(q * 0, k, v.abs() + 3000)
        q, k, v = inputs(torch.bfloat16, 9, 300, (1, 1), 64, (1,))
        o = like(q)
        self.call("attention", q=q * 2**17, k=k * 2**17, v=v * 2**17, o=o)
        self.assert_rows(o[0], attend(q[0] * 2**17, k[0] * 2**17, v[0] * 2**17)[0])

    def test_ragged_with_nan_in_other_sequences(self):
        queries, keys = (3, 0, 140, 9, 70, 2), (50, 4, 140, 0, 33, 6)

        def check(variant, causal, length):
            q, k, v = inputs(torch.bfloat16, sum(queries) + 5, sum(keys) + 5, (6, 2), length)
            for tensor in (k, v):
                tensor[runs(keys)[1]] = tensor[-5:] = torch.nan
            o, lse = like(q), poisoned(len(q), 6)
            named = {"cu_q": offsets(queries), "cu_k": offsets(keys), "causal": causal, "variant": variant}
            self.call("attention_with_lse", q=q, k=k, v=v, o=o, lse=lse, **named)
            for own, seen in zip(runs(queries), runs(keys), strict=True):
                self.assert_attends(o[own], lse[own], attend(q[own], k[seen], v[seen], causal))
            self.assert_bits(o[-5:], torch.zeros_like(o[-5:]))

        self.each(check, variant=VARIANTS, causal=(False, True), length=(64, 128, 256))

    def test_bad_arguments(self):
        q, k, v = inputs(torch.float16, 8, 8, (2, 2), 64)
        named = {"q": q, "k": k, "v": v, "o": like(q), "cu_k": ints([0, 4, 6, 8])}
        for variant, wrong in itertools.product(VARIANTS, ([0, 4, 6, 9], [0, 6, 4, 8], [-1, 4, 6, 8])):
            self.assert_fault(FAULT_INDEX, "cu_q[", "attention", cu_q=ints(wrong), variant=variant, **named)
        self.assert_refused("cu_q", "attention", **named)
        q, k, v = inputs(torch.float16, 1, 1, (3, 2), 64, (1,))
        self.assert_refused("a multiple of the KV heads", "attention", q=q, k=k, v=v, o=like(q))


class Backward(AttentionCase):
    def check_gradients(self, q, k, v, spans, place=torch.clone, cu=None, **scoring):
        """`spans` pairs each sequence's index in q with its index in k."""
        do, o = normal(*q.shape, dtype=q.dtype), like(q)
        lse = poisoned(len(q), q.shape[1]) if cu else poisoned(len(q), q.shape[2], q.shape[1])
        named = {"q": place(q), "k": place(k), "v": place(v), "o": o, "lse": lse, **(cu or {}), **scoring}
        self.call("attention", **named)
        named.pop("sinks", None)
        leaves = [x.double().nan_to_num(0).requires_grad_() for x in (q, k, v)]
        sum(
            (attend(leaves[0][own], leaves[1][seen], leaves[2][seen], **scoring)[0] * do[own]).sum()
            for own, seen in spans
        ).backward()
        for variant in VARIANTS:
            dq, dk, dv = (place(like(x)) for x in (q, k, v))
            self.call("attention_backward", do=place(do), dq=dq, dk=dk, dv=dv, variant=variant, **named)
            for own, seen in spans:
                for actual, leaf, index in zip((dq, dk, dv), leaves, (own, seen, seen), strict=True):
                    # A query that sees few keys has a gradient that cancels, so a row here is a whole head.
                    self.assert_rows(*(x[index].transpose(0, 1).flatten(1) for x in (actual, leaf.grad)))

    def check_dense(self, q, k, v, place=torch.clone, **scoring):
        self.check_gradients(q, k, v, [(b, b) for b in range(len(q))], place, **scoring)

    def test_head_sizes_and_layouts(self):
        def check(dtype, length, place):
            self.check_dense(*inputs(dtype, 70, 135, (4, 2), length, (2,)), place, causal=True)

        self.each(check, dtype=HALVES, length=(64, 96, 128), place=(torch.clone, heads_first, misaligned))

    def test_lengths_and_ratios(self):
        def check(sizes, causal):
            self.check_dense(*inputs(torch.float16, *sizes, 64, (1,)), causal=causal)

        sizes = ((1, 300, (7, 1)), (256, 256, (1, 1)), (300, 40, (2, 1)), (0, 5, (1, 1)), (5, 0, (1, 1)))
        self.each(check, sizes=sizes, causal=(False, True))

    def test_scorings(self):
        def check(scoring, causal):
            self.check_dense(
                *inputs(torch.float16, 150, 290, (2, 1), 64, (1,)), causal=causal, **with_tensors(scoring, 2)
            )

        self.each(check, scoring=SCORINGS[1:4], causal=(False, True))

    def test_ragged_with_nan_past_the_end(self):
        queries, keys = (3, 0, 140, 9, 70), (50, 4, 140, 0, 33)

        def check(causal):
            q, k, v = inputs(torch.bfloat16, sum(queries) + 5, sum(keys) + 5, (4, 2), 128)
            q[-5:] = k[-5:] = v[-5:] = torch.nan
            spans = list(zip(runs(queries), runs(keys), strict=True))
            self.check_gradients(
                q, k, v, spans, cu={"cu_q": offsets(queries), "cu_k": offsets(keys)}, causal=causal
            )

        self.each(check, causal=(False, True))

"""rope_kv_insert and attention as one operation: against PyTorch, and against the two in turn."""

import torch
import torch.nn.functional as F
from attending import SCORINGS, AttentionCase, attend, with_tensors
from caches import KV_FORMATS, Pages, decoded, head_scales, stored
from checks import HALVES, angle_table, bits, ints, like, misaligned, normal, offsets, poisoned, rope

from bench.method.calls import FAULT_INDEX, Call

CACHES = ("k_cache", "v_cache")
STORAGE = (*CACHES, "kv_format", "k_scale", "v_scale")
NEW = ("q", "k", "v", "q_norm_weight", "k_norm_weight", "positions", "cos_sin", "interleaved", "slot_mapping")


def new_tokens(count, heads, length, dtype, weighted, interleaved, width=0):
    named = {name: normal(count, heads[name != "q"], length, dtype=dtype) for name in "qkv"}
    named |= {f"{name}_norm_weight": normal(length, dtype=dtype) if weighted else None for name in "qk"}
    table = angle_table(40, width or length)
    return named | {"positions": torch.randint(40, (count,)), "cos_sin": table, "interleaved": interleaved}


def turned(named, name):
    x, weight = named[name].double(), named[f"{name}_norm_weight"]
    if weight is not None:
        x = F.rms_norm(x, weight.shape, weight.double(), 1e-6)
    return rope(x, named["cos_sin"][named["positions"]], named["interleaved"])


class RopeAttention(AttentionCase):
    def run_both_ways(self, operation, named, attend_to):
        """attend_to(q, caches, o, lse) is the second of the two. Gives the turned q, o and lse."""
        apart = {name: named[name].clone() for name in CACHES}
        q, o, lse = like(named["q"]), like(named["q"]), poisoned(*named["q"].shape[:2])
        given = {name: named.get(name) for name in (*NEW, *STORAGE, "v_slot_mapping")}
        self.call("rope_kv_insert", q_out=q, **given | apart)
        attend_to(q, apart, o, lse)
        together = {"o": like(o), "lse": like(lse)}
        self.call(operation, **named, **together)
        for name, expected in (apart | {"o": o, "lse": lse}).items():
            self.assert_bits((named | together)[name], expected)
        self.assert_elements(q, turned(named, "q"))
        return q, o, lse

    def paged(self, lengths, queries, heads, length, dtype, name, **rotary):
        pages, scales = Pages(lengths, 16), head_scales(name, heads[1])
        named = new_tokens(sum(queries), heads, length, dtype, **rotary)
        slots = torch.cat([own[len(own) - count :] for own, count in zip(pages.slots, queries, strict=True)])
        for cache, scale in zip(CACHES, scales, strict=True):
            old = normal(sum(lengths), heads[1], length, dtype=dtype)
            named[cache] = pages.holding(stored(old, name, scale))
            named[cache].flatten(0, 1).view(torch.uint8)[slots] = 255
        named |= {"kv_format": name, "k_scale": scales[0], "v_scale": scales[1], "slot_mapping": slots}
        return pages, named | {"block_table": pages.table, "seq_lens": ints(lengths)}

    def run_paged(self, named):
        rest = {name: given for name, given in named.items() if name not in (*NEW, "read_early")}
        return self.run_both_ways(
            "rope_paged_attention",
            named,
            lambda q, caches, o, lse: self.call(
                "paged_attention_advanced", q=q, o=o, lse=lse, **rest | caches
            ),
        )

    def check_paged(
        self,
        lengths=(70, 1),
        queries=None,
        heads=(8, 2),
        length=128,
        dtype=torch.bfloat16,
        name="auto",
        spare=0,
        scoring=None,
        early=False,
        place=torch.clone,
        weighted=True,
        interleaved=False,
        width=0,
    ):
        counts, scoring = queries or (1,) * len(lengths), with_tensors(scoring or {}, heads[0])
        rotary = {"weighted": weighted, "interleaved": interleaved, "width": width}
        pages, named = self.paged(lengths, counts, heads, length, dtype, name, **rotary)
        named |= {"cu_q": queries and offsets(queries), "read_early": early, "q": place(named["q"])}
        named["block_table"] = F.pad(pages.table, (0, spare), value=-1)
        q, o, lse = self.run_paged(named | scoring)
        k, v = (
            decoded(pages.read(named[f"{side}_cache"]), name, named[f"{side}_scale"]).split(lengths)
            for side in "kv"
        )
        for b, parts in enumerate(zip(q.split(counts), o.split(counts), lse.split(counts), strict=True)):
            self.assert_attends(*parts[1:], attend(parts[0], k[b], v[b], causal=True, **scoring))
        if name == "auto":
            self.assert_elements(named["k_cache"].flatten(0, 1)[named["slot_mapping"]], turned(named, "k"))

    def test_decoding(self):
        # Hopper takes two launches when the table has room for long sequences.
        spares, both = (0, 2000), (False, True)
        self.each(self.check_paged, spare=spares, dtype=HALVES, length=(64, 96, 128, 256), interleaved=both)
        self.each(self.check_paged, spare=spares, heads=((2, 2), (7, 1), (20, 1)), length=(128, 256))
        self.each(self.check_paged, spare=spares, scoring=SCORINGS, weighted=(False,))
        self.each(
            self.check_paged, lengths=((1100,), (1281, 2500), (33,) * 32, (*[900] * 31, 1200)), early=both
        )

    def test_what_takes_two_launches(self):
        self.each(self.check_paged, name=KV_FORMATS, queries=(None, (30, 1)))
        self.each(self.check_paged, width=(64,), length=(72, 128))
        self.each(self.check_paged, lengths=((5,) * 33, (9,)), place=(torch.clone, misaligned))

    def test_sequences_that_see_each_others_tokens(self):
        """As when a draft's tokens are verified."""

        def check(spare, early):
            pages, named = self.paged(
                (99,), (3,), (4, 2), 128, torch.float16, "auto", weighted=True, interleaved=False
            )
            table = F.pad(pages.table, (0, spare), value=-1).repeat(3, 1)
            named |= {"block_table": table, "seq_lens": ints((97, 98, 99)), "read_early": early}
            q, o, lse = self.run_paged(named)
            self.assert_attends(o, lse, attend(q, *(pages.read(named[name]) for name in CACHES), causal=True))

        self.each(check, spare=(0, 2000), early=(False, True))

    def test_indices_that_the_kernel_before_writes(self):
        def check(name):
            _, named = self.paged(
                (700,), (1,), (8, 2), 128, torch.float16, "auto", weighted=False, interleaved=False
            )
            caches = {cache: named[cache].clone() for cache in CACHES}
            expected = self.run_paged(named)[1]
            # They are zero until the end of a long copy.
            staged, right = torch.zeros(64, 16, 1, 4096, dtype=torch.uint8), bits(named[name]).flatten()
            staged[31, -1, 0, : len(right)] = right
            late = staged[63, -1, 0, : len(right)].view(named[name].dtype).view(named[name].shape)
            named |= caches | {name: late, "o": like(expected)}
            calls = [
                Call(
                    "kv_cache_copy_blocks", pairs=torch.arange(64).view(2, 32).T.contiguous(), k_cache=staged
                ),
                Call("rope_paged_attention", **named),
            ]
            if staged.is_cuda:
                torch.cuda._sleep(2_000_000)  # so that both are queued before the first runs
            for call in calls:
                call.run()
            self.assert_bits(named["o"], expected)

        self.each(check, name=("seq_lens", "block_table", "positions", "slot_mapping"))

    def test_padding_and_faults(self):
        def check(spare):
            pages, named = self.paged(
                (9, 9), (1, 1), (2, 1), 64, torch.float16, "auto", weighted=False, interleaved=False
            )
            named |= {"block_table": F.pad(pages.table, (0, spare), value=-1), "seq_lens": ints((8, 9))}
            named["slot_mapping"][0] = -1
            named["o"] = self.run_paged(named)[1]
            self.assertTrue(named["o"].isfinite().all())
            named["slot_mapping"][0] = 2**32 + pages.slots[0][0]
            before = named["k_cache"].clone()
            self.assert_fault(FAULT_INDEX, "slot_mapping[0]", "rope_paged_attention", **named)
            self.assert_bits(named["k_cache"], before)
            named["slot_mapping"][0], named["positions"][1] = -1, 40
            self.assert_fault(FAULT_INDEX, "positions[1]", "rope_paged_attention", **named)
            self.assertTrue(named["o"][0].isfinite().all() and named["o"][1].isnan().all())

        self.each(check, spare=(0, 2000))

    def test_as_llama_cpp_calls_it(self):
        def check(dtype, keys, listed, has_ranges, early=False):
            named = new_tokens(2, (8, 2), 128, torch.float32, True, False)
            named |= {name: normal(3, keys + 8, 2, 128, dtype=dtype) for name in CACHES}
            rows = torch.arange(3 * (keys + 8)).view(3, -1)[1:, :keys]
            ends = ints((keys - 3, 20))
            mask = torch.where(torch.arange(keys) < ends[:, None], 0, -torch.inf).half()
            ranges = torch.stack((0 * ends, ends, 0 * ends), -1) if has_ranges else None
            named["slot_mapping"], named["v_slot_mapping"] = (rows[range(2), ends - back] for back in (1, 2))
            rest = {"mask": mask, "mask_ranges": ranges, "block_table": rows.int() if listed else None}
            if listed:
                named |= {name: named[name].view(-1, 1, 2, 128) for name in CACHES}

            def attend_to(q, caches, o, lse):
                k, v = (x[:, 0] if listed else x[1:, :keys] for x in caches.values())
                self.call("decode_attention", q=q, k=k, v=v, o=o, lse=lse, **rest)

            named |= rest | {"first_page": 0 if listed else 1, "read_early": early}
            q, o, _ = self.run_both_ways("rope_decode_attention", named, attend_to)
            for b in range(2):
                k, v = (named[name].flatten(0, 1)[rows[b, : ends[b]]] for name in CACHES)
                self.assert_rows(o[b : b + 1], attend(q[b : b + 1].to(dtype), k, v)[0], dtype)

        both = (False, True)
        self.each(check, dtype=HALVES, keys=(256, 3500), listed=both, has_ranges=both)
        self.each(check, dtype=HALVES[:1], keys=(1280,), listed=both, has_ranges=(True,), early=(True,))

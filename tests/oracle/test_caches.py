import torch
import torch.nn.functional as F
from caches import KV_FORMATS, Pages, decoded, head_scales, stored
from checks import (
    E4M3,
    FLOATS,
    HALVES,
    Case,
    angle_table,
    bits,
    divided,
    dynamic_scales,
    encoded,
    ints,
    like,
    misaligned,
    normal,
    offsets,
    poisoned,
    rope,
)

from bench.method.calls import FAULT_INDEX

LENGTHS = (5, 0, 17, 1)


class Tokens:
    """Keys and values, and the caches that should come to hold them."""

    def __init__(self, dtype, name, length=64, rows=4):
        self.pages = Pages(LENGTHS, rows)
        self.scales = head_scales(name, 3)
        self.k, self.v = (normal(sum(LENGTHS), 3, length, dtype=dtype) for _ in range(2))
        self.rows = [stored(x, name, scale) for x, scale in zip((self.k, self.v), self.scales, strict=True)]
        self.caches = [self.pages.holding(rows) for rows in self.rows]
        self.storage = {"kv_format": name, "k_scale": self.scales[0], "v_scale": self.scales[1]}


class Scatter(Case):
    def test_bytes(self):
        def check(dtype, name, length, place):
            tokens = Tokens(dtype, name, length)
            k_cache, v_cache = (place(like(cache)) for cache in tokens.caches)
            # A padding token's NaN must neither be written nor be a fault.
            k, v = (place(F.pad(x, (0, 0, 0, 0, 0, 1), value=torch.nan)) for x in (tokens.k, tokens.v))
            slots = F.pad(tokens.pages.all_slots, (0, 1), value=-1)
            self.call(
                "kv_cache_scatter",
                k=k,
                v=v,
                slot_mapping=slots,
                k_cache=k_cache,
                v_cache=v_cache,
                **tokens.storage,
            )
            self.assert_bits(k_cache, tokens.caches[0])
            self.assert_bits(v_cache, tokens.caches[1])

        self.each(check, dtype=FLOATS, name=KV_FORMATS, length=(96, 128), place=(torch.clone, misaligned))

    def test_fp8_saturates(self):
        k = torch.tensor([[[1e9, -torch.inf, torch.nan, -0.0, 1e-9, 17, 19, 448]]])
        cache, one = poisoned(2, 1, 1, 1, 8, dtype=torch.uint8), torch.ones(1)
        named = {"k_cache": cache[0], "v_cache": cache[1], "k_scale": one, "v_scale": one, "kv_format": "fp8"}
        self.call("kv_cache_scatter", k=k, v=k, slot_mapping=torch.tensor([0]), **named)
        self.assertEqual(cache[0].flatten().tolist(), [0x7E, 0xFE, 0x7F, 0x80, 0, 0x58, 0x5A, 0x7E])

    def test_a_bad_slot_touches_nothing(self):
        k, cache = normal(1, 1, 32), poisoned(2, 2, 4, 1, 34, dtype=torch.uint8)
        named = {"k_cache": cache[0], "v_cache": cache[1], "kv_format": "q8_0"}
        slot = torch.tensor([8])
        self.assert_fault(
            FAULT_INDEX, "slot_mapping[0]", "kv_cache_scatter", k=k, v=k, slot_mapping=slot, **named
        )
        self.assert_bits(cache, like(cache))

    def test_with_rope(self):
        def check(dtype, name, weighted, interleaved, width):
            tokens = Tokens(dtype, name, 128)
            q, table = normal(len(tokens.k), 6, 128, dtype=dtype), angle_table(40, width)
            positions, slots = torch.randint(40, (len(q),)), tokens.pages.all_slots.clone()
            weights = [normal(128, dtype=dtype) if weighted else None for _ in range(2)]
            turned_k, turned_q = (
                rope(
                    F.rms_norm(x.double(), (128,), w.double(), 1e-6) if weighted else x,
                    table[positions],
                    interleaved,
                )
                for x, w in zip((tokens.k, q), weights, strict=True)
            )
            slots[0] = -1
            k_cache, v_cache = (like(cache) for cache in tokens.caches)
            self.call(
                "rope_kv_insert",
                k=tokens.k,
                v=tokens.v,
                q=q,
                k_norm_weight=weights[0],
                q_norm_weight=weights[1],
                positions=positions,
                cos_sin=table,
                interleaved=interleaved,
                slot_mapping=slots,
                k_cache=k_cache,
                v_cache=v_cache,
                **tokens.storage,
            )
            self.assert_elements(q, turned_q)
            self.assert_bits(tokens.pages.read(v_cache)[1:], tokens.rows[1][1:])
            written = tokens.pages.read(k_cache)
            self.assert_bits(written[0], like(written[0]))
            if name == "auto":
                return self.assert_elements(written[1:], turned_k[1:])
            # Only a value at the very edge between two codes may go either way.
            different = bits(written[1:]) != bits(stored(turned_k[1:].float(), name, tokens.scales[0]))
            self.assertLessEqual(different.sum().item(), 4)

        self.each(
            check,
            dtype=FLOATS,
            name=KV_FORMATS,
            weighted=(False, True),
            interleaved=(False, True),
            width=(64, 128),
        )

    def test_f32_to_a_narrower_cache_as_llama_cpp_calls_it(self):
        def check(dtype, tokens, width, interleaved):
            q, k, v = (normal(tokens, heads, 128) for heads in (6, 2, 2))
            table, weight = angle_table(tokens, width), normal(128)
            turned_q, turned_k = (
                rope(F.rms_norm(x.double(), (128,), weight.double(), 1e-6), table, interleaved)
                for x in (q, k)
            )
            caches, slots = (
                poisoned(2, tokens + 3, 1, 2, 128, dtype=dtype),
                [torch.randperm(tokens) for _ in range(2)],
            )
            named = {
                "k_cache": caches[0],
                "v_cache": caches[1],
                "slot_mapping": slots[0],
                "v_slot_mapping": slots[1],
            }
            named |= {"q_norm_weight": weight, "k_norm_weight": weight, "interleaved": interleaved}
            self.call("rope_kv_insert", q=q, q_out=(q_out := like(q)), k=k, v=v, cos_sin=table, **named)
            self.assert_elements(q_out, turned_q)
            self.assert_elements(caches[0, slots[0], 0], turned_k)
            self.assert_bits(caches[1, slots[1], 0], v.to(dtype))
            self.assert_bits(caches[:, tokens:], like(caches[:, tokens:]))

        self.each(check, dtype=HALVES, tokens=(3, 600), width=(64, 128), interleaved=(False, True))


class Gather(Case):
    def named(self, tokens):
        caches = {"k_cache": tokens.caches[0], "v_cache": tokens.caches[1], **tokens.storage}
        return {"block_table": tokens.pages.table, "k": like(tokens.k), "v": like(tokens.v), **caches}

    def test_values(self):
        def check(dtype, name, rows):
            tokens = Tokens(dtype, name, rows=rows)
            named = self.named(tokens)
            tokens.pages.table[2, 0] = -1
            self.call("kv_cache_gather", cu_seqlens=offsets(LENGTHS), **named)
            for actual, own, scale in zip((named["k"], named["v"]), tokens.rows, tokens.scales, strict=True):
                expected = decoded(own, name, scale).to(dtype)
                expected[5 : 5 + rows] = 0
                self.assert_bits(actual, expected)

        self.each(check, dtype=FLOATS, name=KV_FORMATS, rows=(1, 16))

    def test_faults(self):
        tokens = Tokens(torch.float16, "auto", rows=1)
        named = self.named(tokens)
        for wrong in ([0, 5, 4, 22, 23], [0, 5, 5, 22, 24], [0, 0, 0, 22, 23]):
            self.assert_fault(FAULT_INDEX, "cu_seqlens[", "kv_cache_gather", cu_seqlens=ints(wrong), **named)
        tokens.pages.table[2, 3] = tokens.pages.count
        self.assert_fault(
            FAULT_INDEX, "block_table[2]", "kv_cache_gather", cu_seqlens=offsets(LENGTHS), **named
        )


class CopyPages(Case):
    def test_swaps_chains_and_forks(self):
        pairs = torch.tensor([[0, 1], [1, 0], [2, 3], [3, 4], [4, 5], [-1, 6], [6, -1], [2, 7], [8, 8]])
        used = pairs[(pairs >= 0).all(-1)]

        def check(dtype, place):
            caches = [place((normal(10, 16, 2, 64) * 30).to(dtype)) for _ in range(2)]
            expected = [cache.clone() for cache in caches]
            for cache in expected:
                cache[used[:, 1]] = cache[used[:, 0]]
            self.call("kv_cache_copy_blocks", pairs=pairs, k_cache=caches[0], v_cache=caches[1])
            self.assert_bits(torch.stack(caches), torch.stack(expected))
            self.assert_fault(
                FAULT_INDEX, "pairs[0]", "kv_cache_copy_blocks", pairs=pairs[:1] + 9, k_cache=caches[0]
            )
            self.assert_bits(caches[0], expected[0])

        self.each(check, dtype=(torch.bfloat16, torch.uint8), place=(torch.clone, misaligned))


class Indexer(Case):
    def test_round_trip(self):
        def check(dtype, sizes, pow2, rows=4):
            length, size = sizes
            pages, k = Pages(LENGTHS, rows), normal(sum(LENGTHS), length, dtype=dtype)
            k[3] = 0
            groups = k.view(len(k), -1, size)
            scales = dynamic_scales(groups.float(), E4M3, 1e-4, pow2)
            codes = encoded(divided(groups, scales[..., None]), E4M3).view(k.shape)
            expected = torch.cat([bits(pages.holding(part)).flatten(1) for part in (codes, scales)], -1)
            cache = like(expected)
            self.call(
                "indexer_k_quant_cache",
                k=k,
                slot_mapping=pages.all_slots,
                cache=cache,
                group_size=size,
                pow2_scale=pow2,
            )
            self.assert_bits(cache, expected)
            pages.table[0, 4 // rows] = -1
            hidden = slice(4 // rows * rows, min((4 // rows + 1) * rows, LENGTHS[0]))
            bits(codes)[hidden] = scales[hidden] = 0
            named = {"codes": like(codes), "scale": like(scales), "group_size": size}
            self.call(
                "indexer_k_gather", cache=cache, block_table=pages.table, cu_seqlens=offsets(LENGTHS), **named
            )
            self.assert_bits(named["codes"], codes)
            self.assert_bits(named["scale"], scales)

        self.each(check, dtype=FLOATS, sizes=((128, 128), (256, 64), (15, 5)), pow2=(False, True))
        self.each(check, dtype=(torch.bfloat16,), sizes=((128, 128),), pow2=(True,), rows=(1, 7, 64))


class Embedding(Case):
    def test_lookup_and_gradient(self):
        def check(dtype, length):
            table, add = normal(11, length, dtype=dtype), normal(70, length, dtype=dtype)
            ids = torch.randint(-2, 14, (70,))
            ids[ids == 3] = 4
            leaf = table.double().requires_grad_()
            known = (ids >= 0) & (ids < 11)
            expected = 2.5 * F.embedding(ids * known, leaf) * known[:, None] + add
            expected.backward(add.double())
            dtable = poisoned(11, length)
            self.call("embedding_backward", ids=ids.int(), dy=add, dtable=dtable, scale=2.5)
            self.assert_rows(dtable, leaf.grad)
            self.call("embedding_lookup", ids=ids.int(), table=table, add=add, out=add, scale=2.5)
            self.assert_elements(add, expected.detach())

        self.each(check, dtype=FLOATS, length=(7, 4104))

    def test_gradient_of_ids_that_recur_far_apart(self):
        ids, dy = torch.randint(1500, (3000,)), normal(3000, 24, dtype=torch.float16)
        ids[[0, 512, 1025, 2999]] = 1500
        dtable = poisoned(1501, 24)
        self.call("embedding_backward", ids=ids.int(), dy=dy, dtable=dtable)
        self.assert_rows(dtable, torch.zeros(1501, 24).double().index_add_(0, ids, dy.double()))

    def test_gradient_of_ids_that_occur_up_to_a_dozen_times(self):
        ids = torch.arange(13).repeat_interleave(torch.arange(13))[torch.randperm(78)]

        def check(dtype, length):
            dy, dtable = normal(78, length, dtype=dtype), poisoned(13, length)
            self.call("embedding_backward", ids=ids.int(), dy=dy, dtable=dtable)
            self.assert_rows(dtable, torch.zeros(13, length).double().index_add_(0, ids, dy.double()))

        self.each(check, dtype=FLOATS, length=(7, 4096))

"""Attention over paged caches, with the heads of attention.py, and MLA."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import Any

import torch

from bench.families.attention import (
    KV_HEADS,
    QUERY_HEADS,
    ROW_BYTES,
    attend,
    by_back_ends,
    last_group,
    prefill_flops,
)
from bench.families.case import Case, Work, cold_copies, copy_of, normal
from bench.method.calls import Call
from bench.peers import flashinfer as flashinfer_peer

PAGE, MLA_PAGE = 16, 64
DECODES = ((1, 4096), (1, 32768), (32, 4096), (128, 1024))
UNEVEN = (32768, *[512] * 63)


def page_table(lengths: tuple[int, ...], rows: int) -> dict[str, torch.Tensor]:
    pages = torch.randperm(sum(lengths) // rows).int().split([length // rows for length in lengths])
    table = torch.nn.utils.rnn.pad_sequence(list(pages), batch_first=True, padding_value=-1)
    return {"block_table": table, "seq_lens": torch.tensor(lengths).int()}


def paged(lengths: tuple[int, ...], kv_format: str, queries: int = 1) -> Work:
    """A sequence has one query, or as many as keys. The references of a prompt get 16-bit keys and values."""
    tokens, table = sum(lengths), page_table(lengths, PAGE)
    dense = {name: normal(tokens, KV_HEADS, 128) for name in "kv"}
    dtype = {"auto": torch.bfloat16, "fp8": torch.float8_e4m3fn}.get(kv_format, torch.uint8)
    caches = {
        f"{name}_cache": torch.empty(
            tokens // PAGE, PAGE, KV_HEADS, ROW_BYTES.get(kv_format, 128), dtype=dtype
        )
        for name in "kv"
    }
    storage: dict[str, Any] = {"kv_format": kv_format}
    if kv_format == "fp8":
        storage |= {"k_scale": torch.full((1,), 1 / 64), "v_scale": torch.full((1,), 1 / 64)}
    Call("kv_cache_scatter", slot_mapping=torch.arange(tokens), **dense, **caches, **storage).run()
    q = normal(len(lengths) * queries, QUERY_HEADS, 128)
    o = torch.empty_like(q)

    def results() -> tuple[torch.Tensor, torch.Tensor]:
        first = {name: x[: lengths[0]].clone() for name, x in dense.items()}
        ends = torch.tensor([0, lengths[0]]).int()
        Call(
            "kv_cache_gather",
            block_table=table["block_table"][:1],
            cu_seqlens=ends,
            **first,
            **caches,
            **storage,
        ).run()
        ours, *inputs = last_group(o[None, :queries], q[None, :queries], first["k"][None], first["v"][None])
        return ours, attend(inputs[0], inputs[1], inputs[2], queries > 1)

    size = sum(cache.nbytes for cache in caches.values())
    copies = range(cold_copies(size))
    cu_q = (queries * torch.arange(len(lengths) + 1)).int() if queries > 1 else None
    named = {"q": q, "o": o, "cu_q": cu_q, **table, **storage}
    cloned = [{name: x.clone() for name, x in caches.items()} for _ in copies]
    work = Work([Call("paged_attention_advanced", **each, **named) for each in cloned], results)
    if (kv_format == "auto" or queries > 1) and len(set(lengths)) == 1:
        unpaged = [
            tuple(x.unflatten(0, (len(lengths), -1)).clone() for x in (q, *dense.values())) for _ in copies
        ]
        work.references = by_back_ends(unpaged, queries > 1)
    if queries > 1:
        work.flops = prefill_flops(len(lengths), queries, 128, True)
        return work
    work.bytes = size
    if kv_format in ("auto", "fp8"):
        work.references |= flashinfer_peer.paged_decode(q, [tuple(each.values()) for each in cloned], table)
    return work


def with_rope(batch: int, length: int) -> Work:
    """A layer's step from its q, k and v, beside the two operations in turn."""
    table = page_table((length,) * batch, PAGE)
    new: dict[str, Any] = {name: normal(batch, KV_HEADS, 128) for name in "kv"}
    new["slot_mapping"] = table["block_table"][:, -1].long() * PAGE + PAGE - 1
    angles = torch.rand(batch, 64)
    new["cos_sin"] = torch.cat((angles.cos(), angles.sin()), -1)
    q, turned, o = (normal(batch, QUERY_HEADS, 128) for _ in range(3))
    shape = (batch * length // PAGE, PAGE, KV_HEADS, 128)
    size = 4 * math.prod(shape)
    caches = [{"k_cache": normal(*shape), "v_cache": normal(*shape)} for _ in range(cold_copies(size))]
    inserts = [Call("rope_kv_insert", q=q, q_out=turned, **new, **each) for each in caches]
    attends = [Call("paged_attention_advanced", q=turned, o=o, **table, **each) for each in caches]

    def results() -> tuple[torch.Tensor, torch.Tensor]:
        inserts[0].run()
        k, v = (cache[table["block_table"][0]].flatten(0, 1)[None] for cache in caches[0].values())
        ours, *inputs = last_group(o[None, :1], turned[None, :1], k, v)
        return ours, attend(inputs[0], inputs[1], inputs[2], False)

    def apart(index: int) -> None:
        for calls in (inserts, attends):
            calls[index % len(calls)].run()

    named = {"q": q, "o": o, "read_early": True, **new, **table}
    return Work(
        [Call("rope_paged_attention", **named, **each) for each in caches], results, {"apart": apart}, size
    )


def turboquant(batch: int, length: int, key_bits: int, value_bits: int) -> Work:
    tokens, table = batch * length, page_table((length,) * batch, PAGE)
    rows = (tokens // PAGE, PAGE, KV_HEADS)
    cache = {name: torch.empty(*rows, 4, dtype=torch.float16) for name in ("k_scale", "v_scale", "zero")}
    for name, width in (("k_codes", key_bits), ("v_codes", value_bits)):
        cache[name] = torch.empty(*rows, 16 * width, dtype=torch.uint8)
    codec: dict[str, Any] = {"key_bits": key_bits, "value_bits": value_bits, "signs": torch.randn(128).sign()}
    codec["centroids"] = torch.special.ndtri((torch.arange(2**key_bits) + 0.5) / 2**key_bits)
    dense = {name: normal(tokens, KV_HEADS, 128) for name in "kv"}
    Call("turboquant", slot_mapping=torch.arange(tokens), **dense, **cache, **codec).run()
    q = normal(batch, QUERY_HEADS, 128)
    o = torch.empty_like(q)

    def results() -> tuple[torch.Tensor, torch.Tensor]:
        first = {name: x[:length].clone() for name, x in dense.items()}
        slots = (table["block_table"][0, :, None] * PAGE + torch.arange(PAGE)).flatten()
        Call("turboquant_decode", slot_mapping=slots, **first, **cache, **codec).run()
        ours, *inputs = last_group(o[None, :1], q[None, :1], first["k"][None], first["v"][None])
        return ours, attend(inputs[0], inputs[1], inputs[2], False)

    size = sum(each.nbytes for each in cache.values())
    cloned = [{name: x.clone() for name, x in cache.items()} for _ in range(cold_copies(size))]
    return Work(
        [Call("turboquant_attention", q=q, o=o, **each, **table, **codec) for each in cloned],
        results,
        bytes=size,
    )


def mla(batch: int, length: int, heads: int, kv_format: str, variant: str) -> Work:
    table = page_table((length,) * batch, MLA_PAGE)
    cache = normal(batch * length // MLA_PAGE, MLA_PAGE, 576).to(
        torch.float8_e4m3fn if kv_format == "fp8" else torch.bfloat16
    )
    q, o = normal(batch, heads, 576), normal(batch, heads, 512)

    def results() -> tuple[torch.Tensor, torch.Tensor]:
        rows = cache.float()[table["block_table"][0]].view(1, length, 1, 576)
        return o[:1, None], attend(q[:1, None].float(), rows, rows[..., :512], scale=0.05)

    named = {
        "q": q,
        "o": o,
        "scale": 0.05,
        "kv_format": kv_format,
        "variant": variant,
        "cache_scale": torch.ones(1) if kv_format == "fp8" else None,
    }
    cloned = [cache.clone() for _ in range(cold_copies(cache.nbytes))]
    references = {"copy": copy_of(cache.nbytes)}
    if kv_format == "auto":
        references |= flashinfer_peer.mla_decode(q, cloned, table, 0.05)
    calls = [Call("mla_decode", cache=each, **table, **named) for each in cloned]
    return Work(calls, results, references, cache.nbytes, 2 * batch * heads * length * (576 + 512))


def cases() -> Iterator[Case]:
    kernel = "paged_attention_advanced"
    for batch, length in DECODES:
        yield Case(kernel, {"B": batch, "L": length}, partial(paged, (length,) * batch, "auto"))
    for name in ("fp8", *ROW_BYTES):
        yield Case(kernel, {"B": 32, "L": 4096}, partial(paged, (4096,) * 32, name), f"kv_format={name}")
    for bits in (4, 3):
        settings = f"key_bits={bits},value_bits=4"
        yield Case(
            "turboquant_attention", {"B": 32, "L": 4096}, partial(turboquant, 32, 4096, bits, 4), settings
        )
    for batch in (1, 16):
        yield Case("rope_paged_attention", {"B": batch, "L": 1024}, partial(with_rope, batch, 1024))
    for batch in (1, 2, 64):
        yield Case(kernel, {"B": batch, "L": 1024}, partial(paged, (1024,) * batch, "auto"))
    yield Case(kernel, {"B": 64, "L": max(UNEVEN)}, partial(paged, UNEVEN, "auto"), "others=512")
    yield Case(kernel, {"B": 4, "L": 4096}, partial(paged, (4096,) * 4, "auto", 4096), "prefill=true")
    yield Case(kernel, {"B": 16, "L": 1024}, partial(paged, (1024,) * 16, "auto", 1024), "prefill=true")
    for name in ("fp8", *ROW_BYTES):
        make = partial(paged, (4096,) * 4, name, 4096)
        yield Case(kernel, {"B": 4, "L": 4096}, make, f"prefill=true,kv_format={name}")
    for heads, name, variant in (*product((16, 128), ("auto", "fp8"), ("auto",)), (16, "auto", "tile_sm80")):
        yield Case(
            "mla_decode",
            {"B": 64, "L": 4096, "H": heads},
            partial(mla, 64, 4096, heads, name, variant),
            f"kv_format={name},variant={variant}",
        )

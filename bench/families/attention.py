"""Attention with 32 query heads and 8 KV heads, beside PyTorch's cuDNN and Flash back ends, and MLA."""

from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import Any

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from bench.families.case import Case, Work, cold_copies, copy_of, normal
from bench.method.calls import Call, weights_in
from bench.method.timing import Launch
from bench.peers import flashinfer as flashinfer_peer

QUERY_HEADS, KV_HEADS, PAGE, MLA_PAGE = 32, 8, 16, 64
GROUP = QUERY_HEADS // KV_HEADS
BACK_ENDS = {"cudnn": SDPBackend.CUDNN_ATTENTION, "flash": SDPBackend.FLASH_ATTENTION}
PREFILLS = (
    (4, 4096, 128, True),
    (4, 4096, 128, False),
    (4, 4096, 64, True),
    (1, 16384, 128, True),
    (16, 1024, 128, True),
)
DECODES = ((1, 4096), (1, 32768), (32, 4096), (128, 1024))
UNEVEN = (32768, *[512] * 63)
ROW_BYTES = {"q8_0": 136, "q4_0": 72}


def attend(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool = False, **named: Any
) -> torch.Tensor:
    """On [B, L, H, D]."""
    heads_first = (x.transpose(1, 2) for x in (q, k, v))
    return F.scaled_dot_product_attention(*heads_first, is_causal=causal, enable_gqa=True, **named).transpose(
        1, 2
    )


def by_back_ends(copies: list[tuple[torch.Tensor, ...]], causal: bool) -> dict[str, Launch]:
    def launch(back_end: SDPBackend, index: int) -> None:
        q, k, v = copies[index % len(copies)]
        with sdpa_kernel(back_end):
            attend(q, k, v, causal)

    return {name: partial(launch, back_end) for name, back_end in BACK_ENDS.items()}


def prefill_inputs(batch: int, length: int, size: int) -> tuple[torch.Tensor, ...]:
    return tuple(normal(batch, length, heads, size) for heads in (QUERY_HEADS, KV_HEADS, KV_HEADS))


def last_group(*tensors: torch.Tensor) -> list[torch.Tensor]:
    """The last sequence's last KV head, and the query heads that share it, in f32."""
    return [x[-1:, :, -x.shape[2] // KV_HEADS :].float() for x in tensors]


def prefill_flops(batch: int, length: int, size: int, causal: bool) -> int:
    return 4 * batch * QUERY_HEADS * length * length * size // (2 if causal else 1)


def forward(batch: int, length: int, size: int, causal: bool, variant: str) -> Work:
    q, k, v = prefill_inputs(batch, length, size)
    o = torch.empty_like(q)

    def results() -> tuple[torch.Tensor, torch.Tensor]:
        ours, *inputs = last_group(o, q, k, v)
        return ours, attend(inputs[0], inputs[1], inputs[2], causal)

    call = Call("attention", q=q, k=k, v=v, o=o, causal=causal, variant=variant)
    return Work(
        [call], results, by_back_ends([(q, k, v)], causal), flops=prefill_flops(batch, length, size, causal)
    )


def masked(batch: int, queries: int, keys: int, length: int) -> Work:
    """As llama.cpp calls it: q is f32, and a causal mask shows `length` of the cache's keys."""
    q, k, v = (normal(batch, *sizes, 128) for sizes in ((queries, QUERY_HEADS), *[(keys, KV_HEADS)] * 2))
    is_seen = torch.ones(queries, keys, dtype=torch.bool).tril(length - queries)
    mask = torch.where(is_seen, 0, -torch.inf).bfloat16().expand(batch, -1, -1)
    o, ranges = torch.empty_like(q), torch.empty(batch, queries, 3, dtype=torch.int32)
    Call("mask_ranges", mask=mask, ranges=ranges).run()

    def results() -> tuple[torch.Tensor, torch.Tensor]:
        ours, *inputs = last_group(o, q, k, v)
        return ours, attend(inputs[0], inputs[1], inputs[2], attn_mask=is_seen)

    named = {"q": q.float(), "mask": mask, "mask_ranges": ranges, "o": o}
    copies = [(k.clone(), v.clone()) for _ in range(cold_copies(2 * k.nbytes) if queries == 1 else 1)]
    peers = by_back_ends([(q, k[:, :length], v[:, :length]) for k, v in copies], queries > 1)
    if queries > 1:
        return Work(
            [Call("attention", k=k, v=v, **named)],
            results,
            peers,
            flops=prefill_flops(batch, length, 128, True),
        )
    named = {name: tensor[:, 0] for name, tensor in named.items()}
    calls = [Call("decode_attention", k=k, v=v, **named) for k, v in copies]
    return Work(calls, results, peers, 2 * k[:, :length].nbytes)


def backward(batch: int, length: int, size: int, causal: bool, variant: str) -> Work:
    q, k, v = prefill_inputs(batch, length, size)
    do, o, lse = torch.randn_like(q), torch.empty_like(q), torch.empty(batch, QUERY_HEADS, length)
    named = {"q": q, "k": k, "v": v, "o": o, "lse": lse, "causal": causal}
    Call("attention", **named).run()
    gradients = {"dq": torch.empty_like(q), "dk": torch.empty_like(k), "dv": torch.empty_like(v)}

    def results() -> tuple[torch.Tensor, torch.Tensor]:
        leaves = [x.requires_grad_() for x in last_group(q, k, v)]
        expected = torch.autograd.grad(
            attend(leaves[0], leaves[1], leaves[2], causal), leaves, last_group(do)
        )
        ours, theirs = (
            torch.cat(list(each), 2)[0].transpose(0, 1).flatten(1)
            for each in (last_group(*gradients.values()), expected)
        )
        return ours, theirs

    views = [x.transpose(1, 2) for x in (q, k, v)]
    saved = torch.ops.aten._scaled_dot_product_flash_attention(*views, 0.0, causal)

    def flash(_: int) -> None:
        torch.ops.aten._scaled_dot_product_flash_attention_backward(
            do.transpose(1, 2), *views, *saved[:6], 0.0, causal, *saved[6:8]
        )

    call = Call("attention_backward", do=do, variant=variant, **named, **gradients)
    return Work([call], results, {"flash": flash}, flops=5 * prefill_flops(batch, length, size, causal) // 2)


def packed_forward(batch: int, length: int, kv_format: str) -> Work:
    """The references get the decoded keys and values for free."""
    q, *dense = prefill_inputs(batch, length, 128)
    packed = [torch.empty(*each.shape[:3], ROW_BYTES[kv_format], dtype=torch.uint8) for each in dense]
    for values, rows in zip(dense, packed, strict=True):
        named: dict[str, Any] = {
            "dense": values.flatten(0, 2),
            "w": weights_in(rows.flatten(0, 2), kv_format, 128),
        }
        Call("quantize", **named).run()
        Call("dequantize", **named).run()
    o = torch.empty_like(q)

    def results() -> tuple[torch.Tensor, torch.Tensor]:
        ours, *inputs = last_group(o, q, *dense)
        return ours, attend(inputs[0], inputs[1], inputs[2], True)

    call = Call("quantized_attention", q=q, k=packed[0], v=packed[1], o=o, causal=True, kv_format=kv_format)
    return Work(
        [call], results, by_back_ends([(q, *dense)], True), flops=prefill_flops(batch, length, 128, True)
    )


def sparse_index(length: int, verticals: int, slashes: int) -> Work:
    """PyTorch has no such operation, so the check is against the CPU kernel."""
    blocks, order = length // 64, torch.rand(1, QUERY_HEADS, length).argsort().int()
    named = {name: torch.tensor([length]).int() for name in ("q_lens", "kv_lens")}
    named |= {
        "vertical": order[..., :verticals].sort().values,
        "slash": order[..., -slashes:].sort(descending=True).values,
    }
    ends = {"block_count": (), "block_offset": (slashes,), "column_count": (), "column_index": (verticals,)}
    named |= {
        name: torch.zeros(1, QUERY_HEADS, blocks, *end, dtype=torch.int32) for name, end in ends.items()
    }

    def results() -> tuple[torch.Tensor, torch.Tensor]:
        on_cpu = {name: tensor.to("cpu", copy=True) for name, tensor in named.items()}
        Call("vertical_slash_index", **on_cpu).run()
        ours, theirs = (
            torch.cat((each["block_offset"], each["column_index"]), -1) for each in (named, on_cpu)
        )
        return ours, theirs.to(ours.device)

    return Work([Call("vertical_slash_index", **named)], results, tolerance=1e-30)


def page_table(lengths: tuple[int, ...], rows: int) -> dict[str, torch.Tensor]:
    pages = torch.randperm(sum(lengths) // rows).int().split([length // rows for length in lengths])
    table = torch.nn.utils.rnn.pad_sequence(list(pages), batch_first=True, padding_value=-1)
    return {"block_table": table, "seq_lens": torch.tensor(lengths).int()}


def paged(lengths: tuple[int, ...], kv_format: str, queries: int = 1) -> Work:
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
    if kv_format == "auto" and len(set(lengths)) == 1:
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
    for batch in (1, 2, 64):
        yield Case(kernel, {"B": batch, "L": 1024}, partial(paged, (1024,) * batch, "auto"))
    yield Case(kernel, {"B": 64, "L": max(UNEVEN)}, partial(paged, UNEVEN, "auto"), "others=512")
    yield Case(kernel, {"B": 4, "L": 4096}, partial(paged, (4096,) * 4, "auto", 4096), "prefill=true")
    for name in ROW_BYTES:
        yield Case(
            "quantized_attention",
            {"B": 4, "L": 4096},
            partial(packed_forward, 4, 4096, name),
            f"kv_format={name}",
        )
    for batch, length in ((1, 576), (16, 576), (32, 4096)):
        yield Case(
            "decode_attention", {"B": batch, "L": length}, partial(masked, batch, 1, length + 192, length)
        )
    yield Case("attention", {"B": 4, "L": 4096}, partial(masked, 4, 4096, 4096, 4096), "mask=true")
    yield Case("vertical_slash_index", {"B": 1, "L": 32768}, partial(sparse_index, 32768, 1000, 1000))
    for heads, name, variant in (*product((16, 128), ("auto", "fp8"), ("auto",)), (16, "auto", "tile_sm80")):
        yield Case(
            "mla_decode",
            {"B": 64, "L": 4096, "H": heads},
            partial(mla, 64, 4096, heads, name, variant),
            f"kv_format={name},variant={variant}",
        )
    for kernel, make in (("attention", forward), ("attention_backward", backward)):
        for variant in ("auto", "tile_sm80"):
            for batch, length, size, causal in PREFILLS:
                shape = {"B": batch, "L": length, "D": size, "causal": int(causal)}
                yield Case(
                    kernel, shape, partial(make, batch, length, size, causal, variant), f"variant={variant}"
                )

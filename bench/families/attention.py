"""Attention with 32 query heads and 8 KV heads, beside PyTorch's cuDNN and Flash back ends."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from bench.families.case import Case, Work, cold_copies, normal
from bench.method.calls import Call, weights_in
from bench.method.timing import Launch

QUERY_HEADS, KV_HEADS = 32, 8
GROUP = QUERY_HEADS // KV_HEADS
BACK_ENDS = {"cudnn": SDPBackend.CUDNN_ATTENTION, "flash": SDPBackend.FLASH_ATTENTION}
PREFILLS = (
    (4, 4096, 128, True),
    (4, 4096, 128, False),
    (4, 4096, 64, True),
    (1, 16384, 128, True),
    (16, 1024, 128, True),
)
# Causal and forward only, as B, L and D.
MORE_PREFILLS = (
    (16, 1024, 64),
    (1, 16384, 64),
    (16, 1024, 256),
    (4, 4096, 256),
    (1, 16384, 256),
    (4, 4096, 512),
)
ROW_BYTES = {"q8_0": 136, "q4_0": 72}


def attend(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool = False, **named: Any
) -> torch.Tensor:
    """On [B, L, H, D]."""
    heads_first = (x.transpose(1, 2) for x in (q, k, v))
    return F.scaled_dot_product_attention(*heads_first, is_causal=causal, enable_gqa=True, **named).transpose(
        1, 2
    )


def by_back_ends(copies: list[tuple[torch.Tensor, ...]], causal: bool, **named: Any) -> dict[str, Launch]:
    def launch(back_end: SDPBackend, index: int) -> None:
        q, k, v = copies[index % len(copies)]
        with sdpa_kernel(back_end):
            attend(q, k, v, causal, **named)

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


def latent_prefill(batch: int, length: int) -> Work:
    """MLA's prompts, in which every head has its own keys of 192 and values of 128."""
    q, k, v, o = (normal(batch, length, QUERY_HEADS, size) for size in (192, 192, 128, 128))

    def results() -> tuple[torch.Tensor, torch.Tensor]:
        ours, *inputs = last_group(o, q, k, v)
        return ours, attend(inputs[0], inputs[1], inputs[2], True)

    call = Call("attention", q=q, k=k, v=v, o=o, causal=True, value_length=128)
    flops = prefill_flops(batch, length, (192 + 128) // 2, True)
    return Work([call], results, {"cudnn": by_back_ends([(q, k, v)], True)["cudnn"]}, flops=flops)


def biased(batch: int, length: int) -> Work:
    """Each head adds its own bias to all its scores, as in T5."""
    q, k, v = prefill_inputs(batch, length, 128)
    o, bias = torch.empty_like(q), normal(1, QUERY_HEADS, length, length)

    def results() -> tuple[torch.Tensor, torch.Tensor]:
        ours, *inputs = last_group(o, q, k, v)
        return ours, attend(inputs[0], inputs[1], inputs[2], attn_mask=bias[:, -GROUP:].float())

    call = Call("attention", q=q, k=k, v=v, o=o, mask=bias.expand(batch, -1, -1, -1))
    cudnn = by_back_ends([(q, k, v)], False, attn_mask=bias)["cudnn"]
    return Work([call], results, {"cudnn": cudnn}, flops=prefill_flops(batch, length, 128, False))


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


def cases() -> Iterator[Case]:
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
    for kernel, make in (("attention", forward), ("attention_backward", backward)):
        for variant in ("auto", "tile_sm80"):
            for batch, length, size, causal in PREFILLS:
                shape = {"B": batch, "L": length, "D": size, "causal": int(causal)}
                yield Case(
                    kernel, shape, partial(make, batch, length, size, causal, variant), f"variant={variant}"
                )
    for batch, length, size in MORE_PREFILLS:
        shape = {"B": batch, "L": length, "D": size, "causal": 1}
        yield Case("attention", shape, partial(forward, batch, length, size, True, "auto"), "variant=auto")
    shape = {"B": 4, "L": 4096, "D": 192, "causal": 1}
    yield Case("attention", shape, partial(latent_prefill, 4, 4096), "value_length=128")
    yield Case("attention", {"B": 4, "L": 2048}, partial(biased, 4, 2048), "bias=true")

"""Sampling, the fused LM head and the whole MoE layer."""

from collections.abc import Iterator
from functools import partial

import torch
import torch.nn.functional as F

from bench.families.case import Case, Work, cold_copies, copy_of, normal
from bench.method.calls import Call, packed_weights

VOCABULARY = 128256
EXPERTS = ((8, 14336, 4096, 2), (128, 768, 2048, 8))  # E, I, K and k


def counts(tokens: torch.Tensor) -> torch.Tensor:
    return tokens[:, None].float() + 1


def sample(rows: int, top_k: int) -> Work:
    logits, token = torch.randn(rows, VOCABULARY) * 3, torch.empty(rows, dtype=torch.int32)

    def nucleus() -> tuple[torch.Tensor, torch.Tensor]:
        best, order = logits.sort(descending=True)
        probs = best[:, : top_k or VOCABULARY].softmax(-1)
        return probs * (probs.cumsum(-1) - probs < 0.9), order

    def by_sorting(_: int) -> torch.Tensor:
        probs, order = nucleus()
        return order.gather(1, (probs / torch.empty_like(probs).exponential_()).argmax(-1, keepdim=True))

    def results() -> tuple[torch.Tensor, torch.Tensor]:
        """Each token lies in the nucleus."""
        probs, order = nucleus()
        inside = ((order[:, : probs.shape[1]] == token[:, None]) & (probs > 0)).any(1, keepdim=True)
        return inside, torch.ones_like(inside)

    return Work(
        [Call("sample_categorical", logits=logits, token=token, top_k=top_k, top_p=0.9)],
        results,
        {"torch": by_sorting},
    )


def lm_head(mode: str) -> Work:
    h, token, y = normal(1, 4096), torch.empty(1, dtype=torch.int32), normal(1, VOCABULARY)
    w, values = packed_weights(normal(VOCABULARY, 4096) / 50, "q6_K")
    plain = Call("qgemm", x=h, w=w, y=y)

    def results() -> tuple[torch.Tensor, torch.Tensor]:
        expected = torch.empty_like(token)
        Call(
            "sample_categorical",
            logits=h.float() @ values.float().T,
            token=expected,
            temperature=float(mode != "argmax"),
        ).run()
        return counts(token), counts(expected)

    call = Call("quantized_lm_head_sample", h=h, wq=w, token=token, mode=mode)
    return Work([call], results, {"qgemm": lambda _: plain.run()}, w.nbytes)


def layer_in_torch(
    x: torch.Tensor, logits: torch.Tensor, up: torch.Tensor, down: torch.Tensor, k: int
) -> torch.Tensor:
    best, ids = logits.topk(k)
    owners, order = ids.flatten().sort()
    ends = torch.searchsorted(owners, torch.arange(len(up)), right=True).int()
    gate, linear = torch._grouped_mm(x[order // k], up.mT, ends).chunk(2, -1)
    y = torch._grouped_mm(F.silu(gate) * linear, down.mT, ends)
    by_token = torch.empty_like(y).index_copy_(0, order, y).view(len(x), k, -1)
    return torch.bmm(best.softmax(-1).to(x.dtype)[:, None], by_token)[:, 0]


def layer(tokens: int, sizes: tuple[int, int, int, int], name: str, activations: str = "auto") -> Work:
    experts, inner, hidden, k = sizes
    w_up, up = packed_weights(normal(experts, 2 * inner, hidden) / 50, name)
    w_down, down = packed_weights(normal(experts, hidden, inner) / 50, name)
    x, out, first = normal(tokens, hidden), normal(tokens, hidden), torch.randn(tokens, experts)
    touched = len(first.topk(k).indices.unique())
    size = (w_up.nbytes + w_down.nbytes) * touched // experts
    # Other experts each time, so that few are still in L2.
    routes = [
        first.roll(i * k, 1) if touched > k else first.sort().values.roll(i * k, 1)
        for i in range(min(experts // k, cold_copies(size)))
    ]
    calls = [
        Call("moe_layer", x=x, logits=logits, k=k, w_up=w_up, w_down=w_down, out=out, activations=activations)
        for logits in routes
    ]

    def results() -> tuple[torch.Tensor, torch.Tensor]:
        best, ids = routes[0][0].topk(k)
        gate, linear = (up[ids].float() @ x[0].float()).chunk(2, -1)
        each = down[ids].float() @ (F.silu(gate) * linear)[..., None]
        return out[:1], best.softmax(0)[None] @ each[..., 0]

    work = Work(calls, results, {"torch": lambda i: layer_in_torch(x, routes[i % len(routes)], up, down, k)})
    if activations == "int8":
        work.tolerance = 4e-2  # Three products, each within about 1.5e-2.
    if tokens > 32:
        work.flops = 6 * tokens * k * inner * hidden
    else:
        work.bytes, work.references["copy"] = size, copy_of(size)
    return work


def cases() -> Iterator[Case]:
    for top_k in (50, 0):
        for rows in (1, 64):
            yield Case(
                "sample_categorical",
                {"R": rows, "V": VOCABULARY},
                partial(sample, rows, top_k),
                f"top_k={top_k},top_p=0.9",
            )
    for mode in ("argmax", "categorical"):
        yield Case(
            "quantized_lm_head_sample",
            {"R": 1, "V": VOCABULARY},
            partial(lm_head, mode),
            f"format=q6_K,mode={mode}",
        )
    for name in ("q4_K", "mxfp4"):
        for sizes in EXPERTS:
            for tokens in (1, 8, 32, 4096):
                shape = {"R": tokens} | dict(zip("EIKk", sizes, strict=True))
                yield Case("moe_layer", shape, partial(layer, tokens, sizes, name), f"format={name}")
            yield Case(
                "moe_layer",
                shape,
                partial(layer, tokens, sizes, name, "int8"),
                f"format={name},activations=int8",
            )

"""Linear attention and the state-space layers, beside PyTorch and the flash-linear-attention package."""

from collections.abc import Iterator
from functools import partial
from importlib import import_module
from typing import Any

import torch
import torch.nn.functional as F

from bench.families.case import Case, Form, Tensors, Work, normal, work_of
from bench.peers import chunked_forms

HEAD = 128


def fla(module: str, function: str) -> Any:
    return getattr(import_module(f"fla.ops.{module}"), function)


def heads(batch: int, count: int, length: int, **sizes: int) -> Tensors:
    """[B, H, L, D] views of tensors that lie as the peer wants them."""
    return {name: normal(batch, length, count, size).transpose(1, 2) for name, size in sizes.items()}


def by_tokens(t: Tensors) -> list[torch.Tensor]:
    return [t[name].transpose(1, 2) for name in "qkv"]


def linear(B: int, H: int, L: int) -> Work:
    def arguments() -> Tensors:
        return heads(B, H, L, q=HEAD, k=HEAD, v=HEAD, o=HEAD) | {"slope": torch.rand(H) / 20}

    def in_torch(t: Tensors) -> torch.Tensor:
        return chunked_forms.decayed(t["q"], t["k"], t["v"], -t["slope"][:, None].expand(B, H, L))

    def peer(t: Tensors) -> Any:
        return fla("simple_gla", "chunk_simple_gla")(*by_tokens(t), g_gamma=-t["slope"], scale=1.0)

    return work_of("linear_attention", arguments, "o", in_torch, {"torch": in_torch, "fla": peer})


def based(B: int, H: int, L: int) -> Work:
    def in_torch(t: Tensors) -> torch.Tensor:
        return chunked_forms.based(t["q"], t["k"], t["v"])

    def arguments() -> Tensors:
        return {name: tensor.contiguous() for name, tensor in heads(B, H, L, q=16, k=16, v=64, o=64).items()}

    def peer(t: Tensors) -> Any:
        return fla("based", "fused_chunk_based")(*by_tokens(t), use_norm=False)

    return work_of("based_attention", arguments, "o", in_torch, {"torch": in_torch, "fla": peer})


def hedgehog(B: int, H: int, L: int) -> Work:
    def arguments() -> Tensors:
        named = {name: normal(B, H, L, HEAD) for name in "qkvo"}
        named |= {name: normal(H, HEAD, 64) / 10 for name in ("q_map", "k_map")}
        return named | {name: torch.rand(H) + 0.5 for name in ("alpha", "beta")}

    return work_of(
        "hedgehog_attention", arguments, "o", chunked_forms.hedgehog, {"torch": chunked_forms.hedgehog}
    )


def ragged(batch: int, length: int) -> Tensors:
    return {"cu_seqlens": (length * torch.arange(batch + 1)).int(), "slot": torch.arange(batch).int()}


def gated_delta(B: int, L: int, Hk: int, Hv: int) -> Work:
    def arguments() -> Tensors:
        named = {name: F.normalize(normal(B * L, Hk, HEAD), dim=-1) for name in "qk"}
        named |= {name: normal(B * L, Hv, HEAD) for name in "vo"}
        named |= {"g": 1 - torch.rand(B * L, Hv) / 10, "beta": torch.rand(B * L, Hv).bfloat16()}
        return named | ragged(B, L) | {"state": torch.randn(B, Hv, HEAD, HEAD)}

    def operands(t: Tensors) -> list[torch.Tensor]:
        return [x.unflatten(0, (B, L)) for x in (t["q"], t["k"], t["v"], t["g"].log(), t["beta"])]

    def in_torch(t: Tensors) -> torch.Tensor:
        q, k, *rest = (x.transpose(1, 2) for x in operands(t))
        q, k = (x.repeat_interleave(Hv // Hk, 1) for x in (q, k))
        v, logs, beta = rest
        return chunked_forms.delta_rule(q, k, v, logs, beta, t["state"].mT)[0].transpose(1, 2).flatten(0, 1)

    def peer(t: Tensors) -> Any:
        function = fla("gated_delta_rule", f"{'chunk' if L > 1 else 'fused_recurrent'}_gated_delta_rule")
        q, k, v, logs, beta = operands(t)
        return function(
            q, k, v, g=logs, beta=beta, scale=1.0, initial_state=t["state"], output_final_state=True
        )

    return work_of(
        "gdn_recurrence", arguments, "o", in_torch, {"torch": in_torch, "fla": peer}, rewritten=("state",)
    )


def ssd(B: int, L: int, H: int, P: int, N: int) -> Work:
    """Each head has its own b and c, as the peer needs."""

    def arguments() -> Tensors:
        named = {name: normal(B, L, H, size) for name, size in {"x": P, "y": P, "b": N, "c": N}.items()}
        return named | {"a": -torch.rand(B, L, H) / 10}

    def in_torch(t: Tensors) -> torch.Tensor:
        return chunked_forms.decayed(*(t[name].transpose(1, 2) for name in "cbxa")).transpose(1, 2)

    def peer(t: Tensors) -> Any:
        return fla("simple_gla", "chunk_simple_gla")(*(t[name] for name in "cbxa"), scale=1.0)

    return work_of("ssd_prefill", arguments, "y", in_torch, {"torch": in_torch, "fla": peer})


def scan(B: int, L: int, D: int, N: int) -> Work:
    def arguments() -> Tensors:
        named = {name: normal(D, B * L) for name in ("u", "delta", "z", "y")}
        named |= {name: normal(1, N, B * L) for name in "bc"}
        named |= {"A": -4 * torch.rand(D, N), "skip": torch.randn(D), "delta_bias": torch.randn(D) - 3}
        states = {"state": torch.randn(B, D, N), "has_state": torch.ones(B, dtype=torch.bool)}
        return named | states | ragged(B, L) | {"delta_softplus": True}

    def in_torch(t: Tensors) -> torch.Tensor:
        """A scan by doubling, with tensors [D, N, B, L]."""
        step = F.softplus(t["delta"] + t["delta_bias"][:, None])[:, None]
        decays = (step * t["A"][..., None]).exp().unflatten(-1, (B, L))
        states = (step * t["u"][:, None] * t["b"]).unflatten(-1, (B, L))
        states[..., 0] += decays[..., 0] * t["state"].permute(1, 2, 0)
        for level in range((L - 1).bit_length()):
            gap = 1 << level
            states[..., gap:] += decays[..., gap:] * states[..., :-gap]
            decays[..., gap:] = decays[..., gap:] * decays[..., :-gap]
        return ((states.flatten(-2) * t["c"]).sum(1) + t["skip"][:, None] * t["u"]) * F.silu(t["z"])

    return work_of("selective_scan", arguments, "y", in_torch, {"torch": in_torch}, rewritten=("state",))


def convolution(B: int, H: int, L: int) -> Work:
    def arguments() -> Tensors:
        return {"u": normal(B, H, L), "filter": normal(H, L), "y": normal(B, H, L)}

    def in_torch(t: Tensors) -> torch.Tensor:
        spectrum = torch.fft.rfft(t["u"].float()) * torch.fft.rfft(t["filter"].float())
        return torch.fft.irfft(spectrum, L).to(t["u"].dtype)

    peers: dict[str, Form] = {"torch": in_torch}
    return work_of("fft_convolution", arguments, "y", in_torch, peers)


def cases() -> Iterator[Case]:
    """The longest of each kind is ten times the shortest or more, to show how time grows."""
    lengths = [{"B": 4, "H": 16, "L": length} for length in (2048, 8192, 20480)]
    batches = [{"B": 128, "L": 1}, {"B": 1, "L": 4096}]
    ssd_shapes = [{"B": 4, "L": 4096, "H": 32, "P": 64, "N": states} for states in (64, 128)]
    convolutions = [{"B": 16, "H": 1024, "L": length} for length in (1024, 4096, 16384)]
    table: list[tuple[str, Any, list[dict[str, int]]]] = [
        ("linear_attention", linear, lengths),
        ("based_attention", based, lengths),
        ("hedgehog_attention", hedgehog, lengths),
        (
            "gdn_recurrence",
            gated_delta,
            [each | {"Hk": 16, "Hv": 32} for each in (*batches, {"B": 1, "L": 40960})],
        ),
        ("ssd_prefill", ssd, [*ssd_shapes, ssd_shapes[0] | {"L": 40960}]),
        (
            "selective_scan",
            scan,
            [*(each | {"D": 5120, "N": 16} for each in batches), {"B": 1, "L": 40960, "D": 512, "N": 16}],
        ),
        ("fft_convolution", convolution, convolutions),
    ]
    for kernel, make, shapes in table:
        for shape in shapes:
            yield Case(kernel, shape, partial(make, **shape))

"""More operations that only move memory: tables, merging, gates and the caches of particular models."""

from collections.abc import Iterator
from functools import cache

import torch
import torch.nn.functional as F

from bench.families.case import Case, Tensors, normal
from bench.families.memory import (
    E4M3,
    FP8_TOLERANCE,
    HEAD,
    Recipe,
    cases_of,
    matrices,
    named,
    scatter_arguments,
)
from bench.method.calls import Call

INDEXER_PAGE, LATENT, ROTARY = 64, 512, 64
TURBO_TOLERANCE = 0.25  # Of 4-bit codes. tests/oracle checks the codes themselves.


def table_arguments(tokens: int, length: int) -> Tensors:
    """The table has a row for each token, so that all the bytes counted are moved."""
    return matrices("table", "out")(tokens, length) | {"ids": torch.randperm(tokens).int()}


def gradient_arguments(tokens: int, length: int) -> Tensors:
    return {
        "ids": torch.randint(tokens, (tokens,)).int(),
        "dy": normal(tokens, length),
        "dtable": torch.empty(tokens, length),
    }


def merge_arguments(tokens: int, length: int) -> Tensors:
    outputs = {name: normal(tokens, length // HEAD, HEAD) for name in ("o_a", "o_b", "o")}
    return outputs | {name: torch.randn(tokens, length // HEAD) for name in ("lse_a", "lse_b")}


def merge(t: Tensors) -> torch.Tensor:
    return torch.lerp(t["o_b"], t["o_a"], (t["lse_a"] - t["lse_b"]).sigmoid()[..., None].to(t["o_a"].dtype))


def swiglu_oai(t: Tensors) -> torch.Tensor:
    gate = t["a"].clamp(max=7)
    return gate * (1.702 * gate).sigmoid() * (1 + t["b"].clamp(-7, 7))


def tau_arguments(tokens: int, length: int) -> Tensors:
    """Every gate is 1 or -1, so that repeating it in place keeps the values' size."""
    heads = length // HEAD
    gates = {"lin": 0 * normal(tokens, 2, heads), "tau": 1 - 2 * (normal(tokens, heads) > 0).bfloat16()}
    return gates | {"qkv": normal(tokens, 3, heads, HEAD).abs(), "positions": torch.arange(tokens)}


def tau_gate(t: Tensors) -> torch.Tensor:
    """After our run, a second gate gives back the positive values."""
    return t["qkv"][:, ::2] * (t["lin"].tanh() + t["tau"][t["positions"], None])[..., None]


def latent_arguments(tokens: int, length: int) -> Tensors:
    rows = {
        "latent": normal(tokens, LATENT),
        "k_pe": normal(tokens, ROTARY),
        "cache": normal(tokens, 1, length),
    }
    places = {"positions": torch.arange(tokens), "slot_mapping": torch.randperm(tokens)}
    return rows | places | {"norm_weight": normal(LATENT), "cos_sin": torch.rand(tokens, ROTARY)}


def insert_latent(t: Tensors) -> torch.Tensor:
    (cos, sin), even, odd = t["cos_sin"][t["positions"]].chunk(2, -1), t["k_pe"][:, ::2], t["k_pe"][:, 1::2]
    turned = torch.stack((even * cos - odd * sin, odd * cos + even * sin), -1).flatten(1).to(even.dtype)
    rows = torch.cat((F.rms_norm(t["latent"], (LATENT,), t["norm_weight"], 1e-6), turned), 1)
    t["cache"][:, 0].index_copy_(0, t["slot_mapping"], rows)
    return rows


def indexer_arguments(tokens: int, length: int) -> Tensors:
    pages = torch.zeros(-(-tokens // INDEXER_PAGE), INDEXER_PAGE * (length + 4), dtype=torch.uint8)
    return {
        "k": normal(tokens, length),
        "slot_mapping": torch.randperm(tokens),
        "cache": pages,
        "page": INDEXER_PAGE,
    }


def indexer_rows(pages: torch.Tensor) -> torch.Tensor:
    codes, scales = (part.contiguous() for part in pages.split(INDEXER_PAGE * HEAD, 1))
    return codes.view(E4M3).view(-1, HEAD).float() * scales.view(torch.float32).view(-1, 1)


def indexer_codes(t: Tensors) -> torch.Tensor:
    """Gives the values, since that is what the result is checked against."""
    (t["k"] / (t["k"].abs().amax(-1, keepdim=True).float() / 448).log2().ceil().exp2()).to(E4M3)
    return t["k"]


def indexer_gather_arguments(tokens: int, length: int) -> Tensors:
    filled = indexer_arguments(tokens, length)
    Call("indexer_k_quant_cache", **filled).run()
    sequence = {
        "block_table": torch.randperm(len(filled["cache"])).int()[None],
        "cu_seqlens": torch.tensor([0, tokens]).int(),
    }
    outputs = {"codes": torch.empty(tokens, length, dtype=E4M3), "scale": torch.empty(tokens, 1)}
    return sequence | outputs | {"cache": filled["cache"], "page": INDEXER_PAGE}


def turbo_arguments(tokens: int, length: int) -> Tensors:
    t = scatter_arguments(tokens, length)
    slots = t.pop("k_cache").shape[:3]
    del t["v_cache"]
    t |= {name: torch.zeros(*slots, HEAD // 2, dtype=torch.uint8) for name in ("k_codes", "v_codes")}
    t |= {
        name: torch.zeros(*slots, HEAD // 32, dtype=torch.float16) for name in ("k_scale", "v_scale", "zero")
    }
    t |= {
        "signs": torch.randn(HEAD).sign(),
        "centroids": torch.linspace(-2.6, 2.6, 16),
        "key_bits": 4,
        "value_bits": 4,
    }
    Call("turboquant", **t).run()
    return t


@cache
def hadamard(dtype: torch.dtype) -> torch.Tensor:
    matrix = torch.ones(1, 1)
    while len(matrix) < HEAD:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    return (matrix / HEAD**0.5).to(dtype)


def turbo_keys(t: Tensors) -> torch.Tensor:
    """PyTorch encodes only the keys, and does not pack them. It gives the values that they came from."""
    rotated = (
        ((t["k"] * t["signs"].to(t["k"].dtype)) @ hadamard(t["k"].dtype)).unflatten(-1, (-1, 32)).float()
    )
    torch.bucketize(
        rotated * rotated.square().mean(-1, keepdim=True).rsqrt(),
        (t["centroids"][1:] + t["centroids"][:-1]) / 2,
    )
    return t["k"]


def turbo_decoded(t: Tensors) -> torch.Tensor:
    """The keys only."""
    pairs, scales = (t[name].flatten(0, 1)[t["slot_mapping"]] for name in ("k_codes", "k_scale"))
    levels = t["centroids"][torch.stack((pairs & 15, pairs >> 4), -1).int()].view(*scales.shape, 32)
    return (levels * scales[..., None]).flatten(-2) @ hadamard(torch.float32) * t["signs"]


RECIPES = [
    Recipe("swiglu_oai", 14336, matrices("a", "b", "y"), swiglu_oai, named("y"), tokens=(4096, 1)),
    Recipe("sigmoid_mul", 4096, matrices("a", "b", "y"), lambda t: t["a"].sigmoid() * t["b"], named("y")),
    Recipe("l2_normalize", 4096, matrices("x", "y"), lambda t: F.normalize(t["x"]), named("y")),
    Recipe(
        "embedding_lookup", 4096, table_arguments, lambda t: F.embedding(t["ids"], t["table"]), named("out")
    ),
    Recipe(
        "embedding_backward",
        4096,
        gradient_arguments,
        lambda t: torch.zeros_like(t["dtable"]).index_add_(0, t["ids"], t["dy"].float()),
        named("dtable"),
        tokens=(16384,),
    ),
    Recipe("merge_attn_states", 4096, merge_arguments, merge, named("o")),
    Recipe(
        "attention_tau_gate",
        4096,
        tau_arguments,
        tau_gate,
        lambda t: t["qkv"][:, ::2].abs(),
        tokens=(8192, 1),
    ),
    Recipe(
        "mla_kv_insert",
        LATENT + ROTARY,
        latent_arguments,
        insert_latent,
        lambda t: t["cache"][t["slot_mapping"], 0],
        tokens=(65536, 1),
    ),
    Recipe(
        "indexer_k_quant_cache",
        HEAD,
        indexer_arguments,
        indexer_codes,
        lambda t: indexer_rows(t["cache"])[t["slot_mapping"]],
        tolerance=FP8_TOLERANCE,
        tokens=(262144, 1),
    ),
    Recipe(
        "indexer_k_gather",
        HEAD,
        indexer_gather_arguments,
        lambda t: t["cache"][t["block_table"][0], : INDEXER_PAGE * HEAD].view(-1, HEAD),
        lambda t: t["codes"].view(torch.uint8),
        tokens=(262144,),
    ),
    Recipe(
        "turboquant",
        1024,
        turbo_arguments,
        turbo_keys,
        turbo_decoded,
        tolerance=TURBO_TOLERANCE,
        tokens=(32768, 1),
    ),
    Recipe("turboquant_decode", 1024, turbo_arguments, turbo_decoded, named("k"), tokens=(32768,)),
]


def cases() -> Iterator[Case]:
    return cases_of(RECIPES)

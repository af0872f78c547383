"""The operations that only move memory, each beside a copy of as many bytes and PyTorch's own sequence."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

from bench.families.case import Case, Tensors, Work, cold_copies, copy_of, normal, widened
from bench.method.calls import Call
from bench.method.timing import Launch
from bench.peers import flashinfer as flashinfer_peer

HEAD, PAGE = 128, 16
E4M3 = torch.float8_e4m3fn
FP8_TOLERANCE = 0.05


@dataclass
class Recipe:
    kernel: str
    length: int
    arguments: Callable[[int, int], Tensors]  # from T and D
    in_torch: Callable[[Tensors], torch.Tensor]
    result: Callable[[Tensors], torch.Tensor]
    settings: str = ""
    tolerance: float = 0
    tokens: tuple[int, ...] = (16384, 1)


def matrices(*names: str, **others: Any) -> Callable[[int, int], Tensors]:
    def make(tokens: int, length: int) -> Tensors:
        shapes = {"weight": (length,), "bias": (length,)}
        special = {
            "codes": torch.empty(tokens, length, dtype=E4M3),
            "scale": torch.empty(tokens),
            "dweight": torch.empty(length),
            "dbias": torch.empty(length),
        }
        return {
            name: special[name] if name in special else normal(*shapes.get(name, (tokens, length)))
            for name in names
        } | others

    return make


def rms_norm(t: Tensors) -> torch.Tensor:
    x = t["x"] + t["residual"] if "residual" in t else t["x"]
    return F.rms_norm(x, x.shape[-1:], t["weight"], 1e-6)


def rms_gradient(t: Tensors) -> torch.Tensor:
    rstd = (t["x"].float().square().mean(-1, keepdim=True) + 1e-6).rsqrt()
    unit, g = t["x"] * rstd, t["dy"] * t["weight"]
    return rstd * (g - unit * (g * unit).mean(-1, keepdim=True))


def layer_gradient(t: Tensors) -> torch.Tensor:
    shape, aten = t["x"].shape[-1:], torch.ops.aten
    _, mean, rstd = aten.native_layer_norm(t["x"], shape, t["weight"], None, 1e-5)
    parameters = (t["weight"], t["weight"])  # Of the bias only the shape counts.
    return aten.native_layer_norm_backward(t["dy"], t["x"], shape, mean, rstd, *parameters, [True] * 3)[0]


def swiglu(t: Tensors) -> torch.Tensor:
    return F.silu(t["a"]) * t["b"]


def quantized(values: torch.Tensor, like_scale: torch.Tensor) -> torch.Tensor:
    groups = values.view(like_scale.numel(), -1)
    return (groups / (groups.abs().amax(-1, keepdim=True) / 448)).to(E4M3)


def dequantized(t: Tensors) -> torch.Tensor:
    scales = t["scale"].view(len(t["scale"]), -1, 1)
    return (t["codes"].float().view(*scales.shape[:2], -1) * scales).flatten(1)


def rope_arguments(tokens: int, length: int) -> Tensors:
    heads = {name: normal(tokens, length // HEAD, HEAD) for name in ("x", "y")}
    return heads | {"positions": torch.arange(tokens), "cos_sin": torch.rand(tokens, HEAD)}


def rope(t: Tensors) -> torch.Tensor:
    cos, sin = t["cos_sin"][t["positions"], None].to(t["x"].dtype).chunk(2, -1)
    a, b = t["x"].chunk(2, -1)
    return torch.cat((a * cos - b * sin, b * cos + a * sin), -1)


def normalised_rope(t: Tensors) -> torch.Tensor:
    return rope(t | {"x": F.rms_norm(t["x"], (HEAD,), t["weight"], 1e-6)})


def insert_arguments(tokens: int, length: int) -> Tensors:
    turned = rope_arguments(tokens, 4 * length)
    return scatter_arguments(tokens, length) | {
        "q": turned["x"],
        "positions": turned["positions"],
        "cos_sin": turned["cos_sin"],
    }


def insert(t: Tensors) -> torch.Tensor:
    k = rope(t | {"x": t["k"]})
    rope(t | {"x": t["q"]})
    scatter(t | {"k": k})
    return k


def cache_tensors(tokens: int, length: int) -> Tensors:
    pages, heads = -(-tokens // PAGE), length // HEAD
    dense = {name: normal(tokens, heads, HEAD) for name in "kv"}
    return dense | {f"{name}_cache": normal(pages, PAGE, heads, HEAD) for name in "kv"}


def scatter_arguments(tokens: int, length: int) -> Tensors:
    return cache_tensors(tokens, length) | {"slot_mapping": torch.randperm(tokens)}


def scatter(t: Tensors) -> torch.Tensor:
    for name in "kv":
        t[f"{name}_cache"].flatten(0, 1).index_copy_(0, t["slot_mapping"], t[name])
    return t["v"]


def gather_arguments(tokens: int, length: int) -> Tensors:
    table = {
        "block_table": torch.randperm(tokens // PAGE).int()[None],
        "cu_seqlens": torch.tensor([0, tokens]).int(),
    }
    return cache_tensors(tokens, length) | table


def gather(t: Tensors) -> torch.Tensor:
    return [t[f"{name}_cache"].index_select(0, t["block_table"][0]) for name in "kv"][1].flatten(0, 1)


def copy_arguments(tokens: int, length: int) -> Tensors:
    caches = {name: tensor for name, tensor in cache_tensors(tokens, length).items() if "cache" in name}
    return caches | {"pairs": torch.randperm(tokens // PAGE).view(-1, 2)}


def copy_pages(t: Tensors) -> torch.Tensor:
    for name in ("k_cache", "v_cache"):
        sources = t[name].index_select(0, t["pairs"][:, 0])
        t[name].index_copy_(0, t["pairs"][:, 1], sources)
    return sources


def named(name: str) -> Callable[[Tensors], torch.Tensor]:
    return lambda t: t[name]


RECIPES = [
    Recipe("rms_norm", 4096, matrices("x", "weight", "y"), rms_norm, named("y")),
    Recipe(
        "rms_norm",
        8192,
        matrices("x", "residual", "weight", "y", "residual_out"),
        rms_norm,
        named("y"),
        "residual=true",
        tokens=(8192, 1),
    ),
    Recipe(
        "layer_norm",
        4096,
        matrices("x", "weight", "bias", "y"),
        lambda t: F.layer_norm(t["x"], (4096,), t["weight"], t["bias"]),
        named("y"),
    ),
    Recipe(
        "norm_quant",
        4096,
        matrices("x", "weight", "codes", "scale"),
        rms_norm,
        dequantized,
        tolerance=FP8_TOLERANCE,
    ),
    Recipe(
        "rms_norm_backward",
        4096,
        matrices("x", "weight", "dy", "dx", "dweight"),
        rms_gradient,
        named("dx"),
        tokens=(16384,),
    ),
    Recipe("softmax", 4096, matrices("x", "y"), lambda t: t["x"].softmax(-1), named("y")),
    Recipe("softmax", 128256, matrices("x", "y"), lambda t: t["x"].softmax(-1), named("y"), tokens=(512, 32)),
    Recipe(
        "gelu",
        14336,
        matrices("x", "y"),
        lambda t: F.gelu(t["x"], approximate="tanh"),
        named("y"),
        tokens=(4096, 1),
    ),
    Recipe("glu", 14336, matrices("a", "b", "y"), swiglu, named("y"), tokens=(4096, 1)),
    Recipe(
        "glu_quant",
        14336,
        matrices("a", "b", "codes", "scale"),
        swiglu,
        dequantized,
        tolerance=FP8_TOLERANCE,
        tokens=(4096, 1),
    ),
    Recipe(
        "norm_quant",
        4096,
        lambda tokens, length: matrices(
            "x", "weight", "codes", granularity="group", scale=torch.empty(tokens, length // 128)
        )(tokens, length),
        rms_norm,
        dequantized,
        "granularity=group",
        FP8_TOLERANCE,
    ),
    Recipe(
        "layer_norm_backward",
        4096,
        matrices("x", "weight", "dy", "dx", "dweight", "dbias"),
        layer_gradient,
        named("dx"),
        tokens=(16384,),
    ),
    Recipe(
        "softmax_backward",
        4096,
        matrices("y", "dy", "dx"),
        lambda t: t["y"] * (t["dy"] - (t["y"] * t["dy"]).sum(-1, keepdim=True)),
        named("dx"),
        tokens=(16384,),
    ),
    Recipe(
        "gelu_backward",
        14336,
        matrices("x", "dy", "dx"),
        lambda t: torch.ops.aten.gelu_backward(t["dy"], t["x"], approximate="tanh"),
        named("dx"),
        tokens=(4096,),
    ),
    Recipe(
        "glu_backward",
        14336,
        matrices("a", "b", "dy", "da", "db"),
        lambda t: (t["dy"] * F.silu(t["a"]), torch.ops.aten.silu_backward(t["dy"] * t["b"], t["a"]))[1],
        named("da"),
        tokens=(4096,),
    ),
    Recipe("rope", 4096, rope_arguments, rope, named("y")),
    Recipe(
        "qk_norm_rope",
        4096,
        lambda tokens, length: rope_arguments(tokens, length) | {"weight": normal(HEAD)},
        normalised_rope,
        named("y"),
    ),
    Recipe(
        "rope_kv_insert",
        1024,
        insert_arguments,
        insert,
        lambda t: t["k_cache"].flatten(0, 1)[t["slot_mapping"]],
    ),
    Recipe(
        "kv_cache_scatter",
        1024,
        scatter_arguments,
        scatter,
        lambda t: t["v_cache"].flatten(0, 1)[t["slot_mapping"]],
        tokens=(32768, 1),
    ),
    Recipe("kv_cache_gather", 1024, gather_arguments, gather, named("v"), tokens=(32768,)),
    Recipe(
        "kv_cache_copy_blocks",
        1024,
        copy_arguments,
        copy_pages,
        lambda t: t["v_cache"][t["pairs"][:, 1]],
        tokens=(65536,),
    ),
]


def make(recipe: Recipe, tokens: int) -> Work:
    first = recipe.arguments(tokens, recipe.length)
    size = sum(each.nbytes for each in first.values() if isinstance(each, torch.Tensor))
    size += first["q"].nbytes if "q" in first else 0  # It is turned in place.
    size += first["qkv"].nbytes // 3 if "qkv" in first else 0  # Two thirds of it are read and written.
    copies = [first, *(recipe.arguments(tokens, recipe.length) for _ in range(cold_copies(size) - 1))]

    quantizes = recipe.kernel.endswith("_quant")

    def results() -> tuple[torch.Tensor, torch.Tensor]:
        return recipe.result(first), recipe.in_torch(widened(first))

    def in_torch(index: int) -> torch.Tensor:
        own = copies[index % len(copies)]
        return quantized(recipe.in_torch(own), own["scale"]) if quantizes else recipe.in_torch(own)

    references: dict[str, Launch] = {"torch": in_torch}
    if recipe.kernel == "rms_norm":
        references |= flashinfer_peer.rms_norm(copies)
    large = tokens > 1
    calls = [Call(recipe.kernel, **each) for each in copies]
    return Work(
        calls,
        results,
        references | ({"copy": copy_of(size)} if large else {}),
        size * large,
        0,
        recipe.tolerance,
    )


def cases() -> Iterator[Case]:
    return cases_of(RECIPES)


def cases_of(recipes: list[Recipe]) -> Iterator[Case]:
    for recipe in recipes:
        for tokens in recipe.tokens:
            yield Case(
                recipe.kernel,
                {"T": tokens, "D": recipe.length},
                partial(make, recipe, tokens),
                recipe.settings,
            )

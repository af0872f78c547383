"""Finds, in Inductor's graph, the RMS norm of Llama and its many relatives:

h = x + residual;  wide = h.float();  weight * (wide * rsqrt(mean(wide ** 2, -1) + eps)).to(h.dtype)
"""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import Node

aten = torch.ops.aten
VIEWS = (aten.view.default, aten.reshape.default)
_CONVERT = torch.ops.prims.convert_element_type.default


@dataclass
class Norm:
    x: Node
    weight: Node | None = None
    eps: float = 0.0
    residual: Node | None = None
    sum: Node | None = None
    nodes: list[Node] = field(default_factory=list)  # between the sum and the layers, the last one first


def _operands(node: Any, target: Any, seen: list[Node]) -> Any:
    if not isinstance(node, Node) or node.target is not target or node.kwargs:
        raise LookupError
    seen.append(node)
    return node.args


def _unconverted(node: Any, seen: list[Node]) -> Any:
    return _operands(node, _CONVERT, seen)[0] if getattr(node, "target", None) is _CONVERT else node


def _match(result: Node, seen: list[Node]) -> Norm:
    weight, normed = _operands(result, aten.mul.Tensor, seen)
    if getattr(normed, "op", None) == "placeholder":
        weight, normed = normed, weight
    wide, rstd = _operands(_unconverted(normed, seen), aten.mul.Tensor, seen)
    mean, eps = _operands(_operands(rstd, aten.rsqrt.default, seen)[0], aten.add.Tensor, seen)
    squares, *how = _operands(mean, aten.mean.dim, seen)
    if _operands(squares, aten.pow.Tensor_Scalar, seen) != (wide, 2) or how != [[-1], True]:
        raise LookupError
    x, like = _unconverted(wide, seen), result.meta["val"]
    if not (
        getattr(weight, "op", None) == "placeholder"
        and weight.meta["val"].shape == like.shape[-1:] == x.meta["val"].shape[-1:]
        and weight.meta["val"].dtype == x.meta["val"].dtype == like.dtype
        and wide.meta["val"].dtype == torch.float32
        and all(each.meta["val"].dtype in (like.dtype, torch.float32) for each in seen)
        and isinstance(eps, float)
        and eps >= 0
    ):
        raise LookupError
    return Norm(x, weight, eps, nodes=seen)


def _is_like(term: Any, x: Node) -> bool:
    own, other = x.meta["val"], term.meta["val"] if isinstance(term, Node) else None
    return other is not None and (other.shape, other.dtype) == (own.shape, own.dtype)


def norm_before(layers: list[Node]) -> Norm | None:
    """None unless those layers are all that need it."""
    rows = layers[0].args[0]
    result = rows.args[0] if rows.target in VIEWS else rows
    views = [user for user in result.users if user.target in VIEWS]
    try:
        norm = _match(result, views)
    except LookupError:
        return None
    if any(user not in (*norm.nodes, *layers) for node in norm.nodes for user in node.users):
        return None
    if norm.x.meta["val"].shape[-1] != rows.meta["val"].shape[-1]:
        return None
    total = norm.x
    is_sum = (
        total.target is aten.add.Tensor
        and not total.kwargs
        and all(_is_like(term, total) for term in total.args)
    )
    if (
        is_sum
        and total.meta["val"].is_contiguous()
        and all(user in norm.nodes or user > layers[0] for user in total.users)
    ):
        norm.sum, (norm.x, norm.residual) = total, total.args
    return norm

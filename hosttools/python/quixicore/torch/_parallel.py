"""Packed layers cut across the processes of a torch.distributed group.

Each is made from the whole layer, on the CPU if need be, and keeps only its own part.
"""

from itertools import pairwise
from typing import Any

import torch
import torch.distributed as distributed
from torch import Tensor, nn

from .._cutting import COLUMNS, EXPERTS, ROWS, narrow, seams
from .._errors import Error
from .._weights import Weights
from ._modules import QuantExperts, QuantLinear


class _Share:
    """Where the parts begin and end, and which is this process's."""

    def __init__(self, bounds: list[int], group: Any) -> None:
        self.bounds, self.group = bounds, group
        rank = distributed.get_rank(group)
        self.own = slice(bounds[rank], bounds[rank + 1])

    @classmethod
    def of(cls, weights: Weights, axis: int, group: Any) -> "_Share":
        """As even as the format's blocks and planes allow."""
        places, parts = seams(weights, axis), distributed.get_world_size(group)
        if len(places) <= parts:
            raise Error(f"{weights!r} can be cut into only {len(places) - 1} parts that way, not {parts}")
        return cls([places[(len(places) - 1) * rank // parts] for rank in range(parts + 1)], group)

    def gather(self, part: Tensor) -> Tensor:
        widths = [stop - start for start, stop in pairwise(self.bounds)]
        padded = nn.functional.pad(part, (0, max(widths) - part.shape[-1])).contiguous()
        parts = [torch.empty_like(padded) for _ in widths]
        distributed.all_gather(parts, padded, self.group)
        return torch.cat([each[..., :width] for each, width in zip(parts, widths, strict=True)], -1)

    def add_up(self, part: Tensor) -> Tensor:
        total = part.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total, group=self.group)
        return total

    def same(self, whole: Tensor) -> Tensor:
        return whole.view_as(whole)

    def cut(self, whole: Tensor) -> Tensor:
        return whole[..., self.own].contiguous()


class _Exchange(torch.autograd.Function):
    """Values go through one of a share's methods, and gradients through another."""

    @staticmethod
    def forward(context: Any, x: Tensor, forward: Any, backward: Any) -> Tensor:
        context.way_back = backward
        out: Tensor = forward(x)
        return out

    @staticmethod
    def backward(context: Any, dy: Tensor) -> tuple[Tensor, None, None]:
        return context.way_back(dy), None, None


def _exchange(x: Tensor, forward: Any, backward: Any) -> Tensor:
    out: Tensor = _Exchange.apply(x, forward, backward) if x.requires_grad else forward(x)
    return out


class ColumnParallelLinear(nn.Module):
    """Each process computes the output features in its slice `features`.

    Unless they are gathered, they feed a RowParallelLinear.
    """

    def __init__(self, whole: QuantLinear, *, gather_output: bool = True, group: Any = None) -> None:
        super().__init__()
        self._share, self.gather_output = _Share.of(whole.weight.weights, ROWS, group), gather_output
        self.features = own = self._share.own
        bias = None if whole.bias is None else whole.bias.detach()[own].clone()
        self.local = QuantLinear.from_weights(narrow(whole.weight.weights, ROWS, own.start, own.stop), bias)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.local(_exchange(x, self._share.same, self._share.add_up))
        return _exchange(y, self._share.gather, self._share.cut) if self.gather_output else y


class RowParallelLinear(nn.Module):
    """Each process multiplies the input features in its slice `features`, and all get the sum.

    input_is_parallel: the input has only those features, as an even ColumnParallelLinear gives them.
    """

    order: Tensor | None

    def __init__(self, whole: QuantLinear, *, input_is_parallel: bool = False, group: Any = None) -> None:
        super().__init__()
        weights = whole.weight.weights
        self._share, self.input_is_parallel = _Share.of(weights, COLUMNS, group), input_is_parallel
        self.features = own = self._share.own
        if input_is_parallel and len({stop - start for start, stop in pairwise(self._share.bounds)}) > 1:
            raise Error(f"{weights!r} cannot be cut evenly at its blocks, so it needs the whole input")
        self.local = QuantLinear.from_weights(narrow(weights, COLUMNS, own.start, own.stop))
        self.bias = None if whole.bias is None else nn.Parameter(whole.bias.detach().clone())
        self.register_buffer("order", weights.perm)

    def forward(self, x: Tensor) -> Tensor:
        share = self._share
        # With act-order, a process's columns lie all over the input.
        if self.input_is_parallel and self.order is not None:
            x = _exchange(x, share.gather, share.cut)
        if self.order is not None:
            x = x[..., self.order]
        if not self.input_is_parallel or self.order is not None:
            x = _exchange(x, share.cut, share.gather)
        y = _exchange(self.local(x), share.add_up, share.same)
        return y if self.bias is None else y + self.bias.to(y.dtype)


class ExpertParallel(nn.Module):
    """Each process holds the experts in its slice `experts`. All take the same tokens and get the sum."""

    def __init__(self, whole: QuantExperts, *, group: Any = None) -> None:
        super().__init__()
        self._share = _Share.of(whole.gate_up.weights, EXPERTS, group)
        self.experts = own = self._share.own
        gate_up, down = (
            narrow(each.weights, EXPERTS, own.start, own.stop) for each in (whole.gate_up, whole.down)
        )
        bias_up, bias_down = (
            None if bias is None else bias[own].clone() for bias in (whole.bias_up, whole.bias_down)
        )
        self.local = QuantExperts(gate_up, down, bias_up, bias_down, **whole.settings)

    def forward(self, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
        own, beyond = self.experts, self.local.num_experts
        # An id that no process has must stay a fault, and not become padding.
        elsewhere = torch.where(ids >= self._share.bounds[-1], beyond, -1)
        ids = torch.where((ids >= own.start) & (ids < own.stop), ids - own.start, elsewhere)
        if ids.shape[1] > self.local.num_experts:  # The layer takes no more choices than it has experts.
            ids, places = ids.topk(self.local.num_experts, dim=1)
            weights = weights.gather(1, places)
        return _exchange(self.local(x, ids, weights), self._share.add_up, self._share.same)

"""Error feedback for any format: later columns make up for what earlier ones lost.

It is GPTQ's rounding in QuIP's LDL form, and then coordinate descent. The format's encoder sets the scales
first, so the columns can go in any order and the layout stays the usual one.
"""

from functools import cache

import torch
from torch import Tensor

from ..._errors import Error
from ..._operations import ops
from ..._registry import FORMAT, description, has_kernel, when_changed
from ..._weights import Weights
from .._encoding import encode

_COLUMNS_AT_ONCE = 128
_OCTET = 8  # `recode` takes columns in eights, and a lattice chooses those together.
_DESCENTS = 2
_STAGES_OF_WHOLE_BLOCKS = 8


def _recode(
    weights: Weights, columns: Tensor, wanted: Tensor, reference: Tensor, feedback: Tensor, importance: Tensor
) -> Tensor:
    given = {"wanted": wanted, "reference": reference, "feedback": feedback, "importance": importance}
    on_cpu = {name: each.contiguous().cpu() for name, each in given.items()}
    return ops.recode(w=weights, columns=columns.int().cpu(), **on_cpu).to(wanted.device)


def _one_block(format: str) -> Tensor:
    shape = [description(FORMAT, format)[extent] for extent in ("block_rows", "block_length")]
    return torch.randn(shape, generator=torch.Generator().manual_seed(0), device="cpu")


@cache
def _has_codes(format: str) -> bool:
    """Whether `recode` can change its weights, which it cannot where whole blocks are decoded."""
    if not has_kernel(format, "recode"):
        return False
    dense = _one_block(format)
    weights, ones = encode(dense, format), torch.ones_like(dense[0])
    before = weights.dequantize()
    return not _recode(weights, ones.cumsum(0) - 1, -dense, dense, ones.diag(), ones).equal(before)


@cache
def _searches(format: str) -> bool:
    """An encoder that was written without the SDK may refuse an importance and a search."""
    dense = _one_block(format)
    try:
        encode(dense, format, torch.ones_like(dense[0]), True)
    except Error:
        return False
    return True


when_changed.extend((_has_codes.cache_clear, _searches.cache_clear))


def best_encoding(dense: Tensor, format: str, importance: Tensor | None, tensor_scale: bool) -> Weights:
    searches = _searches(format)
    return encode(dense, format, importance if searches else None, searches, tensor_scale)


def _diagonal_blocks(matrix: Tensor, width: int) -> Tensor:
    count = len(matrix) // width
    return matrix.reshape(count, width, count, width).diagonal(dim1=0, dim2=2).permute(2, 0, 1)


def _over_blocks(matrix: Tensor, blocks: Tensor) -> Tensor:
    """The matrix times the inverse of the block-diagonal one."""
    parts = matrix.reshape(len(matrix), *blocks.shape[:2])
    return torch.einsum("nbi,bij->nbj", parts, blocks.inverse()).flatten(1)


class _Ordering:
    """The Hessian with its heaviest runs of `width` columns first, and as U D Uᵀ with U unit upper."""

    def __init__(self, hessian: Tensor, width: int) -> None:
        runs = torch.arange(len(hessian), device=hessian.device).view(-1, width)
        self.order = runs[hessian.diagonal()[runs].sum(1).argsort(descending=True, stable=True)].flatten()
        self.back, self.width = self.order.argsort(), width
        self.hessian = hessian[self.order][:, self.order]
        root = torch.linalg.cholesky(self.hessian.flip(0, 1)).flip(0, 1)
        blocks = _diagonal_blocks(root, width)
        self.feedback = _over_blocks(root, blocks)
        # What a column's error costs once the later ones have made up for it.
        self.importance = blocks.square().sum(2).flatten()

    def parts(self) -> list[slice]:
        return [
            slice(first, first + _COLUMNS_AT_ONCE) for first in range(0, len(self.order), _COLUMNS_AT_ONCE)
        ]

    def feed_back(self, weights: Weights, dense: Tensor) -> Tensor:
        """Recodes the weights, and gives their errors. Columns are in this order."""
        errors = torch.empty_like(dense)
        for part in self.parts():
            own, before = dense[:, part], slice(part.start)
            wanted = own.addmm(errors[:, before], self.feedback[before, part])
            errors[:, part] = own - _recode(
                weights, self.order[part], wanted, own, self.feedback[part, part], self.importance[part]
            )
        return errors

    def descend(self, weights: Weights, dense: Tensor, errors: Tensor) -> None:
        """Gives each column in turn its best codes while all the others stay."""
        for part in self.parts():
            columns = self.hessian[:, part]
            pull = _over_blocks(columns, _diagonal_blocks(columns[part], self.width))
            now = dense[:, part] - errors[:, part]
            errors[:, part] = dense[:, part] - _recode(
                weights, self.order[part], now.addmm(errors, pull), now, pull[part], columns[part].diagonal()
            )

    def losses(self, errors: Tensor) -> Tensor:
        return (errors @ self.hessian).mul_(errors).sum(1)


class Rounder:
    """For matrices whose inputs have this Hessian. `tensor_scale` says whether the file can hold one."""

    def __init__(self, hessian: Tensor, tensor_scale: bool = True) -> None:
        self.hessian, self.tensor_scale = hessian, tensor_scale
        self._orderings: dict[int, _Ordering] = {}

    def _ordering(self, width: int) -> _Ordering:
        if width not in self._orderings:
            self._orderings[width] = _Ordering(self.hessian, width)
        return self._orderings[width]

    def _encode(self, dense: Tensor, format: str, ordering: _Ordering) -> Weights:
        importance = ordering.importance[ordering.back]
        return best_encoding(dense, format, importance / importance.max(), self.tensor_scale)

    def _round_codes(self, dense: Tensor, format: str) -> Weights:
        ordering = self._ordering(1 if has_kernel(format, "put_codes") else _OCTET)
        weights = self._encode(dense, format, ordering).map(Tensor.cpu)
        dense = dense[:, ordering.order]
        errors = ordering.feed_back(weights, dense)
        least, best = ordering.losses(errors), weights.data.clone()
        for _ in range(_DESCENTS):
            ordering.descend(weights, dense, errors)
            # A lattice's step can be uphill.
            losses = ordering.losses(errors)
            better = (losses < least).cpu()
            best[better], least = weights.data[better], least.minimum(losses)
        return Weights(format, weights.shape, best, weights.planes).map(lambda each: each.to(dense.device))

    def _round_blocks(self, dense: Tensor, format: str) -> Weights:
        """Only the encoder can choose these, so it runs again as each share of the blocks is corrected."""
        ordering = self._ordering(description(FORMAT, format)["block_length"])
        wanted, shares = dense.clone(), ordering.order.view(-1, ordering.width).chunk(_STAGES_OF_WHOLE_BLOCKS)
        weights, done = self._encode(wanted, format, ordering), shares[0].numel()
        for columns in map(Tensor.flatten, shares[1:]):
            earlier = ordering.order[:done]
            errors = (dense - weights.dequantize())[:, earlier]
            wanted[:, columns] += errors @ ordering.feedback[:done, done : done + len(columns)]
            weights, done = self._encode(wanted, format, ordering), done + len(columns)
        return weights

    def round(self, dense: Tensor, format: str) -> Weights:
        """Canonical weights, where the values are."""
        values = dense.to(self.hessian.device, torch.float32)
        weights = (self._round_codes if _has_codes(format) else self._round_blocks)(values, format)
        return weights.map(lambda each: each.to(dense.device))

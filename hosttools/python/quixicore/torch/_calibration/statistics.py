"""The second moments H of a matrix's inputs. An error e in a row adds e H eᵀ to its output's."""

import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ..._errors import Error
from .._slots import Slot
from .products import ProductWatcher

# Correlations are trusted less the fewer tokens there are for each column.
_LEAST_SHRINKAGE, _SHRINKAGE_PER_COLUMN_AND_TOKEN = 0.01, 1.0
# Of the median column's moment, so that a silent column still counts. A table is looked up too, and there
# every column counts alike.
_FLOOR, _FLOOR_OF_TABLE = 0.01, 0.1
# An expert is taken to have seen this many tokens more, which are like those of all the experts.
_TOKENS_OF_OTHERS = 8


class Moments:
    """The sum of xᵀx. The tokens themselves are kept while they take less room, as an expert's often do."""

    def __init__(self, columns: int, device: torch.device) -> None:
        self.count, self.squares = 0, torch.zeros(columns, device=device)
        self._tokens: list[Tensor] = []
        self._sum: Tensor | None = None

    def add(self, x: Tensor) -> None:
        tokens = x.reshape(-1, x.shape[-1]).to(torch.float32, copy=True)
        self.count += len(tokens)
        self.squares += tokens.square().sum(0)
        self._tokens.append(tokens)
        if self.count >= len(self.squares):
            self._sum, self._tokens = self.total(), []

    def total(self) -> Tensor:
        total = self.squares.new_zeros(self.squares.shape * 2) if self._sum is None else self._sum.clone()
        for tokens in self._tokens:
            total.addmm_(tokens.T, tokens)
        return total


class Inputs:
    """Of one matrix, or of each expert that a token reached."""

    def __init__(self, slot: Slot, experts: dict[int, Moments]) -> None:
        self.experts = experts
        self.is_table = any(each.kind == "embedding" for each in slot.sharers)
        count = sum(each.count for each in experts.values())
        self.usual = torch.stack([each.squares for each in experts.values()]).sum(0) / count
        if not self.usual.isfinite().all():
            raise Error(f"the inputs of {slot.name} are not finite")

    def of(self, expert: int) -> Moments:
        return self.experts.get(expert) or Moments(len(self.usual), self.usual.device)

    def hessian(self, expert: int) -> Tensor:
        """The mean of xᵀx, drawn towards its diagonal, so that rounding does not fit the sample's noise."""
        own = self.of(expert)
        count = own.count + _TOKENS_OF_OTHERS
        shrinkage = _LEAST_SHRINKAGE + _SHRINKAGE_PER_COLUMN_AND_TOKEN * len(self.usual) / count
        squares = (own.squares + _TOKENS_OF_OTHERS * self.usual) / count
        typical = squares[squares > 0].median() if squares.any() else 1.0
        hessian = own.total() / (count * (1 + shrinkage))
        hessian.diagonal().copy_(squares + typical * (_FLOOR_OF_TABLE if self.is_table else _FLOOR))
        return hessian


class ReachedHead(Exception):
    """The logits are large, and nothing after them is wanted."""


class Collector(ProductWatcher):
    def __init__(self, slots: Sequence[Slot], head: torch.nn.Module | None) -> None:
        super().__init__(slots)
        self.head = head
        self.moments: dict[Slot, dict[int, Moments]] = defaultdict(dict)
        self._last: tuple[weakref.ref[Tensor], Moments] | None = None

    def _add(self, slot: Slot, expert: int, x: Tensor) -> None:
        """Matrices that take the same input, as Q, K and V do, share its moments."""
        repeated = self._last[1] if self._last is not None and self._last[0]() is x else None
        if expert not in self.moments[slot]:
            self.moments[slot][expert] = repeated or Moments(x.shape[-1], x.device)
        if (moments := self.moments[slot][expert]) is not repeated:
            moments.add(x)
        self._last = weakref.ref(x), moments

    def product(self, slot: Slot, expert: int | None, x: Tensor, multiply: Callable[[], Tensor]) -> Tensor:
        # Llama 4 gives every expert every token, as zeros where it was not chosen.
        parts = enumerate(part[part.any(-1)] for part in x) if expert is None else [(expert, x)]
        for index, tokens in parts:
            if tokens.numel() > 0:
                self._add(slot.sharers[0], index, tokens)
        if any(each.module is self.head for each in slot.sharers):
            raise ReachedHead
        return multiply()

    def take(self, slots: Sequence[Slot]) -> dict[Slot, Inputs]:
        return {slot: Inputs(slot, found) for slot in slots if (found := self.moments.pop(slot, None))}

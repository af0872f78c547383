"""Where each row of a tensor lies among a checkpoint's packed weights.

All their elements are numbered in one sequence, a source after another. A row's address is the number of its
first element, which tells the source, the expert, the row there, and the column at which this row starts.
"""

from bisect import bisect
from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

import torch
from torch import Tensor

from .._cutting import expert_of, take_rows
from .._errors import Error
from .._registry import has_kernel
from .._weights import Weights
from ..torch._transformers.sources import Source

# In place of an address.
UNSET, ZEROS = -1, -2


def stored_shape(source: Source) -> tuple[int, ...]:
    *experts, rows, cols = source.shape
    return (*experts, cols, rows) if source.transposed else source.shape


@dataclass
class Piece:
    """Neighbouring rows of one matrix, whole. The tensor has their columns from `first_column` on."""

    weights: Weights
    first_column: int


class RowMap:
    def __init__(self, like: Tensor, device: torch.device) -> None:
        self.shape, self.dtype, self.device = like.shape, like.dtype, device
        self.addresses = torch.full(like.shape[:-1], UNSET, device="cpu")
        self.sources: dict[int, Source] = {}  # by the address at which each starts
        self.values: Tensor | None = None  # Once it is decoded, these count and the addresses do not.
        self._read: dict[int, Weights | Tensor] = {}

    @property
    def width(self) -> int:
        return int(self.shape[-1])

    @property
    def formats(self) -> set[str]:
        return {source.format for source in self.sources.values()}

    def require(self, operation: str) -> None:
        for format in self.formats:
            if not has_kernel(format, operation, self.device.type):
                raise Error(f"{format} has no kernel for {operation} on {self.device.type}")

    def is_complete(self) -> bool:
        return not (self.addresses == UNSET if self.values is None else self.values.isnan()).any()

    def rows_of(self, view: Tensor) -> tuple[Tensor, int] | None:
        """A view of the addresses, and the column at which the rows start. None unless it is made of rows."""
        if self.values is not None or view.dim() < 2 or view.stride(-1) != 1:
            return None
        sizes, strides = view.shape[:-1], view.stride()[:-1]
        row, column = divmod(view.storage_offset(), self.width)
        if column + view.shape[-1] > self.width or any(
            size > 1 and stride % self.width for size, stride in zip(sizes, strides, strict=True)
        ):
            return None
        return self.addresses.as_strided(sizes, [stride // self.width for stride in strides], row), column

    def decoded(self) -> Tensor:
        """Rows that nothing has set are NaN."""
        if self.values is None:
            self.values = torch.full(self.shape, torch.nan, dtype=self.dtype, device=self.device)
            self.values[self.addresses == ZEROS] = 0
            for start, source in self.sources.items():
                offsets = self.addresses - start
                own = (offsets >= 0) & (offsets < prod(source.shape))
                whole = source.read()
                whole = whole.dequantize(self.dtype) if isinstance(whole, Weights) else whole
                rows = whole.flatten().unfold(0, self.width, 1)[offsets[own]]
                self.values[own] = rows.to(self.device, self.dtype)
        return self.values

    def _matrix(self, start: int, expert: int) -> Weights:
        if start not in self._read:
            self._read[start] = self.sources[start].read()
        if not isinstance(whole := self._read[start], Weights):
            raise Error(f"the rows of {self.sources[start].origin} cannot be reordered in its format")
        return expert_of(whole, expert) if len(whole.shape) == 3 else whole

    def pieces(self, addresses: Tensor) -> Iterator[Piece]:
        """Of some of its rows. Only those travel to its device."""
        starts = sorted(self.sources)
        while len(addresses) > 0:
            if addresses[0] < 0:
                raise Error("it has rows of padding among its own")
            start = starts[bisect(starts, int(addresses[0])) - 1]
            height, width = stored_shape(self.sources[start])[-2:]
            expert, column = divmod(int(addresses[0]) - start, height * width)
            column %= width
            offsets = addresses - (start + expert * height * width + column)
            belongs = (offsets >= 0) & (offsets < height * width) & (offsets % width == 0)
            count = int(belongs.cumprod(0).sum())
            matrix, rows = self._matrix(start, expert), (offsets[:count] // width).tolist()
            own = matrix if rows == list(range(height)) else take_rows(matrix, rows)
            yield Piece(own.map(lambda array: array.to(self.device)), column)
            addresses = addresses[count:]

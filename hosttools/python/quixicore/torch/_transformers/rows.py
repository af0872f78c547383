"""Applies transformers' conversions to weights without decoding them, or holding a dense stack.

A conversion stacks, joins, splits and reorders rows. So it is run on a stand-in for each source, which has
two columns and holds the numbers of its rows. The result shows which rows make up the parameter.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import accumulate
from math import prod

import torch
from torch import Tensor

from ..._cutting import EXPERTS, ROWS, as_stack, expert_of, join, take_rows
from ..._errors import Error
from ..._weights import Weights
from .._experts import gate_first
from .._slots import Slot
from .routes import Conversion
from .sources import Source


class Numbered:
    """The sources of one conversion, with the rows of all their matrices counted on from one to the next."""

    def __init__(self, parts: Mapping[str, Sequence[Source]], dense_is_transposed: bool) -> None:
        self.parts = parts
        self.sources = [source for sources in parts.values() for source in sources]
        self.turned = [source.transposed if source.format else dense_is_transposed for source in self.sources]
        self.shapes = [
            (*source.shape[:-2], source.shape[-1], source.shape[-2]) if turned else source.shape
            for source, turned in zip(self.sources, self.turned, strict=True)
        ]
        self.matrices = [
            (place, expert) for place, shape in enumerate(self.shapes) for expert in range(prod(shape[:-2]))
        ]
        heights = [self.shapes[place][-2] for place, _ in self.matrices]
        self.starts = torch.tensor([0, *accumulate(heights)], device="cpu")
        # A gate's stack and an up one are all that any matrix needs at once.
        self.read = lru_cache(2)(lambda place: self.sources[place].read())

    def stand_ins(self) -> dict[str, list[Tensor]]:
        numbers = torch.arange(2 * int(self.starts[-1]), device="cpu").split(
            [2 * prod(shape[:-1]) for shape in self.shapes]
        )
        thin = (
            each.view(*shape[:-1], 2).mT.contiguous() if turned else each.view(*shape[:-1], 2)
            for each, shape, turned in zip(numbers, self.shapes, self.turned, strict=True)
        )
        return {part: [next(thin) for _ in sources] for part, sources in self.parts.items()}

    def matrix(self, number: int) -> Weights | Tensor:
        place, expert = self.matrices[number]
        value = self.read(place)
        if isinstance(value, Weights):
            return expert_of(value, expert) if len(value.shape) == 3 else value
        value = value.mT if self.turned[place] and not self.sources[place].format else value
        return value[expert] if value.dim() == 3 else value


def _is_run(rows: Tensor) -> bool:
    return bool((rows.diff() == 1).all())


def _packed_rows(matrix: Weights | Tensor, rows: Tensor) -> Weights:
    if not isinstance(matrix, Weights):
        raise Error("some of the rows are dense")
    return matrix if len(rows) == matrix.shape[0] and _is_run(rows) else take_rows(matrix, rows.tolist())


class Rows:
    """The rows that make up one parameter, [N] or [E, N]. Where they alternate, the gate's come first."""

    def __init__(self, numbered: Numbered, index: Tensor) -> None:
        self.numbered, self.index = numbered, index

    @property
    def formats(self) -> set[str]:
        """ "" stands for dense sources."""
        return {source.format for source in self.numbered.sources}

    def _pieces(self, rows: Tensor) -> tuple[list[tuple[Weights | Tensor, Tensor]], Tensor]:
        """Each source matrix with its own numbers for the rows, and each row's place once they are joined."""
        owners = torch.bucketize(rows, self.numbered.starts, right=True) - 1
        places = [
            (owners == number).nonzero()[:, 0]
            for number in dict.fromkeys(owners.unique_consecutive().tolist())
        ]
        pieces = [
            (self.numbered.matrix(int(owners[own[0]])), rows[own] - self.numbered.starts[owners[own[0]]])
            for own in places
        ]
        return pieces, torch.cat(places).argsort()

    def dense(self, expert: int) -> Tensor:
        pieces, order = self._pieces(self.index[expert] if self.index.dim() == 2 else self.index)
        parts = []
        for matrix, rows in pieces:
            values = matrix.dequantize() if isinstance(matrix, Weights) else matrix
            parts.append(values[int(rows[0]) : int(rows[-1]) + 1] if _is_run(rows) else values[rows])
        whole = torch.cat(parts) if len(parts) > 1 else parts[0]
        return whole if _is_run(order) else whole[order]

    def _packed(self, rows: Tensor) -> Weights:
        pieces, order = self._pieces(rows)
        parts = [_packed_rows(*piece) for piece in pieces]
        return _packed_rows(join(parts, ROWS) if len(parts) > 1 else parts[0], order)

    def packed(self) -> Weights:
        """Raises Error if the sources' formats, scales or blocks do not let them be joined."""
        if self.index.dim() == 1:
            return self._packed(self.index)
        whole = self.numbered.read(0) if self.numbered.shapes[0][:-1] == self.index.shape else None
        if isinstance(whole, Weights) and self.index[0, 0] == 0 and _is_run(self.index.flatten()):
            return whole
        return join([as_stack(self._packed(rows)) for rows in self.index], EXPERTS)

    def packed_separately(self, parts: int) -> list[list[Weights]]:
        """Each expert's rows, cut in that many."""
        return [[self._packed(part) for part in rows.chunk(parts)] for rows in self.index]

    def release(self) -> None:
        self.numbered.read.cache_clear()


def _index(result: Tensor, slot: Slot) -> Tensor | None:
    """None unless the result is whole rows, laid out as the slot's."""
    result = result.mT if slot.transposed else result
    if result.shape != (*slot.shape[:-1], 2) or (result[..., 0] % 2).any() or (result.diff() != 1).any():
        return None
    index = result[..., 0] // 2
    return index[..., gate_first(index.shape[-1])] if slot.interleaved else index


def trace(
    convert: Conversion, parts: Mapping[str, Sequence[Source]], slots: Mapping[str, Slot]
) -> dict[str, Rows] | None:
    """The rows of each parameter that the conversion makes. None unless all are slots, and of whole rows."""
    if any(len(source.shape) not in (2, 3) for sources in parts.values() for source in sources):
        return None
    for dense_is_transposed in (False, True):
        numbered = Numbered(parts, dense_is_transposed)
        try:
            results = convert(numbered.stand_ins())
        except (RuntimeError, ValueError):  # It does something to the columns.
            continue
        found = {
            name: Rows(numbered, index)
            for name, result in results.items()
            if name in slots
            and all(shape[-1] == slots[name].shape[-1] for shape in numbered.shapes)
            and (index := _index(result, slots[name])) is not None
        }
        if len(found) == len(results):
            return found
    return None


def rows_of_dense(name: str, dense: Tensor, slots: Mapping[str, Slot]) -> Rows | None:
    """Of a parameter that is whole already. None unless it is a slot."""
    found = trace(lambda thin: {name: thin[""][0]}, {"": [Source(tuple(dense.shape), dense.detach)]}, slots)
    return None if found is None else found[name]

"""Opens a checkpoint as a dense model, and tells which parameter each of its matrices became."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ..._checkpoint import Checkpoint
from ..._weights import Weights
from .._slots import Slot, find_slots
from .._transformers import QuixiConfig, Request, open_model

_DTYPES = {"F32": torch.float32, "F16": torch.float16}
_COLUMNS_COMPARED = 64


@dataclass
class Origin:
    """A file's matrix, or its stack of them. It may be some of the slot's rows, or one of its experts."""

    slot: Slot
    first_expert: int
    columns: Tensor | None  # The slot's column for each of the file's, if they differ.

    def in_file_order(self, values: Tensor) -> Tensor:
        """Of a vector or a matrix with the slot's columns along each axis."""
        for axis in range(values.dim() if self.columns is not None else 0):
            values = values.index_select(axis, self.columns.to(values.device))  # type: ignore[union-attr]
        return values

    def holds(self, matrix: Tensor) -> bool:
        """Whether the slot has the matrix's first row. A conversion may have changed the columns."""
        whole = self.slot.value()
        whole = whole[self.first_expert] if whole.dim() == 3 else whole
        if whole.shape[1] != matrix.shape[1]:
            return False
        some = slice(None, None, max(matrix.shape[1] // _COLUMNS_COMPARED, 1))
        columns = self.in_file_order(torch.arange(matrix.shape[1], device=whole.device))[some]
        row = matrix[0, some].to(whole.device, torch.float32)
        return bool((whole[:, columns] - row).norm(dim=1).min() <= 0.01 * row.norm())


class DenseModel:
    """In 16 bits unless the file has more, on the CPU."""

    def __init__(self, path: str) -> None:
        self.checkpoint, given = Checkpoint(path, "torch"), Request(torch.device("cpu"))
        self.names = list(self.checkpoint)
        largest = max(self.checkpoint._entries, key=lambda entry: math.prod(entry[1]))
        dtype, decoding = _DTYPES.get(largest[2], torch.bfloat16), {"quantization_config": QuixiConfig("f32")}
        self.model: Any = open_model(path, given, dtype, None, None, decoding).requires_grad_(False)
        self._given = given

    @cached_property
    def origins(self) -> dict[int, list[Origin]]:
        """By the tensor's place in the file. One that holds several parameters' rows has several."""
        slots, places = find_slots(self.model), {name: place for place, name in enumerate(self.names)}
        assert self._given.loader is not None
        found = defaultdict(list)
        for key, source in self._given.sources.tensors.items():
            slot = slots.get(self._given.loader.routes.of(key).target)
            if slot is None or not source.origin or len(source.shape) < 2:
                continue
            numbers = re.findall(r"\.(\d+)(?=\.)", key) if len(source.shape) < len(slot.shape) else []
            found[places[source.origin]].append(
                Origin(slot.sharers[0], int(numbers[-1]) if numbers else 0, source.columns)
            )
        return dict(found)

    def matrices(self, place: int) -> Tensor:
        """The file's own values, as [E, N, K]."""
        value = self.checkpoint[self.names[place]]
        if isinstance(value, Weights):
            value = value.dequantize()
        elif self.checkpoint.is_transposed(self.names[place]):
            value = value.mT
        return value.reshape(-1, *value.shape[-2:])

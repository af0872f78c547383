"""Follows what vLLM's loaders do to packed weights, without their values.

Each model has its own code to rename, split, merge and shard its tensors, and all of it expects dense ones.
So packed tensors and the layers' parameters both get stand-ins, on the meta device. Views of them cost
nothing, and a copy from one to another moves only the addresses of its rows. Any operation that needs the
values decodes them, and the layer that it leads to stays dense.
"""

from collections.abc import Sequence
from math import prod
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from .._errors import Error
from ..torch._transformers.sources import Source
from ._row_map import ZEROS, RowMap, stored_shape

_aten = torch.ops.aten
_CPU = torch.device("cpu")
# They make a new tensor of the rows of their first argument.
_GATHERS = (_aten.clone, _aten.cat, _aten.stack, _aten.index, _aten.index_select)


class StandIns(TorchDispatchMode):
    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype, self.next_address = dtype, 0
        self.maps: WeakKeyDictionary[Any, RowMap] = WeakKeyDictionary()  # by storage, which views share

    def follow(self, tensor: Tensor, device: torch.device = _CPU) -> RowMap:
        """`device` is where it would be decoded."""
        return self.maps.setdefault(tensor.untyped_storage(), RowMap(tensor, device))

    def map_of(self, value: Any) -> RowMap | None:
        return self.maps.get(value.untyped_storage()) if torch.is_tensor(value) and value.is_meta else None

    def take(self, parameter: Tensor) -> RowMap | None:
        """Its map, which is forgotten here so that what it reads is freed with it."""
        return self.maps.pop(parameter.untyped_storage(), None)

    def value_of(self, source: Source) -> Tensor:
        """A stand-in if it is packed, and otherwise the tensor."""
        if not source.format:
            return source.dense()
        stand_in = torch.empty(stored_shape(source), dtype=self.dtype, device="meta")
        own, start = self.follow(stand_in), self.next_address
        self.next_address += prod(source.shape)
        own.sources[start] = source
        own.addresses = torch.arange(start, self.next_address, own.width, device=_CPU).view(own.shape[:-1])
        return stand_in.mT if source.transposed else stand_in

    def _addresses(self, view: Tensor) -> Tensor | None:
        if (own := self.map_of(view)) is None or (found := own.rows_of(view)) is None:
            return None
        rows, column = found
        return torch.where(rows < 0, rows, rows + column)

    def _set_rows(self, view: Tensor, addresses: Tensor | int, origins: Sequence[Tensor] = ()) -> bool:
        own = self.map_of(view)
        if own is None or view.shape[-1:] != own.shape[-1:] or (found := own.rows_of(view)) is None:
            return False
        found[0][...] = addresses
        for origin in origins:
            own.sources |= self.maps[origin.untyped_storage()].sources
        return True

    def _copy(self, target: Tensor, origin: Tensor) -> bool:
        addresses = self._addresses(origin) if target.shape == origin.shape else None
        return addresses is not None and self._set_rows(target, addresses, [origin])

    def _gather(self, function: Any, first: Any, *others: Any, **named: Any) -> Tensor | None:
        """Runs it on the addresses, as one column. Only an operation on whole rows leaves that one."""
        origins = tree_leaves(first)
        columns = [own[..., None] for each in origins if (own := self._addresses(each)) is not None]
        if len(columns) < len(origins):
            return None
        try:
            moved = function(columns[0] if torch.is_tensor(first) else columns, *others, **named)
        except (IndexError, RuntimeError):
            return None
        shape = function(first, *others, **named).shape
        if moved.shape != (*shape[:-1], 1) or any(each.shape[-1] != shape[-1] for each in origins):
            return None
        result = torch.empty(shape, dtype=origins[0].dtype, device="meta")
        self.follow(result)
        return result if self._set_rows(result, moved[..., 0], origins) else None

    def _without_values(self, function: Any, arguments: Any, named: dict[str, Any]) -> Any:
        """The result, or None if it takes the values."""
        kind, first = function.overloadpacket, arguments[0]
        if (function.is_view and function is not _aten.view.dtype) or kind is _aten._unsafe_view:
            return function(*arguments, **named)
        if kind is _aten.copy_:
            return first if self._copy(first, arguments[1]) else None
        if kind is _aten.zero_ or (function is _aten.fill_.Scalar and arguments[1] == 0):
            return first if first.numel() == 0 or self._set_rows(first, ZEROS) else None
        return self._gather(function, *arguments, **named) if kind in _GATHERS else None

    def _values(self, view: Tensor) -> Tensor:
        if not view.is_meta:
            return view
        if (own := self.map_of(view)) is None:
            raise Error("the model's loader mixes its weights with a tensor that has no values")
        return own.decoded().as_strided(view.shape, view.stride(), view.storage_offset())

    def __torch_dispatch__(self, function: Any, types: Any, arguments: Any = (), kwargs: Any = None) -> Any:
        named = kwargs or {}
        if not any(self.map_of(each) for each in tree_leaves((arguments, named))):
            return function(*arguments, **named)
        if (result := self._without_values(function, arguments, named)) is not None:
            return result
        values, named = tree_map_only(Tensor, self._values, (arguments, named))
        result = function(*values, **{name: each for name, each in named.items() if not _is_meta(each)})
        return arguments[0] if result is values[0] else result


def _is_meta(value: Any) -> bool:
    """`empty_like` and its kind name the stand-in's device."""
    return isinstance(value, torch.device) and value.type == "meta"

"""Lets code that expects a tensor read and write a packed weight.

Some models multiply by a layer's weight themselves, and PEFT adds to it when it merges. A read decodes
the whole weight. A write decodes it, changes it and packs it again.
"""

from collections.abc import Callable
from functools import partial, partialmethod
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from .._errors import Error

_ARITHMETIC = ("add", "sub", "mul", "truediv")
_WRITING_OPERATORS = ("__setitem__", *(f"__i{name}__" for name in _ARITHMETIC))
_READING_OPERATORS = (
    "__neg__",
    "__pow__",
    *(f"__{side}{name}__" for name in (*_ARITHMETIC, "matmul") for side in ("", "r")),
)


def _written(function: Callable[..., Any], arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
    name = getattr(function, "__name__", "")
    if name in _WRITING_OPERATORS or (name.endswith("_") and not name.endswith("__")):
        return arguments[0] if arguments else named.get("tensor")
    return named.get("out")


class _DecodedView(Tensor):
    """It looks like a view of the weight, but a write to it would be lost."""

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, arguments: Any = (), named: Any = None) -> Any:
        if isinstance(_written(function, arguments, named or {}), cls):
            raise Error("a view of a packed weight cannot be written; assign as in weight[rows] = values")
        with torch._C.DisableTorchFunctionSubclass():
            result = function(*arguments, **(named or {}))
            return _guarded(result, [each for each in tree_leaves(arguments) if isinstance(each, cls)])


def _guarded(result: Any, copies: list[Tensor]) -> Any:
    def guard(tensor: Tensor) -> Tensor:
        shares = any(torch._C._is_alias_of(tensor, copy) for copy in copies)
        return tensor.as_subclass(_DecodedView) if shares else tensor

    return tree_map_only(Tensor, guard, result)


class TensorLikeModule(nn.Module):
    """A module that stands where a parameter stood."""

    shape: torch.Size
    dtype: torch.dtype = torch.float32
    requires_grad = False
    grad = None
    _is_hf_initialized = True  # transformers then gives it no random values.

    def dequantize(self, dtype: torch.dtype = torch.float32) -> Tensor:
        raise NotImplementedError

    def repack(self, dense: Tensor) -> None:
        raise NotImplementedError

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, arguments: Any = (), named: Any = None) -> Any:
        target = _written(function, arguments, named or {})
        copies: dict[TensorLikeModule, Tensor] = {}

        def decode(weight: TensorLikeModule) -> Tensor:
            dtype = torch.float32 if weight is target else weight.dtype
            return copies.setdefault(weight, weight.dequantize(dtype))

        arguments, named = tree_map_only(TensorLikeModule, decode, (arguments, named or {}))
        result = function(*arguments, **named)
        if not isinstance(target, TensorLikeModule):
            return result if torch.compiler.is_compiling() else _guarded(result, list(copies.values()))
        target.repack(copies[target])
        return target if result is copies[target] else result

    def _as_tensor(self, method: str, /, *arguments: Any, **named: Any) -> Any:
        return self.__torch_function__(getattr(Tensor, method), (), (self, *arguments), named)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(Tensor, name):
            return super().__getattr__(name)
        if callable(getattr(Tensor, name)):
            return partial(self._as_tensor, name)
        return self.__torch_function__(lambda dense: getattr(dense, name), (), (self,))

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "data":
            super().__setattr__(name, value)
        elif value is not self:
            self.repack(value.dequantize() if isinstance(value, TensorLikeModule) else value)

    @property
    def data(self) -> Any:
        return self

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def dim(self) -> int:
        return len(self.shape)

    def size(self, axis: int | None = None) -> Any:
        return self.shape if axis is None else self.shape[axis]

    def numel(self) -> int:
        return int(self.shape.numel())

    def is_floating_point(self) -> bool:
        return True

    def to(self, *arguments: Any, **named: Any) -> Any:
        """As with a tensor, another dtype gives other values. A model's cast does not come this way."""
        dtype = torch._C._nn._parse_to(*arguments, **named)[1]
        if dtype in (None, self.dtype):
            return super().to(*arguments, **named)
        return self.dequantize(self.dtype).to(*arguments, **named)

    float = partialmethod(to, torch.float32)
    double = partialmethod(to, torch.float64)
    half = partialmethod(to, torch.float16)
    bfloat16 = partialmethod(to, torch.bfloat16)


for _name in (*_WRITING_OPERATORS, *_READING_OPERATORS):
    setattr(TensorLikeModule, _name, partialmethod(TensorLikeModule._as_tensor, _name))

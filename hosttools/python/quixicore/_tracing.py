"""A kernel that is called directly is hidden from PyTorch's dispatcher. This finds out who would miss it."""

from collections.abc import Iterable
from typing import Any

import torch
from torch._C import _are_functorch_transforms_active, _is_tracing, _len_torch_dispatch_stack
from torch.autograd import forward_ad
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from ._errors import Error


def is_watched() -> bool:
    """Whether a tracer, a dispatch mode, a function transform or forward AD is on. Every call asks."""
    return bool(
        forward_ad._current_level >= 0
        or _is_tracing()
        or _len_torch_dispatch_stack()
        or is_in_torch_dispatch_mode()
        or _are_functorch_transforms_active()
    )


def tangent_of(value: Any) -> Any:
    dual = forward_ad._current_level >= 0 and isinstance(value, torch.Tensor)
    return forward_ad.unpack_dual(value).tangent if dual else None


def refuse_tangents(operation: str, arguments: Iterable[Any]) -> None:
    if any(tangent_of(value) is not None for value in arguments):
        raise Error(f"{operation} has no forward-mode derivative")


def refuse_writing_call(operation: str, named: dict[str, Any]) -> None:
    """For what cannot follow a call that writes into its arguments, even through the dispatcher."""
    refuse_tangents(operation, named.values())
    if _is_tracing():
        raise Error(
            f"torch.jit.trace would drop the writes of {operation}; use torch.export or torch.compile"
        )


def refuse_if_traced(operation: str, named: dict[str, Any]) -> None:
    from torch.fx.experimental.proxy_tensor import get_proxy_mode  # It is slow to import.

    refuse_writing_call(operation, named)
    if get_proxy_mode() is not None:
        raise Error(f"{operation} cannot be traced when it is called this way; use quixicore.torch.call")

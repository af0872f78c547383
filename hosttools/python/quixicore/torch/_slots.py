"""Which of a model's parameters can be packed, and along which axis. The modules' own classes decide."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

import torch
from torch import Tensor, nn

from ._experts import FUSED, has_fused_kernel, interleaves, looped_parameters, takes_transposed

Kind = Literal["linear", "embedding", "fused experts", "looped experts"]


@dataclass(eq=False)
class Slot:
    name: str
    module: nn.Module
    kind: Kind
    transposed: bool  # The parameter's last axes are [K, N].
    shape: tuple[int, ...]  # It ends in [N, K].
    dtype: torch.dtype
    sharers: list["Slot"] = field(default_factory=list, repr=False)  # Those tied to it, and itself.

    @property
    def owner(self) -> str:
        return self.name.rpartition(".")[0]

    @property
    def attribute(self) -> str:
        return self.name.rpartition(".")[2]

    @property
    def interleaved(self) -> bool:
        return self.attribute == FUSED[0] and interleaves(self.module)

    def value(self) -> Tensor:
        """As [..., N, K]."""
        dense = stored_value(self.module, self.attribute).detach()
        return dense.mT if self.transposed else dense


def stored_value(module: nn.Module, attribute: str) -> Tensor:
    """A parameter, also where accelerate has offloaded it."""
    value, hook = getattr(module, attribute), getattr(module, "_hf_hook", None)
    if value is None or not value.is_meta or not getattr(hook, "offload", False):
        return value
    return hook.weights_map[attribute].to(hook.execution_device, value.dtype)  # type: ignore[union-attr]


def is_conv1d(module: nn.Module) -> bool:
    """GPT-2's linear layer, whose weight is [K, N]."""
    return type(module).__name__ == "Conv1D" and hasattr(module, "nf")


def is_plain_linear(module: nn.Module) -> bool:
    return type(module) is nn.Linear or is_conv1d(module) or type(module).__name__ == "FalconLinear"


def _extends(module: nn.Module, base: type[nn.Module]) -> bool:
    """One of transformers' subclasses that leaves the product to its base, as Gemma's scaled table does.

    Another subclass may compute anything, or be read by its parent, as MultiheadAttention's output is.
    """
    own = type(module)
    if own.__bases__ != (base,) or not own.__module__.startswith("transformers."):
        return False
    code = getattr(own.forward, "__wrapped__", own.forward).__code__
    return own.forward is base.forward or {"super", "forward"} <= set(code.co_names)


def layer_kind(module: nn.Module) -> Kind | None:
    if module._parameters.get("weight") is None:
        return None
    if is_plain_linear(module) or _extends(module, nn.Linear):
        return "linear"
    if (type(module) is nn.Embedding or _extends(module, nn.Embedding)) and module.max_norm is None:
        return "embedding"
    return None


def _own_slots(prefix: str, module: nn.Module) -> Iterator[Slot]:
    kind, attributes, transposed = layer_kind(module), ["weight"], is_conv1d(module)
    if kind is None and has_fused_kernel(module):
        kind, attributes, transposed = "fused experts", list(FUSED), takes_transposed(module)
    elif kind is None:
        kind, attributes = "looped experts", looped_parameters(module)
    for attribute in attributes:
        dense = module._parameters[attribute]
        if dense.numel() > 0 and dense.dim() == (3 if kind.endswith("experts") else 2):
            shape = tuple((dense.mT if transposed else dense).shape)
            yield Slot(f"{prefix}.{attribute}", module, kind, transposed, shape, dense.dtype)


def _wide_patterns(model: nn.Module) -> list[str]:
    """transformers keeps these in f32, where the model's own dtype would overflow or lose too much."""
    plan = getattr(model, "_get_dtype_plan", None)
    dtype = getattr(getattr(model, "config", None), "dtype", None)
    return [] if plan is None else [pattern.replace("*", ".*") for pattern in plan(dtype)]


def find_slots(model: nn.Module, ties: dict[str, str] | None = None) -> dict[str, Slot]:
    """ties: each name with the one that it is still to be tied to."""
    modules = dict(model.named_modules(remove_duplicate=False))
    # These read their children's weights themselves, in kernels that take only tensors.
    closed = tuple(
        f"{name}." if name else ""
        for name, each in modules.items()
        if isinstance(each, nn.TransformerEncoderLayer)
    )
    wide = _wide_patterns(model)
    slots = {
        slot.name: slot
        for name, module in modules.items()
        if name and not name.startswith(closed)
        for slot in _own_slots(name, module)
        if not any(re.search(pattern, slot.name) for pattern in wide)
    }
    parameters = dict(model.named_parameters(remove_duplicate=False))
    groups: dict[int, list[str]] = {}
    for name in parameters:
        source = name
        for _ in range(len(ties or {})):  # A source may be tied in its turn.
            source = (ties or {}).get(source, source)
        groups.setdefault(id(parameters.get(source, parameters[name])), []).append(name)
    for names in groups.values():
        sharers = [slots[name] for name in names if name in slots]
        whole = len(sharers) == len(names) and len({(each.transposed, each.shape) for each in sharers}) == 1
        for slot in sharers:
            slot.sharers = sharers
            if not whole:
                del slots[slot.name]
    return slots

"""Puts packed weights in the place of a model's parameters."""

from collections.abc import Mapping
from functools import cache
from importlib import import_module
from typing import Any

import torch
from torch import nn

from ._experts import FUSED, Stack, packed_experts
from ._modules import QuantEmbedding, QuantLinear
from ._packed import PackedWeight
from ._slots import Slot, is_plain_linear, stored_value


def _new_of_packed_class(dense_class: Any) -> nn.Module:
    return object.__new__(_packed_class(dense_class))


@cache
def _packed_class(dense_class: type[nn.Module]) -> type[nn.Module]:
    """A subclass that keeps the class's own arithmetic. Its `super().forward` reaches ours."""
    members: dict[str, Any] = {
        "__reduce__": lambda self: (_new_of_packed_class, (dense_class,), self.__getstate__())
    }
    bases = [ours for ours in (QuantLinear, QuantEmbedding) if issubclass(dense_class, ours.__base__)]
    if not bases:  # transformers' other ways to run experts need tensors.
        members["forward"] = getattr(dense_class.forward, "__wrapped__", dense_class.forward)
    return type(f"Quant{dense_class.__name__}", (dense_class, *bases), members)


def _small_parameter(module: nn.Module, attribute: str) -> nn.Parameter | None:
    if module._parameters.get(attribute) is None:
        return None
    value = stored_value(module, attribute)
    return (
        value
        if isinstance(value, nn.Parameter)
        else nn.Parameter(value, getattr(module, attribute).requires_grad)
    )


def _subclassed(module: nn.Module, weights: Mapping[str, Any]) -> nn.Module:
    packed = _new_of_packed_class(type(module))
    own = {
        name: value
        for name, value in vars(module).items()
        if name not in ("forward", "_old_forward", "_hf_hook")
    }
    vars(packed).update(
        {name: value.copy() if isinstance(value, dict | set) else value for name, value in own.items()}
    )
    for name in module._parameters:
        delattr(packed, name)
        if name in weights:
            packed.add_module(name, weights[name])
        else:
            packed.register_parameter(name, _small_parameter(module, name))
    if isinstance(packed, QuantEmbedding):
        packed.register_buffer(
            "_like", QuantEmbedding(packed.weight, packed.weight.dtype)._like, persistent=False
        )
    return packed


def _packed_module(slot: Slot, weights: Mapping[str, Any]) -> nn.Module:
    module = slot.module
    if slot.kind == "fused experts":
        biases = [_small_parameter(module, f"{name}_bias") for name in FUSED]
        return packed_experts(module, weights[FUSED[0]], weights[FUSED[1]], biases)
    if is_plain_linear(module):
        return QuantLinear.from_weights(weights["weight"], _small_parameter(module, "bias"))
    if type(module) is not nn.Embedding:
        return _subclassed(module, weights)
    table = QuantEmbedding(weights["weight"], weights["weight"].dtype)
    table.padding_idx = module.padding_idx
    return table


def _take_over_hooks(dense: nn.Module, packed: nn.Module) -> None:
    for name, hooks in vars(dense).items():
        if name.startswith(("_forward_", "_backward_")) or name == "_is_full_backward_hook":
            setattr(packed, name, hooks)
    if (theirs := getattr(dense, "_hf_hook", None)) is None or getattr(
        theirs, "execution_device", None
    ) is None:
        return
    # accelerate offloads only parameters. Packed bytes stay where they are, and travel for each call.
    device = torch.device(theirs.execution_device)
    for weight in (each for each in packed.modules() if isinstance(each, PackedWeight)):
        if weight._bytes.device != torch.empty(0, device=device).device:
            weight.runs_on = device
    hooks = import_module("accelerate.hooks")
    ours = hooks.AlignDevicesHook(
        theirs.execution_device, io_same_device=theirs.io_same_device, skip_keys=theirs.skip_keys
    )
    hooks.add_hook_to_module(packed, ours)


def _forget_ties(model: nn.Module, packed: Mapping[str, Stack]) -> None:
    """transformers can tie only parameters. Packed modules stay tied by sharing their weight."""
    for path, part in model.named_modules():
        if not hasattr(part, "get_expanded_tied_weights_keys"):
            continue
        prefix = f"{path}." if path else ""
        records = {
            "_tied_weights_keys": part.get_expanded_tied_weights_keys(),
            "all_tied_weights_keys": getattr(part, "all_tied_weights_keys", {}),
        }
        for record, ties in records.items():
            gone = {
                target
                for target, source in ties.items()
                if {prefix + target, prefix + source} & packed.keys()
            }
            if gone:
                setattr(
                    part, record, {target: source for target, source in ties.items() if target not in gone}
                )
            for weight in (packed.get(prefix + ties[target]) for target in gone):
                if isinstance(weight, PackedWeight):
                    weight.tied_by_model = True


def _keep_a_first_parameter(model: nn.Module) -> None:
    """transformers reads a model's dtype and device from its first parameter, several times a token."""
    for part in model.modules():
        if not hasattr(part, "get_expanded_tied_weights_keys"):
            continue
        for each in part.modules():
            if next(each.parameters(recurse=False), None) is not None:
                break
            if isinstance(each, PackedWeight):
                each.empty = nn.Parameter(torch.empty(0, dtype=each.dtype, device=each.device), False)
                break


def replace_layers(model: nn.Module, slots: Mapping[str, Slot], packed: Mapping[str, Stack]) -> None:
    """The model changes only once every new module is made."""
    by_module: dict[nn.Module, dict[str, Stack]] = {}
    for name, weight in packed.items():
        slot = slots[name]
        by_module.setdefault(slot.module, {})[slot.attribute] = weight
        if isinstance(weight, PackedWeight):
            weight.transposed, weight.interleaved = slot.transposed, slot.interleaved
    replacements: dict[nn.Module, nn.Module] = {}
    for slot in (slots[name] for name in packed):
        if slot.module not in replacements:
            replacements[slot.module] = _packed_module(slot, by_module[slot.module]).train(
                slot.module.training
            )
            _take_over_hooks(slot.module, replacements[slot.module])
    _forget_ties(model, packed)
    for slot in (slots[name] for name in packed):
        parent, _, child = slot.owner.rpartition(".")
        setattr(model.get_submodule(parent), child, replacements[slot.module])
    _keep_a_first_parameter(model)

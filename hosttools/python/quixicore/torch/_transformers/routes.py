"""Which parameter each of a checkpoint's tensors goes to."""

import copy
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn
from transformers.core_model_loading import Transpose, WeightConverter, WeightRenaming, rename_source_key

from .._experts import FUSED, gate_first, has_fused_kernel, interleaves, takes_transposed

# From the tensors of each part, in the order of their names, to the parameters that they make.
Conversion: TypeAlias = Callable[[Mapping[str, Sequence[Tensor]]], dict[str, Tensor]]

_EXPERT_PART = re.compile(r"(.+?)\.(?:(\d+)\.)?(gate_proj|up_proj|gate_up_proj|down_proj)\.(weight|bias)")
# The state dicts of QuantExperts and SeparateExperts.
_STATE_NAMES = {
    r"\.gate_up$": ".gate_up_proj.weight",
    r"\.down$": ".down_proj.weight",
    r"\.bias_up$": ".gate_up_proj.bias",
    r"\.bias_down$": ".down_proj.bias",
    **{
        rf"\.experts\.(\d+)\.{place}\.(\w+)$": rf".\1.{part}_proj.\2"
        for place, part in enumerate(("gate", "up", "down"))
    },
}


@dataclass(frozen=True)
class Route:
    target: str  # The first parameter, if the conversion makes several. The model may not have it.
    part: str
    convert: Conversion
    is_ours: bool = False  # transformers does not know the name.


def _unchanged(target: str, parts: Mapping[str, Sequence[Tensor]]) -> dict[str, Tensor]:
    return {target: next(iter(parts.values()))[0]}


def _stacked_experts(
    target: str, module: nn.Module, parts: Mapping[str, Sequence[Tensor]]
) -> dict[str, Tensor]:
    """From [N, K] matrices or stacks of them, the gate's first, as GGUF and our modules have them."""
    stacks = [
        torch.stack(list(parts[part])) if part.endswith("*") else parts[part][0] for part in sorted(parts)
    ]
    whole = torch.cat(stacks, 1) if len(stacks) > 1 else stacks[0]
    if interleaves(module) and FUSED[0] in target.rpartition(".")[2]:
        whole = whole[:, gate_first(whole.shape[1]).argsort()]
    return {target: whole.mT if takes_transposed(module) and not target.endswith("_bias") else whole}


class Routes:
    def __init__(self, model: Any, transforms: Sequence[Any]) -> None:
        self.model, self.state = model, model.state_dict()
        transforms = copy.deepcopy(list(transforms))  # Some remember the names that they have seen.
        self.renamings = [each for each in transforms if isinstance(each, WeightRenaming)]
        self.converters = [each for each in transforms if isinstance(each, WeightConverter)]
        self.by_pattern = {pattern: each for each in self.converters for pattern in each.source_patterns}
        self.experts = {name: module for name, module in model.named_modules() if has_fused_kernel(module)}
        self.known: dict[str, Route] = {}

    def _renamed(
        self, key: str, renamings: Sequence[Any], converters: Sequence[Any]
    ) -> tuple[str, str | None]:
        found: tuple[str, str | None] = rename_source_key(
            key, renamings, converters, self.model.base_model_prefix, self.state
        )
        return found

    def _convert(
        self, converter: Any, target: str, parts: Mapping[str, Sequence[Tensor]]
    ) -> dict[str, Tensor]:
        converter = copy.deepcopy(converter)
        for pattern, tensors in parts.items():
            for tensor in tensors:
                converter.add_tensor(target, "", pattern, tensor)
        results = converter.convert(target, model=self.model, config=self.model.config)
        return {name: value[0] if isinstance(value, list) else value for name, value in results.items()}

    def _by_converter(self, target: str, pattern: str, shape: Sequence[int] | None) -> Route:
        converter = self.by_pattern[pattern]
        first = converter.operations[0]
        # This one goes by the shape, which a stand-in for packed weights does not have.
        if (
            shape is not None
            and len(converter.operations) == 1
            and isinstance(first, Transpose)
            and first.check_dims
        ):
            if tuple(shape) == self.state[target].shape:
                return Route(target, pattern, partial(_unchanged, target))
            converter = copy.deepcopy(converter)
            converter.operations[0].check_dims = False
        return Route(target, pattern, partial(self._convert, converter, target))

    def _to_experts(self, key: str) -> Route | None:
        renamed = self._renamed(key, self.renamings, [])[0]
        for name in (renamed, *(re.sub(old, new, renamed) for old, new in _STATE_NAMES.items())):
            if (found := _EXPERT_PART.fullmatch(name)) is None:
                continue
            owner, expert, part, kind = found.groups()
            attribute = FUSED[part == FUSED[1]] + ("_bias" if kind == "bias" else "")
            target = self._renamed(f"{owner}.{attribute}", [], [])[0]
            if target in self.state and (module := self.experts.get(target.rpartition(".")[0])) is not None:
                return Route(
                    target, part + ("*" if expert else ""), partial(_stacked_experts, target, module), True
                )
        return None

    def _find(self, key: str, shape: Sequence[int] | None) -> Route:
        target, pattern = self._renamed(key, self.renamings, self.converters)
        if target not in self.state and key in self.state:
            target, pattern = key, None
        if target in self.state and pattern is not None:
            return self._by_converter(target, pattern, shape)
        ours = self._to_experts(key) if target not in self.state and self.experts else None
        return ours or Route(target, "", partial(_unchanged, target))

    def of(self, key: str, shape: Sequence[int] | None = None) -> Route:
        if key not in self.known:
            self.known[key] = self._find(key, shape)
        return self.known[key]

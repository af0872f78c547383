"""Loads a checkpoint into a transformers model, with its weights still packed."""

import os
import re
from collections.abc import Iterator
from importlib import import_module
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

from .._checkpoint import Checkpoint
from .._cutting import ROWS, join, take_rows
from .._errors import Error
from .._weights import Weights
from ._experts import expert_settings, from_separate, gate_first, is_stacked_experts, takes_transposed
from ._gguf import ROPE_DIVISORS, GgufModel
from ._modules import QuantExperts
from ._packed import PackedWeight
from ._quantizing import is_conv1d, is_replaceable, replace, replacement

Loaded: TypeAlias = Weights | Tensor
_PARTS = ("gate_proj", "up_proj", "down_proj")
_MIXTRAL_PARTS = {"w1": "gate_proj", "w3": "up_proj", "w2": "down_proj"}
_EXPERTS = re.compile(r"(.*\.experts)\.(.+?)(?:\.weight)?")


def _without_weights(config: Any, model_class: Any, dtype: torch.dtype) -> Any:
    """Parameters go to the meta device, but buffers, such as RoPE's, must be computed."""

    def to_meta(_module: nn.Module, _name: str, parameter: nn.Parameter | None) -> nn.Parameter | None:
        return (
            None
            if parameter is None or parameter.is_meta
            else nn.Parameter(parameter.to("meta"), parameter.requires_grad)
        )

    hook = nn.modules.module.register_module_parameter_registration_hook(to_meta)
    try:
        return model_class.from_config(config, dtype=dtype)
    finally:
        hook.remove()


def _named_tensors(
    checkpoint: Checkpoint, gguf: GgufModel | None, is_mixtral: bool
) -> Iterator[tuple[str, Loaded]]:
    for name in checkpoint:
        if gguf is None:
            renamed = re.sub(
                r"(\.experts\.\d+\.)(w[123])\.", lambda m: f"{m[1]}{_MIXTRAL_PARTS[m[2]]}.", name
            )
            yield renamed.replace(".block_sparse_moe.", ".mlp.") if is_mixtral else renamed, checkpoint[name]
        elif name != ROPE_DIVISORS:
            value, order = checkpoint[name], gguf.row_order(name)
            if order is not None:
                value = take_rows(value, order) if isinstance(value, Weights) else value[order]
            yield gguf.name_in_transformers(name), value


class _Loader:
    def __init__(self, model: Any, device: torch.device) -> None:
        self.model, self.device = model, device
        self.parameters = dict(model.named_parameters(remove_duplicate=False))
        self.buffers = {name for name in model.state_dict() if name not in self.parameters}
        self.loaded: dict[
            int, PackedWeight | nn.Parameter
        ] = {}  # by the meta parameter, which tied names share
        self.experts: dict[str, dict[str, Loaded]] = {
            name: {} for name, module in model.named_modules() if is_stacked_experts(module)
        }

    def add(self, name: str, value: Loaded) -> None:
        value = (
            value.map(lambda tensor: tensor.to(self.device))
            if isinstance(value, Weights)
            else value.to(self.device)
        )
        for full in (name, f"{self.model.base_model_prefix}.{name}"):
            if (expert := _EXPERTS.fullmatch(full)) and expert[1] in self.experts:
                self.experts[expert[1]][expert[2]] = value
                return
            if full in self.parameters:
                self._add_parameter(full, value)
                return
            if full in self.buffers and not isinstance(value, Weights):
                self.model.get_buffer(full).copy_(value)
                return
        if isinstance(value, Weights):  # Dense extras, such as the scales of activations, are usual.
            raise Error(f"{type(self.model).__name__} has no place for {name}")

    def _add_parameter(self, name: str, value: Loaded) -> None:
        meta, module = self.parameters[name], self.model.get_submodule(name.rpartition(".")[0])
        shape = meta.shape[::-1] if isinstance(value, Weights) and is_conv1d(module) else meta.shape
        if tuple(value.shape) != tuple(shape) and (1, *value.shape) != tuple(shape):
            raise Error(f"{name} is {list(value.shape)}, but the model wants {list(shape)}")
        if id(meta) in self.loaded:  # The file has both of a tied pair, which may be in different formats.
            meta = self.parameters[name] = nn.Parameter(torch.empty_like(meta))
        if isinstance(value, Weights):
            self.loaded[id(meta)] = PackedWeight(value)
        else:
            self.loaded[id(meta)] = nn.Parameter(value.to(meta.dtype).reshape(shape), meta.requires_grad)

    def finish(self) -> None:
        for name, parts in self.experts.items():
            self._place_experts(name, parts)
        replacements = []
        for name, meta in self.parameters.items():
            owner, _, attribute = name.rpartition(".")
            if owner in self.experts:
                continue
            if id(meta) not in self.loaded:
                raise Error(f"the checkpoint has no {name}")
            module, value = self.model.get_submodule(owner), self.loaded[id(meta)]
            if not isinstance(value, PackedWeight):
                setattr(module, attribute, value)
            elif is_replaceable(module):
                replacements.append((owner, module, value))
            else:  # A module with arithmetic of its own needs dense weights.
                setattr(module, attribute, nn.Parameter(value.dequantize(meta.dtype)))
        for owner, module, weight in replacements:
            replace(self.model, owner, replacement(module, weight))

    def _place_experts(self, name: str, parts: dict[str, Loaded]) -> None:
        module = self.model.get_submodule(name)

        def take(part: str) -> Any:
            if part not in parts:
                raise Error(f"the checkpoint has no {name}.{part}")
            return parts[part]

        def dense(value: Loaded) -> Tensor:
            if not isinstance(value, Weights):
                return value
            decoded: Tensor = value.dequantize(module.down_proj.dtype)
            return decoded.mT.contiguous() if takes_transposed(module) else decoded

        separate = f"0.{_PARTS[0]}" in parts
        prefixes = [f"{index}." for index in range(module.down_proj.shape[0])] if separate else [""]
        names = ("gate_up_proj", "down_proj") if "gate_up_proj" in parts else _PARTS
        groups = [[take(prefix + part) for part in names] for prefix in prefixes]
        biases = {
            part: take(part) for part in ("gate_up_proj_bias", "down_proj_bias") if hasattr(module, part)
        }
        if all(isinstance(value, Weights) for group in groups for value in group):
            replace(
                self.model,
                name,
                from_separate(module, groups) if separate else _stacked(module, groups[0], biases),
            )
            return
        ups = [torch.cat([dense(value) for value in group[:-1]], -2) for group in groups]
        downs = [dense(group[-1]) for group in groups]
        stacks = {
            "gate_up_proj": torch.stack(ups) if separate else ups[0],
            "down_proj": torch.stack(downs) if separate else downs[0],
        }
        for part, value in (stacks | biases).items():
            setattr(module, part, nn.Parameter(value.to(getattr(module, part).dtype)))


def _stacked(module: nn.Module, parts: list[Weights], biases: dict[str, Tensor]) -> QuantExperts:
    *ups, down = parts
    up = ups[0] if len(ups) == 1 else join(ups, ROWS)
    order = gate_first(module, up.shape[1])
    bias_up = biases["gate_up_proj_bias"][:, order] if biases else None
    up = up if order == sorted(order) else take_rows(up, order)
    return QuantExperts(up, down, bias_up, biases.get("down_proj_bias"), **expert_settings(module))


def load_model(
    path: str | os.PathLike[str],
    *,
    device: torch.device | str = "cpu",
    dtype: torch.dtype | None = None,
    config: Any = None,
    model_class: Any = None,
) -> Any:
    """A transformers model, ready for inference, from anything that `Checkpoint` opens.

    dtype: of the activations and dense tensors; by default f32 on the CPU and bf16 on a GPU.
    config: replaces the one in or beside the checkpoint.
    model_class: an auto class; by default AutoModelForCausalLM.
    """
    transformers = import_module("transformers")
    checkpoint, device = Checkpoint(path, "torch"), torch.device(device)
    gguf = GgufModel(checkpoint) if "general.architecture" in checkpoint.metadata else None
    if config is None:
        settings = gguf.config() if gguf is not None else checkpoint.config
        if settings is None or "model_type" not in settings:
            raise Error(f"{path} has no config.json with a model_type beside it; pass config")
        config = transformers.AutoConfig.for_model(**settings)
    dtype = dtype or (torch.float32 if device.type == "cpu" else torch.bfloat16)
    model = _without_weights(config, model_class or transformers.AutoModelForCausalLM, dtype)
    loader = _Loader(model, device)
    for name, value in _named_tensors(checkpoint, gguf, config.model_type == "mixtral"):
        loader.add(name, value)
    loader.finish()
    if gguf is not None and ROPE_DIVISORS in checkpoint:
        model.model.rotary_emb.inv_freq /= checkpoint[ROPE_DIVISORS]
    return model.to(device).eval()
